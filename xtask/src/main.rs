use std::process::{Command, ExitCode};

use clap::Parser;
use xtask::{
    bench, demo, generate, harness,
    harness::{Catalog, tools},
};

/// Tasks for working on service-catalog
#[derive(Parser)]
enum Task {
    /// Run the catalog behind a private kube-apiserver and show what it does
    Demo(demo::Options),
    /// Run a command with $KUBECONFIG set to a private cluster that has the chart installed
    ///
    /// The webhook runs, and no controller. To start one, $SERVICE_CATALOG is the program and
    /// $CONTROLLER_KUBECONFIG has the controller's account.
    Cluster {
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// Rewrite every generated file
    Generate,
    /// Measure the release server
    Bench(bench::Options),
    /// Print the path of a program at its pinned version, getting it if need be
    Tool {
        #[arg(value_parser = ["kubectl", "helm", "actionlint", "cargo-deny", "shellcheck", "ruff", "mypy"])]
        name: String,
    },
}

fn main() -> anyhow::Result<ExitCode> {
    match Task::parse() {
        Task::Demo(options) => demo::run(&options)?,
        Task::Cluster { command } => {
            let binary = harness::build("dev")?;
            let catalog = Catalog::start(&binary, serde_json::json!({}))?;
            let status = Command::new(&command[0])
                .args(&command[1..])
                .env("KUBECONFIG", catalog.plane.kubeconfig())
                .env(
                    "CONTROLLER_KUBECONFIG",
                    catalog.plane.kubeconfig_of("service-catalog-controller-manager")?,
                )
                .env("SERVICE_CATALOG", binary)
                .status()?;
            return Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
        Task::Generate => generate::write()?,
        Task::Bench(options) => bench::run(&options)?,
        Task::Tool { name } => {
            let path = match name.as_str() {
                "kubectl" => tools::KUBERNETES.program(&name)?,
                "helm" => tools::HELM.program(&name)?,
                "ruff" | "mypy" => tools::python(&name)?,
                _ => tools::LINTERS.program(&name)?,
            };
            println!("{}", path.display());
        }
    }
    Ok(ExitCode::SUCCESS)
}
