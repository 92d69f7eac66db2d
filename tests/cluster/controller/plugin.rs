//! `kubectl catalog`, when things go wrong. The walkthrough has the way on which nothing does.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::Stdio,
};

use serde_json::{Value, json};
use xtask::harness::{
    Catalog, ControlPlane, Manager,
    broker::{Broker, example_catalog, reply},
};

use super::{Team, catalog_for_tenants};
use crate::fixture::{binary, expect, tool};

const INSTANCE: &str = "ServiceInstance";

/// Runs a command with this kubeconfig, and returns all that it has said.
#[track_caller]
fn catalog(plane: &ControlPlane, kubeconfig: &Path, code: i32, arguments: &str) -> String {
    let mut command = tool(plane, arguments);
    command.env("KUBECONFIG", kubeconfig);
    let said = expect(code, command);
    assert!(!said.contains(['\x1b', '\r', '\u{202e}']) && !said.contains("hush"), "{said}");
    said
}

#[track_caller]
fn has(said: &str, words: &str) {
    assert!(
        said.split_whitespace().collect::<Vec<_>>().join(" ").contains(words),
        "{words}:\n{said}"
    );
}

fn odd_catalog() -> Value {
    let mut catalog = example_catalog().unwrap();
    catalog["services"][1]["bindings_retrievable"] = true.into();
    let plans = &mut catalog["services"][1]["plans"];
    plans[1]["name"] = "=large()".into();
    plans[1]["description"] = format!("\x1b[2J\r\u{202e}{}", "wide 世界 ".repeat(30)).into();
    plans[0]["maintenance_info"] = json!({"version": "1.0.0"});
    catalog
}

