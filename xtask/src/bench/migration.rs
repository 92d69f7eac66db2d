//! Time and memory of a backup, a restore and a storage migration of a large catalog.

use std::path::Path;

use serde_json::json;
use service_catalog::api::Kind;

use super::{
    each, measure_command,
    objects::{create, offer, order, parameters},
};
use crate::harness::{Catalog, ControlPlane, RELEASE, Scratch, url_of};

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
        measure_command(name, command.args(arguments.split(' ')).args(folder), 0)
    };

    println!("\n| {} objects | Seconds | Peak MiB |\n|---|---|---|", 2 * (OFFERS + services));
    measure("Backup", &source.plane, "migration --action=backup", Some(&folder))?;
    measure("Storage migration", &source.plane, "storage-migrate --force", None)?;
    drop(source);
    let target = Catalog::start(binary, json!({}))?;
    let restore = format!("migration --action=restore --source-is-gone {names}");
    let requests = || target.plane.api.metric("apiserver_request_total", &[]);
    let before = requests()?;
    measure("Restore", &target.plane, &restore, Some(&folder))?;
    let each = (requests()? - before) / (2 * (OFFERS + services)) as f64;
    println!("\nThe restore took {each:.1} requests for each object.");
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
