//! What the controller's work costs the API server, and how that grows. Nothing here is timed.

use serde_json::json;
use service_catalog::api::Kind;
use xtask::harness::{
    broker::{Broker, catalog_of, reply},
    load::{Load, each},
};

use crate::fixture::binary;

#[test]
fn requests_are_few_and_grow_in_step_with_the_work() {
    let load = Load::start(binary()).unwrap();
    let [come, go] = load.come_and_go("services", 100).unwrap();
    // Deletions that wait at the same time share a list, so a slow machine makes more of those.
    assert!(come.requests <= 1300.0 && go.requests - go.lists <= 1400.0, "{come:?} {go:?}");
    assert!(go.lists < 100.0, "{go:?}");

    // A list for each would be 100 lists of 100 bindings, of about 1.5 KB each.
    let deletions = load.delete_beside_bindings(100).unwrap();
    assert!(deletions.listed_bytes < 100.0 * 30_000.0, "{deletions:?}");
    let quota = load.fill_quota(100).unwrap();
    assert!(quota.lists <= 5.0, "{quota:?}");
}

#[test]
fn a_quota_holds_against_a_burst_that_is_counted_in_the_webhooks_cache() {
    let mut load = Load::start(binary()).unwrap();
    load.restart(|load| {
        load.catalog.plane.namespace("burst")?;
        each(60, |n| load.order("burst", &format!("order-{n}"), "db", &[]))?;
        load.limit("burst", 40)
    })
    .unwrap();
    load.wait_for_count(Kind::INSTANCE, "Ready", 40).unwrap();
    load.wait_for_count(Kind::INSTANCE, "Waiting", 20).unwrap();
    assert_eq!(load.broker.held(), 40);
}

#[test]
fn one_tenant_holds_neither_all_of_a_brokers_calls_nor_all_of_the_memory() {
    let load = Load::start(binary()).unwrap();
    let plane = &load.catalog.plane;
    let value = |key: &str| json!({key: "x".repeat(1_000_000)}).to_string();
    for (namespace, name) in
        [("greedy", "a"), ("greedy", "b"), ("greedy", "c"), ("greedy", "d"), ("other", "a")]
    {
        plane.namespace(namespace).unwrap();
        let secret = json!({"metadata": {"name": name}, "stringData": {"json": value(name)}});
        plane
            .api
            .post(&format!("/api/v1/namespaces/{namespace}/secrets"), secret)
            .unwrap()
            .ok()
            .unwrap();
    }
    let secrets = ["a", "b", "c", "d"].map(String::from);
    load.broker.hang_if(|call| call.body["context"]["namespace"] == "greedy");
    each(8, |n| load.order("greedy", &format!("order-{n}"), "db", &secrets)).unwrap();
    load.broker.wait_for_calls("PUT", 4).unwrap();
    load.order("other", "order", "db", &secrets[..1]).unwrap();
    load.wait_for(Kind::INSTANCE, "other", "order", "Ready").unwrap();
    assert_eq!(load.broker.calls("PUT").len(), 5);

    // An answer that has words takes the Secrets again, to hide their values.
    let mut refusals = 0..8;
    load.broker.script(move |call| {
        (call.method == "PUT" && refusals.next().is_some())
            .then(|| reply(429, &json!({"description": "busy"})))
    });
    load.broker.resume();
    load.wait_for_count(Kind::INSTANCE, "Ready", 9).unwrap();
}

#[test]
fn a_tenants_stalled_catalogs_do_not_hold_up_a_large_one() {
    let load = Load::start(binary()).unwrap();
    let stalled = load.stall_catalogs("greedy", 10).unwrap();
    let mut catalog = catalog_of("large");
    catalog["padding"] = " ".repeat(2 << 20).into();
    load.register("large", &Broker::start(catalog).unwrap()).unwrap();
    // None of the stalled calls has timed out meanwhile.
    assert_eq!(stalled.calls("GET").len(), 10);
}
