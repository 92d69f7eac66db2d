//! What the API server itself does to a write, before and between its calls to the webhooks.

use kube::{ResourceExt, api::ObjectMeta};
use serde_json::value::{RawValue, to_raw_value};

use super::{inputs::Manifest, shape};
use crate::{
    admission::{
        Cause, Finding,
        rules::{self, Entropy},
    },
    api::{
        AnyKind, Fields, Kind, LAST_APPLIED_ANNOTATION, StoredObject,
        conversion::{self, Version},
    },
    syntax::{
        Path,
        json::{self, Tree},
    },
};

/// The most that the API server takes in one request.
const MAX_OBJECT: usize = 3 << 20;

/// What the API server refuses before it calls any webhook.
pub fn check_shape(kind: AnyKind, manifest: &Manifest) -> Vec<Finding> {
    let json = manifest.json();
    if json.get().len() > MAX_OBJECT {
        let message = format!("the API server takes at most {} MiB", MAX_OBJECT >> 20);
        return vec![Finding::new(Path::default(), Cause::TooLong, message)];
    }
    let tree = Tree::new(json);
    let mut findings = shape::check_fields(shape::schema(kind, manifest.version), tree.root());
    if manifest.version == Version::V2alpha1 {
        findings.extend(shape::check_scopes(tree.root()));
    }
    findings
}

/// The manifest's top-level fields, with the `apiVersion` and `kind` that its list may only imply.
pub fn in_v1beta1(kind: Kind, manifest: &Manifest) -> Option<Fields> {
    let mut fields: Fields = serde_json::from_str(manifest.json().get()).ok()?;
    fields.set("apiVersion", manifest.version.api_version());
    fields.set("kind", kind.name());
    if manifest.version == Version::V1beta1 {
        return Some(fields);
    }
    let converted = conversion::convert(&to_raw_value(&fields).ok()?, Version::V1beta1)?;
    serde_json::from_str(converted.get()).ok()
}

/// What the API server sets and clears between the two phases.
pub fn fill_in_metadata(metadata: &mut ObjectMeta, entropy: Entropy) {
    let prefix = metadata.generate_name.as_deref().filter(|prefix| !prefix.is_empty());
    let name = metadata.name.take().filter(|name| !name.is_empty());
    *metadata = ObjectMeta {
        name: name.or(prefix.map(|prefix| rules::generate_name(prefix, entropy.name))),
        generation: Some(1),
        uid: None,
        resource_version: None,
        self_link: None,
        creation_timestamp: None,
        deletion_timestamp: None,
        deletion_grace_period_seconds: None,
        ..std::mem::take(metadata)
    };
}

/// What an update keeps of the stored object.
pub fn carry_over(stored: &RawValue, object: &mut StoredObject) {
    let Ok(stored) = serde_json::from_str::<StoredObject>(stored.get()) else { return };
    let [new, old] =
        [&object.spec, &stored.spec].map(|spec| to_raw_value(spec).unwrap_or_default());
    let generation = stored.metadata.generation.unwrap_or(1) + i64::from(!json::same(&new, &old));
    object.metadata.generation = Some(generation);
    object.metadata.deletion_timestamp = stored.metadata.deletion_timestamp;
    object.status = stored.status;
}

/// `kubectl apply` removes only those labels that the last applied manifest had.
pub fn keep_labels(stored: &StoredObject, applied: &mut StoredObject) {
    let last = stored.annotation(LAST_APPLIED_ANNOTATION).unwrap_or_default();
    let last: StoredObject = serde_json::from_str(last).unwrap_or_default();
    for (key, value) in stored.labels().iter().filter(|(key, _)| !last.labels().contains_key(*key))
    {
        applied.labels_mut().entry(key.clone()).or_insert_with(|| value.clone());
    }
}
