//! The original's backups: one YAML file for each object, named `<kind>-<uid>`, with no index.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use sha2::{Digest, Sha256};

use super::{Archive, Item, Place, parse};
use crate::{
    api::{Concept, Kind, StoredObject},
    syntax::hex,
    yaml::files,
};

/// The files that are named after a kind, in the order of the kinds.
pub fn files(folder: &Path) -> anyhow::Result<Vec<(Kind, PathBuf)>> {
    let listed = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>());
    let mut paths = listed.with_context(|| format!("cannot read {}", folder.display()))?;
    paths.sort();
    let of = |kind: Kind| {
        let prefix = kind.name().to_lowercase() + "-";
        let named = move |path: &&PathBuf| {
            path.file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
        };
        paths.iter().filter(named).map(move |path| (kind, path.clone()))
    };
    Ok(Kind::ALL.into_iter().flat_map(of).collect())
}

pub fn open(folder: &Path) -> anyhow::Result<Option<Archive>> {
    let mut archive = Archive::default();
    let mut seen = HashMap::new();
    for (kind, path) in files(folder)? {
        let item = read(kind, &path)
            .and_then(|object| Item::new(kind, object, Place::Original(path.clone())));
        let item = item.with_context(|| format!("{} is damaged", path.display()))?;
        let content = (item.fingerprint, item.deleting);
        match seen.insert(item.key.clone(), (content, path.clone())) {
            None => archive.items.push(item),
            Some((same, _)) if same == content => {}
            Some((_, other)) => bail!(
                "{} and {} both describe {}; remove the wrong one",
                other.display(),
                path.display(),
                item.key
            ),
        }
    }
    let fingerprints: Vec<_> = archive.items.iter().map(|item| item.fingerprint).collect();
    archive.id = hex(&Sha256::digest(fingerprints.concat())[..8]);
    Ok(Some(archive).filter(|archive| !archive.items.is_empty()))
}

pub fn read(kind: Kind, path: &Path) -> anyhow::Result<StoredObject> {
    let (_, documents) = files::parse(path)?;
    let [document] = &documents[..] else { bail!("it does not hold exactly one object") };
    let object = parse(document.json.get().as_bytes())?;
    // There is no checksum, but keys are sorted and these are always written, near the end.
    let last = match kind.concept {
        Concept::Broker | Concept::Instance => "reconciledGeneration",
        Concept::Class | Concept::Plan => "removedFromBrokerCatalog",
        Concept::Binding => "unbindStatus",
    };
    ensure!(
        object.status.0.get(last).is_some_and(|value| value.get() != "null"),
        "it ends before status.{last}"
    );
    Ok(object)
}
