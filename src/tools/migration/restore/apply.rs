//! The phases of a restore's writes. An object that fails holds up only those that depend on it.

use std::collections::HashSet;

use anyhow::{Context, bail};

use super::{
    Restore, phase,
    plan::{Plan, Uids},
    selection,
    steps::{Created, Steps},
    survey,
};
use crate::{
    api::{Key, Kind},
    tools::migration::{
        archive::{Item, Origin},
        secrets::{self, Outcome, Ownerless},
    },
};

impl<'r> Restore<'r> {
    /// Restores the pending objects, and returns those that were left out as too large. A tenant can
    /// make such an object, so it must not keep everybody else's from being restored.
    pub async fn apply(&mut self, plan: Plan<'r>) -> anyhow::Result<Vec<&'r Item>> {
        let Self { api, options, stops_controller, .. } = *self;
        let Plan { pending, mut uids } = plan;
        let check_stopped = async || {
            if stops_controller { options.controller.check_stopped(api).await } else { Ok(()) }
        };
        let steps = Steps::new(api);
        let mut created = Vec::new();
        let mut left_out = Vec::new();
        for kind in Kind::ALL {
            check_stopped().await?;
            let items: Vec<_> =
                pending.iter().copied().filter(|item| item.key.kind == kind).collect();
            let create = async |item| steps.create_if_it_fits(item).await;
            for (item, outcome) in phase(kind.plural(), &items, self.report, create).await {
                let uid = match outcome {
                    Created::ByUs(uid) => {
                        created.push(item);
                        Some(uid)
                    }
                    Created::ByAnother(uid) => {
                        self.report.note_on(
                            &item.key,
                            "it has been created again meanwhile, and is left as it is",
                        );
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
        let attached = self.attach_secrets(&pending, &uids).await;
        created.retain(|item| item.key.kind != Kind::BINDING || attached.contains(&item.key));

        // Last, because no binding can be created for an instance that is being deleted.
        if self.report.error_count() == 0 {
            let deleting: Vec<_> =
                created.iter().copied().filter(|item| item.deleting).rev().collect();
            phase("Resuming deletions", &deleting, self.report, async |item| {
                steps.delete(item).await
            })
            .await;
        }
        if self.report.error_count() > 0 {
            created.retain(|item| !item.deleting);
        }

        check_stopped().await?;
        self.finish(&steps, &created, &uids).await;
        self.report.check("some objects could not be restored")?;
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

    async fn finish(&mut self, steps: &Steps<'_>, items: &[&Item], uids: &Uids) {
        let finish = async |item| steps.finish(item, uids).await;
        for (item, not_restored) in phase("Verifying", items, self.report, finish).await {
            let column =
                if item.replaces_deleted && item.is_undeleted { "undeleted" } else { "restored" };
            self.report.count(item.key.kind.name(), column, 1);
            if let Some(part) = not_restored {
                self.report.note_on(
                    &item.key,
                    format!("its {part} did not fit into this cluster's etcd, and were left out"),
                );
            }
        }
    }

    /// Returns the bindings for which nothing has failed.
    async fn attach_secrets(&mut self, pending: &[&Item], uids: &Uids) -> HashSet<&'r Key> {
        let Self { api, archive, options, .. } = *self;
        let bindings: Vec<_> =
            archive.items.iter().filter(|item| item.key.kind == Kind::BINDING).collect();
        let lost: HashSet<_> =
            pending.iter().filter(|item| !item.replaces_deleted).map(|item| &item.key).collect();
        let attach = async |item: &Item| {
            // The binding was left out, and its Secret stays as it is.
            let Some(Some(uid)) = uids.get(&item.uid) else { return Ok(Outcome::Absent) };
            let ownerless = match archive.origin {
                Origin::Original => Ownerless::EvenUnmarked,
                Origin::Running if lost.contains(&item.key) && options.source_is_gone => {
                    Ownerless::EvenUnmarked
                }
                Origin::Running if lost.contains(&item.key) => Ownerless::IfMarked,
                _ => Ownerless::IfDetached,
            };
            secrets::attach(api, &item.read()?, uid, ownerless).await.context("its Secret")
        };
        let mut done = HashSet::new();
        for (item, outcome) in phase("Attaching Secrets", &bindings, self.report, attach).await {
            let count = usize::from(outcome == Outcome::Done);
            self.report.count(Kind::BINDING.name(), "secrets attached", count);
            if outcome == Outcome::NotTheBindings {
                self.report.note_on(
                    &item.key,
                    "the Secret that it names is not its own, and was left alone",
                );
            }
            done.insert(&item.key);
        }
        done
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
