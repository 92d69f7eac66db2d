//! Credentials that the broker has given an end. The models' clock starts at 08:00.

use serde_json::json;

use crate::{
    model::{MINUTE, both},
    rotation::{READY, ROTATED},
};

const EXPIRED: &str = "Stalled=True/CredentialsExpired Ready=False/CredentialsExpired";

#[test]
fn they_are_warned_of_and_then_are_not_ready() {
    both(|mut m| {
        m.broker.metadata = json!({"expires_at": "2027-01-15T11:04:00.0Z"});
        m.bound_with("").run(MINUTE * 119).is("binding", READY).restart().run(MINUTE * 2);
        m.is("binding", &format!("Expiring=True/CredentialsExpiring {READY}"))
            .reported("expire at 2027-01-15T11:04:00Z");
        m.run(MINUTE * 60).is("binding", EXPIRED).expect("").broker.metadata = json!({});
        m.ask_for_rotation().settle().is("binding", ROTATED);
    });
}

#[test]
fn only_a_real_date_counts() {
    for (metadata, state) in [
        (json!({"expires_at": "2020-01-01T00:00:00.0Z"}), EXPIRED),
        (json!({"expires_at": "9999-12-31T23:59:59-10:00"}), READY),
        (json!({"expires_at": "0001-01-01T00:00:00Z", "renew_before": 5}), READY),
        (json!("soon"), READY),
    ] {
        both(|mut m| {
            m.broker.metadata = metadata.clone();
            m.bound_with("").is("binding", state);
        });
    }
}

#[test]
fn a_renewal_is_in_time_even_if_the_overlap_is_longer() {
    both(|mut m| {
        m.broker.metadata = json!({"renew_before": "2027-01-15T09:04:00Z"});
        m.bound_with("rotation: {}").broker.metadata =
            json!({"renew_before": "2027-01-15T10:00:00Z"});
        m.run(MINUTE * 49).expect("").run(MINUTE * 10).expect("Bind").broker.metadata = json!({});
        m.run(MINUTE * 56).expect("Unbind Bind").is("binding", ROTATED);
    });
}

#[test]
fn dates_that_are_always_past_cause_no_storm_and_replace_nothing_with_the_expired() {
    both(|mut m| {
        m.broker.metadata = json!({"renew_before": "2020-01-01T00:00:00Z"});
        m.provisioned().broker.has_own_passwords = true;
        m.create("binding", "spec: {rotation: {}}").run(MINUTE * 50);
        assert_eq!(m.broker.calls.len(), 2);
        let before = m.credentials();
        m.broker.metadata = json!({"expires_at": "2020-01-01T00:00:00Z"});
        m.run(MINUTE * 120).says("binding", "that have expired");
        assert_eq!((m.credentials(), m.broker.held.len()), (before, 3));
    });
}
