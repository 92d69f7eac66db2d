//! From a parser's events to JSON, with aliases, merges and repeated keys resolved.

use std::{collections::HashMap, mem};

use serde_json::{Value, value::RawValue};

use super::{Document, Origin, Span};
use crate::syntax::{
    digest,
    json::{Node, Tree, Type},
};

const MAX_DEPTH: usize = 100;
const TOO_DEEP: &str = "values nest more than 100 deep";
const NOT_A_KEY: &str = "a key must be a word; is this a template that was not rendered?";

/// Why an event cannot be used.
pub type Error = &'static str;

/// How many bytes of JSON a file's anchors and aliases may still add to it.
pub struct AliasBudget(usize);

impl AliasBudget {
    pub fn for_file(text: &str) -> Self {
        Self((8 << 20) + 8 * text.len())
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Error> {
        self.0 = self.0.checked_sub(bytes).ok_or("aliases make this file too large")?;
        Ok(())
    }
}

/// The two kinds of value that hold others.
#[derive(Clone, Copy, PartialEq)]
pub enum Container {
    List,
    Map,
}

/// Builds one document.
pub struct Builder<'b> {
    budget: &'b mut AliasBudget,
    /// Every value in an open container is followed by a comma.
    json: String,
    origins: Vec<Origin>,
    open: Vec<Open>,
    /// The JSON of each anchored value and its depth, or `None` while it is still open.
    anchors: HashMap<String, Option<(String, usize)>>,
}

/// A position in what has been built so far.
#[derive(Clone, Copy)]
struct Mark {
    json: u32,
    origins: u32,
}

/// A list or a map whose end has not come yet.
struct Open {
    container: Container,
    start: Mark,
    anchor: Option<String>,
    /// How deep the values in it nest.
    depth: usize,
    /// The hash of each key, and where its member begins.
    members: Vec<(u64, Mark)>,
    expects: Expects,
}

#[derive(Clone, Copy, PartialEq)]
enum Expects {
    Key,
    Value,
    /// The value of the key `<<`.
    MapsToMerge,
}

impl<'b> Builder<'b> {
    pub fn new(budget: &'b mut AliasBudget) -> Self {
        Self {
            budget,
            json: String::new(),
            origins: Vec::new(),
            open: Vec::new(),
            anchors: HashMap::new(),
        }
    }

    /// The document, unless it is empty.
    pub fn finish(mut self, span: Span) -> Option<Document> {
        self.origins.shrink_to_fit();
        let json = RawValue::from_string(self.json).ok().filter(|json| json.get() != "null")?;
        Some(Document { span, json, origins: self.origins })
    }

    pub fn scalar(
        &mut self,
        value: &Value,
        anchor: Option<String>,
        span: Span,
    ) -> Result<(), Error> {
        let json = value.to_string();
        self.leaf(&json, 0, span)?;
        self.remember(anchor, json, 0)
    }

    /// An unquoted `<<`, which as a key merges other maps into this one.
    pub fn merge_sign(&mut self, span: Span) -> Result<(), Error> {
        match self.open.last_mut() {
            Some(map) if map.expects == Expects::Key => map.expects = Expects::MapsToMerge,
            _ => self.scalar(&"<<".into(), None, span)?,
        }
        Ok(())
    }

    pub fn alias(&mut self, anchor: &str, at: usize) -> Result<(), Error> {
        let known = self
            .anchors
            .get(anchor)
            .ok_or("an alias has no anchor; put a value that begins with * in quotes")?;
        let (json, depth) = known.clone().ok_or("an alias is inside its own anchor")?;
        self.budget.spend(json.len())?;
        self.leaf(&json, depth, at..at)
    }

    pub fn begin(
        &mut self,
        container: Container,
        anchor: Option<String>,
        at: usize,
    ) -> Result<(), Error> {
        if self.expects_key() {
            return Err(NOT_A_KEY);
        }
        if self.open.len() == MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        let (bracket, expects) = match container {
            Container::List => ("[", Expects::Value),
            Container::Map => ("{", Expects::Key),
        };
        self.anchors.extend(anchor.clone().map(|anchor| (anchor, None)));
        let start = self.append(bracket, at..at);
        self.open.push(Open { container, start, anchor, depth: 0, members: Vec::new(), expects });
        Ok(())
    }

    pub fn end(&mut self) -> Result<(), Error> {
        let Open { container, start, anchor, depth, members, .. } =
            self.open.pop().ok_or("unbalanced brackets")?;
        self.drop_overridden(&members);
        if self.json.ends_with(',') {
            self.json.pop();
        }
        self.json.push(if container == Container::List { ']' } else { '}' });
        if anchor.is_some() {
            self.remember(anchor, self.json[start.json as usize..].to_owned(), depth + 1)?;
        }
        self.end_value(start, depth + 1)
    }

