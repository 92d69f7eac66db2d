//! `status` and `audit` do not say that all is well when it is not.

use serde_json::{Value, json};
use service_catalog::api::policy;
use xtask::harness::{CRDS, Catalog, ControlPlane, Manager, broker::reply, eventually};

use super::Team;
use crate::fixture::{VALIDATING_CONFIGURATIONS, binary, expect, tool};

const INSTANCE: &str = "ServiceInstance";

#[track_caller]
fn says(plane: &ControlPlane, command: &str, code: i32, words: &str) {
    let said = expect(code, tool(plane, command));
    assert!(said.contains(words), "{command}: {said}");
}

#[test]
fn policies_that_do_not_hold_are_reported() {
    let Catalog { plane, pod } = &Catalog::start(binary(), json!({})).unwrap();
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let team = Team::new(plane, "team");
    let broker = team.broker("db");
    says(plane, "status", 0, "no instance to lose");
    team.bound("z-running", "db");
    says(plane, "status", 0, "warning  there are instances, and no backups");
    for part in ["objects", "crds", "backup"] {
        says(plane, &format!("status -n typo --only {part}"), 1, "there is no namespace typo");
    }

    let head = format!(
        "apiVersion: {}\nkind: CatalogPolicy\nmetadata: {{name: team}}\nspec:\n",
        policy::API_VERSION
    );
    let refuses_empty_lists = |commands: &[&str]| {
        for spec in [
            "  allow:\n  # - {free: true}",
            "  allow:\n  - plans:\n    # - db",
            "  namespaceSelector: {matchLabels: {tier: null}}",
        ] {
            for command in commands {
                let said = team.kubectl(command, &(head.clone() + spec)).unwrap_err().to_string();
                assert!(said.contains("it is empty"), "{command}: {said}");
            }
        }
    };
    refuses_empty_lists(&["create -f -", "apply -f -", "apply --server-side -f -"]);
    team.kubectl("apply -f -", &(head.clone() + "  allow: [{scope: Namespace}]")).unwrap();
    refuses_empty_lists(&[
        "replace -f -",
        "apply -f -",
        "apply --server-side --force-conflicts -f -",
    ]);
    team.kubectl("delete catalogpolicy team", "").unwrap();

    broker.script(|call| (call.method == "PUT").then(|| reply(400, &json!({}))));
    team.order("b-failed", "db");
    team.wait_for(INSTANCE, "b-failed", "ProvisionCallFailed");
    broker.script(|_| None);
    team.create(
        INSTANCE,
        "a-waiting",
        json!({"serviceClassName": "db", "servicePlanName": "later"}),
    );
    team.govern(json!({"quotas": [{"max": 1}], "deny": [{"plans": ["db"], "free": false}]}));
    pod.wait_for_cache("CatalogPolicy", 1).unwrap();
    let touch =
        plane.api.patch(&team.path(INSTANCE, "b-failed"), json!({"spec": {"updateRequests": 1}}));
    assert!(touch.unwrap().text.contains("has no room"));
    let plan = json!({"id": "later", "name": "later", "description": "A plan"});
    broker
        .edit_catalog(|catalog| catalog["services"][0]["plans"].as_array_mut().unwrap().push(plan));
    team.patch("ServiceBroker", "db", json!({"spec": {"relistRequests": 1}}));
    team.wait_for(INSTANCE, "a-waiting", "DeniedByPolicy");
    let report: Value = serde_json::from_str(&expect(1, tool(plane, "audit -o json"))).unwrap();
    let names: Vec<_> =
        report["diagnostics"].as_array().unwrap().iter().map(|one| &one["name"]).collect();
    assert_eq!(names, ["a-waiting", "b-failed"]);
    for name in ["a-waiting", "b-failed"] {
        team.delete(INSTANCE, name);
        team.wait_until_gone(INSTANCE, name);
    }
    expect(0, tool(plane, "audit --strict"));

    team.govern(json!({"protect": [{"plans": ["renamed"]}]}));
    says(plane, "status", 1, r#"no plan named "renamed""#);
    says(plane, "audit --strict", 1, r#"no plan named "renamed""#);
    team.lose(INSTANCE, "z-running");
    says(plane, "audit", 1, r#"there is no ServiceInstance "z-running""#);

    plane.api.delete(VALIDATING_CONFIGURATIONS).unwrap();
    eventually("nothing checks policies", || {
        team.kubectl("replace -f -", &(head.clone() + "  alow: []"))
    })
    .unwrap();
    says(plane, "status --only policies", 1, "is not valid: spec.alow");
    team.kubectl(&format!("delete --raw {CRDS}/{}", policy::CRD_NAME), "").unwrap();
    says(plane, "status --only crds", 1, policy::CRD_NAME);
}

#[test]
fn a_clean_up_and_an_old_backup_are_named() {
    let values = json!({"backup": {"enabled": true, "volume": {"emptyDir": {"medium": "Memory"}}}});
    let Catalog { plane, pod: _pod } = &Catalog::start(binary(), values).unwrap();
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let team = Team::new(plane, "team");
    let broker = team.broker("db");
    broker.script(|_| Some(reply(500, &json!({}))));
    team.order("a", "db");
    team.wait_for(INSTANCE, "a", "DeprovisionCallFailed");
    says(plane, "status --stuck-after 0s --only objects", 1, "is being asked to clean up");

    let long_ago = "2020-01-01T02:17:00Z";
    let status = json!({"status": {"lastScheduleTime": long_ago, "lastSuccessfulTime": long_ago}});
    let job = "/apis/batch/v1/namespaces/catalog/cronjobs/catalog-catalog-backups/status";
    plane.api.patch(job, status).unwrap().ok().unwrap();
    says(plane, "status --only backup", 1, "has missed a run");

    assert!(
        plane
            .install(&xtask::harness::tools::HELM, json!({}))
            .unwrap()
            .contains("No backups are taken")
    );
}
