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
            archive::{Archive, Item, Origin},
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
) -> anyhow::Result<Vec<&'a Item>> {
    let check_stopped = async || match stopped {
        Some(controller) => controller.check_stopped(api).await,
        None => Ok(()),
    };
    let steps = Steps { api };
    let mut created = Vec::new();
    let mut left_out = Vec::new();
    for kind in Kind::ALL {
        check_stopped().await?;
        let items: Vec<_> = pending.iter().copied().filter(|item| item.key.kind == kind).collect();
        let create = async |item| steps.create_if_it_fits(item).await;
        for (item, outcome) in phase(kind.plural(), &items, report, create).await {
            let uid = match outcome {
                Created::ByUs(uid) => {
                    created.push(item);
                    Some(uid)
                }
                Created::ByAnother(uid) => {
                    report.note(format!(
                        "{}: it has been created again meanwhile, and is left as it is.",
                        item.key
                    ));
                    Some(uid)
                }
                Created::TooLarge => {
                    left_out.push(item);
                    None
                }
            };
            uids.insert(item.uid.clone(), uid);
        }
    }
    let failed: Vec<_> =
        pending.iter().copied().filter(|item| !uids.contains_key(&item.uid)).collect();
    let mut created = without_dependents(created, &failed)?;
    let attached = attach_secrets(api, archive, &pending, &uids, report).await;
    created.retain(|item| item.key.kind != Kind::BINDING || attached.contains(&item.key));

    // Last, because no binding can be created for an instance that is being deleted.
    if report.error_count() == 0 {
        let deleting: Vec<_> = created.iter().copied().filter(|item| item.deleting).rev().collect();
        phase("Resuming deletions", &deleting, report, async |item| steps.delete(item).await).await;
    }
    if report.error_count() > 0 {
        created.retain(|item| !item.deleting);
    }

    check_stopped().await?;
    finish(&steps, &created, &uids, report).await;
    ensure!(report.error_count() == 0, "some objects could not be restored");
    let live = survey::live_objects(api).await?;
    // A running controller removes a class or a plan that its broker has withdrawn.
    let is_lost = |item: &Item| {
        item.key.kind.has_finalizer()
            && !item.deleting
            && live.get(&item.key).is_none_or(|object| object.deleting)
    };
    match created.into_iter().find(|item| is_lost(item)) {
        Some(item) => bail!("{} was deleted during the restore", item.key),
        None => Ok(left_out),
    }
}

/// Leaves out each item that refers to a failed one, or is owned by one.
fn without_dependents<'a>(items: Vec<&'a Item>, failed: &[&Item]) -> anyhow::Result<Vec<&'a Item>> {
    if failed.is_empty() {
        return Ok(items);
    }
    let keys: HashSet<_> = failed.iter().map(|item| &item.key).collect();
    let uids: HashSet<_> = failed.iter().map(|item| &item.uid).collect();
    let mut kept = Vec::new();
    for item in items {
        let refers =
            selection::needs(&item.key, &item.read()?).iter().any(|key| keys.contains(key));
        if !refers && item.owners.iter().all(|owner| !uids.contains(&owner.uid)) {
            kept.push(item);
        }
    }
    Ok(kept)
}

async fn finish(steps: &Steps<'_>, items: &[&Item], uids: &Uids, report: &mut Report) {
    let finish = async |item| steps.finish(item, uids).await;
    for (item, not_restored) in phase("Verifying", items, report, finish).await {
        report.count(
            item.key.kind.name(),
            if item.is_rescued && item.is_undeleted { "undeleted" } else { "restored" },
            1,
        );
        if let Some(part) = not_restored {
            report.note(format!(
                "{}: its {part} did not fit into this cluster's etcd, and were left out.",
                item.key
            ));
        }
    }
}

/// Returns the bindings for which nothing has failed.
async fn attach_secrets<'a>(
    api: &RetryingClient,
    archive: &'a Archive,
    pending: &[&Item],
    uids: &Uids,
    report: &mut Report,
) -> HashSet<&'a Key> {
    let bindings: Vec<_> =
        archive.items.iter().filter(|item| item.key.kind == Kind::BINDING).collect();
    let lost: HashSet<_> =
        pending.iter().filter(|item| !item.is_rescued).map(|item| &item.key).collect();
    let attach = async |item: &Item| {
        // The binding was left out, and its Secret stays as it is.
        let Some(Some(uid)) = uids.get(&item.uid) else { return Ok(Outcome::Absent) };
        let may_have_lost_owner = match archive.origin {
            Origin::CutOver => false,
            Origin::Running => lost.contains(&item.key),
            Origin::Original => true,
        };
        secrets::attach(api, &item.read()?, uid, may_have_lost_owner).await.context("its Secret")
    };
    let mut done = HashSet::new();
    for (item, outcome) in phase("Attaching Secrets", &bindings, report, attach).await {
        report.count(
            Kind::BINDING.name(),
            "secrets attached",
            usize::from(outcome == Outcome::Done),
        );
        if outcome == Outcome::NotTheBindings {
            report.note(format!(
                "{}: the Secret that it names is not its own, and was left alone.",
                item.key
            ));
        }
        done.insert(&item.key);
    }
    done
}
