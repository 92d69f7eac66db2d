//! Which plan an instance is on.

use super::Draft;
use crate::{
    api::{Properties, Scope, Status, StoredObject},
    reconcile::cache::{Offering, Refs},
};

/// Properties that name only a plan.
pub fn properties_of(plan: &Offering, scope: Scope) -> Properties<'static> {
    let mut properties = Properties::default();
    properties.set_plan(scope, &plan.external_name, &plan.external_id);
    properties
}

/// The plan that an instance's ref names.
fn referenced_plan(draft: &Draft<'_>, instance: &StoredObject) -> Option<Properties<'static>> {
    let key = Refs::of(instance)?.plan?;
    Some(properties_of(draft.environment.index.offering(&key)?, key.kind.scope))
}

/// The plan that the broker last confirmed or, if none is recorded, that of the ref.
pub fn in_force(draft: &Draft<'_>, instance: &StoredObject) -> Option<String> {
    let status: Status = instance.status.view();
    match status.external_properties.plan_id() {
        "" => referenced_plan(draft, instance).map(|properties| properties.plan_id().into()),
        id => Some(id.into()),
    }
}

/// The properties that the broker last confirmed, else those of the provision, else the ref's plan.
pub fn recorded_properties<'a>(draft: &Draft<'a>) -> Option<Properties<'a>> {
    let recorded = [&draft.status.external_properties, &draft.status.in_progress_properties];
    let recorded = recorded.into_iter().find(|properties| !properties.plan_id().is_empty());
    recorded
        .map(|properties| (**properties).clone())
        .or_else(|| referenced_plan(draft, draft.object))
}

/// The object of the plan that an instance is on or, before that is confirmed, is to be on.
pub fn offering_in_force<'a>(draft: &Draft<'a>, instance: &StoredObject) -> Option<&'a Offering> {
    let status: Status = instance.status.view();
    draft.environment.index.plan_by_id(&Refs::of(instance)?, status.external_properties.plan_id())
}
