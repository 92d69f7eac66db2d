//! `spec.userInfo`: whom the broker is told about. It is never the requester's to choose.

use super::{
    Request, access,
    edits::{Edits, Parent},
};
use crate::{
    admission::Findings,
    api::{Metadata, Object, RESTORE_ANNOTATION, UserInfo},
};

/// Records the requester on a new instance or binding. A restore keeps what it brings.
pub fn on_create(
    request: &Request<'_, '_>,
    metadata: &Metadata<'_>,
    supplied: &Object<UserInfo<'_>>,
    edits: &mut Edits,
    out: &mut Findings,
) {
    if metadata.is_restore() {
        access::restore(request, out);
    } else {
        record(supplied, request.settings.originating_identity.then_some(request.user), edits);
    }
}

/// Makes `userInfo` what it should be.
pub fn record(supplied: &Object<UserInfo<'_>>, wanted: Option<&UserInfo<'_>>, edits: &mut Edits) {
    match wanted {
        _ if supplied.get() == wanted => {}
        Some(user) => edits.set(Parent::Spec, "userInfo", user),
        None => edits.remove(Parent::Spec, "userInfo"),
    }
}

/// Every update drops the restore annotation, or an export of the object would be a restore again.
pub fn end_restore(metadata: &Metadata<'_>, edits: &mut Edits) {
    if metadata.is_restore() {
        edits.remove(Parent::Annotations, RESTORE_ANNOTATION);
    }
}
