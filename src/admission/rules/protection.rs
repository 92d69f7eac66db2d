//! Protection from deletion. It guards against accidents, so whoever may update an object may lift it.

use super::{
    Request,
    edits::{Edits, Parent, ROOM},
    facts::{Facts, Source},
    governing::{find_cached, protecting},
    removal::{Removal, classify},
};
use crate::{
    admission::{Cause, Findings},
    api::{
        Binding, Kind, MAX_ANNOTATIONS, Metadata, PROTECTED_BY_ANNOTATION, PROTECTION_LABEL,
        field_manager,
    },
    syntax::{Name, Path, Quoted},
};

/// Sets the label if `policy` names a policy that protects the object, and none has done so before.
/// Returns the name of the policy that has.
///
/// That is looked at on a create, when an instance gets its refs, and when the controller asks. In any
/// other update, somebody may be about to delete the object.
pub fn follow_policies<'p>(
    request: &Request<'_, '_>,
    (new, old): (&Metadata<'_>, Option<&Metadata<'_>>),
    sets_refs: bool,
    edits: &mut Edits,
    out: &mut Findings,
    policy: impl FnOnce(&mut Findings) -> Option<&'p str>,
) -> Option<String> {
    let stored = old.and_then(|old| old.annotation(PROTECTED_BY_ANNOTATION));
    // A restore brings its label and its annotation.
    if old.unwrap_or(new).is_restore() {
        return stored.or_else(|| new.annotation(PROTECTED_BY_ANNOTATION));
    }
    let is_due = old.is_none() || sets_refs || request.field_manager == field_manager::PROTECTION;
    if stored.is_some() || !is_due || new.is_deleting() {
        return stored;
    }
    let policy = policy(out)?;
    // A manifest that says so would lift the protection with its next apply anyway.
    if new.labels.value(PROTECTION_LABEL) == Some(r#""false""#) {
        if old.is_none() {
            let message = format!(
                r#""false" keeps CatalogPolicy {} from protecting this object"#,
                Quoted(policy)
            );
            out.warn(Path::from("metadata.labels").key(PROTECTION_LABEL), message);
        }
        return None;
    }
    edits.set(Parent::Labels, PROTECTION_LABEL, "true");
    Some(policy.into())
}

/// Protects a binding if a policy protects its instance.
pub fn follow_instance(
    request: &Request<'_, '_>,
    new: &Binding<'_>,
    old: Option<&Binding<'_>>,
    edits: &mut Edits,
    out: &mut Findings,
) {
    let metadata = (&*new.metadata, old.map(|old| &*old.metadata));
    let protector = follow_policies(request, metadata, false, edits, out, |_| {
        let instances = request.facts.cached(&[Kind::INSTANCE])?;
        let instance = instances.instance(request.namespace, &new.spec.instance_ref.name);
        let instance = instance.filter(|instance| instance.protected)?;
        let plans = instance
            .at_broker()
            .chain(instance.choice())
            .map(|choice| find_cached(request, choice));
        protecting(request, Source::Cache, plans).ok()?
    });
    let has_room = new.metadata.annotations.size + ROOM <= MAX_ANNOTATIONS;
    match (protector, new.metadata.annotation(PROTECTED_BY_ANNOTATION)) {
        (wanted, present) if wanted == present => {}
        (Some(wanted), _) if has_room => {
            edits.set(Parent::Annotations, PROTECTED_BY_ANNOTATION, &wanted)
        }
        (_, Some(_)) => edits.remove(Parent::Annotations, PROTECTED_BY_ANNOTATION),
        (_, None) => {}
    }
}

/// Puts the label back if an update has dropped it only because a manifest lacks it.
pub fn keep(request: &Request<'_, '_>, new: &Metadata<'_>, old: &Metadata<'_>, edits: &mut Edits) {
    if old.is_protected()
        && new.labels.value(PROTECTION_LABEL).is_none()
        && matches!(classify(PROTECTION_LABEL, request, new, old), Removal::ByAccident)
    {
        edits.set(Parent::Labels, PROTECTION_LABEL, "true");
    }
}

/// `svcat --abandon` removes the finalizer and then deletes. If only its second step were refused, the
/// object would be left with nothing to tell its broker of a later deletion.
pub fn check_abandon(
    request: &Request<'_, '_>,
    new: &Metadata<'_>,
    old: &Metadata<'_>,
    out: &mut Findings,
) {
    let drops_finalizer = old.finalizers.has_ours && !new.finalizers.has_ours;
    if drops_finalizer
        && request.field_manager.is_empty()
        && old.is_protected()
        && new.is_protected()
        && !old.is_deleting()
    {
        check_deletion(request.kind.name(), old, out);
    }
}

/// Warns of a value that looks as if it protected the object.
pub fn check_value(new: &Metadata<'_>, old: Option<&Metadata<'_>>, out: &mut Findings) {
    let value = new.labels.value(PROTECTION_LABEL);
    let is_new = value != old.and_then(|old| old.labels.value(PROTECTION_LABEL));
    if is_new && value.is_some_and(|value| ![r#""true""#, r#""false""#].contains(&value)) {
        out.warn(
            Path::from("metadata.labels").key(PROTECTION_LABEL),
            r#"only "true" protects from deletion"#,
        );
    }
}

/// Denies the deletion of an object that has the label.
pub fn check_deletion(kind: &str, object: &Metadata<'_>, out: &mut Findings) {
    if object.is_protected() {
        let kind = Kind::named(kind).map_or("KIND".into(), |kind| kind.name().to_lowercase());
        let name = as_argument(&object.name);
        let message = format!(
            "this object is protected from deletion; if you mean to delete it, first remove the label \
             with: kubectl label {kind} {name} {PROTECTION_LABEL}-"
        );
        out.deny(Path::from("metadata.labels").key(PROTECTION_LABEL), Cause::Forbidden, message);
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
             kubectl get serviceinstances,servicebindings,servicebrokers -n {} -l {PROTECTION_LABEL}=true",
            as_argument(&namespace.name)
        );
        out.deny("metadata.name", Cause::Forbidden, message);
    }
}

/// A name for a command that the user may paste.
fn as_argument(name: &str) -> &str {
    if Name::Subdomain.fits(name) { name } else { "NAME" }
}
