//! `service-catalog migration`: the original's way to name what the commands in [`super::recovery`] do.

use std::{path::PathBuf, process::ExitCode};

use super::{
    USAGE,
    cluster::ClusterFlags,
    complain,
    recovery::{Backup, Command, CutOver, Release, Restore, Task},
};
use crate::tools::migration::blocker;

#[derive(clap::Args)]
pub struct Migration {
    /// What to do
    #[arg(long)]
    action: Action,
    /// Folder of the backup
    #[arg(long, value_name = "DIR", required_if_eq_any = [("action", "backup"), ("action", "restore")])]
    storage_path: Option<PathBuf>,
    /// With a backup: do what the command cut-over does
    #[arg(long)]
    cut_over: bool,
    /// With a restore: do what the command undelete does
    #[arg(long, conflicts_with_all = ["skip", "drill"])]
    undelete: bool,
    #[command(flatten, next_help_heading = "Backup")]
    backup: Backup,
    #[command(flatten, next_help_heading = "Cut-over")]
    moving: CutOver,
    #[command(flatten, next_help_heading = "Restore")]
    restore: Restore,
    #[command(flatten)]
    release: Release,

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

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Action {
    Backup,
    Restore,
    DeployBlocker,
    UndeployBlocker,
}

impl Migration {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let is_backup = self.action == Action::Backup;
        let is_cut_over =
            is_backup && (self.cut_over || self.moving.apiserver_deployment.is_some());
        let is_restore = self.action == Action::Restore;
        let refusal = if self.backup != Backup::default() && (!is_backup || is_cut_over) {
            Some("--keep is for a backup without a cut-over")
        } else if (self.cut_over || self.moving != CutOver::default()) && !is_cut_over {
            Some("--cut-over, --apiserver-deployment and --delete-source are for a cut-over")
        } else if (self.undelete || self.restore != Restore::default()) && !is_restore {
            Some("--only, --skip, --undelete and the other flags under Restore are for a restore")
        } else {
            None
        };
        if let Some(refusal) = refusal {
            complain(&format!("error: {refusal} (see --help)"));
            return Ok(USAGE.into());
        }
        let task = match self.action {
            Action::Backup if is_cut_over => Task::CutOver(self.moving),
            Action::Backup => Task::Backup(self.backup),
            Action::Restore if self.undelete => Task::Undelete(self.restore.objects),
            Action::Restore => Task::Restore(self.restore),
            action => return set_blocker(self.cluster, action == Action::DeployBlocker),
        };
        let storage_path = self.storage_path.unwrap_or_default();
        Command { storage_path, own: (), release: self.release, cluster: self.cluster }
            .run(|()| task)
    }
}

fn set_blocker(cluster: ClusterFlags, is_wanted: bool) -> anyhow::Result<ExitCode> {
    let dry_run = cluster.dry_run;
    cluster.run(async |api, report| {
        match (dry_run, is_wanted) {
            (true, _) => report.note("Dry run: nothing was changed."),
            (_, true) => blocker::deploy(api).await?,
            (_, false) => blocker::undeploy(api).await?,
        }
        let state = if blocker::is_deployed(api).await? { "blocked" } else { "not blocked" };
        report.note(format!("Writes to the catalog are {state}."));
        Ok(())
    })
}
