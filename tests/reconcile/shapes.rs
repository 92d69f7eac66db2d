//! A Secret's template, and transforms that are corrected.

use serde_json::json;

use crate::{
    broker::Behaviour::*,
    model::{Model, both},
    rotation::READY,
    user::secret_name,
};

const UP_TO_DATE: &str = "SecretUpToDate=True/SecretUpdated Ready=True/InjectedBindResult";

fn transform(expression: &str) -> String {
    format!(
        "spec: {{secretTransforms: [{{addKey: {{key: url, jsonPathExpression: '{expression}'}}}}]}}"
    )
}

#[test]
fn labels_follow_the_spec_and_only_ours_are_removed() {
    both(|mut m| {
        let labels = |m: &Model| json!(m.cluster.secrets[&secret_name("login")].labels);
        m.bound_with("secretTemplate: {labels: {a: '1', b: '2'}, annotations: {note: x}}");
        m.cluster
            .secrets
            .get_mut(&secret_name("login"))
            .unwrap()
            .labels
            .insert("theirs".into(), "3".into());
        m.patch("binding", "spec: {secretTemplate: {labels: {a: null, b: '4'}}}")
            .settle()
            .expect("");
        assert_eq!(labels(m.is("binding", READY)), json!({"b": "4", "theirs": "3"}));
        m.patch("binding", "spec: {secretTemplate: {labels: null, annotations: null}}")
            .ask_for_rotation()
            .settle();
        assert_eq!(labels(&m), json!({"theirs": "3"}));
        assert!(!m.cluster.secrets[&secret_name("login")].annotations.contains_key("note"));
    });
}

#[test]
fn only_selected_values_are_escaped() {
    both(|mut m| {
        m.provisioned()
            .script([Says(201, json!({"credentials": {"password": "a/@#\" é", "port": 1}}))]);
        let add = |escape| {
            format!(
                "{{addKey: {{key: {escape}, escape: {escape}, jsonPathExpression: 'x://{{.password}}@\"{{.port}}'}}}}"
            )
        };
        m.create(
            "binding",
            &format!("spec: {{secretTransforms: [{}, {}]}}", add("URL"), add("JSON")),
        );
        let data = m.settle().credentials();
        assert_eq!(
            [&data["URL"], &data["JSON"]],
            ["x://a%2F%40%23%22%20%C3%A9@\"1", "x://a/@#\\\" é@\"1"]
        );
    });
}

#[test]
fn a_correction_applies_through_a_fetch_and_a_bad_one_harms_nothing() {
    both(|mut m| {
        let before = m.bound().credentials();
        m.patch("binding", &transform("{.absent}")).settle().expect("GetBinding");
        m.is("binding", &format!("SecretUpToDate=False/ErrorInjectingBindResult {READY}"));
        assert_eq!(m.credentials(), before);
        m.patch("binding", &transform("{.port}")).settle().is("binding", UP_TO_DATE).expect("");
        assert_eq!(m.credentials()["url"], "5432");
    });
}

#[test]
fn without_a_fetch_it_waits_for_the_next_rotation() {
    for is_retrievable in [true, false] {
        both(|mut m| {
            m.bound_with("")
                .patch("class", &format!("spec: {{bindingRetrievable: {is_retrievable}}}"));
            m.script([Says(200, json!({}))])
                .patch("binding", &transform("{.port}"))
                .settle()
                .restart()
                .settle();
            m.is("binding", &format!("SecretUpToDate=False/AwaitingRotation {READY}"));
            m.expect(if is_retrievable { "GetBinding" } else { "" })
                .script([AtOnce])
                .ask_for_rotation()
                .settle();
            assert!(m.state("binding").ends_with(UP_TO_DATE) && m.credentials()["url"] == "5432");
        });
    }
}

#[test]
fn a_binding_that_is_stuck_on_a_transform_goes_on_with_no_other_call() {
    both(|mut m| {
        m.provisioned().create("binding", &transform("{.absent}")).settle().expect("Bind");
        m.patch("binding", &transform("{.port}"))
            .run(Default::default())
            .is("binding", READY)
            .expect("");
    });
}

#[test]
fn a_fetch_that_masks_or_omits_the_password_changes_nothing() {
    for fetched in [json!({"password": "****", "port": 5432}), json!({"port": 5432})] {
        for has_record in [true, false] {
            both(|mut m| {
                let before = m.bound().credentials();
                if !has_record {
                    m.cluster.secrets.get_mut(&secret_name("login")).unwrap().annotations.clear();
                }
                m.script([Says(200, json!({"credentials": fetched}))]);
                m.patch("binding", &transform("{.port}")).settle().expect("GetBinding");
                m.is("binding", &format!("SecretUpToDate=False/AwaitingRotation {READY}"));
                assert_eq!(m.credentials(), before);
            });
        }
    }
}
