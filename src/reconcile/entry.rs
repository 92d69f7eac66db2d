//! A class or plan that its broker no longer offers is deleted once no instance refers to it.

use super::{Step, Wait, draft::Draft, records::Record, step::Flow};
use crate::api::{Concept, Kind, offering::OfferingStatus};

pub fn decide(draft: &mut Draft<'_>) -> Flow<Step> {
    let status: OfferingStatus = draft.object.status.view();
    if !*status.removed_from_broker_catalog || draft.is_deleting() {
        return Ok(Step::Wait(Wait::Rest));
    }
    // The cache may say that it is in use, but only a live list that it is not.
    let is_used = draft.environment.index.uses(draft.key) > 0
        || may_be_resolved_to(draft)
        || draft.facts.instances_of(vec![draft.key.clone()])? > 0;
    Ok(if is_used { Step::Wait(Wait::Change) } else { Step::Delete })
}

/// Whether an instance of this plan's class is between two plans. If its provision has failed, it has
/// recorded neither, and cannot be deprovisioned until it has found the new one.
fn may_be_resolved_to(draft: &Draft<'_>) -> bool {
    let index = draft.environment.index;
    let Some(class) = index.entry(draft.key).and_then(|plan| plan.class.as_deref()) else {
        return false;
    };
    let class = draft.key.sibling(Concept::Class, class);
    let is_between_plans = |(_, record): (_, &Record)| {
        let Record::Instance(instance) = record else { return false };
        instance.service.may_exist
            && instance.refs.as_ref().is_some_and(|refs| refs.class == class && refs.plan.is_none())
    };
    index.uses(&class) > 0 && index.of_kind(Kind::INSTANCE).any(is_between_plans)
}
