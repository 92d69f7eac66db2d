//! Taking back the deletion of objects that have been deleted, and still wait at the catalog's finalizer.
//!
//! Kubernetes cannot take a deletion back. So each object is removed with no call to its broker, and is
//! then restored from the backup, which must be up to date for it.

pub mod freeze;
pub mod overtaken;
pub mod record;
mod remove;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Context, ensure};
use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use serde_json::{json, value::to_raw_value};

use self::record::Record;
use super::{Options, plan::Situation, selection, translate};
use crate::{
    api::{FINALIZER, Key, Kind, RESTORING_ANNOTATION, StoredObject},
    k8s::{Collection, CrdState, Crds, RetryingClient, retry},
    reconcile::undelete::{COLLECTOR_FINALIZERS, before_deletion, may_have_reached_broker},
    syntax::json,
    tools::{
        migration::{
            archive::{Archive, Item, Origin},
            object,
        },
        report::Report,
    },
};

const TOO_LATE: &str = "its deletion may have reached the broker, and cannot be taken back";
const NOT_SAVED: &str =
    "this backup does not have it as it is now; take a new backup, and use that";

pub struct Undelete {
    record: Record,
    /// The objects that no earlier run has begun with.
    untouched: HashSet<Key>,
    /// The kinds whose CRD is being deleted.
    ending: Vec<Kind>,
    /// Each reference to an undeleted owner, and who has it.
    dependents: Vec<(Key, OwnerReference, Key)>,
}

impl Undelete {
    /// Finds the objects to undelete, and narrows the backup to those and what they need. `None` if
    /// there are none.
    pub async fn plan(
        api: &RetryingClient,
        archive: &mut Archive,
        record: Record,
        options: &Options,
        situation: &Situation,
        report: &mut Report,
    ) -> anyhow::Result<Option<Self>> {
        ensure!(
            archive.origin == Origin::Running,
            "an undelete takes a backup that was made without a cut-over"
        );
        let frozen_by = situation.live.values().filter_map(|live| live.frozen_by.as_ref());
        let others: BTreeSet<_> = frozen_by.filter(|id| **id != archive.id).collect();
        for id in &others {
            report.note(format!("The undelete from the backup with the id {id} is unfinished. Run it again with that backup's folder."));
        }
        let mut undelete =
            Self { record, untouched: HashSet::new(), ending: Vec::new(), dependents: Vec::new() };
        let mut asked_for = options.only.find(archive)?;
        for kind in Kind::ALL {
            let state = Crds::state(&api.client, kind).await?;
            ensure!(
                state != CrdState::Absent,
                "CRD {} is gone; run helm upgrade first",
                kind.crd_name()
            );
            undelete.ending.extend((state == CrdState::BeingDeleted).then_some(kind));
        }
        let is_named = |key: &Key| {
            options.only.objects.iter().any(|name| key.to_string().eq_ignore_ascii_case(name))
        };
        let deleted = deleted_objects(api).await?;
        // A binding cannot be created again while its instance is being deleted.
        let mut needed = HashSet::new();
        for item in archive.items.iter().filter(|item| item.key.kind == Kind::BINDING) {
            if asked_for.contains(&item.key) && deleted.contains_key(&item.key) {
                let binding = object::get(api, &item.key)
                    .await?
                    .filter(|binding| !may_have_reached_broker(binding));
                needed.extend(
                    binding.iter().flat_map(|binding| selection::needs(&item.key, binding)),
                );
            }
        }
        asked_for.extend(needed.iter().cloned());
        // A broker's deletion may have reached its classes and plans.
        for item in archive.items.iter().filter(|item| !item.key.kind.has_finalizer()) {
            if deleted.contains_key(&item.key)
                && selection::needs(&item.key, &item.read()?)
                    .iter()
                    .any(|key| asked_for.contains(key))
            {
                asked_for.insert(item.key.clone());
            }
        }
        let is_required = |key: &Key| {
            is_named(key) || needed.contains(key) || undelete.ending.contains(&key.kind)
        };
        let saved: HashMap<_, _> =
            archive.items.iter().map(|item| (&item.key, &item.uid)).collect();
        for (key, uid) in deleted.into_iter().filter(|(key, _)| !undelete.record.has(key)) {
            match (saved.get(&key) == Some(&&uid), asked_for.contains(&key)) {
                (true, true) => drop(undelete.untouched.insert(key)),
                (false, _) if is_required(&key) => report.error(key, NOT_SAVED),
                (true, _) if is_required(&key) => report.error(
                    key,
                    "its CRD is being deleted, so it must be rescued too; leave --only out",
                ),
                (false, is_asked_for) if is_asked_for || options.only.is_everything() => {
                    report.note_on(&key, NOT_SAVED)
                }
                _ => {}
            }
        }
        for (key, problem) in undelete.check(api, archive).await? {
            // If nobody named it, a deletion that has reached the broker is left to finish.
            if problem == TOO_LATE && !is_required(&key) {
                report.note_on(&key, TOO_LATE);
                undelete.untouched.remove(&key);
            } else {
                report.error(key, problem);
            }
        }
        report.check("nothing was changed; fix the problems above")?;
        undelete.untouched.iter().for_each(|key| undelete.record.add(key));
        undelete.narrow(archive)?;
        if !archive.items.is_empty() {
            return Ok(Some(undelete));
        }
        report.note("Nothing that was asked for has been deleted and still waits.");
        ensure!(others.is_empty(), "an undelete from another backup is unfinished");
        let has_unfinished = situation.live.values().any(|live| live.restoring.is_some());
        ensure!(
            !(situation.is_awaited && has_unfinished),
            "a restore of this backup is unfinished; run restore again"
        );
        if !options.dry_run {
            freeze::thaw(api, archive, &HashSet::new()).await?;
        }
        Ok(None)
    }

