//! What a broker's answer does to an instance or a binding.

use std::{sync::Arc, time::Duration};

use serde_json::value::RawValue;

use super::{
    Draft, late_create,
    memory::{Attempt, Purpose},
    mitigation, quoting, secret, teardown,
};
use crate::{
    api::{FAILED, Operation, OrEmpty, READY, Reason, Teardown},
    osb::{Outcome, Verdict},
    reconcile::pass::Flow,
};

/// How long a broker may answer every poll with 400 before the operation counts as failed.
const POLLS_REFUSED_FOR: Duration = Duration::from_secs(5 * 60);

/// An answer, ready to be recorded.
struct Answer<'o> {
    operation: Operation,
    outcome: &'o Outcome,
    /// The broker's own words, with no secret in them.
    explanation: String,
}

impl Answer<'_> {
    /// A sentence of ours, and then the broker's.
    fn explained(&self, sentence: String) -> String {
        if self.explanation.is_empty() {
            sentence
        } else {
            format!("{sentence}: {}", self.explanation)
        }
    }

    fn failure(&self) -> String {
        self.explained(format!("the {} failed: {}", self.operation.word(), self.outcome.summary))
    }

    fn failure_reason(&self) -> Reason {
        let reasons = self.operation.reasons();
        if self.outcome.code.is_some() { reasons.failed } else { reasons.unanswered }
    }
}

/// Records the answer in the status and the memory.
pub fn apply(draft: &mut Draft<'_>, attempt: Attempt, outcome: &Outcome) -> Flow<()> {
    let operation = match attempt.purpose {
        Purpose::EarlyDeletion => Operation::Deprovision,
        Purpose::Fetch => Operation::Bind,
        Purpose::Operation | Purpose::Poll => {
            let Some(operation) = draft.operation_at_broker() else { return Ok(()) };
            operation
        }
    };
    let answer =
        &Answer { operation, outcome, explanation: quoting::brokers_words(draft, outcome)? };
    match attempt.purpose {
        _ if !draft.is_deleting()
            && only_confirms_binding(attempt, answer)
            && secret::is_written(draft)? =>
        {
            secret::finish_bind(draft)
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
            to_call(draft, answer);
        }
        Purpose::Poll => to_poll(draft, answer),
        Purpose::EarlyDeletion => to_early_deletion(draft, answer),
        Purpose::Fetch => to_fetch(draft, answer),
    }
    Ok(())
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
        _ => retry(draft, answer),
    }
}

