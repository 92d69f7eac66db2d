//! A tour of the catalog behind a real kube-apiserver.

use std::{ffi::OsStr, fs, io::IsTerminal, sync::mpsc};

use anyhow::ensure;
use serde_json::json;

use crate::{
    harness::{
        self, Catalog, ControlPlane, Manager, Pod,
        broker::{Broker, example_catalog},
    },
    repo,
};

#[derive(clap::Args)]
pub struct Options {
    /// Stop after the tour, and do not wait for Ctrl-C
    #[arg(long)]
    once: bool,
}

/// Where the commands run.
struct Tour<'t> {
    plane: &'t ControlPlane,
    /// It has the plugin.
    path: &'t OsStr,
}

/// How a command of the tour must end.
#[derive(Clone, Copy, PartialEq)]
enum Expected {
    Success,
    Denial,
}

/// Runs the tour, and then keeps the cluster until Ctrl-C.
pub fn run(options: &Options) -> anyhow::Result<()> {
    let binary = harness::build("dev")?;
    println!(
        "Starting etcd, kube-apiserver, the webhook, the controller and an example broker on loopback ..."
    );
    let mut catalog = Catalog::start(&binary, json!({}))?;
    // This gives the role `edit` its access to the catalog.
    catalog.plane.start_controllers("clusterrole-aggregation")?;
    let Catalog { plane, pod } = &catalog;
    let manager = Manager::start(plane, &binary, &[])?;
    let broker = Broker::start(example_catalog()?)?;
    manager.wait_until_leading()?;
    let path = plane.search_path(&binary)?;
    let tour = &Tour { plane, path: &path };

    register(tour, &broker)?;
    pod.wait_for_cache("ClusterServiceClass", 2)?;
    pod.wait_for_cache("ClusterServicePlan", 3)?;
    order(tour)?;
    rotate(tour, &broker)?;
    try_mistakes(tour)?;
    govern(tour, pod)?;
    heading("Delete: the broker removes the credentials, and then the services");
    show(tour, "catalog deprovision orders-db --unbind --yes --wait")?;
    show(tour, "delete -f examples/binding.yaml -f examples/instance.yaml")?;
    ensure!(broker.held() == 0, "the broker still holds something");
    if options.once {
        return Ok(());
    }

    let (stop, stopped) = mpsc::channel();
    ctrlc::set_handler(move || stop.send(()).unwrap_or_default())?;
    heading("Your turn. In another terminal:");
    println!("export KUBECONFIG='{}'", plane.kubeconfig().display());
    println!("export PATH='{}':\"$PATH\"", plane.scratch.path("bin").display());
    println!("kubectl catalog marketplace\nkubectl catalog provision mine --class redis --wait");
    println!("kubectl explain serviceinstance.spec");
    println!("curl {}/metrics\ncurl -k {}/metrics", pod.scrape.base, manager.port.base);
    println!(
        "tail -f '{}' '{}'",
        pod.root.path("log").display(),
        manager.root.path("log").display()
    );
    println!("\nCtrl-C stops and removes everything.");
    Ok(stopped.recv()?)
}

fn register(tour: &Tour, broker: &Broker) -> anyhow::Result<()> {
    heading("Register a broker: its catalog becomes classes and plans");
    let example = fs::read_to_string(repo("examples/broker.yaml"))?;
    let manifest = example.replace("https://broker.example.com", &broker.url);
    ensure!(manifest != example, "the example's URL has changed");
    show(
        tour,
        "create secret generic data-services-login --from-literal=username=demo --from-literal=password=demo",
    )?;
    show(
        tour,
        &format!("apply -f {}", tour.plane.scratch.write("broker.yaml", manifest)?.display()),
    )?;
    show(tour, "wait --for=condition=Ready clusterservicebroker/data-services")?;
    Ok(())
}

