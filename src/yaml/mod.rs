//! Reading manifests as kubectl does.
//!
//! Like kubectl, this turns each document into JSON. It also remembers where each value was
//! written.

mod builder;
pub mod files;
mod parse;
mod scalar;

use std::ops::Range;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use self::builder::AliasBudget;
use crate::syntax::json::Tree;

/// Bytes of a file's text.
pub type Span = Range<usize>;

/// Why a document cannot be read. The message never quotes the document.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The offset in the file's text.
    pub at: usize,
    pub message: String,
}

/// One document of a file. It nests at most 100 deep, and no object repeats a key.
pub struct Document {
    pub span: Span,
    pub json: Box<RawValue>,
    /// In the order of both the JSON and the file.
    origins: Vec<Origin>,
}

/// Where a key or a value of the JSON was written. 32 bits are enough for the largest file.
#[derive(Clone, Copy)]
struct Origin {
    in_json: u32,
    /// Only a simple scalar has a length. Anything else has `end` equal to `start`.
    start: u32,
    end: u32,
}

impl Origin {
    fn span(&self) -> Span {
        self.start as usize..self.end as usize
    }
}

impl Document {
    /// Where a key or a value was written, given its text within [`Self::json`]. What came from an
    /// alias or a merge is placed there.
    pub fn origin_of(&self, json: &str) -> Span {
        let offset = json.as_ptr().addr().wrapping_sub(self.json.get().as_ptr().addr());
        let before = self.origins.partition_point(|origin| origin.in_json as usize <= offset);
        self.origins[..before].last().map_or(self.span.clone(), Origin::span)
    }

    /// The simple scalars, keys included, that overlap a part of the file.
    pub fn scalars_in(&self, part: Span) -> impl Iterator<Item = Span> {
        let first = self.origins.partition_point(|origin| origin.end as usize <= part.start);
        let spans = self.origins[first..].iter().map(Origin::span);
        spans.take_while(move |span| span.start < part.end).filter(|span| !span.is_empty())
    }
}

/// A file's text. Like kubectl, this takes UTF-8, or UTF-16 with a byte order mark.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// The documents that are not empty. Each is read by itself, so a broken one hides no other.
pub fn documents(text: &str) -> Vec<Result<Document, Error>> {
    let mut budget = AliasBudget::for_file(text);
    match json_values(text) {
        Some(values) => values
            .into_iter()
            .filter_map(|span| parse::json(text, span, &mut budget).transpose())
            .collect(),
        None => {
            let parse = |chunk: Result<Span, Error>| parse::yaml(text, chunk?, &mut budget);
            yaml_chunks(text).into_iter().map(parse).filter_map(Result::transpose).collect()
        }
    }
}

/// The JSON of a document, or of a part of one, as YAML.
pub fn to_yaml(json: &RawValue) -> String {
    serde_saphyr::to_string(&Tree::new(json).root()).unwrap_or_else(|_| format!("{json}\n"))
}

/// The values of a file that is JSON. They may follow each other with no separator.
fn json_values(text: &str) -> Option<Vec<Span>> {
    text.trim_start().strip_prefix('{')?;
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut spans = Vec::new();
    let mut start = 0;
    while let Some(value) = values.next() {
        value.ok()?;
        spans.push(start..values.byte_offset());
        start = values.byte_offset();
    }
    Some(spans)
}

/// kubectl cuts a file at each line that begins with `---`, before any parser sees it.
fn yaml_chunks(text: &str) -> Vec<Result<Span, Error>> {
    let mut chunks = Vec::new();
    let mut start = 0;
    let mut at = 0;
    for line in text.split_inclusive('\n') {
        if let Some(rest) = line.strip_prefix("---").map(str::trim) {
            chunks.extend((start < at).then_some(Ok(start..at)));
            if !rest.is_empty() && !rest.starts_with('#') {
                chunks.push(Err(Error {
                    at,
                    message: "kubectl takes only a comment after ---".into(),
                }));
            }
            start = at + line.len();
        }
        at += line.len();
    }
    chunks.push(Ok(start..text.len()));
    chunks
}
