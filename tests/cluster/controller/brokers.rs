use std::{convert::Infallible, sync::LazyLock};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream};
use http::StatusCode;
use serde_json::json;
use xtask::harness::{
    Catalog, Manager,
    broker::{Broker, catalog_of, reply},
};

use super::Team;
use crate::fixture::binary;

/// A cluster with a controller, for tests that keep to a namespace of their own.
pub fn running() -> &'static (Catalog, Manager, Broker) {
    static RUNNING: LazyLock<(Catalog, Manager, Broker)> = LazyLock::new(|| {
        let catalog =
            Catalog::start(binary(), json!({"asyncBindingOperationsEnabled": true})).unwrap();
        let proxy = Broker::start(catalog_of("proxied")).unwrap();
        let mut command = catalog.plane.isolated(binary());
        command.env("http_proxy", &proxy.url);
        let flags = [
            "--osb-api-request-timeout=8s",
            "--operation-polling-maximum-backoff-duration=1s",
            "-v=4",
        ];
        let manager = Manager::run(&catalog.plane, command, &flags).unwrap();
        (catalog, manager, proxy)
    });
    &RUNNING
}

fn team(namespace: &str) -> Team<'_> {
    Team::new(&running().0.plane, namespace)
}

fn redirect(code: u16, to: &str) -> Response {
    (StatusCode::from_u16(code).unwrap(), [("location", to)]).into_response()
}

#[test]
fn a_broker_that_hangs_holds_up_no_other_and_no_abandon() {
    let Catalog { plane, pod: _pod } = &Catalog::start(binary(), json!({})).unwrap();
    let _manager = Manager::start(plane, binary(), &["--osb-api-request-timeout=1h"]).unwrap();
    let team = Team::new(plane, "team");
    let [slow, _quick] = ["slow", "quick"].map(|name| team.broker(name));
    slow.hang();
    (0..5).for_each(|number| team.order(&format!("stuck-{number}"), "slow"));
    slow.wait_for_calls("PUT", 5).unwrap();
    (5..40).for_each(|number| team.order(&format!("stuck-{number}"), "slow"));
    team.bound("other", "quick");
    team.wait_for("ServiceInstance", "stuck-39", "ProvisionRequestInFlight");
    team.delete("ServiceInstance", "stuck-39");
    team.wait_until_gone("ServiceInstance", "stuck-39");
    assert_eq!(slow.calls("PUT").len(), 5);

    slow.resume();
    (0..39).for_each(|number| {
        team.wait_for("ServiceInstance", &format!("stuck-{number}"), "ProvisionedSuccessfully")
    });
    assert_eq!((slow.calls("PUT").len(), slow.calls("DELETE").len()), (39, 0));
}

#[test]
fn a_bad_reply_gets_a_clear_condition_and_loses_nothing() {
    fn endless() -> Response {
        Body::from_stream(stream::repeat(Ok::<_, Infallible>(&[b' '; 1 << 16][..]))).into_response()
    }
    fn slow() -> Response {
        Body::from_stream(stream::iter([Ok::<_, Infallible>("{")]).chain(stream::pending()))
            .into_response()
    }
    let team = team("bad-replies");
    let broker = team.broker("db");
    team.bound("a", "db");
    team.patch("ServiceInstance", "a", json!({"spec": {"parameters": {"password": "hush-1"}}}));
    team.wait_for("ServiceInstance", "a", "InstanceUpdatedSuccessfully");
    let replies: [(fn() -> Response, _); 5] = [
        (
            || reply(500, &json!({"description": format!("hush-1\n{}", "é".repeat(9000))})),
            "500: hush-1 é",
        ),
        (endless, "is larger than 1 MiB"),
        (slow, "did not arrive whole in time"),
        (|| "<html>hush-1".into_response(), "is no JSON object"),
        (|| redirect(302, "/login"), "a redirect that cannot be followed"),
    ];
    for (index, (bad, words)) in replies.into_iter().enumerate() {
        broker.script(move |call| (call.method == "PATCH").then(bad));
        if index == 0 {
            team.patch("ServiceInstance", "a", json!({"spec": {"updateRequests": 1}}));
        }
        team.wait_for("ServiceInstance", "a", words);
    }
    team.wait_for_event("UpdateInstanceCallFailed", 5);
    let events = team.plane.api.get("/api/v1/namespaces/bad-replies/events").unwrap();
    assert!(!events.text.contains("hush"));
    broker.script(|_| Some(endless()));
    team.patch("ServiceBroker", "db", json!({"spec": {"relistRequests": 1}}));
    team.wait_for("ServiceBroker", "db", "is larger than 32 MiB");

    broker.script(|_| None);
    team.wait_for("ServiceInstance", "a", "InstanceUpdatedSuccessfully");
    assert_eq!((broker.held(), broker.calls("DELETE").len()), (2, 0));
    assert!(!running().1.process.log().contains("hush"));
}

