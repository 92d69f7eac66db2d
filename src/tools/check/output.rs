//! A report for people, for programs or for GitHub.

use std::io::{self, Write};

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use super::{Diagnostic, Report, Severity};
use crate::syntax::{Quoted, json, printable};

/// The forms of a report.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Json,
    Github,
}

/// Writes the report. Text is coloured, so `out` should strip colour where it is not wanted.
pub fn write(report: &Report, format: Format, out: &mut impl Write) -> io::Result<()> {
    if format == Format::Json {
        return writeln!(out, "{}", json::printable(report)?);
    }
    // One mistake can concern several fields, as when no class is selected.
    let same_mistake = |a: &Diagnostic, b: &Diagnostic| {
        (&a.file, a.line, a.column, &a.message) == (&b.file, b.line, b.column, &b.message)
            && subject(a) == subject(b)
    };
    for alike in report.diagnostics.chunk_by(same_mistake) {
        let first = &alike[0];
        let fields =
            alike.iter().map(|diagnostic| &*diagnostic.field).collect::<Vec<_>>().join(", ");
        let title = if fields.is_empty() {
            first.message.clone()
        } else {
            format!("{fields}: {}", first.message)
        };
        writeln!(
            out,
            "{}",
            if format == Format::Text {
                for_people(first, &title)
            } else {
                for_github(first, &title)
            }
        )?;
    }
    for (check, objects) in &report.unchecked {
        writeln!(out, "note: not checked for {}: {check}", count(*objects, "object"))?;
    }
    let with = |severity| {
        report.diagnostics.iter().filter(|diagnostic| diagnostic.severity == severity).count()
    };
    write!(
        out,
        "{} checked: {} denied, {}",
        count(report.checked, "object"),
        report.denied,
        count(with(Severity::Warning), "warning")
    )?;
    if report.skipped > 0 {
        write!(out, "; {} of other kinds skipped", count(report.skipped, "document"))?;
    }
    if report.skipped_files > 0 {
        write!(out, "; {} passed over", count(report.skipped_files, "file"))?;
    }
    match with(Severity::Unusable) {
        0 => writeln!(out),
        unusable => writeln!(out, "; {} could not be used", count(unusable, "input")),
    }
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn subject(diagnostic: &Diagnostic) -> String {
    let Diagnostic { kind, name, namespace, .. } = diagnostic;
    match (*kind, &**namespace) {
        ("", _) => String::new(),
        (_, "") => format!("{kind} {}", Quoted(name)),
        _ => format!("{kind} {} in {}", Quoted(name), Quoted(namespace)),
    }
}

fn for_people(diagnostic: &Diagnostic, title: &str) -> String {
    let level =
        if diagnostic.severity == Severity::Warning { Level::WARNING } else { Level::ERROR };
    let Diagnostic { line, column, .. } = *diagnostic;
    // The place is given separately, since masking shifts the columns of the excerpt.
    let place = if diagnostic.file.is_empty() { &subject(diagnostic) } else { &diagnostic.file };
    let mut origin = Origin::path(printable(place));
    if line > 0 {
        origin = origin.line(line).char_column(column);
    }
    let mut groups =
        vec![Group::with_title(level.clone().primary_title(printable(title))).element(origin)];
    if let Some((source, marked)) = &diagnostic.excerpt {
        let shown = |end: usize| printable(&source[..end].replace('\t', " "));
        let span = shown(marked.start).len()..shown(marked.end).len();
        let mark = AnnotationKind::Primary.span(span).label(printable(&subject(diagnostic)));
        let snippet = Snippet::source(shown(source.len())).line_start(line).annotation(mark);
        groups.push(Group::with_level(level).element(snippet));
    }
    let rendered = Renderer::styled().render(&groups);
    let mut lines: Vec<_> = rendered.lines().collect();
    // Both groups draw the empty line between them.
    lines.dedup();
    lines.join("\n") + "\n"
}

fn for_github(diagnostic: &Diagnostic, title: &str) -> String {
    let data =
        |text: &str| printable(&text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A"));
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let mut properties = Vec::new();
    if !diagnostic.file.is_empty() {
        properties.push(format!("file={}", property(&diagnostic.file)));
    }
    if diagnostic.line > 0 {
        properties.push(format!("line={},col={}", diagnostic.line, diagnostic.column));
    }
    if !diagnostic.kind.is_empty() {
        properties.push(format!("title={}", property(&subject(diagnostic))));
    }
    let level = if diagnostic.severity == Severity::Warning { "warning" } else { "error" };
    format!("::{level} {}::{}", properties.join(","), data(title))
}
