//! Taking a backup, by itself or as the first half of a move.

use std::{collections::HashMap, panic::AssertUnwindSafe, path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use futures::FutureExt;
use http::StatusCode;
use kube::ResourceExt;

use super::{
    Controller,
    archive::{self, Archive, Item, Origin, Writer, fingerprint},
    blocker, cluster_id, governance, object,
    secrets::{self, Outcome},
    series,
};
use crate::{
    api::{AnyKind, FINALIZER, Key, Kind},
    k8s::{Collection, Crds, RetryingClient, optional},
    tools::{progress, report::Report},
};

/// Time for every API server to see the blocker come or go.
const SETTLING: Duration = Duration::from_secs(2);

/// What to back up, and how.
pub struct Options {
    pub folder: PathBuf,
    /// Its namespace and name are empty if they are not known.
    pub controller: Controller,
    pub cluster_id: cluster_id::Given,
    pub cut_over: Option<CutOver>,
    pub dry_run: bool,
}

impl Options {
    fn origin(&self) -> Origin {
        if self.cut_over.is_some() { Origin::CutOver } else { Origin::Running }
    }
}

/// A backup after which the source is not used again.
pub struct CutOver {
    /// If this Deployment is not there, there is nothing to move.
    pub apiserver: Option<String>,
    pub delete_source: bool,
}

/// Where the backup goes.
enum Target {
    /// An earlier run has finished it.
    Finished(Archive),
    New(Writer),
}

/// Takes the backup. A cut-over that fails or is `interrupted` before it has one is undone.
pub async fn run(
    api: &RetryingClient,
    options: &Options,
    interrupted: impl Future<Output = ()>,
    report: &mut Report,
) -> anyhow::Result<()> {
    let controller = &options.controller;
    if let Some(CutOver { apiserver, .. }) = &options.cut_over {
        if let Some(name) = apiserver
            && !api.exists(controller.deployments().get(name)).await?
        {
            report.note(format!(
                "There is no Deployment {}/{name}, and so nothing to migrate.",
                controller.namespace
            ));
            return if options.dry_run {
                Ok(())
            } else {
                archive::mark_nothing_to_migrate(&options.folder)
            };
        }
        controller.check(api).await?;
    }
    let finished = Archive::open_sealed(&options.folder)?;
    // A rerun of a cut-over makes this check later, since it may have a blocker to remove first.
    if let Some(archive) = &finished
        && (options.dry_run || archive.origin != options.origin())
    {
        check_still_true(api, options, archive).await?;
    }
    if options.dry_run {
        return describe(api, options, report).await;
    }
    let target = match finished {
        Some(archive) => Target::Finished(archive),
        None => Target::New(Writer::new(&options.folder)?),
    };
    match &options.cut_over {
        Some(cut_over) => run_cut_over(api, options, cut_over, target, interrupted, report).await,
        None => snapshot(api, options, target, report).await.map(drop),
    }
}

/// Takes a backup into a new folder below that of the options, and keeps only the latest of those.
pub async fn run_in_series(
    api: &RetryingClient,
    mut options: Options,
    keep: u16,
    report: &mut Report,
) -> anyhow::Result<()> {
    let parent = options.folder;
    options.folder = series::next(&parent)?;
    run(api, &options, std::future::pending(), report).await?;
    if options.dry_run { Ok(()) } else { series::prune(&parent, keep.into(), report) }
}

async fn run_cut_over(
    api: &RetryingClient,
    options: &Options,
    cut_over: &CutOver,
    target: Target,
    interrupted: impl Future<Output = ()>,
    report: &mut Report,
) -> anyhow::Result<()> {
    let controller = &options.controller;
    let finished_id =
        if let Target::Finished(archive) = &target { Some(&*archive.id) } else { None };
    let mut is_sealed = controller.waits_for(api, finished_id).await?;
    blocker::check_permissions(api).await?;
    controller.check_permissions(api).await?;

    let while_blocked = AssertUnwindSafe(async {
        blocker::deploy(api).await?;
        controller.stop(api).await?;
        tokio::time::sleep(SETTLING).await;
        let archive = snapshot(api, options, target, report).await?;
        is_sealed = true;
        controller.hold_for(api, &archive.id).await?;
        detach_secrets(api, &archive, report).await;
        anyhow::Ok(archive)
    });
    let archive = tokio::select! {
        biased;
        () = interrupted => Err(anyhow!("interrupted")),
        ended = while_blocked.catch_unwind() => ended.unwrap_or_else(|_| Err(anyhow!("an internal error"))),
    };
    let are_secrets_detached = report.error_count() == 0;

    // A failure of either step must hide neither the other step nor the first error.
    blocker::undeploy(api).await.unwrap_or_else(|error| report.error("unblocking", error));
    if is_sealed {
        report.note(
            "The controller stays stopped, and is marked as halted. A restore of this backup starts \
             it, here or in the new catalog.",
        );
    } else if let Err(error) = controller.start(api, None).await {
        report.error("starting the controller again", error);
    }
    let archive = archive?;
    ensure!(
        are_secrets_detached,
        "some Secrets are not detached; fix the problems above and run this again"
    );
    if cut_over.delete_source && report.error_count() == 0 {
        tokio::time::sleep(SETTLING).await;
        delete_source(api, &archive, report).await?;
    }
    Ok(())
}

async fn describe(
    api: &RetryingClient,
    options: &Options,
    report: &mut Report,
) -> anyhow::Result<()> {
    for kind in Kind::ALL {
        let mut count = 0;
        object::for_each(api, kind, |_, _| count += 1).await?;
        report.count(kind.name(), "to back up", count);
    }
    if let Some(CutOver { delete_source, .. }) = options.cut_over {
        let last = if delete_source { ", and delete these objects" } else { "" };
        report.note(format!(
            "A real run would block writes, stop the controller, write the backup, detach \
             the bindings' Secrets{last}."
        ));
    }
    report.note("Dry run: nothing was changed.");
    Ok(())
}

/// Writes the backup or, on a rerun, makes sure that the finished one is still true.
async fn snapshot(
    api: &RetryingClient,
    options: &Options,
    target: Target,
    report: &mut Report,
) -> anyhow::Result<Archive> {
    let archive = match target {
        Target::Finished(archive) => {
            check_still_true(api, options, &archive).await?;
            archive
        }
        Target::New(mut writer) => {
            // Dependents first, so that on a live catalog no binding is without its instance.
            for kind in Kind::ALL.into_iter().rev() {
                writer.copy(api, kind).await?;
            }
            match governance::read(api).await {
                Err(error) if error.is(StatusCode::FORBIDDEN) => {
                    report.note(format!("The backup lacks the policies: {error}"))
                }
                read => writer.add(&read.context("cannot read the policies")?).await?,
            }
            let nothing_has_changed = async |archive: &Archive| {
                if options.cut_over.is_none() {
                    return Ok(());
                }
                let compared = compare(api, archive, Deletions::Count).await;
                compared.context("a write got past the blocker; run this again")?;
                options.controller.check_stopped(api).await
            };
            let cluster = describe_cluster(api, options, report).await;
            writer.seal(options.origin(), cluster, nothing_has_changed).await?
        }
    };
    let folder = options.folder.display();
    for kind in Kind::ALL {
        let count = archive.items.iter().filter(|item| item.key.kind == kind).count();
        report.count(kind.name(), "backed up", count);
    }
    if let Some(governance) = &archive.governance {
        report.count(AnyKind::Policy.name(), "backed up", governance.policies.len());
    }
    report.note(format!(
        "The backup in {folder} is complete and verified. It holds parameters, so keep it private."
    ));
    Ok(archive)
}

/// As far as the user may read it, since a backup is worth having without this.
async fn describe_cluster(
    api: &RetryingClient,
    options: &Options,
    report: &mut Report,
) -> archive::Cluster {
    let mut crds = Crds::history(&api.client).await.unwrap_or_default();
    // An aggregated API server has no CRDs.
    crds.is_being_removed &= crds.last_created.is_some();
    let read_id = async {
        let place = cluster_id::Place::find(api, &options.cluster_id, &options.controller).await?;
        place.read(api).await?.with_context(|| format!("it is not in {place}"))
    };
    let id = read_id.await.inspect_err(|why| {
        report.note(format!("The backup lacks the ID by which brokers know the cluster: {why:#}."))
    });
    archive::Cluster { id: id.ok(), crds }
}

/// A finished backup is accepted only as the result of this very command.
async fn check_still_true(
    api: &RetryingClient,
    options: &Options,
    archive: &Archive,
) -> anyhow::Result<()> {
    let folder = options.folder.display();
    let another = || {
        format!(
            "{folder} already holds a finished backup, which is never overwritten; choose another folder"
        )
    };
    ensure!(archive.origin == options.origin(), another());
    let deletes_source = options.cut_over.as_ref().is_some_and(|cut_over| cut_over.delete_source);
    let deletions = if deletes_source { Deletions::AreOurs } else { Deletions::Count };
    compare(api, archive, deletions).await.with_context(another)
}

/// Whether an object that has been deleted since the backup counts as a change.
#[derive(Clone, Copy, PartialEq)]
enum Deletions {
    Count,
    /// An earlier run has begun to delete the source.
    AreOurs,
}

/// Fails if the live catalog differs from the backup.
async fn compare(
    api: &RetryingClient,
    archive: &Archive,
    deletions: Deletions,
) -> anyhow::Result<()> {
    let mut unseen: HashMap<_, _> = archive.items.iter().map(|item| (&item.key, item)).collect();
    for kind in Kind::ALL {
        let mut changed = None;
        object::for_each(api, kind, |object, _| {
            let is_same = |item: &Item| {
                if deletions == Deletions::AreOurs && object.is_deleting() {
                    // The aggregated server writes the deleter into the spec.
                    return object.uid().is_some_and(|uid| uid == item.uid);
                }
                item.fingerprint == fingerprint(&object) && item.deleting == object.is_deleting()
            };
            let key = Key::of(kind, &object);
            if !unseen.remove(&key).is_some_and(is_same) {
                changed = Some(key);
            }
        })
        .await?;
        if let Some(key) = changed {
            bail!("{key} has changed since");
        }
    }
    match unseen.keys().next() {
        Some(key) if deletions == Deletions::Count => bail!("{key} is gone since"),
        _ => Ok(()),
    }
}

async fn detach_secrets(api: &RetryingClient, archive: &Archive, report: &mut Report) {
    let bindings: Vec<_> =
        archive.items.iter().filter(|item| item.key.kind == Kind::BINDING).collect();
    let detach = async |item: &Item| secrets::detach(api, &item.load()?).await;
    for (item, outcome) in progress::each("Detaching Secrets", &bindings, detach).await {
        match outcome {
            Ok(outcome) => report.count(
                Kind::BINDING.name(),
                "secrets detached",
                usize::from(outcome == Outcome::Done),
            ),
            Err(error) => report.error(format!("the Secret of {}", item.key), error),
        }
    }
}

async fn delete_source(
    api: &RetryingClient,
    archive: &Archive,
    report: &mut Report,
) -> anyhow::Result<()> {
    let items: Vec<_> = archive.items.iter().rev().collect();
    // Every finalizer goes before any object does, since a deletion can cascade. A controller
    // that met a deleted object with its finalizer still on would deprovision it.
    let remove = async |item: &Item| object::remove_finalizer(api, &item.key, FINALIZER).await;
    for (item, removed) in progress::each("Removing finalizers", &items, remove).await {
        removed.unwrap_or_else(|error| report.error(&item.key, error));
    }
    report.check("nothing was deleted; fix the problems above and run this again")?;
    let delete = async |item: &Item| {
        if item.load()?.is_protected() {
            object::unprotect(api, &item.key).await?;
        }
        let Item { key, uid, .. } = item;
        anyhow::Ok(optional(api.send(Collection::of(key).delete(&key.name, Some(uid))).await)?)
    };
    for (item, deleted) in progress::each("Deleting", &items, delete).await {
        match deleted {
            Ok(_) => report.count(item.key.kind.name(), "deleted", 1),
            Err(error) => report.error(&item.key, error),
        }
    }
    Ok(())
}
