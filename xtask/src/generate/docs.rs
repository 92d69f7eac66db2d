//! The references for flags and metrics, from the code that defines them.

use std::{
    collections::HashMap,
    fmt::{self, Write},
};

use clap::{Arg, Command};
use service_catalog::{cli, controller, k8s::metrics::Description, webhook};

use super::{Files, below_marker};

pub fn files() -> anyhow::Result<Files> {
    Ok(vec![
        below_marker("docs/flags.md", &flags()?)?,
        below_marker("docs/monitoring.md", &metrics()?)?,
    ])
}

/// The page's introduction explains these once for all commands.
const COMMON_FLAGS: [&str; 5] = ["help", "version", "kubeconfig", "context", "master"];

fn flags() -> anyhow::Result<String> {
    let mut cli = cli::definition();
    cli.build();
    let mut page = FlagsPage::default();
    for command in cli.get_subcommands() {
        page.add(command, "")?;
    }
    Ok(page.text)
}

#[derive(Default)]
struct FlagsPage {
    text: String,
    /// For each flag's row, the first command that has it.
    explained: HashMap<String, String>,
}

impl FlagsPage {
    /// A flag that an earlier command has too is only named, with a link to that command.
    fn add(&mut self, command: &Command, parent: &str) -> fmt::Result {
        let name = [parent, command.get_name()].concat();
        if command.get_name() == "help" {
            return Ok(());
        }
        if command.has_subcommands() {
            return command
                .get_subcommands()
                .try_for_each(|one| self.add(one, &format!("{name} ")));
        }
        let about = [command.get_about(), command.get_after_help()].into_iter().flatten();
        let about = Vec::from_iter(about.map(|text| sentence(&text.to_string()))).join(" ");
        writeln!(self.text, "## {name}\n\n{about}\n")?;

        let mut rows = String::new();
        let mut repeated: Vec<(String, Vec<String>)> = Vec::new();
        let is_listed = |flag: &&Arg| {
            !flag.is_hide_set() && !COMMON_FLAGS.contains(&flag.get_long().unwrap_or_default())
        };
        for flag in command.get_arguments().filter(is_listed) {
            let row = row(flag);
            let first = self.explained.entry(row.clone()).or_insert_with(|| name.clone());
            match flag.get_long().filter(|_| *first != name).map(|long| format!("`--{long}`")) {
                None => rows += &row,
                Some(long) => match repeated.iter_mut().find(|(command, _)| command == first) {
                    Some((_, flags)) => flags.push(long),
                    None => repeated.push((first.clone(), vec![long])),
                },
            }
        }
        for (first, flags) in repeated {
            let anchor = first.replace(' ', "-");
            writeln!(rows, "- {}: see [{first}](#{anchor}).", flags.join(", "))?;
        }
        writeln!(self.text, "{rows}")
    }
}

fn row(flag: &Arg) -> String {
    let takes_value = flag.get_action().takes_values();
    let choices = flag.get_possible_values();
    let choices = choices.iter().filter(|choice| !choice.is_hide_set());
    let choices = Vec::from_iter(choices.map(|choice| choice.get_name())).join("|");
    let mut usage = flag.to_string();
    if let Some([name]) = flag.get_value_names().filter(|_| takes_value && !choices.is_empty()) {
        usage = usage.replace(&format!("<{name}>"), &choices);
    }
    let short = flag.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
    let default = flag.get_default_values().iter().map(|value| value.to_string_lossy());
    let default = Vec::from_iter(default).join(",");
    let note = if flag.is_required_set() && !flag.is_positional() {
        " (required)".to_owned()
    } else if takes_value && !default.is_empty() {
        format!(" (default `{default}`)")
    } else {
        String::new()
    };
    let help = flag.get_help().map(|help| format!(": {}", sentence(&help.to_string())));
    format!("- `{short}{usage}`{note}{}\n", help.unwrap_or_default())
}

/// clap leaves out a help text's last full stop.
fn sentence(text: &str) -> String {
    format!("{}.", text.trim_end_matches('.'))
}

fn metrics() -> anyhow::Result<String> {
    let (webhook, controller) =
        (webhook::metrics::Metrics::new()?, controller::metrics::Metrics::new()?);
    let [mut webhook, mut controller] = [&webhook.registry, &controller.registry]
        .map(|registry| Vec::from_iter(registry.descriptions().iter().map(metric_row)));
    let both: Vec<_> = webhook.extract_if(.., |row| controller.contains(row)).collect();
    controller.retain(|row| !both.contains(row));
    let sections =
        [("Both servers", both), ("The webhook", webhook), ("The controller", controller)];
    let head = "| Metric | Type | Labels | Meaning |\n|---|---|---|---|";
    Ok(sections.map(|(title, rows)| format!("### {title}\n\n{head}\n{}", rows.concat())).join("\n"))
}

fn metric_row(Description { name, kind, labels, help, .. }: &Description) -> String {
    format!("| `{name}` | {kind} | {} | {help} |\n", labels.join(", "))
}
