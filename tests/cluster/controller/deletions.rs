use anyhow::ensure;
use serde_json::json;
use xtask::harness::{
    Catalog, Manager,
    broker::{Broker, catalog_of},
    eventually,
};

use super::{Team, delete_instances_crd};
use crate::fixture::binary;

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

    // The first call outlasts the Secret, the class and the plan.
    broker.hang();
    plane.api.delete("/api/v1/namespaces/team").unwrap().ok().unwrap();
    team.wait_until_gone("Secret", "login");
    team.wait_until_gone("ServiceClass", "db");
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
    team.patch(
        "ServiceInstance",
        "b",
        json!({"metadata": {"annotations": {"servicecatalog.k8s.io/on-delete": "abandon"}}}),
    );
    team.wait_for_event("Abandoned", 1);
    assert_eq!(broker.held(), 2);
}
