//! The flags of `service-catalog check`.

use std::{
    io,
    io::{BufWriter, Write},
    path::PathBuf,
    process::ExitCode,
};

use anstream::AutoStream;
use globset::{Glob, GlobSet};

use super::{USAGE, choices, object_name};
use crate::{
    admission::rules::SchemaMode,
    tools::{
        check,
        check::{Report, Search, Severity, output, output::Format},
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
    /// and plans enable default plans, schema checks and warnings. A manifest of an object that is
    /// among them is judged as an update
    #[arg(long, value_name = "FILE")]
    catalog: Vec<PathBuf>,
    /// Namespace of objects that name none
    #[arg(short, long, value_name = "NAME", default_value = "default", value_parser = object_name)]
    namespace: String,
    /// Leave out the files and folders that match a pattern, such as 'testdata' or 'ci/*.yaml'; may be
    /// repeated
    #[arg(long, value_name = "GLOB", value_parser = Glob::new)]
    exclude: Vec<Glob>,
    /// The paths are a commit's changed files. Pass over any that is deleted, empty, a chart's
    /// template or a kustomization's patch, or that is not YAML or JSON
    #[arg(long)]
    changed: bool,
    #[command(flatten)]
    judging: Judging,
    /// Print the admitted objects as they would be stored, parameters and all. The report then goes
    /// to standard error, unless it is JSON, which includes them
    #[arg(long)]
    show_defaults: bool,
}

/// The flags that `check` and `audit` share.
#[derive(clap::Args)]
pub struct Judging {
    /// What to do about inline parameters that break their plan's JSON Schema
    #[arg(long, value_name = "MODE", default_value = "warn", value_parser = choices::schema_mode())]
    pub parameter_schema: SchemaMode,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Form of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = choices::format())]
    output: Format,
}

impl Flags {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let report = check::run(&check::Options {
            paths: self.paths,
            catalogs: self.catalog,
            search: Search {
                exclude: GlobSet::new(self.exclude)?,
                are_changed_files: self.changed,
            },
            namespace: self.namespace,
            parameter_schema: self.judging.parameter_schema,
            keep_objects: self.show_defaults,
        });
        if self.show_defaults && self.judging.output != Format::Json {
            unless_closed(print_objects(&report))?;
            self.judging.end(&report, AutoStream::auto(io::stderr().lock()))
        } else {
            self.judging.end(&report, AutoStream::auto(io::stdout().lock()))
        }
    }
}

impl Judging {
    /// Prints the report, and returns its exit code.
    pub fn end(&self, report: &Report, out: impl Write) -> anyhow::Result<ExitCode> {
        let mut out = BufWriter::new(out);
        unless_closed(output::write(report, self.output, &mut out).and_then(|()| out.flush()))?;
        Ok(match report.worst() {
            Some(Severity::Unusable) => USAGE.into(),
            Some(severity) if severity == Severity::Error || self.strict => ExitCode::FAILURE,
            _ => ExitCode::SUCCESS,
        })
    }
}

/// A closed pipe is no error: a reader such as `head` has stopped early.
fn unless_closed(printed: io::Result<()>) -> io::Result<()> {
    printed.or_else(
        |error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) },
    )
}

fn print_objects(report: &Report) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    report
        .objects
        .iter()
        .try_for_each(|object| write!(out, "---\n{}", crate::yaml::to_yaml(object)))?;
    out.flush()
}
