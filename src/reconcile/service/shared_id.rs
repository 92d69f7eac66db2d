//! Several objects with one `externalID`. They stand for one service, which goes only with the last.

use super::Draft;
use crate::{
    api::{Key, Reason, Status, StoredObject, Teardown},
    reconcile::{
        cache::InstanceOrBinding,
        pass::{Flow, Step, end},
    },
};

const DUPLICATE: Reason = Reason::DuplicateExternalID;

/// Another object of the kind that has one of this one's IDs.
struct Holder<'a> {
    key: &'a Key,
    object: &'a StoredObject,
    common: InstanceOrBinding,
}

/// Leaves out those that are deleted and need nothing more of the broker.
fn other_holders<'a>(draft: &Draft<'a>, id: &str) -> Flow<Vec<Holder<'a>>> {
    let mut holders = Vec::new();
    for key in draft.environment.index.holders(draft.key.kind, id).filter(|key| *key != draft.key) {
        let Some(object) = draft.facts.object(key)? else { continue };
        let service = InstanceOrBinding::of(key.kind, object);
        let is_done = service.is_deleting && !(object.has_finalizer() && service.may_exist);
        if service.ids().any(|held| **held == *id) && !is_done {
            holders.push(Holder { key, object, common: service });
        }
    }
    Ok(holders)
}

/// Whether a DELETE would destroy what another object stands for.
pub fn is_shared(draft: &Draft<'_>, id: &str) -> Flow<bool> {
    Ok(!other_holders(draft, id)?.is_empty())
}

/// Breaks off before a rotation's call, which would change what another binding stands for.
pub fn wait_while_shared(draft: &mut Draft<'_>, id: &str) -> Flow<()> {
    if is_shared(draft, id)? {
        return draft.wait_for_change(DUPLICATE, "another ServiceBinding has one of its IDs");
    }
    Ok(())
}

/// Breaks off before a provision or bind while another object has begun to use the ID.
pub fn check_is_free(draft: &mut Draft<'_>) -> Flow<()> {
    // If two have begun and the broker has acknowledged neither, one goes on and the other waits.
    let own = InstanceOrBinding::of(draft.key.kind, draft.object);
    let gives_way = |other: &InstanceOrBinding| {
        own.may_exist
            && !other.is_deleting
            && !other.is_acknowledged()
            && (own.is_acknowledged() || own.uid < other.uid)
    };
    if other_holders(draft, &draft.current_id())?
        .iter()
        .all(|other| !other.common.may_exist || gives_way(&other.common))
    {
        return Ok(());
    }
    // The other now relies on this object to delete the service.
    draft.memory.has_raised_teardown = false;
    let message = format!("another {} has the same externalID", draft.key.kind);
    draft.wait_for_change(DUPLICATE, message)
}

/// Breaks off until another object will see to this deleted one's service.
pub fn hand_over(draft: &mut Draft<'_>) -> Flow<()> {
    let kind = draft.key.kind;
    let holders = other_holders(draft, &draft.current_id())?;
    let staying = holders.iter().filter(|other| !other.common.is_deleting);
    match staying.max_by_key(|other| other.common.may_exist) {
        Some(heir) if heir.common.may_exist => {}
        Some(Holder { key, object, .. }) => {
            let mut status: Status = object.status.view();
            status.set_teardown(kind.concept, Teardown::Required);
            let status = status.laid_over(&object.status, kind.concept);
            let heir = StoredObject { status, ..(*object).clone() };
            return end(Step::HandOver((*key).clone(), heir.into()));
        }
        // All are deleted. One of them waits for the holds of the others, and then sends the DELETE.
        None => {
            let rank = |service: &InstanceOrBinding| (service.is_confirmed, service.uid.clone());
            let own = rank(&InstanceOrBinding::of(kind, draft.object));
            if holders.iter().all(|other| rank(&other.common) < own) {
                let message = format!("waiting until another {kind} with its externalID has gone");
                return draft.wait_for_change(DUPLICATE, message);
            }
        }
    }
    let message = format!(
        "another {kind} has the same externalID and inherits it, so the broker is not told"
    );
    draft.report(DUPLICATE, message);
    Ok(())
}
