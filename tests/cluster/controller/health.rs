//! What Helm 4, Argo CD, the CI script and `kubectl get` make of a status.

use serde_json::json;
use xtask::harness::{Catalog, Manager, broker::reply, eventually, tools};

use super::Team;
use crate::{
    argo_cd::health,
    fixture::{binary, expect, tool},
};

const INSTANCE: &str = "ServiceInstance";
const BINDING: &str = "ServiceBinding";

/// The words in the row of `kubectl get`, without the age.
fn row(team: Team, what: &str) -> String {
    let row = team.kubectl(&format!("get --no-headers {what}"), "").unwrap();
    let words: Vec<_> = row.split_whitespace().collect();
    words[1..words.len() - 1].join(" ")
}

/// Runs the CI script on these objects, and returns what it has said.
#[track_caller]
fn script(team: Team, code: i32, objects: &str) -> String {
    let kubectl = tools::KUBERNETES.program("kubectl").unwrap();
    let mut script = team.plane.isolated(xtask::repo("examples/ci/wait.sh"));
    script.env("PATH", format!("{}:/usr/bin:/bin", kubectl.parent().unwrap().display()));
    script.env("TIMEOUT", "0").args(["-n", team.namespace]).args(objects.split(' '));
    expect(code, script)
}

#[test]
fn helm_waits_for_what_is_ready_and_for_nothing_else() {
    let Catalog { plane, pod: _pod } = &Catalog::start(binary(), json!({})).unwrap();
    let team = Team::new(plane, "team");
    let chart = team.chart();
    let deploy = |release: &str, more: &str| {
        team.helm(&format!("upgrade --install {release} {chart} --wait {more}"))
    };
    let states = |name| [INSTANCE, BINDING].map(|kind| health(&team.get(kind, name)));

    let said = deploy("good", "--timeout 3s").unwrap_err().to_string();
    assert!(said.contains("InProgress"), "{said}");
    assert_eq!(states("good"), ["Progressing"; 2]);
    assert!(script(team, 1, "servicebinding/good").contains("in progress: ServiceBinding/good"));
    team.create("ServiceBroker", "unseen", json!({"url": "http://127.0.0.1:1"}));
    assert_eq!(team.get("ServiceBroker", "unseen")["status"], json!({"observedGeneration": 0}));
    team.delete("ServiceBroker", "unseen");

    let manager = Manager::start(plane, binary(), &[]).unwrap();
    let broker = team.example_broker("ClusterServiceBroker");
    deploy("good", "--timeout 90s").unwrap();
    assert_eq!(states("good"), ["Healthy"; 2]);
    script(team, 0, "serviceinstance/good servicebinding/good");
    script(team, 1, "serviceinstances -l no=such");
    assert_eq!(health(&team.get("ClusterServiceBroker", "data-services")), "Healthy");
    assert_eq!(row(team, "serviceinstance good"), "ClusterServiceClass/postgres large Ready");

    let refuse = |part: &'static str| {
        broker.script(move |call| {
            call.uri.path().contains(part).then(|| reply(400, &json!({"description": "no room"})))
        })
    };
    for (release, refused, wanted) in [
        ("no-instance", "service_instances", ["Degraded"; 2]),
        ("no-binding", "service_bindings", ["Healthy", "Degraded"]),
    ] {
        refuse(refused);
        let said = deploy(release, "--timeout 60s").unwrap_err().to_string();
        assert!(said.contains("no room") && !said.contains("deadline"), "{said}");
        assert_eq!(states(release), wanted);
        assert!(script(team, 1, &format!("servicebindings good {release}")).contains("has failed"));
    }
    assert_eq!(
        row(team, "serviceinstance no-instance"),
        "ClusterServiceClass/postgres large Failed"
    );

    refuse("service_instances");
    assert!(
        deploy("good", "--timeout 60s --set plan=small")
            .unwrap_err()
            .to_string()
            .contains("no room")
    );
    assert_eq!(
        row(team, "serviceinstance good"),
        "ClusterServiceClass/postgres large UpdateFailed"
    );
    assert!(expect(1, tool(plane, "status")).contains("It is on the plan large"));
    broker.script(|_| None);
    team.helm("rollback good --wait --timeout 90s").unwrap();

    // As the Go controller and earlier releases write it.
    let old = r#"patch servicebinding good --subresource status --type merge -p {"status":{"observedGeneration":null}}"#;
    team.kubectl(old, "").unwrap();
    drop(manager);
    deploy("good", "--timeout 60s --set plan=large").unwrap();
    deploy("good", "--timeout 3s --set plan=small").unwrap_err();
    assert!(script(team, 1, "serviceinstance good").contains("in progress"));
}

#[test]
fn a_plan_is_listed_with_its_class_and_its_withdrawal_is_reported() {
    let Catalog { plane, pod: _pod } = &Catalog::start(binary(), json!({})).unwrap();
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let team = Team::new(plane, "team");
    let broker = team.example_broker("ServiceBroker");
    team.create(
        INSTANCE,
        "db",
        json!({"serviceClassName": "class-2", "servicePlanName": "plan-3"}),
    );
    team.wait_for(INSTANCE, "db", "ProvisionedSuccessfully");
    assert_eq!(row(team, "serviceinstance db"), "ServiceClass/class-2 large Ready");
    assert_eq!(row(team, "serviceplan plan-3"), "large data-services postgres false");

    broker.edit_catalog(|catalog| {
        let services = catalog["services"].as_array_mut().unwrap();
        let postgres = services.iter_mut().find(|service| service["id"] == "class-2").unwrap();
        postgres["plans"].as_array_mut().unwrap().retain(|plan| plan["id"] != "plan-3");
        postgres["name"] = "pg".into();
    });
    team.patch("ServiceBroker", "data-services", json!({"spec": {"relistRequests": 1}}));
    let event = team.wait_for_event("PlanWithdrawn", 1);
    assert!(event["type"] == "Warning" && event["involvedObject"]["name"] == "db", "{event}");
    assert!(row(team, "serviceplan plan-3").ends_with(" false true"));
    eventually("the other plan has its class's new name", || {
        anyhow::ensure!(row(team, "serviceplan plan-2").starts_with("small data-services pg "));
        Ok(())
    })
    .unwrap();
}
