//! The CronJob that takes backups. Its role only reads, so its status is the only record of them.

use croner::Cron;
use jiff::tz::TimeZone;
use k8s_openapi::api::batch::v1::CronJob;
use serde::Deserialize;

use super::Collection;
use crate::api::Time;

/// In seconds. A backup takes a few.
const LONGEST_RUN: i64 = 15 * 60;

/// The schedule is in a time zone that we do not know. This is the largest offset, in seconds.
const TIME_ZONES: i64 = 14 * 3600;
const DAY: i64 = 24 * 3600;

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
    schedule: String,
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

    /// Whether a run was due more than a day ago, and no backup has succeeded since.
    pub fn is_overdue(&self, now: i64) -> bool {
        let next_run = || {
            let after = jiff::Timestamp::from_second(self.last_success()? + TIME_ZONES).ok()?;
            let schedule: Cron = self.spec.schedule.parse().ok()?;
            let next = schedule
                .find_next_occurrence(&after.to_zoned_datetime(TimeZone::UTC), false)
                .ok()?;
            Some(next.timestamp().as_second())
        };
        // Kubernetes also takes `@every`, which is no cron syntax.
        let due = next_run().or(self.last_success().map(|last| last + 31 * DAY));
        due.is_some_and(|due| now > due + DAY)
    }

    /// Whether the last scheduled run has ended without a backup, or has taken far too long for one.
    /// `now` is a Unix time.
    pub fn has_failed(&self, now: i64) -> bool {
        let scheduled = self.status.last_schedule_time.map(|time| time.0.unix_timestamp());
        let is_running = !self.status.active.is_empty() && scheduled > Some(now - LONGEST_RUN);
        !is_running && scheduled > self.last_success()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_backup_is_overdue_by_its_own_schedule() {
        for (schedule, good_days, bad_days) in [
            ("17 2 * * *", 1, 3),
            ("@daily", 1, 3),
            ("17 2 * * 5", 7, 9),
            ("0 0 1 * ?", 31, 33),
            ("@every 9h", 1, 40),
        ] {
            let status = json!({"lastSuccessfulTime": "2027-01-01T02:18:00Z"});
            let job = json!({"spec": {"schedule": schedule}, "status": status}).to_string();
            let job: BackupJob = serde_json::from_str(&job).unwrap();
            let after = |days| job.is_overdue(job.last_success().unwrap() + days * DAY);
            assert_eq!([good_days, bad_days].map(after), [false, true], "{schedule}");
        }
    }
}
