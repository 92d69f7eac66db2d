//! Deleting a broker, with its classes and plans.

use std::{sync::Arc, time::Duration};

use super::{Draft, catalog, fetch, relist::report_problems};
use crate::{
    api::{Concept, Key, Reason},
    reconcile::{
        cache::Broker,
        pass::{Action, Change, Ending, Step, Wait, end, holds},
    },
};

/// A broker stays while it has instances, since they could not be deprovisioned without it.
pub fn decide(draft: &mut Draft<'_>, broker: &Arc<Broker>) -> Ending {
    if !draft.object.has_finalizer() {
        return end(Step::Wait(Wait::Rest));
    }
    if holds::is_abandoned(draft.object) {
        return end(Step::RemoveFinalizer);
    }
    holds::check_protection(draft)?;
    draft.keep_pace()?;
    let index = draft.environment.index;
    let of = |concept| index.offerings_of(draft.key, concept);
    let missing = index.missing(draft.key, Concept::Class);
    let missing = missing.filter(|(_, uses)| uses.broker.as_ref() == Some(&draft.key.name));
    let classes: Vec<Key> = of(Concept::Class)
        .map(|(key, _)| key)
        .chain(missing.map(|(key, _)| key))
        .cloned()
        .collect();
    let instances = match classes.iter().map(|class| index.uses(class)).sum() {
        0 => draft.facts.instances_of(classes)?,
        cached => cached,
    };
    if instances > 0 && draft.facts.crd_history()?.holds(draft.object) {
        return holds::wait_after_crd_removal(draft);
    }
    // One that is being deleted already waits for somebody else's finalizer.
    let offerings =
        of(Concept::Plan).chain(of(Concept::Class)).filter(|(_, offering)| !offering.is_deleting);
    let changes: Vec<_> = if instances == 0 {
        offerings.map(|(key, _)| Change::new(key, Action::Delete)).collect()
    } else {
        let offered = offerings.filter(|(_, offering)| catalog::is_to_be_marked(offering, broker));
        offered.map(|(key, _)| Change::new(key, Action::MarkRemoved)).collect()
    };
    match &draft.facts.offering_problems {
        None if !changes.is_empty() => return end(Step::ChangeOfferings(changes)),
        Some(problems) if !problems.is_empty() => {
            report_problems(draft, problems);
            return draft.save();
        }
        // The cache has yet to see the deletions, or the offerings were only marked.
        Some(_) if instances == 0 && !changes.is_empty() => {
            return end(Step::Wait(Wait::For(Duration::from_millis(200))));
        }
        _ => {}
    }
    if instances > 0 {
        fetch::check_health(draft, broker)?;
        let message =
            format!("the broker is deleted once its instances are gone; it has {instances}");
        return draft.wait_for_change(Reason::DeletionBlockedByInstances, message);
    }
    let reason = draft
        .key
        .kind
        .scope
        .pick(Reason::DeletedClusterServiceBrokerSuccessfully, Reason::DeletedSuccessfully);
    draft.set_not_ready(reason, "the broker's classes and plans have been deleted");
    draft.save_first()?;
    end(Step::RemoveFinalizer)
}
