//! Writing a backup so that it is either whole or plainly unfinished.

use std::{
    collections::BTreeMap,
    fs,
    fs::{DirBuilder, File},
    io::{BufWriter, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use super::{
    Archive, Cluster, FORMAT, Governance, INDEX, Index, NOTHING_TO_MIGRATE, Origin, Seal,
    file_name, original,
};
use crate::{
    api::{AnyKind, Kind},
    k8s::RetryingClient,
    syntax::hex,
    tools::{migration::object, progress},
};

/// The index while it is being written.
const DRAFT_INDEX: &str = "index.json.new";

/// A backup that is being written.
pub struct Writer {
    folder: PathBuf,
    files: BTreeMap<String, Seal>,
    /// Whether we made the folder, and so remove it again if nothing is written to it.
    is_new_folder: bool,
    _lock: File,
}

impl Writer {
    /// Takes a folder that holds no finished backup, and makes sure that it can be written. What an
    /// unfinished backup left is replaced.
    pub fn new(folder: &Path) -> anyhow::Result<Self> {
        let is_new_folder = !folder.exists();
        create_folder(folder)?;
        let lock = File::open(folder)?;
        // Some network file systems cannot lock at all, which is no reason to stop.
        ensure!(
            !matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)),
            "another backup is writing to {}",
            folder.display()
        );
        ensure!(
            !folder.join(INDEX).exists() && original::files(folder)?.is_empty(),
            "{} already holds a backup; choose another folder",
            folder.display()
        );
        let writer =
            Self { folder: folder.to_owned(), files: BTreeMap::new(), is_new_folder, _lock: lock };
        drop(fs::remove_file(folder.join(NOTHING_TO_MIGRATE)));
        let trial = writer.create(DRAFT_INDEX)?.write_all(b"\n");
        trial
            .and(fs::remove_file(folder.join(DRAFT_INDEX)))
            .with_context(|| format!("cannot write to {}", folder.display()))?;
        Ok(writer)
    }

    /// Writes every live object of a kind.
    pub async fn copy(&mut self, api: &RetryingClient, kind: Kind) -> anyhow::Result<()> {
        let bar = progress::bar(kind.plural(), None);
        self.write_file(kind.into(), async |add| {
            object::for_each(api, kind, |_, json| {
                bar.inc(1);
                add(json);
            })
            .await
        })
        .await
    }

    /// Writes the policies and the namespaces' labels.
    pub async fn add(&mut self, governance: &Governance) -> anyhow::Result<()> {
        let Governance { policies, namespaces } = governance;
        for (kind, objects) in [(AnyKind::Policy, policies), (AnyKind::Namespace, namespaces)] {
            self.write_file(kind, async |add| {
                objects.iter().for_each(|object| add(&object.to_json()));
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// Writes a kind's file, with a line for each object that `fill` adds.
    async fn write_file(
        &mut self,
        kind: AnyKind,
        fill: impl AsyncFnOnce(&mut dyn FnMut(&RawValue)) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let name = file_name(kind);
        let mut out = BufWriter::new(self.create(&name)?);
        let mut hash = Sha256::new();
        let mut objects = 0;
        let mut written = Ok(());
        fill(&mut |json| {
            // In JSON a line break can only be space between tokens.
            let line = json.get().replace(['\n', '\r'], " ") + "\n";
            hash.update(&line);
            objects += 1;
            if written.is_ok() {
                written = out.write_all(line.as_bytes());
            }
        })
        .await?;
        written
            .and_then(|()| out.into_inner()?.sync_all())
            .with_context(|| format!("cannot write {}", self.folder.join(&name).display()))?;
        self.files.insert(name, Seal { objects, sha256: hex(&hash.finalize()) });
        Ok(())
    }

    /// Reads the files back and lets `accept` judge them. Only then is the index written.
    pub async fn seal(
        mut self,
        origin: Origin,
        cluster: Cluster,
        accept: impl AsyncFnOnce(&Archive) -> anyhow::Result<()>,
    ) -> anyhow::Result<Archive> {
        let created = OffsetDateTime::now_utc().truncate_to_second().format(&Rfc3339)?;
        let index = Index {
            format: FORMAT,
            id: hex(&rand::random::<[u8; 8]>()),
            created,
            cut_over: origin == Origin::CutOver,
            cluster_id: cluster.id,
            crd_deleted: cluster.crds.is_being_removed,
            crd_created: cluster.crds.last_created,
            files: std::mem::take(&mut self.files),
        };
        let archive = Archive::verify(&self.folder, &index)?;
        accept(&archive).await?;
        let mut file = self.create(DRAFT_INDEX)?;
        file.write_all(&serde_json::to_vec_pretty(&index)?)?;
        file.sync_all()?;
        fs::rename(self.folder.join(DRAFT_INDEX), self.folder.join(INDEX))?;
        File::open(&self.folder)?.sync_all()?;
        Ok(archive)
    }

    /// A file that only its owner can read, since parameters hold passwords.
    fn create(&self, name: &str) -> anyhow::Result<File> {
        let path = self.folder.join(name);
        drop(fs::remove_file(&path));
        File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if self.is_new_folder {
            // This fails, as it should, if the folder holds anything.
            drop(fs::remove_dir(&self.folder));
        }
    }
}

/// Tells a later restore that the folder is empty for a good reason.
pub fn mark_nothing_to_migrate(folder: &Path) -> anyhow::Result<()> {
    create_folder(folder)?;
    let marker = folder.join(NOTHING_TO_MIGRATE);
    let text =
        "The backup found no aggregated API server, so a restore from here has nothing to do.\n";
    fs::write(&marker, text).with_context(|| format!("cannot write {}", marker.display()))
}

fn create_folder(folder: &Path) -> anyhow::Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.with_context(|| format!("cannot create {}", folder.display()))
}
