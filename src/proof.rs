//! When a broker may get a DELETE.
//!
//! A DELETE destroys a service, so its request cannot be built without a [`Proof`]. This file has the
//! only three ways to get one.

use std::collections::BTreeMap;

use crate::api::{
    GENERATED_ID_ANNOTATION, ON_DELETE_ANNOTATION, OtherCredentials, SecretRecord, StoredObject,
    data_checksum,
};

/// The permission to send one object's DELETE.
pub struct Proof(());

/// Why a DELETE does not count as asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold<'o> {
    /// The object is not deleted, or is to be abandoned.
    NotAsked,
    Protected,
    /// The Go controller gave the deletion up, perhaps years ago.
    GivenUp,
    /// `on-delete` has this value, which may be a mistyped `abandon`.
    UnknownOnDelete(&'o str),
    /// The deletion may have come from the removal of a CRD.
    CrdRemoval,
    /// The instance has this many bindings.
    Bindings(usize),
    /// Another object stands for the same service.
    SharedId,
}

/// What is known about a deleted object. Each fact is asked for only if it matters.
pub trait Evidence {
    /// Says that a fact has yet to be read.
    type Unknown;

    fn is_given_up(&self) -> bool;
    fn crd_history(&self) -> Result<CrdHistory, Self::Unknown>;
    fn count_bindings(&self) -> Result<usize, Self::Unknown>;
    fn is_id_shared(&self) -> Result<bool, Self::Unknown>;
}

impl Proof {
    /// Somebody has deleted the object, and nothing holds the deletion.
    ///
    /// A deletion cannot come from a backup without a cut-over, since a restore resumes none.
    pub fn asked_for<'o, E: Evidence>(
        object: &'o StoredObject,
        evidence: &E,
    ) -> Result<Result<Self, Hold<'o>>, E::Unknown> {
        let on_delete = OnDelete::of(object);
        Ok(Err(if !object.is_deleting() || on_delete == OnDelete::Abandon {
            Hold::NotAsked
        } else if object.is_protected() {
            Hold::Protected
        } else if evidence.is_given_up() && on_delete != OnDelete::Retry {
            Hold::GivenUp
        } else if let OnDelete::Unknown(value) = on_delete {
            Hold::UnknownOnDelete(value)
        } else if evidence.crd_history()?.holds(object) {
            Hold::CrdRemoval
        } else if let count @ 1.. = evidence.count_bindings()? {
            Hold::Bindings(count)
        } else if evidence.is_id_shared()? {
            Hold::SharedId
        } else {
            return Ok(Ok(Self(())));
        }))
    }

    /// Nobody can have used the object's service, so what a failed create has left may go.
    pub fn never_used(object: &StoredObject, creation: &Creation) -> Option<Self> {
        let is_that_object = object.metadata.uid.as_deref() == Some(&creation.uid);
        (is_that_object && !object.is_protected()).then_some(Self(()))
    }

    /// These old credentials of a binding have been replaced, and their overlap is over. The Secret
    /// still holds their successor exactly as it was written, and that is known to differ from them.
    pub fn replaced(
        binding: &StoredObject,
        old: &OtherCredentials<'_>,
        secret: &OwnSecret<'_>,
        now: i64,
    ) -> Option<Self> {
        let successor = binding.external_id();
        let is_over = old.retires_at.is_some_and(|time| time.seconds() < now);
        let holds_successor = secret.binding_id == &*successor
            && old.external_id != successor
            && secret.record.distinct
            && secret.record.data == data_checksum(secret.data);
        (is_over && holds_successor).then_some(Self(()))
    }
}

/// A binding's own Secret, as it has just been read from the API server.
pub struct OwnSecret<'s> {
    pub binding_id: &'s str,
    pub record: &'s SecretRecord,
    pub data: &'s BTreeMap<String, Vec<u8>>,
}

/// This process, as leader, has seen an object being created with an ID that never existed before.
///
/// It lives in memory only, so no restart, restore or snapshot of etcd can bring it back. Its holder
/// drops it once a create has succeeded, or another object has shown the same ID.
#[derive(Clone)]
pub struct Creation {
    uid: Box<str>,
}

impl Creation {
    /// `object` is from the watch event of its creation. `None` if its ID came with the request.
    ///
    /// The webhook notes a generated ID in an annotation, which an export of the object has too. But
    /// `managedFields` lists each annotation that came with the request, and none that a webhook added.
    pub fn of(object: &StoredObject) -> Option<Self> {
        let managers = &object.managed_fields;
        let is_from_the_webhook = !managers.is_empty()
            && managers.iter().all(|entry| !entry.get().contains(GENERATED_ID_ANNOTATION));
        let is_generated = object.annotation(GENERATED_ID_ANNOTATION)? == &*object.external_id();
        let uid = object.metadata.uid.as_deref()?;
        (is_from_the_webhook && is_generated).then(|| Self { uid: uid.into() })
    }
}

/// The value of the annotation `on-delete`.
#[derive(Clone, Copy, PartialEq)]
pub enum OnDelete<'o> {
    Unset,
    Abandon,
    /// A person confirms a deletion that is in doubt.
    Retry,
    Unknown(&'o str),
}

impl<'o> OnDelete<'o> {
    pub fn of(object: &'o StoredObject) -> Self {
        match object.annotation(ON_DELETE_ANNOTATION) {
            None | Some("") => Self::Unset,
            Some("abandon") => Self::Abandon,
            Some("retry") => Self::Retry,
            Some(other) => Self::Unknown(other),
        }
    }
}

/// What has happened to the catalog's CRDs. Deleting one deletes its objects, though nobody has asked.
#[derive(Clone, Copy, Default)]
pub struct CrdHistory {
    /// Whether one is gone, or is being deleted.
    pub is_being_removed: bool,
    /// When the newest was created, as a Unix time.
    pub last_created: Option<i64>,
}

impl CrdHistory {
    /// Whether this object's deletion may have come from a CRD's removal, and nobody has confirmed it.
    ///
    /// Objects outlast a CRD whose finalizer is stripped, and are back when it is installed again.
    /// Their deletion is then older than the CRD.
    pub fn holds(self, object: &StoredObject) -> bool {
        let metadata = &object.metadata;
        let [created, deleted] = [&metadata.creation_timestamp, &metadata.deletion_timestamp]
            .map(|time| time.as_ref().map(|time| time.0.as_second()));
        // Times are in whole seconds. A restore can create and delete an object in its CRD's second.
        let is_older_than_a_crd = created < self.last_created && deleted <= self.last_created;
        self.is_being_removed || (is_older_than_a_crd && OnDelete::of(object) != OnDelete::Retry)
    }
}
