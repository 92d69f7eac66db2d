use serde_json::{Value, json};

use crate::{
    fixture::{INSTANCES, Server, review, review_with_secret},
    mock::Mock,
};

fn instance(name: usize, spec: Value) -> Value {
    json!({"metadata": {"namespace": "team", "name": format!("i{name}")}, "spec": spec})
}

#[test]
fn a_failed_lookup_denies_and_names_the_cause() {
    let server = Server::start(&[]);
    let message = || {
        assert_eq!(server.ask(INSTANCES, review(""))["allowed"], true);
        let response = server.ask(&format!("{INSTANCES}?timeout=2s"), review_with_secret());
        response["status"]["message"].as_str().unwrap_or_default().to_owned()
    };
    server.mock.script.lock().hanging = true;
    assert!(message().ends_with("the API server did not answer in time"));
    server.mock.script.lock().failing = Some(429);
    assert!(message().ends_with("the API server answered 429 Too Many Requests"));
    assert_eq!(server.pod.probes.get("/readyz").unwrap().code, 200);
    *server.mock.script.lock() = Default::default();
    assert_eq!(message(), "");
}

#[test]
fn a_cache_recovers_from_410_and_429() {
    let server = Server::start(&[]);
    {
        let mut script = server.mock.script.lock();
        script.objects.insert("serviceinstances", (0..3).map(|n| instance(n, json!({}))).collect());
        script.compactions += 1;
    }
    server.pod.wait_for_cache("ServiceInstance", 3).unwrap();
    {
        let mut script = server.mock.script.lock();
        script.objects.clear();
        (script.failing, script.compactions) = (Some(429), 2);
    }
    let failed = || server.pod.metric("service_catalog_cache_errors_total", &["ServiceInstance"]);
    xtask::harness::eventually("a list has failed", || {
        anyhow::ensure!(failed()? > 0.0);
        Ok(())
    })
    .unwrap();
    server.pod.wait_for_cache("ServiceInstance", 3).unwrap();
    server.mock.script.lock().failing = None;
    server.pod.wait_for_cache("ServiceInstance", 0).unwrap();
}

#[test]
fn neither_odd_nor_huge_objects_stop_a_cache() {
    let mock = Mock::start();
    let odd = [json!("text"), json!({"externalID": 5, "parametersFrom": {}}), json!(null)];
    let specs = odd
        .into_iter()
        .chain(vec![json!({"parameters": {"a": "x".repeat(1_200_000)}}); 6])
        .chain(vec![json!({}); 200]);
    mock.script
        .lock()
        .objects
        .insert("serviceinstances", specs.enumerate().map(|(n, spec)| instance(n, spec)).collect());
    let server = Server::beside(mock, &[]);
    server.pod.wait_for_cache("ServiceInstance", 209).unwrap();
    let calls = &server.mock.script.lock().calls;
    assert!(
        calls.iter().any(|call| call.contains("serviceinstances?limit=1&")),
        "pages shrink: {calls:?}"
    );
    assert!(calls.iter().all(|call| !call.contains("secrets")));
}

#[test]
fn a_name_never_becomes_part_of_a_url() {
    let server = Server::start(&[]);
    let sneaky = review("").replace(r#""c","servicePlanName":"p""#, r#""../../secrets/x?a=b""#);
    let response = server.ask("/mutating-serviceinstances", sneaky);
    assert_eq!(response["status"]["details"]["causes"][0]["reason"], "FieldValueNotFound");
    assert!(server.mock.script.lock().calls.iter().all(|call| !call.contains("secrets")));
}

#[test]
fn namespaced_classes_are_not_watched_when_their_gate_is_off() {
    let server = Server::start(&["--feature-gates", "NamespacedServiceBroker=false"]);
    assert!(
        server
            .mock
            .script
            .lock()
            .calls
            .iter()
            .all(|call| !call.contains("/serviceclasses") && !call.contains("/serviceplans"))
    );
}
