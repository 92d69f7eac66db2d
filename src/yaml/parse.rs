//! From the YAML parser's events to nodes.

use std::{collections::HashMap, rc::Rc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, Tag};

use super::{Content, Document, Error, Member, Node, Span, scalar};

const MAX_DEPTH: usize = 100;

/// How much a file's aliases may still add to it, in bytes.
pub struct Budget(usize);

impl Budget {
    pub fn for_file(text: &str) -> Self {
        Self((8 << 20) + 8 * text.len())
    }
}

/// The documents in one part of a file, up to the first error.
pub fn parse(text: &str, chunk: Span, budget: &mut Budget) -> Vec<Result<Document, Error>> {
    // Files that were joined keep their byte order marks.
    let source = text[chunk.clone()].trim_start_matches('\u{feff}');
    let base = chunk.end - source.len();
    let mut options = Options::default();
    options.emit_comments = false;
    options.block_scalar_indent_at_least_one = true;
    let mut builder =
        Builder { budget, open: Vec::new(), anchors: HashMap::new(), words: Vec::new() };
    let mut documents = Vec::new();
    for event in Parser::new_from_str_with_options(source, options) {
        let event = event.map_err(|error| {
            let at = error.marker().byte_offset().unwrap_or(0);
            // Text that is pasted from a web page has these, and they look like any space.
            let pasted = source.get(..at).is_some_and(|before| before.contains('\u{a0}'));
            let hint = if pasted { "; a no-break space (U+00A0) comes before this" } else { "" };
            Error { at: base + at, message: format!("{}{hint}", error.info()) }
        });
        let root = event.and_then(|(event, span)| {
            let span = span.byte_range().unwrap_or_default();
            let span = base + span.start..base + span.end;
            builder
                .feed(event, span.clone())
                .map_err(|message| Error { at: span.start, message: message.into() })
        });
        match root {
            Ok(Some(root)) if !matches!(root.content, Content::Scalar(Value::Null)) => {
                documents.push(Ok(Document {
                    span: base..chunk.end,
                    root,
                    words: std::mem::take(&mut builder.words),
                }));
            }
            Ok(_) => {}
            Err(error) => {
                documents.push(Err(error));
                break;
            }
        }
    }
    documents
}

struct Builder<'b> {
    budget: &'b mut Budget,
    open: Vec<Open>,
    anchors: HashMap<usize, Rc<Node>>,
    words: Vec<Span>,
}

/// A list or map whose end has not come yet.
struct Open {
    node: Node,
    anchor: usize,
    /// A key that waits for its value, and whether it is a bare `<<`.
    key: Option<(String, Span, bool)>,
}

impl Builder<'_> {
    /// Takes one event, and returns a document's root when that is complete.
    fn feed(&mut self, event: Event<'_>, span: Span) -> Result<Option<Rc<Node>>, &'static str> {
        let mut merges = false;
        let (node, anchor) = match event {
            Event::SequenceStart { anchor_id, .. } => {
                return self.begin(Content::List(Vec::new()), anchor_id, span);
            }
            Event::MappingStart { anchor_id, .. } => {
                return self.begin(Content::Map(Vec::new()), anchor_id, span);
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Open { node, anchor, .. } = self.open.pop().ok_or("unbalanced brackets")?;
                (Rc::new(node), anchor)
            }
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                self.words.push(span.clone());
                merges = value == "<<" && matches!(style, ScalarStyle::Plain { .. });
                let content = Content::Scalar(typed(&value, style, tag.as_deref())?);
                (Rc::new(Node { span, content, weight: 8 + value.len(), depth: 0 }), anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let node =
                    self.anchors.get(&anchor_id).ok_or("an alias is inside its own anchor")?;
                self.budget.0 = self
                    .budget
                    .0
                    .checked_sub(node.weight)
                    .ok_or("aliases make this file too large")?;
                (node.clone(), 0)
            }
            _ => return Ok(None),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        if self.open.len() + node.depth > MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        match self.open.last_mut() {
            Some(parent) => parent.add(node, merges).map(|()| None),
            None => Ok(Some(node)),
        }
    }

    fn begin(
        &mut self,
        content: Content,
        anchor: usize,
        span: Span,
    ) -> Result<Option<Rc<Node>>, &'static str> {
        self.open.push(Open {
            node: Node { span, content, weight: 8, depth: 1 },
            anchor,
            key: None,
        });
        if self.open.len() > MAX_DEPTH { Err(TOO_DEEP) } else { Ok(None) }
    }
}

const TOO_DEEP: &str = "values nest more than 100 deep";

impl Open {
    fn add(&mut self, node: Rc<Node>, merges: bool) -> Result<(), &'static str> {
        self.node.weight += node.weight;
        self.node.depth = self.node.depth.max(node.depth + 1);
        match (&mut self.node.content, self.key.take()) {
            (Content::Map(_), None) => {
                let key = match &node.content {
                    Content::Scalar(Value::String(text)) => text.clone(),
                    Content::Scalar(other) if !other.is_null() => other.to_string(),
                    _ => {
                        return Err(
                            "a key must be a word; is this a template that was not rendered?",
                        );
                    }
                };
                self.key = Some((key, node.span.clone(), merges));
            }
            // A merge overrides the keys before it, and of several sources the first counts.
            (Content::Map(members), Some((_, _, true))) => {
                let sources = if let Content::List(sources) = &node.content {
                    &sources[..]
                } else {
                    std::slice::from_ref(&node)
                };
                for source in sources.iter().rev() {
                    let Content::Map(merged) = &source.content else {
                        return Err("<< takes a map or a list of maps");
                    };
                    members.extend(merged.iter().cloned());
                }
            }
            (Content::Map(members), Some((key, key_span, false))) => {
                members.push(Member { key, key_span, value: node })
            }
            (Content::List(items), _) => items.push(node),
            (Content::Scalar(_), _) => {}
        }
        Ok(())
    }
}

fn typed(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, &'static str> {
    let resolved =
        || scalar::resolve(text).ok_or("JSON cannot hold infinity or NaN; put the word in quotes");
    let fits = |check: fn(&Value) -> bool| {
        Some(resolved()?).filter(check).ok_or("the value does not fit its tag")
    };
    let name = tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:"));
    match name.as_ref().map(Option::as_deref) {
        None if matches!(style, ScalarStyle::Plain { .. }) => resolved(),
        Some(Some("int" | "float")) => fits(Value::is_number),
        Some(Some("bool")) => fits(Value::is_boolean),
        Some(Some("null")) => fits(Value::is_null),
        Some(Some("binary")) => {
            let bytes = BASE64_STANDARD
                .decode(text.replace(['\r', '\n'], ""))
                .map_err(|_| "the value is not base64")?;
            Ok(String::from_utf8_lossy(&bytes).into())
        }
        _ => Ok(text.into()),
    }
}
