//! Restoring a backup.
//!
//! An instance without its status looks new, and the controller would provision it again. So the
//! controller is stopped before the first write, and started only after every object is verified.

mod apply;
mod owners;
mod permissions;
mod preflight;
mod receipt;
mod steps;
mod survey;
mod translate;

use std::{collections::HashMap, path::PathBuf};

use anyhow::{Context, bail, ensure};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

pub use self::owners::OutsideOwners;
use self::receipt::Receipt;
use super::{
    Controller,
    archive::{Archive, Entry, Origin},
};
use crate::{
    k8s::RetryingClient,
    tools::{progress, report::Report},
};

/// On an object from its create until it is verified: its UID in the backup. A restore changes
/// no object that lacks this.
const UNFINISHED: &str = "migration.servicecatalog.k8s.io/restoring";

/// Each UID in the backup, and what it is in this cluster. `None` drops a reference to it.
type Uids = HashMap<String, Option<String>>;

/// What to restore, and how.
pub struct Options {
    pub folder: PathBuf,
    pub controller: Controller,
    /// How many replicas to start it with, in place of those that it had.
    pub replicas: Option<i32>,
    pub outside_owners: OutsideOwners,
    /// Objects to leave out, as `Kind/namespace/name`.
    pub skip: Vec<String>,
    /// The operator states that the catalog which was backed up no longer manages its services.
    pub source_is_gone: bool,
    pub dry_run: bool,
}

/// Restores what the cluster lacks. It changes no object that it did not create.
pub async fn run(
    api: &RetryingClient,
    options: &Options,
    report: &mut Report,
) -> anyhow::Result<()> {
    let controller = &options.controller;
    let Some(mut archive) = Archive::open(&options.folder)? else {
        return run_without_backup(api, options, report).await;
    };
    let receipt = Receipt::read(api, &controller.namespace, &archive).await?;
    let is_awaited = controller.waits_for(api, Some(&archive.id)).await?;
    // A controller that waits again means a second cut-over, which has detached the Secrets again.
    if receipt.existed() && !is_awaited {
        report.note(format!(
            "This backup has been restored here before. To restore it again, delete ConfigMap {}/{}.",
            controller.namespace, receipt.name
        ));
        return start(api, options, report).await;
    }
    if archive.origin == Origin::Running && !options.source_is_gone {
        bail!(explain_live_source(&archive, OffsetDateTime::now_utc()));
    }
    // It may have been scaled up since, by Helm or by hand, and must not meet unfinished objects.
    if is_awaited && !options.dry_run {
        controller.stop(api).await?;
    }
    skip(&mut archive, &options.skip, report)?;

    let restored = restore(api, &archive, options, &receipt, report).await;
    if restored.is_err() && receipt.is_written_meanwhile(api).await.unwrap_or(false) {
        // Whatever went wrong came from the other run's writes.
        *report = Report::default();
        report.note("Another run has finished restoring this backup meanwhile.");
        return start(api, options, report).await;
    }
    restored?;
    start(api, options, report).await
}

/// The chart's Jobs also run when there is nothing to migrate. Any other folder is a mistake.
async fn run_without_backup(
    api: &RetryingClient,
    options: &Options,
    report: &mut Report,
) -> anyhow::Result<()> {
    let folder = options.folder.display();
    options.controller.waits_for(api, None).await?;
    ensure!(
        Archive::had_nothing_to_migrate(&options.folder),
        "there is no backup in {folder}; name the backup's own folder"
    );
    report.note(format!(
        "The backup into {folder} found nothing to migrate, so there is nothing to restore."
    ));
    if options.replicas.is_some() { start(api, options, report).await } else { Ok(()) }
}

