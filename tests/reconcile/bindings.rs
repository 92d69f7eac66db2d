//! Binding, and the binding's Secret.

use serde_json::json;

use crate::{
    broker::{Behaviour::*, Failure},
    model::{MINUTE, both},
    user::GENERATED,
};

const READY: &str = "Ready=True/InjectedBindResult";
const NOT_WRITTEN: &str = "Ready=False/ErrorInjectingBindResult";

#[test]
fn it_follows_an_instance_whose_first_try_is_cleaned_up() {
    both(|mut m| {
        m.script([Says(500, json!({})), AtOnce])
            .create("binding", "")
            .create("instance", GENERATED)
            .settle();
        m.is("binding", READY)
            .expect("ProvisionInstance DeprovisionInstance ProvisionInstance Bind");
    });
}

#[test]
fn transforms_apply_in_order_and_numbers_keep_their_digits() {
    both(|mut m| {
        let credentials = json!({"id": 12_345_678_901_234_567_890_u64, "a b": null, "pool": {"hosts": ["a", "b"]}});
        m.provisioned()
            .secret("extra", "ca", "pem")
            .script([Says(201, json!({"credentials": credentials}))]);
        m.create(
            "binding",
            "spec: {secretTransforms: [{renameKey: {from: a b, to: none}}, {renameKey: {from: id, to: id}}, {}, \
             {addKeysFrom: {secretRef: {namespace: team, name: extra}}}, {addKey: {key: empty}}, \
             {addKey: {key: url, jsonPathExpression: '{.pool.hosts[*]}/{.id}/{.ca}'}}]}",
        );
        let wanted = json!({
            "ca": "pem", "empty": "", "id": "12345678901234567890", "none": "null",
            "pool": r#"{"hosts":["a","b"]}"#, "url": "a b/12345678901234567890/pem",
        });
        assert_eq!(m.settle().credentials(), wanted);
    });
}

#[test]
fn no_call_is_made_for_a_secret_that_cannot_be_written() {
    for transform in [
        "addKey: {key: a, jsonPathExpression: '{.a'}",
        "addKey: {key: a b}",
        "addKeysFrom: {secretRef: {namespace: team, name: absent}}",
    ] {
        both(|mut m| {
            m.provisioned()
                .create("binding", &format!("spec: {{secretTransforms: [{{{transform}}}]}}"));
            m.settle().is("binding", NOT_WRITTEN).expect("");
        });
    }
    both(|mut m| {
        m.provisioned()
            .secret("login", "mine", "1")
            .create("binding", "")
            .settle()
            .is("binding", NOT_WRITTEN);
        assert_eq!(
            m.delete("binding").settle().is("binding", "gone").expect("").credentials(),
            json!({"mine": "1"})
        );
    });
}

#[test]
fn after_the_call_only_the_write_is_retried_and_a_restart_fetches() {
    both(|mut m| {
        let transform = "{addKey: {key: a, jsonPathExpression: '{.password[0]}'}}";
        m.provisioned().create("binding", &format!("spec: {{secretTransforms: [{transform}]}}"));
        m.run(MINUTE * 9)
            .is("binding", NOT_WRITTEN)
            .expect("Bind")
            .restart()
            .settle()
            .expect("GetBinding");
        assert!(!m.get("binding").to_string().contains("hush"));
        m.delete("binding").settle().expect("Unbind");
    });
}

#[test]
fn costly_transforms_are_refused() {
    both(|mut m| {
        let double = ["{addKey: {key: password, jsonPathExpression: '{.password}{.password}'}}";
            60]
            .join(",");
        m.provisioned().create("binding", &format!("spec: {{secretTransforms: [{double}]}}"));
        m.run(MINUTE / 60).is("binding", NOT_WRITTEN).reported("too much work");
    });
}

#[test]
fn a_doubtful_bind_is_cleaned_up_and_a_failed_one_stays_failed() {
    both(|mut m| {
        m.provisioned()
            .script([Fails { does_work: true, how: Failure::Timeout }, AtOnce])
            .create("binding", GENERATED);
        m.settle().is("binding", READY).expect("Bind Unbind Bind");
        m.script([Slowly { polls: 1, state: "failed" }, AtOnce])
            .create("binding/other", GENERATED)
            .settle();
        m.is("binding/other", "Ready=False/OrphanMitigationSuccessful Failed=True/BindCallFailed");
        m.restart().settle().expect("Bind PollBindingLastOperation Unbind");
    });
}

#[test]
fn a_failed_fetch_is_repeated_and_never_unbinds() {
    both(|mut m| {
        m.provisioned().script([
            Slowly { polls: 1, state: "succeeded" },
            AtOnce,
            Says(503, json!({})),
        ]);
        m.create("binding", "").run(MINUTE * 90).is("binding", "Ready=False/FetchingBindingFailed");
        m.script([AtOnce])
            .settle()
            .is("binding", READY)
            .expect("Bind PollBindingLastOperation GetBinding+");
    });
}

#[test]
fn without_the_gate_a_bind_is_never_asynchronous() {
    both(|mut m| {
        m.settings.async_bindings = false;
        m.provisioned()
            .script([Slowly { polls: 1, state: "succeeded" }])
            .create("binding", "")
            .settle()
            .expect("Bind");
    });
}

#[test]
fn a_refused_update_stops_binds_only_if_the_instance_is_unusable() {
    let stalled = "Stalled=True/ErrorInstanceNotReady Ready=False/ErrorInstanceNotReady";
    for (usable, state) in [(true, READY), (false, stalled)] {
        both(|mut m| {
            m.provisioned().script([Says(422, json!({"instance_usable": usable})), AtOnce]);
            m.patch("instance", "spec: {<plan>ExternalName: large}")
                .settle()
                .create("binding", "")
                .settle()
                .is("binding", state);
            assert_eq!(m.sent()["plan_id"], if usable { "small" } else { "large" });
        });
    }
}

#[test]
fn credentials_with_too_many_keys_are_refused_and_not_kept() {
    both(|mut m| {
        let keys: serde_json::Value = (0..10_000).map(|n| (format!("key{n}"), "v")).collect();
        m.provisioned().script([Says(200, json!({"credentials": keys}))]);
        m.create("binding", "").settle().reported("more than 5000 keys");
        m.expect("Bind GetBinding+").script([Says(200, json!({"credentials": {"a": "b"}}))]);
        m.settle().is("binding", READY);
    });
}
