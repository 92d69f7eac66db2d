//! `service-catalog check`: the server's rules, on files, with no cluster.

mod excerpt;
pub mod inputs;
mod judge;
pub mod output;
mod shape;

use std::{collections::BTreeMap, path::PathBuf};

use serde::Serialize;
use serde_json::Value;

use self::{
    inputs::{Inputs, Manifest},
    judge::Judge,
};
use crate::{admission::rules::SchemaMode, api::Kind, syntax::path::Path, yaml::Span};

/// What to check, and how.
pub struct Options {
    pub paths: Vec<PathBuf>,
    pub catalogs: Vec<PathBuf>,
    pub namespace: String,
    pub parameter_schema: SchemaMode,
    pub keep_objects: bool,
}

/// How bad a problem is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Warning,
    /// The object would be denied.
    Error,
    /// The input cannot be read.
    Unusable,
}

/// Something wrong with one object.
struct Problem {
    severity: Severity,
    reason: &'static str,
    path: Path,
    message: String,
}

/// A problem and its place in a file.
#[derive(Debug, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub file: String,
    /// Both count from 1, and are 0 for a problem with the whole file.
    pub line: usize,
    pub column: usize,
    pub kind: &'static str,
    pub name: String,
    pub field: String,
    pub reason: &'static str,
    pub message: String,
    /// The line with its secrets masked, and the part of it that is meant.
    #[serde(skip)]
    excerpt: Option<(String, Span)>,
}

/// The result of a run.
#[derive(Default, Serialize)]
pub struct Report {
    pub diagnostics: Vec<Diagnostic>,
    pub checked: usize,
    pub denied: usize,
    /// Documents of other kinds.
    pub skipped: usize,
    /// Checks that could not be made, and on how many objects.
    pub unchecked: BTreeMap<String, usize>,
    /// The admitted objects as they would be stored, if they were asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<Value>,
}

impl Report {
    /// The worst problem.
    pub fn worst(&self) -> Option<Severity> {
        self.diagnostics.iter().map(|diagnostic| diagnostic.severity).max()
    }
}

/// Checks every catalog object in the inputs.
pub fn run(options: &Options) -> Report {
    // A cluster may have no classes yet.
    let known = Inputs::read(&options.catalogs, true);
    let inputs = Inputs::read(&options.paths, false);
    let mut report = Report { skipped: inputs.skipped, ..Report::default() };
    let mut judge = Judge::new(options);
    known.manifests.iter().for_each(|manifest| judge.learn(manifest));

    // Whatever order the files have, an object is judged after those that it can depend on.
    let mut outcomes: Vec<_> =
        inputs.manifests.iter().map(|manifest| (manifest, Vec::new(), None)).collect();
    for kind in Kind::ALL.map(Some).into_iter().chain([None]) {
        for (manifest, problems, stored) in outcomes
            .iter_mut()
            .filter(|(manifest, ..)| manifest.kind.as_ref().ok() == kind.as_ref())
        {
            let outcome = judge.create(manifest);
            outcome
                .unchecked
                .into_iter()
                .for_each(|check| *report.unchecked.entry(check).or_default() += 1);
            report.checked += 1;
            report.denied += usize::from(outcome.stored.is_none());
            (*problems, *stored) =
                (outcome.problems, outcome.stored.filter(|_| options.keep_objects));
        }
    }
    let mut found = Vec::<(&Manifest, Problem)>::new();
    for (manifest, problems, stored) in outcomes {
        found.extend(problems.into_iter().map(|problem| (manifest, problem)));
        report.objects.extend(stored);
    }
    report.diagnostics = excerpt::place(&known, Vec::new());
    report.diagnostics.extend(excerpt::place(&inputs, found));
    report
}
