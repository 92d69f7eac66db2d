//! What to do next about an instance or a binding. The first case that applies decides.

use super::{
    Reason, Step, Wait, binding,
    draft::Draft,
    instance,
    memory::Purpose,
    operation::Operation,
    outcomes, route,
    route::Subject,
    status::{FAILED, ORPHAN_MITIGATION, Status, Teardown},
    step::Flow,
    teardown,
};
use crate::api::{instance::Properties, wire::OrEmpty};

pub fn decide(draft: &mut Draft<'_>) -> Flow<Step> {
    if draft.is_deleting() && !draft.object.has_finalizer() {
        return Ok(Step::Wait(Wait::Rest));
    }
    teardown::abandon_if_asked(draft)?;
    if draft.object.status.try_view::<Status>().is_none() {
        draft.report(Reason::ErrorReconciling, "its status has a field of the wrong type");
        return Ok(Step::Wait(Wait::Change));
    }
    if let Some((attempt, outcome)) = draft.take_answer() {
        outcomes::apply(draft, attempt, &outcome)?;
        return Ok(draft.save());
    }
    complete_old_status(draft);
    draft.save_first()?;
    draft.keep_pace()?;

    if draft.status.is_polling() {
        poll(draft)
    } else if draft.is_deleting() || draft.status.is_mitigating() {
        teardown::decide(draft)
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
        status.provision_status = if has_failed { "NotProvisioned" } else { "Provisioned" }.into();
        if !has_failed && status.deprovision_status.is_empty() {
            draft.set_teardown(Teardown::Required);
        }
    }
    if draft.status.is_mitigating() && draft.status.teardown() != Teardown::Failed {
        complete_mitigation(draft);
    }
    if draft.status.operation().is_none() && draft.status.is_polling() {
        draft.stop_polling();
    }
}

fn complete_mitigation(draft: &mut Draft<'_>) {
    let is_reconciled = *draft.status.reconciled_generation >= draft.generation();
    // Only a provision that is in doubt may be cleaned up.
    if draft.is_instance() && (draft.status.is_provisioned() || is_reconciled) {
        return draft.end();
    }
    if draft.status.operation().is_none() {
        let properties = if draft.is_instance() {
            route::recorded_properties(draft)
        } else {
            Some(Properties::default())
        };
        let Some(properties) = properties else { return };
        draft.status.in_progress_properties = properties.into();
        draft.status.current_operation =
            draft.pick(Operation::Provision, Operation::Bind).name().into();
        if is_reconciled {
            draft.status.reconciled_generation = OrEmpty(draft.generation() - 1);
        }
    }
    draft.status.operation_start_time = draft.status.operation_start_time.or(Some(draft.now()));
    if draft.is_instance()
        && draft.status.condition(ORPHAN_MITIGATION).is_none()
        && !draft.status.is_polling()
    {
        outcomes::start_mitigation(
            draft,
            Reason::ProvisionCallFailed,
            "an earlier provision failed",
        );
    }
}

fn poll(draft: &mut Draft<'_>) -> Flow<Step> {
    if draft.memory.is_bound {
        return binding::finish_polled_bind(draft);
    }
    let subject = if draft.is_instance() {
        Subject::of_own_instance(draft)?
    } else {
        match teardown::instance_at_broker(draft)? {
            Some(instance) => Subject::of_binding(draft, instance)?,
            None => {
                draft.stop_polling();
                return Ok(draft.save());
            }
        }
    };
    let login = route::login(draft, &subject.route.broker)?;
    if teardown::may_delete_early(draft)? {
        draft.memory.has_tried_early_deletion = true;
        let request = subject.target(draft).delete();
        return draft.call(Purpose::EarlyDeletion, &subject.route.broker, login, request);
    }
    let request = subject.target(draft).poll(draft.status.last_operation.as_deref());
    draft.call(Purpose::Poll, &subject.route.broker, login, request)
}
