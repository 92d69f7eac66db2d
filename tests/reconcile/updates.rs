//! What an update sends, and what goes on while it is retried.

use serde_json::json;

use crate::{
    broker::Behaviour::*,
    catalogs::relist,
    model::{MINUTE, both},
};

#[test]
fn a_parameter_that_cannot_be_updated_is_sent_only_if_it_has_changed() {
    let fixed = json!({"prohibitUpdate": true});
    let prohibiting =
        json!({"create": {"parameters": {"properties": {"region": fixed, "user": fixed}}}});
    let closed = json!({"update": {"parameters": {
        "additionalProperties": false, "properties": {"size": {}, "password": {}},
    }}});
    for schemas in [prohibiting, closed] {
        both(|mut m| {
            let schemas = json!({"service_instance": schemas});
            relist(&mut m, |catalog| catalog["services"][0]["plans"][0]["schemas"] = schemas);
            let source = "parametersFrom: [{secretKeyRef: {name: s, key: k}}]";
            m.secret("s", "k", r#"{"user": "ann"}"#);
            m.create(
                "instance",
                &format!("spec: {{parameters: {{region: north, size: 1}}, {source}}}"),
            )
            .settle();
            for (count, (change, secret, sent)) in [
                ("size: 2", json!({"user": "ann"}), json!({"size": 2})),
                ("region: south", json!({"user": "ann"}), json!({"region": "south", "size": 2})),
                ("", json!({"user": "bea"}), json!({"user": "bea", "size": 2})),
                ("", json!({"user": "bea", "password": "a"}), json!({"password": "a", "size": 2})),
                ("", json!({"user": "bea", "password": "b"}), json!({"password": "b", "size": 2})),
            ]
            .into_iter()
            .enumerate()
            {
                assert!(!m.events.concat().contains("ParametersLeftOut"));
                let change = format!("spec: {{updateRequests: {count}, parameters: {{{change}}}}}");
                m.secret("s", "k", &secret.to_string()).patch("instance", &change).settle();
                assert_eq!(m.sent()["parameters"], sent);
            }
            m.reported(r#"ParametersLeftOut: the plan cannot update "user""#);
        });
    }
}

#[test]
fn an_instance_takes_bindings_during_a_retry_unless_it_is_unusable() {
    both(|mut m| {
        let unusable = Says(500, json!({"instance_usable": false}));
        m.provisioned()
            .script([unusable, Unreachable])
            .patch("instance", "spec: {parameters: {a: 1}}");
        m.settle().create("binding", "").settle().expect("UpdateInstance+");
        m.is("instance", "Ready=False/InstanceUnusable")
            .is("binding", "Ready=False/ErrorInstanceNotReady");
        m.script([Says(500, json!({"instance_usable": true})), AtOnce]).settle();
        m.is("binding", "Ready=True/InjectedBindResult")
            .expect("UpdateInstance Bind UpdateInstance");
    });
}

#[test]
fn a_refused_change_that_is_put_back_needs_no_call() {
    both(|mut m| {
        m.provisioned().script([Says(403, json!({"update_repeatable": false}))]);
        m.patch("instance", "spec: {parameters: {a: 1}}").settle().expect("UpdateInstance");
        m.patch("instance", "spec: {parameters: null}").settle().expect("");
        m.is("instance", "Ready=True/InstanceUpdatedSuccessfully");
    });
}

#[test]
fn the_plans_polling_duration_counts_from_the_brokers_acceptance() {
    both(|mut m| {
        relist(&mut m, |catalog| {
            catalog["services"][0]["plans"][0]["maximum_polling_duration"] = 300.into()
        });
        m.script([Unreachable]).create("instance", "").run(MINUTE * 20);
        m.script([Slowly { polls: 1000, state: "succeeded" }]).run(MINUTE * 5);
        m.is("instance", "Ready=False/Provisioning").run(MINUTE * 3);
        m.says("instance", "within the plan's maximum polling duration");
        assert!(m.state("instance").contains("Failed=True"));
    });
}

#[test]
fn three_polls_in_a_row_with_the_brokers_own_400_are_a_failure() {
    both(|mut m| {
        let own = || Says(400, json!({"error": "StackError", "description": "no such size"}));
        let bare = Says(400, json!({"message": "a gateway's"}));
        m.provisioned().script([
            Says(202, json!({})),
            own(),
            own(),
            bare,
            own(),
            own(),
            own(),
            AtOnce,
        ]);
        m.patch("instance", "spec: {parameters: {a: 1}}").settle().says("instance", "no such size");
        assert_eq!(m.broker.calls.len(), 7);
        m.is(
            "instance",
            "Ready=False/UpdateInstanceCallFailed Failed=True/UpdateInstanceCallFailed",
        );
    });
}

#[test]
fn an_instance_is_unusable_until_an_update_has_succeeded() {
    both(|mut m| {
        m.provisioned()
            .script([Says(422, json!({"instance_usable": false})), Says(422, json!({}))]);
        for change in ["parameters: {a: 1}", "parameters: null", "maintenanceVersion: 9.0.0"] {
            m.patch("instance", &format!("spec: {{{change}}}")).settle().expect("UpdateInstance");
            m.is("instance", "Ready=False/InstanceUnusable Failed=True/UpdateInstanceCallFailed");
        }
        m.script([AtOnce])
            .patch("instance", "spec: {updateRequests: 1}")
            .create("binding", "")
            .settle();
        m.is("binding", "Ready=True/InjectedBindResult");
    });
}
