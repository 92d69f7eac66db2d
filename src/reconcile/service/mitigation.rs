//! Orphan mitigation: cleaning up what a failed provision or bind may have left at the broker.
//!
//! Nobody has asked for this DELETE, so it is sent only for a service that was never used.

use super::{Draft, memory::Purpose, operation::MAY_EXIST, quoting, teardown};
use crate::{
    api::{FAILED, ORPHAN_MITIGATION, Operation, OrEmpty, READY, Reason, Teardown},
    proof::Proof,
    reconcile::pass::Ending,
};

fn proof(draft: &Draft<'_>) -> Option<Proof> {
    Proof::never_used(draft.object, draft.environment.index.creation(draft.key)?)
        .filter(|_| !draft.status.is_confirmed())
}

pub fn is_allowed(draft: &Draft<'_>) -> bool {
    proof(draft).is_some()
}

/// Notes in the status that a clean-up is due.
pub fn start(draft: &mut Draft<'_>, cause: Reason, message: &str) {
    draft.stop_polling();
    draft.status.orphan_mitigation_in_progress = OrEmpty(true);
    let reason = draft.pick(
        Reason::StartingInstanceOrphanMitigation,
        Reason::ServiceBindingNeedsOrphanMitigation,
    );
    draft.set_not_ready(reason, format!("cleaning up at the broker, since {message}"));
    draft.set_condition(ORPHAN_MITIGATION, "True", cause, message);
}

/// The cause of the clean-up, as the end of a message.
fn cause(draft: &mut Draft<'_>) -> String {
    let cause = draft.status.condition(ORPHAN_MITIGATION).map(|cause| cause.message.to_string());
    cause.map(|cause| format!(" ({})", quoting::own_status(draft, &cause))).unwrap_or_default()
}

/// The next step for an object whose status asks for a clean-up, and that is not deleted or polled.
pub fn decide(draft: &mut Draft<'_>) -> Ending {
    if let Some(proof) = proof(draft)
        && let Some(subject) = teardown::subject(draft)?
    {
        return teardown::send(draft, Purpose::Operation, &subject, proof);
    }
    drop_clean_up(draft);
    draft.save()
}

/// The create is then sent again, unless it has failed for good.
fn drop_clean_up(draft: &mut Draft<'_>) {
    let cause = cause(draft);
    draft.end_operation();
    draft.set_teardown(Teardown::Required);
    if draft.status.is_true(READY) {
        return;
    }
    let reason = draft.pick(Operation::Provision, Operation::Bind).reasons().failed;
    draft.set_not_ready(
        reason,
        format!("an earlier request failed, and is not cleaned up, since the service may be in use{cause}"),
    );
    let is_binding = !draft.is_instance();
    let mut conditions = draft.status.conditions.0.iter_mut();
    match conditions.find(|condition| condition.r#type == FAILED && condition.status == "True") {
        Some(failed) => {
            failed.message = [&failed.message, MAY_EXIST].concat().into();
            draft.reconcile_binding();
        }
        // Early releases of the Go controller count such a binding as reconciled.
        None if is_binding => draft.status.reconciled_generation = OrEmpty(0),
        None => {}
    }
}

/// Records that the broker has answered the clean-up with this code, which says that it holds nothing.
pub fn finish(draft: &mut Draft<'_>, code: Option<u16>) {
    // A 404 can be a gateway's. A clean-up that we did not send can be of any age.
    if code != Some(404) && draft.memory.late_create.is_none() && is_allowed(draft) {
        draft.set_teardown(Teardown::Succeeded);
    }
    let first_start = draft.status.operation_start_time;
    let cause = cause(draft);
    teardown::clear_service(draft);
    let message = format!("whatever the failed request left at the broker has been deleted{cause}");
    draft.set_not_ready(Reason::OrphanMitigationSuccessful, message);
    if draft.is_deleting() || draft.status.is_true(FAILED) {
        draft.reconcile_binding();
        draft.pace.reset();
    } else {
        draft.pace.first_start = first_start;
        draft.pace.back_off(draft.environment, None);
    }
}
