//! Free-form JSON of any depth.
//!
//! The API server stores values nested thousands deep, far past what `serde_json::Value` reads, and
//! a `Value` can take eighty times the memory of its text. A [`Tree`] is an index into JSON that is
//! known to be well formed. It takes eight bytes for each list or object, and no stack.

mod compare;

use std::{borrow::Cow, collections::BTreeSet, iter, mem, ops::Range};

use serde::{Serialize, Serializer, ser::Error as _};
use serde_json::{Value, value::RawValue};

pub use self::compare::same;
use super::path::{Step, is_unsafe};

/// Indented JSON for a terminal or a CI job's log. CI services obey `##[command]` anywhere in a line,
/// and terminals obey the control characters that JSON leaves bare. Both can only be inside a string.
pub fn printable(value: &impl Serialize) -> serde_json::Result<String> {
    let mut json = serde_json::to_string_pretty(value)?.replace("##", r"#\u0023");
    let bare: BTreeSet<_> = json.chars().filter(|&c| c != '\n' && is_unsafe(c)).collect();
    for character in bare {
        json = json.replace(character, &format!(r"\u{:04x}", u32::from(character)));
    }
    Ok(json)
}

/// The six types of JSON value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Null,
    Boolean,
    Number,
    String,
    List,
    Object,
}

impl Type {
    /// The type of a well-formed value, which its first byte gives.
    pub fn of(json: &str) -> Self {
        match json.bytes().next() {
            Some(b'{') => Self::Object,
            Some(b'[') => Self::List,
            Some(b'"') => Self::String,
            Some(b't' | b'f') => Self::Boolean,
            Some(b'n') | None => Self::Null,
            Some(_) => Self::Number,
        }
    }

    /// The type in a sentence.
    pub fn described(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Number => "a number",
            Self::String => "a string",
            Self::List => "a list",
            Self::Object => "an object",
        }
    }
}

/// How deep Go, and so the API server, lets JSON nest.
pub const MAX_DEPTH: usize = 10_000;

/// An index of a JSON text's lists and objects.
pub struct Tree<'a> {
    text: &'a str,
    /// In the order in which they begin.
    containers: Vec<Container>,
    depth: usize,
    size: usize,
}

/// A list or an object. 32 bits are plenty: every reader limits its input to far less than 4 GiB.
struct Container {
    /// The offset after its closing bracket.
    end: u32,
    /// The first container that is not inside this one.
    next: u32,
}

/// A place between two tokens.
#[derive(Clone, Copy)]
struct Cursor {
    offset: u32,
    /// The first container that begins at or after the offset.
    container: u32,
}

fn is_separator(byte: u8) -> bool {
    matches!(byte, b',' | b':' | b' ' | b'\t' | b'\r' | b'\n')
}

/// The offset after the string, number or word that begins at `start`.
fn end_of_scalar(bytes: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    if bytes[start] != b'"' {
        let continues = |&&byte: &&u8| !is_separator(byte) && byte != b']' && byte != b'}';
        return at + bytes[at..].iter().take_while(continues).count();
    }
    while let Some(&byte) = bytes.get(at).filter(|&&byte| byte != b'"') {
        at += if byte == b'\\' { 2 } else { 1 };
    }
    at + 1
}

impl<'a> Tree<'a> {
    /// Indexes the value.
    pub fn new(raw: &'a RawValue) -> Self {
        let bytes = raw.get().as_bytes();
        let mut tree = Self { text: raw.get(), containers: Vec::new(), depth: 0, size: 0 };
        // While a container is open, its `next` holds the container around it.
        let mut innermost = 0;
        let mut depth = 0;
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            match byte {
                b'{' | b'[' => {
                    tree.containers.push(Container { end: 0, next: innermost });
                    innermost = tree.containers.len() as u32 - 1;
                    depth += 1;
                    tree.depth = tree.depth.max(depth);
                    tree.size += 1;
                    at += 1;
                }
                b'}' | b']' => {
                    at += 1;
                    depth -= 1;
                    let closed = Container { end: at as u32, next: tree.containers.len() as u32 };
                    innermost = mem::replace(&mut tree.containers[innermost as usize], closed).next;
                }
                _ if is_separator(byte) => at += 1,
                _ => {
                    tree.size += 1;
                    at = end_of_scalar(bytes, at);
                }
            }
        }
        tree
    }

    /// The whole value.
    pub fn root(&self) -> Node<'_> {
        Node { tree: self, start: Cursor { offset: 0, container: 0 }, end: self.text.len() as u32 }
    }

    /// How deep lists and objects nest.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// How many keys and values there are.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Every value that is no list or object, in the order of the text.
    pub fn scalars(&self) -> impl Iterator<Item = Node<'_>> {
        let bytes = self.text.as_bytes();
        let mut at = 0;
        iter::from_fn(move || {
            loop {
                at += bytes[at..]
                    .iter()
                    .position(|byte| !is_separator(*byte) && !b"[]{}".contains(byte))?;
                let start = Cursor { offset: at as u32, container: 0 };
                at = end_of_scalar(bytes, at);
                let is_key = bytes[at..].trim_ascii_start().starts_with(b":");
                if !is_key {
                    return Some(Node { tree: self, start, end: at as u32 });
                }
            }
        })
    }

    /// The next key or value, which the cursor moves past. `None` at a closing bracket.
    fn next(&self, cursor: &mut Cursor) -> Option<Node<'_>> {
        let bytes = self.text.as_bytes();
        while is_separator(*bytes.get(cursor.offset as usize)?) {
            cursor.offset += 1;
        }
        let start = *cursor;
        match bytes[start.offset as usize] {
            b'}' | b']' => return None,
            b'{' | b'[' => {
                let container = &self.containers[start.container as usize];
                *cursor = Cursor { offset: container.end, container: container.next };
            }
            _ => cursor.offset = end_of_scalar(bytes, start.offset as usize) as u32,
        }
        Some(Node { tree: self, start, end: cursor.offset })
    }

    /// The key and the value of the object's member at a cursor.
    fn member_at(&self, mut cursor: Cursor) -> Option<(Cow<'_, str>, Node<'_>)> {
        Some((self.next(&mut cursor)?.as_key(), self.next(&mut cursor)?))
    }
}

