//! A binding's instance.

use super::Draft;
use crate::{
    api::{Key, Status, StoredObject},
    reconcile::pass::{Flow, Step, Wait, end},
};

/// The binding's instance. It breaks off while that is half restored, since its status says nothing yet.
pub fn read<'a>(draft: &Draft<'a>) -> Flow<Option<&'a StoredObject>> {
    match draft.facts.object(&Key::instance_of(draft.object))? {
        Some(instance) if instance.is_being_restored() => end(Step::Wait(Wait::Change)),
        instance => Ok(instance),
    }
}

/// The binding's instance, if the broker can hold a binding of it.
pub fn at_broker<'a>(draft: &Draft<'a>) -> Flow<Option<&'a StoredObject>> {
    Ok(read(draft)?.filter(|instance| instance.status.view::<Status>().is_confirmed()))
}
