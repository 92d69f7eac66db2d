//! A class or plan has the catalog's finalizer while an instance refers to it, since it says where the
//! service is. One that its broker no longer offers is deleted after that.

use crate::{
    api::{Concept, Kind, OfferingStatus},
    reconcile::{
        cache::Record,
        pass::{Draft, Ending, Step, Wait, end},
    },
};

pub fn decide(draft: &mut Draft<'_, ()>) -> Ending {
    let has_finalizer = draft.object.has_finalizer();
    if draft.environment.index.uses(draft.key) > 0 {
        let is_due = !has_finalizer && !draft.is_deleting();
        return end(if is_due { Step::AddFinalizer } else { Step::Wait(Wait::Rest) });
    }
    let is_removed = *draft.object.status.view::<OfferingStatus>().removed_from_broker_catalog;
    let is_to_go = if draft.is_deleting() { has_finalizer } else { is_removed };
    // The cache may say that it is in use, but only a live list that it is not.
    if is_to_go
        && (may_be_resolved_to(draft) || draft.facts.instances_of(vec![draft.key.clone()])? > 0)
    {
        return end(Step::Wait(Wait::Change));
    }
    end(match (has_finalizer, is_to_go) {
        (true, _) => Step::RemoveFinalizer,
        (false, true) => Step::Delete,
        (false, false) => Step::Wait(Wait::Rest),
    })
}

/// Whether an instance of this plan's class is between two plans. If its provision has failed, it has
/// recorded neither, and cannot be deprovisioned until it has found the new one.
fn may_be_resolved_to(draft: &Draft<'_, ()>) -> bool {
    let index = draft.environment.index;
    let Some(class) = index.offering(draft.key).and_then(|plan| plan.class.as_deref()) else {
        return false;
    };
    let class = draft.key.sibling(Concept::Class, class);
    let is_between_plans = |(_, record): (_, &Record)| {
        let Record::Instance(instance) = record else { return false };
        instance.common.may_exist
            && instance.refs.as_ref().is_some_and(|refs| refs.class == class && refs.plan.is_none())
    };
    index.uses(&class) > 0 && index.of_kind(Kind::INSTANCE).any(is_between_plans)
}