fn explain_live_source(archive: &Archive, now: OffsetDateTime) -> String {
    let age =
        OffsetDateTime::parse(&archive.created, &Rfc3339).ok().map(|created| match now - created {
            age if age.whole_days() >= 2 => format!("{} days", age.whole_days()),
            age if age.whole_hours() >= 2 => format!("{} hours", age.whole_hours()),
            age => format!("{} minutes", age.whole_minutes().max(0)),
        });
    format!(
        "nothing was changed: this backup is {} old ({}), and its catalog went on running. If that \
         catalog still exists, two controllers would manage the same services, and deleting a restored \
         instance would deprovision the real one. Services that were deprovisioned since would come \
         back as Ready. If the catalog is gone for good, pass --source-is-gone. To move a catalog, \
         take the backup with --cut-over",
        age.as_deref().unwrap_or("an unknown time"),
        archive.created
    )
}

async fn restore(
    api: &RetryingClient,
    archive: &Archive,
    options: &Options,
    receipt: &Receipt,
    report: &mut Report,
) -> anyhow::Result<()> {
    let controller = &options.controller;
    let plan = preflight::run(api, archive, options, receipt, report).await?;
    ensure!(
        report.error_count() == 0,
        "nothing was changed; fix the problems above, or leave objects out with --skip"
    );
    if options.dry_run {
        plan.pending.iter().for_each(|entry| report.count(entry.id.kind.name(), "to restore", 1));
        report.note("Dry run: the restore can go ahead. Nothing was changed.");
        return Ok(());
    }
    // The preflight takes a while, in which another run may finish and start the controller.
    let ensure_unfinished = async || {
        ensure!(!receipt.is_written_meanwhile(api).await?, "another run has finished this restore");
        Ok(())
    };
    ensure_unfinished().await?;
    controller.stop(api).await?;
    controller.hold_for(api, &archive.id).await?;
    ensure_unfinished().await?;
    let left_out = apply::run(api, archive, plan, controller, report).await.inspect_err(|_| {
        report.note(
            "The controller stays stopped, since it would provision unfinished instances again. Fix \
             the cause and run this again; it goes on where it stopped.",
        );
    })?;
    for entry in left_out {
        let message = "it is too large for this cluster's etcd, and was left out; everything else is \
                       restored. It is still in the backup, and no broker was told";
        report.error(&entry.id, message);
    }
    receipt.write(api).await
}

fn skip(archive: &mut Archive, names: &[String], report: &mut Report) -> anyhow::Result<()> {
    for name in names {
        let at = archive
            .entries
            .iter()
            .position(|entry| entry.id.to_string().eq_ignore_ascii_case(name));
        let entry = archive.entries.remove(at.with_context(|| {
            format!("--skip {name}: the backup has no such Kind/namespace/name")
        })?);
        report.count(entry.id.kind.name(), "skipped", 1);
    }
    Ok(())
}

async fn start(api: &RetryingClient, options: &Options, report: &mut Report) -> anyhow::Result<()> {
    if options.dry_run {
        return Ok(());
    }
    match options.controller.start(api, options.replicas).await? {
        Some(0) => report.note(
            "The controller had no replicas before, and has none now. Scale it up \
             when you are ready.",
        ),
        Some(replicas) => {
            report.note(format!("The controller is started again, with replicas: {replicas}."))
        }
        None => {}
    }
    Ok(())
}

/// Does one step for each entry, and returns the results of those that succeed.
async fn phase<'e, T>(
    title: &str,
    entries: &[&'e Entry],
    report: &mut Report,
    step: impl AsyncFn(&'e Entry) -> anyhow::Result<T>,
) -> Vec<(&'e Entry, T)> {
    let results = progress::each(&progress::bar(title, Some(entries.len())), entries, step).await;
    let succeeded = |(entry, result): (&'e Entry, anyhow::Result<T>)| {
        let failed = |error| {
            report.count(entry.id.kind.name(), "failed", 1);
            report.error(&entry.id, error);
        };
        Some((entry, result.map_err(failed).ok()?))
    };
    results.into_iter().filter_map(succeeded).collect()
}
