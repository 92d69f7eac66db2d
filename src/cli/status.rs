//! The flags of `service-catalog status`.

use std::{
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{cluster, go_duration, object_name};
use crate::{
    k8s::Connection,
    syntax::json,
    tools::status::{self, Part},
};

#[derive(clap::Args)]
#[command(
    after_help = "Exit code: 0 if all is well, 1 if something needs a person or nothing can be seen."
)]
pub struct Flags {
    /// Show only this namespace's objects [default: all or, if you may not see that, your context's]
    #[arg(short, long, value_name = "NAME", value_parser = object_name)]
    namespace: Option<String>,
    /// How long an object may wait, or be worked on, before it counts as stuck
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = go_duration)]
    stuck_after: Duration,
    /// The parts to look at, separated by commas
    #[arg(
        long,
        value_name = "PARTS",
        value_delimiter = ',',
        default_value = "crds,webhooks,controller,policies,backup,objects"
    )]
    only: Vec<Part>,
    /// Count a part that cannot be looked at as a problem
    #[arg(long)]
    strict: bool,
    /// Keep looking for this long, until all is well
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = go_duration)]
    wait: Duration,
    /// Form of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    output: String,
    #[command(flatten)]
    connection: Connection,
}

impl Flags {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let options = status::Options {
            namespace: self.namespace,
            stuck_after: self.stuck_after,
            parts: self.only,
            strict: self.strict,
        };
        let status = super::block_on(async {
            let api = cluster::connect(&self.connection, cluster::BRIEFLY).await?;
            let started = Instant::now();
            loop {
                let status = status::read(&api, &options).await?;
                if status.healthy || started.elapsed() >= self.wait {
                    return Ok(status);
                }
                sleep(Duration::from_secs(2)).await;
            }
        })?;
        let text = if self.output == "json" {
            json::printable(&status)? + "\n"
        } else {
            status.to_string()
        };
        drop(io::stdout().write_all(text.as_bytes()));
        Ok(if status.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
