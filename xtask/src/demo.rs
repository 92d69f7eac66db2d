//! A tour of the webhooks behind a real kube-apiserver.

use std::{fs, io::IsTerminal, sync::mpsc};

use anyhow::ensure;
use serde_json::json;

use crate::{
    harness,
    harness::{Catalog, ControlPlane, tools},
    repo,
};

#[derive(clap::Args)]
pub struct Options {
    /// Stop after the tour, and do not wait for Ctrl-C
    #[arg(long)]
    once: bool,
}

/// The verdict that a step of the tour must get.
#[derive(Clone, Copy, PartialEq)]
enum Expected {
    Admitted,
    Denied,
}

/// Runs the tour, and then keeps the cluster until Ctrl-C.
pub fn run(options: &Options) -> anyhow::Result<()> {
    let binary = harness::build("dev")?;
    println!(
        "Starting etcd and kube-apiserver on loopback, installing the chart \
         and starting the webhook server ..."
    );
    let Catalog { plane, pod } = &Catalog::start(&binary, json!({}))?;
    let kubectl = |arguments: &[&str], expected| show(plane, arguments, expected);

    heading("Accepted: a broker, its catalog, an instance and a binding");
    kubectl(
        &["apply", "-f", "examples/broker.yaml", "-f", "examples/catalog.yaml"],
        Expected::Admitted,
    )?;
    pod.wait_for_cache("ClusterServiceClass", 2)?;
    pod.wait_for_cache("ClusterServicePlan", 3)?;
    kubectl(
        &["apply", "-f", "examples/instance.yaml", "-f", "examples/binding.yaml"],
        Expected::Admitted,
    )?;

    heading("Defaulted: the instance named no plan, ID, finalizer or user");
    let columns = "custom-columns=PLAN:.spec.clusterServicePlanExternalName,ID:.spec.externalID,\
        FINALIZER:.metadata.finalizers[0],USER:.spec.userInfo.username";
    kubectl(&["get", "serviceinstance", "orders-cache", "-o", columns], Expected::Admitted)?;

    heading("Labelled: the controller finds classes by hashes of their fields");
    kubectl(
        &["get", "clusterserviceclasses", "-L", "servicecatalog.k8s.io/spec.externalName"],
        Expected::Admitted,
    )?;

    for (folder, title, expected) in [
        ("warned", "Accepted with a warning", Expected::Admitted),
        ("denied", "Denied", Expected::Denied),
    ] {
        let mut files = fs::read_dir(repo("examples").join(folder))?
            .map(|file| Ok(file?.path()))
            .collect::<anyhow::Result<Vec<_>>>()?;
        files.sort();
        for file in files {
            let text = fs::read_to_string(&file)?;
            heading(&format!(
                "{title}: {}",
                text.lines().next().unwrap_or_default().trim_start_matches("# ")
            ));
            kubectl(
                &[
                    "create",
                    "--dry-run=server",
                    "-f",
                    &file.strip_prefix(repo(""))?.to_string_lossy(),
                ],
                expected,
            )?;
        }
    }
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
    println!("kubectl get svcat\nkubectl explain serviceinstance.spec");
    println!("curl {}/metrics\ntail -f '{}'", pod.scrape.base, pod.root.path("log").display());
    println!(
        "\nNo controller runs here, so nothing is provisioned. Ctrl-C stops and removes everything."
    );
    Ok(stopped.recv()?)
}

fn heading(text: &str) {
    let [bold, plain] =
        if std::io::stdout().is_terminal() { ["\x1b[1m", "\x1b[0m"] } else { [""; 2] };
    println!("\n{bold}== {text}{plain}");
}

fn show(plane: &ControlPlane, arguments: &[&str], expected: Expected) -> anyhow::Result<()> {
    println!("$ kubectl {}", arguments.join(" "));
    let done = plane.kubectl_command()?.args(arguments).current_dir(repo("")).output()?;
    print!("{}{}", String::from_utf8_lossy(&done.stderr), String::from_utf8_lossy(&done.stdout));
    ensure!(
        done.status.success() == (expected == Expected::Admitted),
        "that is not the verdict that the demo expected"
    );
    Ok(())
}
