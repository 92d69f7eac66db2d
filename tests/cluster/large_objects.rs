use serde_json::{Value, json};
use xtask::harness::eventually;

use crate::fixture::{instance, shared, url};

/// Stores an instance, changes it, lets the cache prove that it has it, and deletes it.
fn lives_and_dies(name: &str, metadata: Value, parameters: &str) {
    let plane = &shared().plane;
    plane.namespace("large").unwrap();
    let instances = url("ServiceInstance", "large");
    let mut manifest = instance(name);
    json_patch::merge(
        &mut manifest,
        &json!({"metadata": metadata, "spec": {"externalID": name, "parameters": "@"}}),
    );
    // Without this the API server would store a second copy of every key.
    manifest["metadata"]["managedFields"] = json!([{}]);
    plane
        .api
        .post(&instances, manifest.to_string().replace("\"@\"", parameters))
        .unwrap()
        .ok()
        .unwrap();

    let own = format!("{instances}/{name}");
    plane.api.patch(&own, json!({"spec": {"parameters": {"added": 1}}})).unwrap().ok().unwrap();
    assert_eq!(
        plane.api.patch(&own, json!({"spec": {"externalID": "other"}})).unwrap().causes()[0].0,
        "spec.externalID"
    );
    let mut copy = instance("copy");
    copy["spec"]["externalID"] = name.into();
    eventually("the cache has it", || {
        anyhow::ensure!(
            plane
                .api
                .post(&format!("{instances}?dryRun=All"), &copy)?
                .text
                .contains("already has this ID")
        );
        Ok(())
    })
    .unwrap();

    plane.api.delete(&own).unwrap().ok().unwrap();
    plane.api.patch(&own, json!({"metadata": {"finalizers": null}})).unwrap().ok().unwrap();
    assert_eq!(plane.api.get(&own).unwrap().code, 404);
}

#[test]
fn an_object_of_over_a_megabyte() {
    lives_and_dies("heavy", json!({}), &json!({"blob": "x".repeat(1_200_000)}).to_string());
}

#[test]
fn parameters_nested_nine_thousand_deep() {
    lives_and_dies(
        "deep",
        json!({}),
        &format!(r#"{{"a":{}{}}}"#, "[".repeat(9000), "]".repeat(9000)),
    );
}

#[test]
fn fifty_thousand_items() {
    lives_and_dies("long", json!({}), &json!({"items": vec![json!({"a": 1}); 50_000]}).to_string());
}

#[test]
fn fifty_thousand_labels() {
    lives_and_dies(
        "labelled",
        json!({"labels": (0..50_000).map(|n| (format!("l{n}"), json!(""))).collect::<Value>()}),
        "{}",
    );
}
