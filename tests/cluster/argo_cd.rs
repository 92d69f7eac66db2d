//! The health checks for Argo CD, in Lua 5.1 with as few libraries as it gives them.

use mlua::{Lua, LuaOptions, LuaSerdeExt, StdLib};
use serde_json::{Value, json};

use crate::fixture::{documents, shared};

const FILE: &str = "examples/argocd/health.yaml";

/// The state that Argo CD shows for an object.
pub fn health(object: &Value) -> String {
    let checks = &documents(&std::fs::read_to_string(xtask::repo(FILE)).unwrap())[0]["data"];
    let kind = object["kind"].as_str().unwrap();
    let script = &checks[format!("resource.customizations.health.servicecatalog.k8s.io_{kind}")];
    let lua = Lua::new_with(StdLib::TABLE, LuaOptions::default()).unwrap();
    // Argo CD passes a null as nil.
    let options = mlua::serde::SerializeOptions::new().serialize_unit_to_null(false);
    lua.globals().set("obj", lua.to_value_with(object, options).unwrap()).unwrap();
    let result: mlua::Table = lua.load(script.as_str().unwrap()).eval().unwrap();
    assert!(!result.get::<String>("message").unwrap().is_empty());
    result.get("status").unwrap()
}

#[test]
fn each_status_has_its_health() {
    let condition =
        |r#type, status, reason| json!({"type": r#type, "status": status, "reason": reason});
    let ready = condition("Ready", "True", "Done");
    let waiting = condition("Ready", "False", "Busy");
    let [failed, stalled] = ["Failed", "Stalled"].map(|r#type| condition(r#type, "True", "No"));
    let at = |observed: i64, conditions: &[&Value]| json!({"observedGeneration": observed, "conditions": conditions});
    let from_go = |reconciled: i64, conditions: &[&Value]| json!({"reconciledGeneration": reconciled, "conditions": conditions});
    for kind in ["ServiceInstance", "ServiceBinding", "ServiceBroker", "ClusterServiceBroker"] {
        for (status, wanted) in [
            (Value::Null, "Progressing"),
            (json!({"observedGeneration": 0, "conditions": null}), "Progressing"),
            (at(2, &[&waiting]), "Progressing"),
            (at(2, &[&ready]), "Healthy"),
            (at(1, &[&ready]), "Progressing"),
            (at(2, &[&waiting, &stalled, &failed]), "Degraded"),
            (at(1, &[&waiting, &stalled, &failed]), "Progressing"),
            (at(2, &[&stalled, &waiting]), "Degraded"),
            (at(2, &[&condition("Ready", "False", "Paused")]), "Suspended"),
            (from_go(0, &[]), "Progressing"),
            (from_go(2, &[&ready]), "Healthy"),
            (from_go(1, &[&ready]), "Progressing"),
            (from_go(0, &[&waiting, &failed]), "Degraded"),
        ] {
            let mut object = json!({"kind": kind, "metadata": {"generation": 2}, "status": status});
            assert_eq!(health(&object), wanted, "{object}");
            object["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z".into();
            assert_eq!(health(&object), "Progressing");
        }
    }
}

#[test]
fn kubectl_adds_the_checks_to_a_config_map() {
    let plane = &shared().plane;
    plane.namespace("argocd").unwrap();
    let run = |command: &str| plane.kubectl(&command.split(' ').collect::<Vec<_>>(), "").unwrap();
    run("-n argocd create configmap argocd-cm --from-literal=url=kept");
    let file = xtask::repo(FILE);
    let patched = run(&format!(
        "-n argocd patch configmap argocd-cm -o json --patch-file {}",
        file.display()
    ));
    assert_eq!(patched.matches("Waiting for the controller").count(), 8);
    assert!(patched.contains("kept"));
}
