//! Parsing one document of YAML or JSON.
//!
//! kubectl's YAML parser descends from libyaml, and so does this one. A parser of YAML 1.2 would
//! disagree with it on tabs, comments and much else.

use std::{
    io::Read,
    panic::{AssertUnwindSafe, catch_unwind},
};

use libyaml_safer::{Event, EventData, MappingStyle, Parser, ScalarStyle, SequenceStyle};
use serde_json::{Value, value::RawValue};

use super::{
    Document, Error, Span,
    builder::{self, AliasBudget, Builder, Container},
    scalar,
};
use crate::syntax::json::{Node, Tree, Type};

/// The YAML document in one part of a file, unless it is empty.
pub fn yaml(text: &str, chunk: Span, budget: &mut AliasBudget) -> Result<Option<Document>, Error> {
    // Files that were joined keep their byte order marks.
    let source = text[chunk.clone()].trim_start_matches('\u{feff}');
    let base = chunk.end - source.len();
    let error_at = |at: usize, message: &str| {
        let at = source.floor_char_boundary(at);
        // Text that is pasted from a web page has these, and they look like any space.
        let is_pasted = source[..at].contains('\u{a0}');
        let hint = if is_pasted { "; a no-break space (U+00A0) comes before this" } else { "" };
        Error { at: base + at, message: format!("{message}{hint}") }
    };
    // The parser takes the end of a document for an error if nothing has come before it.
    let is_blank = |line: &str| {
        matches!(line.split('#').next().unwrap_or_default().trim_matches(' '), "" | "...")
    };
    if source.split(['\n', '\r']).all(is_blank) {
        return Ok(None);
    }
    if let Some(at) = source.find(is_refused) {
        return Err(error_at(at, "YAML does not allow this control character"));
    }
    let mut parser = Parser::new();
    // kubectl ends the last line if the file does not.
    let line_end = if source.ends_with('\n') { "" } else { "\n" };
    parser.set_input(source.as_bytes().chain(line_end.as_bytes()));

    let mut reader = Reader { builder: Builder::new(budget), flow_depth: 0 };
    let mut has_ended = false;
    let mut at = 0;
    loop {
        // The parser panics on some malformed tags, where it should return an error.
        let event = catch_unwind(AssertUnwindSafe(|| parser.parse())).map_err(|_| {
            error_at(at, "this is not valid YAML; put a value that begins with ! in quotes")
        })?;
        if has_ended && !matches!(event, Ok(Event { data: EventData::StreamEnd, .. })) {
            return Err(error_at(
                at,
                "kubectl ignores what follows this; begin each document with a line ---",
            ));
        }
        let event = event.map_err(|error| {
            let at = error.problem_mark().map_or(at, |mark| mark.index as usize);
            error_at(
                at,
                [error.problem(), error.context().unwrap_or_default()].join(" ").trim_end(),
            )
        })?;
        at = source.len().min(event.start_mark.index as usize);
        let span = base + at..base + source.len().min(event.end_mark.index as usize);
        match event.data {
            EventData::StreamEnd => return Ok(reader.builder.finish(base..chunk.end)),
            EventData::DocumentEnd { .. } => has_ended = true,
            EventData::Scalar { style: ScalarStyle::DoubleQuoted, .. }
                if let Some(offset) = find_escaped_slash(&text[span.clone()]) =>
            {
                return Err(error_at(at + offset, r"kubectl takes no escape \/ in YAML; write /"));
            }
            data => reader.read(data, span).map_err(|message| error_at(at, message))?,
        }
    }
}

/// The parser refuses these too, but does not say where they are.
fn is_refused(character: char) -> bool {
    (character.is_control() && !"\t\n\r\u{85}".contains(character))
        || "\u{fffe}\u{ffff}".contains(character)
}

/// libyaml has allowed this escape since kubectl's parser branched off.
fn find_escaped_slash(quoted: &str) -> Option<usize> {
    let mut is_escaped = false;
    let slash = quoted.bytes().position(|byte| {
        let is_found = is_escaped && byte == b'/';
        is_escaped = !is_escaped && byte == b'\\';
        is_found
    });
    slash.map(|at| at - 1)
}

struct Reader<'b> {
    builder: Builder<'b>,
    /// How many `[` and `{` are open.
    flow_depth: usize,
}

impl Reader<'_> {
    fn read(&mut self, event: EventData, span: Span) -> Result<(), builder::Error> {
        match event {
            EventData::SequenceStart { anchor, style, .. } => {
                self.flow_depth += usize::from(style == SequenceStyle::Flow);
                self.builder.begin(Container::List, anchor, span.start)
            }
            EventData::MappingStart { anchor, style, .. } => {
                self.flow_depth += usize::from(style == MappingStyle::Flow);
                self.builder.begin(Container::Map, anchor, span.start)
            }
            EventData::SequenceEnd | EventData::MappingEnd => {
                self.flow_depth = self.flow_depth.saturating_sub(1);
                self.builder.end()
            }
            EventData::Alias { anchor } => self.builder.alias(&anchor, span.start),
            EventData::Scalar { value, style, anchor, tag, .. } => {
                let is_plain = style == ScalarStyle::Plain;
                // libyaml has allowed this since kubectl's parser branched off.
                if is_plain && self.flow_depth > 0 && value.contains('?') {
                    return Err(
                        "kubectl takes no ? in an unquoted value inside [ ] or { }; put it in quotes",
                    );
                }
                if is_plain && value == "<<" && tag.is_none() {
                    return self.builder.merge_sign(span);
                }
                // Such a span includes the tag, the anchor or a comment, which may be a secret.
                let is_block = matches!(style, ScalarStyle::Literal | ScalarStyle::Folded);
                let is_simple = anchor.is_none() && tag.is_none() && !is_block;
                let value = match &tag {
                    Some(tag) => scalar::tagged(&value, tag)?,
                    None if is_plain => scalar::unquoted(&value)?,
                    None => value.into(),
                };
                self.builder.scalar(
                    &value,
                    anchor,
                    if is_simple { span } else { span.start..span.start },
                )
            }
            _ => Ok(()),
        }
    }
}

/// The JSON value in one part of a file, which is known to be well formed.
pub fn json(text: &str, span: Span, budget: &mut AliasBudget) -> Result<Option<Document>, Error> {
    let source = text[span.clone()].trim_start();
    let base = span.end - source.len();
    let value: &RawValue = serde_json::from_str(source)
        .map_err(|_| Error { at: base, message: "this is not valid JSON".into() })?;
    let mut builder = Builder::new(budget);
    add_json(&mut builder, Tree::new(value).root(), base)?;
    Ok(builder.finish(base..span.end))
}

/// The builder's limit on depth ends the recursion.
fn add_json(builder: &mut Builder<'_>, node: Node<'_>, base: usize) -> Result<(), Error> {
    let span = base + node.span().start..base + node.span().end;
    let at = span.start;
    let error = |message: &str| Error { at, message: message.into() };
    let value = match node.kind() {
        kind @ (Type::List | Type::Object) => {
            let container = if kind == Type::List { Container::List } else { Container::Map };
            builder.begin(container, None, at).map_err(error)?;
            node.items().try_for_each(|item| add_json(builder, item, base))?;
            return builder.end().map_err(error);
        }
        Type::String => Value::from(
            node.text().ok_or_else(|| error("an escape in this string is not valid Unicode"))?,
        ),
        _ => scalar::unquoted(node.json()).map_err(error)?,
    };
    builder.scalar(&value, None, span).map_err(error)
}
