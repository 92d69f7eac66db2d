//! The index of a backup, and reading the files that it seals.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
    rc::Rc,
};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{INDEX, item::Place, parse};
use crate::{
    api::{AnyKind, StoredObject},
    syntax::hex,
};

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Index {
    pub format: u32,
    /// Tells this backup from any other, even one with the same content.
    pub id: String,
    pub created: String,
    /// The bindings' Secrets were detached, and marked so.
    pub cut_over: bool,
    /// The ID by which brokers know the cluster, if it could be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// A CRD was being deleted, so nobody may have asked for the deletions in the backup.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub crd_deleted: bool,
    /// When the newest CRD was created, as a Unix time. An earlier deletion may be that of its forerunner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crd_created: Option<i64>,
    pub files: BTreeMap<String, Seal>,
}

#[derive(PartialEq, Deserialize, Serialize)]
pub struct Seal {
    pub objects: usize,
    pub sha256: String,
}

pub fn file_name(kind: impl Into<AnyKind>) -> String {
    format!("{}.jsonl", kind.into().plural())
}

impl Index {
    /// Passes each object of a kind's file to `each`. Fails if the file does not match its seal.
    pub fn read_file(
        &self,
        folder: &Path,
        kind: AnyKind,
        mut each: impl FnMut(StoredObject, Place) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let path = folder.join(file_name(kind));
        let seal = self.files.get(&file_name(kind));
        let seal = seal.with_context(|| format!("{INDEX} does not list {}", path.display()))?;
        let mut read = || {
            let file = Rc::new(File::open(&path)?);
            let mut hash = Sha256::new();
            let mut offset = 0;
            let mut objects = 0;
            for line in BufReader::new(&*file).split(b'\n') {
                let line = line?;
                // Git may have rewritten the line ends.
                hash.update([line.strip_suffix(b"\r").unwrap_or(&line), b"\n"].concat());
                each(
                    parse(&line)?,
                    Place::Line { file: file.clone(), offset, length: line.len() },
                )?;
                offset += line.len() as u64 + 1;
                objects += 1;
            }
            ensure!(
                *seal == Seal { objects, sha256: hex(&hash.finalize()) },
                "it does not match its checksum in {INDEX}"
            );
            Ok(())
        };
        read().with_context(|| format!("{} is damaged", path.display()))
    }
}
