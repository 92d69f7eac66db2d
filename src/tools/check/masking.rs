//! Source lines with their secrets masked.
//!
//! Reports end up in CI logs. A password can be anywhere: under a misspelled key, in a comment, or
//! read by YAML as a key, a tag or an anchor. So text is shown only if it is known to be harmless.

use serde_json::{Value, json};

use super::{inputs::Manifest, shape};
use crate::{
    api::schema,
    syntax::json::{Node, Type},
    yaml::{Document, Span},
};

pub const MASK: &str = "***";
/// How much of a long line is shown on each side.
const MARGIN: usize = 80;
/// Known fields whose text may still hold credentials.
const PRIVATE: [&str; 6] =
    ["url", "dashboardURL", "annotations", "stringValue", "value", "caBundle"];

/// What may be shown of one object's source.
pub struct Masking<'m> {
    text: &'m str,
    document: &'m Document,
    /// Where the harmless keys and values begin, in order.
    harmless: Vec<u32>,
}

impl<'m> Masking<'m> {
    pub fn new(text: &'m str, manifest: &'m Manifest, object: Node<'_>) -> Self {
        let mut masking = Self { text, document: &manifest.document, harmless: Vec::new() };
        // An object of no known kind still shows which one it claims to be.
        let claim =
            json!({"properties": {"apiVersion": {"type": "string"}, "kind": {"type": "string"}}});
        let schema =
            manifest.kind.as_ref().map_or(&claim, |kind| shape::schema(*kind, manifest.version));
        masking.find_harmless(object, schema);
        masking
    }

    fn find_harmless(&mut self, node: Node<'_>, schema: &Value) {
        match node.kind() {
            Type::List => node.items().for_each(|item| self.find_harmless(item, &schema["items"])),
            Type::Object => {
                for (key, value) in node.entries() {
                    if !self.may_be_a_value(key) {
                        self.allow(key);
                    }
                    let key = key.text().filter(|key| !PRIVATE.contains(&&**key));
                    let known = key.and_then(|key| schema::of_member(schema, &key));
                    self.find_harmless(value, known.unwrap_or(&Value::Null));
                }
            }
            _ if matches!(schema["type"].as_str(), None | Some("object" | "array")) => {}
            _ => self.allow(node),
        }
    }

    fn allow(&mut self, node: Node<'_>) {
        self.harmless.push(self.document.origin_of(node.json()).start as u32);
    }

    /// Whether a key may have been meant as a value, or holds one: `{pw:x}`, `{pw=x}` and the `b`
    /// of `{pw: a,b}` are all keys to YAML.
    pub fn may_be_a_value(&self, key: Node<'_>) -> bool {
        let span = self.document.origin_of(key.json());
        let lacks_colon = !span.is_empty() && !self.text[span.end..].trim_start().starts_with(':');
        lacks_colon || key.json().contains([':', '='])
    }

    /// The masked line that `target` begins in, and where `target` is in that.
    pub fn excerpt(&self, target: &Span) -> (String, Span) {
        let Span { start, end } = self.line_around(target.start);
        let mut line = String::new();
        let mut marked = None;
        let mut at = start;
        for scalar in self.document.scalars_in(start..end) {
            line += &mask_between_scalars(self.text.get(at..scalar.start).unwrap_or_default());
            let is_harmless = self.harmless.binary_search(&(scalar.start as u32)).is_ok();
            let shown = if is_harmless {
                &self.text[scalar.start.max(start)..scalar.end.min(end)]
            } else {
                MASK
            };
            if marked.is_none() && scalar.end > target.start {
                marked = Some(line.len()..line.len() + shown.len());
            }
            line += shown;
            at = scalar.end;
        }
        line += &mask_between_scalars(self.text.get(at..end).unwrap_or_default());
        line.truncate(line.trim_end().len());
        let whole_line = line.len() - line.trim_start().len()..line.len();
        let marked = marked.filter(|marked| marked.end <= line.len()).unwrap_or(whole_line);
        (line, marked)
    }

    /// The line that an offset is in, or a part of it if it is long.
    fn line_around(&self, at: usize) -> Span {
        let document = &self.document.span;
        let earliest =
            self.text.floor_char_boundary(at.saturating_sub(MARGIN)).max(document.start).min(at);
        let latest = self.text.floor_char_boundary(at + 2 * MARGIN).min(document.end).max(at);
        let start = self.text[earliest..at]
            .rfind(['\n', '\r'])
            .map_or(earliest, |found| earliest + found + 1);
        let end = self.text[at..latest].find(['\n', '\r']).map_or(latest, |found| at + found);
        start..end
    }
}

/// Keeps the punctuation at both ends. Anything else is a tag, an anchor, an alias, a member that a
/// later one overrides, or a comment.
fn mask_between_scalars(text: &str) -> String {
    let is_punctuation =
        |character: char| character.is_whitespace() || "-?:,[]{}".contains(character);
    let text = text.split('#').next().unwrap_or_default();
    let Some(first) = text.find(|character| !is_punctuation(character)) else {
        return text.to_owned();
    };
    [&text[..first], MASK, &text[text.trim_end_matches(is_punctuation).len()..]].concat()
}
