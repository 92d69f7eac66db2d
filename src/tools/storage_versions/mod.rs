//! `service-catalog storage-migrate`: rewriting a CRD's objects in its storage version.

mod crd;
pub mod preview;
mod retire;
mod walk;

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use http::StatusCode;
use serde::de::IgnoredAny;
use serde_json::json;

use self::{crd::Crd, walk::Step};
use crate::{
    k8s::{Metadata, RetryingClient, Write},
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
        let name = &crd.metadata.name;
        if is_due(crd) {
            migrate(api, crd.clone(), options.dry_run, report)
                .await
                .unwrap_or_else(|error| report.problem(name, error));
        } else {
            report.note(format!("{name} is stored only as {}.", crd.storage()));
        }
    }
    if let Some(version) = &options.retire {
        retire::run(api, &crds, version, &dependents, options.dry_run, report).await?;
    }
    if options.dry_run {
        report.note("Dry run: nothing was changed.");
    }
    Ok(())
}

async fn migrate(
    api: &RetryingClient,
    mut crd: Crd,
    dry_run: bool,
    report: &mut Report,
) -> anyhow::Result<()> {
    for _ in 0..PASSES {
        let (resource, problems) = (crd.resource()?, report.problems());
        // A patch that changes nothing is still stored afresh. Through `/status` it meets no
        // mutating webhook of the main resource, and cannot raise the generation.
        let subresource = if crd.has_status() { "/status" } else { "" };
        let rewrite = async |object: &Metadata| {
            if dry_run {
                return Ok(Step::Counted("to rewrite"));
            }
            let patch = json!({"metadata": {"resourceVersion": object.resource_version}});
            match api
                .write::<IgnoredAny>(
                    Write::MergePatch,
                    &(resource.url_of(object) + subresource),
                    &patch,
                )
                .await
            {
                // Someone else has stored it, or deleted it, since the list.
                Err(error) if error.is(StatusCode::CONFLICT) || error.is(StatusCode::NOT_FOUND) => {
                    Ok(Step::Counted("changed meanwhile"))
                }
                written => written.map(|_| Step::Counted("rewritten")),
            }
        };
        report.count(&resource.name, if dry_run { "to rewrite" } else { "rewritten" }, 0);
        walk::each(api, &resource, rewrite, report).await?;
        ensure!(
            report.problems() == problems,
            "storedVersions is left as it was; mend the objects above and run this again"
        );
        if dry_run || trim(api, &mut crd).await? {
            return Ok(());
        }
        tokio::time::sleep(SETTLING).await;
    }
    bail!("the CRD changed during each of {PASSES} passes, so storedVersions is left as it was")
}

/// Records that only the storage version is stored, unless the CRD's spec has changed since the
/// pass began. Comparing versions would miss a change that was taken back.
async fn trim(api: &RetryingClient, crd: &mut Crd) -> anyhow::Result<bool> {
    loop {
        let before = std::mem::replace(crd, Crd::get(api, &crd.metadata.name).await?).metadata;
        if (before.uid, before.generation) != (crd.metadata.uid.clone(), crd.metadata.generation) {
            return Ok(false);
        }
        let patch = json!({"metadata": {"resourceVersion": crd.metadata.resource_version}, "status": {"storedVersions": [crd.storage()]}});
        match api
            .write::<IgnoredAny>(
                Write::MergePatch,
                &(Crd::url(&crd.metadata.name) + "/status"),
                &patch,
            )
            .await
        {
            Err(error) if error.is(StatusCode::CONFLICT) => {}
            written => return written.map(|_| true).context("cannot trim storedVersions"),
        }
    }
}
