//! A backup on disk: one file of JSON lines for each kind, sealed by an index.

mod index;
mod item;
mod original;
mod write;

use std::{collections::HashMap, fs, io::ErrorKind, path::Path};

use anyhow::{Context, bail, ensure};
use kube::ResourceExt;
use serde::Deserialize;

use self::{
    index::{Index, Seal, file_name},
    item::Place,
};
pub use self::{
    item::{Item, fingerprint},
    write::{Writer, mark_nothing_to_migrate},
};
use crate::{
    api::{AnyKind, Kind, StoredObject},
    proof::CrdHistory,
    syntax::Name,
};

const INDEX: &str = "index.json";
/// Format 1 lacks the policies and the namespaces' labels.
const FORMAT: u32 = 2;
/// The file that a backup leaves in place of a backup, when it has found no catalog to migrate.
const NOTHING_TO_MIGRATE: &str = "nothing-to-migrate";

/// A backup that has been read through and found whole. The objects stay on disk.
#[derive(Default)]
pub struct Archive {
    pub id: String,
    /// Each kind before those that depend on it.
    pub items: Vec<Item>,
    /// The objects that a partial restore was not asked for.
    pub unselected: Vec<Item>,
    /// `None` if the backup could not record it.
    pub governance: Option<Governance>,
    pub origin: Origin,
    /// When it was made, as RFC 3339. Empty for a backup of the original's.
    pub created: String,
    pub cluster: Cluster,
}

/// What a backup records of its cluster.
#[derive(Clone, Default)]
pub struct Cluster {
    pub id: Option<String>,
    pub crds: CrdHistory,
}

/// What decides which orders are allowed.
#[derive(Default)]
pub struct Governance {
    pub policies: Vec<StoredObject>,
    /// Each has only its name, its UID and the labels that a policy selects on.
    pub namespaces: Vec<StoredObject>,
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
            (1..=FORMAT.into()).contains(&format),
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
            origin,
            created: index.created.clone(),
            cluster: Cluster {
                id: index.cluster_id.clone(),
                crds: CrdHistory {
                    is_being_removed: index.crd_deleted,
                    last_created: index.crd_created,
                },
            },
            ..Self::default()
        };
        for kind in Kind::ALL {
            index.read_file(folder, kind.into(), |object, place| {
                archive.items.push(Item::new(kind, object, place)?);
                Ok(())
            })?;
        }
        if index.files.contains_key(&file_name(AnyKind::Policy)) {
            let Governance { policies, namespaces } =
                archive.governance.insert(Governance::default());
            for (kind, objects) in [(AnyKind::Policy, policies), (AnyKind::Namespace, namespaces)] {
                index.read_file(folder, kind, |object, _| {
                    ensure!(
                        Name::Subdomain.fits(&object.name_any()),
                        "an object has no valid name"
                    );
                    objects.push(object);
                    Ok(())
                })?;
            }
        }
        Ok(archive)
    }

    /// Whether a backup has run into this folder, and has found no catalog to migrate.
    pub fn had_nothing_to_migrate(folder: &Path) -> bool {
        folder.join(NOTHING_TO_MIGRATE).is_file()
    }

    /// Every object that is not skipped, whether or not it is to be restored.
    pub fn all(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().chain(&self.unselected)
    }

    /// The items by their old UID.
    pub fn by_uid(&self) -> HashMap<&str, &Item> {
        self.items.iter().map(|item| (&*item.uid, item)).collect()
    }
}
