//! Taking a backup, by itself or as the first half of a move.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use anyhow::{Context, bail, ensure};
use serde::de::IgnoredAny;
use serde_json::json;

use super::{
    Controller,
    archive::{Archive, Writer, fingerprint},
    blocker,
    object::{self, Id},
    secrets::{self, Outcome},
};
use crate::{
    api::Kind,
    bulk::{self, Patient, Tally},
    client::{Write, optional},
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
    api: &Patient,
    options: &Options,
    interrupted: impl Future<Output = ()>,
    tally: &mut Tally,
) -> anyhow::Result<()> {
    if let Some(CutOver { controller, apiserver, .. }) = &options.cut_over {
        if let Some(name) = apiserver
            && api.get::<IgnoredAny>(&controller.deployment_url(name)).await?.is_none()
        {
            tally.note(format!(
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
        return describe(api, options, tally).await;
    }
    let Some(cut_over) = &options.cut_over else {
        snapshot(api, options, finished, tally).await?;
        return Ok(());
    };

    let controller = &cut_over.controller;
    let mut sealed =
        controller.waits_for(api, finished.as_ref().map(|archive| &*archive.id)).await?;
    let frozen = async {
        blocker::deploy(api).await?;
        controller.stop(api).await?;
        tokio::time::sleep(SETTLING).await;
        let archive = snapshot(api, options, finished, tally).await?;
        sealed = true;
        controller.hold_for(api, &archive.id).await?;
        detach_secrets(api, &archive, tally).await;
        anyhow::Ok(archive)
    };
    let archive = tokio::select! { archive = frozen => archive, () = interrupted => Err(anyhow::anyhow!("interrupted")) };
    blocker::undeploy(api).await?;
    if sealed {
        tally.note("The controller stays stopped. A restore of this backup starts it, here or in the new catalog.");
    } else {
        controller.start(api, None).await?;
    }
    let archive = archive?;
    ensure!(
        tally.problems() == 0,
        "some Secrets are not detached; mend the problems above and run this again"
    );
    if cut_over.delete_source {
        tokio::time::sleep(SETTLING).await;
        delete_source(api, &archive, tally).await?;
    }
    Ok(())
}

async fn describe(api: &Patient, options: &Options, tally: &mut Tally) -> anyhow::Result<()> {
    for kind in Kind::ALL {
        let mut count = 0;
        object::for_each(api, kind, |_, _| count += 1).await?;
        tally.count(kind.name(), "to back up", count);
    }
    if let Some(CutOver { delete_source, .. }) = options.cut_over {
        let last = if delete_source { ", and delete these objects" } else { "" };
        tally.note(format!("A real run would block writes, stop the controller, write the backup, detach the bindings' Secrets{last}."));
    }
    tally.note("Dry run: nothing was changed.");
    Ok(())
}

/// Writes the backup or, on a rerun, makes sure that the finished one is still true.
async fn snapshot(
    api: &Patient,
    options: &Options,
    finished: Option<Archive>,
    tally: &mut Tally,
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
        tally.count(
            kind.name(),
            "backed up",
            archive.entries.iter().filter(|entry| entry.id.kind == kind).count(),
        );
    }
    tally.note(format!(
        "The backup in {folder} is complete and verified. It holds parameters, so keep it private."
    ));
    Ok(archive)
}

/// A finished backup is accepted only as the result of this very command.
async fn check_still_true(
    api: &Patient,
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
async fn compare(api: &Patient, archive: &Archive, being_deleted: bool) -> anyhow::Result<()> {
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

async fn detach_secrets(api: &Patient, archive: &Archive, tally: &mut Tally) {
    let bindings: Vec<_> =
        archive.entries.iter().filter(|entry| entry.id.kind == Kind::BINDING).collect();
    let bar = bulk::progress("Detaching Secrets", Some(bindings.len()));
    for (entry, outcome) in
        bulk::each(&bar, &bindings, async |entry| secrets::detach(api, &entry.load()?).await).await
    {
        match outcome {
            Ok(outcome) => tally.count(
                Kind::BINDING.name(),
                "secrets detached",
                usize::from(outcome == Outcome::Done),
            ),
            Err(error) => tally.problem(format!("the Secret of {}", entry.id), error),
        }
    }
}

async fn delete_source(api: &Patient, archive: &Archive, tally: &mut Tally) -> anyhow::Result<()> {
    let entries: Vec<_> = archive.entries.iter().rev().collect();
    // Every finalizer goes before any object does, since a deletion can cascade. A controller
    // that met a deleted object with its finalizer still on would deprovision it.
    let bar = bulk::progress("Removing finalizers", Some(entries.len()));
    for (entry, released) in
        bulk::each(&bar, &entries, async |entry| entry.id.release(api).await).await
    {
        released.unwrap_or_else(|error| tally.problem(&entry.id, error));
    }
    ensure!(
        tally.problems() == 0,
        "nothing was deleted; mend the problems above and run this again"
    );
    drop(bar);
    let bar = bulk::progress("Deleting", Some(entries.len()));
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
    for (entry, deleted) in bulk::each(&bar, &entries, delete).await {
        match deleted {
            Ok(_) => tally.count(entry.id.kind.name(), "deleted", 1),
            Err(error) => tally.problem(&entry.id, error),
        }
    }
    Ok(())
}