/// One key or value in a [`Tree`].
#[derive(Clone, Copy)]
pub struct Node<'t> {
    tree: &'t Tree<'t>,
    start: Cursor,
    end: u32,
}

impl<'t> Node<'t> {
    /// Where the value is in the tree's text.
    pub fn span(self) -> Range<usize> {
        self.start.offset as usize..self.end as usize
    }

    /// The value as it was written.
    pub fn json(self) -> &'t str {
        &self.tree.text[self.span()]
    }

    /// The value's type.
    pub fn kind(self) -> Type {
        Type::of(self.json())
    }

    /// A string's text, with escapes resolved.
    pub fn text(self) -> Option<Cow<'t, str>> {
        let inner = self.json().strip_prefix('"')?.strip_suffix('"')?;
        if inner.contains('\\') {
            serde_json::from_str(self.json()).ok().map(Cow::Owned)
        } else {
            Some(Cow::Borrowed(inner))
        }
    }

    /// A key's text or, if that is not valid Unicode, its JSON.
    fn as_key(self) -> Cow<'t, str> {
        self.text().unwrap_or(Cow::Borrowed(self.json()))
    }

    /// The place just inside a list's or an object's opening bracket.
    fn inside(self) -> Option<Cursor> {
        let inside = Cursor { offset: self.start.offset + 1, container: self.start.container + 1 };
        matches!(self.kind(), Type::List | Type::Object).then_some(inside)
    }

    /// A list's items. An object yields keys and values in turn.
    pub fn items(self) -> impl Iterator<Item = Node<'t>> {
        let mut cursor = self.inside();
        iter::from_fn(move || self.tree.next(cursor.as_mut()?))
    }

    /// An object's keys and values. Any other value has none.
    pub fn entries(self) -> impl Iterator<Item = (Node<'t>, Node<'t>)> {
        let mut items = (self.kind() == Type::Object).then(|| self.items()).into_iter().flatten();
        iter::from_fn(move || Some((items.next()?, items.next()?)))
    }

    /// An object's keys and values, in the order of what `name` gives for each key. Of two equal keys,
    /// only the last. This takes eight bytes for each, however large they are.
    pub fn sorted_entries(
        self,
        name: fn(Node<'t>) -> Cow<'t, str>,
    ) -> impl Iterator<Item = (Node<'t>, Node<'t>)> {
        let entry = move |mut cursor: Cursor| {
            Some((self.tree.next(&mut cursor)?, self.tree.next(&mut cursor)?))
        };
        let key = |cursor: &Cursor| self.tree.next(&mut { *cursor }).map(name);
        let mut keys: Vec<_> = self.entries().map(|(key, _)| key.start).collect();
        keys.sort_unstable_by(|a, b| key(a).cmp(&key(b)).then(b.offset.cmp(&a.offset)));
        keys.dedup_by(|a, b| key(a) == key(b));
        keys.into_iter().filter_map(entry)
    }

    /// [`Self::entries`], with the text of each key.
    pub fn members(self) -> impl Iterator<Item = (Cow<'t, str>, Node<'t>)> {
        self.entries().map(|(key, value)| (key.as_key(), value))
    }

    /// The value under a key.
    pub fn get(self, wanted: &str) -> Option<Node<'t>> {
        self.members().find_map(|(key, value)| (key == wanted).then_some(value))
    }

    /// An object's members or a list's items, each with the step that leads to it.
    pub fn children(self) -> impl Iterator<Item = (Step, Node<'t>)> {
        let items = self.items().take_while(move |_| self.kind() == Type::List).enumerate();
        let members = self.members().map(|(key, value)| (Step::Key(key.into_owned()), value));
        members.chain(items.map(|(index, item)| (Step::Index(index), item)))
    }
}

/// This recurses, so it is only for values whose depth has been limited.
impl Serialize for Node<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.kind() {
            Type::Object => serializer.collect_map(self.members().collect::<Vec<_>>()),
            Type::List => serializer.collect_seq(self.items().collect::<Vec<_>>()),
            _ => {
                let scalar: Value = serde_json::from_str(self.json()).map_err(S::Error::custom)?;
                scalar.serialize(serializer)
            }
        }
    }
}
