//! Brokers, and their classes and plans.

use serde_json::{Value, json};
use service_catalog::api::{Kind, schema};

use crate::model::{MINUTE, Model, both};

const SYNCED: &str = "Ready=True/FetchedCatalog";

/// Changes the broker's catalog, and has it fetched.
pub fn relist(m: &mut Model, change: impl FnOnce(&mut Value)) -> &mut Model {
    change(&mut m.broker.catalog);
    let count = m.cluster.writes;
    m.patch("broker", &format!("spec: {{relistRequests: {count}}}")).settle()
}

fn is_removed(m: &Model, what: &str) -> bool {
    m.get(what)["status"]["removedFromBrokerCatalog"] == true
}

#[test]
fn an_unchanged_catalog_is_one_write() {
    both(|mut m| {
        let schema = json!({"service_instance": {"create": {"parameters": {"b": 1.0, "a": "<"}}}});
        relist(&mut m, |catalog| catalog["services"][0]["plans"][0]["schemas"] = schema).calls();
        m.force("plan", "spec: {instanceCreateParameterSchema: {b: 1}}").settle().events.clear();
        let writes = m.cluster.writes;
        m.run(MINUTE * 25 * 60).expect("GetCatalog");
        assert_eq!((m.cluster.writes - writes, m.events.len()), (1, 0));
        m.patch("broker", "spec: {relistBehavior: Manual}")
            .settle()
            .expect("GetCatalog")
            .run(MINUTE * 99 * 60)
            .expect("");
    });
}

