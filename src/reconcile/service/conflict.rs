//! A 409 to a create, after an earlier one that may have had an effect. Many brokers answer every
//! repeated PUT so, and what it conflicts with is then our own service.

use super::{
    Draft,
    answer::Answer,
    memory::{Attempt, Purpose, Question},
    mitigation, outcomes, polling,
    subject::Subject,
};
use crate::{
    api::{Operation, OrEmpty, Reason},
    osb::Verdict,
    reconcile::pass::{Flow, break_off},
};

/// After this many, a binding whose credentials cannot be fetched has failed.
const MAX_BIND_CONFLICTS: u32 = 3;

/// The end of that failure's message.
pub const WITHHOLDS_CREDENTIALS: &str =
    "it does not hand the credentials over; raise spec.rotateRequests to ask for others";

pub fn is_own(attempt: Attempt, answer: &Answer<'_>) -> bool {
    answer.operation.creates()
        && answer.outcome.code == Some(409)
        && answer.outcome.verdict == Verdict::Refused
        && !attempt.is_first
}

/// Cleans up if the service was never used, and otherwise sets out to ask the broker about it.
pub fn begin(draft: &mut Draft<'_>, attempt: Attempt, answer: &Answer<'_>) {
    if mitigation::is_allowed(draft) {
        return outcomes::doubtful(draft, answer);
    }
    // No call of this operation has made it, so it may have another plan or other parameters.
    if attempt.follows_no_effect {
        draft.status.doubt_operation();
    }
    draft.memory.conflicts.count += 1;
    draft.memory.conflicts.question = Some(draft.pick(Question::Poll, Question::Fetch));
}

/// Breaks off to ask the question that is due before a create is sent again.
pub fn ask_first(draft: &mut Draft<'_>, subject: &Subject<'_>) -> Flow<()> {
    let route = &subject.route;
    let is_retrievable = draft.pick(route.is_instance_retrievable, route.is_binding_retrievable);
    let (question, request) = match draft.memory.conflicts.question {
        None => return Ok(()),
        Some(Question::Poll) => (Question::Poll, subject.target(draft).poll(None)),
        Some(Question::Fetch) if is_retrievable => (Question::Fetch, subject.target(draft).fetch()),
        Some(Question::Fetch) => {
            give_no_result(draft, true);
            return draft.save();
        }
    };
    break_off(draft.call(Purpose::Inquiry(question), subject, request))
}

pub fn apply(draft: &mut Draft<'_>, question: Question, answer: &Answer<'_>) {
    let outcome = answer.outcome;
    draft.memory.conflicts.question = None;
    match outcome.verdict {
        Verdict::Done if !draft.is_instance() && !outcome.reply.has_credentials() => {
            give_no_result(draft, true)
        }
        Verdict::Done if is_on_another_plan(draft, answer) => {
            let message = "the provision failed: the broker has a service with this ID already, on a \
                           plan that was not asked for";
            draft.set_not_ready(Reason::ProvisionCallFailed, message);
            draft.end_in_failure(Reason::ClusterServiceBrokerReturnedFailure, message);
        }
        Verdict::Done => {
            adopt(draft);
            outcomes::done(draft, answer);
        }
        Verdict::InProgress => {
            adopt(draft);
            outcomes::accepted(draft, answer);
        }
        _ if question == Question::Fetch => give_no_result(draft, false),
        _ if polling::reports_failure(draft, outcome) => outcomes::refused(draft, answer),
        _ => draft.memory.conflicts.question = Some(Question::Fetch),
    }
}

/// Whether the broker names a plan that no request of this instance has asked for.
fn is_on_another_plan(draft: &Draft<'_>, answer: &Answer<'_>) -> bool {
    let Some(plan) = answer.outcome.reply.plan_id.as_deref().filter(|_| draft.is_instance()) else {
        return false;
    };
    let asked_for =
        draft.status.possible_plans().chain([draft.status.in_progress_properties.plan_id(), ""]);
    !Vec::from_iter(asked_for).contains(&plan)
}

/// If it is unknown what the instance was ordered with, it counts as an earlier generation's. An
/// update then brings it in line with the spec.
fn adopt(draft: &mut Draft<'_>) {
    if !draft.status.plans_in_doubt.is_empty() {
        let recorded = &mut draft.status.in_progress_properties;
        recorded.doubt_parameters();
        recorded.maintenance_version = "".into();
        draft.status.observed_generation = OrEmpty(draft.generation() - 1);
    }
}

/// The create is sent again. With `is_final`, no later question would get a better answer.
fn give_no_result(draft: &mut Draft<'_>, is_final: bool) {
    let operation = draft.pick(Operation::Provision, Operation::Bind);
    let message = format!(
        "the {} failed: the broker answered 409, so it holds what an earlier request made, but {}",
        operation.word(),
        draft.pick("it does not say whether that is ready", WITHHOLDS_CREDENTIALS,)
    );
    draft.memory.conflicts.question = None;
    draft.set_not_ready(operation.reasons().failed, &message);
    let is_hopeless =
        is_final && !draft.is_instance() && draft.memory.conflicts.count >= MAX_BIND_CONFLICTS;
    if is_hopeless || draft.is_past_deadline() {
        draft.end_in_failure(operation.reasons().refused, &message);
    } else {
        draft.pace.back_off(draft.environment, None);
    }
}
