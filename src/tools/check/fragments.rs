//! Files in a repository that look like manifests but are only parts of one.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use crate::yaml::files;

const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Kustomization {
    patches: Option<Vec<Patch>>,
    patches_json6902: Option<Vec<Patch>>,
    patches_strategic_merge: Option<Vec<Patch>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Patch {
    Path(PathBuf),
    Entry { path: Option<PathBuf> },
}

/// Those of a folder's files that are a chart's templates, or patches that a kustomization lists.
pub fn among<'f>(folder: &Path, found: &[&'f Path]) -> HashSet<&'f Path> {
    let folders_above =
        |file: &'f Path| file.ancestors().skip(1).take_while(|above| above.starts_with(folder));
    let folders: HashSet<_> = found.iter().flat_map(|file| folders_above(file)).collect();
    let patches: HashSet<_> = folders.iter().flat_map(|folder| patches_in(folder)).collect();
    let templates: HashSet<_> =
        folders.into_iter().filter(|folder| holds_templates(folder)).collect();
    let is_fragment = |file: &&'f Path| {
        folders_above(file).any(|above| templates.contains(above))
            || (!patches.is_empty()
                && fs::canonicalize(file).is_ok_and(|file| patches.contains(&file)))
    };
    found.iter().copied().filter(is_fragment).collect()
}

fn holds_templates(folder: &Path) -> bool {
    folder.ends_with("templates") && folder.with_file_name("Chart.yaml").is_file()
}

/// A kustomization that cannot be read lists none. It is reported when it is read as an input.
fn patches_in(folder: &Path) -> Vec<PathBuf> {
    let parsed = KUSTOMIZATIONS.iter().filter_map(|name| files::parse(&folder.join(name)).ok());
    let documents = parsed.flat_map(|(_, documents)| documents);
    let kustomizations = documents
        .filter_map(|document| serde_json::from_str::<Kustomization>(document.json.get()).ok());
    let lists = kustomizations
        .flat_map(|found| [found.patches, found.patches_json6902, found.patches_strategic_merge]);
    let paths = lists.flatten().flatten().filter_map(|patch| match patch {
        Patch::Path(path) => Some(path),
        Patch::Entry { path } => path,
    });
    paths.filter_map(|path| fs::canonicalize(folder.join(path)).ok()).collect()
}
