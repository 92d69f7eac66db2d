//! Deletions, and when no DELETE is sent.

use serde_json::json;

use crate::{
    broker::{Behaviour::*, Failure},
    model::{MINUTE, TIMEOUT, both},
    user::{GENERATED, on_delete, secret_name},
};

#[test]
fn an_instance_waits_for_its_bindings_or_deletes_them() {
    both(|mut m| {
        m.bound()
            .delete("instance")
            .settle()
            .is("instance", "Ready=False/DeprovisionBlockedByExistingCredentials");
        m.expect("").settings.cascading_deletion = true;
        m.restart()
            .settle()
            .reported("ServiceBindingsDeletion")
            .expect("Unbind DeprovisionInstance");
        assert!(m.is("instance", "gone").cluster.secrets.is_empty());
    });
}

#[test]
fn a_teardown_never_gives_up() {
    both(|mut m| {
        m.provisioned().script([Says(400, json!({}))]).delete("instance").run(MINUTE * 120);
        m.is(
            "instance",
            "Ready=Unknown/DeprovisionCallFailed Failed=True/ErrorReconciliationRetryTimeout",
        );
        assert_eq!(m.get("instance")["status"]["deprovisionStatus"], "Required");
        m.script([AtOnce]).settle().is("instance", "gone").expect("DeprovisionInstance+");
    });
}

#[test]
fn one_that_the_go_controller_gave_up_waits_for_a_decision() {
    for (policy, calls) in [("retry", "Unbind"), ("abandon", "")] {
        both(|mut m| {
            m.bound().delete("binding").force("binding", "status: {unbindStatus: Failed}").settle();
            assert!(
                m.reported("on-delete=retry")
                    .expect("")
                    .cluster
                    .secrets
                    .contains_key(&secret_name("login"))
            );
            m.patch("binding", &on_delete(policy)).settle().is("binding", "gone").expect(calls);
        });
    }
}

#[test]
fn abandoning_makes_no_call_and_a_mistyped_wish_none_either() {
    both(|mut m| {
        m.provisioned().patch("instance", &on_delete("Abandon")).delete("instance").settle();
        m.is("instance", "Ready=False/InvalidOnDelete")
            .patch("instance", &on_delete("abandon"))
            .settle();
        m.is("instance", "gone").expect("");
        assert_eq!(m.broker.held.len(), 1);
    });
}

#[test]
fn a_provision_is_cut_short_only_if_the_broker_agrees() {
    for (answer, calls) in [
        (200, "ProvisionInstance DeprovisionInstance"),
        (410, "ProvisionInstance DeprovisionInstance PollLastOperation+ DeprovisionInstance"),
    ] {
        both(|mut m| {
            m.script([Slowly { polls: 2, state: "succeeded" }, Says(answer, json!({})), AtOnce]);
            m.create("instance", "")
                .run(MINUTE / 120)
                .delete("instance")
                .settle()
                .is("instance", "gone")
                .expect(calls);
        });
    }
}

#[test]
fn a_shared_id_is_deleted_only_with_its_last_holder() {
    both(|mut m| {
        m.provisioned().create("instance/copy", "spec: {externalID: db}").settle();
        m.is("instance/copy", "Ready=False/DuplicateExternalID");
        m.force("instance/copy", "status: {deprovisionStatus: Required}")
            .delete("instance/copy")
            .settle();
        m.is("instance/copy", "gone").expect("").reported("the broker is not told");

        m.create("instance/heir", "spec: {externalID: db}").settle().delete("instance").settle();
        m.is("instance/heir", "Ready=True/ProvisionedSuccessfully").expect("ProvisionInstance");
        assert!(!m.broker.with_data.is_empty());
        assert!(m.delete("instance/heir").settle().broker.held.is_empty());
    });
}

#[test]
fn nothing_is_torn_down_while_the_catalog_is_removed() {
    both(|mut m| {
        m.bound().cluster.is_being_removed = true;
        m.delete("binding").delete("instance").run(MINUTE * 10).expect("");
        m.is("binding", "Ready=False/CatalogBeingRemoved")
            .is("instance", "Ready=False/CatalogBeingRemoved");
        assert_eq!(m.cluster.secrets.len(), 1);
    });
}

#[test]
fn a_binding_goes_without_its_instance() {
    both(|mut m| {
        m.bound()
            .patch("instance", &on_delete("abandon"))
            .delete("instance")
            .settle()
            .delete("binding")
            .settle();
        m.is("binding", "gone").expect("").reported("ReferencesNonexistentInstance");
    });
}

#[test]
fn an_heir_that_the_broker_answers_with_409_takes_the_service_over() {
    both(|mut m| {
        m.provisioned().broker.refuses_repeats = true;
        m.create("instance/heir", "spec: {externalID: db}").settle().delete("instance").settle();
        m.is("instance/heir", "Ready=True/InstanceUpdatedSuccessfully")
            .expect("ProvisionInstance PollLastOperation UpdateInstance");
        assert!(m.delete("instance/heir").settle().broker.held.is_empty());
    });
}

#[test]
fn a_class_and_a_plan_in_use_outlast_their_deletion() {
    both(|mut m| {
        m.bound().delete("broker").delete("plan").delete("class").restart().settle();
        assert!(m.get("class").is_object() && m.get("plan").is_object());
        m.create("broker/rival", "").settle().is("broker/rival", "Ready=False/ErrorSyncingCatalog");
        m.delete("broker/rival").settle().calls();
        m.delete("binding").delete("instance").settle().expect("Unbind DeprovisionInstance");
        assert!(m.cluster.objects.is_empty());
    });
}

