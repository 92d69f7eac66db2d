//! Reading and patching live catalog objects.

use anyhow::{Context, bail, ensure};
use kube::ResourceExt;
use serde_json::{Value, json, value::RawValue};

use crate::{
    api::{
        Concept, Key, Kind, PROTECTION_LABEL, RESTORING_ANNOTATION, Scope, StoredObject, binding_id,
    },
    k8s::{Collection, Error, RetryingClient, optional, retry},
};

/// What a broker knows an object by or, for a broker, where it is.
pub fn identity(kind: Kind, object: &StoredObject) -> String {
    object
        .spec
        .get(if kind.concept == Concept::Broker { "url" } else { "externalID" })
        .unwrap_or_default()
}

/// Whether two identities stand for one object. Rotations change a binding's.
pub fn is_same(kind: Kind, one: &str, other: &str) -> bool {
    one == other || (kind == Kind::BINDING && binding_id::are_related(one, other))
}

/// The live object, if there is one.
pub async fn get(api: &RetryingClient, key: &Key) -> anyhow::Result<Option<StoredObject>> {
    Ok(api.read(Collection::of(key).get(&key.name)).await?)
}

/// Merges this into an object's metadata, unless the object is gone.
pub async fn patch_metadata(api: &RetryingClient, key: &Key, metadata: Value) -> Result<(), Error> {
    let call = Collection::of(key).merge_patch(&key.name, &json!({"metadata": metadata}));
    optional(api.send(call).await).map(drop)
}

/// Removes the label that prevents its deletion.
pub async fn unprotect(api: &RetryingClient, key: &Key) -> Result<(), Error> {
    patch_metadata(api, key, json!({"labels": {PROTECTION_LABEL: null}})).await
}

pub async fn remove_finalizer(
    api: &RetryingClient,
    key: &Key,
    finalizer: &str,
) -> anyhow::Result<()> {
    retry::on_conflict(|| async {
        let Some(mut object) = get(api, key).await? else { return Ok(()) };
        if object.finalizers_mut().extract_if(.., |name| name == finalizer).count() > 0 {
            let metadata = json!({"resourceVersion": object.resource_version(), "finalizers": object.finalizers()});
            patch_metadata(api, key, metadata).await?;
        }
        Ok(())
    })
    .await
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
                    Some(Key::of(kind, &StoredObject::metadata_of(json).unwrap_or_default()))
            }
        }
    });
    let listed =
        optional(listed.await).with_context(|| format!("cannot list {}", kind.plural()))?;
    // An aggregated server without namespaced brokers does not have their three kinds.
    let is_optional = kind.scope == Scope::Namespaced && !kind.is_instance_or_binding();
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

/// Deletes an object so that no broker hears of it, unless it has changed since it was read.
pub async fn discard(api: &RetryingClient, key: &Key, read: &StoredObject) -> Result<(), Error> {
    let metadata = json!({
        "resourceVersion": read.resource_version(),
        "finalizers": null,
        "labels": {PROTECTION_LABEL: null},
        "annotations": {RESTORING_ANNOTATION: read.annotation(RESTORING_ANNOTATION).unwrap_or("")},
    });
    patch_metadata(api, key, metadata).await?;
    optional(api.send(Collection::of(key).delete(&key.name, read.uid().as_deref())).await).map(drop)
}
