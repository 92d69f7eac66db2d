//! Leaving services at their broker, as a tenant under a quota would.

use anyhow::ensure;
use serde_json::json;
use xtask::harness::{Catalog, Manager, Pod, broker::reply, eventually};

use super::Team;
use crate::fixture::binary;

const INSTANCE: &str = "ServiceInstance";
const STRIP: &str = r#"patch --type merge -p {"metadata":{"finalizers":null}} serviceinstance"#;
const ANNOTATION: &str = "servicecatalog.k8s.io/on-delete=abandon";

#[test]
fn it_takes_a_permission_and_is_always_logged_and_counted() {
    let Catalog { plane, pod } = Catalog::start(binary(), json!({})).unwrap();
    let plane = &plane;
    let manager = Manager::start(plane, binary(), &[]).unwrap();
    let team = Team::new(plane, "team");
    let broker = team.broker("db");
    let names = ["stripped", "annotated", "stuck", "by-admin", "deprovisioned"];
    for name in names {
        team.order(name, "db");
        team.wait_for(INSTANCE, name, "ProvisionedSuccessfully");
    }
    let ids = names
        .map(|name| team.get(INSTANCE, name)["spec"]["externalID"].as_str().unwrap().to_owned());
    team.govern(json!({"quotas": [{"max": 5}]}));
    pod.wait_for_cache("CatalogPolicy", 1).unwrap();
    let kubeconfig = team.tenant("servicecatalog.k8s.io:edit");
    let tenant = |command: &str| {
        team.kubectl(&format!("--kubeconfig {} {command}", kubeconfig.display()), "")
    };
    tenant("delete serviceinstance deprovisioned").unwrap();
    broker.script(|call| (call.method == "DELETE").then(|| reply(500, &json!({}))));
    for name in ["stuck", "by-admin"] {
        team.delete(INSTANCE, name);
        team.wait_for(INSTANCE, name, "DeprovisionCallFailed");
    }
    for name in ["stripped", "stuck"] {
        for command in
            [format!("{STRIP} {name}"), format!("annotate serviceinstance {name} {ANNOTATION}")]
        {
            let said = tenant(&command).unwrap_err().to_string();
            assert!(said.contains("servicecatalog.k8s.io:abandon-services"), "{command}: {said}");
        }
    }

    drop(pod);
    assert!(
        tenant(&format!("{STRIP} stuck"))
            .unwrap_err()
            .to_string()
            .contains("failed calling webhook")
    );
    team.kubectl(&format!("{STRIP} by-admin"), "").unwrap();
    let pod = Pod::start(plane, binary(), plane.webhook_port, &[]).unwrap();
    pod.wait_until_ready().unwrap();
    plane.wait_for_webhooks().unwrap();

    let grant = "create rolebinding abandon --clusterrole servicecatalog.k8s.io:abandon-services \
        --serviceaccount catalog:team";
    team.kubectl(grant, "").unwrap();
    eventually("the role counts", || tenant(&format!("{STRIP} stripped"))).unwrap();
    tenant(&format!("annotate serviceinstance annotated stuck {ANNOTATION}")).unwrap();
    tenant("delete serviceinstance stripped annotated").unwrap();
    eventually("each is counted and logged", || {
        ensure!(
            manager.port.metric("service_catalog_abandoned_total", &["ServiceInstance"])? == 4.0
        );
        ensure!(ids[..4].iter().all(|id| manager.process.log().contains(id)));
        ensure!(ids[..3].iter().all(|id| pod.process.log().contains(id)));
        Ok(())
    })
    .unwrap();
    assert!(!manager.process.log().contains(&ids[4]));
    assert_eq!(broker.held(), 4);
}