    fn narrow(&mut self, archive: &mut Archive) -> anyhow::Result<()> {
        let mut undeleted = HashMap::new();
        for item in archive.items.iter_mut().filter(|item| self.record.has(&item.key)) {
            // One whose broker may have been told comes back as deleted, so that the deletion finishes.
            let saved = item.load()?;
            if !(saved.is_deleting() && may_have_reached_broker(&saved)) {
                item.undelete();
            }
            item.replaces_deleted = true;
            undeleted.insert(item.uid.clone(), item.key.clone());
        }
        for item in &archive.items {
            let owned = item.owners.iter().filter_map(|owner| {
                Some((item.key.clone(), owner.clone(), undeleted.get(&owner.uid)?.clone()))
            });
            self.dependents.extend(owned);
        }
        selection::narrow(archive, undeleted.into_values().collect())
    }

    /// Why any of the untouched objects cannot be undeleted.
    async fn check(
        &self,
        api: &RetryingClient,
        archive: &Archive,
    ) -> anyhow::Result<Vec<(Key, String)>> {
        let mut problems = Vec::new();
        for item in archive.items.iter().filter(|item| self.untouched.contains(&item.key)) {
            let live = object::get(api, &item.key)
                .await?
                .filter(|live| live.uid().as_ref() == Some(&item.uid));
            let problem = match live {
                Some(live)
                    if self.ending.contains(&item.key.kind) || !may_have_reached_broker(&live) =>
                {
                    obstacle(api, item, live).await?
                }
                _ => Some(TOO_LATE.into()),
            };
            problems.extend(problem.map(|problem| (item.key.clone(), problem)));
        }
        Ok(problems)
    }

    /// Has the controller leave the objects alone, checks them again, and records what is to be removed.
    pub async fn begin(
        &mut self,
        api: &RetryingClient,
        archive: &Archive,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        freeze::freeze(api, archive).await?;
        for (key, problem) in self.check(api, archive).await? {
            report.error(key, problem);
        }
        report.check("something has changed meanwhile; run this again")?;
        for &kind in &self.ending {
            self.record.add_crd(api, kind).await?;
        }
        self.record.write(api).await
    }

    /// Whether an earlier run has left the undelete unfinished.
    pub fn was_begun(&self) -> bool {
        self.record.was_stored()
    }

