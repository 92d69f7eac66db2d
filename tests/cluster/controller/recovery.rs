//! Scheduled backups, drills and partial restores, beside a controller that runs.

use std::{fs, path::Path, process::Command};

use anyhow::ensure;
use serde_json::{Value, json};
use xtask::harness::{CRDS, Catalog, ControlPlane, Manager, Scratch, eventually, output, tools};

use super::Team;
use crate::fixture::{NAMES, binary, documents, expect, tool};

const CLUSTER_INFO: &str = "/api/v1/namespaces/catalog/configmaps/cluster-info";

pub fn back_up(plane: &ControlPlane, folder: &Path) {
    expect(
        0,
        tool(plane, &format!("migration --action backup --storage-path {}", folder.display())),
    );
}

pub fn restore(plane: &ControlPlane, folder: &Path, flags: &str) -> Command {
    tool(
        plane,
        format!("migration --action restore {NAMES} --storage-path {} {flags}", folder.display())
            .trim(),
    )
}

/// A pod's command, with its account, and with a folder for its volume.
fn as_pod(plane: &ControlPlane, pod: &Value, volume: &Path) -> Command {
    let arguments: Vec<String> =
        serde_json::from_value(pod["containers"][0]["args"].clone()).unwrap();
    let mut command = tool(plane, &arguments.join(" ").replace("/data", volume.to_str().unwrap()));
    command.env(
        "KUBECONFIG",
        plane.kubeconfig_of(pod["serviceAccountName"].as_str().unwrap()).unwrap(),
    );
    command
}

fn wait_until_halted(manager: &Manager) {
    eventually("it is halted", || {
        ensure!(manager.port.metric("service_catalog_controller_halted", &[])? == 1.0);
        Ok(())
    })
    .unwrap();
}

#[test]
fn the_cronjob_keeps_the_latest_backups_and_a_job_restores_from_them() {
    let values = json!({
        "backup": {"enabled": true, "keep": 2, "volume": {"persistentVolumeClaim": {"claimName": "c"}}},
    });
    let Catalog { plane, pod: _pod } = &Catalog::start(binary(), values.clone()).unwrap();
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let team = Team::new(plane, "team");
    let _broker = team.broker("db");
    team.order("a", "db");
    team.wait_for("ServiceInstance", "a", "ProvisionedSuccessfully");
    let job = plane
        .api
        .get("/apis/batch/v1/namespaces/catalog/cronjobs/catalog-catalog-backups")
        .unwrap()
        .json();
    let pod = &job["spec"]["jobTemplate"]["spec"]["template"]["spec"];
    let volume =
        plane.scratch.write("volume/notes/keep", "").unwrap().parent().unwrap().with_file_name("");
    plane
        .scratch
        .write("volume/2020-01-01T00-00-00Z/serviceinstances.jsonl", "unfinished")
        .unwrap();
    let run = || {
        // A folder is named by the second.
        std::thread::sleep(std::time::Duration::from_secs(1));
        expect(0, as_pod(plane, pod, &volume));
        let mut names: Vec<_> = fs::read_dir(&volume)
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        assert_eq!(names.pop().unwrap(), "notes");
        names
    };
    run();
    let two = run();
    let later = run();
    assert!(
        two.len() == 2 && later.len() == 2 && later[0] == two[1] && !two[0].starts_with("2020")
    );
    team.lose("ServiceInstance", "a");
    let after_the_loss = [run(), run(), run()];
    assert!(after_the_loss[2].len() == 3 && after_the_loss[2][0] == later[1], "{after_the_loss:?}");
    let account = "--as=system:serviceaccount:catalog:catalog-catalog-backups";
    for what in ["patch serviceinstances", "get secrets"] {
        assert!(
            plane
                .kubectl(&format!("auth can-i {account} {what}").split(' ').collect::<Vec<_>>(), "")
                .is_err()
        );
    }
    assert!(expect(1, restore(plane, &volume, "")).contains(&later[1]));

    let arguments = format!(
        "--set=backup.restoreArgs={{--storage-path=/data/{},--only-namespace=team}}",
        later[1]
    );
    let mut helm = plane.helm(&tools::HELM).unwrap();
    helm.args(["template", "catalog", "-s=templates/jobs/restore.yaml", "-f=-", &arguments])
        .arg(xtask::repo("charts/catalog"));
    let rendered = output(&mut helm, &values.to_string()).unwrap();
    plane.kubectl(&["create", "-f", "-"], &rendered).unwrap();
    expect(
        0,
        as_pod(plane, &documents(&rendered).pop().unwrap()["spec"]["template"]["spec"], &volume),
    );
    team.wait_for("ServiceInstance", "a", "ProvisionedSuccessfully");
    let in_the_release =
        plane.install(&tools::HELM, json!({"backup": {"restoreArgs": ["--drill"]}}));
    assert!(in_the_release.unwrap_err().to_string().contains("only for helm template"));
}

