use std::process::{Command, ExitCode};

use clap::Parser;
use xtask::{
    bench, demo, generate, harness,
    harness::{Catalog, tools},
};

/// Tasks for working on service-catalog
#[derive(Parser)]
enum Task {
    /// Run the webhooks behind a private kube-apiserver and show what they do
    Demo(demo::Options),
    /// Run a command with $KUBECONFIG set to a private cluster that has the chart installed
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
        #[arg(value_parser = ["kubectl", "helm", "actionlint", "cargo-deny", "shellcheck"])]
        name: String,
    },
}

fn main() -> anyhow::Result<ExitCode> {
    match Task::parse() {
        Task::Demo(options) => demo::run(&options)?,
        Task::Cluster { command } => {
            let catalog = Catalog::start(&harness::build("dev")?, serde_json::json!({}))?;
            let status = Command::new(&command[0])
                .args(&command[1..])
                .env("KUBECONFIG", catalog.plane.kubeconfig())
                .status()?;
            return Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
        Task::Generate => generate::write()?,
        Task::Bench(options) => bench::run(&options)?,
        Task::Tool { name } => {
            let package = match name.as_str() {
                "kubectl" => tools::KUBERNETES,
                "helm" => tools::HELM,
                _ => tools::LINTERS,
            };
            println!("{}", package.program(&name)?.display());
        }
    }
    Ok(ExitCode::SUCCESS)
}
