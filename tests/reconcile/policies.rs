//! Policies that arrive after an instance has got its refs.

use serde_json::json;

use crate::{
    broker::Behaviour::{AtOnce, Says},
    model::{MINUTE, both},
};

const DENIED: &str = "Ready=False/DeniedByPolicy";

#[test]
fn a_provision_that_is_being_retried_stops_and_can_take_another_plan() {
    both(|mut m| {
        m.script([Says(503, json!({}))]).create("instance", "").settle().calls();
        m.script([AtOnce]).cluster.rules.govern("deny: [{plans: [small]}]");
        m.run(MINUTE * 10).expect("").is("instance", DENIED);
        m.patch("instance", "spec: {<plan>ExternalName: large}").settle();
        m.expect("ProvisionInstance");
    });
}

#[test]
fn an_instance_that_waited_for_a_secret_is_judged_when_that_comes() {
    both(|mut m| {
        m.create("instance", "spec: {parametersFrom: [{secretKeyRef: {name: s, key: k}}]}")
            .settle();
        m.secret("s", "k", "{}").cluster.rules.govern("allow: []");
        m.settle().expect("").is("instance", DENIED).cluster.rules.govern("");
        m.settle().expect("ProvisionInstance");
    });
}

#[test]
fn a_change_of_plan_that_is_being_retried_stops_but_other_updates_go_on() {
    both(|mut m| {
        m.provisioned().script([Says(503, json!({}))]);
        m.patch("instance", "spec: {<plan>ExternalName: large}").settle().calls();
        m.script([AtOnce]).cluster.rules.govern("allow: []");
        m.settle().expect("").is("instance", DENIED);
        m.patch("instance", "spec: {<plan>ExternalName: small}").settle().expect("UpdateInstance");
        m.patch("instance", "spec: {parameters: {a: 1}}").settle().expect("UpdateInstance");
    });
}

#[test]
fn under_a_quota_nothing_is_provisioned_without_its_finalizer() {
    both(|mut m| {
        m.create("instance", "").force("instance", "metadata: {finalizers: null}");
        m.cluster.rules.govern("quotas: [{max: 5}]");
        m.settle().expect("").is("instance", DENIED).says("instance", "needs its finalizer");
    });
}
