//! Clearing a version from the places that a rewrite leaves it in.
//!
//! Once a version is dropped, an entry for it in `managedFields` breaks server-side apply, and an
//! owner reference to it can no longer be resolved by the garbage collector.

use anyhow::Context;
use http::StatusCode;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    crd::Crd,
    walk,
    walk::{Resource, Step},
};
use crate::{
    api::Kind,
    k8s::{Any, Error, Metadata, RetryingClient, Write, optional},
    tools::report::Report,
};

const TRIES: usize = 10;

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
    let (plural, group) = name.split_once('.').unwrap_or((name, ""));
    let mut versions = vec!["/api/v1".to_owned()];
    if !group.is_empty() {
        let group: Value = api.get(&format!("/apis/{group}")).await?.unwrap_or_default();
        let listed = [&group["preferredVersion"]]
            .into_iter()
            .chain(group["versions"].as_array().into_iter().flatten());
        versions = listed
            .filter_map(|version| Some(format!("/apis/{}", version["groupVersion"].as_str()?)))
            .collect();
    }
    for url in versions {
        let list: Value = api.get(&url).await?.unwrap_or_default();
        if list["resources"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|resource| resource["name"] == plural)
        {
            let api_version = list["groupVersion"].as_str().unwrap_or_default().into();
            return Ok(Some(Resource { name: name.into(), api_version, plural: plural.into() }));
        }
    }
    Ok(None)
}

pub async fn run(
    api: &RetryingClient,
    crds: &[Crd],
    version: &str,
    dependents: &[Resource],
    dry_run: bool,
    report: &mut Report,
) -> anyhow::Result<()> {
    if crds.iter().flat_map(|crd| &crd.spec.versions).all(|listed| listed.name != version) {
        report.note(format!(
            "No CRD has a version {version}. Unless it is dropped already, check its spelling."
        ));
    }
    let mut moves = Vec::new();
    for crd in crds {
        let (from, to) = (format!("{}/{version}", crd.spec.group), crd.resource()?);
        anyhow::ensure!(
            from != to.api_version,
            "{} serves no other version that could take the place of {version}",
            to.name
        );
        if crd.spec.versions.iter().any(|listed| listed.name == version && listed.served) {
            report.note(format!("{} still serves {version}, so clients can bring it back. Stop serving it and run this again before you drop it.", to.name));
        }
        moves.push(Move { kind: &crd.spec.names.kind, from, to });
    }
    let others =
        dependents.iter().filter(|dependent| moves.iter().all(|own| own.to.name != dependent.name));
    for (resource, own) in
        moves.iter().map(|own| (&own.to, Some(own))).chain(others.map(|other| (other, None)))
    {
        let clear = async |listed: &Metadata| {
            let (url, mut object) = (resource.url_of(listed), listed.clone());
            for _ in 0..TRIES {
                let Some(patch) = patch(&object, own, &moves) else { return Ok(Step::Nothing) };
                if dry_run {
                    return Ok(Step::Counted("to clear"));
                }
                match optional(api.write::<IgnoredAny>(Write::JsonPatch, &url, &patch).await) {
                    // A patch is applied before its version is compared, so a stale index can fail first.
                    Err(error)
                        if error.is(StatusCode::CONFLICT)
                            || error.is(StatusCode::UNPROCESSABLE_ENTITY) =>
                    {
                        match api.get::<Any>(&url).await? {
                            Some(fresh)
                                if fresh.metadata.resource_version != object.resource_version =>
                            {
                                object = fresh.metadata
                            }
                            Some(_) => return Err(error),
                            None => return Ok(Step::Nothing),
                        }
                    }
                    written => return written.map(|_| Step::Counted("cleared")),
                }
            }
            Err(Error::Status {
                code: StatusCode::CONFLICT,
                message: "it keeps changing".into(),
                resume: String::new(),
            })
        };
        walk::each(api, resource, clear, report)
            .await
            .unwrap_or_else(|error| report.problem(&resource.name, error));
    }
    Ok(())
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
pub struct Entry {
    pub api_version: String,
    manager: String,
    operation: String,
}

pub fn managers(object: &Metadata) -> impl Iterator<Item = Entry> {
    object.managed_fields.iter().map(|entry| serde_json::from_str(entry.get()).unwrap_or_default())
}

/// The JSON Patch that clears an object, if it needs one. `own` is the move of its own kind.
fn patch(object: &Metadata, own: Option<&Move<'_>>, moves: &[Move<'_>]) -> Option<Vec<Value>> {
    let mut patch = Vec::new();
    for (index, owner) in object.owner_references.iter().enumerate() {
        let moved =
            moves.iter().find(|moved| owner.kind == moved.kind && owner.api_version == moved.from);
        patch.extend(moved.map(|moved| json!({"op": "replace", "path": format!("/metadata/ownerReferences/{index}/apiVersion"), "value": moved.to.api_version})));
    }
    if let Some(own) = own {
        let entries: Vec<_> = managers(object).collect();
        let retired: Vec<_> = (0..entries.len())
            .rev()
            .filter(|&index| entries[index].api_version == own.from)
            .collect();
        if let Some(first) = entries.first().filter(|_| retired.len() == entries.len()) {
            // An empty list means "no change", and with none the next apply would invent an owner of every field.
            let stub = json!({
                "manager": first.manager, "operation": first.operation, "apiVersion": own.to.api_version,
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
    patch.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": object.resource_version}));
    Some(patch)
}
