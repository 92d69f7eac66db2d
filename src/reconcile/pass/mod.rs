//! What every decision is made with.

mod draft;
mod facts;
pub mod holds;
mod pace;
mod step;

use std::time::Duration;

use time::OffsetDateTime;

pub use self::{
    draft::{Answer, Draft},
    facts::{Fact, Facts, MAX_SECRET_DATA, Need},
    pace::{LONGEST_CHECK, Pace},
    step::{
        Action, Change, ClassOfPlan, Done, Ending, Entry, Event, Flow, KeyChanges, SecretChange,
        SecretContent, Step, Wait, break_off, end,
    },
};
use super::cache::Index;

/// The operator's choices.
#[derive(Clone, Debug)]
pub struct Settings {
    /// For a broker with no `relistDuration`.
    pub relist_interval: Duration,
    /// How long an operation is retried.
    pub deadline: Duration,
    /// The time that one call may take.
    pub request_timeout: Duration,
    /// The longest pause between retries.
    pub max_backoff: Duration,
    pub originating_identity: bool,
    pub plan_defaults: bool,
    pub async_bindings: bool,
    pub update_dashboard_url: bool,
    pub cascading_deletion: bool,
}

/// Everything that a decision depends on, other than its own object.
#[derive(Clone, Copy)]
pub struct Environment<'e> {
    pub settings: &'e Settings,
    pub index: &'e Index,
    pub cluster_id: &'e str,
    /// The API server's time, for whatever is stored.
    pub now: OffsetDateTime,
    /// A clock that never jumps, for pauses.
    pub uptime: Duration,
    /// For how long this process has been the leader.
    pub leading_for: Duration,
    /// A random number from 0 to 1.
    pub jitter: f64,
}
