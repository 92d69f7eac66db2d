//! The owner reference from a binding's Secret to the binding.
//!
//! A restored binding has a new UID, and the garbage collector deletes a Secret that still names
//! the old one. Only that reference is ever touched.

use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::ResourceExt;
use serde_json::json;

use crate::{
    api::{
        API_VERSION, BINDING_ID_ANNOTATION, BindingSpec, Kind, Reason, Status, StoredObject,
        binding_id,
    },
    k8s::{Collection, RetryingClient, retry},
};

/// On a detached Secret: the UID of the binding that owned it.
const DETACHED: &str = "migration.servicecatalog.k8s.io/detached-from";

/// What became of a Secret.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Done,
    /// There is none, as is normal for a binding that failed, is pending or is being deleted.
    Absent,
    NotTheBindings,
}

/// When a Secret with no owner counts as the binding's.
#[derive(Clone, Copy, PartialEq)]
pub enum Ownerless {
    /// [`detach`] has taken this binding off it.
    IfDetached,
    /// Also if it has an ID of the binding.
    IfMarked,
    /// Also with no ID, if the binding was bound. The operator has copied it from the old cluster.
    EvenUnmarked,
}

/// Takes the binding off its Secret's owners.
pub async fn detach(api: &RetryingClient, binding: &StoredObject) -> anyhow::Result<Outcome> {
    let uid = binding.uid().unwrap_or_default();
    edit(api, binding, |secret| {
        if secret.owner_references_mut().extract_if(.., |owner| owner.uid == uid).count() > 0 {
            secret.annotations_mut().insert(DETACHED.into(), uid.clone());
        }
        secret.annotations().get(DETACHED) == Some(&uid)
    })
    .await
}

/// Makes the binding, under its new UID, the Secret's controlling owner again.
pub async fn attach(
    api: &RetryingClient,
    binding: &StoredObject,
    new_uid: &str,
    ownerless: Ownerless,
) -> anyhow::Result<Outcome> {
    let old_uid = binding.uid().unwrap_or_default();
    let id = binding.external_id();
    edit(api, binding, |secret| {
        let mut owners = secret.owner_references_mut().iter_mut();
        if let Some(own) = owners.find(|owner| owner.uid == old_uid || owner.uid == new_uid) {
            new_uid.clone_into(&mut own.uid);
            return true;
        }
        let is_assumed_ours = match secret.annotation(BINDING_ID_ANNOTATION) {
            Some(mark) => ownerless != Ownerless::IfDetached && binding_id::are_related(mark, &id),
            None => ownerless == Ownerless::EvenUnmarked && was_bound(binding),
        };
        let is_ours =
            secret.annotations_mut().remove(DETACHED).map_or(is_assumed_ours, |uid| uid == old_uid);
        let is_free = secret.owner_references().iter().all(|owner| owner.controller != Some(true));
        let owner = OwnerReference {
            api_version: API_VERSION.into(),
            kind: Kind::BINDING.name().into(),
            name: binding.name_any(),
            uid: new_uid.into(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        };
        secret.owner_references_mut().insert(0, owner);
        is_ours && is_free
    })
    .await
}

/// Whether the binding had a Secret that is not in this cluster.
pub async fn is_lost(api: &RetryingClient, binding: &StoredObject) -> anyhow::Result<bool> {
    Ok(was_bound(binding) && edit(api, binding, |_| false).await? == Outcome::Absent)
}

fn was_bound(binding: &StoredObject) -> bool {
    let status: Status = binding.status.view();
    status.is_confirmed() && !status.has_reason(Reason::ErrorInjectingBindResult)
}

/// Writes the changes that `change` makes, if it says that the Secret is the binding's.
async fn edit(
    api: &RetryingClient,
    binding: &StoredObject,
    change: impl Fn(&mut StoredObject) -> bool,
) -> anyhow::Result<Outcome> {
    let BindingSpec { secret_name, .. } = binding.spec.view();
    if secret_name.is_empty() {
        return Ok(Outcome::Absent);
    }
    let secrets = Collection::namespaced::<Secret>(&binding.namespace().unwrap_or_default());
    retry::on_conflict(|| async {
        let found: Option<StoredObject> = api.read(secrets.get_metadata(&secret_name)).await?;
        let Some(before) = found else { return Ok(Outcome::Absent) };
        let mut after = before.clone();
        if !change(&mut after) {
            return Ok(Outcome::NotTheBindings);
        }
        if after.owner_references() != before.owner_references() {
            let patch = json!({"metadata": {
                "resourceVersion": before.resource_version(),
                "ownerReferences": after.owner_references(),
                "annotations": {DETACHED: after.annotations().get(DETACHED)},
            }});
            api.send(secrets.merge_patch(&secret_name, &patch)).await?;
        }
        Ok(Outcome::Done)
    })
    .await
}