#[test]
fn a_part_comes_back_with_what_it_needs_but_not_what_the_broker_has_lost() {
    let Catalog { plane, pod: _pod } = &Catalog::start(binary(), json!({})).unwrap();
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let [team, other] = ["team", "other"].map(|name| Team::new(plane, name));
    let broker = team.broker("db");
    let silent = other.example_broker("ClusterServiceBroker");
    team.bound("lost", "db");
    team.bound("deprovisioned", "db");
    other.secret("settings", json!({"k": "{}"}));
    let sources = json!([{"secretKeyRef": {"name": "settings", "key": "k"}}]);
    other.create(
        "ServiceInstance",
        "cache",
        json!({"clusterServiceClassExternalName": "redis", "parametersFrom": sources}),
    );
    other.wait_for("ServiceInstance", "cache", "ProvisionedSuccessfully");
    let folder = &plane.scratch.path("backup");
    back_up(plane, folder);

    for kind in ["ServiceBinding", "ServiceInstance"] {
        team.delete(kind, "deprovisioned");
        team.wait_until_gone(kind, "deprovisioned");
        team.lose(kind, "lost");
    }
    team.lose("ServiceBroker", "db");
    other.lose("ServiceInstance", "cache");
    other.delete("Secret", "settings");
    expect(1, restore(plane, folder, "--only ServiceBinding/team/typo"));
    expect(0, restore(plane, folder, "--only ServiceBinding/team/lost"));
    team.wait_for("ServiceBinding", "lost", "InjectedBindResult");
    team.wait_for("ServiceInstance", "lost", "ProvisionedSuccessfully");
    team.wait_for("ServiceBroker", "db", "FetchedCatalog");

    let said = expect(0, restore(plane, folder, "--only-namespace team"));
    assert_eq!(said.matches("deprovisioned: left out, since the broker says").count(), 2, "{said}");
    assert_eq!(team.get("ServiceInstance", "deprovisioned")["code"], 404);
    assert_eq!(other.get("ServiceInstance", "cache")["code"], 404);

    assert!(expect(1, restore(plane, folder, "--only-namespace other")).contains("--trust-backup"));
    let said = expect(0, restore(plane, folder, "--only-namespace other --trust-backup"));
    assert!(said.contains(r#"Secret "settings" in namespace "other" is not here"#), "{said}");
    other.wait_for("ServiceInstance", "cache", "ProvisionedSuccessfully");
    assert_eq!(
        [&broker, &silent].map(|broker| [broker.calls("PUT").len(), broker.calls("DELETE").len()]),
        [[4, 2], [1, 0]]
    );
}

#[test]
fn a_drill_and_a_cut_overs_source_call_no_broker_even_after_an_upgrade() {
    let scratch = Scratch::new().unwrap();
    let [source, second] = [(); 2].map(|()| Catalog::start(binary(), json!({})).unwrap());
    let [plane, second] = [&source.plane, &second.plane];
    let managers = [plane, second].map(|plane| Manager::start(plane, binary(), &[]).unwrap());
    let [team, copy] = [plane, second].map(|plane| Team::new(plane, "team"));
    let broker = team.broker("db");
    team.bound("a", "db");
    let folder = &scratch.path("plain");
    back_up(plane, folder);
    let calls = || ["GET", "PUT", "DELETE"].map(|method| broker.calls(method).len());
    let before = calls();

    assert!(expect(1, restore(plane, folder, "--drill")).contains("instances of its own"));
    assert!(expect(1, restore(second, folder, "--only-namespace team")).contains("--drill"));
    second.install(&tools::HELM, json!({"imageTag": "go"})).unwrap();
    assert!(expect(1, restore(second, folder, "--drill")).contains("the Go one cannot"));
    second.install(&tools::HELM, json!({})).unwrap();
    assert!(expect(0, restore(second, folder, "--drill")).contains("halted (drill)"));
    second.install(&tools::HELM, json!({"controllerManager": {"verbosity": 3}})).unwrap();
    assert!(
        second
            .install(&tools::HELM, json!({"imageTag": "go"}))
            .unwrap_err()
            .to_string()
            .contains("halted")
    );
    assert!(expect(0, restore(second, folder, "--drill")).contains("halted (drill)"));
    copy.wait_for("ServiceBinding", "a", "InjectedBindResult");
    wait_until_halted(&managers[1]);
    copy.delete("ServiceBinding", "a");
    copy.order("new", "db");
    assert!(expect(1, tool(second, "status")).contains("halted (drill)"));

    let folder = &scratch.path("cut-over");
    expect(
        0,
        tool(
            plane,
            &format!(
                "migration --action backup --cut-over {NAMES} --storage-path {}",
                folder.display()
            ),
        ),
    );
    plane.install(&tools::HELM, json!({})).unwrap();
    wait_until_halted(&managers[0]);
    team.order("later", "db");
    let [running, _] = &managers;
    running.process.signal("SIGTERM").unwrap();
    let restarted = Manager::start(plane, binary(), &[]).unwrap();
    wait_until_halted(&restarted);
    assert!(expect(1, restore(plane, folder, "--only-namespace team")).contains("whole backup"));
    assert_eq!(calls(), before);
    assert_eq!(copy.get("ServiceInstance", "new")["status"], json!({"observedGeneration": 0}));

    expect(0, restore(plane, folder, ""));
    team.wait_for("ServiceInstance", "later", "ProvisionedSuccessfully");

    // The way to end a drill.
    let cleaner = format!(
        "cleaner {NAMES} --abandon-services --webhook-configurations catalog-catalog-webhook"
    );
    expect(0, tool(second, &cleaner));
    assert_eq!(
        second.api.get(&format!("{CRDS}/serviceinstances.servicecatalog.k8s.io")).unwrap().code,
        404
    );
    assert_eq!(calls()[2], 0);
}

#[test]
fn a_move_takes_the_clusters_id_along() {
    let scratch = Scratch::new().unwrap();
    let Catalog { plane, pod: _pod } = &Catalog::start(binary(), json!({})).unwrap();
    let id = || plane.api.get(CLUSTER_INFO).unwrap().json()["data"]["id"].take();
    let set = |id: &str| {
        let map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "cluster-info"},
            "data": {"id": id},
        });
        plane.api.apply(CLUSTER_INFO, map).unwrap().ok().unwrap();
    };
    let team = Team::new(plane, "team");
    set("old");
    let login = json!({"bearer": {"secretRef": {"name": "login"}}});
    team.create("ServiceBroker", "db", json!({"url": "https://broker.invalid", "authInfo": login}));
    back_up(plane, &scratch.path("backup"));
    team.lose("ServiceBroker", "db");
    set("new");
    team.order("own", "db");
    let said = expect(0, restore(plane, &scratch.path("backup"), "--source-is-gone --dry-run"));
    assert!(said.contains("It is left as it is") && said.contains(r#"Secret "login""#), "{said}");
    team.lose("ServiceInstance", "own");
    assert_eq!(id(), "new");
    expect(0, restore(plane, &scratch.path("backup"), "--source-is-gone"));
    assert_eq!(id(), "old");
}
