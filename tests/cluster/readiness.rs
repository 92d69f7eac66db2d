use anyhow::ensure;
use serde_json::json;
use xtask::harness::{Catalog, ControlPlane, Pod, eventually, tools};

use crate::fixture::{binary, instance, url};

fn wait_for_complaint(pod: &Pod, words: &str) {
    eventually("it is unready", || {
        let reply = pod.probes.get("/healthz/ready")?;
        ensure!(reply.code == 503 && reply.text.contains(words), "{reply:?}");
        Ok(())
    })
    .unwrap();
    assert_eq!(pod.probes.get("/healthz").unwrap().code, 200);
}

#[test]
fn readiness_follows_the_crds() {
    let plane = ControlPlane::start(&tools::KUBERNETES).unwrap();
    plane.install(&tools::HELM, json!({"crds": {"enabled": false}})).unwrap();
    let pod = Pod::start(&plane, binary(), plane.webhook_port, &[]).unwrap();
    wait_for_complaint(&pod, "CRD serviceplans.servicecatalog.k8s.io is not Established");
    let install =
        || plane.kubectl(&["apply", "-k", xtask::repo("crds").to_str().unwrap()], "").unwrap();
    install();
    pod.wait_until_ready().unwrap();

    for name in ["servicebrokers.servicecatalog.k8s.io", "serviceinstances.servicecatalog.k8s.io"] {
        plane.kubectl(&["delete", "crd", name], "").unwrap();
        wait_for_complaint(&pod, name);
        install();
        pod.wait_until_ready().unwrap();
    }
    eventually("an instance is created", || {
        plane.api.post(&url("ServiceInstance", "default"), instance("a"))?.ok()
    })
    .unwrap();
    pod.wait_for_cache("ServiceInstance", 1).unwrap();
}

#[test]
fn an_api_server_that_is_frozen_or_gone_stops_only_lookups() {
    let Catalog { mut plane, pod } = Catalog::start(binary(), json!({})).unwrap();
    let plain = include_str!("../../benches/data/instance-create.json");
    let needs_plan = plain.replace(r#""clusterServicePlanExternalName":"standard","#, "");
    let expect = |cause: &str| {
        let ask = |review: &str| {
            pod.webhooks.post("/mutating-serviceinstances?timeout=2s", review).unwrap().json()["response"].take()
        };
        assert_eq!(ask(plain)["allowed"], true);
        assert!(ask(&needs_plan)["status"]["message"].as_str().unwrap().contains(cause));
        assert_eq!(pod.probes.get("/readyz").unwrap().code, 200);
    };
    plane.apiserver().unwrap().signal("SIGSTOP").unwrap();
    expect("did not answer in time");
    plane.stop_apiserver();
    eventually("the outage is noticed", || {
        ensure!(pod.process.log().contains("cannot list the CRDs"));
        Ok(())
    })
    .unwrap();
    expect("cannot reach the API server");

    plane.start_apiserver().unwrap();
    eventually("an instance is created", || {
        plane.api.post(&url("ServiceInstance", "default"), instance("a"))?.ok()
    })
    .unwrap();
    pod.wait_for_cache("ServiceInstance", 1).unwrap();
    expect("no ClusterServiceClass matches");
}
