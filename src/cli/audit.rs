//! The flags of `service-catalog audit`.

use std::{io, process::ExitCode};

use anstream::AutoStream;

use super::{USAGE, check::Judging, cluster, complain, object_name};
use crate::{k8s::Connection, tools::audit};

#[derive(clap::Args)]
#[command(
    after_help = "Exit code: 0 if there is no error, 1 if there is, 2 if the cluster cannot be read."
)]
pub struct Flags {
    /// Audit only this namespace [default: the whole cluster]
    #[arg(short, long, value_name = "NAME", value_parser = object_name)]
    namespace: Option<String>,
    #[command(flatten)]
    judging: Judging,
    #[command(flatten)]
    connection: Connection,
}

impl Flags {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let options = audit::Options {
            namespace: self.namespace.unwrap_or_default(),
            parameter_schema: self.judging.parameter_schema,
        };
        let audited = super::block_on(async {
            audit::run(&cluster::connect(&self.connection, cluster::BRIEFLY).await?, &options).await
        });
        match audited {
            Ok(report) => self.judging.end(&report, AutoStream::auto(io::stdout().lock())),
            Err(error) => {
                complain(&format!("error: {error:#}"));
                Ok(USAGE.into())
            }
        }
    }
}
