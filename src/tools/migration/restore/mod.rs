//! Restoring a backup.
//!
//! An instance without its status looks new, and the controller would provision it again. So each object
//! has a mark from its create until it is verified, and our controller leaves a marked object alone. The
//! Go controller does not, and is stopped. So is ours, while a whole catalog is restored.

mod apply;
mod brokers;
mod owners;
mod permissions;
mod preflight;
mod receipt;
mod selection;
mod source;
mod steps;
mod surroundings;
mod survey;
mod translate;
mod undelete;

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
};

use anyhow::{bail, ensure};

pub use self::{owners::OutsideOwners, selection::Selection};
use self::{receipt::Receipt, undelete::Rescue};
use super::{
    Controller,
    archive::{Archive, Item},
    cluster_id, halt, series,
};
use crate::{
    k8s::RetryingClient,
    tools::{progress, report::Report},
};

/// Each UID in the backup, and what it is in this cluster. `None` drops a reference to it.
type Uids = HashMap<String, Option<String>>;

/// What to restore, and how.
pub struct Options {
    pub folder: PathBuf,
    pub controller: Controller,
    pub cluster_id: cluster_id::Given,
    /// How many replicas to start it with, in place of those that it had.
    pub replicas: Option<i32>,
    pub outside_owners: OutsideOwners,
    /// Objects to leave out, as `Kind/namespace/name`.
    pub skip: Vec<String>,
    /// The operator states that the catalog which was backed up no longer manages its services.
    pub source_is_gone: bool,
    pub only: Selection,
    /// Brokers are not asked whether the services still exist.
    pub trust_backup: bool,
    /// The controller is halted for good, so that no broker is ever called.
    pub drill: bool,
    /// Only objects that have been deleted, and still wait, are restored.
    pub undelete: bool,
    pub dry_run: bool,
}

impl Options {
    fn is_partial(&self) -> bool {
        self.undelete || !self.only.is_everything()
    }
}

/// Restores what the cluster lacks. Only an undelete changes an object that it did not create.
pub async fn run(
    api: &RetryingClient,
    options: &Options,
    report: &mut Report,
) -> anyhow::Result<()> {
    let controller = &options.controller;
    let Some(mut archive) = Archive::open(&options.folder)? else {
        return run_without_backup(api, options, report).await;
    };
    let mut receipt = Receipt::read(api, &controller.namespace, &archive).await?;
    let is_awaited = controller.waits_for(api, Some(&archive.id)).await?;
    let lacks_its_mark = options.drill && halt::read(api).await?.as_deref() != Some(halt::DRILL);
    // A controller that waits again means a second cut-over, which has detached the Secrets again.
    if receipt.existed() && !is_awaited && !options.is_partial() && !lacks_its_mark {
        report.note(format!(
            "This backup has been restored here before. To restore it again, delete ConfigMap {}/{}.",
            controller.namespace, receipt.name
        ));
        return start(api, options, report).await;
    }
    source::check(api, &archive, options, is_awaited).await?;
    // It may have been scaled up since, by Helm or by hand, and must not meet unfinished objects.
    if is_awaited && !options.dry_run {
        controller.stop(api).await?;
    }
    selection::skip(&mut archive, &options.skip, report)?;
    ensure!(
        options.undelete || !undelete::is_unfinished(api, &archive, options).await?,
        "an undelete from this backup is unfinished; run it again with --undelete"
    );
    let mut rescue = None;
    if options.undelete {
        rescue = Rescue::plan(api, &mut archive, options, report).await?;
        if rescue.is_none() {
            report.note("Nothing that was asked for has been deleted and still waits.");
            ensure!(
                !is_awaited || !survey::has_unfinished(api).await?,
                "a restore of this backup is unfinished; run it again without --undelete"
            );
            if !options.dry_run {
                undelete::freeze::thaw(api, &archive, &HashSet::new()).await?;
            }
            return if is_awaited { start(api, options, report).await } else { Ok(()) };
        }
        // It may have created a CRD.
        receipt = Receipt::read(api, &controller.namespace, &archive).await?;
    } else if options.is_partial() {
        let asked_for = options.only.find(&archive)?;
        selection::narrow(&mut archive, asked_for)?;
    }

    source::drop_doubtful_work(&mut archive, options)?;

    let is_stopping = !options.is_partial()
        || is_awaited
        || options.drill
        || !controller.obeys_restoring(api).await?;
    let restored = restore(api, &archive, options, &receipt, rescue, is_stopping, report).await;
    if restored.is_err() && receipt.is_written_meanwhile(api).await.unwrap_or(false) {
        // Whatever went wrong came from the other run's writes.
        *report = Report::default();
        report.note("Another run has finished restoring this backup meanwhile.");
        return start(api, options, report).await;
    }
    restored?;
    if is_stopping || options.replicas.is_some() {
        start(api, options, report).await
    } else {
        Ok(())
    }
}

