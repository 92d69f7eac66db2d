//! What a broker's answer does to an instance or a binding.

use super::{
    Draft,
    answer::Answer,
    bound, conflict, injection, instance, late_create, maintenance,
    memory::{Attempt, InHand, Purpose},
    mitigation, polling, retirement, rotation, secret, successor, teardown,
};
use crate::{
    api::{FAILED, Operation, OrEmpty, READY, Reason, Teardown},
    osb::{ErrorCode, Outcome, Verdict},
    reconcile::pass::Flow,
};

/// The operator's limit on an operation, in a sentence.
pub const RETRY_DURATION: &str = "the retry duration";

/// Records the answer in the status and the memory.
pub fn apply(draft: &mut Draft<'_>, attempt: Attempt, outcome: &Outcome) -> Flow<()> {
    let operation = match attempt.purpose {
        Purpose::EarlyDeletion => Operation::Deprovision,
        Purpose::Fetch | Purpose::Refetch | Purpose::Successor(_) => Operation::Bind,
        Purpose::Retirement(_) => Operation::Unbind,
        Purpose::Operation | Purpose::Poll | Purpose::Inquiry(_) => {
            let Some(operation) = draft.operation_at_broker() else { return Ok(()) };
            operation
        }
    };
    let answer = &Answer::new(draft, operation, outcome)?;
    match attempt.purpose {
        _ if !draft.is_deleting()
            && only_confirms_binding(attempt, answer)
            && let Some(secret) = secret::own(draft)?
            && !secret::is_behind(draft, secret) =>
        {
            injection::finish(draft, secret)
        }
        Purpose::Operation => {
            if operation.creates() && outcome.is_unanswered {
                late_create::expect(draft);
            }
            if operation.tears_down() && outcome.code == Some(410) {
                teardown::report_gone(draft);
            }
            if attempt.is_first && outcome.had_no_effect {
                draft.set_teardown(Teardown::NotRequired);
            }
            draft.memory.has_had_no_effect = attempt.follows_no_effect && outcome.had_no_effect;
            if conflict::is_own(attempt, answer) {
                conflict::begin(draft, attempt, answer);
            } else {
                to_call(draft, answer);
            }
        }
        Purpose::Poll => polling::apply(draft, answer),
        Purpose::Inquiry(question) => conflict::apply(draft, question, answer),
        Purpose::EarlyDeletion => to_early_deletion(draft, answer),
        Purpose::Fetch => to_fetch(draft, answer),
        Purpose::Refetch => bound::apply_refetch(draft, answer),
        Purpose::Successor(call) => beside(draft, |draft| successor::apply(draft, call, answer)),
        Purpose::Retirement(call) => beside(draft, |draft| retirement::apply(draft, call, answer)),
    }
    Ok(())
}

/// Records an answer about credentials that are not in the Secret. In a deletion, they are all the work.
fn beside<'a>(draft: &mut Draft<'a>, record: impl FnOnce(&mut Draft<'a>)) {
    if draft.is_deleting() { record(draft) } else { rotation::apart(draft, record) }
}

fn to_call(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    match answer.outcome.verdict {
        Verdict::Done => done(draft, answer),
        Verdict::Accepted => accepted(draft, answer),
        Verdict::Refused => refused(draft, answer),
        Verdict::Doubtful if mitigation::is_allowed(draft) => doubtful(draft, answer),
        // Some brokers answer 404, and not 410, to a DELETE of what they never made.
        _ if draft.status.is_mitigating() && answer.outcome.code == Some(404) => {
            done(draft, answer)
        }
        _ if answer.operation.tears_down() => retry_teardown(draft, answer, answer.failure()),
        _ if needs_upgrade(draft, answer) => refused(draft, answer),
        _ => retry(draft, answer),
    }
}

/// Whether a conflict of versions is about the instance's own, which no newer catalog would cure.
fn needs_upgrade(draft: &Draft<'_>, answer: &Answer<'_>) -> bool {
    answer.outcome.reply.error == Some(ErrorCode::MaintenanceInfoConflict)
        && answer.operation == Operation::Update
        && draft.status.in_progress_properties.maintenance_version.is_empty()
        && maintenance::available(draft, draft.object).is_some()
}

/// A 410 proves nothing here: the broker may not have recorded the instance yet.
fn to_early_deletion(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    if let (Verdict::Accepted, _) | (Verdict::Done, Some(200)) =
        (answer.outcome.verdict, answer.outcome.code)
    {
        draft.start(Operation::Deprovision, draft.status.in_progress_properties.clone());
        to_call(draft, answer);
    }
}

fn to_fetch(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    let is_binding = draft.status.operation().is_some();
    if answer.outcome.verdict != Verdict::Done {
        let reason = if is_binding { Reason::FetchingBindingFailed } else { Reason::SecretMissing };
        draft.set_not_ready(reason, answer.failed_fetch());
    } else if answer.outcome.reply.has_credentials() {
        return keep_credentials(draft, answer.outcome);
    } else {
        let message = "the broker knows the binding, but does not hand its credentials over; restore \
                       the Secret, or raise spec.rotateRequests for new ones";
        draft.set_not_ready(Reason::SecretMissing, message);
    }
    draft.pace.back_off(draft.environment, answer.outcome.retry_after);
}