    fn expects_key(&self) -> bool {
        self.open.last().is_some_and(|parent| parent.expects == Expects::Key)
    }

    fn remember(
        &mut self,
        anchor: Option<String>,
        json: String,
        depth: usize,
    ) -> Result<(), Error> {
        if let Some(anchor) = anchor {
            self.budget.spend(json.len())?;
            self.anchors.insert(anchor, Some((json, depth)));
        }
        Ok(())
    }

    fn mark(&self) -> Mark {
        Mark { json: self.json.len() as u32, origins: self.origins.len() as u32 }
    }

    fn append(&mut self, json: &str, span: Span) -> Mark {
        let mark = self.mark();
        self.origins.push(Origin {
            in_json: mark.json,
            start: span.start as u32,
            end: span.end as u32,
        });
        self.json += json;
        mark
    }

    /// Adds a key or a value whose JSON is complete.
    fn leaf(&mut self, json: &str, depth: usize, span: Span) -> Result<(), Error> {
        if !self.expects_key() {
            let start = self.append(json, span);
            return self.end_value(start, depth);
        }
        match Type::of(json) {
            Type::String => self.key(json, span),
            Type::Number | Type::Boolean => self.key(&format!("\"{json}\""), span),
            Type::Null | Type::List | Type::Object => return Err(NOT_A_KEY),
        }
        Ok(())
    }

    fn key(&mut self, json: &str, span: Span) {
        let start = self.append(json, span);
        self.json.push(':');
        if let Some(map) = self.open.last_mut() {
            map.members.push((digest(json), start));
            map.expects = Expects::Value;
        }
    }

    /// Adds the value that begins at `start` to its container.
    fn end_value(&mut self, start: Mark, depth: usize) -> Result<(), Error> {
        if self.open.len() + depth > MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        let Some(parent) = self.open.last_mut() else { return Ok(()) };
        parent.depth = parent.depth.max(depth);
        let next = if parent.container == Container::Map { Expects::Key } else { Expects::Value };
        if mem::replace(&mut parent.expects, next) == Expects::MapsToMerge {
            return self.merge(start);
        }
        self.json.push(',');
        Ok(())
    }

    /// Replaces the value at `start` by its members. They override the keys before them, and of
    /// several maps the first counts.
    fn merge(&mut self, start: Mark) -> Result<(), Error> {
        const NOT_MAPS: &str = "<< takes a map or a list of maps";
        let at = self.origins[start.origins as usize].start as usize;
        self.origins.truncate(start.origins as usize);
        let value = RawValue::from_string(self.json.split_off(start.json as usize))
            .map_err(|_| NOT_MAPS)?;
        let tree = Tree::new(&value);
        let root = tree.root();
        let maps: Vec<Node<'_>> =
            if root.kind() == Type::List { root.items().collect() } else { vec![root] };
        for map in maps.into_iter().rev() {
            if map.kind() != Type::Object {
                return Err(NOT_MAPS);
            }
            for (key, value) in map.entries() {
                self.budget.spend(size_of::<Origin>() + size_of::<(u64, Mark)>())?;
                self.key(key.json(), at..at);
                let start = self.mark();
                self.json += value.json();
                self.end_value(start, 0)?;
            }
        }
        Ok(())
    }

    /// Of a map's members with the same key, keeps only the last.
    fn drop_overridden(&mut self, members: &[(u64, Mark)]) {
        let last: HashMap<_, _> =
            members.iter().enumerate().map(|(index, (key, _))| (*key, index)).collect();
        if last.len() == members.len() {
            return;
        }
        let end = self.mark();
        let base = members[0].1;
        let json = self.json.split_off(base.json as usize);
        let origins = self.origins.split_off(base.origins as usize);
        for (index, (_, from)) in
            members.iter().enumerate().filter(|(index, (key, _))| last[key] == *index)
        {
            let to = members.get(index + 1).map_or(end, |(_, next)| *next);
            let moved_by = from.json - self.mark().json;
            let own = &origins
                [(from.origins - base.origins) as usize..(to.origins - base.origins) as usize];
            self.origins.extend(
                own.iter().map(|origin| Origin { in_json: origin.in_json - moved_by, ..*origin }),
            );
            self.json += &json[(from.json - base.json) as usize..(to.json - base.json) as usize];
        }
    }
}
