//! A provision or bind that has had no answer can still reach the broker, for as long as a call may
//! take. A DELETE in that time can come before it, and then proves nothing.

use std::time::Duration;

use super::{Draft, Memory};
use crate::api::{Operation, OtherCredentials, Time};

/// Notes that a create has just gone unanswered.
pub fn expect(draft: &mut Draft<'_>) {
    let environment = draft.environment;
    draft.memory.late_create = Some(environment.uptime + environment.settings.request_timeout);
}

/// At the first look at an object, notes a create that the leader before us may have left on its way.
pub fn inherit(draft: &mut Draft<'_>) {
    let environment = draft.environment;
    let timeout = environment.settings.request_timeout;
    if std::mem::replace(&mut draft.memory.is_known, true)
        || environment.leading_for >= timeout
        || environment.index.is_witnessed(draft.key)
    {
        return;
    }
    let status = &draft.status;
    let takeover = environment.now - environment.leading_for;
    // A later try may have succeeded, or the deletion may have begun. Either changes `Ready`.
    let just_before = (takeover - timeout).truncate_to_second()..=takeover;
    let is_in_doubt = !status.is_confirmed()
        || status.operation().is_some_and(Operation::creates)
        || status.successor.is_set()
        || status.credentials.late_bind_until.is_some_and(|until| until.0 > environment.now)
        || status.ready_changed().is_some_and(|time| just_before.contains(&time.0));
    if status.teardown().may_exist() && is_in_doubt {
        draft.memory.late_create = Some(environment.uptime + (timeout - environment.leading_for));
    }
}

/// For how much longer a create can arrive.
pub fn time_left(memory: &Memory, uptime: Duration) -> Option<Duration> {
    let left = memory.late_create?.saturating_sub(uptime);
    (!left.is_zero()).then_some(left)
}

/// The same as a time, for a record that outlasts this process.
pub fn until(draft: &Draft<'_>) -> Option<Time> {
    let left = time_left(&draft.memory, draft.environment.uptime)?;
    Some(Time::at((draft.environment.now + left).unix_timestamp() + 1))
}

/// The record of an ID that a bind has been sent for, with no known result.
pub fn unconfirmed(draft: &Draft<'_>, id: String) -> OtherCredentials<'static> {
    OtherCredentials { late_bind_until: until(draft), ..OtherCredentials::new(id) }
}