#[test]
fn a_tenant_is_told_what_is_wrong_and_what_to_do() {
    let Catalog { plane, pod } = &catalog_for_tenants();
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let team = Team::new(plane, "shop");
    let broker = Broker::start(odd_catalog()).unwrap();
    team.create("ClusterServiceBroker", "depot", json!({"url": broker.url}));
    team.wait_for("ClusterServiceBroker", "depot", "FetchedCatalog");
    team.govern(json!({"deny": [{"classes": ["redis"]}]}));
    pod.wait_for_cache("ClusterServicePlan", 3).unwrap();
    pod.wait_for_cache("CatalogPolicy", 1).unwrap();
    let tenant = team.editor();
    let run = |code, arguments: &str| catalog(plane, &tenant, code, arguments);

    let table = run(0, "marketplace");
    assert!(table.lines().all(|line| line.chars().count() <= 80), "{table}");
    has(&table, r#"NOT ALLOWED: CatalogPolicy "shop" does not allow plan "shared""#);
    let listed: Value = serde_json::from_str(&run(0, "marketplace postgres -o json")).unwrap();
    assert_eq!(
        listed[0]["plans"][1]["costs"],
        json!([{"amount": 25.0, "currency": "EUR", "unit": "month"}])
    );
    assert_eq!(listed[0]["plans"][1]["orderable"], true);
    has(&run(0, "describe plan postgres/small"), "storageGiB integer no From 10 to 100");
    for (arguments, words) in [
        ("provision a --class postgre", r#"did you mean "postgres"?"#),
        ("provision a --class postgres", "several plans"),
        ("provision a --class redis", "does not allow"),
        (
            "provision a --class postgres --plan small -p storageGiB=hush",
            "must be of the type integer",
        ),
        (
            "-n other describe instance a",
            r#"may not get serviceinstances in namespace "other"; ask for the role edit"#,
        ),
        ("usage -A", "in the whole cluster"),
        ("usage --context absent", "absent"),
        ("bind absent", r#"there is no ServiceInstance "absent" in namespace shop"#),
    ] {
        let said = run(1, arguments);
        has(&said, words);
        assert_eq!(said.lines().count(), 1, "{said}");
    }

    let order =
        "provision db --class postgres --plan small -p storageGiB=20 -p adminPassword=123456789012";
    let manifest = run(0, &format!("{order} --dry-run -o yaml"));
    assert!(broker.calls("PUT").is_empty());
    broker.script(|call| {
        (call.method == "PUT").then(|| reply(400, &json!({"description": "out of \x1b[1mdisks"})))
    });
    has(&run(1, &format!("{order} --wait")), "disks");
    assert_eq!(
        broker.calls("PUT")[0].body["parameters"],
        json!({"storageGiB": 20, "adminPassword": "123456789012"})
    );
    let described = run(0, "describe instance db");
    has(&described, "Next: instance db: correct its spec, or run kubectl catalog retry");
    assert!(described.contains("adminPassword") && !described.contains("123456789012"));
    let file = plane.scratch.write("db.yaml", &manifest).unwrap();
    has(&run(1, &format!("wait -f {}", file.display())), "instance/db has failed");
    broker.script(|_| None);
    has(&run(0, "retry db --wait"), "instance/db is ready");
    team.kubectl("apply -f -", &manifest).unwrap();

    // The broker asks for a pause that no test would outlast.
    broker.script(|call| {
        let mut busy = reply(429, &json!({}));
        busy.headers_mut().insert("retry-after", 3000.into());
        (call.method == "PUT").then_some(busy)
    });
    has(&run(1, "bind db --wait --timeout 2s"), "gave up waiting for binding/db");
    team.wait_for("ServiceBinding", "db", "answered 429");
    broker.script(|_| None);
    team.annotate("ServiceBinding", "db", "paused", Some("repairs"));
    has(&run(1, "retry binding/db"), "pass --unpause");
    has(&run(0, "retry binding/db --unpause --wait --timeout 1m"), "binding/db is ready");
    assert!(!run(0, "describe binding db").contains("example-"));
    broker.script(|call| {
        (call.method == "PUT").then(|| reply(400, &json!({"description": "no more users"})))
    });
    has(&run(1, "rotate db --wait"), "no more users");
    has(&run(1, "retry binding/db --wait"), "no more users");
    broker.script(|_| None);
    has(&run(0, "retry binding/db --wait"), "has new credentials");
    team.delete("Secret", "db");
    has(&run(0, "describe binding binding/db"), "kubectl catalog retry binding/db");
    run(0, "retry binding/db --wait --timeout 1m");
    assert!(team.get("Secret", "db")["data"].is_object());

    // What the user has agreed to no longer holds.
    team.annotate(INSTANCE, "db", "on-delete", Some("abandon"));
    has(&run(0, "update db --dry-run -o yaml"), "on-delete: abandon");
    let mut asking = tool(plane, "deprovision db --unbind");
    asking.env("KUBECONFIG", &tenant).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut asking = asking.spawn().unwrap();
    let mut lines = BufReader::new(asking.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("leaves its service running")));
    team.annotate(INSTANCE, "db", "on-delete", None);
    asking.stdin.take().unwrap().write_all(b"y\n").unwrap();
    assert!(!asking.wait().unwrap().success() && !team.is_deleted(INSTANCE, "db"));

    run(0, "update db --plan =large() --unset adminPassword --wait");
    assert_eq!(broker.calls("PATCH")[0].body["parameters"], json!({"storageGiB": 20}));
    has(&run(0, "usage -o csv"), "shop,postgres,'=large(),1,EUR,month,240.00,240.00");

    has(&run(1, "deprovision db --yes"), r#"in use by the bindings "db""#);
    has(
        &run(1, "deprovision db --unbind"),
        "and all its data. Go on? [y/N] error: nothing was deleted",
    );
    team.kubectl("label serviceinstance db servicecatalog.k8s.io/prevent-deletion=true", "")
        .unwrap();
    has(&run(1, "deprovision db --unbind --yes"), "protected");
    assert!(!team.is_deleted("ServiceBinding", "db") && broker.calls("DELETE").is_empty());
    run(0, "unbind db --yes --wait");
    run(0, "wait binding/db --for delete");
    assert_eq!(broker.held(), 1);

    // With only its own namespace, a tenant can still order.
    team.kubectl("delete clusterrolebinding servicecatalog.k8s.io:catalog-reader", "").unwrap();
    xtask::harness::eventually("the right is gone", || {
        anyhow::ensure!(
            !tool(plane, "marketplace").env("KUBECONFIG", &tenant).output()?.status.success()
        );
        Ok(())
    })
    .unwrap();
    has(&run(1, "marketplace"), "userRoles.catalogReaders");
    run(0, "provision blind --class postgres --plan small -p storageGiB=20 --wait");
    has(&run(0, "describe instance blind"), "Class: postgres Plan: small");
}

#[test]
fn an_upgrade_of_all_stops_at_the_first_failure() {
    let Catalog { plane, pod: _pod } = &Catalog::start(binary(), json!({})).unwrap();
    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    let teams = ["a", "b", "c"].map(|name| Team::new(plane, name));
    let broker = Broker::start(odd_catalog()).unwrap();
    teams[0].create("ClusterServiceBroker", "depot", json!({"url": broker.url}));
    let run = |code, arguments: &str| catalog(plane, &plane.kubeconfig(), code, arguments);
    run(0, "wait broker/depot");
    for team in teams {
        run(0, &format!("-n {} provision db --class postgres --plan small --wait", team.namespace));
    }
    has(&run(0, "upgrade --all --class postgres"), "nothing to upgrade");
    has(&run(1, "upgrade --all --class postgre"), "there is no class");
    broker.edit_catalog(|catalog| {
        catalog["services"][1]["plans"][0]["maintenance_info"]["version"] = "2.0.0".into()
    });
    teams[0].patch("ClusterServiceBroker", "depot", json!({"spec": {"relistRequests": 1}}));
    run(0, "wait broker/depot");
    assert_eq!(run(0, "upgrade --all --dry-run").matches("from 1.0.0 to 2.0.0").count(), 3);

    broker.script(|call| {
        (call.body["context"]["namespace"] == "b")
            .then(|| reply(400, &json!({"description": "too old"})))
    });
    has(&run(1, "upgrade --all --parallel 1"), "too old");
    let versions =
        || teams.map(|team| team.get(INSTANCE, "db")["status"]["maintenanceVersion"].take());
    assert_eq!(versions(), ["2.0.0", "1.0.0", "1.0.0"]);
    broker.script(|_| None);
    run(0, "upgrade db -n b --wait");
    broker.script(|call| (call.method == "PATCH").then(|| reply(400, &json!({}))));
    run(1, "update db -n c -p storageGiB=30 --wait");
    has(&run(0, "upgrade --all"), "its last change has failed");
    broker.script(|_| None);
    run(0, "retry db -n c --wait");
    run(0, "upgrade --all");
    assert_eq!(versions(), ["2.0.0"; 3]);
    has(&run(0, "usage -A"), "TOTAL 3 75.00 EUR/month");
    let said = run(1, "marketplace --master https://127.0.0.1:1");
    assert!(said.lines().count() == 1 && said.contains("check --context"), "{said}");
}

#[test]
fn many_bindings_are_awaited_with_lists_and_go_before_their_instance() {
    const BINDING: &str = "ServiceBinding";
    let Catalog { plane, pod: _pod } = &Catalog::start(binary(), json!({})).unwrap();
    let team = Team::new(plane, "shop");
    let broker = Broker::start(odd_catalog()).unwrap();
    team.create("ClusterServiceBroker", "depot", json!({"url": broker.url}));
    let run = |code, arguments: &str| {
        catalog(plane, &plane.kubeconfig(), code, &format!("-n shop {arguments}"))
    };
    for n in 0..30 {
        team.create(BINDING, &format!("db-{n}"), json!({"instanceRef": {"name": "db"}}));
    }
    let manifests = team.kubectl("get servicebindings -o yaml", "").unwrap();
    let wait = format!("wait -f {}", plane.scratch.write("all.yaml", manifests).unwrap().display());
    team.create(BINDING, "other", json!({"instanceRef": {"name": "absent"}}));
    let reads = || {
        let labels = [r#"resource="servicebindings""#, r#"verb="GET""#];
        plane.api.metric("apiserver_request_total", &labels).unwrap()
    };
    let before = reads();
    has(&run(1, &format!("{wait} --timeout 1s")), "gave up waiting for binding/db-0 and 29 more");
    assert_eq!(reads(), before);

    let _manager = Manager::start(plane, binary(), &[]).unwrap();
    run(0, "wait broker/depot");
    run(0, "provision db --class postgres --plan small");
    assert_eq!(run(0, &wait).matches("is ready").count(), 30);

    let protect = |value: Option<&str>| {
        let labels = json!({"servicecatalog.k8s.io/prevent-deletion": value});
        team.patch(BINDING, "db-9", json!({"metadata": {"labels": labels}}));
    };
    protect(Some("true"));
    has(&run(1, "deprovision db --unbind --yes"), "protected");
    assert!(!team.is_deleted(BINDING, "db-0") && !team.is_deleted(INSTANCE, "db"));
    protect(None);
    assert_eq!(run(0, "deprovision db --unbind --yes --wait").matches("is gone").count(), 31);
    assert_eq!(broker.held(), 0);
    assert_eq!(run(0, &format!("{wait} --for delete")).matches("is gone").count(), 30);
    has(&run(1, &wait), "it does not exist");
}