fn to_poll(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    let operation = answer.operation;
    let code = answer.outcome.code;
    let refused_since = draft.memory.polls_refused_since.take();
    let poll_error = || {
        answer.explained(format!(
            "cannot poll the {}: {}",
            operation.word(),
            answer.outcome.summary
        ))
    };
    match (answer.outcome.verdict, code) {
        (Verdict::Done, _) if operation == Operation::Bind => draft.memory.is_bound = true,
        (Verdict::Done, _) => done(draft, answer),
        (Verdict::InProgress, _) => {
            in_progress(draft, answer);
            go_on_polling(draft, answer);
        }
        (Verdict::Failed, _) if operation.tears_down() => {
            retry_teardown(draft, answer, answer.failure())
        }
        (Verdict::Failed, _) if operation == Operation::Update => refused(draft, answer),
        (Verdict::Failed, _) => {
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
        _ => {
            draft.set_not_ready(Reason::ErrorPollingLastOperation, poll_error());
            let uptime = draft.environment.uptime;
            if code == Some(400) {
                let since =
                    *draft.memory.polls_refused_since.insert(refused_since.unwrap_or(uptime));
                if uptime >= since + POLLS_REFUSED_FOR {
                    return draft.end_in_failure(Reason::ErrorPollingLastOperation, &poll_error());
                }
            }
            // An error says nothing of the operation, so the deadline does not end that. A teardown
            // does not end either: it is sent again.
            if operation.tears_down() {
                go_on_polling(draft, answer);
            } else {
                draft.pace.schedule_poll(draft.environment, answer.outcome.retry_after);
            }
        }
    }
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
        let message = format!("cannot fetch the credentials: {}", answer.outcome.summary);
        draft.set_not_ready(reason, answer.explained(message));
    } else if answer.outcome.reply.has_credentials() {
        return keep_credentials(draft, answer.outcome);
    } else {
        let message = "the broker knows the binding, but does not hand its credentials over; restore \
                       the Secret, or create another binding";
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
    let credentials = outcome.reply.credentials.as_deref().unwrap_or(RawValue::NULL);
    draft.memory.credentials = Some(Arc::from(credentials.to_owned()));
    draft.pace.reset();
}

fn done(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    match answer.operation {
        Operation::Bind => keep_credentials(draft, answer.outcome),
        _ if draft.status.is_mitigating() => mitigation::finish(draft, answer.outcome.code),
        Operation::Deprovision | Operation::Unbind => teardown::finish(draft),
        Operation::Provision | Operation::Update => {
            if !draft.status.is_polling() {
                record_dashboard(draft, answer);
            }
            draft.status.external_properties = draft.status.in_progress_properties.clone();
            draft.status.set_provisioned(true);
            draft.status.reconciled_generation = draft.status.observed_generation;
            draft.end_operation();
            draft.status.plans_in_doubt.0.clear();
            let message = format!("the {} succeeded", answer.operation.word());
            draft.set_ready(answer.operation.reasons().done, message);
            draft.pace.reset();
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

fn accepted(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    let token = answer.outcome.reply.operation.clone().filter(|token| !token.is_empty());
    draft.status.async_op_in_progress = OrEmpty(true);
    draft.status.last_operation = token.map(Into::into);
    record_dashboard(draft, answer);
    in_progress(draft, answer);
    draft.pace.schedule_poll(draft.environment, answer.outcome.retry_after);
}

fn in_progress(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    let message = format!("the broker is working on the {}", answer.operation.word());
    draft.set_not_ready(answer.operation.reasons().accepted, answer.explained(message));
}

fn go_on_polling(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    if !draft.is_past_deadline() {
        return draft.pace.schedule_poll(draft.environment, answer.outcome.retry_after);
    }
    let message = timeout(answer);
    match answer.operation {
        Operation::Deprovision | Operation::Unbind => retry_teardown(draft, answer, message),
        Operation::Update => time_out(draft, &message),
        Operation::Provision | Operation::Bind => {
            fail_and_mitigate(draft, answer, Reason::ErrorReconciliationRetryTimeout, &message)
        }
    }
}

fn timeout(answer: &Answer<'_>) -> String {
    let word = answer.operation.word();
    answer.explained(format!(
        "the {word} has not succeeded within the retry duration; {}",
        answer.outcome.summary
    ))
}

fn time_out(draft: &mut Draft<'_>, message: &str) {
    draft.set_not_ready(Reason::ErrorReconciliationRetryTimeout, message);
    draft.end_in_failure(Reason::ErrorReconciliationRetryTimeout, message);
}

/// The operation stays, so that admission lets the parameters be corrected.
fn retry(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    let reason = Reason::ErrorReconciliationRetryTimeout;
    match answer.operation {
        _ if !draft.is_past_deadline() => {
            draft.set_not_ready(answer.failure_reason(), answer.failure());
            draft.pace.back_off(draft.environment, answer.outcome.retry_after);
        }
        Operation::Update => time_out(draft, &timeout(answer)),
        Operation::Bind if draft.status.teardown().may_exist() => {
            fail_and_mitigate(draft, answer, reason, &timeout(answer));
        }
        _ => {
            draft.set_not_ready(answer.failure_reason(), answer.failure());
            draft.end_in_failure(reason, &timeout(answer));
        }
    }
}

fn refused(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    let reasons = answer.operation.reasons();
    let is_unusable = answer.operation == Operation::Update
        && answer.outcome.reply.instance_usable == Some(false);
    draft.set_not_ready(
        if is_unusable { Reason::InstanceUnusable } else { reasons.failed },
        answer.failure(),
    );
    draft.end_in_failure(reasons.refused, &answer.failure());
}

fn doubtful(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    if draft.is_past_deadline() {
        let reason = Reason::ErrorReconciliationRetryTimeout;
        return fail_and_mitigate(draft, answer, reason, &timeout(answer));
    }
    mitigation::start(draft, answer.failure_reason(), &answer.failure());
    let pause = answer.outcome.retry_after.unwrap_or_default();
    draft.pace.not_before = draft.environment.uptime + pause;
}

fn fail_and_mitigate(draft: &mut Draft<'_>, answer: &Answer<'_>, reason: Reason, message: &str) {
    if mitigation::is_allowed(draft) {
        mitigation::start(draft, answer.failure_reason(), message);
        draft.set_failed(reason, message);
    } else {
        draft.set_not_ready(answer.failure_reason(), message);
        draft.end_in_failure(reason, message);
    }
}

/// A teardown never gives up. Past the deadline it says so, and goes on at the slowest pace.
fn retry_teardown(draft: &mut Draft<'_>, answer: &Answer<'_>, message: String) {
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
