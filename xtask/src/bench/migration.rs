//! Time and memory of the commands that work through a whole catalog, on a small and a large one.

use std::path::Path;

use serde_json::json;
use service_catalog::api::Kind;

use super::{
    each, measure_command,
    objects::{create, offer, order, parameters},
};
use crate::harness::{Catalog, ControlPlane, RELEASE, Scratch, output, url_of};

const SMALL: usize = 100;

pub fn run(binary: &Path, objects: usize) -> anyhow::Result<()> {
    [SMALL, objects].into_iter().try_for_each(|objects| run_on(binary, objects))
}

fn run_on(binary: &Path, objects: usize) -> anyhow::Result<()> {
    let scratch = Scratch::new()?;
    let mut source = Catalog::start(binary, json!({}))?;
    // An undelete waits for it.
    source.plane.start_controllers("garbagecollector")?;
    let offers = objects.div_ceil(100);
    let services = (objects / 2).saturating_sub(offers);
    populate(&source.plane, offers, services)?;
    let measure = |name: &str, plane: &ControlPlane, arguments: &str, more: &[&str]| {
        let mut command = plane.isolated(binary);
        command.current_dir(scratch.path("")).args(arguments.split(' ')).args(more);
        measure_command(name, &mut command, 0)
    };
    let namespace = format!("--service-catalog-namespace={RELEASE}");
    let controller =
        format!("--controller-manager-deployment={RELEASE}-catalog-controller-manager");
    let webhooks = format!(
        "--webhook-configurations={RELEASE}-catalog-webhook {RELEASE}-catalog-validating-webhook"
    );
    let names = [namespace.as_str(), &controller];

    println!("\n| {} objects | Seconds | Peak MiB |\n|---|---|---|", 2 * (offers + services));
    let plane = &source.plane;
    measure("backup", plane, "backup --storage-path=backup", &[])?;
    scratch
        .write("instances.yaml", plane.kubectl(&["get", "serviceinstances", "-o", "yaml"], "")?)?;
    measure("convert", plane, "convert instances.yaml", &[])?;
    measure("storage-migrate", plane, "storage-migrate --force", &[])?;
    let instances = url_of(Kind::INSTANCE, "default");
    each(services / 10, |n| plane.api.delete(&format!("{instances}/service-{n}"))?.ok().map(drop))?;
    output(
        plane.isolated(binary).args(["backup", "--storage-path"]).arg(scratch.path("deleted")),
        "",
    )?;
    measure("undelete, of every tenth instance", plane, "undelete --storage-path=deleted", &names)?;
    measure("cut-over", plane, "cut-over --storage-path=move", &names)?;
    measure("cleaner", plane, "cleaner --abandon-services", &[&namespace, &controller, &webhooks])?;
    drop(source);

    let target = Catalog::start(binary, json!({}))?;
    let requests = || target.plane.api.metric("apiserver_request_total", &[]);
    let before = requests()?;
    measure("restore", &target.plane, "restore --storage-path=backup --source-is-gone", &names)?;
    let each = (requests()? - before) / (2 * (offers + services)) as f64;
    println!("\nThe restore took {each:.1} requests for each object.");
    target.pod.wait_for_cache("ServiceBinding", services)
}

/// Provisioned instances, each with a binding.
fn populate(plane: &ControlPlane, offers: usize, services: usize) -> anyhow::Result<()> {
    let api = &plane.api;
    let parameters = parameters()?;
    each(offers, |n| offer(api, n))?;
    each(services, |n| {
        let name = format!("service-{n}");
        order(api, &name, n % offers, &parameters)?;
        let status = json!({"status": {
            "provisionStatus": "Provisioned", "deprovisionStatus": "Required", "observedGeneration": 1,
        }});
        api.patch(&format!("{}/{name}/status", url_of(Kind::INSTANCE, "default")), status)?.ok()?;
        create(api, "ServiceBinding", &name, &json!({"instanceRef": {"name": name}})).map(drop)
    })
}
