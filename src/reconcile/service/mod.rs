//! What to do next about an instance or a binding. The first case that applies decides.

mod answer;
mod binding;
mod bound;
mod bound_instance;
mod comparison;
mod conflict;
mod credentials;
mod expiry;
mod following;
mod injection;
mod instance;
pub mod late_create;
mod maintenance;
mod memory;
mod mitigation;
mod operation;
mod outcomes;
mod parameters;
mod pause;
mod plans;
mod polling;
mod quiet;
mod quoting;
mod retirement;
mod rotation;
mod route;
mod secret;
mod shared_id;
pub mod subject;
mod successor;
mod teardown;
mod template;
mod update;

pub use self::memory::Memory;
use super::pass::{self, Ending, Flow, Step, Wait, end};
use crate::{
    api::{FAILED, Key, RETRY_ANNOTATION, Reason, Status, Teardown},
    syntax::digest,
};

type Draft<'a> = pass::Draft<'a, Memory>;

pub fn decide(draft: &mut Draft<'_>) -> Ending {
    if draft.is_deleting() && !draft.object.has_finalizer() {
        return end(Step::Wait(Wait::Rest));
    }
    teardown::abandon_if_asked(draft)?;
    if draft.object.status.try_view::<Status>().is_none() {
        draft.report(Reason::ErrorReconciling, "its status has a field of the wrong type");
        return end(Step::Wait(Wait::Change));
    }
    late_create::inherit(draft);
    if let Some((outcome, attempt)) = draft.take_answer()?.zip(draft.memory.attempt) {
        outcomes::apply(draft, attempt, &outcome)?;
        return draft.save();
    }
    complete_old_status(draft);
    maintenance::forget_old_wish(draft);
    draft.save_first()?;
    if !draft.is_instance() && !draft.is_deleting() {
        if draft.status.is_bound() {
            return bound::decide(draft);
        }
        binding::take_up_after_failure(draft)?;
    }
    quiet::wait_for_instance(draft)?;
    if needs_the_broker(draft) {
        check_pause(draft)?;
    }
    draft.pace.note_circumstances(circumstances(draft));
    draft.keep_pace()?;

    if draft.status.is_polling() {
        polling::poll(draft)
    } else if draft.is_deleting() {
        teardown::decide(draft)
    } else if draft.status.is_mitigating() {
        mitigation::decide(draft)
    } else if draft.is_instance() {
        instance::decide(draft)
    } else {
        binding::decide(draft)
    }
}

/// Supplies what the Go controller, or an early release of it, may have left out.
fn complete_old_status(draft: &mut Draft<'_>) {
    let is_instance = draft.is_instance();
    let status = &mut draft.status;
    if is_instance && *status.observed_generation == 0 && *status.reconciled_generation > 0 {
        let has_failed = status.is_true(FAILED);
        status.observed_generation = status.reconciled_generation;
        status.set_provisioned(!has_failed);
        if !has_failed && status.deprovision_status.is_empty() {
            draft.set_teardown(Teardown::Required);
        }
    }
    if draft.status.operation().is_none() && draft.status.is_polling() {
        draft.stop_polling();
    }
}

/// Whether the work that is due leads to a call.
fn needs_the_broker(draft: &Draft<'_>) -> bool {
    if draft.is_deleting() {
        return !teardown::needs_no_call(draft);
    }
    !draft.status.is_settled(draft.key.kind.concept, draft.generation())
        && draft.memory.credentials.is_none()
}

/// A pause holds all that leads up to a call, such as the deletion of a binding's Secret.
fn check_pause(draft: &mut Draft<'_>) -> Flow<()> {
    let broker = route::broker_of(draft);
    // A failure of an earlier generation would be shown in place of the pause.
    if draft.status.operation().is_none() && pause::cause(draft, broker.as_deref())?.is_some() {
        instance::take_up_generation(draft);
    }
    pause::check(draft, broker.as_deref())?;
    draft.save_first()
}

/// A hash of what can make a failed call worth another try at once: the broker has come back, a
/// binding's instance has been upgraded, or somebody asks for it.
fn circumstances(draft: &Draft<'_>) -> u64 {
    let index = draft.environment.index;
    let recoveries = route::broker_of(draft).map(|broker| index.recoveries(&broker.key));
    let instance = (!draft.is_instance()).then(|| index.instance(&Key::instance_of(draft.object)));
    let version = instance.flatten().map(|instance| &instance.version);
    digest((recoveries.unwrap_or_default(), version, draft.object.annotation(RETRY_ANNOTATION)))
}
