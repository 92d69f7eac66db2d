//! Asking the broker for a binding's next credentials.
//!
//! A failure harms nothing. The bind is repeated under the same ID, and is never cleaned up, since some
//! brokers ignore the ID in an unbind.

use std::time::Duration;

use super::{
    Draft,
    answer::Answer,
    bound_instance, credentials, expiry, injection, late_create,
    memory::{Call, InHand, Purpose},
    parameters, pause, plans, polling, rotation, secret, shared_id,
    subject::Subject,
};
use crate::{
    api::{
        BindingSpec, Key, OrEmpty, OtherCredentials, Properties, Reason, Status, StoredObject,
        binding_id,
    },
    osb::{Outcome, Verdict},
    reconcile::pass::{Ending, Flow},
    syntax::Quoted,
};

/// The most credentials that a binding leaves at the broker for want of proof that they can go.
const MAX_KEPT: usize = 50;
/// A call that the broker works on for longer is reported as a failure, though it is still polled.
pub const OVERDUE: Duration = Duration::from_secs(3600);

/// Stores the successor's ID.
pub fn begin(draft: &mut Draft<'_>, spec: &BindingSpec<'_>) -> Ending {
    if draft.status.retiring.len() >= MAX_KEPT {
        let message = format!(
            "this broker cannot rotate, and holds {MAX_KEPT} earlier credentials of this binding; replace the binding"
        );
        return draft.wait_for_change(Reason::BrokerCannotRotate, message);
    }
    subject(draft)?;
    draft.status.reconciled_rotate_requests = spec.rotate_requests;
    choose_id(draft, &draft.current_id());
    draft.pace.reset();
    draft.save()
}

fn choose_id(draft: &mut Draft<'_>, after: &str) {
    let is_free = |id: &String| draft.status.retiring.iter().all(|old| old.external_id != &**id);
    let id = binding_id::successors(after).find(is_free).unwrap_or_default();
    draft.set_not_ready(
        Reason::Rotating,
        format!("the broker is asked for the credentials {}", Quoted(&id)),
    );
    draft.status.successor = OtherCredentials::new(id).into();
    draft.memory.rotation.has_had_no_effect = true;
    draft.memory.rotation.is_fetch_due = false;
    draft.memory.polls = Default::default();
}

/// The instance, once the binding may ask for credentials.
fn subject<'a>(draft: &mut Draft<'a>) -> Flow<Subject<'a>> {
    let is_usable = |instance: &&StoredObject| instance.status.view::<Status>().is_usable();
    let Some(instance) = bound_instance::read(draft)?.filter(is_usable) else {
        let message = format!(
            "ServiceInstance {} is not ready",
            Quoted(&Key::instance_of(draft.object).name)
        );
        return draft.wait_for_change(Reason::ErrorInstanceNotReady, message);
    };
    let subject = Subject::of_binding(draft, instance)?;
    pause::check(draft, Some(&subject.route.broker))?;
    shared_id::wait_while_shared(draft, &draft.current_id())?;
    Ok(subject)
}

pub fn decide(draft: &mut Draft<'_>, spec: &BindingSpec<'_>) -> Ending {
    let id = draft.status.successor.external_id.to_string();
    if rotation::is_requested(draft) {
        // The credentials that are under way serve this request too. It also lets a stuck ID be left.
        draft.status.reconciled_rotate_requests = spec.rotate_requests;
        draft.memory.rotation.has_had_no_effect = false;
        draft.set_not_ready(Reason::Rotating, "the broker is asked again");
        return draft.save();
    }
    if let Some(in_hand) = draft.memory.credentials.clone().filter(|in_hand| in_hand.id == id) {
        if in_hand.expires_at.is_some_and(|time| time <= draft.now().seconds()) {
            draft.memory.credentials = None;
            leave_id(draft, "the broker hands over credentials that have expired".into());
            return draft.save();
        }
        let message = injection::write(draft, &in_hand)?;
        return draft.check_later(Reason::ErrorInjectingBindResult, message);
    }
    let subject = subject(draft)?;
    shared_id::wait_while_shared(draft, &id)?;
    let target = subject.target_for(draft, &id);
    let is_writable = credentials::check(draft, spec)?.and(secret::writable(draft)?);
    is_writable.or_else(|message| draft.check_later(Reason::ErrorInjectingBindResult, message))?;
    if draft.memory.rotation.is_fetch_due && subject.route.is_binding_retrievable {
        return draft.call(Purpose::Successor(Call::Fetch), &subject, target.fetch());
    }
    if draft.memory.rotation.is_fetch_due {
        withheld(draft);
        return draft.save();
    }
    if *draft.status.successor.async_op_in_progress {
        return poll(draft, &subject);
    }
    let context = subject.context(draft)?;
    let parameters = parameters::gather(draft, &spec.parameters, &spec.parameters_from)?;
    let properties = Properties {
        user_info: draft.object.spec.get("userInfo").unwrap_or_default(),
        ..Properties::default()
    };
    draft.status.successor_properties = parameters.recorded_in(properties).into();
    // The Open Service Broker API takes no predecessor that has expired.
    let plan = plans::offering_in_force(draft, subject.instance);
    let names_predecessor =
        plan.is_some_and(|plan| plan.is_binding_rotatable) && expiry::expired_at(draft).is_none();
    let predecessor = names_predecessor.then(|| draft.current_id());
    let request = target.bind(&context, parameters.if_any(), predecessor.as_deref());
    draft.call(Purpose::Successor(Call::Change), &subject, request)
}

