//! Comparing the objects of a backup with those of the cluster.

use std::collections::{HashMap, HashSet};

use crate::{
    api::{Key, Kind, RESTORING_ANNOTATION},
    tools::{
        migration::{
            archive::{Archive, Item},
            object,
        },
        report::Report,
    },
};

/// Each UID in the backup, and what it is in this cluster. `None` drops a reference to it.
pub type Uids = HashMap<String, Option<String>>;

/// What a restore has to do.
#[derive(Default)]
pub struct Plan<'a> {
    /// The objects that are missing or unfinished.
    pub pending: Vec<&'a Item>,
    pub uids: Uids,
}

/// What is known of a live object.
#[derive(Default)]
pub struct Live {
    pub uid: String,
    pub identity: String,
    /// The UID in the backup, if a restore has left the object unfinished.
    pub restoring: Option<String>,
    /// The backup's ID, if an undelete has frozen the object.
    pub frozen_by: Option<String>,
    pub has_status: bool,
    pub has_finalizer: bool,
    pub deleting: bool,
}

/// Whether the backup was taken from this very catalog: some object has kept its UID.
pub fn is_same_catalog(archive: &Archive, live: &HashMap<Key, Live>) -> bool {
    archive.all().any(|item| live.get(&item.key).is_some_and(|live| live.uid == item.uid))
}

/// Whether the cluster has an instance that is not a restored copy of one in the backup.
pub fn has_own_services(archive: &Archive, live: &HashMap<Key, Live>) -> bool {
    let is_copy = |item: &&Item| {
        live.get(&item.key).is_some_and(|live| {
            object::is_same(item.key.kind, &live.identity, &item.identity) && live.uid != item.uid
        })
    };
    let copies = archive.all().filter(|item| item.key.kind == Kind::INSTANCE).filter(is_copy);
    live.keys().filter(|key| key.kind == Kind::INSTANCE).count() > copies.count()
}

/// Reports each instance and binding that a restore of something else has left unfinished. They must
/// not meet a controller that would take them for new.
pub fn report_unfinished(archive: &Archive, live: &HashMap<Key, Live>, report: &mut Report) {
    let own: HashSet<_> = archive.items.iter().map(|item| &item.key).collect();
    for (key, live) in live {
        if live.restoring.is_some() && key.kind.is_instance_or_binding() && !own.contains(key) {
            let message = format!(
                "an earlier restore left it unfinished; set its status and remove the annotation \
                 {RESTORING_ANNOTATION}, or remove its finalizer and delete it"
            );
            report.error(key, message);
        }
    }
}

/// Tells apart what is missing, unfinished, already there and in conflict.
pub fn compare<'a>(
    archive: &'a Archive,
    live: &HashMap<Key, Live>,
    report: &mut Report,
) -> Plan<'a> {
    let in_backup: HashSet<_> = archive.items.iter().map(|item| &item.key).collect();
    let others = live
        .iter()
        .filter(|(key, _)| key.kind.is_instance_or_binding() && !in_backup.contains(key));
    let by_identity: HashMap<_, _> =
        others.map(|(key, live)| ((key.kind, &live.identity), key)).collect();

    let mut plan = Plan::default();
    Kind::ALL.into_iter().for_each(|kind| report.count(kind.name(), "in backup", 0));
    for item in &archive.items {
        report.count(item.key.kind.name(), "in backup", 1);
        match live.get(&item.key) {
            Some(live) if live.restoring.as_ref() == Some(&item.uid) => plan.pending.push(item),
            // The deleted object, or one that has been created in its place meanwhile.
            Some(live)
                if item.replaces_deleted
                    && (live.uid == item.uid || conflict(item, live).is_some()) =>
            {
                plan.pending.push(item)
            }
            Some(live) if let Some(conflict) = conflict(item, live) => {
                report.error(&item.key, format!("conflict: {conflict}"))
            }
            Some(live) => {
                report.count(item.key.kind.name(), "already there", 1);
                if live.deleting && live.has_finalizer && !item.deleting {
                    report
                        .note_on(&item.key, "it is being deleted. To take that back, use undelete");
                }
                plan.uids.insert(item.uid.clone(), Some(live.uid.clone()));
            }
            None if let Some(other) = by_identity.get(&(item.key.kind, &item.identity)) => {
                report.error(&item.key, format!("conflict: {other} has its externalID"));
            }
            None => plan.pending.push(item),
        }
    }
    plan
}

/// Why a live object cannot stand for the one of its name in the backup.
fn conflict(item: &Item, live: &Live) -> Option<&'static str> {
    if !object::is_same(item.key.kind, &live.identity, &item.identity) {
        Some("an object of this name exists, and stands for something else at the broker")
    } else if live.deleting && !live.has_finalizer && !item.deleting {
        Some("it is being deleted, and waits for another finalizer")
    } else if live.restoring.is_some() || (item.has_status && !live.has_status) {
        Some("an object of this name exists without its status; remove its finalizer and delete it")
    } else {
        None
    }
}
