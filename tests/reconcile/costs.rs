//! The reads that waiting takes, and how soon the end of an operation is noticed.

use std::time::Duration;

use serde_json::json;

use crate::{
    broker::Behaviour::*,
    model::{MINUTE, both},
    user::paused,
};

#[test]
fn a_try_reads_only_the_secret_that_was_missing() {
    let sources = (0..50).map(|n| json!({"secretKeyRef": {"name": format!("s{n}"), "key": "k"}}));
    let copies = (0..50).map(
        |n| json!({"addKeysFrom": {"secretRef": {"name": format!("s{n}"), "namespace": "team"}}}),
    );
    for (what, spec) in [
        ("instance/waiting", json!({"parametersFrom": Vec::from_iter(sources)})),
        ("binding", json!({"secretTransforms": Vec::from_iter(copies)})),
    ] {
        both(|mut m| {
            (0..49).for_each(|n| _ = m.secret(&format!("s{n}"), "k", "{}"));
            m.provisioned()
                .create(what, &format!("spec: {spec}"))
                .run(MINUTE * 5)
                .says(what, "s49");
            m.secret_reads = 0;
            assert_eq!(m.run(MINUTE * 10).secret_reads, 10);
            assert!(m.secret("s49", "k", "{}").settle().state(what).starts_with("Ready=True"));
        });
    }
}

#[test]
fn polls_are_a_tenth_of_the_time_so_far_apart() {
    both(|mut m| {
        m.script([Slowly { polls: 1000, state: "succeeded" }])
            .create("instance", "")
            .run(MINUTE * 30);
        let times: Vec<_> =
            m.broker.calls.iter().map(|(time, _)| *time - m.broker.calls[0].0).collect();
        assert!(times.len() > 60);
        for pair in times.windows(2) {
            assert_eq!(pair[1] - pair[0], (pair[0] / 10).clamp(Duration::from_secs(1), MINUTE));
        }
    });
}

#[test]
fn no_call_is_made_on_an_object_that_has_changed_unseen() {
    both(|mut m| {
        m.provisioned().script([Says(500, json!({}))]).delete("instance").settle().calls();
        m.patch("instance", &paused("repairs"));
        // The watch has not delivered that.
        assert!(m.pass(MINUTE * 2, &mut |_| crate::model::Fate::Succeeds));
        m.expect("").is("instance", "Ready=False/Paused");
    });
}

#[test]
fn objects_that_come_or_go_together_do_not_report_their_short_waits() {
    both(|mut m| {
        m.create("binding", "").run(Duration::ZERO).create("instance", "").settle();
        m.delete("instance").delete("binding").settle().is("instance", "gone");
        let reasons = m.events.iter().skip(1).map(|event| event.split(':').next().unwrap());
        assert_eq!(
            Vec::from_iter(reasons),
            [
                "ProvisionedSuccessfully",
                "InjectedBindResult",
                "UnboundSuccessfully",
                "DeprovisionedSuccessfully"
            ]
        );
    });
}
