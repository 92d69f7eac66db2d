//! The chart's hook Jobs, run with their own arguments and accounts.

use std::thread;

use serde_json::json;
use xtask::harness::{CRDS, Catalog, ControlPlane, output, tools};

use super::{NAMES, let_the_collector_run, replicas, source, state};
use crate::{
    fixture::{binary, expect, tool, url},
    proxy::{Proxy, refusal},
};

/// Plays the Job controller and the kubelet while Helm runs. Returns what the Jobs said.
fn with_jobs(
    plane: &ControlPlane,
    helm: impl FnOnce() -> anyhow::Result<String> + Send,
) -> (anyhow::Result<String>, String) {
    let jobs = "/apis/batch/v1/namespaces/catalog/jobs";
    let mut said = String::new();
    thread::scope(|scope| {
        let helm = scope.spawn(helm);
        while !helm.is_finished() {
            for job in plane.api.get(jobs).unwrap().json()["items"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|job| job["status"]["startTime"].is_null())
            {
                let pod = &job["spec"]["template"]["spec"];
                let restores = job["metadata"]["name"] == "catalog-catalog-restore";
                assert!(!restores || replicas(plane) == 0, "Helm has started the controller");
                let claim = pod["volumes"][0]["persistentVolumeClaim"]["claimName"].as_str();
                claim.inspect(|claim| {
                    drop(
                        plane
                            .api
                            .get(&format!(
                                "/api/v1/namespaces/catalog/persistentvolumeclaims/{claim}"
                            ))
                            .unwrap()
                            .ok()
                            .unwrap(),
                    )
                });
                let volume = plane
                    .scratch
                    .write(&format!("{}/lost+found", claim.unwrap_or("none")), "")
                    .unwrap();
                let arguments = pod["containers"][0]["args"].as_array().unwrap().iter();
                let mut command = plane.isolated(binary());
                command.args(arguments.map(|argument| {
                    argument
                        .as_str()
                        .unwrap()
                        .replace("/data", volume.parent().unwrap().to_str().unwrap())
                }));
                let done = command
                    .env(
                        "KUBECONFIG",
                        plane.kubeconfig_of(pod["serviceAccountName"].as_str().unwrap()).unwrap(),
                    )
                    .output()
                    .unwrap();
                said += &String::from_utf8_lossy(&[done.stdout, done.stderr].concat());
                let now = &job["metadata"]["creationTimestamp"];
                let success = done.status.success();
                let types = if success {
                    ["SuccessCriteriaMet", "Complete"]
                } else {
                    ["FailureTarget", "Failed"]
                };
                let conditions = types.map(|kind| json!({"type": kind, "status": "True"}));
                let status = json!({
                    "status": {
                        "startTime": now,
                        "completionTime": success.then_some(now),
                        "conditions": conditions,
                    },
                });
                plane
                    .api
                    .patch(
                        &format!("{jobs}/{}/status", job["metadata"]["name"].as_str().unwrap()),
                        status,
                    )
                    .unwrap()
                    .ok()
                    .unwrap();
            }
            thread::sleep(std::time::Duration::from_millis(200));
        }
        (helm.join().unwrap(), said)
    })
}

#[test]
fn one_upgrade_takes_a_catalog_across() {
    let Catalog { plane, pod: _pod } = &source();
    plane
        .api
        .patch(
            &format!("{}/old-relay", url("ServiceInstance", "team-a")),
            json!({"metadata": {"finalizers": ["kubernetes-incubator/service-catalog"]}}),
        )
        .unwrap()
        .ok()
        .unwrap();
    let values = json!({
        "controllerManager": {"replicas": 3},
        "migration": {"enabled": true, "deleteSource": true},
    });
    let before = state(plane);
    let (result, said) = with_jobs(plane, || plane.install(&tools::HELM, values.clone()));
    assert!(
        result.is_ok()
            && said.contains("nothing to migrate")
            && said.contains("nothing to restore"),
        "{result:?}\n{said}"
    );

    plane
        .kubectl(
            &["create", "deployment", "catalog-catalog-apiserver", "-n", "catalog", "--image=old"],
            "",
        )
        .unwrap();
    let (result, said) = with_jobs(plane, || plane.install(&tools::HELM_3, values.clone()));
    assert!(
        result.is_ok() && said.contains("DELETED") && said.contains("RESTORED"),
        "{result:?}\n{said}"
    );
    let_the_collector_run(plane);
    assert_eq!((state(plane), replicas(plane)), (before, json!(3)));
}

