//! A 409 to a create that repeats one whose answer was lost.

use serde_json::json;

use crate::{
    broker::{Behaviour, Behaviour::*, Failure},
    catalogs::relist,
    model::both,
    upgrades::use_csb,
    user::GENERATED,
};

const LOST: Behaviour = Fails { does_work: true, how: Failure::HangUp };
const PROVISIONED: &str = "Ready=True/ProvisionedSuccessfully";

#[test]
fn a_provision_is_polled_for_after_a_restart() {
    both(|mut m| {
        use_csb(&mut m);
        m.create("instance", "spec: {parameters: {region: north}}").crash_after_call().settle();
        m.is("instance", PROVISIONED).expect("ProvisionInstance+ PollLastOperation+");
        assert_eq!(m.get("instance")["status"]["maintenanceVersion"], "1.0.0");
    });
}

#[test]
fn what_was_never_used_is_cleaned_up() {
    both(|mut m| {
        m.broker.refuses_repeats = true;
        m.script([LOST, AtOnce]).create("instance", GENERATED).settle().is("instance", PROVISIONED);
        m.expect("ProvisionInstance+ DeprovisionInstance ProvisionInstance");
        m.script([LOST, AtOnce]).create("binding", GENERATED).settle().expect("Bind+ Unbind Bind");
    });
}

#[test]
fn a_broker_that_cannot_be_polled_is_asked_for_the_instance_if_it_offers_that() {
    both(|mut m| {
        let [conflict, unknown] = [409, 404].map(|code| Says(code, json!({})));
        let mut script = vec![LOST];
        script.extend([conflict.clone(), unknown.clone()].into_iter().cycle().take(40));
        m.script(script)
            .create("instance", "")
            .settle()
            .says("instance", "does not say whether that is ready");
        assert!(!m.calls().contains("GetInstance"));
        m.script([Unreachable]);
        relist(&mut m, |catalog| catalog["services"][0]["instances_retrievable"] = true.into())
            .calls();
        m.script([conflict, unknown, Says(200, json!({}))]).settle().is("instance", PROVISIONED);
        m.expect("ProvisionInstance PollLastOperation GetInstance");
    });
}

#[test]
fn a_service_that_was_ordered_with_other_parameters_is_updated() {
    both(|mut m| {
        m.broker.refuses_repeats = true;
        m.script([Fails { does_work: true, how: Failure::ServerError }]);
        m.create("instance", "spec: {parameters: {size: 1}}").settle().calls();
        m.script([AtOnce]).patch("instance", "spec: {parameters: {size: 2}}").settle();
        assert_eq!(m.sent()["parameters"], json!({"size": 2}));
        m.expect("ProvisionInstance PollLastOperation UpdateInstance");
    });
}

#[test]
fn a_bind_fetches_its_credentials_or_says_that_they_are_lost() {
    both(|mut m| {
        m.provisioned().broker.refuses_repeats = true;
        m.script([LOST, AtOnce]).create("binding", "").settle().expect("Bind+ GetBinding");
        assert_eq!(m.credentials()["password"], "hush");
    });
    both(|mut m| {
        let csb = use_csb(&mut m);
        m.create("instance", "").settle().create("binding", "").crash_after_call().settle();
        m.is("binding", "Ready=False/BindCallFailed Failed=True/ServiceBindingReturnedFailure");
        m.says("binding", "does not hand the credentials over").delete("binding").settle();
        assert!(csb.borrow().instances["db"].bindings.is_empty());
    });
}

#[test]
fn a_service_on_a_plan_that_was_never_asked_for_is_not_taken_over() {
    both(|mut m| {
        relist(&mut m, |catalog| catalog["services"][0]["instances_retrievable"] = true.into());
        let [unclear, conflict, unknown] = [503, 409, 404].map(|code| Says(code, json!({})));
        m.script([unclear, conflict, unknown, Says(200, json!({"plan_id": "large"}))]);
        m.create("instance", "").settle().says("instance", "on a plan that was not asked for");
        assert!(m.state("instance").contains("Failed=True"));
    });
}

#[test]
fn what_cannot_be_updated_stays_out_of_the_update_that_follows_a_takeover() {
    both(|mut m| {
        let csb = use_csb(&mut m);
        m.create("instance", "spec: {parameters: {region: north, size: 1}}").crash_after_call();
        m.force("instance", "spec: {parameters: {size: 2}}, metadata: {generation: 3}").settle();
        m.patch("instance", "spec: {maintenanceVersion: 1.0.0}")
            .settle()
            .reported("ParametersLeftOut");
        assert_eq!(csb.borrow().instances["db"].parameters["size"], 2);
    });
}
