//! Following an operation that the broker works on in the background.

use std::time::Duration;

use super::{
    Draft,
    answer::Answer,
    binding, bound_instance,
    memory::Purpose,
    outcomes::{
        RETRY_DURATION, done, fail_and_mitigate, in_progress, refused, retry_teardown, time_out,
    },
    subject::Subject,
    teardown,
};
use crate::{
    api::{Key, Operation, Reason},
    osb::{ErrorCode, Outcome, Verdict},
    reconcile::{cache::Refs, pass::Ending},
};

/// How long a broker may answer every poll with 400 before the operation counts as failed.
const REFUSED_FOR: Duration = Duration::from_secs(5 * 60);
/// How many such answers are enough if they carry the broker's own error, as AWS's broker's do.
const OWN_ERRORS: u32 = 3;

pub fn poll(draft: &mut Draft<'_>) -> Ending {
    if draft.memory.is_bound {
        return binding::finish_polled_bind(draft);
    }
    let subject = if draft.is_instance() {
        Subject::of_own_instance(draft)?
    } else {
        match bound_instance::at_broker(draft)? {
            Some(instance) => Subject::of_binding(draft, instance)?,
            None => {
                draft.stop_polling();
                return draft.save();
            }
        }
    };
    if let Some(proof) = teardown::early_deletion(draft)? {
        return teardown::send(draft, Purpose::EarlyDeletion, &subject, proof);
    }
    let request = subject.target(draft).poll(draft.status.last_operation.as_deref());
    draft.call(Purpose::Poll, &subject, request)
}

/// Whether a poll's answer, with those before it, says that the operation has failed.
pub fn reports_failure(draft: &mut Draft<'_>, outcome: &Outcome) -> bool {
    let is_own_error = outcome.code == Some(400)
        && outcome.reply.has_own_error
        && outcome.reply.error != Some(ErrorCode::ConcurrencyError);
    let count = &mut draft.memory.polls.own_errors;
    *count = if is_own_error { *count + 1 } else { 0 };
    outcome.verdict == Verdict::Failed || *count >= OWN_ERRORS
}

/// Records a poll's answer.
pub fn apply(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    let Answer { operation, outcome, .. } = *answer;
    let uptime = draft.environment.uptime;
    let refused_since = draft.memory.polls.refused_since.take();
    let has_failed = reports_failure(draft, outcome);
    let poll_error =
        || answer.explained(format!("cannot poll the {}: {}", answer.word, outcome.summary));
    match (outcome.verdict, outcome.code) {
        (Verdict::Done, _) if operation == Operation::Bind => draft.memory.is_bound = true,
        (Verdict::Done, _) => done(draft, answer),
        (Verdict::InProgress, _) => {
            in_progress(draft, answer);
            go_on(draft, answer);
        }
        _ if has_failed && operation.tears_down() => {
            retry_teardown(draft, answer, answer.failure())
        }
        _ if has_failed && operation == Operation::Update => refused(draft, answer),
        _ if has_failed => {
            fail_and_mitigate(draft, answer, operation.reasons().failed, &answer.failure())
        }
        (_, Some(410)) if operation.tears_down() => done(draft, answer),
        (_, Some(400 | 404)) if operation.tears_down() => {
            retry_teardown(draft, answer, poll_error())
        }
        // The early deletion may have ended it. The teardown follows in any case.
        (_, Some(404 | 410)) if operation.creates() && draft.is_deleting() => draft.stop_polling(),
        // The broker has forgotten the update, which must not keep the teardown waiting.
        (_, Some(400 | 404 | 410)) if operation == Operation::Update && draft.is_deleting() => {
            draft.stop_polling()
        }
        (_, code) => {
            draft.set_not_ready(Reason::ErrorPollingLastOperation, poll_error());
            if code == Some(400) {
                let since =
                    *draft.memory.polls.refused_since.insert(refused_since.unwrap_or(uptime));
                if uptime >= since + REFUSED_FOR {
                    return draft.end_in_failure(Reason::ErrorPollingLastOperation, &poll_error());
                }
            }
            // An error says nothing of the operation, so the deadline does not end that. A teardown
            // does not end either: it is sent again.
            if operation.tears_down() {
                go_on(draft, answer);
            } else {
                schedule(draft, outcome);
            }
        }
    }
}

/// For how long this process has known that the broker works on the operation.
pub fn polled_for(draft: &mut Draft<'_>) -> Duration {
    let uptime = draft.environment.uptime;
    uptime - *draft.memory.polls.since.get_or_insert(uptime)
}

/// Pauses before the next poll.
pub fn schedule(draft: &mut Draft<'_>, outcome: &Outcome) {
    let so_far = polled_for(draft);
    draft.pace.schedule_poll(draft.environment, so_far, outcome.retry_after);
}

fn go_on(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    let limit = match plans_limit(draft) {
        Some(limit) if polled_for(draft) > limit => "the plan's maximum polling duration",
        _ if draft.is_past_deadline() => RETRY_DURATION,
        _ => return schedule(draft, answer.outcome),
    };
    let message = answer.timeout(limit);
    match answer.operation {
        Operation::Deprovision | Operation::Unbind => retry_teardown(draft, answer, message),
        Operation::Update => time_out(draft, answer, &message),
        Operation::Provision | Operation::Bind => {
            fail_and_mitigate(draft, answer, Reason::ErrorReconciliationRetryTimeout, &message)
        }
    }
}

/// The maximum polling duration of the plan that the operation is for.
fn plans_limit(draft: &Draft<'_>) -> Option<Duration> {
    let index = draft.environment.index;
    let plan = if draft.is_instance() {
        index.plan_by_id(&Refs::of(draft.object)?, draft.status.in_progress_properties.plan_id())
    } else {
        index.plans_of(index.instance(&Key::instance_of(draft.object))?)[1]
    };
    plan?.max_polling
}