/// The chart's Jobs also run when there is nothing to migrate. Any other folder is a mistake.
async fn run_without_backup(
    api: &RetryingClient,
    options: &Options,
    report: &mut Report,
) -> anyhow::Result<()> {
    let folder = options.folder.display();
    options.controller.waits_for(api, None).await?;
    if !Archive::had_nothing_to_migrate(&options.folder) {
        let names = series::names(&options.folder);
        let choices =
            if names.is_empty() { String::new() } else { format!(": {}", names.join(", ")) };
        bail!("there is no backup in {folder}; name the backup's own folder{choices}");
    }
    report.note(format!(
        "The backup into {folder} found nothing to migrate, so there is nothing to restore."
    ));
    if options.replicas.is_some() { start(api, options, report).await } else { Ok(()) }
}

async fn restore(
    api: &RetryingClient,
    archive: &Archive,
    options: &Options,
    receipt: &Receipt,
    mut rescue: Option<Rescue>,
    is_stopping: bool,
    report: &mut Report,
) -> anyhow::Result<()> {
    let controller = &options.controller;
    let plan = preflight::run(api, archive, options, receipt, is_stopping, report).await?;
    ensure!(
        report.error_count() == 0,
        "nothing was changed; fix the problems above, or leave objects out with --skip"
    );
    if options.dry_run {
        plan.governance.describe("to restore", report);
        for item in &plan.pending {
            report.count(item.key.kind.name(), "to restore", 1);
            if item.is_rescued && item.is_undeleted {
                report.note(format!("{}: its deletion would be taken back.", item.key));
            }
        }
        report.note("Dry run: the restore can go ahead. Nothing was changed.");
        return Ok(());
    }
    // The preflight takes a while, in which another run may finish and start the controller.
    let ensure_unfinished = async || {
        ensure!(!receipt.is_written_meanwhile(api).await?, "another run has finished this restore");
        Ok(())
    };
    ensure_unfinished().await?;
    if options.drill {
        halt::for_drill(api).await?;
    }
    let stopped = is_stopping.then_some(controller);
    if is_stopping {
        controller.stop(api).await?;
        controller.hold_for(api, &archive.id).await?;
        ensure_unfinished().await?;
    }
    if let Some(rescue) = &mut rescue {
        let begun = async {
            undelete::freeze::freeze(api, archive).await?;
            rescue.confirm(api, archive, report).await?;
            rescue.begin(api).await
        };
        if let Err(error) = begun.await {
            if !rescue.was_begun() {
                undelete::freeze::thaw(api, archive, &HashSet::new()).await?;
                start(api, options, report).await?;
            }
            return Err(error);
        }
    }
    let write = async {
        if let Some((place, id)) = &plan.cluster_id {
            place.write(api, id).await?;
        }
        plan.governance.restore(api, report).await;
        ensure!(report.error_count() == 0, "the policies could not be restored");
        plan.governance.describe("restored", report);
        let Some(rescue) = &rescue else {
            return apply::run(api, archive, plan, stopped, report).await;
        };
        rescue.release(api, archive, report).await?;
        let applied = apply::run(api, archive, plan, stopped, report).await;
        rescue.finish(api, archive, applied.is_ok()).await.and(applied)
    };
    let left_out = write.await.inspect_err(|_| {
        let state = if is_stopping {
            "The controller stays stopped, so that it meets no unfinished object"
        } else {
            "The controller leaves the unfinished objects alone, and serves all others"
        };
        report.note(format!(
            "{state}. Fix the cause and run this again; it goes on where it stopped."
        ));
    })?;
    for item in left_out {
        let message = "it is too large for this cluster's etcd, and was left out; everything else is \
                       restored. It is still in the backup, and no broker was told";
        report.error(&item.key, message);
    }
    if options.is_partial() { Ok(()) } else { receipt.write(api).await }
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
    if let Some(mark) = halt::read(api).await? {
        report.note(format!("It is halted ({mark}), and calls no broker."));
    }
    Ok(())
}

/// Does one step for each item, and returns the results of those that succeed.
async fn phase<'e, T>(
    title: &str,
    items: &[&'e Item],
    report: &mut Report,
    step: impl AsyncFn(&'e Item) -> anyhow::Result<T>,
) -> Vec<(&'e Item, T)> {
    let results = progress::each(&progress::bar(title, Some(items.len())), items, step).await;
    let succeeded = |(item, result): (&'e Item, anyhow::Result<T>)| {
        let failed = |error| {
            report.count(item.key.kind.name(), "failed", 1);
            report.error(&item.key, error);
        };
        Some((item, result.map_err(failed).ok()?))
    };
    results.into_iter().filter_map(succeeded).collect()
}
