//! A backup on disk: one file of JSON lines for each kind, sealed by an index.

mod original;
mod write;

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    fs::File,
    io::{BufRead, BufReader, ErrorKind},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::{Context, bail, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::write::{Writer, mark_nothing_to_migrate};
use super::{object, object::Id};
use crate::{
    api::{Kind, Scope, StoredObject},
    reconcile::undelete,
    syntax::{hex, names::Name},
};

const INDEX: &str = "index.json";
const FORMAT: u32 = 1;
/// The file that a backup leaves in place of a backup, when it has found no catalog to migrate.
const NOTHING_TO_MIGRATE: &str = "nothing-to-migrate";

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Index {
    format: u32,
    /// Tells this backup from any other, even one with the same content.
    id: String,
    created: String,
    /// The bindings' Secrets were detached, and marked so.
    cut_over: bool,
    /// The ID by which brokers know the cluster, if it could be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster_id: Option<String>,
    /// A CRD was being deleted, so nobody may have asked for the deletions in the backup.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    crd_deleted: bool,
    files: BTreeMap<String, Seal>,
}

#[derive(PartialEq, Deserialize, Serialize)]
struct Seal {
    objects: usize,
    sha256: String,
}

fn file_name(kind: Kind) -> String {
    format!("{}.jsonl", kind.plural())
}

/// A backup that has been read through and found whole. The objects stay on disk.
#[derive(Default)]
pub struct Archive {
    pub id: String,
    /// Each kind before those that depend on it.
    pub entries: Vec<Entry>,
    pub origin: Origin,
    /// When it was made, as RFC 3339. Empty for a backup of the original's.
    pub created: String,
    pub cluster: Cluster,
}

/// What a backup records of its cluster.
#[derive(Clone, Default)]
pub struct Cluster {
    pub id: Option<String>,
    pub has_deleted_crd: bool,
}

/// How a backup was made.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Origin {
    /// By a cut-over, which stopped the source and marked the Secrets that it detached.
    CutOver,
    /// From a catalog that went on running.
    Running,
    /// By the original, whose every backup stops the source.
    #[default]
    Original,
}

/// One object of a backup.
pub struct Entry {
    pub id: Id,
    pub uid: String,
    pub identity: String,
    pub owners: Vec<OwnerReference>,
    pub deleting: bool,
    pub has_status: bool,
    /// Its deletion is being taken back, so it is restored as it was before that.
    pub is_undeleted: bool,
    /// It takes the place of its deleted self, which the cluster still has.
    pub is_rescued: bool,
    /// Its catalog has gone on since. A failed provision may have succeeded, and is not cleaned up.
    pub is_stale: bool,
    /// Changes with anything that a restore would bring back.
    pub fingerprint: [u8; 32],
    place: Place,
}

enum Place {
    Line { file: Rc<File>, offset: u64, length: usize },
    Original(PathBuf),
}

impl Entry {
    fn new(kind: Kind, object: StoredObject, place: Place) -> anyhow::Result<Self> {
        let id = Id::of(kind, &object);
        let uid = object.uid().unwrap_or_default();
        ensure!(!id.name.is_empty() && !uid.is_empty(), "an object lacks its name or UID");
        ensure!(
            kind.scope == Scope::Cluster || Name::DnsLabel.fits(&id.namespace),
            "an object has no valid namespace"
        );
        Ok(Self {
            id,
            uid,
            identity: object::identity(kind, &object),
            fingerprint: fingerprint(&object),
            has_status: !object.status.0.is_empty(),
            deleting: object.is_deleting(),
            is_undeleted: false,
            is_rescued: false,
            is_stale: false,
            owners: object.metadata.owner_references.unwrap_or_default(),
            place,
        })
    }

