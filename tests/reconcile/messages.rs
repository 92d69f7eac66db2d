//! People learn the cause of a failure.

use serde_json::json;
use service_catalog::osb::Response;

use crate::{
    broker::{Behaviour::*, answer},
    catalogs::relist,
    model::both,
    user::{GENERATED, secret_name},
};

#[test]
fn a_failed_bind_keeps_its_cause_through_a_clean_up_that_fails_too() {
    both(|mut m| {
        let words = format!("at the start{}the user limit is reached", ".".repeat(5000));
        m.provisioned().script([Says(500, json!({"description": words})), Unreachable]);
        m.create("binding", GENERATED)
            .settle()
            .says("binding", "at the start")
            .says("binding", "user limit");
        assert_eq!(m.get("binding")["status"]["lastConditionState"], "UnbindCallFailed");
        m.restart()
            .settle()
            .reported("is not cleaned up, since the service may be in use (the bind failed");
    });
}

#[test]
fn a_bind_that_must_be_asynchronous_names_the_cure() {
    for (is_on, cure) in [(false, "asyncBindingOperationsEnabled"), (true, "bindings_retrievable")]
    {
        both(|mut m| {
            m.settings.async_bindings = is_on;
            m.provisioned().script([Says(422, json!({"error": "AsyncRequired"}))]);
            m.create("binding", "").settle().says("binding", cure);
        });
    }
}

#[test]
fn a_bind_with_no_keys_says_so() {
    both(|mut m| {
        m.provisioned()
            .script([Says(201, json!({"creds": {"a": "b"}}))])
            .create("binding", "")
            .settle();
        m.says("binding", "had no credentials").reported("NoCredentials");
    });
}

#[test]
fn a_brokers_condition_says_what_is_wrong_with_its_login_its_url_or_its_reply() {
    both(|mut m| {
        m.secret("login", "username", "operator");
        let data = &mut m.cluster.secrets.get_mut(&secret_name("login")).unwrap().data;
        data.insert("password".into(), "hush-1\n".into());
        m.broker.stand_in = Some(Box::new(|_| answer(401, &json!({"message": "not hush-1"}))));
        let login = "authInfo: {basic: {secretRef: {name: login, namespace: team}}}";
        m.patch("broker", &format!("spec: {{url: 'https://b.example?key=hush', {login}}}"))
            .settle();
        m.says("broker", "401: not <redacted>; the password ends in a newline");
        m.says("broker", "the query in its URL is not sent");
        let body = || Ok("{\n\"services\": [hush]}".to_owned().into());
        m.broker.stand_in = Some(Box::new(move |_| Response::Answered {
            code: 200,
            retry_after: None,
            body: body(),
        }));
        relist(&mut m, |_| ())
            .says("broker", "the reply is no JSON: expected value at line 2 column 14");
        assert!(!m.events.concat().contains("hush"));
    });
}
