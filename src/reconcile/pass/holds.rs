//! What keeps a broker, an instance or a binding from going on.

use super::{Draft, Ending, Flow};
use crate::{
    api::{
        ON_DELETE_ANNOTATION, PAUSED_ANNOTATION, PROTECTED_BY_ANNOTATION, PROTECTION_LABEL, Reason,
        StoredObject,
    },
    proof::OnDelete,
    syntax::Quoted,
};

/// Whether a deleted object is to go with no call to its broker.
pub fn is_abandoned(object: &StoredObject) -> bool {
    object.is_deleting() && object.has_finalizer() && OnDelete::of(object) == OnDelete::Abandon
}

/// Breaks off while a deleted object has the protection label. The webhook denies such a deletion,
/// but that of a CRD does not ask it. A policy's label does not hold what was never made.
pub fn check_protection<M>(draft: &mut Draft<'_, M>) -> Flow<()> {
    let is_by_policy = draft.object.annotation(PROTECTED_BY_ANNOTATION).is_some();
    let is_held = draft.object.is_protected() && !(is_by_policy && draft.status.was_never_made());
    if is_held { wait_while_protected(draft) } else { Ok(()) }
}

pub fn wait_while_protected<M, T>(draft: &mut Draft<'_, M>) -> Flow<T> {
    let message =
        format!("it is protected from deletion; to go on, remove its label {PROTECTION_LABEL}");
    draft.wait_for_change(Reason::DeletionPrevented, message)
}

pub fn wait_after_crd_removal<M>(draft: &mut Draft<'_, M>) -> Ending {
    let message = format!(
        "this deletion may come from the removal of a CRD, so the broker is not told. Take \
         it back with the command undelete or, if it was meant, annotate this object with \
         {ON_DELETE_ANNOTATION}=retry, which works once every CRD is installed. With \
         =abandon the object goes, and its service stays"
    );
    draft.check_later(Reason::CatalogBeingRemoved, message)
}

/// The message for an object that waits because `who` is paused.
pub fn explain_pause(who: &str, why: &str) -> String {
    let why = Quoted(why);
    format!(
        "{who} is paused ({why}), so the broker is not called; to go on, remove its annotation {PAUSED_ANNOTATION}"
    )
}
