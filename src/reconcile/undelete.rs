//! Taking back a deletion that must not reach the broker.

use kube::ResourceExt;

use crate::{
    api::{
        Concept, FAILED, FINALIZER, ON_DELETE_ANNOTATION, Operation, OrEmpty, READY, Reason,
        Status, StoredObject, Teardown,
    },
    proof::OnDelete,
};

/// The finalizers that a deletion adds for the garbage collector.
pub const COLLECTOR_FINALIZERS: [&str; 2] = ["orphan", "foregroundDeletion"];

/// Whether the broker may have been asked to delete this deleted object's service. A DELETE that only
/// cuts a provision short, or cleans up after one, does not count: there was no service to lose yet.
pub fn may_have_reached_broker(object: &StoredObject) -> bool {
    let status: Status = object.status.view();
    !object.has_finalizer()
        || status.operation().is_some_and(Operation::tears_down)
        // An upgrade takes the place of a deprovision that the broker refuses.
        || status.is_upgrading()
        || status.has_reason(Reason::InstanceUpgraded)
        || status.teardown() == Teardown::Failed
        || status.has_reason(Reason::DeprovisionedSuccessfully)
        || status.has_reason(Reason::UnboundSuccessfully)
}

/// The object as it was before its deletion. Work that was pending then is pending again.
pub fn before_deletion(concept: Concept, mut object: StoredObject) -> StoredObject {
    if object.metadata.deletion_timestamp.take().is_none() {
        return object;
    }
    // It confirmed this deletion, and no later one.
    if OnDelete::of(&object) == OnDelete::Retry {
        object.annotations_mut().remove(ON_DELETE_ANNOTATION);
    }
    if !object.has_finalizer() {
        object.finalizers_mut().push(FINALIZER.into());
    }
    let metadata = &mut object.metadata;
    metadata.deletion_grace_period_seconds = None;
    metadata
        .finalizers
        .get_or_insert_default()
        .retain(|name| !COLLECTOR_FINALIZERS.contains(&&**name));
    // The deletion has raised it.
    let generation = (metadata.generation.unwrap_or_default() - 1).max(1);
    metadata.generation = Some(generation);
    let (reason, message) = match concept {
        Concept::Instance => (Reason::ProvisionedSuccessfully, "the provision succeeded"),
        Concept::Binding => (Reason::InjectedBindResult, "the credentials are in the Secret"),
        // A broker that is not ready is relisted.
        _ => return object,
    };
    object.status = object.status.edited(|status: &mut Status| {
        let is_done = *status.reconciled_generation >= generation;
        let is_pending = !is_done && !status.is_true(FAILED) && status.operation().is_none();
        status.observed_generation =
            OrEmpty((*status.observed_generation).min(generation - i64::from(is_pending)));
        let is_confirmed = is_done
            && status.external_properties.is_set()
            && !status.is_true(FAILED)
            && !status.is_unusable();
        let mut conditions = status.conditions.0.iter_mut();
        if is_confirmed && let Some(ready) = conditions.find(|condition| condition.r#type == READY)
        {
            ready.status = "True".into();
            ready.reason = reason.name().into();
            ready.message = message.into();
            status.derive(None);
        }
    });
    object
}

/// Whether the controller has found that the object is deleted only because a CRD is.
pub fn goes_with_a_crd(object: &StoredObject) -> bool {
    object.status.view::<Status>().has_reason(Reason::CatalogBeingRemoved)
}
