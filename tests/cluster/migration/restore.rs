use std::{collections::BTreeMap, fs, sync::Arc};

use serde_json::{Value, json};
use service_catalog::api::Kind;
use xtask::harness::{Catalog, ControlPlane, Scratch, eventually, load::each};

use super::{
    NAMES, kill_at_every_stage, let_the_collector_run, replicas, restore, sample, source, state,
    target,
};
use crate::{
    fixture::{binary, expect, instance, object, shared, tool, url},
    proxy::path_of,
};

/// What the controller would ask of a broker, going by how it reads an object.
fn call_due(object: &Value) -> &'static str {
    let status = &object["status"];
    let generation = &object["metadata"]["generation"];
    let settled =
        status["conditions"].as_array().into_iter().flatten().any(|c| c["status"] == "True");
    let reached = status.get("observedGeneration").unwrap_or(&status["reconciledGeneration"]);
    match () {
        () if object["metadata"]["deletionTimestamp"] == true => "delete",
        () if status["asyncOpInProgress"] == true => "poll",
        () if settled && reached == generation => "none",
        () if status["provisionStatus"] == "Provisioned" => "update",
        () => "create",
    }
}

fn assert_is_the_sample(plane: &ControlPlane) {
    let_the_collector_run(plane);
    let state = state(plane);
    let mut compared = 0;
    for path in fs::read_dir(sample()).unwrap().map(|entry| entry.unwrap().path()) {
        let kind = Kind::ALL
            .into_iter()
            .find(|kind| {
                path.file_name()
                    .unwrap()
                    .to_str()
                    .unwrap()
                    .starts_with(&format!("{}-", kind.name().to_lowercase()))
            })
            .unwrap();
        let saved = crate::fixture::first_document(&fs::read_to_string(&path).unwrap()).unwrap();
        let name = format!(
            "{kind}/{}/{}",
            saved["metadata"]["namespace"].as_str().unwrap_or(""),
            saved["metadata"]["name"].as_str().unwrap()
        );
        let live = &state[&name];
        assert_eq!(live["spec"], saved["spec"], "{name}");
        assert_eq!(live["metadata"]["finalizers"], saved["metadata"]["finalizers"], "{name}");
        let not_derived = |object: &Value| {
            let mut annotations =
                object["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
            annotations.retain(|key, _| !key.starts_with("servicecatalog.k8s.io/"));
            annotations
        };
        assert_eq!(not_derived(live), not_derived(&saved), "{name}");
        let owners = |object: &Value| {
            object["metadata"]["ownerReferences"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|owner| owner["name"].clone())
                .collect::<Vec<_>>()
        };
        assert_eq!(owners(live), owners(&saved), "{name}");
        let translated = json!({
            "observedGeneration": null,
            "reconciledGeneration": null,
            "lastConditionState": null,
            "userSpecifiedClassName": null,
            "userSpecifiedPlanName": null,
        });
        let [ours, theirs] = [live, &saved].map(|object| {
            let mut status = object["status"].clone();
            json_patch::merge(&mut status, &translated);
            status
        });
        assert_eq!(ours, theirs, "{name}");
        compared += 1;
    }
    assert_eq!(compared, 29);
    assert!(!json!(state).to_string().contains(r#""uid":false"#), "every owner exists");

    let orders = state.iter().filter(|(name, _)| {
        name.starts_with("ServiceInstance/") || name.starts_with("ServiceBinding/")
    });
    let due: BTreeMap<_, _> = orders
        .map(|(name, object)| (name.rsplit('/').next().unwrap(), call_due(object)))
        .filter(|(_, call)| *call != "none")
        .collect();
    let wanted = [
        ("just-asked", "create"),
        ("leaving", "delete"),
        ("orders-db-reader", "delete"),
        ("resizing", "update"),
        ("warming-up", "poll"),
    ];
    assert_eq!(due, wanted.into());
    let status = &state["ServiceInstance/team-a/orders-db"]["status"];
    assert_eq!(
        [
            &status["lastConditionState"],
            &status["userSpecifiedClassName"],
            &status["userSpecifiedPlanName"]
        ],
        ["Ready", "ClusterServiceClass/ledger-db", "large"]
    );
    let owners = |secret: &str| {
        state[secret]["metadata"]["ownerReferences"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|owner| owner["name"].as_str().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(owners("Secret/team-a/orders-db-credentials"), ["orders-db-login", "orders-app"]);
    assert_eq!(
        [owners("Secret/team-b/scratch"), owners("Secret/team-a/orders-db-settings")],
        [vec!["scratch"], vec![]]
    );
    assert_eq!(replicas(plane), 3);
}

#[test]
fn the_sample_comes_back_whole_and_only_once() {
    let Catalog { plane, pod: _pod } = &source();
    assert_is_the_sample(plane);

    let gone = format!("{}/leaving", url("ServiceInstance", "team-b"));
    plane.api.patch(&gone, json!({"metadata": {"finalizers": null}})).unwrap().ok().unwrap();
    assert!(expect(0, restore(plane, &sample())).contains("has been restored here before"));
    assert_eq!(plane.api.get(&gone).unwrap().code, 404);
    assert!(expect(1, restore(plane, &format!("{}/..", sample()))).contains("no backup"));
}

#[test]
fn a_restore_can_be_killed_anywhere() {
    let Catalog { plane, pod: _pod } = &target();
    let unfinished = || json!(state(plane)).to_string().contains("/restoring");
    let kills = kill_at_every_stage(
        plane,
        4,
        || restore(plane, &sample()),
        || assert!(replicas(plane) == 0 || !unfinished()),
    );
    assert!(kills > 15, "{kills}");
    assert_is_the_sample(plane);
}

#[test]
fn the_preflight_reports_every_problem_and_writes_nothing() {
    let Catalog { plane, pod: _pod } = &target();
    let folder = Scratch::new().unwrap();
    for path in fs::read_dir(sample()).unwrap().map(|entry| entry.unwrap().path()) {
        let text = fs::read_to_string(&path).unwrap();
        let text = match () {
            () if text.contains("name: rejected") => {
                text.replace("namespace: team-b", "namespace: absent")
            }
            () if text.contains("\n  name: old-relay") => {
                text.replace("asyncOpInProgress: false", "asyncOpInProgress: true")
            }
            () if text.contains("name: relay-refused") => {
                text.replace("secretName: ", "secretName: BAD")
            }
            () => text.replace('\n', "\r\n"),
        };
        folder.write(path.file_name().unwrap().to_str().unwrap(), text).unwrap();
    }
    plane.api.post(&url("ServiceInstance", "team-b"), instance("resizing")).unwrap().ok().unwrap();
    plane.api.patch("/api/v1/namespaces/team-b/secrets/scratch", json!({
        "metadata": {
            "ownerReferences": [
                {
                    "apiVersion": "v1",
                    "kind": "Namespace",
                    "name": "team-b",
                    "uid": plane.api.get("/api/v1/namespaces/team-b").unwrap().json()["metadata"]["uid"],
                    "controller": true,
                },
            ],
        },
    })).unwrap().ok().unwrap();

    let before = state(plane);
    let command =
        format!("migration --action restore {NAMES} --storage-path {}", folder.path("").display());
    let said = expect(1, tool(plane, &command));
    for problem in [
        "namespace absent: it does not exist",
        "ServiceInstance/team-a/old-relay: its status would be denied: status.asyncOpInProgress",
        "ServiceBinding/team-a/relay-refused: the API server answered 403",
        "ServiceInstance/team-b/resizing: conflict",
        "ServiceInstance/team-a/orders-db: its owner, ConfigMap orders-app, has another UID",
    ] {
        assert!(said.contains(problem), "{problem}\n{said}");
    }
    let skips = [
        "ServiceInstance/absent/rejected",
        "ServiceInstance/team-a/old-relay",
        "servicebinding/team-a/relay-refused",
        "ServiceInstance/team-b/resizing",
    ];
    let command = format!("{command} --outside-owners drop --skip {}", skips.join(" --skip "));
    assert!(expect(0, tool(plane, &format!("{command} --dry-run"))).contains("can go ahead"));
    assert_eq!((state(plane), replicas(plane)), (before.clone(), json!(3)));

    assert!(
        expect(0, tool(plane, &command))
            .contains("ServiceBinding/team-b/scratch: the Secret that it names is not its own")
    );
    let after = state(plane);
    assert_eq!(after["ServiceInstance/team-a/orders-db"]["metadata"].get("ownerReferences"), None);
    for untouched in ["ServiceInstance/team-b/resizing", "Secret/team-b/scratch"] {
        assert_eq!(after[untouched], before[untouched]);
    }
}

#[test]
fn a_failure_leaves_the_controller_stopped_until_a_rerun_succeeds() {
    let Catalog { plane, pod: _pod } = &target();
    let proxy = crate::proxy::Proxy::start(plane, |_, url, pass| {
        if path_of(url).ends_with("/resizing/status") {
            crate::proxy::refusal(403, r#"{"message":"a policy"}"#)
        } else {
            pass()
        }
    });
    let said = expect(1, proxy.route(restore(plane, &sample())));
    assert!(
        said.contains("ServiceInstance/team-b/resizing: its status")
            && said.contains("stays stopped")
            && replicas(plane) == 0,
        "{said}"
    );
    expect(0, restore(plane, &sample()));
    assert_is_the_sample(plane);
}

#[test]
fn a_namespaces_administrator_cannot_restore() {
    let plane = &shared().plane;
    plane.namespace("forger").unwrap();
    plane
        .kubectl(
            &[
                "create",
                "rolebinding",
                "all",
                "-n",
                "forger",
                "--clusterrole=cluster-admin",
                "--user=mallory",
            ],
            "",
        )
        .unwrap();
    let mallory = plane.api.as_user("mallory");
    let instances = url("ServiceInstance", "forger");
    eventually("the role counts", || mallory.post(&instances, instance("own"))?.ok()).unwrap();
    let mut forged = instance("forged");
    json_patch::merge(
        &mut forged,
        &json!({
            "metadata": {"annotations": {"migration.servicecatalog.k8s.io/restore": ""}},
            "spec": {"userInfo": {"username": "boss"}},
        }),
    );
    assert_eq!(
        mallory.post(&instances, forged).unwrap().causes(),
        [("metadata.annotations".into(), "FieldValueForbidden".into())]
    );
}

#[test]
fn a_damaged_backup_of_the_originals_is_refused_by_name() {
    let name = "servicebinding-92b809dd-2868-437d-92ce-a4dc606ccda7";
    let plane = &shared().plane;
    let whole = fs::read_to_string(format!("{}/{name}", sample())).unwrap();
    let folder = Scratch::new().unwrap();
    let copy = format!("{name}.bak");
    for empty_or_parent in [folder.path(""), xtask::repo("tests/data")] {
        let mut command = restore(plane, empty_or_parent.to_str().unwrap());
        command.arg("--controller-replicas=1");
        assert!(expect(1, command).contains("there is no backup"));
    }
    folder.write(name, &whole).unwrap();
    for text in
        [&whole[..whole.len() - 30], "", "spec: [", &whole.replace("role: writer", "role: reader")]
    {
        folder.write(&copy, text).unwrap();
        assert!(expect(1, restore(plane, folder.path("").to_str().unwrap())).contains(&copy));
    }
}

#[test]
fn deletions_that_wait_for_bindings_or_for_others_survive_any_kill() {
    let Catalog { plane, pod: _pod } = &target();
    let folder = Scratch::new().unwrap();
    let deleting = |finalizers: &str| {
        format!(
            "  deletionTimestamp: \"2024-03-01T10:00:00Z\"\n  finalizers: [{finalizers}]\nspec:"
        )
    };
    for (name, finalizers) in [
        (
            "serviceinstance-9dca1634-d383-448f-85bf-81590c8376f5",
            Some("foregroundDeletion, kubernetes-incubator/service-catalog"),
        ),
        ("servicebinding-92b809dd-2868-437d-92ce-a4dc606ccda7", None),
        ("servicebinding-98036d20-b0eb-400f-ac5b-d1134ef3d4a9", Some("orphan")),
        ("servicebinding-a46db424-b060-40ae-9230-d88ae1b6ac31", None),
    ] {
        let text = fs::read_to_string(format!("{}/{name}", sample())).unwrap();
        folder
            .write(
                name,
                finalizers.map_or(text.clone(), |finalizers| {
                    text.replace("spec:", &deleting(finalizers))
                }),
            )
            .unwrap();
    }
    plane.api.delete("/api/v1/namespaces/team-b/secrets/scratch").unwrap().ok().unwrap();
    let command = || restore(plane, folder.path("").to_str().unwrap());
    let mut dry_run = command();
    dry_run.arg("--dry-run");
    assert!(expect(0, dry_run).contains("ServiceBinding/team-b/scratch: its Secret is not here"));

    let_the_collector_run(plane);
    kill_at_every_stage(plane, 1, command, || {});
    let state = state(plane);
    assert_eq!(call_due(&state["ServiceInstance/team-a/orders-db"]), "delete");
    assert_eq!(
        state["ServiceBinding/team-a/orders-db-login"]["status"]["unbindStatus"],
        "Required"
    );
    assert!(!json!(state).to_string().contains("/restoring") && replicas(plane) == 3);
}

#[test]
fn a_restore_that_another_overtakes_leaves_the_controller_running() {
    let Catalog { plane, pod: _pod } = &target();
    let other = parking_lot::Mutex::new(Some(restore(plane, &sample())));
    // The other runs from start to end just before this one stops the controller.
    let proxy = crate::proxy::Proxy::start(plane, move |method, url, pass| {
        if crate::proxy::is_write(method, url)
            && let Some(other) = other.lock().take()
        {
            expect(0, other);
        }
        pass()
    });
    assert!(expect(0, proxy.route(restore(plane, &sample()))).contains("Another run has finished"));
    assert_is_the_sample(plane);
    assert!(
        !plane.api.get(super::CONTROLLER).unwrap().text.contains("migration.servicecatalog.k8s.io")
    );
}

#[test]
fn an_object_takes_about_five_requests() {
    let Catalog { plane, pod: _pod } = &target();
    let requests = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let seen = requests.clone();
    let proxy = crate::proxy::Proxy::start(plane, move |method, url, pass| {
        if url.starts_with("/apis/servicecatalog.k8s.io/") && !url.contains("limit=") {
            seen.lock().push(format!("{method} {url}"));
        }
        pass()
    });
    expect(0, proxy.route(restore(plane, &sample())));
    let (requests, objects) = (requests.lock(), fs::read_dir(sample()).unwrap().count());
    assert!((objects..=objects * 5).contains(&requests.len()), "{} {requests:#?}", requests.len());
}

#[test]
fn a_restore_has_each_plan_read_only_a_few_times() {
    const PLANS: usize = 8;
    let scratch = Scratch::new().unwrap();
    let folder = scratch.path("backup").display().to_string();
    let source = Catalog::start(binary(), json!({})).unwrap();
    let create = |kind, name: &str, spec| {
        source.plane.api.post(&url(kind, "default"), object(kind, name, spec))?.ok().map(drop)
    };
    let offering = |name: &str| json!({"clusterServiceBrokerName": "b", "externalName": name, "externalID": name, "description": "d"});
    create("ClusterServiceClass", "class", offering("class")).unwrap();
    each(PLANS, |n| {
        let name = format!("plan-{n}");
        let mut spec = offering(&name);
        spec["clusterServiceClassRef"] = json!({"name": "class"});
        // The webhook has room for half of these.
        let schema = json!({"properties": {"a": {"const": name.repeat(13_000)}}});
        spec["instanceCreateParameterSchema"] = schema.clone();
        spec["serviceBindingCreateParameterSchema"] = schema;
        create("ClusterServicePlan", &name, spec)
    })
    .unwrap();
    each(10 * PLANS, |n| {
        let (name, plan) = (format!("service-{n:02}"), format!("plan-{}", n % PLANS));
        let spec = json!({"clusterServiceClassName": "class", "clusterServicePlanName": plan});
        create("ServiceInstance", &name, spec)?;
        create("ServiceBinding", &name, json!({"instanceRef": {"name": name}}))
    })
    .unwrap();
    expect(0, tool(&source.plane, &format!("backup --storage-path {folder}")));
    drop(source);

    let Catalog { plane, pod: _pod } = &Catalog::start(binary(), json!({})).unwrap();
    expect(0, tool(plane, &format!("restore {NAMES} --source-is-gone --storage-path {folder}")));
    let labels = [r#"resource="clusterserviceplans""#, r#"verb="GET""#];
    let reads = plane.api.metric("apiserver_request_total", &labels).unwrap() as usize;
    assert!((PLANS..=5 * PLANS).contains(&reads), "{reads}");
}
