//! What the answer to a fetch of the catalog does to a broker and its offerings.

use std::sync::Arc;

use super::{
    Draft,
    catalog::{self, Sync},
    fetch,
};
use crate::{
    api::{BrokerSpec, FAILED, OrEmpty, Reason},
    osb::{Outcome, Verdict},
    reconcile::{
        cache::Broker,
        pass::{Ending, LONGEST_CHECK, Step, end},
    },
};

pub fn apply(
    draft: &mut Draft<'_>,
    broker: &Arc<Broker>,
    spec: &BrokerSpec<'_>,
    outcome: &Arc<Outcome>,
) -> Ending {
    let sync = if outcome.verdict == Verdict::Done {
        catalog::compare(draft.environment.index, broker, spec, outcome)
    } else {
        Err(fetch::explain(outcome, draft.facts.login(broker)?))
    };
    let is_only_a_check = spec.relist_behavior == "Manual"
        && *draft.status.reconciled_generation == draft.generation()
        && !draft.memory.is_relist_due
        && !draft.status.has_reason(Reason::ErrorSyncingCatalog);
    match sync {
        Err(why) => return fetch::fail(draft, broker, why, outcome),
        Ok(sync) if !is_only_a_check && !draft.is_deleting() => {
            return store(draft, broker, sync, outcome);
        }
        Ok(_) if !broker.is_down => {}
        Ok(_) if draft.is_deleting() => {
            draft.set_not_ready(Reason::DeletionBlockedByInstances, "the broker answers again")
        }
        Ok(_) => draft.set_ready(
            Reason::FetchedCatalog,
            "the broker answers again; its classes and plans change only with a manual relist",
        ),
    }
    note_answer(draft);
    draft.pace.reset();
    draft.save()
}

fn note_answer(draft: &mut Draft<'_>) {
    draft.memory.has_waiters = false;
    draft.status.operation_start_time = None;
    draft.status.remove_condition(FAILED);
}

fn store(draft: &mut Draft<'_>, broker: &Broker, mut sync: Sync, outcome: &Arc<Outcome>) -> Ending {
    match &draft.facts.offering_problems {
        // A broker that is starting, or has lost its database, can also serve an empty catalog.
        None if sync.withdraws_all && !draft.memory.has_withdrawn_all => {
            let pause = draft.environment.settings.max_backoff.min(LONGEST_CHECK);
            draft.memory.has_withdrawn_all = true;
            draft.pace.not_before = draft.environment.uptime + pause;
            fetch::postpone_check(draft, pause);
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
    note_answer(draft);
    if sync.skipped.is_empty() {
        let message = "the broker's classes and plans are up to date";
        draft.set_ready(Reason::FetchedCatalog, [message, fetch::dropped_query(broker)].concat());
        draft.status.reconciled_generation = OrEmpty(draft.generation());
        draft.status.last_catalog_retrieval_time = Some(draft.now());
        draft.memory.is_relist_due = false;
        draft.pace.reset();
    } else {
        report_problems(draft, &sync.skipped);
    }
    draft.save()
}

pub fn report_problems(draft: &mut Draft<'_>, problems: &[String]) {
    let first = &problems[..problems.len().min(20)];
    let message = format!("some entries were skipped ({}): {}", problems.len(), first.join("; "));
    draft.set_not_ready(Reason::ErrorSyncingCatalog, message);
    draft.pace.back_off(draft.environment, None);
}
