//! The flags and the ending that the commands which work through a cluster share.

use std::{io, io::Write, process::ExitCode, time::Duration};

use anyhow::Context;
use serde::de::IgnoredAny;

use super::go_duration;
use crate::{
    k8s::{Call, Connection, Error, RetryingClient},
    tools::report::Report,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// Say what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// How long to keep retrying while the webhook or the API server is unavailable, and to wait
    /// for pods to end
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = go_duration)]
    timeout: Duration,
    #[command(flatten)]
    connection: Connection,
}

impl ClusterFlags {
    /// Runs a command and prints its report, however it ends.
    pub fn run(
        self,
        command: impl AsyncFnOnce(&RetryingClient, &mut Report) -> anyhow::Result<()>,
    ) -> anyhow::Result<ExitCode> {
        let mut report = Report::default();
        let result = super::block_on(async {
            command(&connect(&self.connection, self.timeout).await?, &mut report).await
        });
        drop(write!(io::stdout(), "{report}"));
        result
            .map(|()| if report.error_count() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// How long the commands that only read keep retrying.
pub const BRIEFLY: Duration = Duration::from_secs(10);

/// A client that retries for `timeout`, once it is clear that the cluster is there.
pub async fn connect(connection: &Connection, timeout: Duration) -> anyhow::Result<RetryingClient> {
    let client = connection.client(None).await?;
    // A wrong address or token should not take the whole timeout to show. An API server that answers
    // that it is busy has the right address, and is waited for.
    match client.call::<IgnoredAny>(&Call::get("/version")).await {
        Err(error @ Error::Status { .. }) if error.is_transient() => {}
        answer => drop(answer.with_context(|| client.host().to_owned())?),
    }
    Ok(RetryingClient::new(client, timeout))
}
