//! The references for flags and metrics, from the code that defines them.

use std::fmt::Write;

use clap::CommandFactory;
use service_catalog::{cli::Cli, controller, k8s::metrics::Description, webhook};

use super::{Files, below_marker};

pub fn files() -> anyhow::Result<Files> {
    Ok(vec![
        below_marker("docs/flags.md", &flags()?)?,
        below_marker("docs/monitoring.md", &metrics()?)?,
    ])
}

fn flags() -> anyhow::Result<String> {
    let mut cli = Cli::command();
    let mut page = String::new();
    cli.build();
    for command in cli.get_subcommands().filter(|command| command.get_name() != "help") {
        let help = command.clone().term_width(100).render_help().to_string();
        let help: Vec<_> = help.lines().map(str::trim_end).collect();
        writeln!(page, "## {}\n\n```text\n{}\n```\n", command.get_name(), help.join("\n"))?;
    }
    Ok(page)
}

fn metrics() -> anyhow::Result<String> {
    let webhook = table(webhook::metrics::Metrics::new()?.registry.descriptions())?;
    let controller = table(controller::metrics::Metrics::new()?.registry.descriptions())?;
    Ok(format!("### The webhook\n\n{webhook}\n### The controller\n\n{controller}"))
}

fn table(metrics: &[Description]) -> anyhow::Result<String> {
    let mut table = "| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n".to_owned();
    for metric in metrics {
        writeln!(
            table,
            "| `{}` | {} | {} | {} |",
            metric.name,
            metric.kind,
            metric.labels.join(", "),
            metric.help
        )?;
    }
    Ok(table)
}
