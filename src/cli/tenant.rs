//! The commands of the kubectl plugin, and the flags that they share.

use std::{ffi::OsString, path::Path, process::ExitCode};

use clap::{Args, FromArgMatches, Subcommand};

use super::{cluster, object_name};
use crate::{
    k8s::Connection,
    plugin::{self, Session},
};

/// The name under which kubectl finds the program.
const PLUGIN: &str = "kubectl-catalog";
/// The flags that kubectl's users also write before a command.
const LEADING: [&str; 4] = ["-n", "--namespace", "--context", "--kubeconfig"];

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster", about = None)]
struct Shared {
    /// The namespace [default: your context's]
    #[arg(short, long, value_name = "NAME", value_parser = object_name, global = true)]
    namespace: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

/// Gives each of the plugin's commands the shared flags.
pub fn with_shared_flags(cli: clap::Command) -> clap::Command {
    cli.mut_subcommands(|command| {
        let about = command.get_about().cloned().unwrap_or_default();
        if plugin::Command::has_subcommand(command.get_name()) {
            Shared::augment_args(command).about(about)
        } else {
            command
        }
    })
}

/// Called as the plugin, the program lists only what is for those who order services.
pub fn as_called(cli: clap::Command, program: &OsString) -> clap::Command {
    if Path::new(program).file_stem().is_none_or(|name| name != PLUGIN) {
        return cli;
    }
    let cli = cli
        .bin_name("kubectl catalog")
        .about("Order services from the Service Catalog, and get their credentials");
    cli.mut_subcommands(|command| {
        let name = command.get_name();
        let is_listed =
            plugin::Command::has_subcommand(name) || ["status", "check"].contains(&name);
        command.hide(!is_listed)
    })
}

/// Moves the command's name in front of any flags that say where to work.
pub fn command_first(arguments: &mut [OsString]) {
    let mut at = 0;
    while let Some(text) = arguments.get(at).and_then(|argument| argument.to_str()) {
        match LEADING.into_iter().find(|flag| text.starts_with(flag)) {
            Some(flag) => at += if flag == text { 2 } else { 1 },
            None => return arguments[..=at].rotate_right(1),
        }
    }
}

pub fn run(command: plugin::Command, matches: &clap::ArgMatches) -> anyhow::Result<ExitCode> {
    let Shared { namespace, connection } =
        Shared::from_arg_matches(matches.subcommand().map_or(matches, |(_, own)| own))?;
    let run = async {
        let api = cluster::connect(&connection, cluster::BRIEFLY).await?;
        command.run(&Session::new(api, namespace)).await
    };
    super::block_on(run).map_err(plugin::explain).map(|()| ExitCode::SUCCESS)
}
