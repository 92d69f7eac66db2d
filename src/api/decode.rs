//! Reading objects that hold values of the wrong type, or lists that are too long.
//!
//! A good object is read in one pass by its derived type. Any other is compared with its schema,
//! which finds every bad value and not only the first. Those become `null`, so that the rest can be
//! read: a stored object must stay editable and deletable whatever it holds.

use std::cell::OnceCell;

use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use time::OffsetDateTime;

use super::{
    Concept, DecodeError, DecodeErrorKind, MAX_ITEMS_KEYWORD, Nanos, Object, Resource, Syntax,
    schema,
};
use crate::syntax::{
    Path, Step, digest,
    json::{Node, Tree, Type},
};

/// The most errors that are listed for each of `metadata`, `spec` and `status`.
const MAX_ERRORS: usize = 100;
/// Keys are cut to this length in paths, since every error holds a copy of its path.
const MAX_KEY: usize = 512;

/// Room for the repaired copy of one object, which the result of [`read`] may borrow from.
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
        let (repaired, errors) = repair(concept, object);
        Some(Resource { errors, ..parse(scratch.0.get_or_init(|| repaired))? })
    })
}

/// The object's JSON with `null` for each value that cannot be decoded, and the errors.
fn repair(concept: Concept, object: &RawValue) -> (String, Vec<DecodeError>) {
    let tree = Tree::new(object);
    let text = object.get();
    let mut repaired = String::new();
    let mut copied = 0;
    let mut errors = Vec::<DecodeError>::new();
    let mut errors_in_section = 0;
    walk(tree.root(), schema::of_type(concept), &mut |found| {
        let digest = match found.kind {
            DecodeErrorKind::WrongType => digest(found.node.json()),
            DecodeErrorKind::TooMany => digest_of_meaning(found.node, found.schema),
            DecodeErrorKind::NullItem | DecodeErrorKind::UnknownField => return,
        };
        let section = found.path.0.first();
        let same_section = errors.last().is_some_and(|last| last.path.0.first() == section);
        errors_in_section = if same_section { errors_in_section + 1 } else { 1 };
        match errors.last_mut() {
            // The last error stands for all that follow it, so a change in them is still seen.
            Some(last) if errors_in_section > MAX_ERRORS => {
                last.digest = last.digest.rotate_left(1) ^ digest;
            }
            _ => errors.push(DecodeError {
                path: found.path.clone(),
                kind: found.kind,
                message: found.message(),
                digest,
            }),
        }
        repaired.extend([&text[copied..found.node.span().start], "null"]);
        copied = found.node.span().end;
    });
    errors.sort_by(|a, b| a.path.cmp(&b.path));
    (repaired + &text[copied..], errors)
}

/// A hash that stays the same when a Go client writes the value again. Such a client reorders keys,
/// drops unknown ones, and adds or drops empty values. This recurses no deeper than the schema.
fn digest_of_meaning(node: Node<'_>, schema: &Value) -> u64 {
    match (node.kind(), schema["type"].as_str()) {
        (Type::List, Some("array")) => node
            .items()
            .fold(0, |all, item| digest((all, digest_of_meaning(item, &schema["items"])))),
        (Type::Object, Some("object")) => {
            let members =
                node.members().filter(|(_, value)| !["null", r#""""#].contains(&value.json()));
            let digests = members.filter_map(|(key, value)| {
                Some(digest((&key, digest_of_meaning(value, schema::of_member(schema, &key)?))))
            });
            digests.fold(1, u64::wrapping_add)
        }
        _ => digest(node.text().as_deref().unwrap_or(node.json())),
    }
}

/// A value that does not fit its schema, as [`walk`] finds it.
pub struct Mismatch<'m> {
    pub path: &'m Path,
    pub kind: DecodeErrorKind,
    node: Node<'m>,
    /// The value's schema or, for an unknown field, that of the object around it.
    pub schema: &'m Value,
}

impl Mismatch<'_> {
    /// What to write instead.
    pub fn message(&self) -> String {
        match self.kind {
            DecodeErrorKind::WrongType => wrong_type(self.node, self.schema).unwrap_or_default(),
            DecodeErrorKind::TooMany => {
                format!("must have at most {} items", max_items(self.schema).unwrap_or_default())
            }
            DecodeErrorKind::NullItem => "a list's item must not be empty".into(),
            DecodeErrorKind::UnknownField => "unknown field".into(),
        }
    }
}

/// Reports each mismatch in a value, in the order written. `null` fits every field.
pub fn walk(node: Node<'_>, schema: &Value, report: &mut impl FnMut(Mismatch<'_>)) {
    descend(node, schema, &mut Path::default(), report);
}

/// Recurses no deeper than the schema does.
fn descend(node: Node<'_>, schema: &Value, path: &mut Path, report: &mut impl FnMut(Mismatch<'_>)) {
    if wrong_type(node, schema).is_some() {
        return report(Mismatch { path, kind: DecodeErrorKind::WrongType, node, schema });
    }
    if max_items(schema).is_some_and(|most| node.children().nth(most).is_some()) {
        return report(Mismatch { path, kind: DecodeErrorKind::TooMany, node, schema });
    }
    if let Some(schema) = schema.get("items") {
        for (index, node) in node.items().enumerate() {
            path.0.push(Step::Index(index));
            if node.kind() == Type::Null {
                report(Mismatch { path, kind: DecodeErrorKind::NullItem, node, schema });
            }
            descend(node, schema, path, report);
            path.0.pop();
        }
    }
    if schema.get("properties").or(schema.get("additionalProperties")).is_none() {
        return;
    }
    for (key, node) in node.members() {
        path.0.push(Step::Key(key[..key.floor_char_boundary(MAX_KEY)].to_owned()));
        match schema::of_member(schema, &key) {
            Some(schema) => descend(node, schema, path, report),
            None => report(Mismatch { path, kind: DecodeErrorKind::UnknownField, node, schema }),
        }
        path.0.pop();
    }
}

fn max_items(schema: &Value) -> Option<usize> {
    schema[MAX_ITEMS_KEYWORD].as_u64().map(|most| most as usize)
}

/// What the value should be, if it is not that.
fn wrong_type(node: Node<'_>, schema: &Value) -> Option<String> {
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
