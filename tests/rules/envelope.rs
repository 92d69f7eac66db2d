//! Requests that are not what the API server sends.

use serde_json::{Value, json};
use service_catalog::{
    admission::routes::{Phase, Route},
    api::{Kind, Scope},
};

use crate::world::World;

const ROUTE: Route = Route { kind: Kind::INSTANCE, phase: Phase::Mutate };

fn review(w: &World, request: &str) -> Value {
    let mut review = w.yaml(
        "apiVersion: admission.k8s.io/v1beta1, kind: AdmissionReview,
        request: {uid: r1, operation: CREATE, kind: {group: servicecatalog.k8s.io, \
        version: v1beta1, kind: ServiceInstance}}",
    );
    review["request"]["object"] = w.object("instance", "");
    w.with(&review, &format!("request: {{{request}}}"))
}

#[test]
fn a_refusal_keeps_the_version_and_the_uid() {
    let w = World::new(Scope::Cluster);
    let faulty = [
        "kind: {kind: ServiceBinding}",
        "kind: {group: apps}",
        "object: null",
        "object: [1]",
        "operation: UPDATE",
        "operation: 5",
        "userInfo: x",
    ];
    let mut bodies = faulty.map(|request| review(&w, request).to_string().into_bytes()).to_vec();
    let beginning =
        br#"{"apiVersion":"admission.k8s.io/v1beta1","request":{"uid":"r1","object":{"spec":"#;
    bodies.extend(
        [&b""[..], b"\xff}}}", br#"{},"spec":{}}}}"#].map(|rest| [beginning, rest].concat()),
    );
    for body in bodies {
        let reply = w.answer(ROUTE, &body);
        let response = &reply["response"];
        let body = String::from_utf8_lossy(&body);
        assert_eq!(
            [&reply["apiVersion"], &reply["kind"], &response["uid"]],
            ["admission.k8s.io/v1beta1", "AdmissionReview", "r1"],
            "{body}"
        );
        assert_eq!(
            [&response["allowed"], &response["status"]["code"]],
            [&json!(false), &json!(400)],
            "{body}"
        );
    }
}

#[test]
fn what_is_no_review_is_refused_in_v1() {
    for body in ["", "[]", "null", "{}", r#"{"request":5}"#, &"[".repeat(100_000)] {
        let reply = World::new(Scope::Cluster).answer(ROUTE, body.as_bytes());
        assert_eq!(
            [&reply["apiVersion"], &reply["response"]["status"]["code"]],
            [&json!("admission.k8s.io/v1"), &json!(400)]
        );
    }
}

#[test]
fn other_operations_pass_without_a_patch() {
    let w = World::new(Scope::Cluster);
    for request in ["operation: CONNECT", "operation: DELETE, object: null"] {
        let reply = w.answer(ROUTE, review(&w, request).to_string().as_bytes());
        assert_eq!(
            reply["response"],
            json!({"uid": "r1", "allowed": true, "status": {"code": 200}})
        );
    }
}

#[test]
fn a_rule_denies_with_403_and_a_wrong_type_with_400() {
    let w = World::new(Scope::Cluster);
    let denied = w.create("broker", "spec: {url: null, relistRequests: -1}");
    assert_eq!(denied.response["status"]["code"], 403);
    assert_eq!(
        denied.message(),
        "[spec.url: Required value: give the broker's address, \
         spec.relistRequests: Invalid value: -1: must not be negative]"
    );
    let undecodable = w.create("instance", "spec: {updateRequests: many}");
    assert_eq!(undecodable.response["status"]["code"], 400);
    assert_eq!(
        undecodable.message(),
        "spec.updateRequests: Invalid value: must be a 64-bit integer, not a string"
    );
}

#[test]
fn the_originals_paths_and_names_are_all_there() {
    let paths: Vec<_> = Route::all().map(Route::path).collect();
    assert_eq!(paths.len(), 20);
    for path in [
        "/mutating-clusterserviceplans",
        "/validating-serviceclasses",
        "/validating-servicebrokers/status",
        "/validating-serviceinstances/status",
    ] {
        assert!(paths.iter().any(|served| served == path), "{path}");
    }
    let mut names = Route::all().flat_map(Route::webhooks).map(|webhook| webhook.name);
    assert!(
        names.any(|name| name == "validating.status.clusterservicbrokers.servicecatalog.k8s.io")
    );
}