#[test]
fn the_login_follows_a_redirect_only_on_its_own_host() {
    let team = team("redirects");
    let [front, back] = [(); 2].map(|()| Broker::start(catalog_of("db")).unwrap());
    let target = back.url.clone();
    front.script(move |call| {
        Some(match call.uri.path().strip_prefix("/moved") {
            None => redirect(308, &format!("/moved{}", call.uri)),
            Some(path) => redirect(307, &format!("{target}{path}")),
        })
    });
    team.create(
        "ServiceBroker",
        "db",
        json!({"url": front.url.replace("//", "//me:hush%3A2@") + "//"}),
    );
    team.bound("a", "db");
    let login = format!("Basic {}", BASE64_STANDARD.encode("me:hush:2"));
    assert!(front.calls("PUT").iter().all(|call| call.headers["authorization"] == login));
    let arrived = back.calls("PUT");
    assert!(arrived.iter().all(|call| !call.headers.contains_key("authorization") && call.body["plan_id"] == "db"));
    assert_eq!((front.calls("PUT").len(), arrived.len()), (4, 2));
}

#[test]
fn the_proxy_is_used_for_every_broker_but_those_on_loopback() {
    let team = team("proxies");
    team.broker("direct");
    team.create("ServiceBroker", "far", json!({"url": "http://broker.invalid"}));
    team.wait_for("ServiceBroker", "far", "FetchedCatalog");
    assert!(
        running().2.calls("GET").iter().all(|call| call.uri == "http://broker.invalid/v2/catalog")
    );
}

#[test]
fn objects_of_the_greatest_size_and_depth_stop_nothing() {
    let team = team("extremes");
    let broker = team.broker("db");
    let api = &team.plane.api;
    let instances = crate::fixture::url("ServiceInstance", "extremes");
    let deep = format!("{}1{}", r#"{"a":"#.repeat(3000), "}".repeat(3000));
    let sized = |bytes| json!({"a": "x".repeat(bytes)}).to_string();
    for (name, parameters) in
        [("deep", deep), ("large", sized(700_000)), ("huge", sized(1_400_000))]
    {
        let spec = json!({"serviceClassName": "db", "servicePlanName": "db", "parameters": "HERE"});
        let instance = crate::fixture::object("ServiceInstance", name, spec).to_string();
        assert_eq!(
            api.post(&instances, instance.replace("\"HERE\"", &parameters)).unwrap().code,
            201
        );
    }
    // The status could not hold a copy of the parameters, so nothing is ordered.
    assert_eq!(team.wait_for_event("ErrorWithParameters", 1)["involvedObject"]["name"], "huge");
    broker.wait_for_calls("PUT", 2).unwrap();
    team.wait_for("ServiceInstance", "large", "ProvisionedSuccessfully");

    let stray = json!({
        "addKeysFrom": {"secretRef": {"namespace": "catalog/secrets/x/../../../catalog", "name": "a?b"}},
    });
    team.create(
        "ServiceBinding",
        "stray",
        json!({"instanceRef": {"name": "large"}, "secretTransforms": [stray]}),
    );
    team.wait_for("ServiceBinding", "stray", "there is no Secret");
    team.delete("ServiceBinding", "stray");
    for name in ["deep", "large", "huge"] {
        team.delete("ServiceInstance", name);
        team.wait_until_gone("ServiceInstance", name);
    }
    assert_eq!((broker.held(), broker.calls("PUT").len()), (0, 2));
}

#[test]
fn a_large_catalog_is_fetched_again_if_its_broker_is_edited_meanwhile() {
    let team = team("large-catalogs");
    let mut catalog = catalog_of("db");
    catalog["padding"] = "x".repeat(5 << 20).into();
    let broker = Broker::start(catalog).unwrap();
    broker.hang();
    team.create("ServiceBroker", "db", json!({"url": broker.url}));
    broker.wait_for_calls("GET", 1).unwrap();
    team.patch("ServiceBroker", "db", json!({"spec": {"relistRequests": 1}}));
    broker.resume();
    team.wait_for("ServiceBroker", "db", "FetchedCatalog");
}

#[test]
fn a_plan_moves_to_another_service_with_its_labels() {
    let team = team("moves");
    let broker = team.broker("db");
    team.patch("ServicePlan", "db", json!({"metadata": {"labels": {"tier": "gold"}}}));
    broker.edit_catalog(|catalog| catalog["services"][0]["id"] = "db2".into());
    team.patch("ServiceBroker", "db", json!({"spec": {"relistRequests": 1}}));
    team.wait_until_gone("ServiceClass", "db");
    team.create(
        "ServiceInstance",
        "a",
        json!({"serviceClassName": "db2", "servicePlanName": "db"}),
    );
    team.wait_for("ServiceInstance", "a", "ProvisionedSuccessfully");
    assert_eq!(team.get("ServicePlan", "db")["metadata"]["labels"]["tier"], "gold");
}