pub fn poll(draft: &mut Draft<'_>, subject: &Subject<'_>) -> Ending {
    let successor = &draft.status.successor;
    let request =
        subject.target_for(draft, &successor.external_id).poll(successor.last_operation.as_deref());
    draft.call(Purpose::Successor(Call::Poll), subject, request)
}

/// Records the broker's answer.
pub fn apply(draft: &mut Draft<'_>, call: Call, answer: &Answer<'_>) {
    let outcome = answer.outcome;
    draft.memory.rotation.is_fetch_due = false;
    if call == Call::Change && outcome.is_unanswered {
        late_create::expect(draft);
    }
    let is_conflict =
        call == Call::Change && outcome.code == Some(409) && outcome.verdict == Verdict::Refused;
    let has_made_it = outcome.verdict == Verdict::Done || outcome.verdict == Verdict::Accepted;
    if !outcome.had_no_effect && !has_made_it {
        draft.memory.rotation.has_had_no_effect = false;
    }
    match (call, outcome.verdict) {
        (Call::Poll, _) if draft.is_deleting() && (has_made_it || draft.is_past_deadline()) => {
            stop_polling(draft)
        }
        (Call::Change | Call::Fetch, Verdict::Done) if outcome.reply.has_credentials() => {
            draft.memory.credentials =
                Some(InHand::of(&draft.status.successor.external_id, outcome));
        }
        (Call::Fetch, Verdict::Done) => withheld(draft),
        (_, Verdict::Done) => draft.memory.rotation.is_fetch_due = true,
        _ if is_conflict => draft.memory.rotation.is_fetch_due = true,
        (_, Verdict::Accepted | Verdict::InProgress) => follow(draft, answer),
        (Call::Poll, _) if !polling::reports_failure(draft, outcome) && !is_unknown(outcome) => {
            fail(
                draft,
                answer.explained(format!("cannot poll the bind: {}", outcome.summary)),
                outcome,
            );
        }
        (Call::Fetch, _) if is_unknown(outcome) => withheld(draft),
        (Call::Fetch, _) => {
            draft.memory.rotation.is_fetch_due = true;
            fail(draft, answer.failed_fetch(), outcome);
        }
        _ => {
            stop_polling(draft);
            fail(draft, answer.failure(), outcome);
        }
    }
}

/// Whether the broker does not know what it was asked about.
fn is_unknown(outcome: &Outcome) -> bool {
    matches!(outcome.code, Some(400 | 404 | 410))
}

fn follow(draft: &mut Draft<'_>, answer: &Answer<'_>) {
    if answer.outcome.verdict == Verdict::Accepted {
        draft.status.successor.async_op_in_progress = OrEmpty(true);
        draft.status.successor.last_operation =
            answer.outcome.reply.operation.clone().map(Into::into);
    }
    let (reason, message) = if polling::polled_for(draft) > OVERDUE {
        (
            Reason::RotationFailed,
            "the broker has been working on the new credentials for over an hour",
        )
    } else {
        (Reason::Rotating, "the broker is working on the new credentials")
    };
    // The broker's words may hold the credentials that it is making, which we do not know yet.
    draft.set_not_ready(reason, message);
    polling::schedule(draft, answer.outcome);
}

fn stop_polling(draft: &mut Draft<'_>) {
    draft.status.successor.async_op_in_progress = OrEmpty(false);
    draft.status.successor.last_operation = None;
    draft.memory.polls = Default::default();
}

fn fail(draft: &mut Draft<'_>, message: String, outcome: &Outcome) {
    draft.set_not_ready(Reason::RotationFailed, message);
    draft.pace.back_off(draft.environment, outcome.retry_after);
}

fn withheld(draft: &mut Draft<'_>) {
    draft.memory.rotation.is_fetch_due = false;
    leave_id(
        draft,
        "the broker says that it has this ID, but does not hand credentials over".into(),
    );
}

/// For an ID under which the broker will never give usable credentials. If a lost answer can be the
/// cause, the next ID is tried, and this one retires with the old credentials. Otherwise the broker would
/// treat the next one alike.
fn leave_id(draft: &mut Draft<'_>, message: String) {
    stop_polling(draft);
    if draft.memory.rotation.has_had_no_effect || draft.status.retiring.len() >= MAX_KEPT {
        draft.set_not_ready(
            Reason::RotationFailed,
            message + "; raise spec.rotateRequests to try another ID",
        );
    } else {
        let id = draft.status.successor.external_id.to_string();
        draft.status.retiring.0.push(late_create::unconfirmed(draft, id.clone()).into());
        choose_id(draft, &id);
    }
    draft.pace.back_off(draft.environment, None);
}
