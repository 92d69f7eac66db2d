//! Which of the files that a path leads to are read.

use std::{
    collections::HashSet,
    path::{Component, Path},
};

use globset::GlobSet;

use super::fragments;
use crate::yaml::files;

/// The user's wishes for the search.
#[derive(Default)]
pub struct Search {
    pub exclude: GlobSet,
    /// The paths come from version control, so nobody has chosen them as manifests.
    pub are_changed_files: bool,
}

impl Search {
    /// A pattern is tried on each run of a path's parts, so that `vendor` matches at any depth.
    pub(super) fn excludes(&self, path: &Path) -> bool {
        let parts: Vec<_> = path.components().filter(|part| *part != Component::CurDir).collect();
        let mut runs =
            (0..parts.len()).flat_map(|start| (start..parts.len()).map(move |end| start..=end));
        !self.exclude.is_empty()
            && runs
                .any(|run| self.exclude.is_match(parts[run].iter().collect::<std::path::PathBuf>()))
    }

    /// Those of the files below `path` that are passed over.
    pub(super) fn passes_over<'f>(&self, path: &Path, found: &[&'f Path]) -> HashSet<&'f Path> {
        let is_changed = self.are_changed_files && path != "-";
        let mut passed = fragments::among(if is_changed { Path::new("") } else { path }, found);
        let is_passed =
            |file: &&Path| self.excludes(file) || (is_changed && !files::is_manifest(file));
        passed.extend(found.iter().copied().filter(is_passed));
        passed
    }
}
