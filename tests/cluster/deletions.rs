//! The finalizer under real tools, and deletions while the webhook is down.

use anyhow::ensure;
use serde_json::{Value, json};
use service_catalog::api::FINALIZER;
use xtask::harness::{Catalog, ControlPlane, Scratch, eventually, output, tools};

use crate::fixture::{binary, instance, shared, url};

fn stored(plane: &ControlPlane, namespace: &str, name: &str) -> Value {
    plane.api.get(&format!("{}/{name}", url("ServiceInstance", namespace))).unwrap().ok().unwrap()
}

fn has_finalizer(plane: &ControlPlane, namespace: &str, name: &str) -> bool {
    stored(plane, namespace, name)["metadata"]["finalizers"].to_string().contains(FINALIZER)
}

#[test]
fn the_finalizer_survives_every_apply_and_no_patch() {
    let plane = &shared().plane;
    plane.namespace("applied").unwrap();
    let ways: [&[&str]; 3] = [&[], &["--field-manager=gitops"], &["--server-side"]];
    for (number, flags) in ways.into_iter().enumerate() {
        let name = format!("db-{number}");
        let other = json!(["example.com/backup"]);
        for finalizers in
            [json!([]), json!([]), other.clone(), other, json!([FINALIZER]), Value::Null, json!([])]
        {
            let mut manifest = instance(&name);
            json_patch::merge(&mut manifest, &json!({"metadata": {"finalizers": finalizers}}));
            plane
                .kubectl(
                    &[&["apply", "-n", "applied", "-f", "-"], flags].concat(),
                    &manifest.to_string(),
                )
                .unwrap();
            assert!(has_finalizer(plane, "applied", &name), "{flags:?} {finalizers}");
        }
        let patch = r#"--patch={"metadata":{"finalizers":[]}}"#;
        plane
            .kubectl(
                &["patch", "-n", "applied", "serviceinstance", &name, "--type=merge", patch],
                "",
            )
            .unwrap();
        assert!(!has_finalizer(plane, "applied", &name), "{flags:?}");
    }

    // As `svcat --abandon` does it.
    let mut manifest = instance("abandoned");
    manifest["metadata"]["finalizers"] = json!([]);
    plane.kubectl(&["apply", "-n", "applied", "-f", "-"], &manifest.to_string()).unwrap();
    let mut fetched = stored(plane, "applied", "abandoned");
    fetched["metadata"]["finalizers"] = json!([]);
    let reply = plane
        .api
        .put(&format!("{}/abandoned", url("ServiceInstance", "applied")), fetched)
        .unwrap();
    assert!(
        reply.warnings.concat().contains("is removed")
            && !has_finalizer(plane, "applied", "abandoned")
    );
}

#[test]
fn a_helm_upgrade_keeps_the_finalizer_and_a_rollback_passes() {
    let plane = &shared().plane;
    plane.namespace("charted").unwrap();
    let chart = Scratch::new().unwrap();
    chart.write("Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}").unwrap();
    let folder = chart.path("").display().to_string();
    for (name, helm) in [("three", tools::HELM_3), ("four", tools::HELM)] {
        let run = |arguments: &[&str]| {
            output(plane.helm(&helm).unwrap().args(["-n", "charted"]).args(arguments), "").unwrap()
        };
        for (count, finalizers) in
            [(1, json!(["example.com/a"])), (2, json!(["example.com/b"])), (3, json!([]))]
        {
            let mut manifest = instance(name);
            manifest["metadata"]["finalizers"] = finalizers;
            manifest["spec"]["updateRequests"] = count.into();
            chart.write("templates/instance.yaml", manifest.to_string()).unwrap();
            run(&["upgrade", "--install", name, &folder]);
            assert!(has_finalizer(plane, "charted", name), "{name} {count}");
        }
        run(&["rollback", name, "1"]);
        assert!(has_finalizer(plane, "charted", name));
        assert_eq!(stored(plane, "charted", name)["spec"]["updateRequests"], 3);
    }
}

#[test]
fn a_deletion_finishes_while_the_webhook_is_down() {
    let Catalog { plane, pod } = Catalog::start(binary(), json!({})).unwrap();
    let instances = url("ServiceInstance", "default");
    let [leaving, staying] = ["leaving", "staying"].map(|name| {
        let mut manifest = instance(name);
        manifest["metadata"]["finalizers"] = json!(["example.com/backup"]);
        manifest["spec"]["parametersFrom"] = json!([]);
        plane.api.post(&instances, manifest).unwrap().ok().unwrap();
        format!("{instances}/{name}")
    });
    drop(pod);
    plane.api.delete(&leaving).unwrap().ok().unwrap();

    let needs_us = |url: &str, patch: Value| {
        plane.api.patch(url, patch).unwrap().text.contains("failed calling webhook")
    };
    let status = json!({"status": {"deprovisionStatus": "Succeeded"}});
    assert!(needs_us(&format!("{staying}/status"), status.clone()));
    assert!(needs_us(&staying, json!({"metadata": {"finalizers": null}})));
    for change in [
        json!({"spec": {"externalID": "other"}}),
        json!({"spec": {"externalID": null}}),
        json!({"spec": {"parameters": {"a": 1}}}),
        json!({"spec": {"updateRequests": 1}}),
        json!({"metadata": {"labels": {"a": "b"}}}),
        json!({"metadata": {"annotations": {"conversion.servicecatalog.k8s.io/original": "{}"}}}),
    ] {
        assert!(needs_us(&leaving, change.clone()), "{change}");
    }
    plane.api.patch(&format!("{leaving}/status"), status).unwrap().ok().unwrap();
    let as_go_writes_it = json!({
        "metadata": {"finalizers": ["example.com/backup"]},
        "spec": {"updateRequests": 0, "parametersFrom": null},
    });
    plane.api.patch(&leaving, as_go_writes_it).unwrap().ok().unwrap();
    plane.api.patch(&leaving, json!({"metadata": {"finalizers": null}})).unwrap().ok().unwrap();
    eventually("it is gone", || {
        ensure!(plane.api.get(&leaving)?.code == 404);
        Ok(())
    })
    .unwrap();
}
