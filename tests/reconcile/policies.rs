//! Policies, and instances whose provision or update has not succeeded.

use serde_json::json;

use crate::{
    broker::Behaviour::{AtOnce, Says, Slowly},
    model::{MINUTE, Model, both},
    user::on_delete,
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

#[test]
fn after_an_unclear_update_the_way_back_names_the_plan_and_the_parameters() {
    for (first_answer, is_in_doubt) in [(500, true), (429, false)] {
        both(|mut m| {
            m.provisioned().script([Says(first_answer, json!({})), Says(400, json!({})), AtOnce]);
            m.patch("instance", "spec: {<plan>ExternalName: large, parameters: {size: 9}}")
                .settle();
            let doubts = |m: &Model| m.get("instance")["status"]["plansInDoubt"].clone();
            assert_eq!(doubts(&m) == json!(["large"]), is_in_doubt);

            let mut rules = m.cluster.rules.clone();
            rules.govern("quotas: [{plans: [large], max: 1}]");
            rules.add(
                m.patch("instance", "spec: {<plan>ExternalName: small, parameters: null}")
                    .get("instance")
                    .clone(),
            );
            let another =
                rules.create("instance", "metadata: {name: b}, spec: {<plan>ExternalName: large}");
            assert_eq!(another.message().contains("no room"), is_in_doubt);

            let sent = m.settle().sent();
            assert_eq!(
                [sent["plan_id"] == "small", sent["parameters"] == json!({})],
                [is_in_doubt; 2]
            );
            assert!(doubts(&m).is_null());
        });
    }
}

#[test]
fn a_failed_provision_cannot_leave_its_quota_by_a_change_of_plan() {
    both(|mut m| {
        m.script([Slowly { polls: 1, state: "failed" }]).create("instance", "").settle();
        m.cluster.rules.govern("quotas: [{plans: [small], max: 1}]");
        m.cluster.rules.grants.clear();
        let change = format!("{}, spec: {{<plan>ExternalName: large}}", on_delete("abandon"));
        assert!(m.try_patch("instance", &change).unwrap_err().contains("abandon-services"));
    });
}
