//! A class or plan that its broker no longer offers is deleted once no instance refers to it.

use super::{Step, Wait, draft::Draft, step::Flow};
use crate::api::offering::OfferingStatus;

pub fn decide(draft: &mut Draft<'_>) -> Flow<Step> {
    let status: OfferingStatus = draft.object.status.view();
    if !*status.removed_from_broker_catalog || draft.is_deleting() {
        return Ok(Step::Wait(Wait::Rest));
    }
    // The cache may say that it is in use, but only a live list that it is not.
    let is_used = draft.environment.index.uses(draft.key) > 0
        || draft.facts.instances_of(vec![draft.key.clone()])? > 0;
    Ok(if is_used { Step::Wait(Wait::Change) } else { Step::Delete })
}
