//! A problem's line and column, and its line with the secrets masked.
//!
//! Reports end up in CI logs. A password can be anywhere, under a misspelled key or in a comment,
//! so a value is shown only if it is known to be harmless.

use std::{collections::HashSet, rc::Rc};

use serde_json::Value;

use super::{
    Diagnostic, Problem, Severity,
    inputs::{Inputs, Manifest},
    shape,
};
use crate::yaml::{Content, Node, Span};

const MASK: &str = "***";
/// How much of a long line is shown on each side.
const MARGIN: usize = 80;
/// Known fields whose text may still hold credentials.
const PRIVATE: [&str; 6] =
    ["url", "dashboardURL", "annotations", "stringValue", "value", "caBundle"];

/// The diagnostics for some problems and for the inputs' own failures, in the order of the files.
pub fn place(inputs: &Inputs, problems: Vec<(&Manifest, Problem)>) -> Vec<Diagnostic> {
    let blank = |source: usize, severity, reason, message| Diagnostic {
        severity,
        reason,
        message,
        file: inputs.sources[source].name.clone(),
        line: 0,
        column: 0,
        kind: "",
        name: String::new(),
        field: String::new(),
        excerpt: None,
    };
    let failures = inputs.failures.iter();
    let mut placed: Vec<_> = failures
        .map(|failure| {
            (
                failure.source,
                failure.at,
                blank(failure.source, Severity::Unusable, "Unreadable", failure.message.clone()),
            )
        })
        .collect();
    let mut shown: Option<(&Manifest, Words)> = None;
    for (manifest, Problem { severity, reason, path, message }) in problems {
        let known = shown.take().filter(|(known, _)| Rc::ptr_eq(&known.node, &manifest.node));
        let (_, words) = shown.insert(known.unwrap_or_else(|| (manifest, Words::of(manifest))));
        let span = manifest
            .node
            .locate(&path, reason == "UnknownField" || path.is_under(&["spec", "parameters"]));
        let metadata = manifest.node.member("metadata").map(|metadata| &metadata.value);
        let diagnostic = Diagnostic {
            kind: manifest.kind.as_ref().map_or("", |kind| kind.name()),
            name: metadata
                .and_then(|metadata| metadata.text("name").or(metadata.text("generateName")))
                .unwrap_or_default()
                .into(),
            field: path.to_string(),
            excerpt: Some(excerpt(&inputs.sources[manifest.source].text, manifest, words, &span)),
            ..blank(manifest.source, severity, reason, message)
        };
        placed.push((manifest.source, Some(span.start), diagnostic));
    }
    placed.sort_by_key(|(source, at, _)| (*source, *at));

    // One pass over each file, however many problems it has.
    let mut cursor = (usize::MAX, 0, 1, 1);
    let number = |(source, at, diagnostic): (usize, Option<usize>, Diagnostic)| {
        let Some(at) = at else { return diagnostic };
        let (_, from, mut line, mut column) =
            if cursor.0 == source { cursor } else { (source, 0, 1, 1) };
        let text = &inputs.sources[source].text;
        for (offset, character) in text.get(from..at).unwrap_or_default().char_indices() {
            let ends_line =
                matches!(character, '\n' | '\r') && !text[from + offset..].starts_with("\r\n");
            (line, column) = if ends_line { (line + 1, 1) } else { (line, column + 1) };
        }
        cursor = (source, at, line, column);
        Diagnostic { line, column, ..diagnostic }
    };
    placed.into_iter().map(number).collect()
}

/// Where an object's harmless words begin, and where its private ones do. An alias can make a word both.
#[derive(Default)]
struct Words {
    harmless: HashSet<usize>,
    private: HashSet<usize>,
}

impl Words {
    fn of(manifest: &Manifest) -> Self {
        let mut words = Self::default();
        // An object of no known kind still shows which one it claims to be.
        let claim = serde_json::json!({"properties": {"apiVersion": {"type": "string"}, "kind": {"type": "string"}}});
        words.sort(
            &manifest.node,
            manifest.kind.as_ref().map_or(&claim, |kind| shape::schema(*kind, manifest.version)),
        );
        words
    }

    fn sort(&mut self, node: &Node, schema: &Value) {
        match &node.content {
            Content::Scalar(_) => {
                let known = !matches!(schema["type"].as_str(), None | Some("object" | "array"));
                if known { &mut self.harmless } else { &mut self.private }.insert(node.span.start);
            }
            Content::List(items) => items.iter().for_each(|item| self.sort(item, &schema["items"])),
            Content::Map(members) => {
                for member in members {
                    self.harmless.insert(member.key_span.start);
                    let known = schema["properties"]
                        .get(&member.key)
                        .or(schema.get("additionalProperties"));
                    self.sort(
                        &member.value,
                        known.filter(|_| !PRIVATE.contains(&&*member.key)).unwrap_or(&Value::Null),
                    );
                }
            }
        }
    }
}

/// The masked line, and where `target` is in it.
fn excerpt(text: &str, manifest: &Manifest, words: &Words, target: &Span) -> (String, Span) {
    let document = &manifest.document;
    let earliest = text
        .floor_char_boundary(target.start.saturating_sub(MARGIN))
        .max(document.span.start)
        .min(target.start);
    let latest = text
        .floor_char_boundary(target.start + 2 * MARGIN)
        .min(document.span.end)
        .max(target.start);
    let start =
        text[earliest..target.start].rfind(['\n', '\r']).map_or(earliest, |at| earliest + at + 1);
    let end = text[target.start..latest].find(['\n', '\r']).map_or(latest, |at| target.start + at);

    let first = document.words.partition_point(|word| word.end <= start);
    let (mut line, mut at, mut marked) = (String::new(), start, None);
    let on_line = document.words[first..]
        .iter()
        .take_while(|word| word.start < end)
        .filter(|word| !word.is_empty());
    for word in on_line.chain([&(end..end)]) {
        // Between words there is only punctuation, and perhaps a comment.
        let gap = text.get(at..word.start).unwrap_or_default();
        line += gap.split('#').next().unwrap_or_default();
        let shown = words.harmless.contains(&word.start) && !words.private.contains(&word.start);
        let piece = if shown || word.is_empty() {
            &text[word.start.max(start)..word.end.min(end)]
        } else {
            MASK
        };
        if marked.is_none() && word.end > target.start {
            marked = Some(line.len()..line.len() + piece.len());
        }
        line += piece;
        at = word.end;
    }
    line.truncate(line.trim_end().len());
    let marked = marked
        .filter(|marked| marked.end <= line.len())
        .unwrap_or(line.len() - line.trim_start().len()..line.len());
    (line, marked)
}
