//! One object of a backup. It stays on disk until it is needed.

use std::{cell::RefCell, fs::File, os::unix::fs::FileExt, path::PathBuf, rc::Rc};

use anyhow::ensure;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use sha2::{Digest, Sha256};

use super::{original, parse};
use crate::{
    api::{Key, Kind, Scope, StoredObject},
    reconcile::{
        past::{self, Doubt},
        undelete,
    },
    syntax::Name,
    tools::migration::object,
};

/// One object of a backup.
pub struct Item {
    pub key: Key,
    pub uid: String,
    pub identity: String,
    pub owners: Vec<OwnerReference>,
    pub deleting: bool,
    pub has_status: bool,
    /// Its deletion is being taken back, so it is restored as it was before that.
    pub is_undeleted: bool,
    /// It takes the place of its deleted self, which the cluster still has.
    pub replaces_deleted: bool,
    /// The catalog may have gone on since it was saved.
    pub is_from_the_past: bool,
    /// Why it is restored paused, if it is.
    pub doubt: RefCell<Option<Doubt>>,
    /// Changes with anything that a restore would bring back.
    pub fingerprint: [u8; 32],
    place: Place,
}

pub(super) enum Place {
    Line { file: Rc<File>, offset: u64, length: usize },
    Original(PathBuf),
}

impl Item {
    pub(super) fn new(kind: Kind, object: StoredObject, place: Place) -> anyhow::Result<Self> {
        let key = Key::of(kind, &object);
        let uid = object.uid().unwrap_or_default();
        ensure!(!key.name.is_empty() && !uid.is_empty(), "an object lacks its name or UID");
        ensure!(
            kind.scope == Scope::Cluster || Name::DnsLabel.fits(&key.namespace),
            "an object has no valid namespace"
        );
        Ok(Self {
            key,
            uid,
            identity: object::identity(kind, &object),
            fingerprint: fingerprint(&object),
            has_status: object.has_status(),
            deleting: object.is_deleting(),
            is_undeleted: false,
            replaces_deleted: false,
            is_from_the_past: false,
            doubt: RefCell::default(),
            owners: object.metadata.owner_references.unwrap_or_default(),
            place,
        })
    }

    /// Reads the object as it is to be restored.
    pub fn load(&self) -> anyhow::Result<StoredObject> {
        let (concept, object) = (self.key.kind.concept, self.read()?);
        Ok(match &*self.doubt.borrow() {
            Some(doubt) => doubt.pause(concept, object),
            None if self.is_from_the_past => past::at_rest(concept, object),
            None if self.is_undeleted => undelete::before_deletion(concept, object),
            None => object,
        })
    }

    /// Reads the object as it was saved.
    pub fn read(&self) -> anyhow::Result<StoredObject> {
        let object = match &self.place {
            Place::Original(path) => original::read(self.key.kind, path)?,
            Place::Line { file, offset, length } => {
                let mut line = vec![0; *length];
                file.read_exact_at(&mut line, *offset)?;
                parse(&line)?
            }
        };
        ensure!(
            fingerprint(&object) == self.fingerprint,
            "the backup has changed since it was opened"
        );
        Ok(object)
    }

    /// Has it restored as it was before any deletion.
    pub fn undelete(&mut self) {
        self.is_undeleted = true;
        self.deleting = false;
    }
}

/// Leaves out the finalizers and the deletion, which deleting the source changes.
pub fn fingerprint(object: &StoredObject) -> [u8; 32] {
    let essence = (
        object.uid(),
        object.labels(),
        object.annotations(),
        object.owner_references(),
        &object.spec,
        &object.status,
    );
    Sha256::digest(serde_json::to_vec(&essence).unwrap_or_default()).into()
}
