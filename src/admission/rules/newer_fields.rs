//! Fields of a spec that the Go types do not have. `svcat` and the Go controller write a whole object
//! back without them, which must not count as their removal.

use super::{
    Request,
    edits::{Edits, Parent},
};
use crate::{api::Text, syntax::json::Tree};

/// Puts the stored value back if a Go client has dropped it. Those name no field manager, while
/// kubectl, Helm and the GitOps tools do, so they can remove the field. Anyone can set it to `""`.
pub fn keep<'a>(
    request: &Request<'_, '_>,
    name: &'static str,
    field: &mut Text<'a>,
    stored: &Text<'a>,
    edits: &mut Edits,
) {
    let is_written = || {
        let [spec, _] = (request.raw_specs)();
        spec.is_some_and(|spec| Tree::new(spec).root().get(name).is_some())
    };
    if field.is_empty() && !stored.is_empty() && request.field_manager.is_empty() && !is_written() {
        field.clone_from(stored);
        edits.set(Parent::Spec, name, stored);
    }
}
