//! The flags of `service-catalog check`.

use std::{
    io,
    io::{BufWriter, Write},
    path::PathBuf,
    process::ExitCode,
};

use anstream::AutoStream;

use super::{USAGE, object_name};
use crate::{
    admission::rules::SchemaMode,
    tools::{
        check,
        check::{Report, Severity, output, output::Format},
    },
};

#[derive(clap::Args)]
#[command(
    after_help = "Exit code: 0 if everything would be admitted, 1 if not, 2 if an input or a flag cannot be used."
)]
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
    #[arg(long, value_name = "MODE", default_value = "warn")]
    parameter_schema: SchemaMode,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Form of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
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
        match print(&report, output, show_defaults) {
            // A reader such as `head` has seen enough.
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

fn print(report: &Report, format: Format, show_defaults: bool) -> io::Result<()> {
    let write = |out: &mut dyn Write| {
        let mut out = BufWriter::new(out);
        output::write(report, format, &mut out).and_then(|()| out.flush())
    };
    if !show_defaults || format == Format::Json {
        return write(&mut AutoStream::auto(io::stdout().lock()));
    }
    let mut objects = BufWriter::new(io::stdout().lock());
    report
        .objects
        .iter()
        .try_for_each(|object| write!(objects, "---\n{}", crate::yaml::to_yaml(object)))?;
    objects.flush()?;
    write(&mut AutoStream::auto(io::stderr().lock()))
}
