//! Replacing a binding's credentials.

use std::{collections::BTreeSet, time::Duration};

use serde_json::json;
use service_catalog::api::binding_id::next;

use crate::{
    broker::{Behaviour::*, Failure},
    model::{Fate, MINUTE, Model, both},
    user::{paused, secret_name},
};

pub const READY: &str = "Ready=True/InjectedBindResult";
pub const ROTATED: &str = "Rotated=True/CredentialsRotated Ready=True/InjectedBindResult";
const HOUR: Duration = Duration::from_secs(3600);

fn held_up(reason: &str) -> String {
    format!("Rotated=False/{reason} {READY}")
}

/// The IDs of the bindings at the broker.
fn at_broker(m: &Model) -> BTreeSet<String> {
    m.broker
        .held
        .iter()
        .filter_map(|path| Some(path.split_once("service_bindings/")?.1.into()))
        .collect()
}

fn not_retrievable(m: &mut Model) -> &mut Model {
    m.broker.catalog["services"][0]["bindings_retrievable"] = false.into();
    m.patch("broker", "spec: {relistRequests: 1}").settle().expect("GetCatalog")
}

#[test]
fn the_old_credentials_go_after_the_overlap() {
    both(|mut m| {
        let before = m.bound_with("").credentials();
        m.cluster.rules.user = json!({"username": "carol"});
        m.ask_for_rotation().settle().is("binding", ROTATED);
        assert!(m.sent()["predecessor_binding_id"].is_null() && m.credentials() != before);
        let binding = m.expect("Bind").get("binding");
        assert_eq!(binding["spec"]["externalID"], next("login"));
        assert_eq!(binding["spec"]["userInfo"]["username"], "carol");
        assert_eq!(binding["status"]["binding"], json!({"name": "login"}));
        assert_eq!(binding["status"]["credentials"]["issuedAt"], "2027-01-15T08:04:00Z");
        assert_eq!(binding["status"]["retiring"][0]["retiresAt"], "2027-01-17T08:04:00Z");
        assert_eq!(binding["status"]["reconciledGeneration"], binding["metadata"]["generation"]);

        m.restart().run(HOUR * 47);
        assert_eq!(at_broker(&m).len(), 2);
        m.run(HOUR).is("binding", ROTATED);
        assert_eq!(at_broker(&m), [next("login")].into());
        // The manifest that it was created from still applies.
        m.patch("binding", "spec: {externalID: login, rotateRequests: null}").calls();
        m.settle().expect("").delete("binding").settle().expect("Unbind");
    });
}

#[test]
fn a_schedule_is_never_late_and_nothing_rotates_without_one() {
    both(|mut m| {
        m.bound_with("rotation: {every: 100m, overlap: 1m}")
            .create("binding/plain", "")
            .settle()
            .calls();
        m.run(MINUTE * 92).expect("").restart().run(MINUTE * 8).expect("Bind Unbind");
        assert_eq!(m.get("binding/plain")["spec"]["externalID"], "plain");
    });
}

#[test]
fn a_binding_of_an_earlier_release_only_gets_its_status_completed() {
    both(|mut m| {
        m.bound().force("binding", "status: {binding: null, credentials: null}");
        let secret = m.cluster.secrets.get_mut(&secret_name("login")).unwrap();
        secret.annotations.clear();
        let (version, writes) = (secret.version.clone(), m.cluster.writes);
        m.restart().run(HOUR).expect("").is("binding", READY);
        assert_eq!(m.get("binding")["status"]["binding"]["name"], "login");
        assert_eq!(
            (m.cluster.writes, &m.cluster.secrets[&secret_name("login")].version),
            (writes + 1, &version)
        );
    });
}

#[test]
fn a_binding_of_the_go_controller_rests_until_it_is_changed() {
    let changes = [
        ("spec: {rotation: {}}", ""),
        ("spec: {secretTransforms: [{addKey: {key: a, stringValue: b}}]}", "GetBinding"),
    ];
    for (change, calls) in changes {
        both(|mut m| {
            m.bound().force(
                "binding",
                "status: {binding: null, credentials: null, observedGeneration: null}",
            );
            m.cluster.secrets.get_mut(&secret_name("login")).unwrap().annotations.clear();
            let writes = m.cluster.writes;
            assert_eq!(m.restart().run(HOUR).expect("").cluster.writes, writes);
            m.patch("binding", change).settle().expect(calls);
            assert_eq!(m.get("binding")["status"]["binding"]["name"], "login");
            assert_eq!(m.credentials()["a"] == "b", !calls.is_empty());
        });
    }
}

