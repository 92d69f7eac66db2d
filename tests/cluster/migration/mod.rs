//! Backup, restore and clean-up, with kube-controller-manager's garbage collector running.

mod backup;
mod jobs;
mod restore;

use std::{
    collections::BTreeMap,
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use serde_json::{Value, json};
use service_catalog::api::Kind;
use xtask::harness::{Catalog, ControlPlane, eventually, url_of};

use crate::{
    fixture::{NAMES, binary, documents, expect, tool},
    proxy::{Proxy, is_write, refusal},
};

pub const CONTROLLER: &str =
    "/apis/apps/v1/namespaces/catalog/deployments/catalog-catalog-controller-manager";

fn sample() -> String {
    xtask::repo("tests/data/backup-0.2").display().to_string()
}

fn restore(plane: &ControlPlane, folder: &str) -> Command {
    tool(
        plane,
        &format!(
            "migration --action restore {NAMES} --outside-owners by-name --storage-path {folder}"
        ),
    )
}

/// An empty catalog beside what the sample refers to, with its Secrets detached from their bindings.
fn target() -> Catalog {
    let mut catalog =
        Catalog::start(binary(), json!({"controllerManager": {"replicas": 3}})).unwrap();
    let plane = &mut catalog.plane;
    plane.start_controllers("garbagecollector").unwrap();
    ["team-a", "team-b"].into_iter().for_each(|name| plane.namespace(name).unwrap());
    let app = plane
        .api
        .post("/api/v1/namespaces/team-a/configmaps", json!({"metadata": {"name": "orders-app"}}))
        .unwrap()
        .ok()
        .unwrap();
    for mut secret in documents(include_str!("../../data/backup-0.2-secrets.yaml")) {
        if let Some(owners) = secret["metadata"]["ownerReferences"].as_array_mut() {
            owners.retain(|owner| owner["kind"] == "ConfigMap");
            owners.iter_mut().for_each(|owner| owner["uid"] = app["metadata"]["uid"].clone());
        }
        plane
            .api
            .post(
                &format!(
                    "/api/v1/namespaces/{}/secrets",
                    secret["metadata"]["namespace"].as_str().unwrap()
                ),
                &secret,
            )
            .unwrap()
            .ok()
            .unwrap();
    }
    catalog
}

/// A cluster that has the sample.
fn source() -> Catalog {
    let catalog = target();
    expect(0, restore(&catalog.plane, &sample()));
    catalog
}

fn replicas(plane: &ControlPlane) -> Value {
    plane.api.get(CONTROLLER).unwrap().ok().unwrap()["spec"]["replicas"].take()
}

/// Every catalog object and tenant's Secret by `Kind/namespace/name`, without what the API server
/// sets. An owner's UID becomes whether that owner exists.
fn state(plane: &ControlPlane) -> BTreeMap<String, Value> {
    let others = ["team-a/secrets", "team-b/secrets", "team-a/configmaps"]
        .map(|path| format!("/api/v1/namespaces/{path}"));
    let mut objects = Vec::new();
    for url in Kind::ALL.map(|kind| url_of(kind, "")).into_iter().chain(others) {
        let list = plane.api.get(&url).unwrap().ok().unwrap();
        objects.extend(
            list["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|item| (list["kind"].as_str().unwrap().replace("List", ""), item.clone())),
        );
    }
    let uids: Vec<_> =
        objects.iter().map(|(_, object)| object["metadata"]["uid"].clone()).collect();
    let plain = |(kind, mut object): (String, Value)| {
        let metadata = &mut object["metadata"];
        let name = format!(
            "{kind}/{}/{}",
            metadata["namespace"].as_str().unwrap_or(""),
            metadata["name"].as_str().unwrap()
        );
        let deleting = metadata["deletionTimestamp"].is_string();
        json_patch::merge(
            metadata,
            &json!({
                "uid": null,
                "resourceVersion": null,
                "creationTimestamp": null,
                "managedFields": null,
                "deletionTimestamp": deleting,
            }),
        );
        for owner in
            metadata.get_mut("ownerReferences").and_then(Value::as_array_mut).into_iter().flatten()
        {
            owner["uid"] = uids.contains(&owner["uid"]).into();
        }
        (name, object)
    };
    objects.into_iter().map(plain).collect()
}

/// Waits until the garbage collector has shown that it is at work on catalog objects.
pub fn let_the_collector_run(plane: &ControlPlane) {
    let owner = json!({
        "apiVersion": "servicecatalog.k8s.io/v1beta1",
        "kind": "ServiceBinding",
        "name": "gone",
        "uid": "gone",
    });
    plane
        .api
        .post(
            "/api/v1/namespaces/default/secrets",
            json!({"metadata": {"name": "canary", "ownerReferences": [owner]}}),
        )
        .unwrap()
        .ok()
        .unwrap();
    eventually("an orphan is collected", || {
        anyhow::ensure!(plane.api.get("/api/v1/namespaces/default/secrets/canary")?.code == 404);
        Ok(())
    })
    .unwrap();
}

/// Kills the command just after its first write, runs it again and kills it a little later, and
/// so on until it ends by itself. Returns how often it was killed.
pub fn kill_at_every_stage(
    plane: &ControlPlane,
    stride: usize,
    command: impl Fn() -> Command,
    after_kill: impl Fn(),
) -> usize {
    for kills in 0..200 {
        let writes = Arc::new(AtomicUsize::new(0));
        let limit = 1 + kills * stride;
        let (reached, is_reached) = std::sync::mpsc::channel();
        let proxy = Proxy::start(plane, move |method, url, pass| {
            let count =
                if is_write(method, url) { writes.fetch_add(1, Ordering::SeqCst) + 1 } else { 0 };
            let reply = if count <= limit { pass() } else { refusal(503, "{}") };
            if count != limit {
                return reply;
            }
            reached.send(()).unwrap_or_default();
            refusal(503, "{}")
        });
        let mut child =
            proxy.route(command()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        while is_reached.recv_timeout(std::time::Duration::from_millis(20)).is_err() {
            if child.try_wait().unwrap().is_some() {
                let done = child.wait_with_output().unwrap();
                assert!(
                    done.status.success(),
                    "after {kills} kills: {}",
                    String::from_utf8_lossy(&[done.stdout, done.stderr].concat())
                );
                return kills;
            }
        }
        child.kill().unwrap();
        child.wait().unwrap();
        drop(proxy);
        after_kill();
    }
    panic!("it never finished");
}
