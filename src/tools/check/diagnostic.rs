//! Findings, placed in the files that they are about.

use serde::Serialize;

use super::{
    inputs::{Inputs, Manifest},
    judge::Created,
    masking::{MASK, Masking},
};
use crate::{
    admission::Cause,
    syntax::{
        Path, Step,
        json::{Node, Tree, Type},
    },
    yaml::Span,
};

/// The severity of a diagnostic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Warning,
    /// The object would be denied.
    Error,
    /// The input cannot be read.
    Unusable,
}

/// A denial, a warning or an unreadable input, and its place.
#[derive(Debug, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    /// Empty for an object in a cluster.
    pub file: String,
    /// Both count from 1, and are 0 for a diagnostic about the whole file.
    pub line: usize,
    pub column: usize,
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub field: String,
    pub reason: &'static str,
    pub message: String,
    /// The line with its secrets masked, and the part of it that is meant.
    #[serde(skip)]
    pub(super) excerpt: Option<(String, Span)>,
    /// Which of the sources it is in, and at which offset.
    #[serde(skip)]
    position: (usize, Option<usize>),
}

impl Diagnostic {
    /// A diagnostic that has no place and no object yet.
    pub fn new(severity: Severity, message: &str) -> Self {
        Self {
            severity,
            file: String::new(),
            line: 0,
            column: 0,
            kind: "",
            namespace: String::new(),
            name: String::new(),
            field: String::new(),
            reason: if severity == Severity::Warning { "Warning" } else { "Unreadable" },
            message: message.to_owned(),
            excerpt: None,
            position: (0, None),
        }
    }

    fn at(
        inputs: &Inputs,
        position: (usize, Option<usize>),
        severity: Severity,
        message: &str,
    ) -> Self {
        Self {
            file: inputs.sources[position.0].name.clone(),
            position,
            ..Self::new(severity, message)
        }
    }
}

/// The diagnostics for what could not be read.
pub fn of_unread(inputs: &Inputs) -> Vec<Diagnostic> {
    let unread = inputs.unread.iter();
    unread
        .map(|part| Diagnostic::at(inputs, (part.source, part.at), part.severity, &part.message))
        .collect()
}

/// The diagnostics for one object.
pub fn of_object(inputs: &Inputs, manifest: &Manifest, created: &Created) -> Vec<Diagnostic> {
    if created.denials.is_empty() && created.warnings.is_empty() {
        return Vec::new();
    }
    let tree = Tree::new(manifest.json());
    let object = tree.root();
    let masking = Masking::new(&inputs.sources[manifest.source].text, manifest, object);
    let name = object
        .get("metadata")
        .and_then(|metadata| metadata.get("name").or(metadata.get("generateName")));
    let name = name.and_then(Node::text).unwrap_or_default();

    let place = |path: &Path, reason: Option<Cause>, message: &str| {
        let located = locate(object, path, &masking);
        // A parameter's value is masked, so its key says more.
        let points_at_key =
            reason == Some(Cause::UnknownField) || path.is_under(&["spec", "parameters"]);
        let node = located.scalar.filter(|_| !points_at_key).unwrap_or(located.key);
        let span = manifest.document.origin_of(node.json());
        let severity = if reason.is_some() { Severity::Error } else { Severity::Warning };
        let blank = Diagnostic::at(inputs, (manifest.source, Some(span.start)), severity, message);
        Diagnostic {
            kind: manifest.kind.as_ref().map_or("", |kind| kind.name()),
            namespace: created.namespace[..created.namespace.floor_char_boundary(256)].to_owned(),
            name: name[..name.floor_char_boundary(256)].to_owned(),
            field: located.path.to_string(),
            reason: reason.map_or(blank.reason, Cause::name),
            excerpt: Some(masking.excerpt(&span)),
            ..blank
        }
    };
    let denials = created
        .denials
        .iter()
        .map(|denial| place(&denial.path, Some(denial.reason), &denial.message));
    let warnings = created
        .warnings
        .iter()
        .take(MAX_WARNINGS)
        .map(|warning| place(&warning.path, None, &warning.message));
    let omitted = created.warnings.len().saturating_sub(MAX_WARNINGS);
    let rest = (omitted > 0)
        .then(|| place(&Path::default(), None, &format!("and {omitted} more warnings")));
    denials.chain(warnings).chain(rest).collect()
}

/// The most warnings that are listed for one object. The rest are counted.
const MAX_WARNINGS: usize = 100;

/// Where a path leads in a manifest.
struct Located<'t> {
    /// The last key or item on the path that is written or, with none, the object's kind.
    key: Node<'t>,
    /// The value at the end of the path, if it is a string, a number or a boolean.
    scalar: Option<Node<'t>>,
    /// The path, with any key masked that may be a secret.
    path: Path,
}

fn locate<'t>(object: Node<'t>, path: &Path, masking: &Masking<'_>) -> Located<'t> {
    let mut located =
        Located { key: object.get("kind").unwrap_or(object), scalar: None, path: path.clone() };
    let mut value = object;
    for step in &mut located.path.0 {
        let next = match &*step {
            // The rules cut a key that looks like a key and its value together.
            Step::Key(wanted) => value.entries().find(|(key, _)| {
                let key = key.text().unwrap_or_default();
                key == *wanted
                    || wanted.strip_suffix(MASK).is_some_and(|start| key.starts_with(start))
            }),
            Step::Index(index) => value.items().nth(*index).map(|item| (item, item)),
        };
        let Some(next) = next else { return located };
        (located.key, value) = next;
        if matches!(step, Step::Key(_)) && masking.may_be_a_value(located.key) {
            *step = Step::Key(MASK.into());
        }
    }
    located.scalar = Some(value)
        .filter(|value| matches!(value.kind(), Type::String | Type::Number | Type::Boolean));
    located
}

/// Sorts diagnostics by their place, and fills in their lines and columns with one pass over each
/// file.
pub fn in_order(inputs: &Inputs, mut diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
    diagnostics.sort_by_key(|diagnostic| diagnostic.position);
    for of_one_file in diagnostics.chunk_by_mut(|a, b| a.position.0 == b.position.0) {
        let text = &inputs.sources[of_one_file[0].position.0].text;
        let mut characters = text.char_indices().peekable();
        let mut line = 1;
        let mut column = 1;
        for diagnostic in of_one_file {
            let (_, Some(at)) = diagnostic.position else { continue };
            while let Some((offset, character)) = characters.next_if(|&(offset, _)| offset < at) {
                column += 1;
                if matches!(character, '\n' | '\r') && !text[offset..].starts_with("\r\n") {
                    line += 1;
                    column = 1;
                }
            }
            diagnostic.line = line;
            diagnostic.column = column;
        }
    }
    diagnostics
}
