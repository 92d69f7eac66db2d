//! A report for people, for programs or for GitHub.

use std::{io, io::Write};

use anstyle::{AnsiColor, Style};

use super::{Diagnostic, Report, Severity};
use crate::syntax::path::{Quoted, printable};

/// The forms of a report.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    Github,
}

/// Writes the report. Text is coloured, so `out` should strip colour where it is not wanted.
pub fn write(report: &Report, format: Format, out: &mut impl Write) -> io::Result<()> {
    if format == Format::Json {
        serde_json::to_writer_pretty(&mut *out, report)?;
        return writeln!(out);
    }
    // One mistake can be a fault in several fields, as when no class is selected.
    let same_mistake = |a: &Diagnostic, b: &Diagnostic| {
        (&a.file, a.line, a.column, &a.message) == (&b.file, b.line, b.column, &b.message)
    };
    for alike in report.diagnostics.chunk_by(same_mistake) {
        let (first, fields) = (
            &alike[0],
            alike.iter().map(|diagnostic| &*diagnostic.field).collect::<Vec<_>>().join(", "),
        );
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
    match with(Severity::Unusable) {
        0 => writeln!(out),
        unusable => writeln!(out, "; {} could not be used", count(unusable, "input")),
    }
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn subject(diagnostic: &Diagnostic) -> String {
    if diagnostic.kind.is_empty() {
        String::new()
    } else {
        format!("{} {}", diagnostic.kind, Quoted(&diagnostic.name))
    }
}

fn for_people(diagnostic: &Diagnostic, title: &str) -> String {
    let (word, colour) = if diagnostic.severity == Severity::Warning {
        ("warning", AnsiColor::Yellow)
    } else {
        ("error", AnsiColor::Red)
    };
    let (alarm, frame, bold) =
        (colour.on_default().bold(), AnsiColor::Blue.on_default().bold(), Style::new().bold());
    let Diagnostic { line, column, .. } = diagnostic;
    let gutter = " ".repeat(line.to_string().len());
    let place = if *line > 0 { format!(":{line}:{column}") } else { String::new() };
    let mut text = format!("{alarm}{word}{alarm:#}{bold}: {}{bold:#}\n", printable(title));
    text += &format!("{gutter}{frame}-->{frame:#} {}{place}\n", printable(&diagnostic.file));
    if let Some((source, marked)) = &diagnostic.excerpt {
        let (indent, width) =
            (source[..marked.start].chars().count(), source[marked.clone()].chars().count());
        let mark =
            format!("{}{} {}", " ".repeat(indent), "^".repeat(width.max(1)), subject(diagnostic));
        text += &format!(
            "{frame}{gutter} |\n{line} |{frame:#} {}\n",
            printable(&source.replace('\t', " "))
        );
        text += &format!("{frame}{gutter} |{frame:#} {alarm}{}{alarm:#}\n", mark.trim_end());
    }
    text
}

fn for_github(diagnostic: &Diagnostic, title: &str) -> String {
    let data =
        |text: &str| printable(&text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A"));
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let mut command = format!(
        "::{} file={}",
        if diagnostic.severity == Severity::Warning { "warning" } else { "error" },
        property(&diagnostic.file)
    );
    if diagnostic.line > 0 {
        command += &format!(",line={},col={}", diagnostic.line, diagnostic.column);
    }
    if !diagnostic.kind.is_empty() {
        command += &format!(",title={}", property(&subject(diagnostic)));
    }
    format!("{command}::{}", data(title))
}
