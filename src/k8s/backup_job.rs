//! The CronJob that takes backups. Its role only reads, so its status is the only record of them.

use k8s_openapi::api::batch::v1::CronJob;
use serde::Deserialize;

use super::Collection;
use crate::api::Time;

/// In seconds. A backup takes a few.
const LONGEST_RUN: i64 = 15 * 60;

/// What is read of the CronJob.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct BackupJob {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    suspend: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    active: Vec<serde::de::IgnoredAny>,
    last_schedule_time: Option<Time>,
    last_successful_time: Option<Time>,
}

impl BackupJob {
    /// The CronJobs in a namespace or, with an empty one, everywhere.
    pub fn collection(namespace: &str) -> Collection {
        Collection::namespaced::<CronJob>(namespace)
    }

    /// When the last good backup ended, as a Unix time.
    pub fn last_success(&self) -> Option<i64> {
        self.status.last_successful_time.map(|time| time.0.unix_timestamp())
    }

    pub fn is_suspended(&self) -> bool {
        self.spec.suspend
    }

    /// Whether the last scheduled run has ended without a backup, or has taken far too long for one.
    /// `now` is a Unix time.
    pub fn has_failed(&self, now: i64) -> bool {
        let scheduled = self.status.last_schedule_time.map(|time| time.0.unix_timestamp());
        let is_running = !self.status.active.is_empty() && scheduled > Some(now - LONGEST_RUN);
        !is_running && scheduled > self.last_success()
    }
}
