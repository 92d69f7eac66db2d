//! From an object in a backup to what is sent to the cluster, with no I/O.

use serde::Serialize;
use serde_json::value::to_raw_value;

use super::UNFINISHED;
use crate::{
    api::{
        API_VERSION, Concept, GROUP, Kind, RESTORE_ANNOTATION,
        instance::{InstanceSpec, SLOTS},
        kind::Tier,
        schema,
        shared::Condition,
        wire::OrEmpty,
    },
    k8s::Metadata,
    syntax::json,
    tools::migration::object::{Fields, Object, field},
};

/// An object as the API server takes it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Typed<'o> {
    api_version: &'static str,
    kind: &'static str,
    #[serde(flatten)]
    object: &'o Object,
}

pub fn typed(kind: Kind, object: &Object) -> Typed<'_> {
    Typed { api_version: API_VERSION, kind: kind.name(), object }
}

/// What to create. Owners come last of all, so the garbage collector never sees half an object.
pub fn manifest(kind: Kind, saved: &Object) -> Object {
    let Metadata {
        name, generate_name, namespace, labels, mut annotations, finalizers, uid, ..
    } = saved.metadata.clone();
    annotations.insert(UNFINISHED.into(), uid);
    if [Kind::INSTANCE, Kind::BINDING].contains(&kind) {
        annotations.insert(RESTORE_ANNOTATION.into(), "true".into());
    }
    let metadata = Metadata {
        name,
        generate_name,
        namespace,
        labels,
        annotations,
        finalizers,
        ..Metadata::default()
    };
    Object { metadata, spec: saved.spec.clone(), status: OrEmpty::default() }
}

/// An instance's refs, which a create drops.
pub fn refs(kind: Kind, saved: &Object) -> Fields {
    let names = SLOTS.map(|(scope, tier)| scope.ref_field(tier));
    let is_ref = |(name, value): &(String, Box<serde_json::value::RawValue>)| {
        kind == Kind::INSTANCE && names.contains(&&**name) && value.get() != "null"
    };
    saved.spec.0.clone().into_iter().filter(is_ref).collect()
}

/// The status for an object that is now at `generation`. Work that was done stays done, and work
/// that was pending stays pending.
pub fn status(kind: Kind, saved: &Object, generation: i64) -> Fields {
    let mut status = saved.status.0.clone();
    if status.is_empty() {
        return status;
    }
    let mut set = |name: &str, value: serde_json::Value| {
        status.extend(to_raw_value(&value).map(|raw| (name.to_owned(), raw)))
    };
    for name in ["observedGeneration", "reconciledGeneration"] {
        match field::<i64>(&saved.status, name) {
            ..=0 => {}
            reached if reached >= saved.metadata.generation => set(name, generation.into()),
            _ => set(name, (generation - 1).into()),
        }
    }
    // The aggregated server left the columns of `kubectl get` empty.
    let mut fill = |name: &str, text: &str| {
        if saved.status.get(name).is_none_or(|value| value.get() == "\"\"") && !text.is_empty() {
            set(name, text.into());
        }
    };
    if let Some(last) = field::<Vec<Condition>>(&saved.status, "conditions").last() {
        fill("lastConditionState", if last.status == "True" { &last.r#type } else { &last.reason });
    }
    let spec = serde_json::to_string(&saved.spec).unwrap_or_default();
    let spec: Option<InstanceSpec> =
        serde_json::from_str(&spec).ok().filter(|_| kind.concept == Concept::Instance);
    if let Some(selection) = spec.as_ref().and_then(InstanceSpec::selection) {
        fill(
            "userSpecifiedClassName",
            &format!("{}/{}", Tier::Class.kind(selection.scope), selection.class),
        );
        fill("userSpecifiedPlanName", selection.plan);
    }
    status
}

/// The fields in which a live object is not what the backup has.
pub fn differences(kind: Kind, saved: &Object, live: &Object) -> Vec<String> {
    let mut found = spec_differences(kind, saved, live);
    found.extend(differing(
        kind,
        "status",
        &status(kind, saved, live.metadata.generation),
        &live.status,
    ));
    let (ours, theirs) = (&saved.metadata, &live.metadata);
    let keeps = |saved: &std::collections::BTreeMap<String, String>,
                 live: &std::collections::BTreeMap<String, String>| {
        saved.iter().all(|(key, value)| {
            key.split('/').next().is_some_and(|prefix| prefix.ends_with(GROUP))
                || live.get(key) == Some(value)
        })
    };
    let metadata = [
        ("labels", keeps(&ours.labels, &theirs.labels)),
        ("annotations", keeps(&ours.annotations, &theirs.annotations)),
        (
            "deletionTimestamp",
            ours.deletion_timestamp.is_some() == theirs.deletion_timestamp.is_some(),
        ),
    ];
    found.extend(
        metadata.into_iter().filter(|(_, same)| !same).map(|(name, _)| format!("metadata.{name}")),
    );
    found
}

/// The same for the spec alone.
pub fn spec_differences(kind: Kind, saved: &Object, live: &Object) -> Vec<String> {
    let mut found = differing(kind, "spec", &saved.spec, &live.spec);
    found.extend(
        (live.spec.contains_key("userInfo") && !saved.spec.contains_key("userInfo"))
            .then(|| "spec.userInfo".into()),
    );
    found
}

/// Empty values may have been defaulted, and fields that the kind no longer has are dropped.
fn differing(kind: Kind, section: &str, wanted: &Fields, live: &Fields) -> Vec<String> {
    let known = &schema::of_type(kind.concept)["properties"][section]["properties"];
    let counts = wanted.iter().filter(|(name, value)| {
        known.get(name).is_some() && !["null", "\"\""].contains(&value.get())
    });
    counts
        .filter(|(name, value)| !live.get(*name).is_some_and(|live| json::same(value, live)))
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
            let saved = format!(
                r#"{{"metadata": {{"generation": 7}}, "status": {{"observedGeneration": {observed}, "reconciledGeneration": {reconciled}}}}}"#
            );
            let status = status(Kind::INSTANCE, &serde_json::from_str(&saved).unwrap(), 2);
            assert_eq!(
                ["observedGeneration", "reconciledGeneration"]
                    .map(|name| field::<i64>(&status, name)),
                wanted
            );
        }
    }
}
