//! Owners that are not in the backup. If one is missing, the garbage collector deletes the
//! restored instance and the controller deprovisions it.

use anyhow::{Context, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;

use crate::{
    api::StoredObject,
    k8s::{Collection, RetryingClient},
};

/// What to do about an owner that is not in the backup.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum OutsideOwners {
    /// It must exist with the same UID
    #[default]
    Keep,
    /// It must exist with the same name, and the reference takes its UID
    ByName,
    /// The reference is removed, unless it exists with the same UID
    Drop,
}

/// The UID that a reference should have in this cluster, or `None` to drop it.
pub async fn resolve(
    api: &RetryingClient,
    namespace: &str,
    owner: &OwnerReference,
    policy: OutsideOwners,
) -> anyhow::Result<Option<String>> {
    let OwnerReference { kind, name, uid, .. } = owner;
    let live = find(api, namespace, owner)
        .await
        .with_context(|| format!("cannot look for its owner, {kind} {name}"))?;
    match (live, policy) {
        (Some(live), _) if live == *uid => Ok(Some(live)),
        (Some(live), OutsideOwners::ByName) => Ok(Some(live)),
        (_, OutsideOwners::Drop) => Ok(None),
        (Some(_), _) => bail!(
            "its owner, {kind} {name}, has another UID here, so it would be garbage \
             collected; see --outside-owners"
        ),
        (None, _) => bail!(
            "its owner, {kind} {name}, is missing, so it would be garbage collected; see --outside-owners"
        ),
    }
}

async fn find(
    api: &RetryingClient,
    namespace: &str,
    owner: &OwnerReference,
) -> anyhow::Result<Option<String>> {
    let resources = api.resources_in(&owner.api_version).await?;
    let Some(resource) = resources.iter().find(|resource| resource.api.kind == owner.kind) else {
        return Ok(None);
    };
    let collection =
        Collection::dynamic(&resource.api, if resource.is_namespaced { namespace } else { "" });
    let found: Option<StoredObject> = api.read(collection.get_metadata(&owner.name)).await?;
    Ok(found.filter(|found| !found.is_deleting()).and_then(|found| found.uid()))
}
