//! Deprovisioning and unbinding a deleted object. [`crate::proof`] says when the broker is told.

use std::time::Duration;

use super::{
    Draft, bound_instance, instance, late_create, maintenance, memory::Purpose, plans, quiet,
    retirement, rotation, route, secret, shared_id, subject::Subject,
};
use crate::{
    api::{FAILED, ON_DELETE_ANNOTATION, Object, Operation, Reason, Status, Teardown},
    proof::{CrdHistory, Evidence, Hold, OnDelete, Proof},
    reconcile::pass::{Ending, Flow, Step, Wait, end, holds},
    syntax::Quoted,
};

/// Parameters past this size are not copied into a deprovision's record. A third copy could make
/// the object too large to be stored, and so impossible to delete.
const LARGE_PARAMETERS: usize = 64 << 10;

/// How often to repeat an event that asks for a decision. Kubernetes keeps events for an hour.
const REMINDER: Duration = Duration::from_secs(30 * 60);

/// What is known about the deletion of what the broker holds under one ID.
struct Case<'c, 'a> {
    draft: &'c Draft<'a>,
    id: &'c str,
}

impl Evidence for Case<'_, '_> {
    type Unknown = Step;

    fn is_given_up(&self) -> bool {
        self.draft.status.teardown() == Teardown::Failed
    }

    fn crd_history(&self) -> Flow<CrdHistory> {
        self.draft.facts.crd_history()
    }

    fn count_bindings(&self) -> Flow<usize> {
        let draft = self.draft;
        // The cache may say that there are some, but only a live list that there are none.
        match draft.environment.index.bindings_of(draft.key).count() {
            0 if draft.is_instance() => Ok(draft.facts.bindings()?.len()),
            cached => Ok(cached),
        }
    }

    fn is_id_shared(&self) -> Flow<bool> {
        shared_id::is_shared(self.draft, self.id)
    }
}

pub fn proof_for<'a>(draft: &Draft<'a>, id: &str) -> Flow<Result<Proof, Hold<'a>>> {
    Proof::asked_for(draft.object, &Case { draft, id })
}

/// Lets a deleted object go with no call, if its annotation asks for that.
pub fn abandon_if_asked(draft: &mut Draft<'_>) -> Flow<()> {
    if holds::is_abandoned(draft.object) {
        return end(Step::RemoveFinalizer);
    }
    Ok(())
}

/// Whether the broker has certainly made nothing, or has confirmed the deletion.
pub fn needs_no_call(draft: &Draft<'_>) -> bool {
    (draft.memory.has_raised_teardown || !draft.status.teardown().may_exist())
        && draft.status.other_credentials().next().is_none()
}

/// The next step for an object that is deleted, and is not being polled.
pub fn decide(draft: &mut Draft<'_>) -> Ending {
    if needs_no_call(draft) {
        holds::check_protection(draft)?;
        // An object that goes while this is required counts as abandoned.
        if draft.status.teardown().may_exist() {
            draft.set_teardown(Teardown::NotRequired);
            return draft.save();
        }
        return finish_without_call(draft);
    }
    if draft.status.teardown() == Teardown::Failed && OnDelete::of(draft.object) == OnDelete::Retry
    {
        draft.set_teardown(Teardown::Required);
        draft.end_operation();
        draft.status.remove_condition(FAILED);
        return draft.save();
    }
    if maintenance::is_due_before_deletion(draft) {
        instance::take_up_generation(draft);
        return maintenance::upgrade(draft);
    }
    if !draft.is_instance() {
        rotation::catch_up(draft)?;
        retirement::before_deletion(draft)?;
    }
    let proof = match proof_for(draft, &draft.current_id())? {
        Ok(proof) => proof,
        Err(Hold::SharedId) => {
            shared_id::hand_over(draft)?;
            return finish_without_call(draft);
        }
        Err(hold) => return wait(draft, hold),
    };
    instance::take_up_generation(draft);
    secret::delete(draft)?;
    let Some(subject) = subject(draft)? else {
        let message = "its instance is gone or not provisioned, so the broker is not told";
        draft.report(Reason::ReferencesNonexistentInstance, message);
        return end(Step::RemoveFinalizer);
    };
    send(draft, Purpose::Operation, &subject, proof)
}

/// Says why a deletion waits.
pub fn wait(draft: &mut Draft<'_>, hold: Hold<'_>) -> Ending {
    match hold {
        Hold::NotAsked | Hold::SharedId => end(Step::Wait(Wait::Change)),
        Hold::Protected => holds::wait_while_protected(draft),
        Hold::CrdRemoval => holds::wait_after_crd_removal(draft),
        Hold::GivenUp => report_give_up(draft),
        Hold::UnknownOnDelete(value) => {
            let message = format!(
                "the annotation {ON_DELETE_ANNOTATION} is {}; make it abandon, or remove it to have \
                 the broker delete the service",
                Quoted(value)
            );
            draft.wait_for_change(Reason::InvalidOnDelete, message)
        }
        Hold::Bindings(count) => {
            quiet::wait_for_bindings(draft)?;
            instance::take_up_generation(draft);
            wait_for_bindings(draft, count)
        }
    }
}

/// The Go controller gave up, perhaps years ago, and the service may have been in use since.
fn report_give_up(draft: &mut Draft<'_>) -> Ending {
    if draft.memory.next_report <= draft.environment.uptime {
        draft.memory.next_report = draft.environment.uptime + REMINDER;
        let message = format!(
            "an earlier controller gave up deleting this at the broker; annotate it with \
             {ON_DELETE_ANNOTATION}=retry to try again, or =abandon to leave it there"
        );
        draft.report(Reason::TeardownGivenUp, message);
    }
    end(Step::Wait(Wait::Change))
}

