//! The flags of `service-catalog migration` and `service-catalog cleaner`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, ensure};
use tokio::signal::unix::{SignalKind, signal};

use super::{cluster::ClusterFlags, object_name};
use crate::tools::migration::{
    Controller, backup, blocker, cleaner, cluster_id, restore, restore::OutsideOwners, series,
};

#[derive(clap::Args)]
pub struct Migration {
    /// What to do
    #[arg(long)]
    action: Action,
    /// Folder of the backup
    #[arg(long, value_name = "DIR", required_if_eq_any = [("action", "backup"), ("action", "restore")])]
    storage_path: Option<PathBuf>,
    /// Namespace of the catalog's Deployments; required for a restore or a cut-over
    #[arg(long, value_name = "NAME", value_parser = object_name, required_if_eq("action", "restore"))]
    service_catalog_namespace: Option<String>,
    /// Deployment to stop and start, or "" if no controller runs; for a restore or a cut-over
    #[arg(long, value_name = "NAME", value_parser = name_or_none, required_if_eq("action", "restore"))]
    controller_manager_deployment: Option<String>,
    /// ConfigMap that holds the ID by which brokers know the cluster [default: the controller's]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    cluster_id_configmap_name: Option<String>,
    /// Its namespace [default: the controller's]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    cluster_id_configmap_namespace: Option<String>,

    /// Cut over: block writes, stop the controller for good, and detach the bindings' Secrets
    #[arg(long, help_heading = "Backup", group = "moving", requires_all = CONTROLLER)]
    cut_over: bool,
    /// Cut over from the aggregated API server with this Deployment. If there is none, do nothing
    #[arg(
        long, value_name = "NAME", value_parser = object_name, help_heading = "Backup",
        group = "moving", requires_all = CONTROLLER,
    )]
    apiserver_deployment: Option<String>,
    /// After a cut-over's backup is verified, delete its objects. No broker is told
    #[arg(long, help_heading = "Backup", requires = "moving")]
    delete_source: bool,
    /// Write into a new folder below the storage path, named by the time, and then remove all but
    /// this many of those
    #[arg(
        long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..),
        help_heading = "Backup", conflicts_with = "moving",
    )]
    keep: Option<u16>,

    /// Restore only this object and what it needs, as Kind/namespace/name or Kind/name; may be repeated
    #[arg(long, value_name = "OBJECT", help_heading = "Restore")]
    only: Vec<String>,
    /// Restore only this namespace's objects and what they need; may be repeated
    #[arg(long, value_name = "NAME", value_parser = object_name, help_heading = "Restore")]
    only_namespace: Vec<String>,
    /// Take back the deletion of objects that still wait for the controller. No broker is called
    #[arg(long, help_heading = "Restore", conflicts_with = "skip")]
    undelete: bool,
    /// Try the backup out in a cluster with an empty catalog. Its controller is halted for good, so
    /// that no broker is ever called
    #[arg(long, help_heading = "Restore", conflicts_with_all = ["undelete", "source_is_gone"])]
    drill: bool,
    /// Do not ask brokers whether the services still exist
    #[arg(long, help_heading = "Restore")]
    trust_backup: bool,
    /// Restore a backup that was taken without a cut-over. This states that its catalog is gone for
    /// good, so that no other controller manages the same services
    #[arg(long, help_heading = "Restore")]
    source_is_gone: bool,
    /// What to do about an object's owner that is not in the backup
    #[arg(long, value_name = "POLICY", default_value = "keep", help_heading = "Restore")]
    outside_owners: OutsideOwners,
    /// Replicas to start the controller with, even if there is nothing to restore [default: those
    /// that it had]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(0..), help_heading = "Restore")]
    controller_replicas: Option<i32>,
    /// Leave an object out, as Kind/namespace/name or Kind/name; may be repeated
    #[arg(long, value_name = "OBJECT", help_heading = "Restore")]
    skip: Vec<String>,

    // The original's flags, which do nothing here: the webhook is probed through the API server,
    // and the backup is kept.
    #[arg(long, hide = true)]
    webhook_service_name: Option<String>,
    #[arg(long, hide = true)]
    webhook_service_port: Option<String>,
    #[arg(long, hide = true)]
    pvc_name: Option<String>,

    #[command(flatten)]
    cluster: ClusterFlags,
}

