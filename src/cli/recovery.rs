//! The flags of `backup`, `cut-over`, `restore` and `undelete`, in groups that `migration` shares.

use std::{path::PathBuf, process::ExitCode};

use tokio::signal::unix::{SignalKind, signal};

use super::{cluster::ClusterFlags, name_or_none, object_name};
use crate::tools::migration::{
    Controller, backup, cluster_id, release,
    restore::{self, Mode, OutsideOwners, Selection},
};

/// The flags of a command that works on a backup's folder.
#[derive(clap::Args)]
pub struct Command<Own: clap::Args> {
    /// Folder of the backup
    #[arg(long, value_name = "DIR")]
    pub storage_path: PathBuf,
    #[command(flatten)]
    pub own: Own,
    #[command(flatten)]
    pub release: Release,
    #[command(flatten)]
    pub cluster: ClusterFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The installed catalog")]
pub struct Release {
    /// Namespace of its Deployments [default: that of its webhooks]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    service_catalog_namespace: Option<String>,
    /// Its controller's Deployment, or "" if none runs [default: the one in that namespace]
    #[arg(long, value_name = "NAME", value_parser = name_or_none)]
    controller_manager_deployment: Option<String>,
    /// ConfigMap that holds the ID by which brokers know the cluster [default: the controller's]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    cluster_id_configmap_name: Option<String>,
    /// Its namespace [default: the controller's]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    cluster_id_configmap_namespace: Option<String>,
}

#[derive(Default, PartialEq, clap::Args)]
pub struct Backup {
    /// Write into a new folder below the storage path, named by the time, and then remove all but
    /// this many of those
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    keep: Option<u16>,
}

#[derive(Default, PartialEq, clap::Args)]
#[group(id = "cut_over_flags")]
pub struct CutOver {
    /// Cut over from the aggregated API server with this Deployment. If there is none, do nothing
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    pub apiserver_deployment: Option<String>,
    /// After the backup is verified, delete its objects. No broker is told
    #[arg(long)]
    delete_source: bool,
}

// These are all the flags of an undelete.
#[derive(Default, PartialEq, clap::Args)]
pub struct Objects {
    /// Only this object and what it needs, as Kind/namespace/name or Kind/name; may be repeated
    #[arg(long, value_name = "OBJECT")]
    only: Vec<String>,
    /// Only this namespace's objects and what they need; may be repeated
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    only_namespace: Vec<String>,
    /// What to do about an object's owner that is not in the backup
    #[arg(long, value_name = "POLICY", default_value = "keep")]
    outside_owners: OutsideOwners,
    /// Do not ask brokers whether the services still exist
    #[arg(long)]
    trust_backup: bool,
    /// Replicas to start the controller with, even if there is nothing to restore [default: those
    /// that it had]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(0..))]
    controller_replicas: Option<i32>,
}

#[derive(Default, PartialEq, clap::Args)]
pub struct Restore {
    #[command(flatten)]
    pub objects: Objects,
    /// Leave an object out, as Kind/namespace/name or Kind/name; may be repeated
    #[arg(long, value_name = "OBJECT")]
    skip: Vec<String>,
    /// Restore a backup that was taken without a cut-over. This states that its catalog is gone for
    /// good, so that no other controller manages the same services
    #[arg(long)]
    source_is_gone: bool,
    /// Try the backup out in a cluster with an empty catalog. Its controller is halted for good, so
    /// that no broker is ever called
    #[arg(long, conflicts_with = "source_is_gone")]
    drill: bool,
}

/// What a command does, with its own flags.
pub enum Task {
    Backup(Backup),
    CutOver(CutOver),
    Restore(Restore),
    Undelete(Objects),
}

impl<Own: clap::Args> Command<Own> {
    pub fn run(self, task: impl FnOnce(Own) -> Task) -> anyhow::Result<ExitCode> {
        let Self { storage_path: folder, own, release, cluster } = self;
        let (task, dry_run) = (task(own), cluster.dry_run);
        let cluster_id = cluster_id::Given {
            namespace: release.cluster_id_configmap_namespace,
            name: release.cluster_id_configmap_name,
        };
        cluster.run(async |api, report| {
            // A backup needs the release only for the cluster's ID, and says so if it lacks that.
            let is_backup = matches!(task, Task::Backup(_));
            let namespace = match release.service_catalog_namespace {
                Some(given) => given,
                None if is_backup => release::namespace(api).await.unwrap_or_default(),
                None => release::namespace(api).await?,
            };
            let name = match release.controller_manager_deployment {
                None if !is_backup => release::controller(api, &namespace).await?,
                given => given.unwrap_or_default(),
            };
            let controller = Controller { namespace, name };
            let mut backup =
                backup::Options { folder, controller, cluster_id, cut_over: None, dry_run };
            let (mode, Restore { objects, skip, source_is_gone, .. }) = match task {
                Task::Backup(Backup { keep: Some(keep) }) => {
                    return backup::run_in_series(api, backup, keep, report).await;
                }
                Task::Backup(_) => return backup::run(api, &backup, interrupted(), report).await,
                Task::CutOver(CutOver { apiserver_deployment: apiserver, delete_source }) => {
                    backup.cut_over = Some(backup::CutOver { apiserver, delete_source });
                    return backup::run(api, &backup, interrupted(), report).await;
                }
                Task::Restore(flags) => {
                    (if flags.drill { Mode::Drill } else { Mode::Restore }, flags)
                }
                Task::Undelete(objects) => {
                    (Mode::Undelete, Restore { objects, ..Restore::default() })
                }
            };
            let options = restore::Options {
                mode,
                folder: backup.folder,
                controller: backup.controller,
                cluster_id: backup.cluster_id,
                replicas: objects.controller_replicas,
                outside_owners: objects.outside_owners,
                only: Selection { namespaces: objects.only_namespace, objects: objects.only },
                trust_backup: objects.trust_backup,
                skip,
                source_is_gone,
                dry_run,
            };
            restore::run(api, &options, report).await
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
