//! The migrator in trouble, mostly on a CRD that is not the catalog's.

use std::{sync::Arc, thread, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json};
use xtask::harness::{CRDS, Catalog, ControlPlane, Pod, eventually, tools};

use crate::{
    fixture::{binary, expect, inventory, populate, tool},
    proxy::{Proxy, is_write, path_of, refusal},
};

const WIDGETS: &str = "/apis/example.com/v1/namespaces/default/widgets";
const MIGRATE: &str = "storage-migrate --crd widgets.example.com";

fn define(
    api: &xtask::harness::http::Http,
    versions: &[&str],
    storage: &str,
) -> anyhow::Result<Value> {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions: Vec<_> = versions
        .iter()
        .map(|name| {
            json!({
                "name": name,
                "served": true,
                "storage": *name == storage,
                "schema": schema,
            })
        })
        .collect();
    let spec = json!({
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": versions,
    });
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.example.com"},
        "spec": spec,
    });
    api.apply(&format!("{CRDS}/widgets.example.com"), crd)?.ok()
}

fn stored_versions(plane: &ControlPlane) -> Value {
    plane.api.get(&format!("{CRDS}/widgets.example.com")).unwrap().json()["status"]["storedVersions"].take()
}

#[test]
fn several_pages_are_migrated_through_every_kind_of_trouble() {
    let plane = &ControlPlane::start(&tools::KUBERNETES).unwrap();
    define(&plane.api, &["v1", "v2"], "v1").unwrap();
    let widget = |version: &str, n: usize| {
        json!({
            "apiVersion": format!("example.com/{version}"),
            "kind": "Widget",
            "metadata": {"name": format!("w{n}")},
            "spec": {"n": n},
        })
    };
    let created: Vec<_> = (0..320)
        .map(|n| {
            eventually("widgets are served", || {
                plane.api.apply(&format!("{WIDGETS}/w{n}"), widget("v1", n))?.ok()
            })
            .unwrap()
        })
        .collect();
    let owners = json!([
        {"apiVersion": "v1", "kind": "Namespace", "name": "default", "uid": "n"},
        {
            "apiVersion": "example.com/v1",
            "kind": "Widget",
            "name": "w0",
            "uid": created[0]["metadata"]["uid"],
            "controller": true,
        },
    ]);
    plane
        .api
        .post(
            "/api/v1/namespaces/default/configmaps",
            json!({"metadata": {"name": "owned", "ownerReferences": owners}}),
        )
        .unwrap()
        .ok()
        .unwrap();

    let read_only =
        Proxy::start(
            plane,
            |method, url, pass| if is_write(method, url) { refusal(403, "{}") } else { pass() },
        );
    assert!(expect(0, read_only.route(tool(plane, MIGRATE))).contains("stored only as v1"));
    assert!(
        expect(1, tool(plane, &format!("{MIGRATE} --retire v1")))
            .contains("is the storage version")
    );
    define(&plane.api, &["v1", "v2"], "v2").unwrap();
    assert!(
        expect(0, read_only.route(tool(plane, &format!("{MIGRATE} --retire v1 --dry-run"))))
            .contains("320")
    );

    let stubborn = Proxy::start(plane, |_, url, pass| {
        if path_of(url).ends_with("/w7") || path_of(url).ends_with("/w300") {
            refusal(403, r#"{"message":"a policy"}"#)
        } else {
            pass()
        }
    });
    let said = expect(1, stubborn.route(tool(plane, MIGRATE)));
    assert!(
        said.contains("default/w7: ") && said.contains("default/w300: ") && said.contains("318"),
        "{said}"
    );
    assert_eq!(stored_versions(plane), json!(["v1", "v2"]));

    let seen = Arc::new(Mutex::new(Vec::<String>::new()));
    let api = plane.api.clone();
    let log = seen.clone();
    let troubled = Proxy::start(plane, move |_, url, pass| {
        let key = if url.contains("continue=ey") {
            "later page"
        } else {
            path_of(url).rsplit('/').next().unwrap()
        };
        log.lock().push(key.into());
        let times = log.lock().iter().filter(|seen| *seen == key).count();
        match (key, times) {
            ("later page", 1) => return refusal(410, "{}"),
            ("w1", 1) => return refusal(429, "{}"),
            ("w2", ..4) => return refusal(500, r#"{"message":"failed calling webhook"}"#),
            ("w3", 1) => drop(
                api.patch(&format!("{WIDGETS}/w3"), json!({"metadata": {"labels": {"a": "b"}}})),
            ),
            ("w4", 1) => drop(api.delete(&format!("{WIDGETS}/w4"))),
            // The storage version goes back and forth, and w0 is stored in between.
            ("w99", 1) => {
                define(&api, &["v1", "v2"], "v1").unwrap();
                thread::sleep(Duration::from_secs(1));
                api.patch(&format!("{WIDGETS}/w0"), json!({"metadata": {"labels": {"a": "b"}}}))
                    .unwrap();
                define(&api, &["v1", "v2"], "v2").unwrap();
            }
            _ => {}
        }
        pass()
    });
    expect(
        0,
        troubled.route(tool(plane, &format!("{MIGRATE} --retire v1 --dependent configmaps"))),
    );
    assert_eq!(stored_versions(plane), json!(["v2"]));
    assert!(
        seen.lock().iter().filter(|key| *key == "w99").count() >= 3,
        "a second pass, and then the retirement"
    );

    define(&plane.api, &["v2"], "v2").unwrap();
    let v2 = WIDGETS.replace("v1", "v2");
    eventually("v1 is gone", || {
        (plane.api.get(WIDGETS)?.code == 404).then_some(()).ok_or(anyhow::anyhow!("not yet"))
    })
    .unwrap();
    let list = eventually("they can be listed", || plane.api.get(&v2)?.ok()).unwrap();
    let widgets = list["items"].as_array().unwrap();
    assert!(
        widgets.len() == 319 && widgets.iter().all(|widget| widget["metadata"]["generation"] == 1)
    );
    plane.api.apply(&format!("{v2}/w9"), widget("v2", 9)).unwrap().ok().unwrap();
    let owned = plane.api.get("/api/v1/namespaces/default/configmaps/owned").unwrap().json();
    assert_eq!(
        owned["metadata"]["ownerReferences"].to_string(),
        owners.to_string().replace("example.com/v1", "example.com/v2")
    );
    assert!(expect(0, tool(plane, &format!("{MIGRATE} --force"))).contains("319"));
}

#[test]
fn a_webhook_that_is_away_is_waited_for() {
    let Catalog { plane, pod } = Catalog::start(binary(), json!({})).unwrap();
    populate(&plane);
    let before = inventory(&plane);
    drop(pod);
    let (failed, failures) = std::sync::mpsc::channel();
    let proxy = Proxy::start(&plane, move |_, _, pass| {
        let reply = pass();
        if reply.text.contains("failed calling webhook") {
            failed.send(()).unwrap();
        }
        reply
    });
    let migrate = proxy.route(tool(&plane, "storage-migrate --force"));
    let migration = thread::spawn(|| expect(0, migrate));
    assert_eq!(failures.iter().take(5).count(), 5);
    assert!(!migration.is_finished());
    let pod = Pod::start(&plane, binary(), plane.webhook_port, &[]).unwrap();
    migration.join().unwrap();
    let reviewed = pod.metric("service_catalog_reviews_total", &["phase=\"status\""]).unwrap();
    assert!(reviewed >= 3.0, "the broker, the instance and the binding");
    assert_eq!(inventory(&plane), before);
}

#[test]
fn an_object_whose_namespace_is_gone_keeps_its_version_stored() {
    let plane = &ControlPlane::start(&tools::KUBERNETES).unwrap();
    define(&plane.api, &["v1", "v2"], "v1").unwrap();
    plane.namespace("gone").unwrap();
    let widget =
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}});
    eventually("widgets are served", || {
        plane.api.post(&WIDGETS.replace("default", "gone"), &widget)?.ok()
    })
    .unwrap();
    let mut namespace = plane.api.delete("/api/v1/namespaces/gone").unwrap().ok().unwrap();
    namespace["spec"] = json!({});
    plane.api.put("/api/v1/namespaces/gone/finalize", namespace).unwrap().ok().unwrap();
    define(&plane.api, &["v1", "v2"], "v2").unwrap();

    let said = expect(1, tool(plane, &format!("{MIGRATE} --retire v1")));
    assert!(said.contains("gone/w: its namespace does not exist"), "{said}");
    assert_eq!(stored_versions(plane), json!(["v1", "v2"]));
    plane.namespace("gone").unwrap();
    expect(0, tool(plane, MIGRATE));
    assert_eq!(stored_versions(plane), json!(["v2"]));
}
