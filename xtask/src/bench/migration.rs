//! Time and memory of a backup, a restore and a storage migration of a large catalog.

use std::{
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use serde_json::json;
use service_catalog::api::Kind;

use super::{
    each, mebibytes,
    objects::{create, offer, order, parameters},
};
use crate::harness::{Catalog, ControlPlane, Process, RELEASE, Scratch, url_of};

const OFFERS: usize = 100;

pub fn run(binary: &Path, objects: usize) -> anyhow::Result<()> {
    let scratch = Scratch::new()?;
    let source = Catalog::start(binary, json!({}))?;
    let services = (objects / 2).saturating_sub(OFFERS);
    populate(&source.plane, services)?;
    let folder = format!("--storage-path={}", scratch.path("backup").display());
    let names = format!(
        "--service-catalog-namespace={RELEASE} \
         --controller-manager-deployment={RELEASE}-catalog-controller-manager"
    );
    let measure = |name: &str, plane: &ControlPlane, arguments: &str, folder: Option<&str>| {
        let mut command = plane.isolated(binary);
        command.args(arguments.split(' ')).args(folder);
        let (seconds, peak) = watch(Process::start(&mut command, scratch.path("log"))?)?;
        println!("| {name} | {seconds:.1} | {peak:.1} |");
        anyhow::Ok(())
    };

    println!("\n| {} objects | Seconds | Peak MiB |\n|---|---|---|", 2 * (OFFERS + services));
    measure("Backup", &source.plane, "migration --action=backup", Some(&folder))?;
    measure("Storage migration", &source.plane, "storage-migrate --force", None)?;
    drop(source);
    let target = Catalog::start(binary, json!({}))?;
    let restore = format!("migration --action=restore {names}");
    measure("Restore", &target.plane, &restore, Some(&folder))?;
    target.pod.wait_for_cache("ServiceBinding", services)
}

/// Provisioned instances, each with a binding.
fn populate(plane: &ControlPlane, services: usize) -> anyhow::Result<()> {
    let api = &plane.api;
    let parameters = parameters()?;
    each(OFFERS, |n| offer(api, n))?;
    each(services, |n| {
        let name = format!("service-{n}");
        order(api, &name, n % OFFERS, &parameters)?;
        let status = json!({"status": {
            "provisionStatus": "Provisioned", "deprovisionStatus": "Required", "observedGeneration": 1,
        }});
        api.patch(&format!("{}/{name}/status", url_of(Kind::INSTANCE, "default")), status)?.ok()?;
        create(api, "ServiceBinding", &name, &json!({"instanceRef": {"name": name}})).map(drop)
    })
}

/// The seconds until a program succeeds, and the last peak of its memory that could be read.
fn watch(mut process: Process) -> anyhow::Result<(f64, f64)> {
    let started = Instant::now();
    let readings = std::iter::from_fn(|| {
        thread::sleep(Duration::from_millis(10));
        mebibytes(&process, "VmHWM").ok()
    });
    let peak = readings.last();
    let seconds = started.elapsed().as_secs_f64();
    ensure!(process.wait()?.success(), "{}", process.log_tail());
    Ok((seconds, peak.context("it ended before it could be measured")?))
}