fn order(tour: &Tour) -> anyhow::Result<()> {
    heading("Browse, provision and bind");
    show(tour, "catalog marketplace")?;
    show(tour, "catalog describe plan postgres/small")?;
    show(
        tour,
        "catalog provision orders-db --class postgres --plan small -p storageGiB=20 --wait",
    )?;
    show(tour, "catalog bind orders-db --wait")?;

    heading("The same with manifests. This binding renames uri in its Secret");
    show(tour, "apply -f examples/instance.yaml -f examples/binding.yaml")?;
    show(tour, "catalog wait -f examples/instance.yaml -f examples/binding.yaml")?;
    show(tour, "get serviceinstances,servicebindings")?;
    show(tour, "describe secret orders-cache")?;

    heading("Defaulted: the instance named no plan, ID, finalizer or user");
    let columns = "PLAN:.spec.clusterServicePlanExternalName,ID:.spec.externalID,\
        FINALIZER:.metadata.finalizers[0],USER:.spec.userInfo.username";
    show(tour, &format!("get serviceinstance orders-cache -o custom-columns={columns}"))?;

    heading("Change the plan");
    show(tour, "catalog update orders-db --plan large --wait")?;
    show(tour, "catalog usage")
}

fn rotate(tour: &Tour, broker: &Broker) -> anyhow::Result<()> {
    heading("Rotate: the Secret gets new credentials, and the old ones go after the overlap");
    show(tour, "catalog rotate orders-db --overlap 2s --every 2160h --wait")?;
    show(tour, "catalog describe binding orders-db")?;
    broker.wait_for_calls("DELETE", 1)
}

fn try_mistakes(tour: &Tour) -> anyhow::Result<()> {
    for (folder, title, expected) in [
        ("warned", "Accepted with a warning", Expected::Success),
        ("denied", "Denied", Expected::Denial),
    ] {
        let entries = fs::read_dir(repo("examples").join(folder))?;
        let mut files = entries.map(|file| Ok(file?.path())).collect::<anyhow::Result<Vec<_>>>()?;
        files.sort();
        for file in files {
            let text = fs::read_to_string(&file)?;
            heading(&format!(
                "{title}: {}",
                text.lines().next().unwrap_or_default().trim_start_matches("# ")
            ));
            let command =
                format!("create --dry-run=server -f {}", file.strip_prefix(repo(""))?.display());
            kubectl(tour, &command, expected)?;
        }
    }
    Ok(())
}

fn govern(tour: &Tour, pod: &Pod) -> anyhow::Result<()> {
    heading("Denied by a policy: development namespaces get no large database");
    show(tour, "apply -f examples/policies/dev.yaml")?;
    pod.wait_for_cache("CatalogPolicy", 1)?;
    show(tour, "apply -f examples/tenants/sandbox-namespace.yaml")?;
    show(tour, "catalog -n sandbox marketplace postgres")?;
    kubectl(tour, "apply -f examples/tenants/large-database.yaml", Expected::Denial)
}

fn heading(text: &str) {
    let [bold, plain] =
        if std::io::stdout().is_terminal() { ["\x1b[1m", "\x1b[0m"] } else { [""; 2] };
    println!("\n{bold}== {text}{plain}");
}

fn show(tour: &Tour, command: &str) -> anyhow::Result<()> {
    kubectl(tour, command, Expected::Success)
}

/// Prints a command as one would type it, and runs it. Its arguments are separated by spaces.
fn kubectl(tour: &Tour, command: &str, expected: Expected) -> anyhow::Result<()> {
    let typed =
        |word: &str| if word.contains(['{', '[']) { format!("'{word}'") } else { word.to_owned() };
    println!("$ kubectl {}", command.split(' ').map(typed).collect::<Vec<_>>().join(" "));
    let done = tour
        .plane
        .kubectl_command()?
        .env("PATH", tour.path)
        .args(command.split(' '))
        .current_dir(repo(""))
        .output()?;
    print!("{}{}", String::from_utf8_lossy(&done.stderr), String::from_utf8_lossy(&done.stdout));
    ensure!(
        done.status.success() == (expected == Expected::Success),
        "that is not what the demo expected"
    );
    Ok(())
}
