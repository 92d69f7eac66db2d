//! Whether an upgrade's CRDs would drop a version that objects still depend on.

use std::{cell::Cell, path::Path};

use anyhow::ensure;
use serde_json::Value;

use super::{crd::Crd, retire, walk, walk::Step};
use crate::{
    api::StoredObject,
    k8s::{Crds, RetryingClient},
    tools::{lists::Typed, report::Report},
    yaml::files,
};

/// Compares each CRD in a file, a folder or standard input with the installed one.
pub async fn run(api: &RetryingClient, path: &Path, report: &mut Report) -> anyhow::Result<()> {
    let mut crds = Vec::new();
    for file in files::below(path) {
        files::parse(&file?)?
            .1
            .iter()
            .for_each(|document| collect(&Typed::new(&document.json), &mut crds));
    }
    ensure!(!crds.is_empty(), "there is no CustomResourceDefinition in {}", files::name(path));
    for (name, versions) in crds {
        let Some(installed) = api.read::<Crd>(Crds::collection().get(&name)).await? else {
            report.note(format!("{name} is new."));
            continue;
        };
        let dropped: Vec<_> = installed
            .status
            .stored_versions
            .iter()
            .filter(|stored| !versions.contains(stored))
            .map(String::as_str)
            .collect();
        if dropped.is_empty() {
            check_managers(api, &installed, &versions, report).await?;
            report.note(format!("{name} keeps every stored version."));
        } else {
            let first = if dropped.contains(&installed.storage()) {
                "move the storage version, then "
            } else {
                ""
            };
            let dropped = dropped.join(", ");
            report.error(
                &name,
                format!(
                    "objects may be stored as {dropped}, which the new CRD drops; {first}run \
                     storage-migrate --crd {name} --retire {dropped}"
                ),
            );
        }
    }
    Ok(())
}

/// A version that is gone from etcd can live on in `managedFields`, and break server-side apply.
async fn check_managers(
    api: &RetryingClient,
    crd: &Crd,
    kept: &[String],
    report: &mut Report,
) -> anyhow::Result<()> {
    let name = crd.name();
    for version in
        crd.spec.versions.iter().map(|version| &version.name).filter(|&name| !kept.contains(name))
    {
        let api_version = format!("{}/{version}", crd.spec.group);
        let count = Cell::new(0);
        let look = async |object: &StoredObject| {
            let named = retire::managers(object).any(|entry| entry.api_version == api_version);
            count.set(count.get() + usize::from(named));
            Ok(Step::Nothing)
        };
        walk::each(api, &crd.resource()?, look, report).await?;
        if count.get() > 0 {
            report.error(
                name,
                format!(
                    "the new CRD drops {version}, which is in the managedFields of {} of its \
                     objects; run storage-migrate --crd {name} --retire {version}",
                    count.get()
                ),
            );
        }
    }
    Ok(())
}

fn collect(value: &Typed<'_>, crds: &mut Vec<(String, Vec<String>)>) {
    if value.kind != "CustomResourceDefinition" {
        return value.items().into_iter().flatten().for_each(|item| collect(&item, crds));
    }
    let crd: Value = serde_json::from_str(value.json.get()).unwrap_or_default();
    let versions = crd["spec"]["versions"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|version| version["name"].as_str());
    crds.extend(
        crd["metadata"]["name"]
            .as_str()
            .map(|name| (name.to_owned(), versions.map(String::from).collect())),
    );
}
