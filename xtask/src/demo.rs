//! A tour of the catalog behind a real kube-apiserver.

use std::{fs, io::IsTerminal, sync::mpsc};

use anyhow::ensure;
use serde_json::json;

use crate::{
    harness::{
        self, Catalog, ControlPlane, Manager, Pod,
        broker::{Broker, example_catalog},
        tools,
    },
    repo,
};

#[derive(clap::Args)]
pub struct Options {
    /// Stop after the tour, and do not wait for Ctrl-C
    #[arg(long)]
    once: bool,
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
    let Catalog { plane, pod } = &Catalog::start(&binary, json!({}))?;
    let manager = Manager::start(plane, &binary, &[])?;
    let broker = Broker::start(example_catalog()?)?;
    manager.wait_until_leading()?;

    register(plane, &broker)?;
    pod.wait_for_cache("ClusterServiceClass", 2)?;
    pod.wait_for_cache("ClusterServicePlan", 3)?;
    order(plane)?;
    rotate(plane, &broker)?;
    try_mistakes(plane)?;
    govern(plane, pod)?;
    heading("Delete: the broker removes the credentials, and then the services");
    show(
        plane,
        "delete -f examples/binding.yaml -f examples/instance.yaml -f examples/database.yaml",
    )?;
    ensure!(broker.held() == 0, "the broker still holds something");
    if options.once {
        return Ok(());
    }

    let (stop, stopped) = mpsc::channel();
    ctrlc::set_handler(move || stop.send(()).unwrap_or_default())?;
    heading("Your turn. In another terminal:");
    println!("export KUBECONFIG='{}'", plane.kubeconfig().display());
    println!(
        "alias kubectl='{}'  # if you have none",
        tools::KUBERNETES.program("kubectl")?.display()
    );
    println!("kubectl apply -f examples/instance.yaml -f examples/binding.yaml");
    println!("kubectl get svcat\nkubectl explain serviceinstance.spec");
    println!("curl {}/metrics\ncurl -k {}/metrics", pod.scrape.base, manager.port.base);
    println!(
        "tail -f '{}' '{}'",
        pod.root.path("log").display(),
        manager.root.path("log").display()
    );
    println!("\nCtrl-C stops and removes everything.");
    Ok(stopped.recv()?)
}

fn register(plane: &ControlPlane, broker: &Broker) -> anyhow::Result<()> {
    heading("Register a broker: its catalog becomes classes and plans");
    let example = fs::read_to_string(repo("examples/broker.yaml"))?;
    let manifest = example.replace("https://broker.example.com", &broker.url);
    ensure!(manifest != example, "the example's URL has changed");
    show(
        plane,
        "create secret generic data-services-login --from-literal=username=demo --from-literal=password=demo",
    )?;
    show(plane, &format!("apply -f {}", plane.scratch.write("broker.yaml", manifest)?.display()))?;
    show(plane, "wait --for=condition=Ready clusterservicebroker/data-services")?;
    show(plane, "get clusterserviceclasses,clusterserviceplans")
}

fn order(plane: &ControlPlane) -> anyhow::Result<()> {
    heading("Provision and bind");
    show(
        plane,
        "apply -f examples/instance.yaml -f examples/binding.yaml -f examples/database.yaml",
    )?;
    show(
        plane,
        "wait --for=condition=Ready servicebinding/orders-cache serviceinstance/orders-db",
    )?;
    show(plane, "get serviceinstances,servicebindings")?;

    heading("The credentials are in a Secret, with uri renamed as the binding asked");
    show(plane, "describe secret orders-cache")?;

    heading("Defaulted: the instance named no plan, ID, finalizer or user");
    let columns = "PLAN:.spec.clusterServicePlanExternalName,ID:.spec.externalID,\
        FINALIZER:.metadata.finalizers[0],USER:.spec.userInfo.username";
    show(plane, &format!("get serviceinstance orders-cache -o custom-columns={columns}"))?;

    heading("Change the plan");
    show(
        plane,
        r#"patch serviceinstance orders-db --type merge -p {"spec":{"clusterServicePlanExternalName":"large"}}"#,
    )?;
    let confirmed = "{.status.externalProperties.clusterServicePlanExternalName}";
    show(plane, &format!("wait --for=jsonpath={confirmed}=large serviceinstance/orders-db"))?;
    show(plane, "get serviceinstance orders-db")
}

fn rotate(plane: &ControlPlane, broker: &Broker) -> anyhow::Result<()> {
    heading("Rotate: the Secret gets new credentials, and the old ones go after the overlap");
    let columns = "ID:.spec.externalID,STATUS:.status.lastConditionState,RETIRING:.status.retiring[*].externalID";
    let get = format!("get servicebinding orders-cache -o custom-columns={columns}");
    show(plane, &get)?;
    show(
        plane,
        r#"patch servicebinding orders-cache --type merge -p {"spec":{"rotateRequests":1,"rotation":{"overlap":"2s"}}}"#,
    )?;
    show(plane, "wait --for=condition=Rotated servicebinding/orders-cache")?;
    show(plane, &get)?;
    broker.wait_for_calls("DELETE", 1)
}

fn try_mistakes(plane: &ControlPlane) -> anyhow::Result<()> {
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
            kubectl(plane, &command, expected)?;
        }
    }
    Ok(())
}

fn govern(plane: &ControlPlane, pod: &Pod) -> anyhow::Result<()> {
    heading("Denied by a policy: development namespaces get no large database");
    show(plane, "apply -f examples/policies/dev.yaml")?;
    pod.wait_for_cache("CatalogPolicy", 1)?;
    show(plane, "apply -f examples/tenants/sandbox-namespace.yaml")?;
    kubectl(plane, "apply -f examples/tenants/large-database.yaml", Expected::Denial)
}

fn heading(text: &str) {
    let [bold, plain] =
        if std::io::stdout().is_terminal() { ["\x1b[1m", "\x1b[0m"] } else { [""; 2] };
    println!("\n{bold}== {text}{plain}");
}

fn show(plane: &ControlPlane, command: &str) -> anyhow::Result<()> {
    kubectl(plane, command, Expected::Success)
}

/// Prints a command as one would type it, and runs it. Its arguments are separated by spaces.
fn kubectl(plane: &ControlPlane, command: &str, expected: Expected) -> anyhow::Result<()> {
    let typed =
        |word: &str| if word.contains(['{', '[']) { format!("'{word}'") } else { word.to_owned() };
    println!("$ kubectl {}", command.split(' ').map(typed).collect::<Vec<_>>().join(" "));
    let done = plane.kubectl_command()?.args(command.split(' ')).current_dir(repo("")).output()?;
    print!("{}{}", String::from_utf8_lossy(&done.stderr), String::from_utf8_lossy(&done.stdout));
    ensure!(
        done.status.success() == (expected == Expected::Success),
        "that is not what the demo expected"
    );
    Ok(())
}
