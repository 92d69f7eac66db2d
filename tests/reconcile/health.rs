//! What Helm, Flux and `kubectl get` read from a status. Every write is also checked by the model.

use serde_json::{Value, json};

use crate::{
    broker::Behaviour::{AtOnce, Says},
    model::{MINUTE, Model, both},
};

fn types(m: &Model, what: &str) -> Vec<Value> {
    let conditions = m.get(what)["status"]["conditions"].as_array().unwrap();
    conditions.iter().map(|condition| condition["type"].clone()).collect()
}

#[test]
fn a_binding_is_stalled_for_as_long_as_its_instance_has_failed() {
    both(|mut m| {
        m.script([Says(400, json!({}))]).create("instance", "").create("binding", "").settle();
        assert_eq!(types(&m, "instance"), ["Ready", "Stalled", "Failed"]);
        assert_eq!(types(&m, "binding"), ["Stalled", "Ready"]);
        assert_eq!(m.get("binding")["status"]["lastConditionState"], "ErrorInstanceNotReady");
        assert_eq!(m.get("instance")["status"]["lastConditionState"], "Failed");
        assert!(m.get("instance")["status"]["updateFailure"].is_null());

        m.script([Says(503, json!({}))]).patch("instance", "spec: {updateRequests: 1}").settle();
        assert_eq!([types(&m, "instance"), types(&m, "binding")], [["Ready"]; 2]);
        m.script([AtOnce]).settle().is("binding", "Ready=True/InjectedBindResult");
    });
}

#[test]
fn a_failed_update_is_told_from_a_failed_provision_and_stalls_no_binding() {
    for (usable, word) in [(true, "UpdateFailed"), (false, "InstanceUnusable")] {
        both(|mut m| {
            m.bound().script([Says(422, json!({"instance_usable": usable})), AtOnce]);
            m.patch("instance", "spec: {<plan>ExternalName: large}").settle();
            assert_eq!(m.get("instance")["status"]["updateFailure"], word);
            assert_eq!(types(&m, "binding"), ["Ready"]);
            m.patch("instance", "spec: {<plan>ExternalName: small}").settle();
            assert_eq!(types(&m, "instance"), ["Ready"]);
            assert!(m.get("instance")["status"]["updateFailure"].is_null());
        });
    }
}

#[test]
fn what_an_earlier_controller_left_at_rest_is_completed_with_no_call() {
    both(|mut m| {
        m.bound().script([Says(400, json!({}))]).create("binding/bad", "").settle().calls();
        let mut conditions = m.get("binding/bad")["status"]["conditions"].clone();
        conditions.as_array_mut().unwrap().remove(1);
        m.force("binding/bad", &format!("status: {{conditions: {conditions}}}"));
        for what in ["broker", "binding", "binding/bad"] {
            m.force(what, "status: {observedGeneration: null}");
        }
        let ready = m.get("binding").clone();
        m.restart().run(MINUTE * 5).expect("");
        assert_eq!(types(&m, "binding/bad"), ["Ready", "Stalled", "Failed"]);
        assert_eq!(m.get("broker")["status"]["observedGeneration"], 1);
        assert_eq!(*m.get("binding"), ready);
    });
}