const CONTROLLER: [&str; 2] = ["service_catalog_namespace", "controller_manager_deployment"];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Action {
    Backup,
    Restore,
    DeployBlocker,
    UndeployBlocker,
}

fn name_or_none(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Ok(String::new()) } else { object_name(text) }
}

impl Migration {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let folder = self.storage_path.unwrap_or_default();
        let dry_run = self.cluster.dry_run;
        let controller = Controller {
            namespace: self.service_catalog_namespace.unwrap_or_default(),
            name: self.controller_manager_deployment.unwrap_or_default(),
        };
        let cluster_id = cluster_id::Given {
            namespace: self.cluster_id_configmap_namespace,
            name: self.cluster_id_configmap_name,
        };
        self.cluster.run(async |api, report| match self.action {
            Action::Backup => {
                ensure!(
                    self.only.is_empty()
                        && self.only_namespace.is_empty()
                        && !self.undelete
                        && !self.drill,
                    "--only, --only-namespace, --undelete and --drill are for a restore"
                );
                let moving = self.cut_over || self.apiserver_deployment.is_some();
                let cut_over = moving.then_some(backup::CutOver {
                    apiserver: self.apiserver_deployment,
                    delete_source: self.delete_source,
                });
                let own = if self.keep.is_some() { series::next(&folder)? } else { folder.clone() };
                let options =
                    backup::Options { folder: own, controller, cluster_id, cut_over, dry_run };
                backup::run(api, &options, interrupted(), report).await?;
                self.keep
                    .filter(|_| !dry_run)
                    .map_or(Ok(()), |keep| series::prune(&folder, keep.into(), report))
            }
            Action::Restore => {
                let options = restore::Options {
                    folder,
                    controller,
                    cluster_id,
                    replicas: self.controller_replicas,
                    outside_owners: self.outside_owners,
                    skip: self.skip,
                    source_is_gone: self.source_is_gone,
                    only: restore::Selection {
                        namespaces: self.only_namespace,
                        objects: self.only,
                    },
                    trust_backup: self.trust_backup,
                    drill: self.drill,
                    undelete: self.undelete,
                    dry_run,
                };
                restore::run(api, &options, report).await
            }
            action => {
                match (dry_run, action) {
                    (true, _) => {}
                    (_, Action::DeployBlocker) => blocker::deploy(api).await?,
                    _ => blocker::undeploy(api).await?,
                }
                let state =
                    if blocker::is_deployed(api).await? { "blocked" } else { "not blocked" };
                report.note(format!(
                    "{}Writes to the catalog are {state}.",
                    if dry_run { "Dry run: nothing was changed. " } else { "" }
                ));
                Ok(())
            }
        })
    }
}

/// Ends at the first signal. A second SIGINT or SIGTERM ends the process. A closing terminal sends
/// SIGHUP more than once, so that never does.
async fn interrupted() {
    let kinds = [
        SignalKind::terminate(),
        SignalKind::interrupt(),
        SignalKind::quit(),
        SignalKind::hangup(),
    ];
    let [Ok(mut terminate), Ok(mut interrupt), Ok(mut quit), Ok(mut hangup)] = kinds.map(signal)
    else {
        return std::future::pending().await;
    };
    let (first, seen) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        let mut insistent = async || {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {}, _ = quit.recv() => {} }
        };
        tokio::select! { () = insistent() => {}, _ = hangup.recv() => {} }
        if first.send(()).is_ok() {
            insistent().await;
        }
        std::process::exit(1);
    });
    drop(seen.await);
}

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
