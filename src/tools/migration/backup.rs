//! Taking a backup, by itself or as the first half of a move.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use anyhow::{Context, bail, ensure};
use serde::de::IgnoredAny;
use serde_json::json;

use super::{
    Controller,
    archive::{Archive, Writer, fingerprint},
    blocker, object,
    object::Id,
    secrets,
    secrets::Outcome,
};
use crate::{
    api::Kind,
    k8s::{RetryingClient, Write, optional},
    tools::{report, report::Report},
};

/// Time for every API server to see the blocker come or go.
const SETTLING: Duration = Duration::from_secs(2);

/// What to back up, and how.
pub struct Options {
    pub folder: PathBuf,
    pub cut_over: Option<CutOver>,
    pub dry_run: bool,
}

/// A backup after which the source is not used again.
pub struct CutOver {
    pub controller: Controller,
    /// If this Deployment is not there, there is nothing to move.
    pub apiserver: Option<String>,
    pub delete_source: bool,
}

/// Takes the backup. A cut-over that fails or is `interrupted` before it has one is undone.
pub async fn run(
    api: &RetryingClient,
    options: &Options,
    interrupted: impl Future<Output = ()>,
    report: &mut Report,
) -> anyhow::Result<()> {
    if let Some(CutOver { controller, apiserver, .. }) = &options.cut_over {
        if let Some(name) = apiserver
            && api.get::<IgnoredAny>(&controller.deployment_url(name)).await?.is_none()
        {
            report.note(format!(
                "There is no Deployment {}/{name}, and so nothing to migrate.",
                controller.namespace
            ));
            return Ok(());
        }
        controller.check(api).await?;
    }
    let finished = Archive::open_sealed(&options.folder)?;
    // Before anything is blocked or stopped. A rerun must instead go on, to undo its blocker.
    if let Some(archive) = &finished
        && (options.dry_run || !archive.cut_over && options.cut_over.is_some())
    {
        check_still_true(api, options, archive).await?;
    }
    if options.dry_run {
        return describe(api, options, report).await;
    }
    let Some(cut_over) = &options.cut_over else {
        snapshot(api, options, finished, report).await?;
        return Ok(());
    };

    let controller = &cut_over.controller;
    let mut sealed =
        controller.waits_for(api, finished.as_ref().map(|archive| &*archive.id)).await?;
    let frozen = async {
        blocker::deploy(api).await?;
        controller.stop(api).await?;
        tokio::time::sleep(SETTLING).await;
        let archive = snapshot(api, options, finished, report).await?;
        sealed = true;
        controller.hold_for(api, &archive.id).await?;
        detach_secrets(api, &archive, report).await;
        anyhow::Ok(archive)
    };
    let archive = tokio::select! { archive = frozen => archive, () = interrupted => Err(anyhow::anyhow!("interrupted")) };
    blocker::undeploy(api).await?;
    if sealed {
        report.note("The controller stays stopped. A restore of this backup starts it, here or in the new catalog.");
    } else {
        controller.start(api, None).await?;
    }
    let archive = archive?;
    ensure!(
        report.problems() == 0,
        "some Secrets are not detached; mend the problems above and run this again"
    );
    if cut_over.delete_source {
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
        report.note(format!("A real run would block writes, stop the controller, write the backup, detach the bindings' Secrets{last}."));
    }
    report.note("Dry run: nothing was changed.");
    Ok(())
}

/// Writes the backup or, on a rerun, makes sure that the finished one is still true.
async fn snapshot(
    api: &RetryingClient,
    options: &Options,
    finished: Option<Archive>,
    report: &mut Report,
) -> anyhow::Result<Archive> {
    let (folder, cut_over) = (options.folder.display(), options.cut_over.as_ref());
    let archive = if let Some(archive) = finished {
        check_still_true(api, options, &archive).await?;
        archive
    } else {
        let mut writer = Writer::new(&options.folder)?;
        // Dependents first, so that on a live catalog no binding is without its instance.
        for kind in Kind::ALL.into_iter().rev() {
            writer.copy(api, kind).await?;
        }
        let held_still = async |archive: &Archive| {
            let Some(cut_over) = cut_over else { return Ok(()) };
            compare(api, archive, false)
                .await
                .context("a write got past the blocker; run this again")?;
            cut_over.controller.check_stopped(api).await
        };
        writer.seal(cut_over.is_some(), held_still).await?
    };
    for kind in Kind::ALL {
        report.count(
            kind.name(),
            "backed up",
            archive.entries.iter().filter(|entry| entry.id.kind == kind).count(),
        );
    }
    report.note(format!(
        "The backup in {folder} is complete and verified. It holds parameters, so keep it private."
    ));
    Ok(archive)
}

