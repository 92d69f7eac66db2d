//! The annotation `paused`, which stops every call for an instance or a binding, or to a broker.

use super::{binding, draft::Draft, records::Broker, step::Flow};
use crate::{
    api::{Concept, PAUSED_ANNOTATION, Reason},
    syntax::path::Quoted,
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
        && let Some(why) = binding::instance(draft)?.and_then(|instance| instance.pause())
    {
        ("its instance".into(), why)
    } else {
        return Ok(None);
    };
    Ok(Some(format!(
        "{who} is paused ({}), so the broker is not called; to go on, remove its annotation \
         {PAUSED_ANNOTATION}",
        Quoted(why)
    )))
}

/// Breaks off during a pause. After one, the operation has its whole retry duration again.
pub fn check(draft: &mut Draft<'_>, broker: Option<&Broker>) -> Flow<()> {
    if let Some(message) = cause(draft, broker)? {
        return Err(draft.await_change(Reason::Paused, message));
    }
    if draft.status.has_reason(Reason::Paused) {
        draft.status.operation_start_time =
            draft.status.operation_start_time.and(Some(draft.now()));
        draft.memory.first_start = None;
        draft.memory.polls_refused_since = None;
        draft.memory.pace.reset();
        if let Some(operation) = draft.operation_at_broker() {
            let reasons = operation.reasons();
            let reason = if draft.status.is_polling() { reasons.accepted } else { reasons.started };
            draft.set_not_ready(reason, format!("the {} goes on after a pause", operation.word()));
        }
    }
    Ok(())
}
