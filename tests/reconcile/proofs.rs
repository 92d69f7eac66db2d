//! A DELETE that nobody has asked for is sent only for a service that was never used.

use serde_json::json;
use service_catalog::api::RESTORING_ANNOTATION;

use crate::{
    broker::{Behaviour::*, Failure},
    model::{MINUTE, both},
    user::{GENERATED, on_delete},
};

const READY: &str = "Ready=True/ProvisionedSuccessfully";

#[test]
fn a_service_that_is_attached_again_by_its_id_is_never_cleaned_up() {
    for spec in ["", GENERATED] {
        both(|mut m| {
            let export =
                m.create("instance", spec).settle().expect("ProvisionInstance").lose("instance");
            m.script([Says(503, json!({})), AtOnce]).import(&export, false).settle();
            m.is("instance", READY).expect("ProvisionInstance+");
            assert_eq!(m.broker.with_data.len(), 1);
        });
    }
}

#[test]
fn without_proof_a_failure_stays_required_and_says_so() {
    both(|mut m| {
        m.script([Slowly { polls: 1, state: "failed" }, AtOnce]).create("instance", "").settle();
        m.is("instance", "Ready=False/ProvisionCallFailed Failed=True/ProvisionCallFailed");
        m.says("instance", "deleting this object removes whatever the broker holds");
        m.expect("ProvisionInstance PollLastOperation");
        m.delete("instance").settle().expect("DeprovisionInstance");
    });
}

#[test]
fn the_proof_outlasts_neither_a_restart_nor_a_rollback() {
    for restarts in [true, false] {
        both(|mut m| {
            m.script([Unreachable]).create("instance", GENERATED).settle().calls();
            let past = m.cluster.snapshot();
            if restarts {
                m.restart()
            } else {
                m.roll_back(past)
            };
            m.script([Says(500, json!({})), AtOnce]).settle();
            m.is("instance", READY).expect("ProvisionInstance+");
        });
    }
}

#[test]
fn a_bind_that_is_repeated_after_a_restart_revokes_nothing() {
    both(|mut m| {
        m.provisioned().create("binding", GENERATED).settle().expect("Bind");
        let unfinished = "status: {conditions: [], reconciledGeneration: 0, currentOperation: Bind, \
                          externalProperties: null}";
        m.force("binding", unfinished).restart().script([Says(502, json!({})), AtOnce]).settle();
        m.is("binding", "Ready=True/InjectedBindResult").expect("Bind+");
    });
}

#[test]
fn an_error_of_a_poll_ends_nothing_at_the_deadline() {
    both(|mut m| {
        m.patch("broker", "spec: {relistBehavior: Manual}").settle().calls();
        m.script([Slowly { polls: 1, state: "succeeded" }]).create("instance", GENERATED);
        m.run(MINUTE / 120).skip(MINUTE * 60 * 24 * 8);
        m.script([Says(503, json!({})), AtOnce]).settle();
        m.is("instance", READY).expect("ProvisionInstance PollLastOperation+");
    });
}

#[test]
fn a_stored_clean_up_goes_on_only_if_the_broker_has_accepted_it() {
    let slow = Slowly { polls: 9, state: "succeeded" };
    for (answer, calls) in
        [(Unreachable, "ProvisionInstance"), (slow, "PollLastOperation+ ProvisionInstance")]
    {
        both(|mut m| {
            m.script([Fails { does_work: true, how: Failure::ServerError }, answer.clone()]);
            m.create("instance", GENERATED).run(MINUTE / 120);
            m.expect("ProvisionInstance DeprovisionInstance").script([AtOnce]);
            m.restart().run(MINUTE * 10).is("instance", READY).expect(calls);
        });
    }
}

#[test]
fn a_deletion_that_came_with_a_crds_is_held_until_a_person_confirms_it() {
    for has_looked in [false, true] {
        both(|mut m| {
            m.bound().cluster.delete_crds();
            if has_looked {
                m.settle();
            }
            m.skip(MINUTE).cluster.reinstall_crds();
            m.restart().run(MINUTE * 60).expect("");
            for (what, call) in [("binding", "Unbind"), ("instance", "DeprovisionInstance")] {
                m.is(what, "Ready=False/CatalogBeingRemoved").cluster.deleted_with_crd.clear();
                m.patch(what, &on_delete("retry")).settle().is(what, "gone").expect(call);
            }
        });
    }
}

#[test]
fn a_deletion_after_the_crds_are_back_is_not_held() {
    both(|mut m| {
        m.provisioned().cluster.reinstall_crds();
        m.skip(MINUTE).delete("instance").settle().expect("DeprovisionInstance");
    });
}

#[test]
fn what_is_half_restored_is_left_alone() {
    let mark = |value| format!("metadata: {{annotations: {{{RESTORING_ANNOTATION}: {value}}}}}");
    both(|mut m| {
        let created =
            m.create("instance", "").force("instance", &mark("backup")).get("instance").clone();
        m.create("binding", "").create("instance/other", "").settle().expect("ProvisionInstance");
        assert_eq!(*m.is("instance/other", READY).get("instance"), created);
        m.force("instance", &mark("null")).settle().expect("ProvisionInstance Bind");
    });
}
