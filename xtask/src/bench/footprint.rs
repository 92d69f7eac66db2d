//! The largest inputs that the limits let through: the controller's peak memory, and others' wait.

use std::{path::Path, thread, time::Duration};

use serde_json::{Value, json};
use service_catalog::api::Kind;

use super::mebibytes;
use crate::harness::{
    broker::{Broker, catalog_of, reply},
    load::{Load, each},
    url_of,
};

/// Just under a Secret's limit.
const SECRET: usize = 1_040_000;

pub fn run(binary: &Path) -> anyhow::Result<()> {
    let mut load = Load::start(binary)?;
    println!("\n| Input | Peak MiB |\n|---|---|");
    let report = |load: &Load, input: &str| {
        println!("| {input} | {:.0} |", mebibytes(&load.manager.process, "VmHWM")?);
        anyhow::Ok(())
    };
    load.broker.script(|call| {
        (call.method == "PUT").then(|| reply(503, &json!({"description": "busy 1000"})))
    });
    let shapes = [
        ("zeros", format!("[{}0]", "0,".repeat(SECRET / 2))),
        ("numbers", format!("[{}0]", "1000,".repeat(SECRET / 5))),
        ("lists", format!("[{}0]", "[],".repeat(SECRET / 3))),
        ("keys", many_keys()),
    ];
    for (shape, value) in shapes {
        let secrets = store(&load, shape, &value)?;
        load.restart(|load| each(4, |n| load.order(shape, &format!("order-{n}"), "db", &secrets)))?;
        load.broker.wait_for_calls("PUT", 8)?;
        report(
            &load,
            &format!("Four instances with 4 MiB of {shape} from Secrets, and a broker's error"),
        )?;
        each(4, |n| abandon(&load, shape, &format!("order-{n}")))?;
        load.broker.forget_calls();
    }

    load.restart(|_| Ok(()))?;
    let mut brokers = Vec::new();
    for number in 0..5 {
        let name = format!("slow-{number}");
        let broker = Broker::start(catalog_of(&name))?;
        load.register(&name, &broker)?;
        broker.hang();
        brokers.push(broker);
        let secrets = store(&load, &name, &format!("\"{}\"", "x".repeat(SECRET)))?;
        each(5, |n| load.order(&name, &format!("order-{n}"), &name, &secrets))?;
    }
    thread::sleep(Duration::from_secs(15));
    brokers.iter().for_each(Broker::resume);
    load.wait_for_count(Kind::INSTANCE, "Ready", 25)?;
    report(&load, "25 slow calls of 4 MB")?;

    load.restart(|_| Ok(()))?;
    let service = |number| {
        let mut service = catalog_of(&format!("tagged-{number}"))["services"][0].take();
        service["tags"] = vec!["0123456789abcdefghijklmnopqr"; 1000].into();
        service
    };
    let broker = Broker::start(json!({"services": (0..1000).map(service).collect::<Value>()}))?;
    load.register("tagged", &broker)?;
    report(&load, "A catalog of 30 MiB of tags")?;

    load.restart(|_| Ok(()))?;
    let broker = load.stall_catalogs("stalled", 150)?;
    thread::sleep(Duration::from_secs(10));
    report(&load, "150 brokers of one namespace that stall after 2 MiB")?;
    drop(broker);
    behind_large_orders(&load)
}

/// An object that fills a Secret. Its keys have to be sorted, which takes CPU time.
fn many_keys() -> String {
    let members: Vec<_> = (0..SECRET / 11).rev().map(|n| format!("\"{n:06}\":0")).collect();
    format!("{{{}}}", members.join(","))
}

/// The slowest of ten orders, while another tenant keeps the controller busy with large parameters.
fn behind_large_orders(load: &Load) -> anyhow::Result<()> {
    let broker = Broker::start(catalog_of("busy"))?;
    load.register("busy", &broker)?;
    broker.script(|call| (call.method == "PUT").then(|| reply(503, &json!({"description": "0"}))));
    load.broker.script(|_| None);
    load.catalog.plane.namespace("other")?;
    let secrets = store(load, "busy", &many_keys())?;
    each(100, |n| load.order("busy", &format!("order-{n}"), "busy", &secrets))?;
    let mut slowest = 0.0_f64;
    for number in 0..10 {
        slowest = slowest.max(load.time_order(&format!("order-{number}"))?);
    }
    println!("\nAn order behind another tenant's 100 with 4 MiB each: {slowest:.2} s");
    Ok(())
}

/// A deletion at the broker would first wait for the request timeout.
fn abandon(load: &Load, namespace: &str, name: &str) -> anyhow::Result<()> {
    let path = format!("{}/{name}", url_of(Kind::INSTANCE, namespace));
    load.catalog.plane.api.patch(&path, json!({"metadata": {"finalizers": null}}))?.ok()?;
    load.delete(Kind::INSTANCE, namespace, name)
}

/// Makes a namespace with four Secrets, each with this JSON as one parameter. Returns their names.
fn store(load: &Load, namespace: &str, value: &str) -> anyhow::Result<Vec<String>> {
    let plane = &load.catalog.plane;
    plane.namespace(namespace)?;
    let store = |number| {
        let name = format!("part-{number}");
        let secret = json!({"metadata": {"name": name}, "stringData": {"json": format!("{{\"{name}\":{value}}}")}});
        plane
            .api
            .post(&format!("/api/v1/namespaces/{namespace}/secrets"), secret)?
            .ok()
            .map(|_| name)
    };
    (0..4).map(store).collect()
}
