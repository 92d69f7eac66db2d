//! Reading objects that hold values of the wrong type.
//!
//! A well-typed object is read in one pass by its derived type. Any other is
//! held against its schema, which finds every wrong value and not only the first. Those become
//! `null`, so that the rest can be read: a stored object must stay editable and deletable
//! whatever it holds.

use std::{cell::OnceCell, ops::Range};

use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use time::OffsetDateTime;

use super::{
    Concept,
    meta::Resource,
    schema,
    wire::{Nanos, Object, Syntax},
};
use crate::syntax::{
    json::{Node, Tree, Type},
    path::{Path, Step},
};

/// The most faults that are told apart in one section of an object. Beyond it they are one fault.
const MAX_FAULTS: usize = 100;

const MAX_KEY: usize = 512;

/// A value of the wrong type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DecodeError {
    pub path: Path,
    /// What to write instead. It never repeats the value, which may be a password.
    pub message: String,
    /// The value, so that a stored fault can be told from a new one.
    json: String,
}

/// Room for the mended copy of one object, which the result of [`read`] may borrow from.
#[derive(Default)]
pub struct Scratch(OnceCell<String>);

/// Reads an object, whatever it holds. `None` if it is no JSON object or repeats a key.
pub fn read<'a, Spec, Status>(
    concept: Concept,
    object: &'a RawValue,
    scratch: &'a Scratch,
) -> Option<Resource<'a, Spec, Status>>
where
    Spec: Deserialize<'a> + Default,
    Status: Deserialize<'a> + Default,
{
    let parse =
        |json| serde_json::from_str::<Object<Resource<Spec, Status>>>(json).ok()?.into_inner();
    parse(object.get()).or_else(|| {
        let (mended, faults) = mend(concept, object);
        Some(Resource { faults, ..parse(scratch.0.get_or_init(|| mended))? })
    })
}

/// The object's JSON with `null` for each fault, and the faults.
fn mend(concept: Concept, object: &RawValue) -> (String, Vec<DecodeError>) {
    let (tree, text) = (Tree::new(object), object.get());
    let (mut mended, mut copied) = (String::new(), 0);
    let (mut faults, mut in_section) = (Vec::<DecodeError>::new(), 0);
    walk(tree.root(), schema::of_type(concept), &mut |path, misfit| {
        let Misfit::Type { span, message } = misfit else { return };
        let json = &text[span.clone()];
        let same_section = faults.last().is_some_and(|last| last.path.0.first() == path.0.first());
        in_section = if same_section { in_section + 1 } else { 1 };
        match faults.last_mut() {
            Some(last) if in_section > MAX_FAULTS => last.json.push_str(json),
            _ => faults.push(DecodeError { path: path.clone(), message, json: json.to_owned() }),
        }
        mended.extend([&text[copied..span.start], "null"]);
        copied = span.end;
    });
    faults.sort_by(|a, b| a.path.cmp(&b.path));
    (mended + &text[copied..], faults)
}

/// A place where a value departs from its schema.
pub enum Misfit<'s> {
    /// The value at this span of the text has the wrong type or syntax.
    Type { span: Range<usize>, message: String },
    /// A list's item is `null`. Go reads it as empty, but the CRDs refuse it.
    NullItem,
    /// The schema has no such field. `known` is the schema's `properties`.
    Unknown { known: &'s serde_json::Map<String, Value> },
}

/// Reports each misfit of a value, in the order written. `null` fits everywhere.
pub fn walk<'s>(node: Node<'_>, schema: &'s Value, report: &mut impl FnMut(&Path, Misfit<'s>)) {
    descend(node, schema, &mut Path::default(), report);
}

/// Recurses no deeper than the schema does.
fn descend<'s>(
    node: Node<'_>,
    schema: &'s Value,
    path: &mut Path,
    report: &mut impl FnMut(&Path, Misfit<'s>),
) {
    if let Some(message) = mismatch(node, schema) {
        return report(path, Misfit::Type { span: node.span(), message });
    }
    if let Some(item_schema) = schema.get("items") {
        for (index, item) in node.items().enumerate() {
            path.0.push(Step::Index(index));
            if item.kind() == Type::Null {
                report(path, Misfit::NullItem);
            }
            descend(item, item_schema, path, report);
            path.0.pop();
        }
    }
    let (known, others) = (schema["properties"].as_object(), schema.get("additionalProperties"));
    for (key, member) in node.members().take_while(|_| known.is_some() || others.is_some()) {
        let member_schema = known.and_then(|known| known.get(&*key)).or(others);
        // Every fault below holds a copy of the path.
        path.0.push(Step::Key(key[..key.floor_char_boundary(MAX_KEY)].to_owned()));
        match (member_schema, known) {
            (Some(member_schema), _) => descend(member, member_schema, path, report),
            (None, Some(known)) => report(path, Misfit::Unknown { known }),
            (None, None) => {}
        }
        path.0.pop();
    }
}

fn mismatch(node: Node<'_>, schema: &Value) -> Option<String> {
    fn syntax<T: Syntax>(node: Node<'_>) -> (Type, bool, &'static str) {
        (Type::String, node.text().and_then(|text| T::parse(&text)).is_some(), T::EXPECTED)
    }
    let (wanted, well_formed, expected) =
        match (schema["type"].as_str()?, schema["format"].as_str()) {
            (_, Some(Nanos::FORMAT)) => syntax::<Nanos>(node),
            (_, Some(<Vec<u8>>::FORMAT)) => syntax::<Vec<u8>>(node),
            (_, Some(OffsetDateTime::FORMAT)) => syntax::<OffsetDateTime>(node),
            ("string", _) => (Type::String, node.text().is_some(), "a string"),
            ("integer", _) => {
                (Type::Number, serde_json::from_str::<i64>(node.json()).is_ok(), "a 64-bit integer")
            }
            ("boolean", _) => (Type::Boolean, true, "true or false"),
            ("array", _) => (Type::List, true, "a list"),
            _ => (Type::Object, true, "an object"),
        };
    match node.kind() {
        Type::Null => None,
        found if found != wanted => Some(format!("must be {expected}, not {}", found.described())),
        _ => (!well_formed).then(|| format!("must be {expected}")),
    }
}
