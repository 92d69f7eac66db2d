//! What the API server itself checks: unknown fields, types and metadata.

use std::sync::LazyLock;

use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::{
    admission::{Cause, Finding},
    api::{
        AnyKind, DecodeErrorKind, Kind, MAX_ANNOTATIONS,
        conversion::{self, Version},
        decode, policy, schema,
        v2alpha1::{SCOPED, SCOPES},
    },
    syntax::{
        Name, Path, Quoted, Step, did_you_mean,
        json::{Node, Type},
    },
};

/// The most findings of one sort that are listed for an object. The rest are counted.
const MAX_FINDINGS: usize = 100;

/// The schema of a whole manifest.
pub fn schema(kind: AnyKind, version: Version) -> &'static Value {
    static V1BETA1: LazyLock<[Value; 8]> =
        LazyLock::new(|| Kind::ALL.map(|kind| with_envelope(schema::of_kind(kind))));
    static V2ALPHA1: LazyLock<Value> =
        LazyLock::new(|| with_envelope(conversion::v2alpha1_schema()));
    static POLICY: LazyLock<Value> = LazyLock::new(|| {
        with_envelope(json!({"type": "object", "properties": {"spec": policy::spec_schema()}}))
    });
    match (kind, version) {
        (AnyKind::Catalog(kind), Version::V1beta1) => {
            &V1BETA1[Kind::ALL.iter().position(|known| *known == kind).unwrap_or(0)]
        }
        (AnyKind::Catalog(_), Version::V2alpha1) => &V2ALPHA1,
        _ => &POLICY,
    }
}

/// The one rule that the schema of `v2alpha1` has.
pub fn check_scopes(object: Node<'_>) -> impl Iterator<Item = Finding> {
    SCOPED.into_iter().filter_map(move |field| {
        let value = object.get("spec")?.get(field).filter(|value| value.kind() == Type::Object)?;
        let reason = match value.get("scope").and_then(Node::text) {
            Some(scope) if SCOPES.contains(&&*scope) => return None,
            Some(_) => Cause::NotSupported,
            None => Cause::Required,
        };
        Some(Finding::new(
            Path::spec(field).key("scope"),
            reason,
            format!("must be {}", SCOPES.join(" or ")),
        ))
    })
}

fn with_envelope(mut schema: Value) -> Value {
    let [text, number, flag] = ["string", "integer", "boolean"].map(|kind| json!({"type": kind}));
    let time = json!({"type": "string", "format": "date-time"});
    let texts = json!({"type": "object", "additionalProperties": text});
    let owner = json!({
        "apiVersion": text, "kind": text, "name": text, "uid": text,
        "controller": flag, "blockOwnerDeletion": flag,
    });
    schema["properties"]["metadata"] = json!({"type": "object", "properties": {
        "name": text, "generateName": text, "namespace": text,
        "uid": text, "resourceVersion": text, "selfLink": text,
        "generation": number, "deletionGracePeriodSeconds": number,
        "creationTimestamp": time, "deletionTimestamp": time,
        "labels": texts, "annotations": texts,
        "finalizers": {"type": "array", "items": text},
        "ownerReferences": {"type": "array", "items": {"type": "object", "properties": owner}},
        "managedFields": {"type": "array"},
    }});
    schema["properties"]["apiVersion"] = text.clone();
    schema["properties"]["kind"] = text;
    schema
}

/// Findings, of which only the first are kept.
#[derive(Default)]
struct Capped {
    findings: Vec<Finding>,
    omitted: usize,
}

impl Capped {
    fn push(&mut self, finding: impl FnOnce() -> Finding) {
        if self.findings.len() < MAX_FINDINGS {
            self.findings.push(finding());
        } else {
            self.omitted += 1;
        }
    }

    fn finish(mut self, reason: Cause, what: &str) -> Vec<Finding> {
        if self.omitted > 0 {
            self.findings.push(Finding::new(
                Path::default(),
                reason,
                format!("and {} more {what}", self.omitted),
            ));
        }
        self.findings
    }
}

/// Unknown fields, and values of the wrong type.
pub fn check_fields(schema: &Value, object: Node<'_>) -> Vec<Finding> {
    let mut unknown = Capped::default();
    let mut wrong = Capped::default();
    decode::walk(object, schema, &mut |mismatch| {
        let finding = |hint: &str| {
            Finding::new(mismatch.path.clone(), mismatch.kind.into(), mismatch.message() + hint)
        };
        match (mismatch.kind, mismatch.path.0.last()) {
            (DecodeErrorKind::UnknownField, Some(Step::Key(key))) => {
                let known = mismatch.schema["properties"].as_object();
                unknown
                    .push(|| finding(&known.map(|known| suggest(key, known)).unwrap_or_default()));
            }
            // A create's status is dropped before its types are looked at.
            _ if mismatch.path.is_under(&["status"]) => {}
            _ => wrong.push(|| finding("")),
        }
    });
    let unknown = unknown.finish(Cause::UnknownField, "unknown fields");
    [unknown, wrong.finish(Cause::WrongType, "values of the wrong type")].concat()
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
pub fn check_metadata(metadata: &ObjectMeta) -> Vec<Finding> {
    let mut found = Capped::default();
    let field = |name: &str| Path::from("metadata").key(name);
    let mut check = |rule: Name, subject: &str, text: &str, path: Path| {
        if !rule.fits(text) {
            found.push(|| {
                Finding::new(path, Cause::Invalid, format!("the {subject} {}", rule.requirement()))
            });
        }
    };
    if let Some(name) = metadata.name.as_ref().filter(|name| !name.is_empty()) {
        check(Name::Subdomain, "name", name, field("name"));
    }
    for (key, value) in metadata.labels.iter().flatten() {
        check(Name::Qualified, "key", key, field("labels").key(key));
        check(Name::LabelValue, "value", value, field("labels").key(key));
    }
    let annotations = || metadata.annotations.iter().flatten();
    for (key, _) in annotations() {
        check(Name::Qualified, "key", &key.to_lowercase(), field("annotations").key(key));
    }
    for (index, name) in metadata.finalizers.iter().flatten().enumerate() {
        check(Name::Qualified, "name", name, field("finalizers").index(index));
    }
    if annotations().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_ANNOTATIONS {
        let message = format!("must be at most {MAX_ANNOTATIONS} bytes in all");
        found.push(|| Finding::new(field("annotations"), Cause::TooLong, message));
    }
    let owners = || metadata.owner_references.iter().flatten();
    for (index, owner) in owners().enumerate() {
        let required = [
            ("apiVersion", &owner.api_version),
            ("kind", &owner.kind),
            ("name", &owner.name),
            ("uid", &owner.uid),
        ];
        for (key, _) in required.into_iter().filter(|(_, value)| value.is_empty()) {
            let path = field("ownerReferences").index(index).key(key);
            found.push(|| Finding::new(path, Cause::Required, "must not be empty"));
        }
    }
    if owners().filter(|owner| owner.controller == Some(true)).count() > 1 {
        let message = "only one owner can be the controller";
        found.push(|| Finding::new(field("ownerReferences"), Cause::Invalid, message));
    }
    found.finish(Cause::Invalid, "mistakes in the metadata")
}