fn wait_for_bindings(draft: &mut Draft<'_>, count: usize) -> Ending {
    if !draft.environment.settings.cascading_deletion {
        let message =
            format!("the instance is deprovisioned once its bindings are deleted; it has {count}");
        return draft.wait_for_change(Reason::DeprovisionBlockedByExistingCredentials, message);
    }
    let remaining = draft.facts.bindings()?.iter().filter(|(_, binding)| {
        !binding.common.is_deleting
            && !binding.common.is_protected
            && !binding.common.is_being_restored
    });
    let remaining: Vec<_> =
        remaining.map(|(key, binding)| (key.clone(), binding.common.uid.to_string())).collect();
    draft.set_not_ready(Reason::ServiceBindingsDeletion, "deleting the instance's bindings");
    draft.save_first()?;
    end(if remaining.is_empty() {
        Step::Wait(Wait::Change)
    } else {
        Step::DeleteBindings(remaining)
    })
}

/// What the DELETE is about. `None` for a binding whose instance the broker does not hold.
pub fn subject<'a>(draft: &mut Draft<'a>) -> Flow<Option<Subject<'a>>> {
    if draft.is_instance() {
        // A change of plan after a failed provision has cleared the only trace of a plan.
        if plans::recorded_properties(draft).is_none() {
            instance::resolve(draft, &draft.object.spec.view())?;
        }
        return Subject::of_own_instance(draft).map(Some);
    }
    let Some(instance) = bound_instance::at_broker(draft)? else { return Ok(None) };
    if instance.status.view::<Status>().is_broker_busy() {
        let message = "waiting until the instance's operation has ended";
        return draft.wait_for_change(Reason::ErrorAsyncOperationInProgress, message);
    }
    Subject::of_binding(draft, instance).map(Some)
}

/// The proof for asking the broker to cut a provision short, if that is due. It is asked once.
pub fn early_deletion(draft: &Draft<'_>) -> Flow<Option<Proof>> {
    if draft.operation_at_broker() != Some(Operation::Provision)
        || draft.memory.has_tried_early_deletion
    {
        return Ok(None);
    }
    Ok(proof_for(draft, &draft.current_id())?.ok())
}

/// Sends a DELETE.
pub fn send(
    draft: &mut Draft<'_>,
    purpose: Purpose,
    subject: &Subject<'_>,
    proof: Proof,
) -> Ending {
    if draft.is_deleting() && purpose == Purpose::Operation {
        start(draft, subject)?;
    }
    let request = subject.target(draft).delete(proof);
    let login = draft.prepare_call(purpose, subject)?;
    draft.memory.has_tried_early_deletion |= purpose == Purpose::EarlyDeletion;
    if draft.is_deleting()
        && late_create::time_left(&draft.memory, draft.environment.uptime).is_none()
    {
        draft.memory.late_create = None;
    }
    draft.send(&subject.route.broker, login, request)
}

/// Records the deprovision or the unbind.
pub fn start(draft: &mut Draft<'_>, subject: &Subject<'_>) -> Flow<()> {
    // No operation is recorded that cannot be sent.
    route::login(draft, &subject.route.broker)?;
    let mut properties = Object::default();
    if let Some(mut recorded) = plans::recorded_properties(draft).filter(|_| draft.is_instance()) {
        if recorded.parameters.get().is_some_and(|json| json.get().len() > LARGE_PARAMETERS) {
            recorded.parameters.0 = None;
            recorded.parameter_checksum = "".into();
        }
        properties = recorded.into();
    }
    draft.start(draft.pick(Operation::Deprovision, Operation::Unbind), properties);
    Ok(())
}

fn finish_without_call(draft: &mut Draft<'_>) -> Ending {
    secret::delete(draft)?;
    end(Step::RemoveFinalizer)
}

/// Warns that a service which the broker had made was gone before its DELETE.
pub fn report_gone(draft: &mut Draft<'_>) {
    if draft.status.is_confirmed() && !draft.status.has_reason(Reason::ConfirmingDeletion) {
        let message = format!(
            "the broker answered 410: it had made {}, and no longer knows it. If the broker's URL or \
             data has changed, check that nothing is left behind",
            Quoted(&draft.object.external_id())
        );
        draft.report(Reason::GoneAtBroker, message);
    }
}

/// Records that the broker has answered a deletion's DELETE with a success.
pub fn finish(draft: &mut Draft<'_>) {
    let operation = draft.pick(Operation::Deprovision, Operation::Unbind);
    draft.pace.reset();
    if let Some(until) = draft.memory.late_create {
        draft.stop_polling();
        draft.pace.not_before = until;
        let message = format!(
            "an earlier request had no answer and may still reach the broker, so the {} is repeated \
             once the request timeout has passed",
            operation.word()
        );
        return draft.set_not_ready(Reason::ConfirmingDeletion, message);
    }
    clear_service(draft);
    draft.set_teardown(Teardown::Succeeded);
    draft.set_not_ready(operation.reasons().done, format!("the {} succeeded", operation.word()));
}

/// Ends the operation, and clears what the broker had confirmed.
pub fn clear_service(draft: &mut Draft<'_>) {
    draft.end_operation();
    draft.status.external_properties = Object::default();
    draft.status.binding = Object::default();
    if draft.is_instance() {
        draft.status.set_provisioned(false);
    }
}
