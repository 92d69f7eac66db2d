//! Asking a broker for its catalog. That is also how its health is learned when other calls fail.

use std::{sync::Arc, time::Duration};

use super::Draft;
use crate::{
    api::Reason,
    osb::{Login, Outcome, Request},
    reconcile::{
        cache::{Broker, Suspicion},
        pass::{Ending, Flow, Step, Wait, end},
    },
    syntax::redact::{Quote, WITHHELD},
};

/// The time between the fetches that failed calls cause.
const CHECK_INTERVAL: Duration = Duration::from_secs(30);

/// Breaks off to fetch the catalog after other calls have failed, and then until it is served again.
pub fn check_health(draft: &mut Draft<'_>, broker: &Arc<Broker>) -> Flow<()> {
    let suspicion = draft.environment.index.suspicion(draft.key);
    let is_awaited = draft.memory.has_waiters && broker.is_down;
    if broker.pause.is_some() || !(suspicion.is_some() || is_awaited) {
        return Ok(());
    }
    draft.memory.has_waiters = true;
    draft.memory.is_relist_due |= suspicion == Some(Suspicion::NewCatalog);
    let (due, generation) = draft.memory.next_check;
    let pause = due.saturating_sub(draft.environment.uptime);
    if generation == draft.generation() && !pause.is_zero() {
        return end(Step::Wait(Wait::For(pause)));
    }
    postpone_check(draft, CHECK_INTERVAL);
    send(draft, broker).map(|never| match never {})
}

/// Keeps failed calls from causing a fetch for at least this long.
pub fn postpone_check(draft: &mut Draft<'_>, pause: Duration) {
    let due = draft.memory.next_check.0.max(draft.environment.uptime + pause);
    draft.memory.next_check = (due, draft.generation());
}

pub fn send(draft: &mut Draft<'_>, broker: &Arc<Broker>) -> Ending {
    match draft.facts.login(broker)? {
        Ok(login) => draft.send(broker, login, Request::catalog()),
        Err(why) => {
            draft.report(Reason::ErrorGettingAuthCredentials, &why);
            note_failure(draft, &why);
            if !draft.memory.has_waiters {
                draft.pace.schedule_check(draft.environment);
            }
            draft.save()
        }
    }
}

/// Ends with storing why an answer is no catalog.
pub fn fail(draft: &mut Draft<'_>, broker: &Broker, why: String, outcome: &Outcome) -> Ending {
    note_failure(draft, &(why + dropped_query(broker)));
    if !draft.memory.has_waiters {
        draft.pace.back_off(draft.environment, outcome.retry_after);
    }
    draft.save()
}

fn note_failure(draft: &mut Draft<'_>, why: &str) {
    draft.set_not_ready(Reason::ErrorFetchingCatalog, format!("cannot fetch the catalog: {why}"));
    draft.status.operation_start_time = draft.status.operation_start_time.or(Some(draft.now()));
    if draft.is_past_deadline() {
        let message = "the catalog has not been fetched within the retry duration; it is still being asked for";
        draft.set_failed(Reason::ErrorReconciliationRetryTimeout, message);
    }
}

/// Why a call has failed, in our words and the broker's. Those may quote its login.
pub fn explain(outcome: &Outcome, login: Result<Option<Login>, String>) -> String {
    let mut why = outcome.summary.clone();
    if !outcome.reply.words.is_empty() {
        let hide = |login: &Option<Login>| {
            let mut quote = Quote::new(&outcome.reply.words);
            login.iter().flat_map(Login::secrets).for_each(|secret| quote.hide(&secret));
            quote.shown()
        };
        why = format!("{why}: {}", login.as_ref().map_or(WITHHELD.into(), hide));
    }
    if let Some(part) = login.ok().flatten().and_then(|login| login.part_with_newline())
        && matches!(outcome.code, Some(401 | 403))
    {
        why += &format!("; the {part} ends in a newline, which is sent as a part of it");
    }
    why
}

/// The end of a message about a broker whose URL has a query.
pub fn dropped_query(broker: &Broker) -> &'static str {
    if broker.endpoint.has_query() { "; the query in its URL is not sent" } else { "" }
}
