//! The pauses between tries.

use std::time::Duration;

use super::Environment;
use crate::api::Time;

/// The longest pause between polls, and between looks at a Secret that an object waits for.
pub const LONGEST_CHECK: Duration = Duration::from_secs(60);

/// When the next try is due. Each count doubles its pause.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    pub generation: i64,
    /// An uptime.
    pub not_before: Duration,
    /// When the first try began, while a provision or bind is cleaned up and started again.
    pub first_start: Option<Time>,
    /// A hash of the circumstances that the pause was decided in.
    circumstances: u64,
    failures: u32,
    checks: u32,
}

impl Pace {
    /// Starts afresh, after a success or for a new generation.
    pub fn reset(&mut self) {
        *self = Self {
            generation: self.generation,
            circumstances: self.circumstances,
            ..Self::default()
        };
    }

    /// Ends the pause if something has changed that may have caused it.
    pub fn note_circumstances(&mut self, circumstances: u64) {
        if self.circumstances != circumstances {
            let Self { generation, first_start, .. } = *self;
            *self = Self { generation, first_start, circumstances, ..Self::default() };
        }
    }

    /// Pauses after a failure, for at least as long as the broker asks.
    pub fn back_off(&mut self, environment: Environment<'_>, retry_after: Option<Duration>) {
        let pause = doubled(&mut self.failures, environment.settings.max_backoff, environment);
        self.not_before = environment.uptime + pause.max(retry_after.unwrap_or_default());
    }

    /// Makes every further pause the longest.
    pub fn slow_down(&mut self) {
        self.failures = u32::MAX;
    }

    /// Pauses before a poll, for a tenth of the time that the operation has taken so far. The broker's
    /// own wish takes precedence.
    pub fn schedule_poll(
        &mut self,
        environment: Environment<'_>,
        so_far: Duration,
        retry_after: Option<Duration>,
    ) {
        let limit = environment.settings.max_backoff.min(LONGEST_CHECK);
        let pause = (so_far / 10)
            .max(Duration::from_secs(1))
            .min(limit)
            .mul_f64(1.0 - environment.jitter / 10.0);
        self.not_before = environment.uptime + retry_after.unwrap_or(pause);
    }

    /// Pauses before another look at something that is not watched, such as a Secret.
    pub fn schedule_check(&mut self, environment: Environment<'_>) {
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
