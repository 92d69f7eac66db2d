use proptest::prelude::*;
use serde_json::{Value, json};
use service_catalog::api::{Kind, Scope, conversion, conversion::Version, schema};

use crate::{
    properties::{config, shaped},
    world::{World, both},
};

const ANNOTATION: &str = "conversion.servicecatalog.k8s.io/original";

#[test]
fn an_ordinary_instance_needs_no_annotation() {
    both(|w| {
        let v1 = w
            .resolved("spec: {parameters: {n: 9007199254740993}}, status: {observedGeneration: 2}");
        let scope = w.scope.pick("Cluster", "Namespace");
        let spelled = format!(
            "apiVersion: servicecatalog.k8s.io/v2alpha1, spec: {{<class>ExternalName: null, \
             <plan>ExternalName: null, <class>Ref: null, <plan>Ref: null,
            class: {{scope: {scope}, externalName: postgres}}, plan: {{externalName: small}}, \
            resolved: {{scope: {scope}, class: c1, plan: p1}}}}"
        );
        assert_eq!(convert_value(&v1, Version::V2alpha1), Some(w.with(&v1, &spelled)));
    });
}

#[test]
fn an_edit_overrules_the_annotation() {
    let w = World::new(Scope::Cluster);
    let v2 =
        convert_value(&w.object("instance", "spec: {serviceClassName: hidden}"), Version::V2alpha1)
            .unwrap();
    assert!(v2["metadata"]["annotations"][ANNOTATION].as_str().unwrap().contains("hidden"));
    let edited = w.with(&v2, "spec: {plan: {externalName: large}}");
    assert_eq!(
        convert_value(&edited, Version::V1beta1),
        Some(w.object("instance", "spec: {<plan>ExternalName: large}"))
    );
}

#[test]
fn admission_removes_an_annotation_that_a_user_wrote() {
    let w = World::new(Scope::Cluster);
    let forged = format!("metadata: {{annotations: {{{ANNOTATION}: x}}}}");
    for written in [w.create("instance", &forged), w.patch(&w.stored("instance", ""), &forged)] {
        assert_eq!(written.admitted()["metadata"]["annotations"].get(ANNOTATION), None);
    }
    let converted = w.stored("instance", &forged);
    assert_eq!(w.patch(&converted, "").admitted(), converted);
}

#[test]
fn the_annotation_never_takes_an_object_past_kubernetes_limit() {
    let mut full = World::new(Scope::Cluster).object("instance", "spec: {<plan>Name: ''}");
    full["metadata"]["annotations"] = json!({"a": "x".repeat((256 << 10) - 1)});
    assert_eq!(convert_value(&full, Version::V2alpha1).unwrap()["metadata"], full["metadata"]);
}

#[test]
fn a_review_is_answered_in_order_whatever_the_depth() {
    let v1 = World::new(Scope::Cluster).object("instance", "spec: {parameters: '@'}");
    let deep = "[".repeat(9000) + &"]".repeat(9000);
    let objects = [v1.clone(), convert_value(&v1, Version::V2alpha1).unwrap()];
    let answer = |desired: &str, objects: &[Value]| {
        let review = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "request": {"uid": "r1", "desiredAPIVersion": desired, "objects": objects},
        });
        let reply = String::from_utf8(conversion::review(
            review.to_string().replace("\"@\"", &deep).as_bytes(),
        ))
        .unwrap();
        serde_json::from_str::<Value>(&reply.replace(&deep, "\"@\"")).unwrap()["response"].take()
    };
    assert_eq!(
        answer("servicecatalog.k8s.io/v1beta1", &objects),
        json!({"uid": "r1", "result": {"status": "Success"}, "convertedObjects": [v1, v1]})
    );
    for response in [
        answer("servicecatalog.k8s.io/v9", &objects),
        answer("servicecatalog.k8s.io/v1beta1", &[json!({"kind": "Pod"})]),
    ] {
        assert_eq!([&response["uid"], &response["result"]["status"]], ["r1", "Failure"]);
    }
}

fn instance(version: Version) -> impl Strategy<Value = Value> {
    let schema = if version == Version::V1beta1 {
        schema::of_kind(Kind::INSTANCE)
    } else {
        conversion::v2alpha1_schema()
    };
    let parts = (
        shaped(&schema["properties"]["spec"], 15),
        shaped(&schema["properties"]["status"], 15),
        any::<bool>(),
    );
    parts.prop_map(move |(spec, status, annotated)| {
        // Strings that are scopes, wherever they land.
        let spec: Value = serde_json::from_str(
            &spec
                .to_string()
                .replace("\"Provision\"", "\"Cluster\"")
                .replace("\"Duration\"", "\"Namespace\""),
        )
        .unwrap();
        let metadata = if annotated {
            json!({"name": "a", "annotations": {"a": "b"}})
        } else {
            json!({"name": "a"})
        };
        json!({
            "apiVersion": version.api_version(),
            "kind": "ServiceInstance",
            "metadata": metadata,
            "spec": spec,
            "status": status,
        })
    })
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn both_round_trips_lose_nothing(v1 in instance(Version::V1beta1), v2 in instance(Version::V2alpha1)) {
        for (object, own, other) in [
            (v1, Version::V1beta1, Version::V2alpha1),
            (v2, Version::V2alpha1, Version::V1beta1),
        ] {
            let there = convert_value(&object, other).unwrap();
            let back = convert_value(&there, own).unwrap();
            prop_assert_eq!(&back, &object);
            prop_assert_eq!(convert_value(&back, other).unwrap(), there);
        }
    }

    #[test]
    fn a_forged_annotation_never_changes_what_v1beta1_readers_get(
        mut v1 in instance(Version::V1beta1),
        other in instance(Version::V1beta1),
    ) {
        let donors = [&other, &v1].map(|donor| convert_value(donor, Version::V2alpha1).unwrap());
        for donor in donors {
            let forged = donor["metadata"]["annotations"][ANNOTATION].as_str().unwrap_or("{}");
            v1["metadata"]["annotations"][ANNOTATION] = forged.into();
            let stored = convert_value(&v1, Version::V2alpha1).unwrap();
            prop_assert_eq!(&convert_value(&stored, Version::V1beta1).unwrap()["spec"], &v1["spec"]);
        }
    }
}

fn convert_value(object: &Value, to: Version) -> Option<Value> {
    let converted = conversion::convert(&serde_json::value::to_raw_value(object).unwrap(), to)?;
    serde_json::from_str(converted.get()).ok()
}