#[test]
fn the_predecessor_is_named_only_where_the_plan_takes_it() {
    both(|mut m| {
        m.broker.catalog["services"][0]["plans"][0]["binding_rotatable"] = true.into();
        m.patch("broker", "spec: {relistRequests: 1}").settle().calls();
        m.bound_with("").ask_for_rotation().settle();
        assert_eq!(m.sent()["predecessor_binding_id"], "login");
    });
}

#[test]
fn the_same_credentials_unbind_nothing_whatever_the_transforms() {
    for (has_record, has_own_passwords) in [(true, false), (false, false), (false, true)] {
        both(|mut m| {
            m.broker.has_own_passwords = has_own_passwords;
            not_retrievable(&mut m).bound();
            if !has_record {
                m.cluster.secrets.get_mut(&secret_name("login")).unwrap().annotations.clear();
            }
            let transforms = "secretTransforms: [{addKey: {key: port, stringValue: other}}]";
            m.patch(
                "binding",
                &format!("spec: {{{transforms}, rotateRequests: 1, rotation: {{overlap: 1s}}}}"),
            );
            if has_own_passwords {
                m.settle().expect("Bind Unbind");
                return;
            }
            m.settle().says("binding", "this broker cannot rotate").expect("Bind");
            m.patch("binding", "spec: {rotation: {every: 1m}}").run(HOUR).expect("");
            m.broker.has_own_passwords = true;
            m.patch("binding", "spec: {rotation: {every: 1h}}")
                .ask_for_rotation()
                .settle()
                .expect("Bind Unbind+");
            assert_eq!(at_broker(&m).len(), 1);
        });
    }
}

#[test]
fn a_failed_rotation_is_repeated_under_its_id_and_never_cleaned_up() {
    let failures = [
        Says(400, json!({})),
        Fails { does_work: true, how: Failure::ServerError },
        Fails { does_work: true, how: Failure::Timeout },
        Says(409, json!({})),
    ];
    for failure in failures {
        both(|mut m| {
            let before = not_retrievable(&mut m).bound_with("").credentials();
            m.script([failure.clone()])
                .ask_for_rotation()
                .run(HOUR * 2)
                .is("binding", &held_up("RotationFailed"));
            let mut paths = m.broker.calls.iter().map(|(_, request)| &request.path);
            assert!(paths.all(|path| path.ends_with(&next("login"))) && m.credentials() == before);
            m.expect("Bind+").script([AtOnce]).settle().is("binding", ROTATED);
        });
    }
}

#[test]
fn a_kill_at_any_step_or_a_deletion_after_it_leaves_nothing_behind() {
    for (is_picky, is_slow, deletes) in
        (0..8).map(|bits| (bits & 1 > 0, bits & 2 > 0, bits & 4 > 0))
    {
        for fatal in 0..45 {
            let mut m = Model::new(service_catalog::api::Scope::Cluster);
            if is_picky {
                not_retrievable(&mut m).broker.refuses_repeats = true;
            }
            m.bound_with("rotation: {overlap: 5s}").ask_for_rotation();
            m.script([if is_slow { Slowly { polls: 2, state: "succeeded" } } else { AtOnce }]);
            let mut steps = 0;
            while steps <= fatal {
                m.deliver(usize::MAX);
                let mut fate = |m: &mut Model| {
                    let password = m.credentials()["password"].take();
                    assert!(m.broker.passwords.values().any(|valid| password == *valid));
                    assert!(m.state("binding").ends_with(READY));
                    steps += 1;
                    if steps > fatal { Fate::CrashAfter } else { Fate::Succeeds }
                };
                if !m.pass(MINUTE, &mut fate) {
                    break;
                }
            }
            m.broker.tick();
            m.broker.tick();
            if deletes {
                m.delete("binding").run(MINUTE * 5).is("binding", "gone");
                assert_eq!(at_broker(&m), [].into(), "step {fatal}");
            } else {
                let id =
                    m.run(MINUTE * 5).is("binding", ROTATED).get("binding")["spec"]["externalID"]
                        .clone();
                assert_eq!(json!(at_broker(&m)), json!([id]), "step {fatal}");
            }
        }
    }
}

