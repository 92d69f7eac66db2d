//! What the controller remembers of an object between passes.
//!
//! Losing this, as a restart does, can repeat a call. It never loses a service or leaves one behind.

use std::{sync::Arc, time::Duration};

use serde_json::value::RawValue;

use super::Environment;
use crate::{
    api::wire::Time,
    osb::{Outcome, Verdict},
};

/// The longest pause between polls, and between looks at a Secret that an object waits for.
pub(super) const LONGEST_CHECK: Duration = Duration::from_secs(60);

/// What is remembered of one object.
#[derive(Clone, Default)]
pub struct Memory {
    uid: String,
    pub(super) pace: Pace,
    /// The last call that was made.
    pub(super) attempt: Option<Attempt>,
    /// Its answer, until that is stored.
    pub(super) outcome: Option<Arc<Outcome>>,
    /// We have stored that a teardown is required, and have not called the broker since.
    pub(super) has_raised_teardown: bool,
    /// When the first attempt began, while a provision or bind is cleaned up and started again.
    pub(super) first_start: Option<Time>,
    pub(super) has_tried_early_deletion: bool,
    /// Since when every poll has been answered with 400.
    pub(super) polls_refused_since: Option<Duration>,
    /// A poll has said that the bind succeeded.
    pub(super) is_bound: bool,
    /// The broker's credentials, until they are in the Secret.
    pub(super) credentials: Option<Arc<RawValue>>,
    /// What a deleted binding's Secret held, for hiding it in the broker's words.
    pub(super) secret_values: Option<Arc<[String]>>,
    /// This process has looked at the object before.
    pub(super) is_known: bool,
    /// The uptime until which a create that had no answer can still reach the broker.
    pub(super) late_create: Option<Duration>,
    /// A hash of the entries in use that were missing at a broker's last relist.
    pub(super) missing_entries: u64,
    /// The broker's last catalog withdrew everything.
    pub(super) has_withdrawn_all: bool,
    /// The uptime before which a teardown that was given up is not reported again.
    pub(super) next_report: Duration,
}

/// A call, as far as its answer needs it.
#[derive(Clone, Copy)]
pub(super) struct Attempt {
    pub purpose: Purpose,
    /// A hash of the state that the call was made in. If that has changed, the answer is stored
    /// already: the write only seemed to fail.
    pub state: u64,
    /// Nothing can be at the broker but what this call has made.
    pub is_first: bool,
    /// It is a provision or a bind, or a poll or fetch that follows one.
    pub creates: bool,
}

impl Attempt {
    /// Whether the answer says that the broker holds the instance or binding.
    pub fn has_created(self, outcome: &Outcome) -> bool {
        // A 200 to a create says that it was there before, even if the body cannot be read.
        let was_there = self.purpose == Purpose::Operation && outcome.code == Some(200);
        self.creates && (outcome.verdict == Verdict::Done || was_there)
    }
}

/// Why a broker was called.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// The current operation, or its mitigation.
    Operation,
    Poll,
    /// A deprovision while the provision is still being polled.
    EarlyDeletion,
    /// For a catalog, or a binding's credentials.
    Fetch,
}

/// When the next try is due. Each count doubles its pause.
#[derive(Clone, Copy, Default)]
pub(super) struct Pace {
    pub generation: i64,
    /// An uptime.
    pub not_before: Duration,
    failures: u32,
    polls: u32,
    checks: u32,
}

impl Memory {
    /// Forgets everything if it was about another object.
    pub(super) fn belong_to(&mut self, uid: String) {
        if self.uid != uid {
            *self = Self { uid, ..Self::default() };
        }
    }

    /// Whether something that a broker has said is not stored yet.
    pub fn holds_answer(&self) -> bool {
        self.outcome.is_some() || self.credentials.is_some()
    }
}

impl Pace {
    /// Starts afresh, after a success or for a new generation.
    pub fn reset(&mut self) {
        *self = Self { generation: self.generation, ..Self::default() };
    }

    /// Pauses after a failure, for at least as long as the broker asks.
    pub fn back_off(&mut self, environment: Environment<'_>, retry_after: Option<Duration>) {
        let pause = doubled(&mut self.failures, environment.settings.max_backoff, environment);
        self.not_before = environment.uptime + pause.max(retry_after.unwrap_or_default());
        self.polls = 0;
    }

    /// Makes every further pause the longest.
    pub fn slow_down(&mut self) {
        self.failures = u32::MAX;
    }

    /// Pauses before a poll. The broker's own wish takes precedence.
    pub fn await_poll(&mut self, environment: Environment<'_>, retry_after: Option<Duration>) {
        let limit = environment.settings.max_backoff.min(LONGEST_CHECK);
        let pause = doubled(&mut self.polls, limit, environment);
        self.not_before = environment.uptime + retry_after.unwrap_or(pause);
    }

    /// Pauses before another look at something that is not watched, such as a Secret.
    pub fn await_check(&mut self, environment: Environment<'_>) {
        let limit = environment.settings.max_backoff.min(LONGEST_CHECK);
        self.not_before = environment.uptime + doubled(&mut self.checks, limit, environment);
    }
}

/// One second, doubled `count` times up to the limit, and up to a tenth more.
fn doubled(count: &mut u32, limit: Duration, environment: Environment<'_>) -> Duration {
    let pause = Duration::from_secs(1 << (*count).min(32)).min(limit);
    *count = count.saturating_add(1);
    pause.mul_f64(1.0 + environment.jitter / 10.0)
}
