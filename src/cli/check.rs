//! The flags of `service-catalog check`.

use std::{
    io,
    io::{BufWriter, Write},
    path::PathBuf,
    process::ExitCode,
};

use anstream::AutoStream;

use super::{USAGE, choices, object_name};
use crate::{
    admission::rules::SchemaMode,
    tools::{
        check,
        check::{Report, Severity, output, output::Format},
    },
};

#[derive(clap::Args)]
#[command(after_help = "Exit code: 0 if everything would be admitted, 1 if not, \
        2 if an input or a flag cannot be used.")]
pub struct Flags {
    /// YAML or JSON files, folders to search for them, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Objects that the cluster has, as `kubectl get -o yaml` prints them; may be repeated. Classes
    /// and plans enable default plans, schema checks and warnings
    #[arg(long, value_name = "FILE")]
    catalog: Vec<PathBuf>,
    /// Namespace of objects that name none
    #[arg(short, long, value_name = "NAME", default_value = "default", value_parser = object_name)]
    namespace: String,
    /// What to do about inline parameters that break their plan's JSON Schema
    #[arg(long, value_name = "MODE", default_value = "warn", value_parser = choices::schema_mode())]
    parameter_schema: SchemaMode,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Form of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = choices::format())]
    output: Format,
    /// Print the admitted objects as they would be stored, parameters and all. The report then goes
    /// to standard error, unless it is JSON, which includes them
    #[arg(long)]
    show_defaults: bool,
}

impl Flags {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Self {
            paths,
            catalog: catalogs,
            namespace,
            parameter_schema,
            strict,
            output,
            show_defaults,
        } = self;
        let report = check::run(&check::Options {
            paths,
            catalogs,
            namespace,
            parameter_schema,
            keep_objects: show_defaults,
        });
        let printed = if show_defaults && output != Format::Json {
            print_objects(&report)
                .and_then(|()| print_report(&report, output, AutoStream::auto(io::stderr().lock())))
        } else {
            print_report(&report, output, AutoStream::auto(io::stdout().lock()))
        };
        match printed {
            // A closed pipe is no error: a reader such as `head` has stopped early.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            printed => printed?,
        }
        Ok(match report.worst() {
            Some(Severity::Unusable) => USAGE.into(),
            Some(severity) if severity == Severity::Error || strict => ExitCode::FAILURE,
            _ => ExitCode::SUCCESS,
        })
    }
}

fn print_report(report: &Report, format: Format, out: impl Write) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    output::write(report, format, &mut out).and_then(|()| out.flush())
}

fn print_objects(report: &Report) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    report
        .objects
        .iter()
        .try_for_each(|object| write!(out, "---\n{}", crate::yaml::to_yaml(object)))?;
    out.flush()
}
