//! Restoring a backup.
//!
//! An instance without its status looks new, and the controller would provision it again. So each object
//! has a mark from its create until it is verified, and our controller leaves a marked object alone. The
//! Go controller does not, and is stopped. So is ours, while a whole catalog is restored.

mod apply;
mod brokers;
mod order;
mod owners;
mod permissions;
mod plan;
mod preflight;
mod receipt;
mod selection;
mod steps;
mod surroundings;
mod survey;
mod translate;
mod undelete;

use std::{collections::HashSet, path::PathBuf};

use anyhow::{bail, ensure};
use time::OffsetDateTime;

pub use self::{owners::OutsideOwners, selection::Selection};
use self::{
    plan::Course,
    receipt::Receipt,
    undelete::{Undelete, record::Record},
};
use super::{
    Controller,
    archive::{Archive, Item},
    cluster_id, halt, series,
};
use crate::{
    k8s::RetryingClient,
    tools::{progress, report::Report},
};

/// What a restore is for.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    /// Bringing back what the cluster lacks.
    #[default]
    Restore,
    /// The same, with the controller halted for good, so that no broker is ever called.
    Drill,
    /// Bringing back only objects that have been deleted, and still wait.
    Undelete,
}

/// What to restore, and how.
#[derive(Default)]
pub struct Options {
    pub mode: Mode,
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
    pub dry_run: bool,
}

impl Options {
    fn is_partial(&self) -> bool {
        self.mode == Mode::Undelete || !self.only.is_everything()
    }
}

/// One run, once its objects are chosen.
struct Restore<'r> {
    api: &'r RetryingClient,
    archive: &'r Archive,
    options: &'r Options,
    receipt: &'r Receipt,
    stops_controller: bool,
    report: &'r mut Report,
}

/// Restores what the cluster lacks. Only an undelete changes an object that it did not create.
pub async fn run(
    api: &RetryingClient,
    options: &Options,
    report: &mut Report,
) -> anyhow::Result<()> {
    let namespace = &options.controller.namespace;
    let Some(mut archive) = Archive::open(&options.folder)? else {
        return run_without_backup(api, options, report).await;
    };
    let record = Record::read(api, namespace, &archive).await?;
    if options.mode != Mode::Undelete {
        ensure!(
            !record.was_stored(),
            "an undelete from this backup is unfinished; run undelete again"
        );
    } else if !options.dry_run {
        // An undelete that was killed may have left a CRD missing, and then nothing can be listed.
        record.recreate_crds(api).await?;
    }
    let receipt = Receipt::read(api, namespace, &archive).await?;
    let situation = survey::situation(api, &archive, options, &receipt).await?;
    let course = plan::course(&archive, options, &situation, OffsetDateTime::now_utc())?;
    if course == Course::AlreadyRestored {
        let name = &receipt.name;
        report.note(format!(
            "This backup has been restored here before. To restore it again, delete ConfigMap {namespace}/{name}."
        ));
        return start(api, options, report).await;
    }
    // It may have been scaled up since, by Helm or by hand, and must not meet unfinished objects.
    if situation.is_awaited && !options.dry_run {
        options.controller.stop(api).await?;
    }
    selection::skip(&mut archive, &options.skip, report)?;
    let mut undelete = None;
    if options.mode == Mode::Undelete {
        undelete = Undelete::plan(api, &mut archive, record, options, &situation, report).await?;
        if undelete.is_none() {
            return if situation.is_awaited { start(api, options, report).await } else { Ok(()) };
        }
    } else if options.is_partial() {
        let asked_for = options.only.find(&archive)?;
        selection::narrow(&mut archive, asked_for)?;
    }
    plan::drop_doubtful_work(&mut archive, options)?;

    let (archive, receipt, stops_controller) =
        (&archive, &receipt, course == Course::StopController);
    let restored =
        Restore { api, archive, options, receipt, stops_controller, report }.run(undelete).await;
    if restored.is_err() && receipt.is_written_meanwhile(api).await.unwrap_or(false) {
        // Whatever went wrong came from the other run's writes.
        *report = Report::default();
        report.note("Another run has finished restoring this backup meanwhile.");
        return start(api, options, report).await;
    }
    restored?;
    if stops_controller || options.replicas.is_some() {
        start(api, options, report).await?;
    }
    Ok(())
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

impl Restore<'_> {
    async fn run(&mut self, mut undelete: Option<Undelete>) -> anyhow::Result<()> {
        let Self { api, archive, options, receipt, .. } = *self;
        let (plan, surroundings) = self.preflight().await?;
        self.report.check(
            "nothing was changed; fix the problems above, or leave objects out with --skip",
        )?;
        if options.dry_run {
            surroundings.governance.describe("to restore", self.report);
            for item in &plan.pending {
                self.report.count(item.key.kind.name(), "to restore", 1);
                if item.replaces_deleted && item.is_undeleted {
                    self.report.note_on(&item.key, "its deletion would be taken back");
                }
            }
            self.report.note("Dry run: the restore can go ahead. Nothing was changed.");
            return Ok(());
        }
        self.stop_controller().await?;
        if let Some(undelete) = &mut undelete
            && let Err(error) = undelete.begin(api, archive, self.report).await
        {
            if !undelete.was_begun() {
                undelete::freeze::thaw(api, archive, &HashSet::new()).await?;
                start(api, options, self.report).await?;
            }
            return Err(error);
        }
        let write = async {
            surroundings.write(api, self.report).await?;
            let Some(undelete) = &undelete else { return self.apply(plan).await };
            undelete.remove_deleted(api, archive, self.report).await?;
            let applied = self.apply(plan).await;
            undelete.finish(api, archive, applied.is_ok()).await.and(applied)
        };
        let too_large = write.await.inspect_err(|_| {
            let state = if self.stops_controller {
                "The controller stays stopped, so that it meets no unfinished object"
            } else {
                "The controller leaves the unfinished objects alone, and serves all others"
            };
            let advice = "Fix the cause and run this again; it goes on where it stopped";
            self.report.note(format!("{state}. {advice}."));
        })?;
        for item in too_large {
            let message = "it is too large for this cluster's etcd, and was left out; everything else is \
                           restored. It is still in the backup, and no broker was told";
            self.report.error(&item.key, message);
        }
        if options.is_partial() { Ok(()) } else { receipt.write(api).await }
    }

    async fn stop_controller(&self) -> anyhow::Result<()> {
        let Self { api, archive, options, receipt, .. } = *self;
        // The preflight takes a while, in which another run may finish and start the controller.
        let overtaken = "another run has finished this restore";
        ensure!(!receipt.is_written_meanwhile(api).await?, overtaken);
        if options.mode == Mode::Drill {
            halt::for_drill(api).await?;
        }
        if self.stops_controller {
            options.controller.stop(api).await?;
            options.controller.hold_for(api, &archive.id).await?;
            ensure!(!receipt.is_written_meanwhile(api).await?, overtaken);
        }
        Ok(())
    }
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
    let results = progress::each(title, items, step).await;
    let succeeded = |(item, result): (&'e Item, anyhow::Result<T>)| {
        let failed = |error| {
            report.count(item.key.kind.name(), "failed", 1);
            report.error(&item.key, error);
        };
        Some((item, result.map_err(failed).ok()?))
    };
    results.into_iter().filter_map(succeeded).collect()
}
