//! Restoring a backup.
//!
//! An instance without its status looks new, and the controller would provision it again. So the
//! controller is stopped before the first write, and started only after every object is verified.

mod owners;
mod preflight;
mod steps;
mod translate;

use std::{collections::HashMap, fs, path::PathBuf};

use anyhow::{Context, bail, ensure};
use serde::de::IgnoredAny;
use serde_json::json;

pub use self::owners::OutsideOwners;
use self::{preflight::Plan, steps::Steps};
use super::{
    Controller,
    archive::{Archive, Entry},
    secrets,
    secrets::Outcome,
};
use crate::{
    api::Kind,
    k8s::{Any, CRDS, RetryingClient, Write, with_query},
    tools::{report, report::Report},
};

/// On an object from its create until it is verified: its UID in the backup. An object without
/// this is not ours to change.
const UNFINISHED: &str = "migration.servicecatalog.k8s.io/restoring";

/// What to restore, and how.
pub struct Options {
    pub folder: PathBuf,
    pub controller: Controller,
    /// How many replicas to start it with, in place of those that it had.
    pub replicas: Option<i32>,
    pub outside_owners: OutsideOwners,
    /// Objects to leave out, as `Kind/namespace/name`.
    pub skip: Vec<String>,
    pub dry_run: bool,
}

/// Restores what the cluster lacks. It changes no object that it did not create.
pub async fn run(
    api: &RetryingClient,
    options: &Options,
    report: &mut Report,
) -> anyhow::Result<()> {
    let controller = &options.controller;
    let archive = Archive::open(&options.folder)?;
    // It may have been scaled up since, by Helm or by hand, and must not meet unfinished objects.
    let held = controller.waits_for(api, archive.as_ref().map(|archive| &*archive.id)).await?;
    if held && !options.dry_run {
        controller.stop(api).await?;
    }
    let Some(mut archive) = archive else {
        // A Job's volume is empty when there was nothing to move. Any other folder is a slip.
        let mut files = fs::read_dir(&options.folder).into_iter().flatten().flatten();
        ensure!(
            options.replicas.is_some() || files.all(|file| file.file_name() == "lost+found"),
            "{} holds other files, and no backup",
            options.folder.display()
        );
        report.note(format!(
            "There is no backup in {}, and so nothing to restore.",
            options.folder.display()
        ));
        return if options.replicas.is_some() { start(api, options, report).await } else { Ok(()) };
    };
    let receipt = Receipt::new(api, &controller.namespace, &archive).await?;
    // A controller that waits again means a second cut-over, which has detached the Secrets again.
    if !held && receipt.exists(api).await? {
        report.note(format!("This backup has been restored here before. To restore it again, delete ConfigMap {}/{}.", controller.namespace, receipt.name));
        return start(api, options, report).await;
    }
    skip(&mut archive, &options.skip, report)?;

    let plan = preflight::run(api, &archive, options, receipt.crd.is_some(), report).await?;
    ensure!(
        report.problems() == 0,
        "nothing was changed; mend the problems above, or leave objects out with --skip"
    );
    if options.dry_run {
        plan.pending.iter().for_each(|entry| report.count(entry.id.kind.name(), "to restore", 1));
        report.note("Dry run: the restore can go ahead. Nothing was changed.");
        return Ok(());
    }
    controller.stop(api).await?;
    controller.hold_for(api, &archive.id).await?;
    if let Err(error) = apply(api, &archive, plan, controller, report).await {
        report.note("The controller stays stopped, since it would provision unfinished instances again. Mend the cause and run this again; it goes on where it stopped.");
        return Err(error);
    }
    receipt.write(api).await?;
    start(api, options, report).await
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
        Some(0) => report.note("The controller had no replicas before, and has none now. Scale it up when you are ready."),
        Some(replicas) => report.note(format!("The controller is started again, with replicas: {replicas}.")),
        None => {}
    }
    Ok(())
}

