//! Deprovisioning, unbinding and orphan mitigation: every DELETE that a broker gets.
//!
//! A DELETE destroys a service. In doubt none is sent, and a condition says why.

use std::time::Duration;

use super::{
    Reason, Step, Wait, binding,
    draft::Draft,
    instance,
    memory::Purpose,
    operation::Operation,
    records::Service,
    route::{self, Subject},
    status::{FAILED, ORPHAN_MITIGATION, Status, Teardown},
    step::Flow,
};
use crate::{
    api::{ADOPT_ANNOTATION, ON_DELETE_ANNOTATION, PROTECTION_LABEL, StoredObject, wire::Object},
    syntax::path::Quoted,
};

/// Parameters past this size are not copied into a deprovision's record. A third copy could make
/// the object too large to be stored, and so impossible to delete.
const LARGE_PARAMETERS: usize = 64 << 10;

/// How often to repeat an event that asks for a decision. Kubernetes keeps events for an hour.
const REMINDER: Duration = Duration::from_secs(30 * 60);

/// The value of the annotation `on-delete`.
#[derive(Clone, Copy, PartialEq)]
enum OnDelete<'a> {
    Unset,
    Abandon,
    Retry,
    Unknown(&'a str),
}

fn on_delete<'a>(draft: &Draft<'a>) -> OnDelete<'a> {
    match draft.annotation(ON_DELETE_ANNOTATION) {
        None | Some("") => OnDelete::Unset,
        Some("abandon") => OnDelete::Abandon,
        Some("retry") => OnDelete::Retry,
        Some(other) => OnDelete::Unknown(other),
    }
}

/// Whether a failure must not be cleaned up: the service was there before its object, or is
/// protected from any DELETE.
pub fn forbids_clean_up(draft: &Draft<'_>) -> bool {
    draft.annotation(ADOPT_ANNOTATION) == Some("true") || draft.object.is_protected()
}

/// Breaks off while a deleted object has the protection label. The webhook denies such a deletion,
/// but that of a CRD does not ask it.
pub fn check_protection(draft: &mut Draft<'_>) -> Flow<()> {
    if !draft.is_deleting() || !draft.object.is_protected() {
        return Ok(());
    }
    let message =
        format!("it is protected from deletion; to go on, remove its label {PROTECTION_LABEL}");
    Err(draft.await_change(Reason::DeletionPrevented, message))
}

pub fn is_abandoned(draft: &Draft<'_>) -> bool {
    draft.is_deleting() && on_delete(draft) == OnDelete::Abandon
}

/// Lets a deleted object go with no call, if its annotation asks for that.
pub fn abandon_if_asked(draft: &mut Draft<'_>) -> Flow<()> {
    if is_abandoned(draft) {
        let id = draft.object.external_id();
        let message = format!("the broker is not told of the deletion, and keeps {}", Quoted(&id));
        draft.report(Reason::Abandoned, message);
        return Err(Step::RemoveFinalizer);
    }
    Ok(())
}

/// The next step for an object that is deleted or needs mitigation, and is not being polled.
pub fn decide(draft: &mut Draft<'_>) -> Flow<Step> {
    check_protection(draft)?;
    draft.memory.credentials = None;
    if draft.memory.has_raised_teardown || !draft.status.teardown().may_exist() {
        binding::delete_secret(draft)?;
        return Ok(finish_without_call(draft));
    }
    if !draft.is_deleting() && forbids_clean_up(draft) {
        draft.end();
        return Ok(draft.save());
    }
    check_permission(draft)?;
    if draft.is_instance() && draft.is_deleting() {
        instance::take_up_generation(draft);
        wait_for_bindings(draft)?;
    }
    binding::delete_secret(draft)?;
    if is_shared(draft)? {
        let message = format!(
            "another {} has the same externalID, so the broker is not told",
            draft.key.kind
        );
        draft.report(Reason::DuplicateExternalID, message);
        return Ok(finish_without_call(draft));
    }
    let subject = if draft.is_instance() {
        // A change of plan after a failed provision has cleared the only trace of a plan.
        if route::recorded_properties(draft).is_none() {
            instance::resolve(draft, &draft.object.spec.view())?;
        }
        Subject::of_own_instance(draft)?
    } else {
        let Some(instance) = instance_at_broker(draft)? else {
            let message = "its instance is gone or not provisioned, so the broker is not told";
            draft.report(Reason::ReferencesNonexistentInstance, message);
            return Ok(finish_without_call(draft));
        };
        if instance.status.view::<Status>().is_polling() {
            let message = "waiting until the instance's operation has ended";
            return Ok(draft.await_change(Reason::ErrorAsyncOperationInProgress, message));
        }
        Subject::of_binding(draft, instance)?
    };
    let login = route::login(draft, &subject.route.broker)?;
    if draft.is_deleting() {
        start(draft);
    }
    let request = subject.target(draft).delete();
    draft.call(Purpose::Operation, &subject.route.broker, login, request)
}

