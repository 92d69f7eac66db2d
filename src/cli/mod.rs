//! The command line.

mod audit;
mod check;
mod choices;
mod cleaner;
mod cluster;
mod controller;
mod gates;
mod ignored;
mod logging;
mod migration;
mod recovery;
mod status;
mod tenant;
mod versions;
mod webhook;

use std::{
    env,
    ffi::OsString,
    io::{self, Write},
    panic::{self, AssertUnwindSafe},
    process::ExitCode,
};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};

use self::recovery::Task;
use crate::{
    plugin,
    syntax::{Name, duration::of_flag as go_duration, printable},
};

/// The exit code for a wrong command line.
const USAGE: u8 = 2;

/// The Kubernetes Service Catalog: its webhooks, its controller and its tools
#[derive(Parser)]
#[command(
    name = "service-catalog",
    version,
    propagate_version = true,
    args_override_self = true,
    max_term_width = 100
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the admission webhooks for kube-apiserver
    Webhook(Box<webhook::Flags>),
    /// Provision and bind services at their brokers
    ControllerManager(Box<controller::Flags>),
    #[command(flatten)]
    Tenant(plugin::Command),
    /// Show whether the catalog is healthy, and what is stuck
    Status(status::Flags),
    /// Run the webhooks' rules on the objects in a cluster, changing nothing
    Audit(audit::Flags),
    /// Run the webhooks' rules on manifests, with no cluster
    Check(check::Flags),
    /// Print manifests with their instances in another API version
    Convert(versions::Convert),
    /// Save the catalog's objects into a folder, while it goes on running
    Backup(recovery::Command<recovery::Backup>),
    /// Bring back from a backup what the cluster lacks
    Restore(recovery::Command<recovery::Restore>),
    /// Take back the deletion of objects that still wait for the controller. No broker is called
    Undelete(recovery::Command<recovery::Objects>),
    /// Begin a move: block writes, stop the controller for good, back up, and detach bindings' Secrets
    CutOver(recovery::Command<recovery::CutOver>),
    /// The original's interface to backups, cut-overs and restores
    Migration(Box<migration::Migration>),
    /// Remove the catalog from a cluster, with all its objects
    Cleaner(cleaner::Cleaner),
    /// Rewrite a CRD's objects in its storage version
    StorageMigrate(versions::StorageMigrate),
    /// Print a script that completes this program's commands and flags
    Completion {
        /// The shell that is to run the script
        shell: clap_complete::Shell,
    },
}

/// Every command and flag.
pub fn definition() -> clap::Command {
    tenant::with_shared_flags(Cli::command())
}

fn parse() -> Result<(Cli, clap::ArgMatches), clap::Error> {
    let mut arguments: Vec<_> = env::args_os().map(with_hyphens).collect();
    let mut definition = definition();
    if let Some((program, rest)) = arguments.split_first_mut() {
        definition = tenant::as_called(definition, program);
        tenant::command_first(rest);
    }
    let matches = definition.try_get_matches_from(arguments)?;
    Ok((Cli::from_arg_matches(&matches)?, matches))
}

/// Runs the program.
pub fn main() -> ExitCode {
    let (cli, matches) = match parse() {
        Ok(parsed) => parsed,
        Err(error)
            if !error.use_stderr()
                || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            error.exit()
        }
        Err(error) => {
            complain(&one_line(&error));
            return USAGE.into();
        }
    };
    // kube uses the process's default crypto provider.
    drop(crate::serve::provider().as_ref().clone().install_default());
    // A panic's message can quote what was being read, and some panics are caught and harmless.
    static PANICKED_AT: Mutex<String> = Mutex::new(String::new());
    panic::set_hook(Box::new(|panic| {
        *PANICKED_AT.lock() = panic.location().map(ToString::to_string).unwrap_or_default()
    }));
    let run = AssertUnwindSafe(|| match cli.command {
        Command::Webhook(flags) => flags.run(),
        Command::ControllerManager(flags) => flags.run(),
        Command::Tenant(command) => tenant::run(command, &matches),
        Command::Status(flags) => flags.run(),
        Command::Audit(flags) => flags.run(),
        Command::Check(flags) => flags.run(),
        Command::Convert(flags) => flags.run(),
        Command::Backup(flags) => flags.run(Task::Backup),
        Command::Restore(flags) => flags.run(Task::Restore),
        Command::Undelete(flags) => flags.run(Task::Undelete),
        Command::CutOver(flags) => flags.run(Task::CutOver),
        Command::Migration(flags) => flags.run(),
        Command::Cleaner(flags) => flags.run(),
        Command::StorageMigrate(flags) => flags.run(),
        Command::Completion { shell } => {
            // clap_complete panics if it cannot write, as into a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut definition(), "service-catalog", &mut script);
            io::stdout().write_all(&script)?;
            Ok(ExitCode::SUCCESS)
        }
    });
    let panicked =
        |_| Err(anyhow::anyhow!("an internal error at {}; please report it", PANICKED_AT.lock()));
    panic::catch_unwind(run).unwrap_or_else(panicked).unwrap_or_else(|error| {
        complain(&format!("error: {error:#}"));
        ExitCode::FAILURE
    })
}

/// Writes one line to standard error. If that is closed, the exit code still tells.
fn complain(line: &str) {
    drop(writeln!(io::stderr(), "{}", printable(line)));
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

/// As many as the CPU quota has whole cores, up to a limit.
fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(4)
}

fn block_on<T>(future: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    block_on_threads(threads(), future)
}

/// Runs on this thread alone, since threads that share small tasks spend a sixth of their time on waking
/// each other. The handle leads to other threads, for large tasks.
fn block_on_with_workers<T>(
    run: impl AsyncFnOnce(Handle) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let workers = Builder::new_multi_thread().worker_threads(threads()).enable_all().build()?;
    let result = block_on_threads(1, run(workers.handle().clone()));
    workers.shutdown_background();
    result
}

fn block_on_threads<T>(
    threads: usize,
    future: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let mut builder =
        if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = builder.worker_threads(threads).enable_all().build()?;
    let result = runtime.block_on(future);
    runtime.shutdown_background();
    result
}

fn go_bool(text: &str) -> Result<bool, &'static str> {
    match text {
        "true" | "True" | "TRUE" | "t" | "T" | "1" => Ok(true),
        "false" | "False" | "FALSE" | "f" | "F" | "0" => Ok(false),
        _ => Err("must be true or false"),
    }
}

/// The name of a Kubernetes object, which makes it safe in a URL.
fn object_name(text: &str) -> Result<String, &'static str> {
    if Name::Subdomain.fits(text) {
        Ok(text.to_owned())
    } else {
        Err(Name::Subdomain.requirement())
    }
}

fn name_or_none(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Ok(String::new()) } else { object_name(text) }
}
