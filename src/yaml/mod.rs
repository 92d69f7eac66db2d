//! Reading manifests as kubectl does, and remembering where each value was written.

pub mod files;
mod parse;
mod scalar;

use std::{ops::Range, rc::Rc};

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::syntax::path::{Path, Step};

/// Bytes of a file's text.
pub type Span = Range<usize>;

/// Why a document cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub at: usize,
    pub message: String,
}

/// A value and its place. An alias shares the node of its anchor.
#[derive(Debug)]
pub struct Node {
    pub span: Span,
    pub content: Content,
    /// Its rough size and its depth, with aliases written out.
    weight: usize,
    depth: usize,
}

/// What a node holds.
#[derive(Debug)]
pub enum Content {
    Scalar(Value),
    List(Vec<Rc<Node>>),
    /// In the order written. Of two members with one key, the later counts.
    Map(Vec<Member>),
}

/// One entry of a map.
#[derive(Clone, Debug)]
pub struct Member {
    pub key: String,
    pub key_span: Span,
    pub value: Rc<Node>,
}

/// One document of a file.
pub struct Document {
    pub span: Span,
    pub root: Rc<Node>,
    /// Every key and scalar, in the order written.
    pub words: Vec<Span>,
}

/// A file's text. Like kubectl, this takes UTF-8, or UTF-16 with a byte order mark.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// The documents that are not empty. Each is read by itself, so a broken one hides no other.
pub fn documents(text: &str) -> impl Iterator<Item = Result<Document, Error>> {
    let mut budget = parse::Budget::for_file(text);
    json_values(text).unwrap_or_else(|| yaml_chunks(text)).into_iter().flat_map(move |chunk| {
        match chunk {
            Ok(span) => parse::parse(text, span, &mut budget),
            Err(error) => vec![Err(error)],
        }
    })
}

/// A value as a YAML document.
pub fn to_yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap_or_else(|_| format!("{value}\n"))
}

/// JSON is YAML too, except that its values may follow each other with no separator.
fn json_values(text: &str) -> Option<Vec<Result<Span, Error>>> {
    text.trim_start().strip_prefix('{')?;
    let (mut values, mut spans) =
        (serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>(), Vec::new());
    loop {
        let start = values.byte_offset();
        match values.next() {
            Some(value) => spans.push(value.ok().map(|_| Ok(start..values.byte_offset()))?),
            None => return Some(spans),
        }
    }
}

/// kubectl cuts a file at each line that begins with `---`, before any parser sees it.
fn yaml_chunks(text: &str) -> Vec<Result<Span, Error>> {
    let (mut chunks, mut start, mut at) = (Vec::new(), 0, 0);
    for line in text.split_inclusive('\n') {
        if let Some(rest) = line.strip_prefix("---").map(str::trim) {
            chunks.push(Ok(start..at));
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

impl Node {
    /// The value as JSON.
    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(|item| item.to_json()).collect(),
            Content::Map(members) => {
                members.iter().map(|member| (&*member.key, member.value.to_json())).collect()
            }
        }
    }

    /// A list's items. Any other value has none.
    pub fn items(&self) -> &[Rc<Node>] {
        if let Content::List(items) = &self.content { items } else { &[] }
    }

    /// A map's members. Any other value has none.
    pub fn members(&self) -> &[Member] {
        if let Content::Map(members) = &self.content { members } else { &[] }
    }

    /// The member with this key.
    pub fn member(&self, key: &str) -> Option<&Member> {
        self.members().iter().rfind(|member| member.key == key)
    }

    /// The string under this key.
    pub fn text(&self, key: &str) -> Option<&str> {
        if let Content::Scalar(value) = &self.member(key)?.value.content {
            value.as_str()
        } else {
            None
        }
    }

    /// Where to point for a path: at its scalar, else at its key, else at the nearest thing that
    /// is written.
    pub fn locate(&self, path: &Path, prefer_key: bool) -> Span {
        let (mut node, mut span) =
            (self, self.member("kind").map_or(&self.span, |kind| &kind.value.span));
        for step in &path.0 {
            let next = match step {
                Step::Key(key) => node.member(key).map(|member| (&*member.value, &member.key_span)),
                Step::Index(index) => node.items().get(*index).map(|item| (&**item, &item.span)),
            };
            let Some(next) = next else { return span.clone() };
            (node, span) = next;
        }
        let is_word = matches!(&node.content, Content::Scalar(value) if !value.is_null());
        if is_word && !prefer_key { node.span.clone() } else { span.clone() }
    }
}
