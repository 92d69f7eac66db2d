//! The owner reference from a binding's Secret to the binding.
//!
//! A restored binding has a new UID, and the garbage collector deletes a Secret that still names
//! the old one. Only that reference is ever touched.

use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::de::IgnoredAny;
use serde_json::json;

use super::object::{Object, field};
use crate::{
    api::{API_VERSION, Kind},
    k8s::{Any, Metadata, RetryingClient, Write, segment},
};

/// On a detached Secret: the UID of the binding that owned it.
const DETACHED: &str = "migration.servicecatalog.k8s.io/detached-from";

/// What became of a Secret.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Done,
    /// As for a binding that failed, is pending or is being deleted.
    Absent,
    NotTheBindings,
}

/// Takes the binding off its Secret's owners.
pub async fn detach(api: &RetryingClient, binding: &Object) -> anyhow::Result<Outcome> {
    let uid = &binding.metadata.uid;
    edit(api, binding, |secret| {
        let owned = secret.owner_references.extract_if(.., |owner| owner.uid == *uid).count() > 0;
        owned.then(|| secret.annotations.insert(DETACHED.into(), uid.clone()));
        secret.annotations.get(DETACHED) == Some(uid)
    })
    .await
}

/// Makes the binding, under its new UID, the Secret's controlling owner again.
///
/// Without `marked`, nothing says whose an ownerless Secret was. It is then taken to be the
/// binding's only if that was bound: the controller writes to no Secret but the binding's own.
pub async fn attach(
    api: &RetryingClient,
    binding: &Object,
    new_uid: &str,
    marked: bool,
) -> anyhow::Result<Outcome> {
    let old_uid = &binding.metadata.uid;
    let was_bound = was_bound(binding);
    edit(api, binding, |secret| {
        let owners = &mut secret.owner_references;
        if let Some(own) = owners.iter_mut().find(|owner| [old_uid, new_uid].contains(&&*owner.uid))
        {
            new_uid.clone_into(&mut own.uid);
            return true;
        }
        let ours =
            secret.annotations.remove(DETACHED).map_or(!marked && was_bound, |uid| uid == *old_uid);
        let free = owners.iter().all(|owner| owner.controller != Some(true));
        owners.insert(
            0,
            OwnerReference {
                api_version: API_VERSION.into(),
                kind: Kind::BINDING.name().into(),
                name: binding.metadata.name.clone(),
                uid: new_uid.into(),
                controller: Some(true),
                block_owner_deletion: Some(true),
            },
        );
        ours && free
    })
    .await
}

/// Whether the binding had a Secret that is not in this cluster.
pub async fn is_lost(api: &RetryingClient, binding: &Object) -> anyhow::Result<bool> {
    Ok(was_bound(binding) && edit(api, binding, |_| false).await? == Outcome::Absent)
}

fn was_bound(binding: &Object) -> bool {
    let conditions: Vec<serde_json::Value> = field(&binding.status, "conditions");
    field::<Option<IgnoredAny>>(&binding.status, "externalProperties").is_some()
        && conditions.iter().all(|condition| condition["reason"] != "ErrorInjectingBindResult")
}

/// Writes the changes that `change` makes, if it says that the Secret is the binding's.
async fn edit(
    api: &RetryingClient,
    binding: &Object,
    change: impl Fn(&mut Metadata) -> bool,
) -> anyhow::Result<Outcome> {
    let name: String = field(&binding.spec, "secretName");
    let url =
        format!("/api/v1/namespaces/{}/secrets/{}", binding.metadata.namespace, segment(&name));
    loop {
        let found = if name.is_empty() { None } else { api.get(&url).await? };
        let Some(Any { metadata: before }) = found else { return Ok(Outcome::Absent) };
        let mut after = before.clone();
        if !change(&mut after) {
            return Ok(Outcome::NotTheBindings);
        }
        if after.owner_references == before.owner_references {
            return Ok(Outcome::Done);
        }
        let annotations = json!({DETACHED: after.annotations.get(DETACHED)});
        let patch = json!({"metadata": {"resourceVersion": before.resource_version, "ownerReferences": after.owner_references, "annotations": annotations}});
        match api.write::<IgnoredAny>(Write::MergePatch, &url, &patch).await {
            Err(error) if error.is(StatusCode::CONFLICT) => {}
            written => return Ok(written.map(|_| Outcome::Done)?),
        }
    }
}
