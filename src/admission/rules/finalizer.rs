//! The catalog's finalizer, without which a deletion never reaches the broker.
//!
//! Removing it on purpose is how a service is abandoned. But tools that apply a manifest also
//! remove it, by accident, whenever the manifest has or had a list of finalizers. The first must
//! work and the second must not. In doubt the finalizer goes: keeping it would turn an abandon into
//! a deprovision.

use super::{
    Request,
    edits::{Edits, Parent},
    removal::{Removal, classify},
};
use crate::{
    admission::Findings,
    api::{FINALIZER, Metadata},
};

/// Adds the finalizer on create, and puts it back if an update has dropped it by accident.
pub fn keep(
    request: &Request<'_, '_>,
    new: &Metadata<'_>,
    old: Option<&Metadata<'_>>,
    edits: &mut Edits,
    out: &mut Findings,
) {
    if new.finalizers.has_ours
        || old.is_some_and(|old| !old.finalizers.has_ours || old.is_deleting())
    {
        return;
    }
    match old.map_or(Removal::ByAccident, |old| classify(FINALIZER, request, new, old)) {
        Removal::ByAccident if new.finalizers.count == 0 => {
            edits.set(Parent::Metadata, "finalizers", &[FINALIZER]);
        }
        Removal::ByAccident => edits.set(Parent::Finalizers, "-", FINALIZER),
        Removal::OnPurpose => {}
        Removal::InDoubt => out.warn(
            "metadata.finalizers",
            format!(
                "{FINALIZER} is removed, so the broker will not be told when this object is deleted; \
                 add it back unless you mean to abandon it"
            ),
        ),
    }
}
