//! From an object in a backup to what is sent to the cluster, with no I/O.

use std::collections::BTreeMap;

use kube::{ResourceExt, api::ObjectMeta};

use crate::{
    api::{
        Fields, GROUP, InstanceSpec, Kind, MAX_ANNOTATIONS, RESTORE_ANNOTATION,
        RESTORING_ANNOTATION, SCOPES_AND_TIERS, Status, StoredObject, schema,
    },
    syntax::json,
};

/// Room for the two annotations that a restore adds for a while.
const MARKS: usize = 1 << 10;
/// Past this size, an object may be too near etcd's limit to take those annotations.
const LARGE_OBJECT: usize = 1 << 20;

/// What to create. Owners come last of all, so the garbage collector never sees half an object.
pub fn manifest(kind: Kind, saved: &StoredObject) -> StoredObject {
    let ObjectMeta { name, generate_name, namespace, labels, finalizers, .. } =
        saved.metadata.clone();
    let mut annotations = early_annotations(saved).cloned().unwrap_or_default();
    annotations.insert(RESTORING_ANNOTATION.into(), saved.uid().unwrap_or_default());
    if kind.is_instance_or_binding() {
        annotations.insert(RESTORE_ANNOTATION.into(), "true".into());
    }
    let annotations = Some(annotations);
    let metadata = ObjectMeta {
        name,
        generate_name,
        namespace,
        labels,
        annotations,
        finalizers,
        ..ObjectMeta::default()
    };
    StoredObject { metadata, spec: saved.spec.clone(), ..StoredObject::new(kind) }
}

/// The annotations, if there is room for them beside ours. Policies may want to see them on create.
fn early_annotations(saved: &StoredObject) -> Option<&BTreeMap<String, String>> {
    let size: usize = saved.annotations().iter().map(|(key, value)| key.len() + value.len()).sum();
    let rest: usize =
        saved.spec.0.values().chain(saved.status.0.values()).map(|value| value.get().len()).sum();
    (size + MARKS <= MAX_ANNOTATIONS && size + rest <= LARGE_OBJECT).then(|| saved.annotations())
}

/// The annotations that can be written only when ours are removed.
pub fn late_annotations(saved: &StoredObject) -> Option<&BTreeMap<String, String>> {
    early_annotations(saved).is_none().then(|| saved.annotations())
}

/// An instance's refs, which a create drops.
pub fn refs(kind: Kind, saved: &StoredObject) -> Fields {
    let names = SCOPES_AND_TIERS.map(|(scope, tier)| scope.ref_field(tier));
    let fields = saved.spec.0.iter().filter(|(name, value)| {
        kind == Kind::INSTANCE && names.contains(&name.as_str()) && value.get() != "null"
    });
    Fields(fields.map(|(name, value)| (name.clone(), value.clone())).collect())
}

/// The status for an object that is now at `generation`. Work that was done stays done, and work
/// that was pending stays pending.
pub fn status(saved: &StoredObject, generation: i64) -> Fields {
    if !saved.has_status() {
        return Fields::default();
    }
    let mut status = saved.status.clone();
    for name in ["observedGeneration", "reconciledGeneration"] {
        match saved.status.get::<i64>(name).unwrap_or_default() {
            ..=0 => {}
            reached if reached >= saved.metadata.generation.unwrap_or_default() => {
                status.set(name, &generation)
            }
            _ => status.set(name, &(generation - 1)),
        }
    }
    // The aggregated server left the columns of `kubectl get` empty.
    let spec: InstanceSpec = saved.spec.view();
    status.edited(|status: &mut Status| {
        if status.last_condition_state.is_empty() {
            status.derive_columns(spec.selection())
        }
    })
}

/// The fields in which an unfinished object is not what the backup has.
pub fn differences(kind: Kind, saved: &StoredObject, live: &StoredObject) -> Vec<String> {
    let mut found = spec_differences(kind, saved, live);
    let wanted_status = status(saved, live.metadata.generation.unwrap_or_default());
    found.extend(differing(kind, "status", &wanted_status, &live.status));
    // The catalog's own keys are derived afresh.
    let is_ours = |key: &str| key.split('/').next().is_some_and(|prefix| prefix.ends_with(GROUP));
    let keeps = |saved: &BTreeMap<String, String>, live: &BTreeMap<String, String>| {
        saved.iter().all(|(key, value)| is_ours(key) || live.get(key) == Some(value))
    };
    let metadata = [
        ("labels", keeps(saved.labels(), live.labels())),
        (
            "annotations",
            early_annotations(saved).is_none_or(|saved| keeps(saved, live.annotations())),
        ),
        ("deletionTimestamp", saved.is_deleting() == live.is_deleting()),
    ];
    found.extend(
        metadata.into_iter().filter(|(_, same)| !same).map(|(name, _)| format!("metadata.{name}")),
    );
    found
}

/// The fields of the spec that differ from the backup.
pub fn spec_differences(kind: Kind, saved: &StoredObject, live: &StoredObject) -> Vec<String> {
    let mut found = differing(kind, "spec", &saved.spec, &live.spec);
    if live.spec.0.contains_key("userInfo") && !saved.spec.0.contains_key("userInfo") {
        found.push("spec.userInfo".into());
    }
    found
}

/// Empty values may have been defaulted, and fields that the kind no longer has are dropped.
fn differing(kind: Kind, section: &str, wanted: &Fields, live: &Fields) -> Vec<String> {
    let known = &schema::of_type(kind.concept)["properties"][section]["properties"];
    let compared = wanted.0.iter().filter(|(name, value)| {
        known.get(name).is_some() && !["null", r#""""#].contains(&value.get())
    });
    compared
        .filter(|(name, value)| !live.0.get(*name).is_some_and(|live| json::same(value, live)))
        .map(|(name, _)| format!("{section}.{name}"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_generation_is_translated_on_its_own() {
        for (observed, reconciled, wanted) in
            [(7, 7, [2, 2]), (7, 3, [2, 1]), (6, 0, [1, 0]), (9, 9, [2, 2])]
        {
            let old = serde_json::json!({
                "observedGeneration": observed,
                "reconciledGeneration": reconciled,
            });
            let saved =
                serde_json::json!({"metadata": {"generation": 7}, "status": old}).to_string();
            let status = status(&serde_json::from_str(&saved).unwrap(), 2);
            assert_eq!(
                ["observedGeneration", "reconciledGeneration"]
                    .map(|name| status.get::<i64>(name).unwrap()),
                wanted
            );
        }
    }
}
