use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use serde_json::json;
use xtask::harness::{Catalog, ControlPlane, Scratch, eventually};

use super::{
    NAMES, kill_at_every_stage, let_the_collector_run, replicas, restore, source, state, target,
};
use crate::{
    fixture::{expect, instance, tool, url},
    proxy::{Proxy, is_write, refusal},
};

fn backup(plane: &ControlPlane, folder: &str, flags: &str) -> Command {
    tool(plane, format!("migration --action backup --storage-path {folder} {flags}").trim())
}

fn folder(scratch: &Scratch, name: &str) -> String {
    scratch.path(name).display().to_string()
}

fn wait_until_writes(plane: &ControlPlane, pass: bool) {
    let status = format!("{}/orders-db/status?dryRun=All", url("ServiceInstance", "team-a"));
    eventually("the blocker has come or gone", || {
        let reply = plane.api.patch(&status, json!({"status": {"lastConditionState": "Other"}}))?;
        anyhow::ensure!(
            if pass {
                reply.code == 200
            } else {
                reply.text.contains("writes-are-blocked-for-a-migration")
            },
            "{reply:?}"
        );
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_backup_moves_a_catalog_to_another_cluster() {
    let (Catalog { plane, pod: _pod }, second, scratch) =
        (&source(), target(), Scratch::new().unwrap());
    let deep = format!(r#"{{"a":{}9007199254740993{}}}"#, "[".repeat(100), "]".repeat(100));
    let owner =
        plane.api.get(&format!("{}/scratch", url("ServiceBinding", "team-a"))).unwrap().json();
    let mut owned = instance("owned-by-a-binding");
    owned["metadata"]["ownerReferences"] = json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": "scratch", "uid": owner["metadata"]["uid"]}]);
    owned["spec"]["parameters"] = serde_json::from_str(&deep).unwrap();
    plane.api.post(&url("ServiceInstance", "team-a"), owned).unwrap().ok().unwrap();

    let read_only =
        Proxy::start(
            plane,
            |method, url, pass| if is_write(method, url) { refusal(403, "{}") } else { pass() },
        );
    let [first, again] = ["first", "again"].map(|name| folder(&scratch, name));
    expect(0, read_only.route(backup(plane, &first, "")));
    let mode = |path: &std::path::Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert!(
        mode(first.as_ref()) == 0o700
            && fs::read_dir(&first).unwrap().all(|file| mode(&file.unwrap().path()) == 0o600)
    );

    expect(0, restore(&second.plane, &first));
    let_the_collector_run(&second.plane);
    assert_eq!(state(&second.plane), state(plane));
    expect(0, backup(&second.plane, &again, ""));
    for kind in service_catalog::api::Kind::ALL {
        let [ours, theirs] = [&first, &again].map(|folder| {
            let lines = fs::read_to_string(format!("{folder}/{}.jsonl", kind.plural())).unwrap();
            let objects =
                lines.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
            objects
                .map(|o| {
                    json!([
                        o["metadata"]["name"],
                        o["metadata"]["labels"],
                        o["metadata"]["annotations"],
                        o["spec"],
                        o["status"]
                    ])
                })
                .collect::<Vec<_>>()
        });
        assert!(!ours.is_empty() && ours == theirs, "{kind}");
    }

    expect(0, backup(plane, &first, ""));
    for flags in ["--cut-over", "--cut-over --dry-run"] {
        let cut_over = read_only.route(backup(plane, &first, &format!("{flags} {NAMES}")));
        assert!(expect(1, cut_over).contains("never overwritten"));
    }
    assert!(expect(1, backup(&second.plane, &first, "")).contains("never overwritten"));
}

#[test]
fn the_first_format_is_read_and_any_damage_is_refused_by_name() {
    let (Catalog { plane, pod: _pod }, scratch) = (&target(), Scratch::new().unwrap());
    let (kept, copy) = (xtask::repo("tests/data/backup-format-1"), folder(&scratch, "copy"));
    let damage = |file: &str, change: &dyn Fn(String) -> Option<String>| {
        drop(fs::remove_dir_all(&copy));
        for path in fs::read_dir(&kept).unwrap().map(|entry| entry.unwrap().path()) {
            let (name, text) =
                (path.file_name().unwrap().to_str().unwrap(), fs::read_to_string(&path).unwrap());
            let text = if name == file { change(text) } else { Some(text) };
            text.map(|text| scratch.write(&format!("copy/{name}"), text).unwrap());
        }
    };
    let changes: [&dyn Fn(String) -> Option<String>; 4] = [
        &|_| None,
        &|text| Some(text[..text.len() / 2].into()),
        &|text| Some(text.lines().skip(1).flat_map(|line| [line, "\n"]).collect()),
        &|text| {
            Some(
                text.replace("orders-cache", "orders-cachf")
                    .replace("\"format\": 1", "\"format\": 2"),
            )
        },
    ];
    for file in ["index.json", "serviceinstances.jsonl"] {
        for change in changes {
            damage(file, change);
            assert!(expect(1, restore(plane, &copy)).contains(file));
        }
    }
    damage("serviceinstances.jsonl", &|text| Some(text.replace('\n', "\r\n")));
    expect(0, restore(plane, &copy));
    assert_eq!(
        state(plane)["ServiceInstance/default/orders-cache"]["spec"]["parameters"],
        json!({"eviction": "allkeys-lru"})
    );
    assert_eq!(crate::fixture::inventory(plane).len(), 8);
}

#[test]
fn a_cut_over_can_be_killed_anywhere_and_loses_no_secret() {
    let (Catalog { plane, pod: _pod }, scratch) = (&source(), Scratch::new().unwrap());
    let relay = format!("{}/old-relay", url("ServiceInstance", "team-a"));
    let (before, folder) = (state(plane), folder(&scratch, "backup"));
    let never_deprovisioned = || {
        for (name, object) in state(plane) {
            let doomed = |object: &serde_json::Value| {
                object["metadata"]["deletionTimestamp"] == true
                    && object["metadata"]["finalizers"].to_string().contains("service-catalog")
            };
            assert!(!doomed(&object) || doomed(&before[&name]), "{name}");
        }
    };
    let kills = kill_at_every_stage(
        plane,
        3,
        || backup(plane, &folder, &format!("--cut-over --delete-source {NAMES}")),
        never_deprovisioned,
    );
    assert!(kills > 3, "{kills}");
    let_the_collector_run(plane);
    let left: Vec<_> = state(plane)
        .into_keys()
        .filter(|name| !name.starts_with("Secret/") && !name.starts_with("ConfigMap/"))
        .collect();
    assert_eq!(
        (left, replicas(plane)),
        (vec!["ServiceInstance/team-a/old-relay".into()], json!(0))
    );

    assert!(
        expect(1, restore(plane, &folder)).contains("old-relay: conflict: it is being deleted")
    );
    assert!(
        expect(1, restore(plane, scratch.path("").to_str().unwrap()))
            .contains("a migration is under way")
    );
    let second_try = backup(plane, &format!("{folder}-2"), &format!("--cut-over {NAMES}"));
    assert!(expect(1, second_try).contains("a migration is under way"));
    plane.api.patch(&relay, json!({"metadata": {"finalizers": null}})).unwrap().ok().unwrap();
    expect(0, restore(plane, &folder));
    let_the_collector_run(plane);
    assert_eq!((state(plane), replicas(plane)), (before, json!(3)));
}

#[test]
fn a_cut_over_waits_for_the_pods_and_can_be_undone() {
    let (Catalog { plane, pod: _pod }, scratch) = (&source(), Scratch::new().unwrap());
    let (before, folder) = (state(plane), folder(&scratch, "backup"));
    assert!(
        expect(0, backup(plane, &folder, &format!("--apiserver-deployment absent {NAMES}")))
            .contains("nothing to migrate")
    );
    expect(0, backup(plane, &folder, &format!("--cut-over --delete-source --dry-run {NAMES}")));
    expect(0, tool(plane, "migration --action deploy-blocker"));
    wait_until_writes(plane, false);
    expect(0, tool(plane, "migration --action undeploy-blocker"));
    wait_until_writes(plane, true);

    let metadata = json!({"name": "slow", "labels": {"app": "catalog-catalog-controller-manager"}});
    let spec = json!({"serviceAccountName": "service-catalog-controller-manager", "containers": [{"name": "c", "image": "i"}]});
    plane
        .api
        .post("/api/v1/namespaces/catalog/pods", json!({"metadata": metadata, "spec": spec}))
        .unwrap()
        .ok()
        .unwrap();
    assert!(
        expect(1, backup(plane, &folder, &format!("--cut-over --timeout 1s {NAMES}")))
            .contains("pods have not ended")
    );
    wait_until_writes(plane, true);
    let mut waiting = xtask::harness::Process::start(
        &mut backup(plane, &folder, &format!("--cut-over {NAMES}")),
        scratch.path("log"),
    )
    .unwrap();
    waiting
        .wait_until("it waits for the pod", || {
            waiting.log().contains("Waiting").then_some(()).ok_or(anyhow::anyhow!("not yet"))
        })
        .unwrap();
    waiting.signal("SIGTERM").unwrap();
    assert!(!waiting.wait().unwrap().success());
    wait_until_writes(plane, true);
    assert_eq!(
        (state(plane), replicas(plane), fs::exists(&folder).unwrap()),
        (before.clone(), json!(3), false)
    );

    plane.api.delete("/api/v1/namespaces/catalog/pods/slow").unwrap().ok().unwrap();
    for folder in [folder.clone(), folder.clone(), format!("{folder}-2")] {
        expect(
            0,
            backup(
                plane,
                &folder,
                &format!("--apiserver-deployment catalog-catalog-webhook {NAMES}"),
            ),
        );
        assert_eq!(
            state(plane)["Secret/team-a/orders-db-credentials"]["metadata"]["ownerReferences"]
                .as_array()
                .unwrap()
                .len(),
            1
        );
        expect(0, restore(plane, &folder));
        assert_eq!((state(plane), replicas(plane)), (before.clone(), json!(3)));
    }
}
