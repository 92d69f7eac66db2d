//! `service-catalog storage-migrate`: rewriting a CRD's objects in its storage version.

mod crd;
pub mod preview;
mod retire;
mod walk;

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use http::StatusCode;
use kube::ResourceExt;
use serde_json::json;

use self::{crd::Crd, walk::Step};
use crate::{
    api::StoredObject,
    k8s::{Crds, RetryingClient, retry},
    tools::report::Report,
};

/// Time for every API server to take up a new storage version, and for writes that began under
/// the old one to end.
const SETTLING: Duration = Duration::from_secs(5);
/// How often a pass is made if the CRD keeps changing under it.
const PASSES: usize = 3;

/// What to migrate.
pub struct Options {
    pub crds: Vec<String>,
    pub force: bool,
    /// A version to clear from `managedFields` and owner references.
    pub retire: Option<String>,
    /// Further resources whose owner references to repoint, as `plural` or `plural.group`.
    pub dependents: Vec<String>,
    pub dry_run: bool,
}

/// Migrates each CRD that needs it. One that fails does not stop the others.
pub async fn run(
    api: &RetryingClient,
    options: &Options,
    report: &mut Report,
) -> anyhow::Result<()> {
    let mut crds = Vec::new();
    for name in &options.crds {
        let crd = Crd::get(api, name).await?;
        ensure!(
            options.retire.as_deref() != Some(crd.storage()),
            "{} is the storage version of {name}, so it cannot be retired",
            crd.storage()
        );
        crds.push(crd);
    }
    let dependents = if options.retire.is_some() {
        retire::find_dependents(api, &options.dependents).await?
    } else {
        Vec::new()
    };
    let is_due = |crd: &Crd| options.force || crd.status.stored_versions != [crd.storage()];
    if crds.iter().any(is_due) && !options.dry_run {
        tokio::time::sleep(SETTLING).await;
    }
    for crd in &crds {
        let name = crd.name();
        if is_due(crd) {
            migrate(api, crd.clone(), options, report)
                .await
                .unwrap_or_else(|error| report.error(name, error));
        } else {
            report.note(format!("{name} is stored only as {}.", crd.storage()));
        }
    }
    if let Some(version) = &options.retire {
        retire::run(api, &crds, version, &dependents, options, report).await?;
    }
    if options.dry_run {
        report.note("Dry run: nothing was changed.");
    }
    Ok(())
}

async fn migrate(
    api: &RetryingClient,
    mut crd: Crd,
    options: &Options,
    report: &mut Report,
) -> anyhow::Result<()> {
    let dry_run = options.dry_run;
    for _ in 0..PASSES {
        let resource = crd.resource()?;
        let errors_before = report.error_count();
        let rewrite = async |object: &StoredObject| {
            if dry_run {
                return Ok(Step::Counted("to rewrite"));
            }
            // A patch that changes nothing is still stored afresh. Through `/status` it meets no
            // mutating webhook of the main resource, and cannot raise the generation.
            let patch = json!({"metadata": {"resourceVersion": object.resource_version()}});
            let collection = resource.collection_of(object);
            let call = if crd.has_status() {
                collection.merge_patch_status(&object.name_any(), &patch)
            } else {
                collection.merge_patch(&object.name_any(), &patch)
            };
            match api.send(call).await {
                // Someone else has stored it, or deleted it, since the list.
                Err(error) if error.is(StatusCode::CONFLICT) || error.is(StatusCode::NOT_FOUND) => {
                    Ok(Step::Counted("changed meanwhile"))
                }
                written => Ok(written.map(|()| Step::Counted("rewritten"))?),
            }
        };
        report.count(&resource.name, if dry_run { "to rewrite" } else { "rewritten" }, 0);
        walk::each(api, &resource, rewrite, report).await?;
        ensure!(
            report.error_count() == errors_before,
            "storedVersions is left as it was; fix the objects above and run this again"
        );
        if dry_run || trim(api, &crd).await? {
            return Ok(());
        }
        crd = Crd::get(api, crd.name()).await?;
        tokio::time::sleep(SETTLING).await;
    }
    bail!("the CRD changed during each of {PASSES} passes, so storedVersions is left as it was")
}

/// Records that only the storage version is stored, unless the CRD's spec has changed since the
/// pass began. Comparing versions would miss a change that was taken back.
async fn trim(api: &RetryingClient, before: &Crd) -> anyhow::Result<bool> {
    retry::on_conflict(|| async {
        let now = Crd::get(api, before.name()).await?;
        if now.metadata.uid != before.metadata.uid
            || now.metadata.generation != before.metadata.generation
        {
            return Ok(false);
        }
        let patch = json!({
            "metadata": {"resourceVersion": now.metadata.resource_version},
            "status": {"storedVersions": [now.storage()]},
        });
        api.send(Crds::collection().merge_patch_status(now.name(), &patch))
            .await
            .context("cannot trim storedVersions")?;
        Ok(true)
    })
    .await
}
