//! Replacing a bound binding's credentials.
//!
//! 1. The successor's ID is stored in the status.
//! 2. [`super::successor`] binds it, and writes its credentials to the Secret with its ID.
//! 3. The status follows the Secret, and `spec.externalID` follows the status.
//! 4. After the overlap, [`super::retirement`] unbinds the old ID.
//!
//! Each step is taken from what is stored, so a restart goes on from any of them.

use super::{
    Draft, bound, circumstances, injection, instance, late_create, retirement, secret, successor,
};
use crate::{
    api::{
        BindingSpec, Int, OrEmpty, OtherCredentials, READY, ROTATED, Reason, Syntax, binding_id,
    },
    reconcile::{
        cache::Secret,
        pass::{Ending, Flow, Step, Wait, end},
    },
    syntax::Quoted,
};

/// How many of the IDs that an object has missed are unbound. Earlier ones have retired long since.
const MAX_MISSED: usize = 10;

/// Does work that has the rotation's pauses, and reports to its condition.
pub fn apart<'a, T>(draft: &mut Draft<'a>, work: impl FnOnce(&mut Draft<'a>) -> T) -> T {
    std::mem::swap(&mut draft.pace, &mut draft.memory.rotation.pace);
    draft.reports_to = ROTATED;
    let result = work(draft);
    draft.reports_to = READY;
    std::mem::swap(&mut draft.pace, &mut draft.memory.rotation.pace);
    result
}

pub fn is_requested(draft: &Draft<'_>) -> bool {
    let requests: Int = draft.object.spec.get("rotateRequests").unwrap_or_default();
    *requests > *draft.status.reconciled_rotate_requests
}

pub fn decide(draft: &mut Draft<'_>, spec: &BindingSpec<'_>) -> Ending {
    draft.pace.note_circumstances(circumstances(draft));
    let rotates_at = draft.status.credentials.rotates_at;
    let is_due =
        is_requested(draft) || rotates_at.is_some_and(|time| time.0 <= draft.environment.now);
    // Old credentials that will not go must not keep new ones from coming.
    let is_stuck = draft.status.reason_of(ROTATED) == Some(Reason::RetirementFailed);
    if is_due && is_stuck && !draft.status.successor.is_set() {
        return successor::begin(draft, spec);
    }
    draft.keep_pace()?;
    update_spec(draft)?;
    if draft.status.successor.is_set() {
        return successor::decide(draft, spec);
    }
    if let Some(retires_at) = draft.status.retiring.first().and_then(|old| old.retires_at) {
        if retires_at.seconds() >= draft.now().seconds() {
            if is_due {
                let message = format!(
                    "the next rotation waits until the old credentials retire at {}; a shorter \
                     spec.rotation.overlap brings that forward",
                    retires_at.0.to_text()
                );
                draft.set_not_ready(Reason::RotationQueued, message);
                draft.save_first()?;
            }
            return end(Step::Wait(draft.timer(retires_at.seconds() + 1)));
        }
        let message = retirement::after_overlap(draft)?;
        if !is_due {
            return draft.check_later(Reason::RetirementFailed, message);
        }
    }
    if is_due {
        return successor::begin(draft, spec);
    }
    // What held up a rotation that is no longer wanted.
    if draft.status.is_false(ROTATED) && draft.status.retiring.is_empty() {
        draft.status.remove_condition(ROTATED);
        return draft.save();
    }
    // A restore can leave old credentials with nothing said of them.
    if !draft.status.is_false(ROTATED) && draft.status.retiring.iter().any(|old| *old.confirmed) {
        report(draft, false);
        return draft.save();
    }
    end(Step::Wait(Wait::Rest))
}

/// Breaks off until `spec.externalID` names the credentials in the Secret.
///
/// The webhook sets it on any write. If we did, we would become the field's manager, and a server-side
/// apply of a manifest that names the first ID would conflict.
fn update_spec(draft: &mut Draft<'_>) -> Flow<()> {
    if draft.object.external_id() == &*draft.current_id() {
        return Ok(());
    }
    instance::write_spec(draft, draft.object.spec.clone())
}

/// Breaks off if the Secret holds later credentials than the status says. That is so right after a
/// successor is written, and for an object that has come back from the past.
pub fn catch_up(draft: &mut Draft<'_>) -> Flow<()> {
    let Some(secret) = secret::own(draft)? else { return Ok(()) };
    let Some(id) = secret.binding_id().filter(|id| binding_id::follows(id, &draft.current_id()))
    else {
        return Ok(());
    };
    let is_bound = draft.status.is_bound() && !draft.is_deleting();
    move_on(draft, id, secret);
    if is_bound {
        report(draft, secret.record().repeated);
        injection::announce(draft);
        bound::take_up(draft, &draft.object.spec.view());
    }
    draft.save()
}

fn move_on(draft: &mut Draft<'_>, id: &str, secret: &Secret) {
    let old_id = draft.current_id();
    let between: Vec<_> = binding_id::successors(&old_id).take_while(|one| one != id).collect();
    let successor = std::mem::take(&mut draft.status.successor);
    let missed = between
        .iter()
        .rev()
        .take(MAX_MISSED)
        .map(|id| &**id)
        .chain(successor.get().map(|one| &*one.external_id));
    let mut retiring = vec![OtherCredentials {
        confirmed: OrEmpty(draft.status.is_confirmed()),
        late_bind_until: draft.status.credentials.late_bind_until,
        ..OtherCredentials::new(old_id)
    }];
    retiring.extend(missed.map(|id| late_create::unconfirmed(draft, id.into())));
    let status = &mut draft.status;
    status.retire(retiring, id);
    let sent = std::mem::take(&mut status.successor_properties);
    if sent.is_set() {
        status.external_properties = sent;
    }
    injection::record(draft, id.into(), secret.record());
    draft.status.credentials.rotations.0 += 1;
    draft.memory.credentials = None;
    draft.memory.rotation = Default::default();
    draft.pace.reset();
}

/// Says what the last rotation has come to.
pub fn report(draft: &mut Draft<'_>, is_repeated: bool) {
    let id = draft.current_id();
    let kept = "nothing is unbound until a later rotation gives other credentials, or the binding is deleted";
    if *draft.status.credentials.distinct {
        let message = format!("the credentials of {} are in {}", Quoted(&id), secret::named(draft));
        draft.set_condition(ROTATED, "True", Reason::CredentialsRotated, message);
    } else if !is_repeated {
        let message = format!(
            "the old credentials were not in the Secret, so it is unknown whether the new ones differ; {kept}"
        );
        draft.set_condition(ROTATED, "False", Reason::OldCredentialsKept, message);
    } else {
        let message = format!(
            "this broker cannot rotate: it has handed out the same credentials again; {kept}"
        );
        draft.set_condition(ROTATED, "False", Reason::BrokerCannotRotate, message);
    }
}