    /// Reads the object.
    pub fn load(&self) -> anyhow::Result<StoredObject> {
        let object = match &self.place {
            Place::Original(path) => original::read(self.id.kind, path)?,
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
        let object = if self.is_undeleted {
            undelete::before_deletion(self.id.kind.concept, object)
        } else {
            object
        };
        Ok(if self.is_stale { undelete::without_clean_up(object) } else { object })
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

/// The decoder's own message could quote a parameter.
fn parse(line: &[u8]) -> anyhow::Result<StoredObject> {
    serde_json::from_slice(line).ok().context("a line is not a catalog object")
}

impl Archive {
    /// Opens one of our backups or one of the original's. `None` if the folder holds neither.
    pub fn open(folder: &Path) -> anyhow::Result<Option<Self>> {
        if let Some(archive) = Self::open_sealed(folder)? {
            return Ok(Some(archive));
        }
        if let Some(stray) = Kind::ALL
            .map(|kind| folder.join(file_name(kind)))
            .into_iter()
            .find(|file| file.exists())
        {
            bail!(
                "{} is missing beside {}, so this backup was never finished",
                folder.join(INDEX).display(),
                stray.display()
            );
        }
        original::open(folder)
    }

    /// Opens one of our backups, if the folder holds a finished one.
    pub fn open_sealed(folder: &Path) -> anyhow::Result<Option<Self>> {
        let path = folder.join(INDEX);
        let index = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let damaged = || format!("{} is damaged", path.display());
        let index: serde_json::Value =
            serde_json::from_str(&crate::yaml::decode(&index)).with_context(damaged)?;
        let format = index["format"].as_u64().with_context(damaged)?;
        ensure!(
            format == u64::from(FORMAT),
            "{} is in format {format}, which needs a later release",
            path.display()
        );
        Self::verify(folder, &Index::deserialize(index).with_context(damaged)?).map(Some)
    }

    fn verify(folder: &Path, index: &Index) -> anyhow::Result<Self> {
        ensure!(Name::DnsLabel.fits(&index.id), "{INDEX} has no valid id");
        let origin = if index.cut_over { Origin::CutOver } else { Origin::Running };
        let mut archive = Self {
            id: index.id.clone(),
            entries: Vec::new(),
            origin,
            created: index.created.clone(),
            cluster: Cluster { id: index.cluster_id.clone(), has_deleted_crd: index.crd_deleted },
        };
        for kind in Kind::ALL {
            let path = folder.join(file_name(kind));
            let seal = index
                .files
                .get(&file_name(kind))
                .with_context(|| format!("{INDEX} does not list {}", path.display()))?;
            archive
                .read_lines(kind, &path, seal)
                .with_context(|| format!("{} is damaged", path.display()))?;
        }
        Ok(archive)
    }

    fn read_lines(&mut self, kind: Kind, path: &Path, seal: &Seal) -> anyhow::Result<()> {
        let file = Rc::new(File::open(path)?);
        let mut hash = Sha256::new();
        let mut offset = 0;
        let mut objects = 0;
        for line in BufReader::new(&*file).split(b'\n') {
            let line = line?;
            // Git may have rewritten the line ends.
            hash.update([line.strip_suffix(b"\r").unwrap_or(&line), b"\n"].concat());
            self.entries.push(Entry::new(
                kind,
                parse(&line)?,
                Place::Line { file: file.clone(), offset, length: line.len() },
            )?);
            offset += line.len() as u64 + 1;
            objects += 1;
        }
        ensure!(
            *seal == Seal { objects, sha256: hex(&hash.finalize()) },
            "it does not match its checksum in {INDEX}"
        );
        Ok(())
    }

    /// Whether a backup has run into this folder, and has found no catalog to migrate.
    pub fn had_nothing_to_migrate(folder: &Path) -> bool {
        folder.join(NOTHING_TO_MIGRATE).is_file()
    }

    /// The entries by their old UID.
    pub fn by_uid(&self) -> HashMap<&str, &Entry> {
        self.entries.iter().map(|entry| (&*entry.uid, entry)).collect()
    }
}
