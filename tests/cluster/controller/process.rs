use anyhow::ensure;
use serde_json::json;
use xtask::harness::{
    Catalog, ControlPlane, Manager, Pod,
    broker::{Broker, catalog_of},
    eventually, tools,
};

use super::Team;
use crate::fixture::{binary, expect, shared, tool};

const LEASE: &str =
    "/apis/coordination.k8s.io/v1/namespaces/catalog/leases/service-catalog-controller-manager";
const CLUSTER_INFO: &str = "/api/v1/namespaces/catalog/configmaps/cluster-info";

#[test]
fn one_replica_leads_and_hands_over_with_no_call_lost_or_repeated() {
    let Catalog { plane, pod: _pod } = &Catalog::start(binary(), json!({})).unwrap();
    let mut first = Manager::start(plane, binary(), &[]).unwrap();
    first.wait_until_leading().unwrap();
    // It would never take over from a leader that does not release the Lease.
    let mut second =
        Manager::start(plane, binary(), &["--leader-elect-retry-period=300ms"]).unwrap();
    second
        .process
        .wait_until("the standby is ready", || second.port.get("/healthz/ready")?.ok().map(drop))
        .unwrap();
    let team = Team::new(plane, "team");
    let broker = team.broker("db");
    broker.hang();
    team.order("in-flight", "db");
    broker.wait_for_calls("PUT", 1).unwrap();

    first.process.signal("SIGTERM").unwrap();
    eventually("it drains", || {
        ensure!(first.process.log().contains("shutting down"));
        Ok(())
    })
    .unwrap();
    team.order("later", "db");
    assert!(!second.is_leading().unwrap());
    broker.resume();
    assert!(first.process.wait().unwrap().success());
    assert!(
        first.process.log().contains("ProvisionedSuccessfully")
            && !first.process.log().contains("team/later")
    );
    team.wait_for("ServiceInstance", "later", "ProvisionedSuccessfully");
    assert_eq!(broker.calls("PUT").len(), 2);
    assert!(!second.process.log().contains("team/in-flight"));

    let lease = plane.api.get(LEASE).unwrap().json();
    assert!(
        lease["spec"]["holderIdentity"]
            .as_str()
            .unwrap()
            .contains("-external-service-catalog-controller")
    );
    plane
        .api
        .patch(LEASE, json!({"spec": {"holderIdentity": "another", "leaseDurationSeconds": 1}}))
        .unwrap()
        .ok()
        .unwrap();
    assert_eq!(second.process.wait().unwrap().code(), Some(1));
    assert!(second.process.log().contains("no longer the leader"));
    Manager::start(plane, binary(), &[]).unwrap().wait_until_leading().unwrap();
}

#[test]
fn no_call_is_made_before_the_clusters_id_is_known() {
    let Catalog { plane, pod: _pod } = &Catalog::start(binary(), json!({})).unwrap();
    let role = ["-n", "catalog", "rolebinding", "service-catalog-controller-manager-cluster-info"];
    plane.kubectl(&[&["delete"][..], &role].concat(), "").unwrap();
    let manager = Manager::start(plane, binary(), &[]).unwrap();
    let team = Team::new(plane, "team");
    let broker = Broker::start(catalog_of("db")).unwrap();
    team.create("ServiceBroker", "db", json!({"url": broker.url}));
    team.order("a", "db");
    eventually("it has tried twice", || {
        ensure!(manager.process.log().matches("cannot learn the cluster's ID").count() >= 2);
        Ok(())
    })
    .unwrap();
    assert!(broker.calls("GET").is_empty());

    plane.install(&tools::HELM, json!({})).unwrap();
    team.wait_for("ServiceInstance", "a", "ProvisionedSuccessfully");
    let id = plane.api.get(CLUSTER_INFO).unwrap().json()["data"]["id"].take();
    assert_eq!(broker.calls("PUT")[0].body["context"]["clusterid"], id);
    plane.api.delete(CLUSTER_INFO).unwrap().ok().unwrap();
    let stored =
        eventually("the ID is stored again", || plane.api.get(CLUSTER_INFO)?.ok()).unwrap();
    assert_eq!(stored["data"]["id"], id);
}

#[test]
fn it_works_on_the_oldest_kubernetes_with_the_go_controllers_flags() {
    let plane = &ControlPlane::start(&tools::KUBERNETES_1_21).unwrap();
    plane
        .install(
            &tools::HELM_3,
            json!({"imageTag": "0.5.3", "namespacedServiceBrokerDisabled": true}),
        )
        .unwrap();
    let pod = Pod::start(plane, binary(), plane.webhook_port, &[]).unwrap();
    pod.wait_until_ready().unwrap();
    plane.wait_for_webhooks().unwrap();
    let flags = "--leader-elect-resource-lock=configmaps --contention-profiling=true -v 10 --leader_elect \
                 --feature-gates CatalogRestrictions=true --log-format=json --resync-interval 1s";
    let manager = Manager::start(plane, binary(), &flags.split(' ').collect::<Vec<_>>()).unwrap();

    let team = Team::new(plane, "team");
    let broker = Broker::start(catalog_of("db")).unwrap();
    team.create("ClusterServiceBroker", "depot", json!({"url": broker.url}));
    team.create(
        "ServiceInstance",
        "a",
        json!({"clusterServiceClassName": "db", "clusterServicePlanName": "db"}),
    );
    team.create("ServiceBinding", "a", json!({"instanceRef": {"name": "a"}}));
    team.wait_for("ServiceBinding", "a", "InjectedBindResult");
    assert_eq!(
        team.wait_for_event("InjectedBindResult", 1)["source"]["component"],
        "service-catalog-controller-manager"
    );
    let metric = |name, labels: &[&str]| manager.port.metric(name, labels).unwrap();
    assert_eq!(
        metric("servicecatalog_broker_service_plan_count", &[r#"broker="depot",namespace="""#]),
        1.0
    );
    assert_eq!(metric("servicecatalog_osb_request_count", &[r#"method="Bind",status="2xx""#]), 1.0);
    team.delete("Secret", "a");
    team.wait_for("ServiceBinding", "a", "SecretMissing");

    for (kind, name) in
        [("ClusterServiceBroker", "depot"), ("ServiceInstance", "a"), ("ServiceBinding", "a")]
    {
        team.delete(kind, name);
    }
    team.wait_until_gone("ClusterServiceBroker", "depot");
    assert_eq!(broker.held(), 0);
    eventually("its series are dropped", || {
        ensure!(!manager.port.get("/metrics")?.text.contains("depot"));
        Ok(())
    })
    .unwrap();
    let log = manager.process.log();
    assert!(
        log.lines().all(|line| line.starts_with('{')) && !log.contains("answered 403"),
        "{log}"
    );
}

#[test]
fn wrong_flags_are_named() {
    for (code, flags, words) in [
        (2, "--concurrent-syncs=0", "--concurrent-syncs"),
        (2, "--osb-api-request-timeout=0s", "more than zero"),
        (2, "--feature-gates=Typo=true", "no such feature gate"),
        (1, "--leader-elect-renew-deadline=20s", "must be shorter"),
        (
            1,
            "--tls-cert-file=absent --tls-private-key-file=absent",
            "cannot read a PEM certificate from absent",
        ),
    ] {
        let said = expect(code, tool(&shared().plane, &format!("controller-manager {flags}")));
        assert!(said.contains(words), "{said}");
    }
}
