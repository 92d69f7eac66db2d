//! The phases of a restore's writes. Each begins only if the one before had no failure.

use anyhow::{Context, bail, ensure};

use super::{
    Uids, phase,
    steps::Steps,
    survey::{self, Plan},
};
use crate::{
    api::Kind,
    k8s::RetryingClient,
    tools::{
        migration::{
            Controller,
            archive::{Archive, Entry},
            secrets::{self, Outcome},
        },
        report::Report,
    },
};

/// Restores the pending objects, and returns those that were left out as too large. A tenant can
/// make such an object, so it must not keep everybody else's from being restored.
pub async fn run<'a>(
    api: &RetryingClient,
    archive: &Archive,
    Plan { pending, mut uids, .. }: Plan<'a>,
    controller: &Controller,
    report: &mut Report,
) -> anyhow::Result<Vec<&'a Entry>> {
    let steps = Steps { api };
    let mut created = Vec::new();
    let mut left_out = Vec::new();
    for kind in Kind::ALL {
        controller.check_stopped(api).await?;
        let entries: Vec<_> =
            pending.iter().copied().filter(|entry| entry.id.kind == kind).collect();
        let create = async |entry| steps.create_if_it_fits(entry).await;
        for (entry, uid) in phase(kind.plural(), &entries, report, create).await {
            if uid.is_some() {
                created.push(entry)
            } else {
                left_out.push(entry)
            }
            uids.insert(entry.uid.clone(), uid);
        }
    }
    ensure!(report.error_count() == 0, "some objects could not be created");

    attach_secrets(api, archive, &uids, report).await;
    ensure!(report.error_count() == 0, "some Secrets could not be attached");

    // Last, because no binding can be created for an instance that is being deleted.
    let deleting: Vec<_> = created.iter().copied().filter(|entry| entry.deleting).rev().collect();
    phase("Resuming deletions", &deleting, report, async |entry| steps.delete(entry).await).await;
    ensure!(report.error_count() == 0, "some deletions could not be resumed");

    controller.check_stopped(api).await?;
    let finish = async |entry| steps.finish(entry, &uids).await;
    for (entry, not_restored) in phase("Verifying", &created, report, finish).await {
        report.count(
            entry.id.kind.name(),
            if entry.is_rescued && entry.is_undeleted { "undeleted" } else { "restored" },
            1,
        );
        if let Some(part) = not_restored {
            report.note(format!(
                "{}: its {part} did not fit into this cluster's etcd, and were left out.",
                entry.id
            ));
        }
    }
    ensure!(report.error_count() == 0, "some objects are not as the backup has them");
    let live = survey::live_objects(api).await?;
    let is_lost =
        |entry: &Entry| !entry.deleting && live.get(&entry.id).is_none_or(|object| object.deleting);
    match created.into_iter().find(|entry| is_lost(entry)) {
        Some(entry) => bail!("{} was deleted during the restore", entry.id),
        None => Ok(left_out),
    }
}

async fn attach_secrets(api: &RetryingClient, archive: &Archive, uids: &Uids, report: &mut Report) {
    let bindings: Vec<_> =
        archive.entries.iter().filter(|entry| entry.id.kind == Kind::BINDING).collect();
    let attach = async |entry: &Entry| match uids.get(&entry.uid).and_then(Option::as_deref) {
        Some(uid) => {
            secrets::attach(api, &entry.load()?, uid, archive.origin).await.context("its Secret")
        }
        // The binding was left out, and its Secret stays as it is.
        None => Ok(Outcome::Absent),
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
}
