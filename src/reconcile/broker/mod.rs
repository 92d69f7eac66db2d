//! Relisting a broker's catalog, and deleting a broker.

pub mod catalog;
mod names;
pub mod objects;
pub mod offering;
mod shape;

use std::{sync::Arc, time::Duration};

use super::{
    cache::Broker,
    pass::{self, Action, Change, Ending, Environment, LONGEST_CHECK, Step, Wait, end, holds},
};
use crate::{
    api::{BrokerSpec, Concept, FAILED, Key, OrEmpty, READY, Reason},
    osb::{Login, Outcome, Request, Verdict},
    syntax::{digest, redact::redact},
};

type Draft<'a> = pass::Draft<'a, Memory>;

/// What is remembered of a broker between passes.
#[derive(Clone, Default)]
pub struct Memory {
    /// A hash of the classes and plans in use that were missing at the last relist.
    missing_offerings: u64,
    /// The last catalog withdrew everything.
    has_withdrawn_all: bool,
}

pub fn decide(draft: &mut Draft<'_>) -> Ending {
    let broker = Arc::new(Broker::of(draft.key, draft.object));
    // This is read even if no call follows. The last value then serves if a namespace's deletion
    // takes the Secret before the instances.
    let login = draft.facts.login(&broker)?;
    let answer = draft.take_answer();
    if draft.is_deleting() {
        return delete(draft, &broker);
    }
    let spec: BrokerSpec = draft.object.spec.view();
    if let Some(outcome) = answer {
        return apply(draft, &broker, &spec, &outcome, login);
    }
    // Without this field, a change of the spec would look as if it had been carried out already.
    if *draft.status.observed_generation == 0 {
        draft.status.observed_generation = draft.status.reconciled_generation;
    }
    draft.save_first()?;
    draft.keep_pace()?;
    let missing = missing_offerings(draft);
    let has_lost_offerings =
        missing.is_some_and(|missing| missing != draft.memory.missing_offerings);
    draft.memory.missing_offerings = missing.unwrap_or_default();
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
    match login {
        Ok(login) => draft.send(&broker, login, Request::catalog()),
        Err(why) => {
            draft.report(Reason::ErrorGettingAuthCredentials, &why);
            fail(draft, &why);
            draft.pace.schedule_check(draft.environment);
            draft.save()
        }
    }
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

fn fail(draft: &mut Draft<'_>, why: &str) {
    draft.set_not_ready(Reason::ErrorFetchingCatalog, format!("cannot fetch the catalog: {why}"));
    draft.status.operation_start_time = draft.status.operation_start_time.or(Some(draft.now()));
    if draft.is_past_deadline() {
        let message = "the catalog has not been fetched within the retry duration; it is still being asked for";
        draft.set_failed(Reason::ErrorReconciliationRetryTimeout, message);
    }
}

fn apply(
    draft: &mut Draft<'_>,
    broker: &Broker,
    spec: &BrokerSpec<'_>,
    outcome: &Arc<Outcome>,
    login: Result<Option<Login>, String>,
) -> Ending {
    let sync = if outcome.verdict == Verdict::Done {
        catalog::compare(draft.environment.index, broker, spec, &outcome.catalog.text)
    } else {
        // The broker may quote its login. If we cannot tell what that is, its words are left out.
        let hide = |login: Option<Login>| {
            redact(&outcome.explanation(), login.iter().flat_map(Login::secrets))
        };
        let explanation = login.map(hide).unwrap_or_default();
        Err([&*outcome.summary, &explanation].join(": ").trim_end_matches(": ").to_owned())
    };
    let mut sync = match sync {
        Ok(sync) => sync,
        Err(why) => {
            fail(draft, &why);
            draft.pace.back_off(draft.environment, outcome.retry_after);
            return draft.save();
        }
    };
    match &draft.facts.offering_problems {
        // A broker that is starting, or has lost its database, can also serve an empty catalog.
        None if sync.withdraws_all && !draft.memory.has_withdrawn_all => {
            let Environment { uptime, settings, .. } = draft.environment;
            draft.memory.has_withdrawn_all = true;
            draft.pace.not_before = uptime + settings.max_backoff.min(LONGEST_CHECK);
            let message = "the catalog withdraws every class and plan, which is believed only if the \
                           next fetch says the same";
            draft.set_not_ready(Reason::ErrorFetchingCatalog, message);
            return draft.save();
        }
        None if !sync.changes.is_empty() => {
            draft.answer.outcome = Some(outcome.clone());
            return end(Step::ChangeOfferings(sync.changes));
        }
        problems => sync.skipped.extend(problems.iter().flatten().cloned()),
    }
    draft.memory.has_withdrawn_all = false;
    draft.status.operation_start_time = None;
    draft.status.remove_condition(FAILED);
    if sync.skipped.is_empty() {
        draft.set_ready(Reason::FetchedCatalog, "the broker's classes and plans are up to date");
        draft.status.reconciled_generation = OrEmpty(draft.generation());
        draft.status.last_catalog_retrieval_time = Some(draft.now());
        draft.pace.reset();
    } else {
        report_problems(draft, &sync.skipped);
    }
    draft.save()
}

fn report_problems(draft: &mut Draft<'_>, problems: &[String]) {
    let first = &problems[..problems.len().min(20)];
    let message = format!("some entries were skipped ({}): {}", problems.len(), first.join("; "));
    draft.set_not_ready(Reason::ErrorSyncingCatalog, message);
    draft.pace.back_off(draft.environment, None);
}

/// A broker stays while it has instances, since they could not be deprovisioned without it.
fn delete(draft: &mut Draft<'_>, broker: &Broker) -> Ending {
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