#[test]
fn a_deletion_outwaits_a_bind_that_is_still_on_its_way() {
    both(|mut m| {
        m.bound_with("")
            .script([Late(Duration::from_secs(15)), AtOnce])
            .ask_for_rotation()
            .run(Duration::ZERO);
        m.delete("binding").restart().settle().is("binding", "gone");
        assert_eq!(at_broker(&m), [].into());
    });
}

#[test]
fn nothing_retires_unless_the_secret_holds_the_successor() {
    both(|mut m| {
        let old = m.bound_with("rotation: {overlap: 10m}").cluster.secrets[&secret_name("login")]
            .data
            .clone();
        m.ask_for_rotation()
            .settle()
            .cluster
            .secrets
            .get_mut(&secret_name("login"))
            .unwrap()
            .data = old;
        m.run(HOUR).is("binding", &held_up("RetirementFailed")).expect("Bind");
        m.ask_for_rotation().run(HOUR).is("binding", ROTATED).expect("Bind Unbind+");
        assert_eq!(at_broker(&m).len(), 1);
    });
}

#[test]
fn one_id_retires_at_a_time_and_the_overlap_can_be_cut_short() {
    both(|mut m| {
        m.bound_with("").ask_for_rotation().settle().expect("Bind");
        m.ask_for_rotation().settle().is("binding", &held_up("RotationQueued")).expect("");
        m.patch("binding", "spec: {rotation: {overlap: 0s}}").settle().expect("Unbind Bind Unbind");
    });
}

#[test]
fn a_failing_unbind_is_retried_and_quotes_no_old_password() {
    both(|mut m| {
        let old = m.bound_with("rotation: {overlap: 0s}").credentials()["password"].take();
        m.script([AtOnce, Says(500, json!({"description": old}))]).ask_for_rotation().settle();
        m.is("binding", &held_up("RetirementFailed")).expect("Bind Unbind+");
        assert!(!format!("{:?}{}", m.events, m.get("binding")).contains("hush"));
        m.script([AtOnce]).settle().is("binding", ROTATED);
    });
}

#[test]
fn an_object_from_the_past_follows_its_secret() {
    for has_status in [true, false] {
        both(|mut m| {
            let export = m.bound_with("rotation: {overlap: 10m}").get("binding").clone();
            m.ask_for_rotation().run(HOUR).ask_for_rotation().settle();
            let (secrets, credentials) = (m.cluster.secrets.clone(), m.credentials());
            m.lose("binding");
            m.cluster.secrets = secrets;
            m.import(&export, has_status).look_at("binding").run(HOUR);
            let latest = next(&next("login"));
            assert_eq!(
                (m.credentials(), &m.get("binding")["spec"]["externalID"]),
                (credentials, &json!(latest))
            );
            assert_eq!(at_broker(&m), [latest].into());
        });
    }
}

#[test]
fn a_secret_from_the_past_gets_the_present_credentials() {
    both(|mut m| {
        let secrets = m.bound_with("rotation: {overlap: 0s}").cluster.secrets.clone();
        let credentials = m.ask_for_rotation().settle().credentials();
        m.cluster.secrets = secrets;
        assert_eq!(m.look_at("binding").settle().is("binding", ROTATED).credentials(), credentials);
    });
}

#[test]
fn a_rotation_replaces_a_secret_that_cannot_be_fetched_again() {
    both(|mut m| {
        not_retrievable(&mut m).bound_with("rotation: {overlap: 0s}").cluster.secrets.clear();
        m.look_at("binding").settle().ask_for_rotation().settle().expect("Bind");
        m.is("binding", &held_up("OldCredentialsKept"))
            .delete("binding")
            .settle()
            .expect("Unbind+");
    });
}

#[test]
fn a_pause_or_a_second_holder_of_the_id_holds_a_rotation() {
    both(|mut m| {
        m.bound_with("").patch("binding", &paused("repairs")).ask_for_rotation().settle();
        m.is("binding", &held_up("Paused")).expect("");
        m.create("binding/twin", "spec: {externalID: login}")
            .patch("binding", &paused("null"))
            .settle();
        m.is("binding", &held_up("DuplicateExternalID")).expect("");
        m.delete("binding/twin").settle().is("binding", ROTATED).expect("Bind");
    });
}