#[test]
fn no_call_goes_to_another_broker_that_has_taken_the_class() {
    both(|mut m| {
        let hidden = "spec: {catalogRestrictions: {serviceClass: [name=x]}}";
        m.provisioned().patch("broker", hidden).settle();
        m.lose("plan");
        m.lose("class");
        m.create("broker/rival", "")
            .settle()
            .says("broker/rival", "instances of another broker use");
        m.delete("broker/rival").settle().create("class", "spec: {<broker>Name: rival}");
        m.create("plan", "spec: {<broker>Name: rival}").settle().calls();
        m.delete("instance").settle().expect("").says("instance", r#"now belongs to "rival""#);
    });
}

#[test]
fn a_service_that_was_gone_before_its_deletion_is_reported() {
    both(|mut m| {
        m.provisioned().broker.held.clear();
        m.delete("instance").settle().is("instance", "gone");
        m.reported(r#"GoneAtBroker: the broker answered 410: it had made "db""#);
    });
}

#[test]
fn a_deletion_ends_the_polling_of_a_forgotten_update() {
    for code in [400, 404, 410] {
        both(|mut m| {
            m.provisioned().script([Says(202, json!({})), Says(code, json!({}))]);
            m.patch("instance", "spec: {updateRequests: 1}").settle().calls();
            m.script([Says(code, json!({})), AtOnce]).delete("instance").settle();
            m.is("instance", "gone").expect("PollLastOperation DeprovisionInstance");
        });
    }
}

#[test]
fn a_deletion_is_confirmed_once_an_unanswered_create_can_no_longer_arrive() {
    for dies in [false, true] {
        both(|mut m| {
            m.script([Late(TIMEOUT * 3 / 4), Unreachable]).create("instance", "");
            if dies {
                m.crash_after_call()
            } else {
                m.run(MINUTE / 120)
            };
            m.script([AtOnce]).delete("instance").run(TIMEOUT / 2);
            m.is("instance", "Ready=False/ConfirmingDeletion");
            m.expect("ProvisionInstance DeprovisionInstance");
            m.settle().is("instance", "gone").expect("DeprovisionInstance");
            assert!(m.broker.held.is_empty());
        });
    }
}

#[test]
fn a_clean_up_that_may_have_overtaken_its_create_lowers_nothing() {
    for code in [404, 410] {
        both(|mut m| {
            m.script([Late(TIMEOUT / 2), Says(code, json!({})), Says(400, json!({})), AtOnce]);
            m.create("instance", GENERATED).settle();
            m.expect("ProvisionInstance DeprovisionInstance ProvisionInstance");
            assert_eq!(m.broker.held.len(), 1);
            assert!(m.delete("instance").settle().broker.held.is_empty());
        });
    }
}

#[test]
fn a_teardown_finds_a_plan_that_was_changed_after_a_failure() {
    both(|mut m| {
        m.script([Fails { does_work: true, how: Failure::HangUp }, Says(400, json!({})), AtOnce]);
        m.create("instance", "")
            .settle()
            .patch("instance", "spec: {<plan>ExternalName: typo}")
            .delete("instance");
        m.settle().is("instance", "Ready=False/ReferencesNonexistentServicePlan");
        m.patch("instance", "spec: {<plan>ExternalName: large}").settle().is("instance", "gone");
        assert!(m.broker.held.is_empty());
    });
}

#[test]
fn of_two_that_have_started_with_one_id_one_goes_on() {
    both(|mut m| {
        for what in ["instance", "instance/copy"] {
            m.create(what, "spec: {externalID: db}")
                .force(what, "status: {deprovisionStatus: Required}");
        }
        m.settle().expect("ProvisionInstance");
        let mut states = ["instance", "instance/copy"].map(|what| m.state(what));
        states.sort();
        assert_eq!(
            states,
            ["Ready=False/DuplicateExternalID", "Ready=True/ProvisionedSuccessfully"]
        );
    });
}

fn protection(value: &str) -> String {
    format!("metadata: {{labels: {{servicecatalog.k8s.io/prevent-deletion: {value}}}}}")
}

#[test]
fn what_is_protected_waits_for_its_label_to_go() {
    both(|mut m| {
        m.bound().settings.cascading_deletion = true;
        let all = [("binding", "Unbind"), ("instance", "DeprovisionInstance"), ("broker", "")];
        for (what, _) in all {
            m.patch(what, &protection("'true'")).delete(what);
        }
        m.run(MINUTE * 120).expect("");
        assert!(!m.cluster.secrets.is_empty());
        for (what, call) in all {
            m.is(what, "Ready=False/DeletionPrevented").patch(what, &protection("null"));
            m.settle().is(what, "gone").expect(call);
        }
    });
}

#[test]
fn a_protected_instance_in_doubt_is_asked_for_again_and_not_cleaned_up() {
    both(|mut m| {
        m.script([Says(500, json!({})), AtOnce])
            .create("instance", &format!("{}, {GENERATED}", protection("'true'")))
            .settle();
        m.expect("ProvisionInstance+").is("instance", "Ready=True/ProvisionedSuccessfully");
    });
}

#[test]
fn a_broker_whose_crd_is_deleted_keeps_its_plans_until_it_is_abandoned() {
    both(|mut m| {
        m.provisioned().cluster.is_being_removed = true;
        m.delete("broker").settle().is("broker", "Ready=False/CatalogBeingRemoved");
        assert_ne!(m.get("plan")["status"]["removedFromBrokerCatalog"], true);
        m.patch("broker", &on_delete("abandon")).settle().is("broker", "gone");
        assert!(!m.calls().contains("Deprovision"));
    });
}
