//! Provisioning and updating.

use std::time::Duration;

use serde_json::json;

use crate::{
    broker::{Behaviour::*, Failure},
    model::{Fate, MINUTE, both},
    user::GENERATED,
};

const READY: &str = "Ready=True/ProvisionedSuccessfully";
const TIMED_OUT: &str = "Failed=True/ErrorReconciliationRetryTimeout";

#[test]
fn what_is_at_rest_gets_no_write_and_no_call() {
    both(|mut m| {
        let writes = m.bound().is("instance", READY).cluster.writes;
        m.restart().look_at("instance").look_at("binding").run(MINUTE * 60).expect("");
        assert_eq!(m.cluster.writes, writes);
    });
}

#[test]
fn an_answer_is_kept_until_it_is_stored() {
    both(|mut m| {
        m.create("instance", "").deliver(9);
        for _ in 0..5 {
            m.pass(MINUTE, &mut |m| {
                if m.broker.calls.is_empty() { Fate::Succeeds } else { Fate::Fails }
            });
        }
        m.is("instance", "Ready=False/ProvisionRequestInFlight");
        m.settle().is("instance", READY).expect("ProvisionInstance");
    });
}

#[test]
fn retries_slow_down_whatever_is_written_until_the_spec_changes() {
    both(|mut m| {
        m.script((0..99).map(|n| Says(403, json!({"description": format!("try {n}")}))));
        let start = m.uptime;
        m.create("instance", "")
            .run(MINUTE * 3)
            .patch("instance", "metadata: {labels: {a: b}}")
            .run(Duration::ZERO);
        let times: Vec<_> =
            m.broker.calls.drain(..).map(|(at, _)| (at - start).as_secs()).collect();
        assert_eq!(times, [0, 1, 3, 7, 15, 31, 63, 123]);
        m.script([AtOnce])
            .patch("instance", "spec: {parameters: {a: 1}}")
            .run(Duration::ZERO)
            .is("instance", READY);
    });
}

#[test]
fn polling_outlasts_a_long_outage() {
    both(|mut m| {
        m.script([Slowly { polls: 1, state: "succeeded" }, Unreachable])
            .create("instance", "")
            .run(MINUTE * 50);
        assert!((85..100).contains(&m.broker.calls.len()));
        m.is("instance", "Ready=False/ErrorPollingLastOperation")
            .script([AtOnce])
            .settle()
            .is("instance", READY);
    });
}

#[test]
fn five_minutes_of_refused_polls_end_it_with_no_clean_up() {
    both(|mut m| {
        m.script([Slowly { polls: 9, state: "succeeded" }, Says(400, json!({}))])
            .create("instance", "");
        m.run(MINUTE * 4).is("instance", "Ready=False/ErrorPollingLastOperation").run(MINUTE * 3);
        m.is(
            "instance",
            "Ready=False/ErrorPollingLastOperation Failed=True/ErrorPollingLastOperation",
        );
        m.expect("ProvisionInstance PollLastOperation+");
        assert_eq!(m.get("instance")["status"]["deprovisionStatus"], "Required");
    });
}

#[test]
fn the_deadline_counts_from_the_first_of_several_doubtful_tries() {
    both(|mut m| {
        m.script(
            (0..200).flat_map(|_| [Fails { does_work: true, how: Failure::ServerError }, AtOnce]),
        );
        m.create("instance", GENERATED).run(MINUTE * 65);
        m.is("instance", &format!("Ready=False/OrphanMitigationSuccessful {TIMED_OUT}")).calls();
        assert!(m.run(MINUTE * 10).expect("").broker.held.is_empty());
    });
}

#[test]
fn the_deadline_ends_an_update_and_leaves_the_service() {
    both(|mut m| {
        m.provisioned()
            .script([Says(503, json!({}))])
            .patch("instance", "spec: {updateRequests: 1}")
            .run(MINUTE * 65);
        m.is("instance", &format!("Ready=False/ErrorReconciliationRetryTimeout {TIMED_OUT}"))
            .expect("UpdateInstance+");
    });
}

