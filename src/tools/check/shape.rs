//! What the API server itself checks: unknown fields, types and metadata.

use std::sync::LazyLock;

use serde_json::{Value, json, value::RawValue};

use super::{Problem, Severity};
use crate::{
    api::{
        Kind, MAX_ANNOTATIONS, conversion,
        conversion::Version,
        decode,
        decode::Misfit,
        schema,
        v2alpha1::{SCOPED, SCOPES},
    },
    syntax::{
        json::Tree,
        names::{Name, did_you_mean},
        path::{Path, Quoted, Step},
    },
};

/// The schema of a whole manifest.
pub fn schema(kind: Kind, version: Version) -> &'static Value {
    static V1BETA1: LazyLock<[Value; 8]> =
        LazyLock::new(|| Kind::ALL.map(|kind| with_envelope(schema::of_kind(kind))));
    static V2ALPHA1: LazyLock<Value> =
        LazyLock::new(|| with_envelope(conversion::v2alpha1_schema()));
    match version {
        Version::V1beta1 => {
            &V1BETA1[Kind::ALL.iter().position(|known| *known == kind).unwrap_or(0)]
        }
        Version::V2alpha1 => &V2ALPHA1,
    }
}

/// The one rule that the schema of `v2alpha1` has.
pub fn check_scopes(spec: &Value) -> impl Iterator<Item = Problem> {
    let lacks_scope = |field: &&str| {
        spec[field].is_object() && !SCOPES.iter().any(|scope| spec[field]["scope"] == *scope)
    };
    SCOPED.into_iter().filter(lacks_scope).map(|field| {
        error(
            "Required",
            Path::spec(field).key("scope"),
            format!("must be {}", SCOPES.join(" or ")),
        )
    })
}

fn with_envelope(mut schema: Value) -> Value {
    let [text, number, flag] = ["string", "integer", "boolean"].map(|kind| json!({"type": kind}));
    let time = json!({"type": "string", "format": "date-time"});
    let texts = json!({"type": "object", "additionalProperties": text});
    let owner = json!({"apiVersion": text, "kind": text, "name": text, "uid": text, "controller": flag, "blockOwnerDeletion": flag});
    schema["properties"]["metadata"] = json!({"type": "object", "properties": {
        "name": text, "generateName": text, "namespace": text, "uid": text, "resourceVersion": text, "selfLink": text,
        "generation": number, "deletionGracePeriodSeconds": number, "creationTimestamp": time, "deletionTimestamp": time,
        "labels": texts, "annotations": texts,
        "finalizers": {"type": "array", "items": text},
        "ownerReferences": {"type": "array", "items": {"type": "object", "properties": owner}},
        "managedFields": {"type": "array"},
    }});
    (schema["properties"]["apiVersion"], schema["properties"]["kind"]) = (text.clone(), text);
    schema
}

/// Reports unknown fields and wrong types, and takes them out so that the rules can go on.
pub fn check_fields(schema: &Value, object: &mut Value, json: &RawValue) -> Vec<Problem> {
    let mut problems = Vec::new();
    decode::walk(Tree::new(json).root(), schema, &mut |path, misfit| {
        let problem = match (misfit, path.0.last()) {
            (Misfit::Unknown { known }, Some(Step::Key(key))) => {
                error("UnknownField", path.clone(), format!("unknown field{}", suggest(key, known)))
            }
            // A create's status is dropped before its types are looked at.
            _ if path.is_under(&["status"]) => return,
            (Misfit::Type { message, .. }, _) => error("WrongType", path.clone(), message),
            (Misfit::NullItem, _) => {
                error("WrongType", path.clone(), "a list's item must not be empty".into())
            }
            _ => return,
        };
        problems.push(problem);
    });
    for Problem { path, .. } in &problems {
        let Some((last, parents)) = path.0.split_last() else { continue };
        let parent = parents.iter().try_fold(&mut *object, |value, step| match step {
            Step::Key(key) => value.get_mut(key),
            Step::Index(index) => value.get_mut(index),
        });
        match (parent, last) {
            (Some(Value::Object(members)), Step::Key(key)) => drop(members.remove(key)),
            (Some(Value::Array(items)), Step::Index(index)) => items[*index] = Value::Null,
            _ => {}
        }
    }
    problems
}

/// A near spelling or, failing that, a name made of the same words, as the old field names were.
fn suggest(key: &str, known: &serde_json::Map<String, Value>) -> String {
    let letters = |name: &str| {
        let mut letters: Vec<_> = name
            .bytes()
            .filter(u8::is_ascii_alphanumeric)
            .map(|byte| byte.to_ascii_lowercase())
            .collect();
        letters.sort_unstable();
        letters
    };
    match known.keys().find(|name| letters(name) == letters(key)) {
        Some(name) => format!("; did you mean {}?", Quoted(name)),
        None => did_you_mean(key, known.keys().map(String::as_str)),
    }
}

/// Kubernetes' own rules for any object's metadata.
pub fn check_metadata(metadata: &Value) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut check = |rule: Name, text: &str, path: Path| {
        problems.extend(
            (!rule.fits(text))
                .then(|| error("Invalid", path, format!("{}: {}", Quoted(text), rule.demand()))),
        );
    };
    let field = |name: &str| Path::from("metadata").key(name);
    let entries = |name: &str| {
        metadata[name]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (key, value.as_str().unwrap_or_default()))
    };
    let items = |name: &str| metadata[name].as_array().into_iter().flatten().enumerate();
    if let Some(name) = metadata["name"].as_str().filter(|name| !name.is_empty()) {
        check(Name::Subdomain, name, field("name"));
    }
    for (key, value) in entries("labels") {
        check(Name::Qualified, key, field("labels").key(key));
        check(Name::LabelValue, value, field("labels").key(key));
    }
    entries("annotations").for_each(|(key, _)| {
        check(Name::Qualified, &key.to_lowercase(), field("annotations").key(key))
    });
    items("finalizers").for_each(|(index, name)| {
        check(Name::Qualified, name.as_str().unwrap_or_default(), field("finalizers").index(index))
    });
    if entries("annotations").map(|(key, value)| key.len() + value.len()).sum::<usize>()
        > MAX_ANNOTATIONS
    {
        problems.push(error(
            "TooLong",
            field("annotations"),
            format!("must be at most {MAX_ANNOTATIONS} bytes in all"),
        ));
    }
    for (index, owner) in items("ownerReferences") {
        let missing = ["apiVersion", "kind", "name", "uid"]
            .into_iter()
            .filter(|key| owner[key].as_str().is_none_or(str::is_empty));
        problems.extend(missing.map(|key| {
            error(
                "Required",
                field("ownerReferences").index(index).key(key),
                "must not be empty".into(),
            )
        }));
    }
    if items("ownerReferences").filter(|(_, owner)| owner["controller"] == true).count() > 1 {
        problems.push(error(
            "Invalid",
            field("ownerReferences"),
            "only one owner can be the controller".into(),
        ));
    }
    problems
}

pub fn error(reason: &'static str, path: Path, message: String) -> Problem {
    Problem { severity: Severity::Error, reason, path, message }
}
