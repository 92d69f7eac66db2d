//! Naming, listing and releasing catalog objects.

use std::fmt::{self, Display, Formatter};

use anyhow::{Context, bail, ensure};
use kube::ResourceExt;
use serde_json::{json, value::RawValue};

use crate::{
    api::{Concept, FINALIZER, Kind, PROTECTION_LABEL, Scope, StoredObject},
    k8s::{Collection, RetryingClient, optional, retry},
    reconcile::Key,
};

/// What a broker knows an object by or, for a broker, where it is.
pub fn identity(kind: Kind, object: &StoredObject) -> String {
    object
        .spec
        .get(if kind.concept == Concept::Broker { "url" } else { "externalID" })
        .unwrap_or_default()
}

/// Which object is meant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl Id {
    pub fn of(kind: Kind, object: &StoredObject) -> Self {
        let namespace =
            kind.namespace_for(object.metadata.namespace.as_deref().unwrap_or_default());
        Self {
            kind,
            namespace: namespace.to_owned(),
            name: object.metadata.name.clone().unwrap_or_default(),
        }
    }

    pub fn collection(&self) -> Collection {
        Collection::catalog(self.kind, &self.namespace)
    }

    /// The live object, if there is one.
    pub async fn get(&self, api: &RetryingClient) -> anyhow::Result<Option<StoredObject>> {
        Ok(api.read(self.collection().get(&self.name)).await?)
    }

    /// Removes the label that prevents its deletion.
    pub async fn unprotect(&self, api: &RetryingClient) -> anyhow::Result<()> {
        let patch = json!({"metadata": {"labels": {PROTECTION_LABEL: null}}});
        optional(api.send(self.collection().merge_patch(&self.name, &patch)).await)?;
        Ok(())
    }

    /// Removes the catalog's finalizer and no other.
    pub async fn release(&self, api: &RetryingClient) -> anyhow::Result<()> {
        self.remove_finalizer(api, FINALIZER).await
    }

    pub async fn remove_finalizer(
        &self,
        api: &RetryingClient,
        finalizer: &str,
    ) -> anyhow::Result<()> {
        let has_it =
            |object: &StoredObject| object.finalizers().iter().any(|name| name == finalizer);
        retry::on_conflict(|| async {
            let Some(object) = self.get(api).await?.filter(has_it) else {
                return Ok(());
            };
            let others: Vec<_> =
                object.finalizers().iter().filter(|name| *name != finalizer).collect();
            let patch = json!({
                "metadata": {"resourceVersion": object.resource_version(), "finalizers": others},
            });
            optional(api.send(self.collection().merge_patch(&self.name, &patch)).await)?;
            Ok(())
        })
        .await
    }
}

impl From<&Key> for Id {
    fn from(key: &Key) -> Self {
        Self { kind: key.kind, namespace: key.namespace.to_string(), name: key.name.to_string() }
    }
}

/// As `--skip` and `--only` take it.
impl Display for Id {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { kind, namespace, name } = self;
        if namespace.is_empty() {
            write!(f, "{kind}/{name}")
        } else {
            write!(f, "{kind}/{namespace}/{name}")
        }
    }
}

/// Passes each live object of a kind to `each`, with its text.
pub async fn for_each(
    api: &RetryingClient,
    kind: Kind,
    mut each: impl FnMut(StoredObject, &RawValue),
) -> anyhow::Result<()> {
    let mut unreadable = None;
    let listed = api.list(Collection::catalog(kind, "").all(), |json| {
        match serde_json::from_str(json.get()) {
            Ok(object) => each(object, json),
            Err(_) => {
                unreadable =
                    Some(Id::of(kind, &StoredObject::metadata_of(json).unwrap_or_default()))
            }
        }
    });
    let listed =
        optional(listed.await).with_context(|| format!("cannot list {}", kind.plural()))?;
    // An aggregated server without namespaced brokers does not have their three kinds.
    let is_optional =
        kind.scope == Scope::Namespaced && ![Kind::INSTANCE, Kind::BINDING].contains(&kind);
    ensure!(
        listed.is_some() || is_optional,
        "this cluster serves no {}; is the catalog installed?",
        kind.plural()
    );
    match unreadable {
        Some(id) => bail!("{id} has a spec or status that is not an object"),
        None => Ok(()),
    }
}