#[test]
fn the_cleaner_abandons_nothing_unless_it_is_told_to() {
    let Catalog { plane, pod: _pod } = &source();
    let before = state(plane);
    let cleaner = format!(
        "cleaner --cleaner-command remove-crd {NAMES} --webhook-configurations catalog-catalog-webhook"
    );
    assert!(
        expect(0, tool(plane, &format!("{cleaner} --abandon-services --dry-run")))
            .contains("ServiceInstance/team-a/orders-db, externalID \"28c266d4")
    );
    assert!(expect(1, tool(plane, &cleaner)).contains("pass --abandon-services"));
    assert_eq!((state(plane), replicas(plane)), (before, json!(3)));
    let mistyped = cleaner.replace("catalog-catalog", "catalog");
    let doubts = |command: &str| {
        expect(0, tool(plane, &format!("{command} --dry-run"))).matches("name right?").count()
    };
    assert_eq!([doubts(&cleaner), doubts(&mistyped)], [0, 2]);

    let watched = plane.api.clone();
    let proxy = Proxy::start(plane, move |method, path, pass| {
        if method != "DELETE" || !path.starts_with(CRDS) {
            return pass();
        }
        let held = ["ServiceInstance", "ServiceBinding"].iter().any(|kind| {
            watched
                .get(&url(kind, ""))
                .unwrap()
                .text
                .contains(r#""kubernetes-incubator/service-catalog""#)
        });
        refusal(
            403,
            if held { r#"{"message":"too early"}"# } else { r#"{"message":"not this time"}"# },
        )
    });
    let said = expect(1, proxy.route(tool(plane, &format!("{cleaner} --abandon-services"))));
    assert!(said.contains("not this time") && !said.contains("too early"), "{said}");

    // Before the reinstall, whose new registrations trust the server only a moment later.
    let relay = format!("{}/old-relay", url("ServiceInstance", "team-a"));
    plane
        .api
        .patch(
            &relay,
            json!({"metadata": {"finalizers": ["kubernetes-incubator/service-catalog"]}}),
        )
        .unwrap()
        .ok()
        .unwrap();
    plane
        .install(&tools::HELM, json!({"cleanup": {"enabled": true, "abandonServices": true}}))
        .unwrap();
    let (result, said) =
        with_jobs(plane, || output(plane.helm(&tools::HELM)?.args(["uninstall", "catalog"]), ""));
    assert!(result.is_ok() && said.contains("REMOVED"), "{result:?}\n{said}");
    assert_eq!(plane.api.get(CRDS).unwrap().json()["items"], json!([]));
    expect(0, tool(plane, &cleaner));
}

#[test]
fn a_refused_uninstall_has_the_ways_on_that_the_docs_give() {
    let Catalog { plane, pod: _pod } = &source();
    let before = state(plane);
    for helm in [tools::HELM_3, tools::HELM] {
        let run = |arguments: &[&str]| {
            with_jobs(plane, || output(plane.helm(&helm)?.args(arguments), ""))
        };
        let values = json!({"cleanup": {"enabled": true}});
        plane.install(&helm, values.clone()).unwrap();
        let (result, said) = run(&["uninstall", "catalog"]);
        assert!(result.is_err() && said.contains("helm rollback"), "{said}");
        run(&["rollback", "catalog"]).0.unwrap();
        plane.install(&helm, values).unwrap();

        run(&["uninstall", "catalog"]).0.unwrap_err();
        run(&["uninstall", "catalog", "--no-hooks"]).0.unwrap();
        assert_eq!(state(plane), before);
        plane.install(&helm, json!({})).unwrap();
    }
}
