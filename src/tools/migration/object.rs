//! A catalog object on its way between clusters.

use std::{
    collections::BTreeMap,
    fmt,
    fmt::{Display, Formatter},
};

use http::StatusCode;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{json, value::RawValue};

use crate::{
    api::{Concept, FINALIZER, Kind, Scope, wire::OrEmpty},
    k8s::{Error, Metadata, RetryingClient, Write, optional},
};

/// The fields of a spec or status. Their values stay text, so that they arrive exactly as they
/// left, however deep they nest.
pub type Fields = BTreeMap<String, Box<RawValue>>;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Object {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: OrEmpty<Fields>,
    #[serde(default, skip_serializing_if = "Fields::is_empty")]
    pub status: OrEmpty<Fields>,
}

impl Object {
    /// Whether it has the catalog's finalizer.
    pub fn has_finalizer(&self) -> bool {
        self.metadata.finalizers.iter().any(|name| name == FINALIZER)
    }

    /// What a broker knows the object by or, for a broker, where it is.
    pub fn identity(&self, kind: Kind) -> String {
        field(&self.spec, if kind.concept == Concept::Broker { "url" } else { "externalID" })
    }
}

/// A field's value, or the empty one if it is absent or has another type.
pub fn field<'f, T: Deserialize<'f> + Default>(fields: &'f Fields, name: &str) -> T {
    fields.get(name).and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
}

/// Which object is meant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Id {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl Id {
    pub fn of(kind: Kind, metadata: &Metadata) -> Self {
        Self {
            kind,
            namespace: kind.place(&metadata.namespace).to_owned(),
            name: metadata.name.clone(),
        }
    }

    pub fn url(&self) -> String {
        format!("{}/{}", self.kind.url(&self.namespace), crate::k8s::segment(&self.name))
    }

    /// Removes the catalog's finalizer and no other.
    pub async fn release(&self, api: &RetryingClient) -> Result<(), Error> {
        while let Some(Object { mut metadata, .. }) =
            api.get(&self.url()).await?.filter(Object::has_finalizer)
        {
            metadata.finalizers.retain(|name| name != FINALIZER);
            let patch = json!({"metadata": {"resourceVersion": metadata.resource_version, "finalizers": metadata.finalizers}});
            match optional(api.write::<IgnoredAny>(Write::MergePatch, &self.url(), &patch).await) {
                Err(error) if error.is(StatusCode::CONFLICT) => {}
                done => return done.map(drop),
            }
        }
        Ok(())
    }
}

/// As `--skip` takes it.
impl Display for Id {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}/{}{}{}",
            self.kind,
            self.namespace,
            if self.namespace.is_empty() { "" } else { "/" },
            self.name
        )
    }
}

/// Passes each live object of a kind to `each`, with its text.
pub async fn for_each(
    api: &RetryingClient,
    kind: Kind,
    mut each: impl FnMut(Object, &RawValue),
) -> anyhow::Result<()> {
    let mut unreadable = None;
    let url = kind.url("");
    let listed = api.list(&url, |raw| match serde_json::from_str(raw.get()) {
        Ok(object) => each(object, raw),
        Err(_) => {
            unreadable = Metadata::of(raw)
                .map(|metadata| Id::of(kind, &metadata).to_string())
                .or(Some(kind.to_string()))
        }
    });
    match listed.await {
        // An aggregated server without namespaced brokers does not have their three kinds.
        Err(error)
            if error.is(StatusCode::NOT_FOUND)
                && kind.scope == Scope::Namespaced
                && ![Kind::INSTANCE, Kind::BINDING].contains(&kind) => {}
        Err(error) if error.is(StatusCode::NOT_FOUND) => {
            anyhow::bail!("this cluster serves no {}; is the catalog installed?", kind.plural())
        }
        listed => listed.map_err(|error| {
            anyhow::Error::from(error).context(format!("cannot list {}", kind.plural()))
        })?,
    }
    unreadable
        .map_or(Ok(()), |id| Err(anyhow::anyhow!("{id} has a spec or status that is no object")))
}
