//! Protection from deletion. It guards against accidents, so whoever may update an object may lift it.

use super::{
    Request,
    edits::{Edits, Parent},
    facts::Facts,
    removal::{Removal, classify},
};
use crate::{
    admission::findings::{Findings, Reason},
    api::{PROTECTION_LABEL, meta::Metadata},
    syntax::path::Path,
};

/// Puts the label back if an update has dropped it only because a manifest lacks it.
pub fn keep(request: &Request<'_, '_>, new: &Metadata<'_>, old: &Metadata<'_>, edits: &mut Edits) {
    if old.is_protected()
        && new.labels.value(PROTECTION_LABEL).is_none()
        && matches!(
            classify(PROTECTION_LABEL, request.field_manager, new, old),
            Removal::ByAccident
        )
    {
        edits.set(Parent::Labels, PROTECTION_LABEL, "true");
    }
}

/// Denies the deletion of an object that has the label.
pub fn check_deletion(object: &Metadata<'_>, out: &mut Findings) {
    if object.is_protected() {
        let message = format!(
            "this object is protected from deletion; if you mean to delete it, first remove the label \
             with: kubectl label KIND NAME {PROTECTION_LABEL}-"
        );
        out.deny(Path::from("metadata.labels").key(PROTECTION_LABEL), Reason::Forbidden, message);
    }
}

/// Denies the deletion of a namespace that holds such an object. It would lose its Secrets, and then
/// stay `Terminating`.
pub fn check_namespace_deletion(facts: &Facts<'_>, namespace: &Metadata<'_>, out: &mut Findings) {
    if !namespace.is_deleting()
        && let Some(count @ 1..) = facts.count_protected(&namespace.name)
    {
        let message = format!(
            "this namespace holds catalog objects that are protected from deletion ({count}); if you \
             mean to delete them, first remove their label {PROTECTION_LABEL}. To list them: \
             kubectl get serviceinstances,servicebindings,servicebrokers -n NAME -l {PROTECTION_LABEL}=true"
        );
        out.deny("metadata.name", Reason::Forbidden, message);
    }
}
