//! The phases of a restore's writes. An object that fails holds up only those that depend on it.

use std::collections::HashSet;

use anyhow::{Context, bail, ensure};

use super::{
    Uids, phase, selection,
    steps::{Created, Steps},
    survey::{self, Plan},
};
use crate::{
    api::{Key, Kind},
    k8s::RetryingClient,
    tools::{
        migration::{
            Controller,
            archive::{Archive, Entry, Origin},
            secrets::{self, Outcome},
        },
        report::Report,
    },
};

/// Restores the pending objects, and returns those that were left out as too large. A tenant can
/// make such an object, so it must not keep everybody else's from being restored. `stopped` is the
/// controller, if it must not run meanwhile.
pub async fn run<'a>(
    api: &RetryingClient,
    archive: &Archive,
    Plan { pending, mut uids, .. }: Plan<'a>,
    stopped: Option<&Controller>,
    report: &mut Report,
) -> anyhow::Result<Vec<&'a Entry>> {
    let check_stopped = async || match stopped {
        Some(controller) => controller.check_stopped(api).await,
        None => Ok(()),
    };
    let steps = Steps { api };
    let mut created = Vec::new();
    let mut left_out = Vec::new();
    for kind in Kind::ALL {
        check_stopped().await?;
        let entries: Vec<_> =
            pending.iter().copied().filter(|entry| entry.key.kind == kind).collect();
        let create = async |entry| steps.create_if_it_fits(entry).await;
        for (entry, outcome) in phase(kind.plural(), &entries, report, create).await {
            let uid = match outcome {
                Created::ByUs(uid) => {
                    created.push(entry);
                    Some(uid)
                }
                Created::ByAnother(uid) => {
                    report.note(format!(
                        "{}: it has been created again meanwhile, and is left as it is.",
                        entry.key
                    ));
                    Some(uid)
                }
                Created::TooLarge => {
                    left_out.push(entry);
                    None
                }
            };
            uids.insert(entry.uid.clone(), uid);
        }
    }
    let failed: Vec<_> =
        pending.iter().copied().filter(|entry| !uids.contains_key(&entry.uid)).collect();
    let mut created = without_dependents(created, &failed)?;
    let attached = attach_secrets(api, archive, &pending, &uids, report).await;
    created.retain(|entry| entry.key.kind != Kind::BINDING || attached.contains(&entry.key));

    // Last, because no binding can be created for an instance that is being deleted.
    if report.error_count() == 0 {
        let deleting: Vec<_> =
            created.iter().copied().filter(|entry| entry.deleting).rev().collect();
        phase("Resuming deletions", &deleting, report, async |entry| steps.delete(entry).await)
            .await;
    }
    if report.error_count() > 0 {
        created.retain(|entry| !entry.deleting);
    }

    check_stopped().await?;
    finish(&steps, &created, &uids, report).await;
    ensure!(report.error_count() == 0, "some objects could not be restored");
    let live = survey::live_objects(api).await?;
    // A running controller removes a class or a plan that its broker has withdrawn.
    let is_lost = |entry: &Entry| {
        entry.key.kind.has_finalizer()
            && !entry.deleting
            && live.get(&entry.key).is_none_or(|object| object.deleting)
    };
    match created.into_iter().find(|entry| is_lost(entry)) {
        Some(entry) => bail!("{} was deleted during the restore", entry.key),
        None => Ok(left_out),
    }
}

/// Leaves out each entry that refers to a failed one, or is owned by one.
fn without_dependents<'a>(
    entries: Vec<&'a Entry>,
    failed: &[&Entry],
) -> anyhow::Result<Vec<&'a Entry>> {
    if failed.is_empty() {
        return Ok(entries);
    }
    let keys: HashSet<_> = failed.iter().map(|entry| &entry.key).collect();
    let uids: HashSet<_> = failed.iter().map(|entry| &entry.uid).collect();
    let mut kept = Vec::new();
    for entry in entries {
        let refers =
            selection::needs(&entry.key, &entry.read()?).iter().any(|key| keys.contains(key));
        if !refers && entry.owners.iter().all(|owner| !uids.contains(&owner.uid)) {
            kept.push(entry);
        }
    }
    Ok(kept)
}

async fn finish(steps: &Steps<'_>, entries: &[&Entry], uids: &Uids, report: &mut Report) {
    let finish = async |entry| steps.finish(entry, uids).await;
    for (entry, not_restored) in phase("Verifying", entries, report, finish).await {
        report.count(
            entry.key.kind.name(),
            if entry.is_rescued && entry.is_undeleted { "undeleted" } else { "restored" },
            1,
        );
        if let Some(part) = not_restored {
            report.note(format!(
                "{}: its {part} did not fit into this cluster's etcd, and were left out.",
                entry.key
            ));
        }
    }
}

/// Returns the bindings for which nothing has failed.
async fn attach_secrets<'a>(
    api: &RetryingClient,
    archive: &'a Archive,
    pending: &[&Entry],
    uids: &Uids,
    report: &mut Report,
) -> HashSet<&'a Key> {
    let bindings: Vec<_> =
        archive.entries.iter().filter(|entry| entry.key.kind == Kind::BINDING).collect();
    let lost: HashSet<_> =
        pending.iter().filter(|entry| !entry.is_rescued).map(|entry| &entry.key).collect();
    let attach = async |entry: &Entry| {
        // The binding was left out, and its Secret stays as it is.
        let Some(Some(uid)) = uids.get(&entry.uid) else { return Ok(Outcome::Absent) };
        let may_have_lost_owner = match archive.origin {
            Origin::CutOver => false,
            Origin::Running => lost.contains(&entry.key),
            Origin::Original => true,
        };
        secrets::attach(api, &entry.read()?, uid, may_have_lost_owner).await.context("its Secret")
    };
    let mut done = HashSet::new();
    for (entry, outcome) in phase("Attaching Secrets", &bindings, report, attach).await {
        report.count(
            Kind::BINDING.name(),
            "secrets attached",
            usize::from(outcome == Outcome::Done),
        );
        if outcome == Outcome::NotTheBindings {
            report.note(format!(
                "{}: the Secret that it names is not its own, and was left alone.",
                entry.key
            ));
        }
        done.insert(&entry.key);
    }
    done
}
