//! The controller's requests, how they grow, and what one tenant's load does to another.

use std::{
    path::Path,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::json;
use service_catalog::api::Kind;

use crate::harness::{
    broker::reply,
    load::{Load, each},
};

const MIB: f64 = (1 << 20) as f64;

pub fn run(binary: &Path) -> anyhow::Result<()> {
    let mut load = Load::start(binary)?;
    load.catalog.plane.namespace("other")?;
    println!("\n| Load | Result |\n|---|---|");
    let [come, go] = load.come_and_go("services", 100)?.map(|cost| cost.requests / 100.0);
    println!("| Requests to provision and bind one of 100 services | {come:.1} |");
    println!("| Requests to unbind and deprovision it | {go:.1} |");
    for count in [100, 300] {
        let cost = load.delete_beside_bindings(count)?;
        let listed = cost.listed_bytes / MIB;
        println!("| Deleting {count} instances beside as many bindings | {listed:.1} MiB listed |");
    }
    behind_deletions(&mut load)?;
    behind_hanging_orders(&load)?;
    for seconds in [5, 30] {
        notice_end(&load, Duration::from_secs(seconds))?;
    }
    for count in [30, 300] {
        let listed = load.fill_quota(count)?.listed_bytes / MIB;
        println!("| Provisioning {count} under a quota | {listed:.2} MiB listed |");
    }
    behind_missing_secrets(&load)
}

fn behind_deletions(load: &mut Load) -> anyhow::Result<()> {
    load.populate("restart", 300)?;
    let held = load.broker.held();
    load.restart(|load| load.delete_spares("restart", 300))?;
    let seconds = load.time_order("first")?;
    println!(
        "| An order behind another tenant's 300 deletions, after a restart | {seconds:.2} s |"
    );
    load.wait_for_deletions(held + 1 - 300)
}

fn behind_hanging_orders(load: &Load) -> anyhow::Result<()> {
    load.catalog.plane.namespace("hanging")?;
    let ready = load.count(Kind::INSTANCE, "Ready")?;
    load.broker.hang_if(|call| !call.uri.path().contains("service_bindings"));
    each(10, |n| load.order("hanging", &format!("order-{n}"), "db", &[]))?;
    thread::sleep(Duration::from_secs(1));
    let started = Instant::now();
    load.bind("other", "app", "first")?;
    load.wait_for(Kind::BINDING, "other", "app", "Ready")?;
    let seconds = started.elapsed().as_secs_f64();
    println!("| A bind behind another tenant's ten hanging orders | {seconds:.2} s |");
    load.broker.resume();
    load.wait_for_count(Kind::INSTANCE, "Ready", ready + 10)
}

fn notice_end(load: &Load, length: Duration) -> anyhow::Result<()> {
    let accepted = Arc::new(Mutex::new(Instant::now()));
    let shared = accepted.clone();
    load.broker.script(move |call| {
        if call.method == "PUT" {
            *shared.lock() = Instant::now();
            return Some(reply(202, &json!({})));
        }
        let state = if shared.lock().elapsed() < length { "in progress" } else { "succeeded" };
        Some(reply(200, &json!({"state": state})))
    });
    load.time_order(&format!("slow-{}", length.as_secs()))?;
    let late = (accepted.lock().elapsed() - length).as_secs_f64();
    println!("| Noticing the end of an operation of {length:?} | {late:.1} s late |");
    load.broker.script(|_| None);
    Ok(())
}

fn behind_missing_secrets(load: &Load) -> anyhow::Result<()> {
    load.catalog.plane.namespace("waiting")?;
    let secrets: Vec<_> = (0..100).map(|n| format!("missing-{n}")).collect();
    let reads = || {
        load.catalog
            .plane
            .api
            .metric("apiserver_request_total", &[r#"resource="secrets""#, r#"code="404""#])
    };
    each(300, |n| load.order("waiting", &format!("order-{n}"), "db", &secrets))?;
    load.wait_for_count(Kind::INSTANCE, "Waiting", 300)?;
    let before = reads()?;
    let seconds = load.time_order("last")?;
    thread::sleep(Duration::from_secs(37));
    let reads = reads()? - before;
    println!(
        "| 300 instances that wait for 100 Secrets each | {reads} reads in 37 s, and {seconds:.2} s for an order |"
    );
    Ok(())
}
