//! Credentials that the broker has given an end.

use super::{Draft, secret};
use crate::{
    api::{EXPIRING, READY, Reason, Syntax, Time},
    reconcile::{cache::schedule, pass::Wait},
};

const CURE: &str = "raise spec.rotateRequests for new ones, or set spec.rotation";

/// When they expired, if they have.
pub fn expired_at(draft: &Draft<'_>) -> Option<Time> {
    draft.status.credentials.expires_at.filter(|time| time.0 <= draft.environment.now)
}

/// Makes a binding whose credentials are in its Secret ready, unless they have expired.
pub fn set_ready(draft: &mut Draft<'_>, message: String) {
    match expired_at(draft) {
        None => draft.set_ready(Reason::InjectedBindResult, message),
        Some(time) => {
            let message =
                format!("the credentials expired at {}; {}", time.0.to_text(), cure(draft));
            draft.set_condition(READY, "False", Reason::CredentialsExpired, message);
        }
    }
}

fn cure(draft: &Draft<'_>) -> &'static str {
    if draft.status.credentials.rotates_at.is_some() { "they have yet to be rotated" } else { CURE }
}

/// Brings a bound binding's conditions in line with the clock. Returns when they next change.
pub fn update(draft: &mut Draft<'_>) -> Wait {
    let now = draft.now().seconds();
    let is_expired = expired_at(draft).is_some();
    if draft.status.has_reason(Reason::CredentialsExpired)
        || (is_expired && draft.status.is_true(READY))
    {
        set_ready(draft, format!("the credentials are in {}", secret::named(draft)));
    }
    let expires_at = draft.status.credentials.expires_at;
    let renew_by = schedule::renew_by(&draft.status.credentials);
    match renew_by.filter(|time| *time <= now && !is_expired) {
        None => draft.status.remove_condition(EXPIRING),
        Some(renew_by) => {
            let (what, time) = expires_at
                .map_or(("were to be renewed by", Time::at(renew_by)), |time| ("expire at", time));
            let message = format!("the credentials {what} {}; {}", time.0.to_text(), cure(draft));
            draft.set_condition(EXPIRING, "True", Reason::CredentialsExpiring, message);
        }
    }
    let next = renew_by.into_iter().chain(expires_at.map(Time::seconds)).find(|time| *time > now);
    next.map_or(Wait::Rest, |time| draft.timer(time))
}
