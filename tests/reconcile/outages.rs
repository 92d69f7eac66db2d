//! A broker's condition during an outage, and what waits for it.

use std::time::Duration;

use serde_json::json;
use service_catalog::osb::Response;

use crate::{
    broker::{Behaviour::*, answer},
    model::{MINUTE, Model, both},
};

const DOWN: &str = "Ready=False/ErrorFetchingCatalog";
const UP: &str = "Ready=True/FetchedCatalog";
const SOON: Duration = Duration::from_secs(45);

fn break_down(m: &mut Model, response: fn() -> Response) -> &mut Model {
    m.settings.max_backoff = MINUTE * 20;
    m.broker.stand_in = Some(Box::new(move |_| response()));
    m
}

fn repair(m: &mut Model) -> &mut Model {
    m.broker.stand_in = None;
    m.run(SOON)
}

#[test]
fn an_outage_shows_at_once_and_what_waited_goes_on_after_it() {
    let outages: [fn() -> Response; 4] = [
        || Response::NotConnected("refused".into()),
        || answer(401, &json!({})),
        || answer(429, &json!({})),
        || Response::Answered {
            code: 503,
            retry_after: Some(MINUTE * 60),
            body: Ok(String::new().into()),
        },
    ];
    for response in outages {
        both(|mut m| {
            break_down(m.provisioned(), response).create("binding", "").create("instance/new", "");
            m.run(Duration::from_secs(1)).is("broker", DOWN).run(MINUTE * 18);
            let fetches =
                m.broker.calls.iter().filter(|(_, call)| call.path == "/v2/catalog").count();
            assert_eq!(fetches + m.broker.checks.len(), 1 + 2 * 18);
            repair(&mut m).is("broker", UP).is("binding", "Ready=True/InjectedBindResult");
            m.is("instance/new", "Ready=True/ProvisionedSuccessfully").calls();
            m.run(MINUTE * 10).expect("");
        });
    }
}

#[test]
fn a_broker_that_answers_only_its_catalog_still_gets_the_backoff() {
    both(|mut m| {
        m.settings.max_backoff = MINUTE * 20;
        m.script([Says(500, json!({}))]).create("instance", "").run(MINUTE * 30).is("broker", UP);
        assert_eq!(m.broker.calls.len(), 11);
        let pauses = m.broker.checks.windows(2).map(|pair| pair[1] - pair[0]);
        assert_eq!(pauses.min(), Some(MINUTE / 2));
    });
}

#[test]
fn a_check_of_health_is_no_manual_relist() {
    both(|mut m| {
        m.provisioned().patch("broker", "spec: {relistBehavior: Manual}").settle();
        m.broker.catalog["services"][0]["plans"][1]["name"] = "huge".into();
        break_down(&mut m, || answer(503, &json!({})))
            .create("binding", "")
            .settle()
            .is("broker", DOWN);
        repair(&mut m).is("broker", UP).is("binding", "Ready=True/InjectedBindResult");
        assert_eq!(m.get("plan/large")["spec"]["externalName"], "large");
    });
}

#[test]
fn a_deleted_broker_is_checked_too() {
    both(|mut m| {
        m.provisioned().delete("broker").settle();
        break_down(&mut m, || answer(503, &json!({})))
            .delete("instance")
            .run(MINUTE * 18)
            .is("broker", DOWN);
        repair(&mut m).is("instance", "gone").is("broker", "gone");
    });
}

#[test]
fn a_login_that_is_gone_shows_on_the_broker() {
    both(|mut m| {
        m.secret("login", "token", "hush");
        m.patch(
            "broker",
            "spec: {authInfo: {bearer: {secretRef: {name: login, namespace: team}}}}",
        )
        .settle();
        m.cluster.secrets.clear();
        m.create("instance", "")
            .run(MINUTE * 9)
            .is("broker", DOWN)
            .says("broker", "there is no Secret");
        m.secret("login", "token", "hush")
            .run(SOON)
            .is("instance", "Ready=True/ProvisionedSuccessfully");
    });
}
