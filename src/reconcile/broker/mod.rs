//! What to do next about a broker.

pub mod catalog;
mod deletion;
mod fetch;
mod names;
pub mod objects;
pub mod offering;
mod relist;
pub mod shape;

use std::{sync::Arc, time::Duration};

use super::{
    cache::Broker,
    pass::{self, Ending, Step, Wait, end, holds},
};
use crate::{
    api::{BrokerSpec, Concept, FAILED, READY, Reason},
    syntax::digest,
};

type Draft<'a> = pass::Draft<'a, Memory>;

/// What is remembered of a broker between passes.
#[derive(Clone, Default)]
pub struct Memory {
    /// A hash of the classes and plans in use that were missing at the last relist.
    missing_offerings: u64,
    /// The last catalog withdrew everything.
    has_withdrawn_all: bool,
    /// The next catalog is to be stored, even if `relistBehavior` is `Manual`.
    is_relist_due: bool,
    /// Instances or bindings have failed at the broker since it last served its catalog.
    has_waiters: bool,
    /// Before this uptime, their failures cause no further fetch at this generation.
    next_check: (Duration, i64),
}

pub fn decide(draft: &mut Draft<'_>) -> Ending {
    let broker = Arc::new(Broker::of(draft.key, draft.object));
    // This is read even if no call follows. The last value then serves if a namespace's deletion
    // takes the Secret before the instances.
    drop(draft.facts.login(&broker)?);
    let spec: BrokerSpec = draft.object.spec.view();
    if let Some(outcome) = draft.take_answer()? {
        return relist::apply(draft, &broker, &spec, &outcome);
    }
    if draft.is_deleting() {
        return deletion::decide(draft, &broker);
    }
    // Without this field, a change of the spec would look as if it had been carried out already.
    if *draft.status.observed_generation == 0 {
        draft.status.observed_generation = draft.status.reconciled_generation;
    }
    draft.save_first()?;
    fetch::check_health(draft, &broker)?;
    draft.keep_pace()?;
    let missing = missing_offerings(draft);
    let has_lost_offerings =
        missing.is_some_and(|missing| missing != draft.memory.missing_offerings);
    draft.memory.missing_offerings = missing.unwrap_or_default();
    draft.memory.is_relist_due |= has_lost_offerings;
    let wait = time_to_relist(draft, &spec);
    if !wait.is_zero() && !has_lost_offerings {
        return end(Step::Wait(Wait::For(wait)));
    }
    if let Some(why) = draft.object.pause() {
        // The retry duration starts afresh afterwards.
        draft.status.operation_start_time = None;
        draft.status.remove_condition(FAILED);
        draft.pace.reset();
        return draft.wait_for_change(Reason::Paused, holds::explain_pause("it", why));
    }
    fetch::send(draft, &broker)
}

/// A hash of the offerings that are in use, do not exist, and may be this broker's. A relist may bring
/// them back.
fn missing_offerings(draft: &Draft<'_>) -> Option<u64> {
    let missing = [Concept::Class, Concept::Plan]
        .map(|concept| draft.environment.index.missing(draft.key, concept));
    let own = missing
        .into_iter()
        .flatten()
        .filter(|(_, uses)| uses.broker.as_ref().is_none_or(|name| *name == draft.key.name));
    let keys: Vec<_> = own.map(|(key, _)| key).collect();
    (!keys.is_empty()).then(|| digest(keys))
}

fn time_to_relist(draft: &Draft<'_>, spec: &BrokerSpec<'_>) -> Duration {
    if *draft.status.reconciled_generation != draft.generation() || !draft.status.is_true(READY) {
        return Duration::ZERO;
    }
    if spec.relist_behavior == "Manual" {
        return Duration::MAX;
    }
    let own =
        spec.relist_duration.and_then(|nanos| nanos.0.0.try_into().ok()).map(Duration::from_nanos);
    // The time of the last relist is stored in whole seconds.
    let interval =
        own.unwrap_or(draft.environment.settings.relist_interval).max(Duration::from_secs(1));
    let Some(last) = draft.status.last_catalog_retrieval_time else { return Duration::ZERO };
    interval.saturating_sub((draft.environment.now - last.0).try_into().unwrap_or_default())
}
