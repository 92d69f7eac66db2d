//! Waits that are usually over within moments. Saying so would cost a write and an event for each
//! object, which the next step would outdate at once.

use std::time::Duration;

use super::Draft;
use crate::{
    api::Key,
    reconcile::pass::{Flow, Step, Wait, end},
};

/// For an object that the controller is at work on, and for one that has yet to be created.
const FOR_WORK: Duration = Duration::from_secs(10);
const FOR_CREATION: Duration = Duration::from_secs(1);

/// Breaks off for a new binding that was applied together with its instance.
pub fn wait_for_instance(draft: &mut Draft<'_>) -> Flow<()> {
    let is_new = !draft.is_instance() && !draft.is_deleting() && draft.status.conditions.is_empty();
    match is_new.then(|| draft.environment.index.instance(&Key::instance_of(draft.object))) {
        Some(None) => wait(draft, FOR_CREATION),
        Some(Some(instance)) if instance.is_starting => wait(draft, FOR_WORK),
        _ => Ok(()),
    }
}

/// Breaks off for an instance that was deleted together with its bindings.
pub fn wait_for_bindings(draft: &mut Draft<'_>) -> Flow<()> {
    let index = draft.environment.index;
    let mut bindings = index.bindings_of(draft.key).filter_map(|key| index.get(key)).peekable();
    if bindings.peek().is_some() && bindings.all(|binding| binding.is_deleting()) {
        return wait(draft, FOR_WORK);
    }
    Ok(())
}

/// A change of the other object ends the wait.
fn wait(draft: &mut Draft<'_>, limit: Duration) -> Flow<()> {
    let uptime = draft.environment.uptime;
    match limit.saturating_sub(uptime - *draft.memory.quiet_since.get_or_insert(uptime)) {
        Duration::ZERO => Ok(()),
        left => end(Step::Wait(Wait::For(left))),
    }
}
