//! A binding is Ready only beside its own credentials, and no message shows them.

use serde_json::json;
use service_catalog::{api::BINDING_ID_ANNOTATION, reconcile::cache::Secret};

use crate::{
    broker::Behaviour::*,
    model::{Model, both},
    user::secret_name,
};

const READY: &str = "Ready=True/InjectedBindResult";
const MISSING: &str = "Ready=False/SecretMissing";

/// Creates a Secret with no owner, as a restore does.
fn restore<'m>(m: &'m mut Model, mark: Option<&str>) -> &'m mut Model {
    secret(m.secret("login", "password", "restored"))
        .annotations
        .extend(mark.map(|id| (BINDING_ID_ANNOTATION.into(), id.into())));
    m.look_at("binding").settle()
}

fn secret(m: &mut Model) -> &mut Secret {
    m.cluster.secrets.get_mut(&secret_name("login")).unwrap()
}

#[test]
fn a_lost_secret_is_fetched_again_or_reported() {
    both(|mut m| {
        m.bound().cluster.secrets.clear();
        m.look_at("binding").settle().is("binding", READY).expect("GetBinding");
        assert_eq!(m.credentials()["port"], "5432");
        m.patch("class", "spec: {bindingRetrievable: false}").cluster.secrets.clear();
        m.look_at("binding").settle().is("binding", MISSING).expect("");
    });
}

#[test]
fn a_fetch_with_no_credentials_writes_nothing() {
    for body in [json!({}), json!({"credentials": null}), json!({"credentials": {}})] {
        both(|mut m| {
            m.bound().script([Says(200, body.clone())]).cluster.secrets.clear();
            m.look_at("binding").settle().is("binding", MISSING).expect("GetBinding+");
            assert!(m.cluster.secrets.is_empty());
        });
    }
}

#[test]
fn only_an_ownerless_secret_with_the_bindings_mark_is_taken_back() {
    for (mark, state) in [(Some("login"), READY), (Some("another"), MISSING), (None, MISSING)] {
        both(|mut m| {
            restore(m.bound(), mark).is("binding", state).expect("");
            assert_eq!(m.credentials(), json!({"password": "restored"}));
            assert_eq!(secret(&mut m).controller.is_some(), state == READY);
            m.delete("binding").settle().is("binding", "gone");
            assert_eq!(m.cluster.secrets.is_empty(), state == READY);
        });
    }
}

#[test]
fn a_secret_that_was_orphaned_on_purpose_stays_so() {
    both(|mut m| {
        secret(m.bound()).controller = None;
        m.look_at("binding").settle().is("binding", READY).delete("binding").settle();
        assert_eq!(m.expect("Unbind").credentials()["port"], "5432");
    });
}

#[test]
fn a_binding_that_is_created_again_keeps_the_credentials_that_are_handed_over_only_once() {
    for answer in [Says(409, json!({})), Says(200, json!({}))] {
        both(|mut m| {
            let export = m.bound().lose("binding");
            restore(&mut m, Some("login")).script([answer.clone()]).import(&export, false).settle();
            assert_eq!(m.is("binding", READY).credentials(), json!({"password": "restored"}));
        });
    }
}

#[test]
fn a_brokers_words_show_neither_credentials_nor_the_instances_secrets() {
    both(|mut m| {
        let from = "spec: {parametersFrom: [{secretKeyRef: {name: extra, key: json}}]}";
        m.secret("extra", "json", r#"{"root": "hush-root"}"#).create("instance", from).settle();
        m.script([Says(500, json!({"description": "no login with hush-root"})), AtOnce]);
        m.create("binding", "").settle().reported("no login with <redacted>");
        m.script([Says(500, json!({"description": "cannot drop hush"}))])
            .delete("binding")
            .settle();
        m.says("binding", "cannot drop <redacted>").restart().settle();
        assert!(!format!("{:?}{}", m.events, m.get("binding")).contains("hush"));
    });
}
