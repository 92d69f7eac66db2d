use anyhow::ensure;
use serde_json::json;
use xtask::harness::{
    CRDS, Catalog, Manager,
    broker::{Broker, catalog_of, reply},
    eventually, tools,
};

use super::{
    Team,
    brokers::running,
    delete_instances_crd,
    recovery::{back_up, restore},
};
use crate::{
    fixture::{binary, expect, object, tool, url},
    migration::let_the_collector_run,
};

#[test]
fn a_namespace_goes_with_its_broker_its_login_and_its_services() {
    let Catalog { mut plane, pod: _pod } = Catalog::start(binary(), json!({})).unwrap();
    plane.start_controllers("namespace,garbagecollector").unwrap();
    let _manager = Manager::start(&plane, binary(), &[]).unwrap();
    let team = Team::new(&plane, "team");
    let broker = Broker::start(catalog_of("db")).unwrap();
    team.secret("login", json!({"token": "hush"}));
    team.create(
        "ServiceBroker",
        "db",
        json!({"url": broker.url, "authInfo": {"bearer": {"secretRef": {"name": "login"}}}}),
    );
    team.bound("a", "db");

    // The first call outlasts the Secret.
    broker.hang();
    plane.api.delete("/api/v1/namespaces/team").unwrap().ok().unwrap();
    team.wait_until_gone("Secret", "login");
    broker.resume();
    eventually("the namespace is gone", || {
        ensure!(plane.api.get("/api/v1/namespaces/team")?.code == 404);
        Ok(())
    })
    .unwrap();
    assert_eq!(broker.held(), 0);
    assert!(
        broker.calls("DELETE").iter().all(|call| call.headers["authorization"] == "Bearer hush")
    );
}

#[test]
fn bindings_cascade_but_a_deleted_crd_deprovisions_nothing() {
    let Catalog { plane, pod: _pod } =
        &Catalog::start(binary(), json!({"cascadingDeletionEnabled": true})).unwrap();
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let team = Team::new(plane, "team");
    let broker = team.broker("db");
    team.bound("a", "db");
    team.delete("ServiceInstance", "a");
    team.wait_until_gone("ServiceInstance", "a");
    team.wait_until_gone("Secret", "a");
    assert_eq!(broker.held(), 0);

    team.bound("b", "db");
    delete_instances_crd(plane);
    team.wait_for("ServiceInstance", "b", "CatalogBeingRemoved");
    assert!(team.get("ServiceBinding", "b")["metadata"]["deletionTimestamp"].is_null());
    team.annotate("ServiceInstance", "b", "on-delete", Some("abandon"));
    team.wait_for_event("Abandoned", 1);
    assert_eq!(broker.held(), 2);
}

#[test]
fn objects_that_outlast_a_stripped_crd_wait_for_a_person() {
    let Catalog { plane, pod: _pod } = &Catalog::start(binary(), json!({})).unwrap();
    let manager = Manager::start(plane, binary(), &[]).unwrap();
    let team = Team::new(plane, "team");
    let broker = team.broker("db");
    for name in ["kept", "meant"] {
        team.order(name, "db");
        team.wait_for("ServiceInstance", name, "ProvisionedSuccessfully");
    }
    // It never sees the CRD being deleted.
    drop(manager);
    delete_instances_crd(plane);
    eventually("both are deleted", || {
        ensure!(["kept", "meant"].iter().all(|name| team.is_deleted("ServiceInstance", name)));
        Ok(())
    })
    .unwrap();
    let crd = format!("{CRDS}/serviceinstances.servicecatalog.k8s.io");
    plane.api.patch(&crd, json!({"metadata": {"finalizers": null}})).unwrap().ok().unwrap();
    plane.install(&tools::HELM, json!({})).unwrap();
    let _manager =
        Manager::start(plane, binary(), &["--leader-elect=false", "--osb-api-request-timeout=2s"])
            .unwrap();
    for name in ["kept", "meant"] {
        team.wait_for("ServiceInstance", name, "CatalogBeingRemoved");
    }
    assert!(broker.calls("DELETE").is_empty());

    team.annotate("ServiceInstance", "meant", "on-delete", Some("retry"));
    team.wait_until_gone("ServiceInstance", "meant");
    let folder = &plane.scratch.path("backup");
    back_up(plane, folder);
    expect(0, restore(plane, folder, "--undelete"));
    team.wait_for("ServiceInstance", "kept", "ProvisionedSuccessfully");
    assert_eq!(broker.held(), 1);
}

