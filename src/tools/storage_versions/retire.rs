//! Clearing a version from the places that a rewrite leaves it in.
//!
//! Once a version is dropped, an entry for it in `managedFields` breaks server-side apply, and an
//! owner reference to it can no longer be resolved by the garbage collector.

use anyhow::Context;
use http::StatusCode;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Options,
    crd::Crd,
    walk,
    walk::{Resource, Step},
};
use crate::{
    api::{Kind, StoredObject},
    k8s::{Error, RetryingClient, optional, retry},
    tools::report::Report,
};

/// Secrets, bindings if the cluster has them, and the named resources in their preferred versions.
pub async fn find_dependents(
    api: &RetryingClient,
    named: &[String],
) -> anyhow::Result<Vec<Resource>> {
    let mut found = Vec::from_iter(find(api, &Kind::BINDING.crd_name()).await?);
    for name in named.iter().map(String::as_str).chain(["secrets"]) {
        found.push(
            find(api, name)
                .await?
                .with_context(|| format!("there is no resource {name}; name it as plural.group"))?,
        );
    }
    Ok(found)
}

async fn find(api: &RetryingClient, name: &str) -> anyhow::Result<Option<Resource>> {
    Ok(api.resource_named(name).await?.map(|api| Resource { name: name.into(), api }))
}

pub async fn run(
    api: &RetryingClient,
    crds: &[Crd],
    version: &str,
    dependents: &[Resource],
    options: &Options,
    report: &mut Report,
) -> anyhow::Result<()> {
    if crds.iter().flat_map(|crd| &crd.spec.versions).all(|listed| listed.name != version) {
        report.note(format!(
            "No CRD has a version {version}. Unless it is dropped already, check its spelling."
        ));
    }
    let mut moves = Vec::new();
    for crd in crds {
        let from = format!("{}/{version}", crd.spec.group);
        let to = crd.resource()?;
        anyhow::ensure!(
            from != to.api.api_version,
            "{} serves no other version that could take the place of {version}",
            to.name
        );
        if crd.spec.versions.iter().any(|listed| listed.name == version && listed.served) {
            report.note(format!(
                "{} still serves {version}, so clients can bring it back. Stop serving it and \
                 run this again before you drop it.",
                to.name
            ));
        }
        moves.push(Move { kind: &crd.spec.names.kind, from, to });
    }
    let others =
        dependents.iter().filter(|dependent| moves.iter().all(|own| own.to.name != dependent.name));
    for (resource, own) in
        moves.iter().map(|own| (&own.to, Some(own))).chain(others.map(|other| (other, None)))
    {
        let clear = async |listed: &StoredObject| match patch(listed, own, &moves) {
            None => Ok(Step::Nothing),
            Some(_) if options.dry_run => Ok(Step::Counted("to clear")),
            Some(_) => retry::on_conflict(|| clear(api, resource, listed, own, &moves)).await,
        };
        walk::each(api, resource, clear, report)
            .await
            .unwrap_or_else(|error| report.error(&resource.name, error));
    }
    Ok(())
}

/// Reads an object afresh, and clears the version from it.
async fn clear(
    api: &RetryingClient,
    resource: &Resource,
    listed: &StoredObject,
    own: Option<&Move<'_>>,
    moves: &[Move<'_>],
) -> anyhow::Result<Step> {
    let collection = resource.collection_of(listed);
    let name = listed.name_any();
    let read = || api.read::<StoredObject>(collection.get_metadata(&name));
    let Some(object) = read().await? else { return Ok(Step::Nothing) };
    let Some(patch) = patch(&object, own, moves) else { return Ok(Step::Nothing) };
    match optional(api.send(collection.json_patch(&name, patch)).await) {
        // A patch is applied before its version is compared, so a stale index fails as invalid.
        Err(Error::Status { code: StatusCode::UNPROCESSABLE_ENTITY, status, retry_after })
            if read()
                .await?
                .is_none_or(|now| now.resource_version() != object.resource_version()) =>
        {
            Err(Error::Status { code: StatusCode::CONFLICT, status, retry_after }.into())
        }
        written => Ok(written.map(|_| Step::Counted("cleared"))?),
    }
}

/// One kind's retired `apiVersion`, and what takes its place.
struct Move<'m> {
    kind: &'m str,
    from: String,
    to: Resource,
}

/// One of an object's `managedFields`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedFields {
    pub api_version: String,
    manager: String,
    operation: String,
}

pub fn managers(object: &StoredObject) -> impl Iterator<Item = ManagedFields> {
    object.managed_fields.iter().map(|entry| serde_json::from_str(entry.get()).unwrap_or_default())
}

/// The JSON Patch that clears an object, if it needs one. `own` is the move of its own kind.
fn patch(object: &StoredObject, own: Option<&Move<'_>>, moves: &[Move<'_>]) -> Option<Vec<Value>> {
    let mut patch = Vec::new();
    for (index, owner) in object.owner_references().iter().enumerate() {
        let moved =
            moves.iter().find(|moved| owner.kind == moved.kind && owner.api_version == moved.from);
        let path = format!("/metadata/ownerReferences/{index}/apiVersion");
        patch.extend(moved.map(
            |moved| json!({"op": "replace", "path": path, "value": moved.to.api.api_version}),
        ));
    }
    if let Some(own) = own {
        let entries: Vec<_> = managers(object).collect();
        let retired: Vec<_> = (0..entries.len())
            .rev()
            .filter(|&index| entries[index].api_version == own.from)
            .collect();
        if let Some(first) = entries.first().filter(|_| retired.len() == entries.len()) {
            // An empty list means "no change", and with none the next apply would
            // invent an owner of every field.
            let stub = json!({
                "manager": first.manager, "operation": first.operation, "apiVersion": own.to.api.api_version,
                "fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:name": {}}},
            });
            patch
                .push(json!({"op": "replace", "path": "/metadata/managedFields", "value": [stub]}));
        } else {
            patch.extend(retired.into_iter().map(
                |index| json!({"op": "remove", "path": format!("/metadata/managedFields/{index}")}),
            ));
        }
    }
    patch.first()?;
    let version = object.resource_version();
    patch.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}));
    Some(patch)
}
