//! The annotation `paused`, which stops every call for an instance or a binding.

use super::{Draft, bound_instance};
use crate::{
    api::{Concept, Reason},
    reconcile::{
        cache::Broker,
        pass::{Flow, holds},
    },
    syntax::Quoted,
};

/// A message that says which object is paused, if any keeps this one from calling the broker.
pub fn cause(draft: &Draft<'_>, broker: Option<&Broker>) -> Flow<Option<String>> {
    let (who, why) = if let Some(why) = draft.object.pause() {
        ("it".into(), why)
    } else if let Some(broker) = broker
        && let Some(why) = &broker.pause
    {
        (format!("{} {}", broker.key.kind, Quoted(&broker.key.name)), &**why)
    } else if draft.key.kind.concept == Concept::Binding
        && let Some(why) = bound_instance::read(draft)?.and_then(|instance| instance.pause())
    {
        ("its instance".into(), why)
    } else {
        return Ok(None);
    };
    Ok(Some(holds::explain_pause(&who, why)))
}

/// Breaks off during a pause. After one, the operation has its whole retry duration again.
pub fn check(draft: &mut Draft<'_>, broker: Option<&Broker>) -> Flow<()> {
    if let Some(message) = cause(draft, broker)? {
        return draft.wait_for_change(Reason::Paused, message);
    }
    if draft.status.has_reason(Reason::Paused) {
        draft.status.operation_start_time =
            draft.status.operation_start_time.and(Some(draft.now()));
        draft.memory.polls = Default::default();
        draft.pace.reset();
        if let Some(operation) = draft.operation_at_broker() {
            let reasons = operation.reasons();
            let reason = if draft.status.is_polling() { reasons.accepted } else { reasons.started };
            draft.set_not_ready(reason, format!("the {} goes on after a pause", operation.word()));
        }
    }
    Ok(())
}