#[test]
fn a_service_stays_with_its_broker_when_that_is_deleted_in_the_foreground() {
    let Catalog { mut plane, pod: _pod } = Catalog::start(binary(), json!({})).unwrap();
    plane.start_controllers("garbagecollector").unwrap();
    let plane = &plane;
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let team = Team::new(plane, "team");
    let own = team.broker("db");
    for name in ["a", "b"] {
        team.order(name, "db");
        team.wait_for("ServiceInstance", name, "ProvisionedSuccessfully");
    }
    let_the_collector_run(plane);
    let delete = "-n team delete servicebroker db --cascade=foreground --wait=false";
    eventually("the collector has deleted the class and the plan", || {
        // They do not block their owner, so the collector may finish with it before it looks at them.
        plane.kubectl(&delete.split(' ').collect::<Vec<_>>(), "")?;
        ensure!(["ServiceClass", "ServicePlan"].iter().all(|kind| team.is_deleted(kind, "db")));
        Ok(())
    })
    .unwrap();
    let rival = Broker::start(catalog_of("db")).unwrap();
    team.create("ServiceBroker", "rival", json!({"url": rival.url}));
    team.wait_for("ServiceBroker", "rival", "ErrorSyncingCatalog");
    team.delete("ServiceInstance", "a");
    team.wait_until_gone("ServiceInstance", "a");
    assert_eq!((own.held(), rival.calls("DELETE").len()), (1, 0));

    team.delete("ServiceBroker", "rival");
    team.wait_until_gone("ServiceBroker", "rival");
    let folder = &plane.scratch.path("backup");
    back_up(plane, folder);
    expect(0, restore(plane, folder, "--undelete --only ServiceBroker/team/db"));
    team.wait_for("ServiceBroker", "db", "FetchedCatalog");
    team.bound("next", "db");
    assert_eq!((own.held(), own.calls("DELETE").len()), (3, 1));
}

#[test]
fn only_an_id_that_this_create_has_generated_is_cleaned_up() {
    let team = Team::new(&running().0.plane, "clean-ups");
    let broker = team.broker("db");
    let fail_once = || {
        let mut failure = Some(reply(503, &json!({})));
        broker.script(move |call| failure.take_if(|_| call.method == "PUT"));
    };
    fail_once();
    team.order("a", "db");
    team.wait_for("ServiceInstance", "a", "ProvisionedSuccessfully");
    assert_eq!(broker.calls("DELETE").len(), 1);

    // As Velero brings it back: with its ID and its annotations, and without its status.
    let exported = team.get("ServiceInstance", "a");
    team.lose("ServiceInstance", "a");
    fail_once();
    let mut again = object("ServiceInstance", "a", exported["spec"].clone());
    again["metadata"]["annotations"] = exported["metadata"]["annotations"].clone();
    team.plane.api.post(&url("ServiceInstance", team.namespace), again).unwrap().ok().unwrap();
    team.wait_for("ServiceInstance", "a", "ProvisionedSuccessfully");
    assert_eq!(["PUT", "DELETE"].map(|method| broker.calls(method).len()), [4, 1]);
}

#[test]
fn a_pause_holds_a_deletion_and_is_listed() {
    let team = Team::new(&running().0.plane, "pauses");
    let broker = team.broker("db");
    team.order("a", "db");
    team.wait_for("ServiceInstance", "a", "ProvisionedSuccessfully");
    team.annotate("ServiceInstance", "a", "paused", Some("audit \u{1b}[2J"));
    let said = expect(0, tool(team.plane, "status -n pauses --only objects"));
    assert!(
        said.contains("Paused:\n  ServiceInstance/pauses/a  audit") && !said.contains('\u{1b}'),
        "{said}"
    );
    let deleted = team.plane.api.delete(&team.path("ServiceInstance", "a")).unwrap();
    assert!(deleted.warnings.concat().contains("is paused"));
    team.wait_for("ServiceInstance", "a", "Paused");
    assert_eq!(broker.held(), 1);
    team.annotate("ServiceInstance", "a", "paused", None);
    team.wait_until_gone("ServiceInstance", "a");
    assert_eq!(broker.held(), 0);
}