/// Breaks off unless somebody has really asked for this deletion.
fn check_permission(draft: &mut Draft<'_>) -> Flow<()> {
    let policy = on_delete(draft);
    if draft.status.teardown() == Teardown::Failed {
        if policy != OnDelete::Retry {
            return Err(report_give_up(draft));
        }
        draft.set_teardown(Teardown::Required);
        if draft.is_deleting() {
            draft.end();
            draft.status.remove_condition(FAILED);
        }
        return Err(draft.save());
    }
    if let (OnDelete::Unknown(value), true) = (policy, draft.is_deleting()) {
        let message = format!(
            "the annotation {ON_DELETE_ANNOTATION} is {}; make it abandon, or remove it to have \
             the broker delete the service",
            Quoted(value)
        );
        return Err(draft.await_change(Reason::InvalidOnDelete, message));
    }
    check_catalog_stays(draft)
}

/// Breaks off while a CRD is being deleted. Its objects are then deleted though nobody has asked.
pub fn check_catalog_stays(draft: &mut Draft<'_>) -> Flow<()> {
    if draft.facts.is_catalog_being_removed()? {
        let message = format!(
            "one of the catalog's CRDs is being deleted, which deletes its objects, so the broker \
             is not told; to let this object go, annotate it with {ON_DELETE_ANNOTATION}=abandon"
        );
        return Err(draft.await_check(Reason::CatalogBeingRemoved, message));
    }
    Ok(())
}

/// The Go controller gave up, perhaps years ago, and the service may have been in use since.
fn report_give_up(draft: &mut Draft<'_>) -> Step {
    if draft.memory.next_report <= draft.environment.uptime {
        draft.memory.next_report = draft.environment.uptime + REMINDER;
        let message = format!(
            "an earlier controller gave up deleting this at the broker; annotate it with \
             {ON_DELETE_ANNOTATION}=retry to try again, or =abandon to leave it there"
        );
        draft.report(Reason::TeardownGivenUp, message);
    }
    Step::Wait(Wait::Change)
}

fn wait_for_bindings(draft: &mut Draft<'_>) -> Flow<()> {
    let cascades = draft.environment.settings.cascading_deletion;
    // The cache may say that there are some, but only a live list that there are none.
    let mut count = draft.environment.index.bindings_of(draft.key).count();
    if count == 0 || cascades {
        count = draft.facts.bindings()?.len();
    }
    if count == 0 {
        return Ok(());
    }
    if !cascades {
        let message =
            format!("the instance is deprovisioned once its bindings are deleted; it has {count}");
        return Err(draft.await_change(Reason::DeprovisionBlockedByExistingCredentials, message));
    }
    let waiting =
        draft.await_change(Reason::ServiceBindingsDeletion, "deleting the instance's bindings");
    let remaining = draft
        .facts
        .bindings()?
        .iter()
        .filter(|(_, binding)| !binding.service.is_deleting && !binding.is_protected);
    let remaining: Vec<_> =
        remaining.map(|(key, binding)| (key.clone(), binding.service.uid.to_string())).collect();
    Err(match waiting {
        Step::Wait(_) if !remaining.is_empty() => Step::DeleteBindings(remaining),
        step => step,
    })
}