/// Each phase begins only if the one before had no failure.
async fn apply(
    api: &RetryingClient,
    archive: &Archive,
    plan: Plan<'_>,
    controller: &Controller,
    report: &mut Report,
) -> anyhow::Result<()> {
    let (Plan { pending, mut uids }, steps) = (plan, Steps { api });
    for kind in Kind::ALL {
        controller.check_stopped(api).await?;
        let entries: Vec<_> =
            pending.iter().copied().filter(|entry| entry.id.kind == kind).collect();
        let created =
            phase(kind.plural(), &entries, report, async |entry| steps.create(entry).await).await;
        uids.extend(created.into_iter().map(|(entry, uid)| (entry.uid.clone(), Some(uid))));
    }
    ensure!(report.problems() == 0, "some objects could not be created");

    let bindings: Vec<_> =
        archive.entries.iter().filter(|entry| entry.id.kind == Kind::BINDING).collect();
    let attach = async |entry: &Entry| {
        let uid = uids.get(&entry.uid).and_then(Option::as_deref).context("it has no UID")?;
        secrets::attach(api, &entry.load()?, uid, archive.cut_over).await.context("its Secret")
    };
    for (entry, outcome) in phase("Attaching Secrets", &bindings, report, attach).await {
        report.count(
            Kind::BINDING.name(),
            "secrets attached",
            usize::from(outcome == Outcome::Done),
        );
        if outcome == Outcome::NotTheBindings {
            report.note(format!(
                "{}: the Secret that it names is not its own, and was left alone.",
                entry.id
            ));
        }
    }
    ensure!(report.problems() == 0, "some Secrets could not be attached");

    // Last, because no binding can be created for an instance that is being deleted.
    let deleting: Vec<_> = pending.iter().copied().filter(|entry| entry.deleting).rev().collect();
    phase("Resuming deletions", &deleting, report, async |entry| steps.delete(entry).await).await;
    ensure!(report.problems() == 0, "some deletions could not be resumed");

    controller.check_stopped(api).await?;
    for (entry, ()) in
        phase("Verifying", &pending, report, async |entry| steps.finish(entry, &uids).await).await
    {
        report.count(entry.id.kind.name(), "restored", 1);
    }
    ensure!(report.problems() == 0, "some objects are not as the backup has them");
    let live = preflight::survey(api).await?;
    match pending
        .iter()
        .find(|entry| !entry.deleting && live.get(&entry.id).is_none_or(|object| object.deleting))
    {
        Some(entry) => bail!("{} was deleted during the restore", entry.id),
        None => Ok(()),
    }
}

/// Does one step for each entry, and returns the results of those that succeed.
async fn phase<'e, T>(
    title: &str,
    entries: &[&'e Entry],
    report: &mut Report,
    step: impl AsyncFn(&'e Entry) -> anyhow::Result<T>,
) -> Vec<(&'e Entry, T)> {
    let results = report::each(&report::progress(title, Some(entries.len())), entries, step).await;
    let succeeded = |(entry, result): (&'e Entry, anyhow::Result<T>)| {
        let failed = |error| {
            report.count(entry.id.kind.name(), "failed", 1);
            report.problem(&entry.id, error);
        };
        Some((entry, result.map_err(failed).ok()?))
    };
    results.into_iter().filter_map(succeeded).collect()
}

/// Each UID in the backup, and what it is in this cluster. `None` drops a reference to it.
type Uids = HashMap<String, Option<String>>;

/// A ConfigMap that says that a backup has been restored. Without it, a later run would bring
/// back every object that has been deleted since.
struct Receipt {
    name: String,
    url: String,
    /// The UID of the instances' CRD, so that a receipt does not outlive the objects.
    crd: Option<String>,
}

impl Receipt {
    async fn new(api: &RetryingClient, namespace: &str, archive: &Archive) -> anyhow::Result<Self> {
        let name = format!("service-catalog-restore-{}", archive.id);
        let crd: Option<Any> = api.get(&format!("{CRDS}/{}", Kind::INSTANCE.crd_name())).await?;
        Ok(Self {
            url: format!("/api/v1/namespaces/{namespace}/configmaps/{name}"),
            name,
            crd: crd.map(|crd| crd.metadata.uid),
        })
    }

    async fn exists(&self, api: &RetryingClient) -> anyhow::Result<bool> {
        let stored: Option<serde_json::Value> = api.get(&self.url).await?;
        Ok(stored
            .zip(self.crd.as_ref())
            .is_some_and(|(stored, crd)| stored["data"]["crd"] == **crd))
    }

    async fn write(&self, api: &RetryingClient) -> anyhow::Result<()> {
        let Some(crd) = &self.crd else { return Ok(()) };
        let receipt = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self.name}, "data": {"crd": crd}});
        let url = with_query(&self.url, &[("fieldManager", "service-catalog"), ("force", "true")]);
        api.write::<IgnoredAny>(Write::Apply, &url, &receipt)
            .await
            .context("cannot record the restore")
            .map(drop)
    }
}
