//! The command line.

mod bulk;
mod check;
mod gates;
mod logging;
mod migration;
mod versions;
mod webhook;

use std::{env, ffi::OsString, process::ExitCode, time::Duration};

use clap::{Parser, Subcommand, error::ErrorKind};

use crate::syntax::{duration, names::Name, path::printable};

/// The exit code for a wrong command line.
const USAGE: u8 = 2;

/// Admission webhooks and tools for the Kubernetes Service Catalog
#[derive(Parser)]
#[command(
    name = "service-catalog",
    version,
    propagate_version = true,
    args_override_self = true,
    max_term_width = 100
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the admission webhooks for kube-apiserver
    Webhook(Box<webhook::Flags>),
    /// Say what the webhooks would make of manifests, with no cluster
    Check(check::Flags),
    /// Print manifests with their instances in another API version
    Convert(versions::Convert),
    /// Back a catalog up, or restore one
    Migration(migration::Migration),
    /// Remove the catalog from a cluster, with all its objects
    Cleaner(migration::Cleaner),
    /// Rewrite a CRD's objects in its storage version
    StorageMigrate(versions::StorageMigrate),
}

/// Runs the program.
pub fn main() -> ExitCode {
    let cli = match Cli::try_parse_from(env::args_os().map(with_hyphens)) {
        Ok(cli) => cli,
        Err(error)
            if !error.use_stderr()
                || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            error.exit()
        }
        Err(error) => {
            eprintln!("{}", one_line(&error));
            return USAGE.into();
        }
    };
    // kube takes the process's default.
    drop(crate::webhook::tls::provider().as_ref().clone().install_default());
    let result = match cli.command {
        Command::Webhook(flags) => flags.run(),
        Command::Check(flags) => flags.run(),
        Command::Convert(flags) => flags.run(),
        Command::Migration(flags) => flags.run(),
        Command::Cleaner(flags) => flags.run(),
        Command::StorageMigrate(flags) => flags.run(),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {}", printable(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

/// The original reads `_` in a flag's name as `-`.
fn with_hyphens(argument: OsString) -> OsString {
    let Some(flag) = argument.to_str().filter(|text| text.starts_with("--")) else {
        return argument;
    };
    let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
    (name.replace('_', "-") + value).into()
}

/// clap's message and tip without its usage text, since a pod's last log line is what people see.
fn one_line(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let parts = text
        .split("\n\n")
        .filter(|part| !part.starts_with("Usage:") && !part.starts_with("For more information"));
    let parts: Vec<_> =
        parts.map(|part| part.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    format!("{} (see --help)", parts.join("; "))
}

/// Runs a future on as many threads as the CPU quota has whole cores, within reason.
fn block_on<T>(future: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(4);
    let mut builder = if threads == 1 {
        tokio::runtime::Builder::new_current_thread()
    } else {
        tokio::runtime::Builder::new_multi_thread()
    };
    let runtime = builder.worker_threads(threads).enable_all().build()?;
    let result = runtime.block_on(future);
    runtime.shutdown_background();
    result
}

fn go_duration(text: &str) -> Result<Duration, &'static str> {
    duration::parse_unsigned(text).ok_or("must be a duration such as 30s or 24h")
}

/// The name of a Kubernetes object, which makes it safe in a URL.
fn object_name(text: &str) -> Result<String, &'static str> {
    if Name::Subdomain.fits(text) { Ok(text.to_owned()) } else { Err(Name::Subdomain.demand()) }
}