#[test]
fn only_the_attempt_that_raised_the_teardown_lowers_it() {
    for (first, calls) in [
        (Unreachable, "ProvisionInstance+"),
        (
            Fails { does_work: true, how: Failure::HangUp },
            "ProvisionInstance+ PollLastOperation DeprovisionInstance",
        ),
    ] {
        both(|mut m| {
            m.script([first.clone(), Says(409, json!({})), AtOnce]).create("instance", "").settle();
            m.delete("instance").settle().is("instance", "gone").expect(calls);
        });
    }
}

#[test]
fn an_update_sends_only_what_has_changed() {
    both(|mut m| {
        m.create("instance", "spec: {parameters: {big: 9007199254740993}}").settle();
        assert_eq!(m.sent()["parameters"]["big"], 9_007_199_254_740_993_u64);
        for (change, plan, parameters) in [
            ("updateRequests: 1", json!("small"), json!(null)),
            (
                "parameters: {big: 9007199254740992}",
                json!("small"),
                json!({"big": 9_007_199_254_740_992_u64}),
            ),
            ("parameters: null", json!("small"), json!({})),
            ("<plan>ExternalName: large", json!("large"), json!(null)),
        ] {
            let sent = m.patch("instance", &format!("spec: {{{change}}}")).settle().sent();
            assert_eq!([&sent["plan_id"], &sent["parameters"]], [&plan, &parameters], "{change}");
            assert_eq!(sent["previous_values"], json!({"service_id": "pg", "plan_id": "small"}));
        }
        m.force("instance", "status: {externalProperties: null}")
            .patch("instance", "spec: {updateRequests: 2}")
            .settle();
        assert_eq!([&m.sent()["plan_id"], &m.sent()["parameters"]], [&json!("large"), &json!({})]);
    });
}

#[test]
fn gates_decide_on_the_dashboard_the_identity_and_defaults() {
    for is_on in [false, true] {
        both(|mut m| {
            m.settings.update_dashboard_url = is_on;
            m.settings.originating_identity = is_on;
            m.settings.plan_defaults = is_on;
            m.patch("class", "spec: {defaultProvisionParameters: {a: {b: 1, c: 1}, d: 1}}");
            m.patch("plan", "spec: {defaultProvisionParameters: {a: {c: 2}}}");
            let url = |url| Says(200, json!({"dashboard_url": url}));
            m.script([url("first"), url("second"), Says(200, json!({}))]);
            m.create("instance", "spec: {parameters: {d: 3}}").settle();
            let parameters =
                if is_on { json!({"a": {"b": 1, "c": 2}, "d": 3}) } else { json!({"d": 3}) };
            assert_eq!(m.sent()["parameters"], parameters);
            assert_eq!(m.broker.calls[0].1.identity.is_some(), is_on);
            m.patch("instance", "spec: {updateRequests: 1}")
                .settle()
                .patch("instance", "spec: {updateRequests: 2}")
                .settle();
            assert_eq!(
                m.get("instance")["status"]["dashboardURL"],
                if is_on { "second" } else { "first" }
            );
        });
    }
}

#[test]
fn a_brokers_words_repeat_no_parameter_and_no_login() {
    both(|mut m| {
        m.secret("auth", "token", "hush-token\n").secret(
            "extra",
            "json",
            r#"{"a": ["hush\"1"], "pin": 73731}"#,
        );
        m.patch("broker", "spec: {authInfo: {bearer: {secretRef: {namespace: team, name: auth}}}}");
        let words = r#"bad hush"1, hush\"1, hush-2, 73731 and hush-token"#;
        m.script([Says(400, json!({"error": "Nope", "description": words}))]);
        m.create(
            "instance",
            "spec: {parameters: {b: hush-2}, parametersFrom: \
            [{secretKeyRef: {name: extra, key: json}}]}",
        );
        m.settle().reported(
            "400: Nope: bad <redacted>, <redacted>, <redacted>, <redacted> and <redacted>",
        );
        // An inline parameter stands beside the status anyway.
        m.says("instance", "bad <redacted>, <redacted>, hush-2, <redacted> and <redacted>");
        assert!(!m.events.concat().contains("hush"));
    });
}

