//! An instance whose Secrets change.

use serde_json::json;

use crate::{
    broker::Behaviour::*,
    model::{Model, both},
};

fn order(m: &mut Model, follows: bool) -> &mut Model {
    let spec = format!(
        "spec: {{followSecrets: {follows}, parameters: {{a: 1}}, parametersFrom: [{{secretKeyRef: {{name: extra, key: json}}}}]}}"
    );
    m.secret("extra", "json", r#"{"root": "one"}"#)
        .create("instance", &spec)
        .settle()
        .expect("ProvisionInstance")
}

fn change<'m>(m: &'m mut Model, value: &str) -> &'m mut Model {
    m.secret("extra", "json", &json!({"root": value}).to_string()).look_at("instance").settle()
}

#[test]
fn each_new_checksum_is_one_update_in_the_last_requesters_name() {
    both(|mut m| {
        change(order(&mut m, true), "one").expect("");
        assert_eq!(change(&mut m, "two").sent()["parameters"], json!({"a": 1, "root": "two"}));
        assert_eq!(
            m.expect("UpdateInstance").get("instance")["spec"]["userInfo"]["username"],
            "bob"
        );
        change(m.restart(), "two")
            .expect("")
            .is("instance", "Ready=True/InstanceUpdatedSuccessfully");

        change(m.script([Says(400, json!({})), AtOnce]), "bad").expect("UpdateInstance");
        change(m.restart(), "bad").expect("").says("instance", "the update with them has failed");
        change(&mut m, "two").is("instance", "Ready=True/InstanceUpdatedSuccessfully");
    });
}

#[test]
fn otherwise_a_condition_says_that_they_differ() {
    both(|mut m| {
        let ready = "Ready=True/ProvisionedSuccessfully";
        change(order(&mut m, false), "two")
            .is("instance", &format!("ParametersChanged=True/SecretsChanged {ready}"));
        change(&mut m, "one").is("instance", ready).expect("");
        change(&mut m, "two")
            .patch("instance", "spec: {followSecrets: true}")
            .settle()
            .expect("UpdateInstance");
        m.is("instance", "Ready=True/InstanceUpdatedSuccessfully");
    });
}

#[test]
fn a_refused_edit_of_the_spec_is_no_change_of_a_secret() {
    both(|mut m| {
        order(&mut m, true)
            .script([Says(400, json!({}))])
            .patch("instance", "spec: {parameters: {a: 2}}");
        change(m.settle().expect("UpdateInstance"), "one").expect("");
    });
}