    /// Gives the undeleted objects their dependents back, and hands them to the controller. Unless
    /// `is_complete`, the record stays for the next run.
    pub async fn finish(
        &self,
        api: &RetryingClient,
        archive: &Archive,
        is_complete: bool,
    ) -> anyhow::Result<()> {
        let mut missing = HashSet::new();
        for item in archive.items.iter().filter(|item| item.replaces_deleted && !is_complete) {
            let is_back = |live: StoredObject| {
                object::is_same(
                    item.key.kind,
                    &object::identity(item.key.kind, &live),
                    &item.identity,
                ) && !live.is_being_restored()
            };
            if !object::get(api, &item.key).await?.is_some_and(is_back) {
                missing.insert(&item.key);
            }
        }
        for (dependent, reference, owner) in
            self.dependents.iter().filter(|(.., owner)| !missing.contains(owner))
        {
            let Some(uid) = object::get(api, owner).await?.and_then(|owner| owner.uid()) else {
                continue;
            };
            retry::on_conflict(|| async {
                let Some(live) = object::get(api, dependent).await? else { return anyhow::Ok(()) };
                let mut owners = live.owner_references().to_vec();
                owners.retain(|other| other.uid != reference.uid && other.uid != uid);
                owners.push(OwnerReference { uid: uid.clone(), ..reference.clone() });
                let patch = json!({
                    "metadata": {"resourceVersion": live.resource_version(), "ownerReferences": owners},
                });
                Ok(api.send(Collection::of(dependent).merge_patch(&dependent.name, &patch)).await?)
            })
            .await
            .with_context(|| format!("cannot give {dependent} its owner back"))?;
        }
        freeze::thaw(api, archive, &missing).await?;
        if is_complete { self.record.delete(api).await } else { Ok(()) }
    }
}

/// The UID of each object that is being deleted.
async fn deleted_objects(api: &RetryingClient) -> anyhow::Result<BTreeMap<Key, String>> {
    let mut deleted = BTreeMap::new();
    for kind in Kind::ALL {
        object::for_each(api, kind, |object, _| {
            let uid = object.uid().filter(|_| object.is_deleting());
            deleted.extend(uid.map(|uid| (Key::of(kind, &object), uid)));
        })
        .await?;
    }
    Ok(deleted)
}

/// What would keep an object from going, or from coming back as it is now.
async fn obstacle(
    api: &RetryingClient,
    item: &Item,
    live: StoredObject,
) -> anyhow::Result<Option<String>> {
    let kind = item.key.kind;
    let is_foreign =
        |name: &&String| *name != FINALIZER && !COLLECTOR_FINALIZERS.contains(&name.as_str());
    if let Some(finalizer) = live.finalizers().iter().find(is_foreign) {
        return Ok(Some(format!(
            "it also waits for the finalizer {finalizer}; have that removed first"
        )));
    }
    let [saved, live] = [item.load()?, live].map(|mut object| {
        object.annotations_mut().remove(RESTORING_ANNOTATION);
        before_deletion(kind.concept, object)
    });
    let essence = |object: &StoredObject| {
        let status = ["externalProperties", "currentOperation", "provisionStatus"]
            .map(|name| object.status.0.get(name));
        to_raw_value(&(
            object.labels(),
            object.annotations(),
            object.owner_references(),
            &object.spec,
            status,
        ))
    };
    if !json::same(&essence(&saved)?, &essence(&live)?) {
        return Ok(Some(NOT_SAVED.into()));
    }
    // No binding can be created while its instance is being deleted, not even in a dry run.
    if kind == Kind::BINDING {
        return Ok(None);
    }
    let call = Collection::of(&item.key).dry_run().create(&translate::manifest(kind, &saved));
    Ok(match api.send(call).await {
        // Admission comes before the check for a name that is taken.
        Err(error) if error.denial().is_some() || error.is(StatusCode::INTERNAL_SERVER_ERROR) => {
            Some(format!("it could not be created again: {error}"))
        }
        _ => None,
    })
}