#[test]
fn a_bad_entry_is_skipped_and_its_object_left_alone() {
    for (field, value, words) in [
        ("free", json!("yes"), r#"plan "small" has a field free that is not a boolean"#),
        ("id", json!(null), "has no ID"),
        ("description", json!(""), "spec.description"),
    ] {
        both(|mut m| {
            relist(&mut m, |catalog| {
                catalog["services"][0]["plans"][0][field] = value.clone();
                catalog["services"][0]["plans"][1]["name"] = "huge".into();
            });
            m.is("broker", "Ready=False/ErrorSyncingCatalog").reported(words);
            assert_eq!(m.get("plan/large")["spec"]["externalName"], "huge");
            assert!(m.get("plan")["spec"]["description"] == "d" && !is_removed(&m, "plan"));
        });
    }
}

#[test]
fn a_reply_that_is_no_catalog_withdraws_nothing_and_fails_at_the_deadline() {
    both(|mut m| {
        let good = m.broker.catalog.clone();
        relist(&mut m, |catalog| *catalog = json!({"service": []}))
            .is("broker", "Ready=False/ErrorFetchingCatalog");
        m.run(MINUTE * 60).is(
            "broker",
            "Ready=False/ErrorFetchingCatalog Failed=True/ErrorReconciliationRetryTimeout",
        );
        assert!(m.get("plan").is_object() && !is_removed(&m, "plan"));
        m.broker.catalog = good;
        m.settle().is("broker", SYNCED);
    });
}

#[test]
fn what_is_withdrawn_goes_with_its_last_instance_unless_people_made_it() {
    both(|mut m| {
        m.provisioned().create("class/own", "spec: {externalName: own}");
        relist(&mut m, |catalog| catalog["services"] = json!([])).is("plan/large", "gone");
        assert_eq!(
            ["plan", "class", "class/own"].map(|what| is_removed(&m, what)),
            [true, true, false]
        );
        m.create("instance/late", "")
            .settle()
            .is("instance/late", "Ready=False/ReferencesDeletedServicePlan");
        m.delete("instance")
            .delete("instance/late")
            .settle()
            .is("plan", "gone")
            .is("class", "gone");
    });
}

#[test]
fn an_offered_class_wins_over_a_removed_one_of_its_name() {
    both(|mut m| {
        relist(m.provisioned(), |catalog| {
            catalog["services"][0]["id"] = "next".into();
            catalog["services"][0]["plans"] =
                json!([{"id": "Z/1", "name": "small", "description": "d"}]);
        });
        assert_eq!(m.get("plan/z5azz2fz1")["spec"]["free"], true);
        let sent = m.create("instance/new", "").settle().sent();
        assert_eq!([&sent["service_id"], &sent["plan_id"]], ["next", "Z/1"]);
    });
}

#[test]
fn restrictions_drop_plans_and_a_class_with_its_last() {
    both(|mut m| {
        m.patch(
            "broker",
            "spec: {catalogRestrictions: {servicePlan: [spec.free=true, 'name notin (large)']}}",
        )
        .settle();
        assert!(m.is("plan/large", "gone").get("plan").is_object());
        m.patch("broker", "spec: {catalogRestrictions: {servicePlan: [spec.<class>.name=other]}}")
            .settle();
        m.is("class", "gone").is("broker", SYNCED);
    });
}

#[test]
fn a_plan_in_use_that_is_stripped_of_its_finalizer_and_deleted_comes_back() {
    both(|mut m| {
        m.provisioned().delete("plan/large").settle().expect("").lose("plan");
        assert!(m.settle().expect("GetCatalog").get("plan").is_object());
        m.lose("plan");
        assert!(m.restart().settle().expect("GetCatalog").get("plan").is_object());
    });
}

#[test]
fn a_catalog_that_is_empty_only_once_withdraws_nothing() {
    both(|mut m| {
        let whole = std::mem::replace(&mut m.broker.catalog, json!({"services": []}));
        m.patch("broker", "spec: {relistRequests: 1}").run(MINUTE / 2).expect("GetCatalog");
        m.says("broker", "withdraws every class").broker.catalog = whole;
        assert!(m.get("plan").is_object() && !is_removed(&m, "plan"));
        m.settle().is("broker", SYNCED).expect("GetCatalog");
    });
}

#[test]
fn a_broker_stays_until_its_last_instance_is_gone() {
    both(|mut m| {
        m.provisioned()
            .delete("broker")
            .settle()
            .is("broker", "Ready=False/DeletionBlockedByInstances")
            .is("plan/large", "gone");
        m.delete("instance").settle().expect("DeprovisionInstance");
        assert!(m.cluster.objects.is_empty());
    });
}

#[test]
fn too_many_restrictions_are_refused_and_withdraw_nothing() {
    both(|mut m| {
        let many = ["name=x"; 1001].join(",");
        m.patch("broker", &format!("spec: {{catalogRestrictions: {{servicePlan: ['{many}']}}}}"))
            .settle();
        assert!(m.reported("more than 1000 restrictions").get("plan").is_object());
    });
}

/// For a new field of a class or plan, add it to this catalog or to those that are not from one.
#[test]
fn a_full_catalog_fills_every_field() {
    both(|mut m| {
        let input = json!({"parameters": {"type": "object"}});
        let schemas = json!({"service_instance": {"create": input, "update": input}, "service_binding": {"create": input}});
        relist(&mut m, |catalog| {
            let service = &mut catalog["services"][0];
            json_patch::merge(
                service,
                &json!({"tags": ["a"], "requires": ["b"], "metadata": {"c": 1},
                    "instances_retrievable": true, "allow_context_updates": true}),
            );
            let plan = json!({
                "bindable": true, "metadata": {"c": 1}, "schemas": schemas, "plan_updateable": true,
                "maximum_polling_duration": 60, "binding_rotatable": true, "maintenance_info": {"version": "1.0.0"},
            });
            json_patch::merge(&mut service["plans"][0], &plan);
        });
        for object in [m.get("class/pg"), m.get("plan/small")] {
            let schema = schema::of_kind(Kind::named(object["kind"].as_str().unwrap()).unwrap());
            let fields = schema["properties"]["spec"]["properties"].as_object().unwrap().keys();
            let is_empty =
                |field: &&String| [Value::Null, json!(false)].contains(&object["spec"][field]);
            assert_eq!(Vec::from_iter(fields.filter(is_empty)), ["defaultProvisionParameters"]);
        }
    });
}

#[test]
fn a_catalog_is_read_as_go_reads_it() {
    both(|mut m| {
        let long = "é".repeat(255);
        let plan = json!({"ID": long, "Name": long, "Description": "d", "maintenance_info": "1", "plan_updateable": 1});
        let service = json!({"Id": "pg", "NAME": "postgres", "Description": "d", "Plans": [plan], "Tags": null});
        relist(&mut m, |catalog| *catalog = json!({"Services": [service]})).is("broker", SYNCED);
        m.create("instance", &format!("spec: {{<plan>ExternalName: {long}}}")).settle();
        assert_eq!(m.sent()["plan_id"], long);
        relist(&mut m, |catalog| *catalog = json!({"services": null})).is("broker", SYNCED);
        assert!(is_removed(&m, "class"));
        relist(&mut m, |catalog| *catalog = json!({"services": {}}))
            .says("broker", "the reply has a field services that is not a list");
    });
}

#[test]
fn a_plan_moves_to_another_service_once_no_instance_uses_it() {
    both(|mut m| {
        let class_of = |m: &Model, plan| {
            m.get(plan)["spec"][m.cluster.rules.fill("<class>Ref")]["name"].clone()
        };
        m.provisioned().patch("plan/large", "spec: {defaultProvisionParameters: {a: 1}}");
        relist(&mut m, |catalog| catalog["services"][0]["id"] = "pg2".into());
        m.says("broker", r#"plan "small" has moved to the service "postgres""#);
        assert_eq!([class_of(&m, "plan/small"), class_of(&m, "plan/large")], ["pg", "pg2"]);
        assert_eq!(m.get("plan/large")["spec"]["defaultProvisionParameters"], json!({"a": 1}));
        m.delete("instance").settle().settle().is("broker", SYNCED).is("class/pg", "gone");
        assert_eq!(class_of(&m, "plan/small"), "pg2");
    });
}
