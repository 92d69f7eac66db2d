//! `v2alpha1`, there and back again.

use std::{
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
};

use anyhow::ensure;
use serde_json::{Value, json};
use xtask::harness::{CRDS, Catalog, ControlPlane, Pod, eventually, output, tools};

use crate::{
    fixture::{binary, expect, instance, inventory, meanwhile, object, populate, tool, url},
    service::Service,
};

const V2: &str = "/apis/servicecatalog.k8s.io/v2alpha1/namespaces/default/serviceinstances";
const CRD: &str = "serviceinstances.servicecatalog.k8s.io";

fn v2(name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "servicecatalog.k8s.io/v2alpha1",
        "kind": "ServiceInstance",
        "metadata": {"name": name},
        "spec": spec,
    })
}

/// The `apiVersion` of each instance, as etcd has it.
fn stored_as(plane: &ControlPlane) -> Vec<Value> {
    use base64::{Engine, prelude::BASE64_STANDARD};
    let [key, range_end] = ["/", "0"].map(|last| {
        BASE64_STANDARD.encode(format!("/registry/servicecatalog.k8s.io/serviceinstances{last}"))
    });
    let etcd = xtask::harness::http::Http::new(plane.etcd_url.clone(), None).unwrap();
    let range = etcd
        .post("/v3/kv/range", json!({"key": key, "range_end": range_end}))
        .unwrap()
        .ok()
        .unwrap();
    let values = range["kvs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|pair| BASE64_STANDARD.decode(pair["value"].as_str().unwrap()).unwrap());
    let mut versions: Vec<_> = values
        .map(|json| serde_json::from_slice::<Value>(&json).unwrap()["apiVersion"].take())
        .collect();
    versions.dedup();
    versions
}

#[test]
fn the_storage_version_moves_there_and_back_with_no_failed_request() {
    let plane = ControlPlane::start(&tools::KUBERNETES).unwrap();
    plane.install(&tools::HELM, json!({})).unwrap();
    let service = Service::start(plane.webhook_port);
    let mut pod = service.add(&plane);
    service.wait_for(&pod);
    plane.wait_for_webhooks().unwrap();
    populate(&plane);
    let api = &plane.api;
    let instances = url("ServiceInstance", "default");
    for n in 0..120 {
        let mut oddly_spelled = instance(&format!("i{n}"));
        oddly_spelled["spec"]["clusterServicePlanName"] = [json!(""), Value::Null][n % 2].clone();
        api.apply(&format!("{instances}/i{n}"), oddly_spelled).unwrap().ok().unwrap();
    }
    api.patch(
        &format!("{instances}/i0"),
        json!({"spec": {"serviceClassRef": {"name": "c"}, "servicePlanRef": {"name": "p"}}}),
    )
    .unwrap()
    .ok()
    .unwrap();

    let count = AtomicUsize::new(0);
    let read_and_write = || {
        let n = count.fetch_add(1, Ordering::Relaxed);
        api.get(&format!("{instances}?limit=5"))?.ok()?;
        api.patch(
            &format!("{instances}/i{}", n % 2),
            json!({"metadata": {"labels": {"n": n.to_string()}}}),
        )?
        .ok()
        .map(drop)
    };
    let mut upgrade = |v2alpha1: Value, roll: bool| {
        plane.install(&tools::HELM, json!({"v2alpha1": v2alpha1})).unwrap();
        if roll {
            let mut old = std::mem::replace(&mut pod, service.add(&plane));
            service.wait_for(&pod);
            old.process.signal("SIGTERM").unwrap();
            old.process.wait().unwrap();
        }
    };
    let mut before = Vec::new();
    meanwhile(read_and_write, || {
        upgrade(json!({"enabled": true}), true);
        let manifest =
            v2("modern", json!({"class": {"scope": "Cluster", "externalName": "redis"}}));
        let modern = eventually("v2alpha1 is served", || {
            api.apply(&format!("{V2}/modern"), &manifest)?.ok()
        })
        .unwrap();
        let owner = json!({
            "apiVersion": modern["apiVersion"],
            "kind": "ServiceInstance",
            "name": "modern",
            "uid": modern["metadata"]["uid"],
        });
        api.post(
            "/api/v1/namespaces/default/secrets",
            json!({"metadata": {"name": "owned", "ownerReferences": [owner]}}),
        )
        .unwrap()
        .ok()
        .unwrap();
        assert_eq!(
            api.get("/apis/servicecatalog.k8s.io").unwrap().json()["preferredVersion"]["version"],
            "v1beta1"
        );
        before = inventory(&plane);

        upgrade(json!({"enabled": true, "storage": true}), false);
        expect(0, tool(&plane, "storage-migrate"));
        assert_eq!(
            (stored_as(&plane), inventory(&plane)),
            (vec![json!("servicecatalog.k8s.io/v2alpha1")], before.clone())
        );
        let check =
            || tool(&plane, &format!("storage-migrate --check {}", xtask::repo("crds").display()));
        assert!(expect(1, check()).contains("stored as v2alpha1, which the new CRD drops"));

        upgrade(json!({"enabled": true, "served": false}), false);
        assert!(expect(0, tool(&plane, "storage-migrate --retire v2alpha")).contains("spelling"));
        assert!(expect(1, check()).contains("managedFields"));
        expect(0, tool(&plane, "storage-migrate --retire v2alpha1"));
        expect(0, check());
        plane
            .kubectl(
                &[
                    "patch",
                    "crd",
                    CRD,
                    "--type=merge",
                    "-p",
                    r#"{"spec":{"conversion":{"strategy":"None","webhook":null}}}"#,
                ],
                "",
            )
            .unwrap();
        upgrade(json!({}), true);
    });
    assert_eq!(
        (stored_as(&plane), inventory(&plane)),
        (vec![json!("servicecatalog.k8s.io/v1beta1")], before)
    );
    for url in [
        instances.clone(),
        format!("{CRDS}/{CRD}"),
        "/api/v1/namespaces/default/secrets/owned".into(),
    ] {
        assert!(!api.get(&url).unwrap().text.contains("v2alpha1"), "{url}");
    }
    let again = object(
        "ServiceInstance",
        "modern",
        json!({"clusterServiceClassExternalName": "redis", "parameters": {"a": 1}}),
    );
    for (name, manifest) in [("modern", again), ("i0", instance("i0"))] {
        api.apply(&format!("{instances}/{name}"), manifest).unwrap().ok().unwrap();
    }
}

#[test]
fn writes_in_v2alpha1_meet_the_same_rules() {
    let Catalog { mut plane, pod } =
        Catalog::start(binary(), json!({"v2alpha1": {"enabled": true, "storage": true}})).unwrap();
    populate(&plane);
    pod.wait_for_cache("ClusterServicePlan", 3).unwrap();
    plane
        .kubectl(
            &[
                "create",
                "rolebinding",
                "eve",
                "--clusterrole=servicecatalog.k8s.io:edit",
                "--user=eve",
            ],
            "",
        )
        .unwrap();
    let eve = plane.api.as_user("eve");
    let class = |name: &str| json!({"scope": "Cluster", "externalName": name});
    let created = eventually("the role counts", || {
        eve.post(
            V2,
            v2(
                "a",
                json!({"class": class("redis"), "resolved": {"scope": "Cluster", "plan": "gold"}}),
            ),
        )?
        .ok()
    })
    .unwrap();
    assert_eq!(
        [
            &created["spec"]["plan"]["externalName"],
            &created["spec"]["userInfo"]["username"],
            &created["spec"]["resolved"]
        ],
        [&json!("shared"), &json!("eve"), &Value::Null]
    );

    let fields = |reply: xtask::harness::http::Reply| {
        reply.causes().into_iter().map(|(field, _)| field).collect::<Vec<_>>()
    };
    for (spec, wanted) in [
        (json!({"class": class("postgres")}), &["spec.plan.externalName"][..]),
        (
            json!({"plan": {"name": "p"}}),
            &["spec.class.externalName", "spec.class.externalID", "spec.class.name"],
        ),
        (json!({"class": {"name": "c"}}), &["spec.class.scope"]),
        (
            json!({"class": class("redis"), "parametersFrom": [{"secretKeyRef": {"name": "s", "key": "k"}}]}),
            &["spec.parametersFrom[0].secretKeyRef"],
        ),
    ] {
        assert_eq!(fields(eve.post(V2, v2("b", spec.clone())).unwrap()), wanted);
        let mut check = Command::new(binary());
        let report = output(
            check.args(["check", "-", "--catalog"]).arg(xtask::repo("examples/catalog.yaml")),
            &v2("b", spec).to_string(),
        );
        assert!(
            wanted[0].contains("parametersFrom")
                || report.unwrap_err().to_string().contains(&wanted.join(", "))
        );
    }
    assert_eq!(
        fields(
            eve.patch(
                &format!("{V2}/a"),
                json!({"spec": {"resolved": {"scope": "Cluster", "plan": "gold"}}})
            )
            .unwrap()
        ),
        ["spec.resolved.plan"]
    );

    // An annotation that agrees with the visible fields, and hides a ref behind them.
    let hidden = json!({
        "version": "v1beta1",
        "fields": {
            "clusterServiceClassExternalName": "redis",
            "clusterServicePlanExternalName": "shared",
            "clusterServicePlanRef": {},
        },
    });
    let forgery = json!({
        "metadata": {
            "annotations": {"conversion.servicecatalog.k8s.io/original": hidden.to_string()},
        },
    });
    assert_eq!(fields(eve.patch(&format!("{V2}/a"), &forgery).unwrap()), ["spec.resolved.plan"]);
    let v1 = format!("{}/a", url("ServiceInstance", "default"));
    eve.patch(&v1, &forgery).unwrap().ok().unwrap();
    assert_eq!(eve.get(&v1).unwrap().json()["spec"].get("clusterServicePlanRef"), None);

    // After a cold start the instances can be listed only once a ready pod converts them.
    drop(pod);
    plane.stop_apiserver();
    plane.start_apiserver().unwrap();
    let service = Service::start(plane.webhook_port);
    let pod: Pod = service.add(&plane);
    service.wait_for(&pod);
    pod.wait_for_cache("ServiceInstance", 2).unwrap();
    eventually("it converts", || {
        ensure!(plane.api.get(&v1)?.ok()?["spec"]["clusterServiceClassExternalName"] == "redis");
        Ok(())
    })
    .unwrap();
}
