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
        calls.iter().any(|call| call.contains("serviceinstances?") && call.contains("limit=1&")),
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

#[test]
fn watch_events_are_read_however_they_are_split() {
    let server = Server::start(&[]);
    let event = |kind: &str, n| {
        json!({
            "type": kind,
            "object": instance(n, json!({"parameters": {"a": "éééééé"}})),
        })
    };
    let events = vec![
        event("ADDED", 1),
        event("ADDED", 2),
        event("ADDED", 3),
        event("DELETED", 2),
        event("ADDED", 4),
        event("ADDED", 5),
    ];
    server.mock.script.lock().events.insert("serviceinstances", events);
    server.pod.wait_for_cache("ServiceInstance", 4).unwrap();
    assert_eq!(server.pod.metric("service_catalog_cache_errors_total", &[]).unwrap(), 0.0);
}

#[test]
fn a_cache_whose_watch_stays_dead_is_not_trusted() {
    let server = Server::start(&[]);
    let with_id = || server.ask(INSTANCES, review(r#","externalID":"chosen""#));
    assert_eq!(with_id()["allowed"], true);
    {
        let mut script = server.mock.script.lock();
        script.failing = Some(403);
        script.compactions += 1;
    }
    xtask::harness::eventually("it is unready", || {
        anyhow::ensure!(
            server.pod.probes.get("/readyz")?.text.contains("serviceinstances is out of date")
        );
        Ok(())
    })
    .unwrap();
    assert_eq!(with_id()["status"]["details"]["causes"][0]["reason"], "InternalError");
    server.mock.script.lock().failing = None;
    server.pod.wait_until_ready().unwrap();
    assert_eq!(with_id()["allowed"], true);
}

#[test]
fn an_access_review_that_is_throttled_or_undecided_is_no_refusal() {
    let server = Server::start(&[]);
    server.mock.script.lock().throttled = 3;
    assert_eq!(server.ask(INSTANCES, review_with_secret())["allowed"], true);
    for (status, reason) in [
        (
            json!({"allowed": false, "evaluationError": "an authorizer is down"}),
            json!("InternalError"),
        ),
        (
            json!({"allowed": false, "denied": true, "evaluationError": "another is down"}),
            json!("FieldValueForbidden"),
        ),
        (json!({"allowed": true, "evaluationError": "another is down"}), Value::Null),
    ] {
        server.mock.script.lock().access = Some(status);
        let response = server.ask(INSTANCES, review_with_secret());
        assert_eq!(response["status"]["details"]["causes"][0]["reason"], reason);
        assert!(!response.to_string().contains("is down"));
    }
}

#[test]
fn the_crds_are_polled_from_the_api_servers_cache() {
    let server = Server::start(&[]);
    let calls = &server.mock.script.lock().calls;
    let polls: Vec<_> =
        calls.iter().filter(|call| call.contains("customresourcedefinitions")).collect();
    assert!(
        !polls.is_empty() && polls.iter().all(|call| call.ends_with("resourceVersion=0")),
        "{polls:?}"
    );
}

#[test]
fn many_reviews_of_one_plan_read_it_once() {
    let mock = Mock::start();
    let metadata = |name: &str| json!({"namespace": "team", "name": name});
    let spec = json!({
        "serviceClassRef": {"name": "c"},
        "instanceCreateParameterSchema": {"required": ["size"]},
    });
    mock.script.lock().objects.extend([
        ("serviceclasses", vec![json!({"metadata": metadata("c")})]),
        ("serviceplans", vec![json!({"metadata": metadata("p"), "spec": spec})]),
    ]);
    let server = Server::beside(mock, &["--parameter-schema=deny"]);
    std::thread::scope(|scope| {
        for _ in 0..30 {
            scope.spawn(|| {
                assert_eq!(
                    server.ask(INSTANCES, review(r#","parameters":{"size":1}"#))["allowed"],
                    true
                )
            });
        }
    });
    assert_eq!(
        server
            .mock
            .script
            .lock()
            .calls
            .iter()
            .filter(|call| call.ends_with("/serviceplans/p"))
            .count(),
        1
    );
}
