//! The references for flags and metrics, from the code that defines them.

use std::{collections::HashSet, fmt::Write};

use clap::Command;
use service_catalog::{cli, controller, k8s::metrics::Description, webhook};

use super::{Files, below_marker};

pub fn files() -> anyhow::Result<Files> {
    Ok(vec![
        below_marker("docs/flags.md", &flags()?)?,
        below_marker("docs/monitoring.md", &metrics()?)?,
    ])
}

fn flags() -> anyhow::Result<String> {
    let mut cli = cli::definition();
    let mut page = String::new();
    cli.build();
    let mut shown = HashSet::new();
    for command in cli.get_subcommands() {
        add_command(command, "", &mut shown, &mut page)?;
    }
    Ok(page)
}

/// A group of flags that an earlier command has too is only named.
fn add_command(
    command: &Command,
    parent: &str,
    shown: &mut HashSet<String>,
    page: &mut String,
) -> anyhow::Result<()> {
    let name = [parent, command.get_name()].concat();
    if command.get_name() == "help" {
        return Ok(());
    }
    if command.has_subcommands() {
        return command
            .get_subcommands()
            .try_for_each(|one| add_command(one, &format!("{name} "), shown, page));
    }
    let plain = command.clone().mut_args(|flag| {
        let is_usual = ["help", "version"].contains(&flag.get_id().as_str());
        if is_usual { flag.hide(true) } else { flag }
    });
    let help = plain.term_width(100).render_help().to_string();
    let help: Vec<_> = help.lines().map(str::trim_end).collect();
    let help = help.join("\n");
    let groups = help.split("\n\n").map(|group| {
        let is_new = shown.insert(group.split_whitespace().collect());
        match group.split_once(":\n") {
            Some((title, _)) if !is_new && !["Options", "Arguments"].contains(&title) => {
                let flags = command
                    .get_arguments()
                    .filter(|flag| flag.get_help_heading() == Some(title) && !flag.is_hide_set());
                let flags = flags.filter_map(|flag| Some(format!("--{}", flag.get_long()?)));
                format!("{title}, as above: {}", Vec::from_iter(flags).join(" "))
            }
            _ => group.to_owned(),
        }
    });
    Ok(writeln!(page, "## {name}\n\n```text\n{}\n```\n", groups.collect::<Vec<_>>().join("\n\n"))?)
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