/// The other objects of the kind that have this one's ID and may stand for a service.
pub fn other_holders(draft: &Draft<'_>) -> Flow<Vec<Service>> {
    let id = draft.object.external_id();
    let mut holders = Vec::new();
    for other in
        draft.environment.index.holders(draft.key.kind, &id).filter(|other| *other != draft.key)
    {
        let live =
            draft.facts.object(other)?.filter(|live| !live.is_deleting() || live.has_finalizer());
        holders.extend(live.map(|live| Service::of(other.kind, live)));
    }
    holders.retain(|holder| holder.may_exist && *holder.external_id == *id);
    Ok(holders)
}

/// Whether a DELETE would destroy what another object stands for.
fn is_shared(draft: &Draft<'_>) -> Flow<bool> {
    Ok(other_holders(draft)?.iter().any(|holder| !holder.is_deleting))
}

/// A binding's instance, if the broker can hold a binding of it.
pub fn instance_at_broker<'a>(draft: &Draft<'a>) -> Flow<Option<&'a StoredObject>> {
    Ok(draft.facts.object(&binding::instance_key(draft))?.filter(|instance| {
        let status: Status = instance.status.view();
        status.is_provisioned() || status.external_properties.is_set()
    }))
}

/// Whether to ask the broker to cut a provision short. It is asked once.
pub fn may_delete_early(draft: &Draft<'_>) -> Flow<bool> {
    Ok(draft.is_deleting()
        && draft.operation_at_broker() == Some(Operation::Provision)
        && !draft.object.is_protected()
        && !draft.memory.has_tried_early_deletion
        && draft.status.teardown() == Teardown::Required
        && !matches!(on_delete(draft), OnDelete::Unknown(_))
        && draft.environment.index.bindings_of(draft.key).next().is_none()
        && draft.facts.bindings()?.is_empty()
        && !draft.facts.is_catalog_being_removed()?
        && !is_shared(draft)?)
}

fn start(draft: &mut Draft<'_>) {
    let mut properties = Object::default();
    if let Some(mut recorded) = route::recorded_properties(draft).filter(|_| draft.is_instance()) {
        if recorded.parameters.get().is_some_and(|json| json.get().len() > LARGE_PARAMETERS) {
            recorded.parameters.0 = None;
            recorded.parameter_checksum = "".into();
        }
        properties = recorded.into();
    }
    draft.stop_mitigating();
    draft.start(draft.pick(Operation::Deprovision, Operation::Unbind), properties);
}

/// Goes on as if the broker had confirmed the deletion.
fn finish_without_call(draft: &mut Draft<'_>) -> Step {
    if draft.is_deleting() {
        return Step::RemoveFinalizer;
    }
    finish(draft);
    draft.save()
}

/// Records that the broker no longer holds the instance or binding.
pub fn finish(draft: &mut Draft<'_>) {
    let was_mitigating = draft.status.is_mitigating();
    let first_start = draft.status.operation_start_time;
    let cause =
        draft.status.condition(ORPHAN_MITIGATION).map(|cause| format!(" ({})", &*cause.message));
    draft.end();
    draft.status.external_properties = Object::default();
    draft.set_teardown(Teardown::Succeeded);
    if draft.is_instance() {
        draft.status.provision_status = "NotProvisioned".into();
    }
    if was_mitigating {
        let message = format!(
            "whatever the failed request left at the broker has been deleted{}",
            cause.unwrap_or_default()
        );
        draft.set_not_ready(Reason::OrphanMitigationSuccessful, message);
    } else {
        let operation = draft.pick(Operation::Deprovision, Operation::Unbind);
        draft
            .set_not_ready(operation.reasons().done, format!("the {} succeeded", operation.word()));
    }
    if draft.is_deleting() || draft.status.is_true(FAILED) {
        draft.reconcile_binding();
        draft.memory.pace.reset();
    } else {
        draft.memory.first_start = first_start;
        draft.memory.pace.back_off(draft.environment, None);
    }
}
