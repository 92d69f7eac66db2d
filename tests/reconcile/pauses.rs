//! The annotation `paused`.

use serde_json::json;

use crate::{
    broker::Behaviour::*,
    model::{MINUTE, both},
    user::paused,
};

const PAUSED: &str = "Ready=False/Paused";

#[test]
fn a_pause_holds_a_binding_and_its_secret_wherever_it_is_set() {
    for what in ["binding", "instance", "broker"] {
        both(|mut m| {
            m.bound().patch(what, &paused("repairs")).settle();
            m.is("binding", "Ready=True/InjectedBindResult").delete("binding").run(MINUTE * 90);
            m.is("binding", PAUSED).says("binding", "repairs").expect("");
            assert_eq!(m.credentials()["port"], "5432");
            m.patch(what, &paused("null")).settle().is("binding", "gone").expect("Unbind");
        });
    }
}

#[test]
fn a_paused_broker_is_not_asked_for_its_catalog() {
    both(|mut m| {
        m.patch("broker", &paused("repairs")).run(MINUTE * 25 * 60).is("broker", PAUSED).expect("");
        m.patch("broker", &paused("null")).settle().expect("GetCatalog");
        m.is("broker", "Ready=True/FetchedCatalog");
    });
}

#[test]
fn the_time_of_a_pause_does_not_count_towards_the_deadline() {
    both(|mut m| {
        m.script([Says(202, json!({})), Says(200, json!({"state": "in progress"}))]);
        m.create("instance", "").settle().patch("instance", &paused("repairs")).calls();
        m.run(MINUTE * 120).is("instance", PAUSED).expect("");
        m.patch("instance", &paused("null")).run(MINUTE * 30).expect("PollLastOperation+");
        m.is("instance", "Ready=False/Provisioning");
    });
}

#[test]
fn a_paused_request_can_be_corrected() {
    both(|mut m| {
        m.provisioned().patch("instance", &paused("check the size"));
        m.patch("instance", "spec: {parameters: {size: 20}}").settle().is("instance", PAUSED);
        m.patch("instance", "spec: {parameters: {size: 500}}").settle().expect("");
        assert_eq!(m.patch("instance", &paused("null")).settle().sent()["parameters"]["size"], 500);
        m.expect("UpdateInstance");
    });
}