#[test]
fn the_checksum_is_the_go_controllers() {
    both(|mut m| {
        m.create(
            "instance",
            "spec: {parameters: {a: 'x<y'}, parametersFrom: \
            [{secretKeyRef: {name: extra, key: json}}]}",
        );
        m.settle().is("instance", "Ready=False/ErrorWithParameters").expect("");
        m.secret("extra", "json", "\u{feff}{\"b\": [1, 2.5, null]}\r\n").settle();
        let recorded = &m.get("instance")["status"]["externalProperties"];
        assert_eq!(recorded["parameters"], json!({"a": "x<y", "b": "<redacted>"}));
        assert_eq!(
            recorded["parameterChecksum"],
            "5cceb9dc95fb0d638d204c3926a4ce527c5d8edeb65568115eadac733ca01fc6"
        );
    });
}

#[test]
fn an_object_that_was_never_admitted_gets_no_call() {
    for id in ["null", "'..'"] {
        both(|mut m| {
            m.create("instance", "").force("instance", &format!("spec: {{externalID: {id}}}"));
            m.settle().is("instance", "Ready=False/NotAdmitted").expect("");
        });
    }
}

#[test]
fn statuses_of_earlier_releases_are_completed() {
    both(|mut m| {
        m.provisioned().force(
            "instance",
            "status: {observedGeneration: 0, provisionStatus: null, colour: red}",
        );
        let status = &m.settle().expect("").get("instance")["status"];
        assert_eq!(
            json!([status["observedGeneration"], status["provisionStatus"], status["colour"]]),
            json!([2, "Provisioned", "red"])
        );
        // A service that works is in no doubt, whatever the flag says.
        m.force("instance", "status: {orphanMitigationInProgress: true}")
            .settle()
            .is("instance", READY)
            .expect("");

        let bare = "provisionStatus: null, reconciledGeneration: 0, externalProperties: null, conditions: []";
        m.force("instance", &format!("status: {{orphanMitigationInProgress: true, {bare}}}"))
            .settle();
        m.is("instance", READY).expect("ProvisionInstance");
    });
}

#[test]
fn a_brokers_words_are_left_out_once_the_secret_has_changed() {
    both(|mut m| {
        let quoting = Says(200, json!({"state": "in progress", "description": "setting hush-1"}));
        m.secret("extra", "json", r#"{"a": "hush-1"}"#).script([Says(202, json!({})), quoting]);
        m.create("instance", "spec: {parametersFrom: [{secretKeyRef: {name: extra, key: json}}]}");
        m.settle()
            .reported("setting <redacted>")
            .secret("extra", "json", r#"{"a": "other"}"#)
            .settle();
        assert!(!m.events.concat().contains("hush"));
    });
}

#[test]
fn a_denied_instance_reaches_no_broker_until_the_policy_allows_it() {
    both(|mut m| {
        m.create("instance", "").cluster.rules.govern("allow: [], message: Ask us.");
        m.run(MINUTE * 120).is("instance", "Ready=False/DeniedByPolicy").reported("Ask us.");
        m.expect("").cluster.rules.govern("");
        m.run(MINUTE).expect("ProvisionInstance");
    });
}

#[test]
fn parameters_whose_copy_cannot_be_stored_get_a_condition() {
    both(|mut m| {
        m.create("instance", &format!("spec: {{parameters: {{a: {}}}}}", "<x10000>".repeat(80)));
        m.settle()
            .expect("")
            .is("instance", "Ready=False/ErrorWithParameters")
            .reported("parametersFrom");
    });
}

#[test]
fn the_brokers_answer_is_still_shown_after_the_clean_up() {
    both(|mut m| {
        m.script([Says(500, json!({"description": "db down"})), AtOnce])
            .create("instance", GENERATED)
            .settle();
        let is_shown = |event: &String| {
            event.starts_with("OrphanMitigationSuccessful") && event.contains("db down")
        };
        assert!(m.events.iter().any(is_shown), "{:#?}", m.events);
    });
}
