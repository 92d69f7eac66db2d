//! The flags and the ending that the commands which work through a cluster share.

use std::{io, io::Write, process::ExitCode, time::Duration};

use anyhow::Context;

use super::go_duration;
use crate::{
    k8s::{Connection, RetryingClient},
    tools::report::Report,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Bulk {
    /// Say what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// How long to bear with a webhook or API server that is away, or to wait for pods to end
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = go_duration)]
    timeout: Duration,
    #[command(flatten)]
    connection: Connection,
}

impl Bulk {
    /// Runs a command and prints its report, however it ends.
    pub fn run(
        self,
        command: impl AsyncFnOnce(&RetryingClient, &mut Report) -> anyhow::Result<()>,
    ) -> anyhow::Result<ExitCode> {
        let mut report = Report::default();
        let result = super::block_on(async {
            let client = self.connection.client(None).await?;
            // A wrong address or token should not take the whole timeout to show.
            client
                .get::<serde::de::IgnoredAny>("/version")
                .await
                .with_context(|| client.host().to_owned())?;
            command(&RetryingClient::new(client, self.timeout), &mut report).await
        });
        drop(write!(io::stdout(), "{report}"));
        result.map(|()| if report.problems() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