#[test]
fn a_failed_binding_is_tried_again_only_on_request() {
    both(|mut m| {
        m.provisioned()
            .script([Says(400, json!({})), AtOnce])
            .create("binding", "spec: {rotateRequests: 3}");
        m.settle()
            .patch("binding", "spec: {secretTemplate: {labels: {a: b}}}")
            .settle()
            .expect("Bind");
        assert_eq!(m.get("binding")["status"]["observedGeneration"], 2);
        m.ask_for_rotation().settle().is("binding", READY).expect("Bind");
    });
    both(|mut m| {
        not_retrievable(&mut m).provisioned().broker.refuses_repeats = true;
        m.create("binding", "")
            .crash_after_call()
            .settle()
            .says("binding", "raise spec.rotateRequests");
        m.ask_for_rotation().settle().is("binding", READY).delete("binding").settle();
        assert_eq!(at_broker(&m), [].into());
    });
}

#[test]
fn old_credentials_that_will_not_go_hold_up_no_rotation_and_no_other_unbind() {
    both(|mut m| {
        m.bound_with("rotation: {overlap: 0s}").script([AtOnce, Says(500, json!({}))]);
        let second = m.ask_for_rotation().run(HOUR).credentials();
        m.script([AtOnce, Says(500, json!({})), AtOnce, Says(500, json!({}))]);
        assert_ne!(m.ask_for_rotation().run(MINUTE).credentials(), second);
        assert_eq!(at_broker(&m), ["login".into(), next(&next("login"))].into());
        m.script([AtOnce]).run(HOUR).is("binding", ROTATED);
    });
    both(|mut m| {
        m.bound_with("rotation: {every: 1h, overlap: 10m}").ask_for_rotation().settle();
        let secret = m.cluster.secrets.get_mut(&secret_name("login")).unwrap();
        secret.data.insert("extra".into(), vec![]);
        m.run(MINUTE * 30).is("binding", &held_up("RetirementFailed"));
        m.run(MINUTE * 50).is("binding", ROTATED);
        assert_eq!(at_broker(&m), [next(&next("login"))].into());
    });
}

#[test]
fn only_what_logs_in_makes_credentials_new() {
    let cases = [
        (
            json!({"db": {"password": "same"}, "id": 1}),
            json!({"db": {"password": "same"}, "id": 2}),
            "Bind",
        ),
        (
            json!({"password": "same", "user": "a"}),
            json!({"password": "same", "user": "b"}),
            "Bind Unbind",
        ),
        (json!({"url": "same", "pin": 1}), json!({"url": "same", "pin": 2}), "Bind Unbind"),
    ];
    for (first, second, calls) in cases {
        both(|mut m| {
            let hands_over = |credentials| Says(201, json!({"credentials": credentials}));
            m.provisioned().script([hands_over(&first), hands_over(&second), AtOnce]);
            m.create("binding", "spec: {rotation: {overlap: 0s}}").settle().calls();
            m.ask_for_rotation().settle().expect(calls);
        });
    }
}

#[test]
fn a_secret_from_the_past_is_not_blamed_on_the_broker() {
    both(|mut m| {
        let secrets = not_retrievable(&mut m).bound_with("").cluster.secrets.clone();
        m.ask_for_rotation().settle().cluster.secrets = secrets;
        m.patch("binding", "spec: {rotation: {overlap: 0s}}").ask_for_rotation().settle();
        m.is("binding", &held_up("OldCredentialsKept"));
    });
}

#[test]
fn a_password_that_the_secret_lacks_is_not_quoted() {
    both(|mut m| {
        m.provisioned().script([Says(201, json!({"credentials": {"password": "hush/@#1"}}))]);
        m.create("binding", "spec: {secretTransforms: [{removeKey: {key: password}}]}").settle();
        m.script([Says(500, json!({"description": "have hush/@#1"}))]).ask_for_rotation().settle();
        m.is("binding", &held_up("RotationFailed"));
        assert!(!format!("{:?}{}", m.events, m.get("binding")).contains("hush"));
    });
    both(|mut m| {
        let progress = json!({"state": "in progress", "description": "making hush-new"});
        m.bound_with("").script([Says(202, json!({})), Says(200, progress)]);
        m.ask_for_rotation().run(MINUTE).is("binding", &held_up("Rotating"));
        assert!(!format!("{:?}{}", m.events, m.get("binding")).contains("hush"));
    });
}

#[test]
fn an_immutable_secret_asks_the_broker_for_nothing() {
    both(|mut m| {
        m.bound_with("").cluster.secrets.get_mut(&secret_name("login")).unwrap().is_immutable =
            true;
        m.ask_for_rotation().settle().says("binding", "is immutable").expect("");
    });
}
