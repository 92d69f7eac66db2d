//! RawJson-form JSON of any depth.
//!
//! The API server stores values nested thousands deep, far past what `serde_json::Value` reads.
//! A [`Tree`] is a flat index into JSON that is known to be well formed. Building, comparing and
//! dropping one takes linear time and no stack.

use std::{borrow::Cow, iter, ops::Range};

use serde_json::value::RawValue;

use super::path::Step;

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

/// Every key and value of a JSON text, in the order written.
pub struct Tree<'a> {
    text: &'a str,
    entries: Vec<Entry>,
    depth: usize,
}

/// 32 bits are plenty: every reader limits its input to far less than 4 GiB.
struct Entry {
    start: u32,
    end: u32,
    /// The first entry that is not inside this one.
    next: u32,
}

impl<'a> Tree<'a> {
    /// Indexes the value.
    pub fn new(raw: &'a RawValue) -> Self {
        let (text, bytes) = (raw.get(), raw.get().as_bytes());
        let (mut entries, mut open) = (Vec::<Entry>::new(), Vec::new());
        let (mut at, mut depth) = (0, 0);
        while let Some(&byte) = bytes.get(at) {
            let start = at;
            at += 1;
            match byte {
                b',' | b':' | b' ' | b'\t' | b'\r' | b'\n' => continue,
                b'}' | b']' => {
                    let next = entries.len() as u32;
                    if let Some(entry) = open.pop().and_then(|index: usize| entries.get_mut(index))
                    {
                        (entry.end, entry.next) = (at as u32, next);
                    }
                    continue;
                }
                b'{' | b'[' => {
                    open.push(entries.len());
                    depth = depth.max(open.len());
                }
                b'"' => {
                    while let Some(&byte) = bytes.get(at).filter(|&&byte| byte != b'"') {
                        at += if byte == b'\\' { 2 } else { 1 };
                    }
                    at += 1;
                }
                _ => at += bytes[at..].iter().take_while(|b| !b",]} \t\r\n".contains(b)).count(),
            }
            let next = entries.len() as u32 + 1;
            entries.push(Entry { start: start as u32, end: at as u32, next });
        }
        Self { text, entries, depth }
    }

    /// The whole value.
    pub fn root(&self) -> Node<'_> {
        Node { tree: self, index: 0 }
    }

    /// How deep lists and objects nest.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// How many keys and values there are.
    pub fn size(&self) -> usize {
        self.entries.len()
    }
}

/// One value in a [`Tree`].
#[derive(Clone, Copy)]
pub struct Node<'t> {
    tree: &'t Tree<'t>,
    index: usize,
}

impl<'t> Node<'t> {
    /// Where the value is in the tree's text.
    pub fn span(self) -> Range<usize> {
        let entry = &self.tree.entries[self.index];
        entry.start as usize..entry.end as usize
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

    /// A list's items. An object yields keys and values in turn.
    pub fn items(self) -> impl Iterator<Item = Node<'t>> {
        let (tree, mut index) = (self.tree, self.index + 1);
        let end = tree.entries[self.index].next as usize;
        iter::from_fn(move || {
            let item = (index < end).then_some(Node { tree, index })?;
            index = tree.entries[index].next as usize;
            Some(item)
        })
    }

    /// An object's members. Any other value has none.
    pub fn members(self) -> impl Iterator<Item = (Cow<'t, str>, Node<'t>)> {
        let mut items = (self.kind() == Type::Object).then(|| self.items()).into_iter().flatten();
        iter::from_fn(move || {
            let key = items.next()?;
            Some((key.text().unwrap_or(Cow::Borrowed(key.json())), items.next()?))
        })
    }

    /// An object's members or a list's items, each with the step that leads to it.
    pub fn children(self) -> impl Iterator<Item = (Step, Node<'t>)> {
        let items = self.items().take_while(move |_| self.kind() == Type::List).enumerate();
        let members = self.members().map(|(key, value)| (Step::Key(key.into_owned()), value));
        members.chain(items.map(|(index, item)| (Step::Index(index), item)))
    }

    /// Whether the two mean the same, however they are spaced, ordered or escaped.
    pub fn same(self, other: Node<'_>) -> bool {
        self.json() == other.json() || compare(self, other, Mode::Same)
    }

    /// Whether `newer` has all of this value and at most adds keys to it, at any depth. Numbers
    /// compare as 64-bit floats, since Go rounds them so when it merges defaults.
    pub fn is_kept_by(self, newer: Node<'_>) -> bool {
        compare(self, newer, Mode::Kept)
    }
}

/// [`Node::same`] for values that are not indexed yet.
pub fn same(a: &RawValue, b: &RawValue) -> bool {
    a.get() == b.get() || Tree::new(a).root().same(Tree::new(b).root())
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Same,
    Kept,
}

fn compare(a: Node<'_>, b: Node<'_>, mode: Mode) -> bool {
    let mut pending = vec![(a, b)];
    while let Some((a, b)) = pending.pop() {
        let agree = match (a.kind(), b.kind()) {
            (Type::Object, Type::Object) => {
                let mut theirs: Vec<_> = b.members().collect();
                theirs.sort_by(|x, y| x.0.cmp(&y.0));
                (mode == Mode::Kept || a.members().count() == theirs.len())
                    && a.members().all(|(key, ours)| {
                        let found = theirs.binary_search_by(|(theirs, _)| theirs.cmp(&key));
                        found.map(|at| pending.push((ours, theirs[at].1))).is_ok()
                    })
            }
            (Type::List, Type::List) => {
                pending.extend(a.items().zip(b.items()));
                a.items().count() == b.items().count()
            }
            (Type::String, Type::String) => {
                a.json() == b.json() || a.text().is_some_and(|text| Some(text) == b.text())
            }
            (Type::Number, Type::Number) => same_number(a.json(), b.json(), mode),
            (ours, theirs) => ours == theirs && a.json() == b.json(),
        };
        if !agree {
            return false;
        }
    }
    true
}

fn same_number(a: &str, b: &str, mode: Mode) -> bool {
    match (a.parse::<i64>(), b.parse::<i64>()) {
        (Ok(a), Ok(b)) if mode == Mode::Same => a == b,
        _ => a.parse::<f64>() == b.parse::<f64>(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(a: &str, b: &str) -> (bool, bool) {
        let [a, b] = [a, b].map(|text| Tree::new(serde_json::from_str(text).unwrap()));
        (a.root().same(b.root()), a.root().is_kept_by(b.root()))
    }

    #[test]
    fn spelling_is_no_difference() {
        let (a, b) =
            (r#"{"a":[1,"<\""],"b":null}"#, r#"{ "b": null, "\u0061": [1.0, "\u003c\""] }"#);
        assert_eq!(judge(a, b), (true, true));
    }

    #[test]
    fn only_added_keys_and_rounding_keep_a_value() {
        assert_eq!(judge(r#"{"a":{"b":1}}"#, r#"{"a":{"b":1,"c":2},"d":3}"#), (false, true));
        assert_eq!(judge("9007199254740993", "9007199254740992"), (false, true));
        for newer in [r#"{"a":[1,2]}"#, r#"{"a":[2]}"#, r#"{"b":[1]}"#, r#"{"a":null}"#, "[]"] {
            assert_eq!(judge(r#"{"a":[1]}"#, newer), (false, false), "{newer}");
        }
    }

    #[test]
    fn depth_costs_no_stack() {
        let nested = |core| format!("{}{core}{}", r#"{"a":"#.repeat(200_000), "}".repeat(200_000));
        assert_eq!(judge(&nested("{}"), &nested(r#"{"b":1}"#)), (false, true));
    }
}
