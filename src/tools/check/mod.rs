//! `service-catalog check`: the server's rules, on files, with no cluster.

mod api_server;
mod diagnostic;
mod fragments;
mod inputs;
mod judge;
mod masking;
pub mod output;
mod search;
pub mod shape;

use std::{collections::BTreeMap, path::PathBuf};

use serde::Serialize;
use serde_json::value::RawValue;

pub use self::{
    diagnostic::{Diagnostic, Severity},
    search::Search,
};
use self::{
    inputs::{Inputs, Role},
    judge::Judge,
};
use crate::{admission::rules::SchemaMode, api::AnyKind};

/// What to check, and how.
pub struct Options {
    pub paths: Vec<PathBuf>,
    pub catalogs: Vec<PathBuf>,
    pub search: Search,
    pub namespace: String,
    pub parameter_schema: SchemaMode,
    /// Whether the report holds the admitted objects.
    pub keep_objects: bool,
}

/// The result of a run.
#[derive(Default, Serialize)]
pub struct Report {
    pub diagnostics: Vec<Diagnostic>,
    pub checked: usize,
    pub denied: usize,
    /// Documents of other kinds.
    pub skipped: usize,
    /// Files that are excluded, or are no manifests by themselves.
    #[serde(rename = "skippedFiles")]
    pub skipped_files: usize,
    /// Checks that could not be made, and on how many objects.
    pub unchecked: BTreeMap<String, usize>,
    /// The admitted objects as they would be stored, if they were asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<Box<RawValue>>,
}

impl Report {
    /// The worst severity of any diagnostic.
    pub fn worst(&self) -> Option<Severity> {
        self.diagnostics.iter().map(|diagnostic| diagnostic.severity).max()
    }
}

/// Checks every catalog object in the inputs.
pub fn run(options: &Options) -> Report {
    let known = Inputs::read(&options.catalogs, Role::Catalog, &Search::default());
    let inputs = Inputs::read(&options.paths, Role::ToCheck, &options.search);
    let mut report = Report {
        skipped: inputs.skipped,
        skipped_files: inputs.skipped_files,
        ..Report::default()
    };
    let mut judge = Judge::new(options);
    known.manifests.iter().for_each(|manifest| judge.learn(manifest));

    // Whatever order the files have, an object is judged after those that it can depend on.
    let mut manifests: Vec<_> = inputs.manifests.iter().enumerate().collect();
    manifests.sort_by_key(|(_, manifest)| manifest.kind.as_ref().ok().map(|kind| kind.rank()));
    let mut diagnostics = diagnostic::of_unread(&inputs);
    let mut objects = BTreeMap::new();
    for (position, manifest) in manifests {
        // A namespace is not checked, but policies go by its labels.
        if manifest.kind == Ok(AnyKind::Namespace) {
            judge.apply_namespace(manifest);
            report.skipped += 1;
            continue;
        }
        let created = judge.apply(manifest);
        diagnostics.extend(diagnostic::of_object(&inputs, manifest, &created));
        for check in created.unchecked {
            *report.unchecked.entry(check).or_default() += 1;
        }
        report.checked += 1;
        report.denied += usize::from(created.stored.is_none());
        objects.extend(
            created.stored.filter(|_| options.keep_objects).map(|object| (position, object)),
        );
    }
    report.objects = objects.into_values().collect();
    report.diagnostics = diagnostic::in_order(&known, diagnostic::of_unread(&known));
    report.diagnostics.extend(diagnostic::in_order(&inputs, diagnostics));
    report
}
