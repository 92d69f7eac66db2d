//! Fields of a spec that the Go types do not have. `svcat` and the Go controller write a whole object
//! back without them, which must not count as their removal.
//!
//! Those clients name no field manager, while kubectl, Helm and the GitOps tools do. So the latter can
//! remove such a field, and anyone can set it to an empty value.

use serde::Serialize;

use super::{
    Request,
    edits::{Edits, Parent},
};
use crate::{
    api::{List, Object, Text, Transform, is_absent},
    syntax::json::Tree,
};

/// Puts the stored value back if a Go client has dropped it.
pub fn keep<T: Clone + Default + PartialEq + Serialize>(
    request: &Request<'_, '_>,
    name: &'static str,
    field: &mut T,
    stored: &T,
    edits: &mut Edits,
) {
    let is_written = || {
        let [spec, _] = (request.raw_specs)();
        spec.is_some_and(|spec| Tree::new(spec).root().get(name).is_some())
    };
    if is_absent(field) && !is_absent(stored) && request.field_manager.is_empty() && !is_written() {
        field.clone_from(stored);
        edits.set(Parent::Spec, name, stored);
    }
}

/// Puts the stored transforms back if a Go client has dropped each `escape`, and changed nothing else.
pub fn keep_escapes<'a>(
    request: &Request<'_, '_>,
    transforms: &mut List<Object<Transform<'a>>>,
    stored: &List<Object<Transform<'a>>>,
    edits: &mut Edits,
) {
    if request.field_manager.is_empty() && transforms != stored {
        let mut dropped = stored.clone();
        dropped.0.iter_mut().for_each(|transform| transform.add_key.escape = Text::default());
        if *transforms == dropped {
            transforms.clone_from(stored);
            edits.set(Parent::Spec, "secretTransforms", stored);
        }
    }
}