/// A finished backup is accepted only as the result of this very command.
async fn check_still_true(
    api: &RetryingClient,
    options: &Options,
    archive: &Archive,
) -> anyhow::Result<()> {
    let (folder, cut_over) = (options.folder.display(), options.cut_over.as_ref());
    let another = || {
        format!(
            "{folder} already holds a finished backup, which is never overwritten; choose another folder"
        )
    };
    ensure!(archive.cut_over == cut_over.is_some(), another());
    compare(api, archive, cut_over.is_some_and(|cut_over| cut_over.delete_source))
        .await
        .with_context(another)
}

/// Fails if the live catalog differs from the backup.
async fn compare(
    api: &RetryingClient,
    archive: &Archive,
    being_deleted: bool,
) -> anyhow::Result<()> {
    let mut unseen: HashMap<_, _> =
        archive.entries.iter().map(|entry| (&entry.id, entry)).collect();
    for kind in Kind::ALL {
        let mut changed = None;
        object::for_each(api, kind, |object, _| {
            let (id, deleting) =
                (Id::of(kind, &object.metadata), object.metadata.deletion_timestamp.is_some());
            let same = |entry: &super::archive::Entry| match (being_deleted, deleting) {
                // The aggregated server writes the deleter into the spec.
                (true, true) => entry.uid == object.metadata.uid,
                _ => entry.fingerprint == fingerprint(&object) && entry.deleting == deleting,
            };
            if !unseen.remove(&id).is_some_and(same) {
                changed = Some(id);
            }
        })
        .await?;
        if let Some(id) = changed {
            bail!("{id} has changed since");
        }
    }
    unseen
        .keys()
        .next()
        .filter(|_| !being_deleted)
        .map_or(Ok(()), |id| Err(anyhow::anyhow!("{id} is gone since")))
}

async fn detach_secrets(api: &RetryingClient, archive: &Archive, report: &mut Report) {
    let bindings: Vec<_> =
        archive.entries.iter().filter(|entry| entry.id.kind == Kind::BINDING).collect();
    let bar = report::progress("Detaching Secrets", Some(bindings.len()));
    for (entry, outcome) in
        report::each(&bar, &bindings, async |entry| secrets::detach(api, &entry.load()?).await)
            .await
    {
        match outcome {
            Ok(outcome) => report.count(
                Kind::BINDING.name(),
                "secrets detached",
                usize::from(outcome == Outcome::Done),
            ),
            Err(error) => report.problem(format!("the Secret of {}", entry.id), error),
        }
    }
}

async fn delete_source(
    api: &RetryingClient,
    archive: &Archive,
    report: &mut Report,
) -> anyhow::Result<()> {
    let entries: Vec<_> = archive.entries.iter().rev().collect();
    // Every finalizer goes before any object does, since a deletion can cascade. A controller
    // that met a deleted object with its finalizer still on would deprovision it.
    let bar = report::progress("Removing finalizers", Some(entries.len()));
    for (entry, released) in
        report::each(&bar, &entries, async |entry| entry.id.release(api).await).await
    {
        released.unwrap_or_else(|error| report.problem(&entry.id, error));
    }
    ensure!(
        report.problems() == 0,
        "nothing was deleted; mend the problems above and run this again"
    );
    drop(bar);
    let bar = report::progress("Deleting", Some(entries.len()));
    let delete = async |entry: &super::archive::Entry| {
        optional(
            api.write::<IgnoredAny>(
                Write::Delete,
                &entry.id.url(),
                &json!({"preconditions": {"uid": entry.uid}}),
            )
            .await,
        )
    };
    for (entry, deleted) in report::each(&bar, &entries, delete).await {
        match deleted {
            Ok(_) => report.count(entry.id.kind.name(), "deleted", 1),
            Err(error) => report.problem(&entry.id, error),
        }
    }
    Ok(())
}
