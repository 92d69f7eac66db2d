//! Unbinding a binding's credentials that are not in its Secret: after the overlap, or on its deletion.

use super::{
    Draft,
    answer::Answer,
    bound_instance, late_create,
    memory::{Call, Purpose},
    outcomes, polling, rotation, secret, shared_id,
    subject::Subject,
    successor, teardown,
};
use crate::{
    api::{Object, OrEmpty, OtherCredentials, Reason},
    osb::Verdict,
    proof::{Hold, OwnSecret, Proof},
    reconcile::pass::{Ending, Flow, Step, break_off, end},
    syntax::Quoted,
};

/// Breaks off to unbind the first of the old credentials. Returns only to say why there is no proof.
pub fn after_overlap(draft: &mut Draft<'_>) -> Flow<String> {
    let old = draft.status.retiring[0].clone();
    let proof = secret::own(draft)?.and_then(|secret| {
        let secret = OwnSecret {
            binding_id: secret.binding_id()?,
            record: &secret.record(),
            data: &secret.data,
        };
        Proof::replaced(draft.object, &old, &secret, draft.now().seconds())
    });
    let Some(proof) = proof else {
        return Ok(format!(
            "{} does not hold the new credentials as they were written, so the old ones stay; put it \
             back, or raise spec.rotateRequests",
            secret::named(draft)
        ));
    };
    shared_id::wait_while_shared(draft, &old.external_id)?;
    let Some(instance) = bound_instance::at_broker(draft)? else {
        return draft
            .wait_for_change(Reason::ReferencesNonexistentInstance, "its instance is gone");
    };
    let subject = Subject::of_binding(draft, instance)?;
    break_off(unbind(draft, &subject, &old, proof))
}

/// Breaks off until a deleted binding has no credentials at the broker but those that were in its Secret.
pub fn before_deletion(draft: &mut Draft<'_>) -> Flow<()> {
    let Some(first) = draft.status.other_credentials().next().cloned() else { return Ok(()) };
    let proof = match teardown::proof_for(draft, &first.external_id)? {
        Ok(proof) => proof,
        // Another object sees to these.
        Err(Hold::SharedId) => return forget_first(draft),
        Err(hold) => return break_off(teardown::wait(draft, hold)),
    };
    secret::delete(draft)?;
    let Some(subject) = teardown::subject(draft)? else { return Ok(()) };
    teardown::start(draft, &subject)?;
    if *draft.status.successor.async_op_in_progress {
        return break_off(successor::poll(draft, &subject));
    }
    if draft.status.successor.is_set() {
        draft.status.successor = Object::default();
        draft
            .status
            .retiring
            .0
            .push(late_create::unconfirmed(draft, first.external_id.to_string()).into());
        return draft.save();
    }
    if let Some(until) = first.late_bind_until.filter(|until| until.0 > draft.environment.now) {
        let message = "an earlier request had no answer and may still reach the broker, so the unbind \
                       waits until the request timeout has passed";
        draft.set_not_ready(Reason::ConfirmingDeletion, message);
        draft.save_first()?;
        return end(Step::Wait(draft.timer(until.seconds())));
    }
    break_off(unbind(draft, &subject, &first, proof))
}

fn forget_first(draft: &mut Draft<'_>) -> Flow<()> {
    if !std::mem::take(&mut draft.status.successor).is_set() {
        draft.status.retiring.0.remove(0);
    }
    draft.save()
}

fn unbind(
    draft: &mut Draft<'_>,
    subject: &Subject<'_>,
    old: &OtherCredentials<'_>,
    proof: Proof,
) -> Ending {
    let target = subject.target_for(draft, &old.external_id);
    if *old.async_op_in_progress {
        draft.call(
            Purpose::Retirement(Call::Poll),
            subject,
            target.poll(old.last_operation.as_deref()),
        )
    } else {
        draft.call(Purpose::Retirement(Call::Change), subject, target.delete(proof))
    }
}

/// Records the broker's answer about the first of the old credentials.
pub fn apply(draft: &mut Draft<'_>, call: Call, answer: &Answer<'_>) {
    let outcome = answer.outcome;
    let Some(old) = draft.status.retiring.0.first_mut() else { return };
    // Some brokers answer 404, and not 410, for what they never made. A bare one can be a gateway's.
    let is_gone = outcome.verdict == Verdict::Done
        || outcome.code == Some(410)
        || (outcome.code == Some(404)
            && call == Call::Change
            && outcome.reply.has_own_error
            && !*old.confirmed);
    let id = Quoted(&old.external_id).to_string();
    match outcome.verdict {
        _ if is_gone => {
            draft.status.retiring.0.remove(0);
            draft.memory.polls = Default::default();
            draft.pace.reset();
            draft.report(Reason::CredentialsRetired, format!("the credentials {id} are unbound"));
            if !draft.is_deleting() {
                rotation::report(draft, false);
            }
        }
        Verdict::Accepted => {
            old.async_op_in_progress = OrEmpty(true);
            old.last_operation = outcome.reply.operation.clone().map(Into::into);
            polling::schedule(draft, outcome);
        }
        Verdict::InProgress => {
            if !draft.is_deleting() && polling::polled_for(draft) > successor::OVERDUE {
                let message = format!("the broker has been unbinding {id} for over an hour");
                draft.set_not_ready(Reason::RetirementFailed, message);
            }
            polling::schedule(draft, outcome);
        }
        _ => {
            old.async_op_in_progress = OrEmpty(false);
            old.last_operation = None;
            let message =
                format!("the credentials {id} are still bound, since {}", answer.failure());
            if draft.is_deleting() {
                return outcomes::retry_teardown(draft, answer, message);
            }
            // The others get their turn.
            draft.status.retiring.0.rotate_left(1);
            draft.set_not_ready(Reason::RetirementFailed, message);
            draft.pace.back_off(draft.environment, outcome.retry_after);
        }
    }
}
