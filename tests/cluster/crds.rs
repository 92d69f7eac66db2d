use serde_json::{Value, json};
use service_catalog::api::Kind;
use xtask::harness::{ControlPlane, Pod, eventually, output, tools};

use crate::fixture::{binary, instance, inventory, populate, shared, url};

#[test]
fn generated_files_are_up_to_date() {
    assert_eq!(
        xtask::generate::stale().unwrap(),
        [] as [std::path::PathBuf; 0],
        "run `cargo xtask generate`"
    );
}

#[test]
fn every_field_is_explained() {
    for kind in Kind::ALL {
        let mut crd = shared()
            .plane
            .api
            .get(&format!("{}/{}", xtask::harness::CRDS, kind.crd_name()))
            .unwrap()
            .ok()
            .unwrap();
        service_catalog::api::schema::visit(
            &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"],
            &mut |node| {
                for (name, field) in node["properties"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter(|(name, _)| *name != "metadata")
                {
                    assert!(
                        field["description"].as_str().is_some_and(|text| text.ends_with('.')),
                        "{kind} {name}"
                    );
                }
                assert_eq!(node.get("required"), None);
            },
        );
    }
    let explain = || shared().plane.kubectl(&["explain", "serviceplan.spec"], "");
    let text = eventually("the schema is published", explain).unwrap();
    assert!(
        text.contains("serviceBrokerName")
            && !text.contains("clusterServiceBrokerName")
            && !text.contains("bindingRetrievable"),
        "{text}"
    );
}

#[test]
fn field_selectors_and_categories_work() {
    let plane = &shared().plane;
    plane.namespace("selected").unwrap();
    let [wanted, _] = ["a", "b"].map(|name| {
        plane.api.post(&url("ServiceInstance", "selected"), instance(name)).unwrap().ok().unwrap()
    });
    let selector = format!(
        "--field-selector=spec.externalID={}",
        wanted["spec"]["externalID"].as_str().unwrap()
    );
    assert_eq!(
        plane
            .kubectl(&["get", "serviceinstances", "-n", "selected", "-o", "name", &selector], "")
            .unwrap(),
        "serviceinstance.servicecatalog.k8s.io/a\n"
    );
    let members = |category| {
        plane
            .kubectl(
                &["api-resources", "-o", "name", "--api-group=servicecatalog.k8s.io", category],
                "",
            )
            .unwrap()
    };
    assert_eq!(members("--categories=svcat").lines().count(), 8);
    assert_eq!(members("--categories=all"), "");
}

#[test]
fn nothing_that_the_controller_writes_is_pruned() {
    let plane = ControlPlane::start(&tools::KUBERNETES).unwrap();
    plane.kubectl(&["apply", "-k", xtask::repo("crds").to_str().unwrap()], "").unwrap();
    inventory(&plane);
    for (index, line) in include_str!("../data/controller-traffic.jsonl").lines().enumerate() {
        let mut object = serde_json::from_str::<Value>(line).unwrap()["request"]["object"].take();
        let mut sent = object.clone();
        if sent["status"].is_null()
            && Kind::named(sent["kind"].as_str().unwrap()).unwrap().has_finalizer()
        {
            sent["status"] = json!({"observedGeneration": 0});
        }
        let url = url(object["kind"].as_str().unwrap(), "default");
        object["metadata"] = json!({"name": format!("o{index}")});
        object["metadata"] = plane
            .api
            .post(&format!("{url}?fieldValidation=Strict"), &object)
            .unwrap()
            .ok()
            .unwrap()["metadata"]
            .take();
        let stored = plane
            .api
            .put(&format!("{url}/o{index}/status?fieldValidation=Strict"), &object)
            .unwrap()
            .ok()
            .unwrap();
        assert_eq!(
            [&stored["spec"], &stored["status"]],
            [&sent["spec"], &sent["status"]],
            "line {}",
            index + 1
        );
    }
}

#[test]
fn the_chart_works_on_kubernetes_1_21() {
    let plane = ControlPlane::start(&tools::KUBERNETES_1_21).unwrap();
    plane.install(&tools::HELM_3, json!({})).unwrap();
    let pod = Pod::start(&plane, binary(), plane.webhook_port, &[]).unwrap();
    pod.wait_until_ready().unwrap();
    plane.wait_for_webhooks().unwrap();
    populate(&plane);
    assert_eq!(inventory(&plane).len(), 8);

    output(
        plane
            .kubectl_command()
            .unwrap()
            .args(["apply", "--validate=false", "-k"])
            .arg(xtask::repo("crds")),
        "",
    )
    .unwrap();
}
