use std::{collections::BTreeMap, fs, os::unix::fs::PermissionsExt, process::Command};

use serde_json::{Value, json};
use service_catalog::api::PAUSED_ANNOTATION;
use xtask::harness::{Catalog, ControlPlane, POLICIES, Scratch, eventually};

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

fn restore_of_lost_source(plane: &ControlPlane, folder: &str) -> Command {
    let mut command = restore(plane, folder);
    command.arg("--source-is-gone");
    command
}

fn folder(scratch: &Scratch, name: &str) -> String {
    scratch.path(name).display().to_string()
}

#[derive(PartialEq)]
enum Writes {
    Pass,
    AreBlocked,
}

fn wait_until(plane: &ControlPlane, writes: Writes) {
    let status = format!("{}/orders-db/status?dryRun=All", url("ServiceInstance", "team-a"));
    eventually("the blocker has come or gone", || {
        let reply = plane.api.patch(&status, json!({"status": {"lastConditionState": "Other"}}))?;
        anyhow::ensure!(
            if writes == Writes::Pass {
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
    let Catalog { plane, pod: _pod } = &source();
    let second = target();
    let scratch = Scratch::new().unwrap();
    let deep = format!(r#"{{"a":{}9007199254740993{}}}"#, "[".repeat(100), "]".repeat(100));
    let owner =
        plane.api.get(&format!("{}/scratch", url("ServiceBinding", "team-a"))).unwrap().json();
    let mut owned = instance("owned-by-a-binding");
    owned["metadata"]["ownerReferences"] = json!([
        {
            "apiVersion": owner["apiVersion"],
            "kind": owner["kind"],
            "name": "scratch",
            "uid": owner["metadata"]["uid"],
        },
    ]);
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

    let refusal = expect(1, restore(&second.plane, &first));
    assert!(refusal.contains("minutes old") && refusal.contains("--source-is-gone"), "{refusal}");
    assert_eq!(
        (crate::fixture::inventory(&second.plane).len(), replicas(&second.plane)),
        (0, json!(3))
    );
    expect(0, restore_of_lost_source(&second.plane, &first));
    let_the_collector_run(&second.plane);
    let [mut restored, mut saved] = [&second.plane, plane].map(state);
    let is_paused =
        |object: &Value| object["metadata"]["annotations"][PAUSED_ANNOTATION].is_string();
    let paused: BTreeMap<_, _> = restored.extract_if(.., |_, object| is_paused(object)).collect();
    for (name, object) in &paused {
        assert_eq!(object["spec"], saved.remove(name).unwrap()["spec"]);
        assert_eq!(object["metadata"]["deletionTimestamp"], false);
    }
    let busy = [
        "orders-db-reader",
        "owned-by-a-binding",
        "just-asked",
        "leaving",
        "resizing",
        "warming-up",
    ];
    assert_eq!(Vec::from_iter(paused.values().map(|object| &object["metadata"]["name"])), busy);
    // An instance that had failed may have been provisioned since.
    for (_, object) in saved.iter_mut().filter(|(name, _)| name.starts_with("ServiceInstance")) {
        if object["status"]["deprovisionStatus"] != "Failed" {
            object["status"]["deprovisionStatus"] = "Required".into();
        }
    }
    assert_eq!(restored, saved);
    expect(0, backup(&second.plane, &again, ""));
    for kind in service_catalog::api::Kind::ALL {
        let [ours, theirs] = [&first, &again].map(|folder| {
            let lines = fs::read_to_string(format!("{folder}/{}.jsonl", kind.plural())).unwrap();
            let objects = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            let name = |o: &Value, key| o["metadata"][key].as_str().unwrap_or("").to_owned();
            objects
                .filter(|o| {
                    !paused.contains_key(&format!(
                        "{kind}/{}/{}",
                        name(o, "namespace"),
                        name(o, "name")
                    ))
                })
                .map(|o| {
                    json!([
                        o["metadata"]["name"],
                        o["metadata"]["labels"],
                        o["metadata"]["annotations"],
                        o["spec"],
                        o["status"]["conditions"]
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
    let Catalog { plane, pod: _pod } = &target();
    let scratch = Scratch::new().unwrap();
    let kept = xtask::repo("tests/data/backup-format-1");
    let copy = folder(&scratch, "copy");
    let damage = |file: &str, change: &dyn Fn(String) -> Option<String>| {
        drop(fs::remove_dir_all(&copy));
        for path in fs::read_dir(&kept).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.file_name().unwrap().to_str().unwrap();
            let text = fs::read_to_string(&path).unwrap();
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
                    .replace("\"format\": 1", "\"format\": 3"),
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
    expect(0, restore_of_lost_source(plane, &copy));
    assert_eq!(
        state(plane)["ServiceInstance/default/orders-cache"]["spec"]["parameters"],
        json!({"eviction": "allkeys-lru"})
    );
    assert_eq!(crate::fixture::inventory(plane).len(), 8);
}

#[test]
fn the_second_format_is_read_with_its_policies() {
    let Catalog { plane, pod: _pod } = &target();
    let kept = xtask::repo("tests/data/backup-format-2").display().to_string();
    let said = expect(0, restore_of_lost_source(plane, &kept));
    assert!(said.contains("Namespace/default: it gets tier=dev"), "{said}");
    let policy = plane.api.get(&format!("{POLICIES}/dev")).unwrap().ok().unwrap();
    assert_eq!(policy["spec"]["allow"], json!([{"free": true}]));
    assert_eq!(crate::fixture::inventory(plane).len(), 8);
}

#[test]
fn a_cut_over_can_be_killed_anywhere_and_loses_no_secret() {
    let Catalog { plane, pod: _pod } = &source();
    let scratch = Scratch::new().unwrap();
    let relay = format!("{}/old-relay", url("ServiceInstance", "team-a"));
    let before = state(plane);
    let folder = folder(&scratch, "backup");
    let never_deprovisioned = || {
        for (name, object) in state(plane) {
            let doomed = |object: &Value| {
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
    let Catalog { plane, pod: _pod } = &source();
    let scratch = Scratch::new().unwrap();
    let before = state(plane);
    let folder = folder(&scratch, "backup");
    assert!(
        expect(
            0,
            backup(
                plane,
                &format!("{folder}-none"),
                &format!("--apiserver-deployment absent {NAMES}")
            )
        )
        .contains("nothing to migrate")
    );
    expect(0, backup(plane, &folder, &format!("--cut-over --delete-source --dry-run {NAMES}")));
    expect(0, tool(plane, "migration --action deploy-blocker"));
    wait_until(plane, Writes::AreBlocked);
    expect(0, tool(plane, "migration --action undeploy-blocker"));
    wait_until(plane, Writes::Pass);

    let metadata = json!({"name": "slow", "labels": {"app": "catalog-catalog-controller-manager"}});
    let spec = json!({
        "serviceAccountName": "service-catalog-controller-manager",
        "containers": [{"name": "c", "image": "i"}],
    });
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
    wait_until(plane, Writes::Pass);
    for signal in ["SIGTERM", "SIGHUP"] {
        let mut command = backup(plane, &folder, &format!("--cut-over {NAMES}"));
        let mut waiting =
            xtask::harness::Process::start(&mut command, scratch.path("log")).unwrap();
        waiting
            .wait_until("it waits for the pod", || {
                waiting.log().contains("Waiting").then_some(()).ok_or(anyhow::anyhow!("not yet"))
            })
            .unwrap();
        waiting.signal(signal).unwrap();
        assert!(!waiting.wait().unwrap().success());
        wait_until(plane, Writes::Pass);
        assert_eq!(
            (state(plane), replicas(plane), fs::exists(&folder).unwrap()),
            (before.clone(), json!(3), false)
        );
    }
    let (reader, closed_pipe) = std::io::pipe().unwrap();
    drop(reader);
    let mut unheard = backup(plane, &folder, &format!("--cut-over --timeout 3s {NAMES}"));
    assert_eq!(unheard.stderr(closed_pipe).status().unwrap().code(), Some(1));
    wait_until(plane, Writes::Pass);
    assert_eq!(replicas(plane), 3);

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

#[test]
fn a_cut_over_that_cannot_finish_changes_nothing() {
    let Catalog { plane, pod: _pod } = &target();
    let scratch = Scratch::new().unwrap();
    let below_a_file = scratch.write("file", "").unwrap().join("backup").display().to_string();
    for (folder, forbidden, words) in [
        (below_a_file, "none", "Not a directory"),
        (folder(&scratch, "a"), "PATCH", "cannot block writes: the API server answered 403"),
        (folder(&scratch, "b"), "DELETE", "but not unblock them"),
    ] {
        let proxy = Proxy::start(plane, move |method, url, pass| {
            assert!(url.contains("dryRun") || method != "PATCH", "{url}");
            if method == forbidden { refusal(403, "{}") } else { pass() }
        });
        let said = expect(1, proxy.route(backup(plane, &folder, &format!("--cut-over {NAMES}"))));
        assert!(said.contains(words) && !said.contains("still be blocked"), "{said}");
    }
}

#[test]
fn a_busy_server_an_expired_list_or_a_huge_object_stops_nobody() {
    let Catalog { plane, pod: _pod } = &target();
    let second = target();
    let scratch = Scratch::new().unwrap();
    let instances = url("ServiceInstance", "team-a");
    for number in 0..60 {
        plane.api.post(&instances, instance(&format!("small-{number}"))).unwrap().ok().unwrap();
    }
    let mut annotated = instance("annotated");
    annotated["metadata"]["annotations"] = json!({"a": "x".repeat((256 << 10) - 1)});
    plane.api.post(&instances, &annotated).unwrap().ok().unwrap();
    let at_rest = json!({"status": {"observedGeneration": 1, "reconciledGeneration": 1}});
    plane.api.patch(&format!("{instances}/annotated/status"), at_rest).unwrap().ok().unwrap();
    // The largest that etcd takes.
    let create = |size: usize| {
        let mut huge = instance("huge");
        huge["spec"]["parameters"] = json!({"a": "x".repeat(size)});
        plane.api.post(&instances, huge).unwrap().code == 201
    };
    assert!((1_570_000..1_572_864).rev().step_by(64).any(create));

    let seen = parking_lot::Mutex::new(std::collections::HashSet::new());
    let troubled = Proxy::start(plane, move |_, url, pass| match url {
        "/version" if seen.lock().insert(429) => refusal(429, "{}"),
        _ if url.contains("continue=") && seen.lock().insert(410) => refusal(410, "{}"),
        _ => pass(),
    });
    let folder = folder(&scratch, "backup");
    expect(0, troubled.route(backup(plane, &folder, "")));
    assert_eq!(
        fs::read_to_string(format!("{folder}/serviceinstances.jsonl")).unwrap().lines().count(),
        62
    );

    let said = expect(1, restore_of_lost_source(&second.plane, &folder));
    assert!(said.contains("ServiceInstance/team-a/huge: it is too large"), "{said}");
    let restored = second.plane.api.get(&format!("{instances}/annotated")).unwrap().json();
    assert!(restored["metadata"]["annotations"] == annotated["metadata"]["annotations"]);
    assert_eq!(
        (crate::fixture::inventory(&second.plane).len(), replicas(&second.plane)),
        (61, json!(3))
    );
}