/// Whether the answer says that the broker has the binding, but brings no credentials. Many brokers
/// hand those over only once, and answer a repeated bind with 409.
fn only_confirms_binding(attempt: Attempt, answer: &Answer<'_>) -> bool {
    let Outcome { verdict, code, reply, .. } = answer.outcome;
    answer.operation == Operation::Bind
        && match (attempt.purpose, verdict) {
            // A 201 is for a new binding, to which no earlier credentials belong.
            (Purpose::Operation | Purpose::Fetch, Verdict::Done) => {
                *code == Some(200) && !reply.has_credentials()
            }
            (Purpose::Operation, Verdict::Refused) => *code == Some(409),
            _ => false,
        }
}

fn keep_credentials(draft: &mut Draft<'_>, outcome: &Outcome) {
    draft.memory.credentials = Some(InHand::of(&draft.current_id(), outcome));
    draft.pace.reset();
}

pub fn done(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    match answer.operation {
        Operation::Bind => keep_credentials(draft, answer.outcome),
        _ if draft.status.is_mitigating() => mitigation::finish(draft, answer.outcome.code),
        Operation::Deprovision | Operation::Unbind => teardown::finish(draft),
        Operation::Provision | Operation::Update => {
            if !draft.status.is_polling() {
                record_dashboard(draft, answer);
            }
            if draft.status.is_upgrading() {
                maintenance::confirm(draft);
            } else {
                instance::confirm(draft, answer.operation);
            }
        }
    }
}

fn record_dashboard(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    let is_recorded = answer.operation == Operation::Provision
        || (answer.operation == Operation::Update
            && draft.environment.settings.update_dashboard_url);
    // A longer one could leave the status too large to be stored.
    let url =
        answer.outcome.reply.dashboard_url.clone().filter(|url| (1..=10_000).contains(&url.len()));
    if is_recorded && let Some(url) = url {
        draft.status.dashboard_url = Some(url.into());
    }
}

pub fn accepted(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    draft.status.async_op_in_progress = OrEmpty(true);
    draft.status.last_operation = answer.outcome.reply.operation.clone().map(Into::into);
    record_dashboard(draft, answer);
    in_progress(draft, answer);
    polling::schedule(draft, answer.outcome);
}

pub fn in_progress(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    let message = format!("the broker is working on the {}", answer.word);
    draft.set_not_ready(answer.operation.reasons().accepted, answer.explained(message));
}

pub fn time_out(draft: &mut Draft<'_>, answer: &Answer<'_>, message: &str) {
    let reason = Reason::ErrorReconciliationRetryTimeout;
    draft
        .set_not_ready(if answer.is_unusable { Reason::InstanceUnusable } else { reason }, message);
    draft.end_in_failure(reason, message);
}

/// The operation stays, so that admission lets the parameters be corrected.
fn retry(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    let reason = Reason::ErrorReconciliationRetryTimeout;
    match answer.operation {
        _ if !draft.is_past_deadline() => {
            draft.set_not_ready(answer.failure_reason(), answer.failure());
            draft.pace.back_off(draft.environment, answer.outcome.retry_after);
        }
        Operation::Update => time_out(draft, answer, &answer.timeout(RETRY_DURATION)),
        Operation::Bind if draft.status.teardown().may_exist() => {
            fail_and_mitigate(draft, answer, reason, &answer.timeout(RETRY_DURATION));
        }
        _ => {
            draft.set_not_ready(answer.failure_reason(), answer.failure());
            draft.end_in_failure(reason, &answer.timeout(RETRY_DURATION));
        }
    }
}

pub fn refused(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    draft.set_not_ready(answer.failure_reason(), answer.failure());
    draft.end_in_failure(answer.operation.reasons().refused, &answer.failure());
}

pub fn doubtful(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    if draft.is_past_deadline() {
        let reason = Reason::ErrorReconciliationRetryTimeout;
        return fail_and_mitigate(draft, answer, reason, &answer.timeout(RETRY_DURATION));
    }
    mitigation::start(draft, answer.failure_reason(), &answer.failure());
    let pause = answer.outcome.retry_after.unwrap_or_default();
    draft.pace.not_before = draft.environment.uptime + pause;
}

pub fn fail_and_mitigate(
    draft: &mut Draft<'_>,
    answer: &Answer<'_>,
    reason: Reason,
    message: &str,
) {
    if mitigation::is_allowed(draft) {
        mitigation::start(draft, answer.failure_reason(), message);
        draft.set_failed(reason, message);
    } else {
        draft.set_not_ready(answer.failure_reason(), message);
        draft.end_in_failure(reason, message);
    }
}

/// A teardown never gives up. Past the deadline it says so, and goes on at the slowest pace.
pub fn retry_teardown(draft: &mut Draft<'_>, answer: &Answer<'_>, message: String) {
    let is_late = draft.is_past_deadline();
    let is_mitigation = draft.status.is_mitigating();
    let reason = if is_late && is_mitigation {
        Reason::OrphanMitigationFailed
    } else {
        answer.failure_reason()
    };
    draft.stop_polling();
    draft.set_condition(READY, "Unknown", reason, message);
    if is_late {
        draft.pace.slow_down();
        if !is_mitigation || !draft.status.is_true(FAILED) {
            let message = "the broker has not confirmed the deletion within the retry duration; \
                           it is still being asked";
            draft.set_failed(Reason::ErrorReconciliationRetryTimeout, message);
        }
    }
    draft.pace.back_off(draft.environment, answer.outcome.retry_after);
}
