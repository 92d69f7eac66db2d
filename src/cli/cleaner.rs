//! The flags of `service-catalog cleaner`.

use std::process::ExitCode;

use anyhow::{Context, ensure};

use super::{cluster::ClusterFlags, name_or_none, object_name};
use crate::tools::migration::{Controller, cleaner};

#[derive(clap::Args)]
pub struct Cleaner {
    /// What to do; there is only one command
    #[arg(long, value_name = "COMMAND", default_value = "remove-crd", value_parser = ["remove-crd"])]
    cleaner_command: String,
    /// Namespace of the controller's Deployment
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    service_catalog_namespace: String,
    /// Deployment to stop, if it exists
    #[arg(long, value_name = "NAME", value_parser = name_or_none)]
    controller_manager_deployment: String,
    /// Webhook configurations to delete, separated by spaces
    #[arg(long, value_name = "NAMES")]
    webhook_configurations: String,
    /// Go on although instances or bindings exist. Their services stay at the brokers
    #[arg(long)]
    abandon_services: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Cleaner {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let configurations = self
            .webhook_configurations
            .split_whitespace()
            .map(|name| object_name(name).map_err(anyhow::Error::msg));
        let configurations: Vec<_> =
            configurations.collect::<Result<_, _>>().context("--webhook-configurations")?;
        ensure!(!configurations.is_empty(), "--webhook-configurations names none");
        let controller = Controller {
            namespace: self.service_catalog_namespace,
            name: self.controller_manager_deployment,
        };
        let options = cleaner::Options {
            controller,
            configurations,
            abandon_services: self.abandon_services,
            dry_run: self.cluster.dry_run,
        };
        self.cluster.run(async |api, report| cleaner::run(api, &options, report).await)
    }
}
