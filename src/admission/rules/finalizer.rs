//! The catalog's finalizer, without which a deletion never reaches the broker.
//!
//! Removing it on purpose is how a service is abandoned. But tools that apply a manifest also
//! remove it, by accident, whenever the manifest has or had a list of finalizers. The first must
//! work and the second must not. In doubt the finalizer goes: keeping it would turn an abandon into
//! a deprovision.

use serde::Deserialize;

use super::{
    Request,
    edits::{Edits, Parent},
};
use crate::{
    admission::findings::Findings,
    api::{
        FINALIZER, LAST_APPLIED_ANNOTATION,
        meta::{Finalizers, Metadata},
        wire::{List, Object, RawJson, Text},
    },
};

/// Field managers that only ever apply manifests.
const APPLYING_MANAGERS: [&str; 3] = ["kubectl-client-side-apply", "helm", "helm-controller"];
/// Field managers by which a person changes an object directly.
const EDITING_MANAGERS: [&str; 2] = ["kubectl-patch", "kubectl-edit"];
/// Helm, and any program that is built on it, writes this annotation.
const HELM_ANNOTATION: &str = "meta.helm.sh/release-name";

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
    match old.map_or(Removal::ByAccident, |old| classify(request.field_manager, new, old)) {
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

/// Why an update lacks the finalizer.
enum Removal {
    ByAccident,
    OnPurpose,
    InDoubt,
}

fn classify(manager: &str, new: &Metadata<'_>, old: &Metadata<'_>) -> Removal {
    // A client that has fetched the object sends its UID. Without one, this is a replace from a
    // manifest.
    if new.uid.is_empty() || APPLYING_MANAGERS.contains(&manager) {
        return Removal::ByAccident;
    }
    if EDITING_MANAGERS.contains(&manager) {
        return Removal::OnPurpose;
    }
    let last_applied = new.annotations.value(LAST_APPLIED_ANNOTATION);
    let records_an_apply = last_applied.is_some()
        && last_applied != old.annotations.value(LAST_APPLIED_ANNOTATION)
        && manager != "kubectl-replace";
    if records_an_apply || is_applied_by(manager, new, old) {
        Removal::ByAccident
    } else if manager.is_empty() && last_applied.is_none() {
        // As `svcat --abandon` does.
        Removal::OnPurpose
    } else {
        Removal::InDoubt
    }
}

/// Whether `managedFields` shows that a manager of unknown name applies this object's manifest.
fn is_applied_by(manager: &str, new: &Metadata<'_>, old: &Metadata<'_>) -> bool {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Entry<'a> {
        #[serde(borrow)]
        manager: Text<'a>,
        operation: Text<'a>,
        #[serde(rename = "fieldsV1")]
        fields: RawJson<'a>,
    }
    let entries = old.managed_fields.get().and_then(|list| serde_json::from_str(list.get()).ok());
    let entries: List<Entry> = entries.unwrap_or_default();
    entries.iter().filter(|entry| !manager.is_empty() && entry.manager == manager).any(|entry| {
        let owns =
            |name: &str| entry.fields.get().is_some_and(|fields| fields.get().contains(name));
        if entry.operation == "Apply" {
            // A server-side apply removes only what its own manifest used to list.
            owns(FINALIZER)
        } else {
            owns(HELM_ANNOTATION)
                || (owns(LAST_APPLIED_ANNOTATION) && has_the_applied_finalizers(new))
        }
    })
}

/// Whether the last applied manifest lists finalizers, and the object now has just as many.
fn has_the_applied_finalizers(new: &Metadata<'_>) -> bool {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Manifest {
        metadata: Object<Listed>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Listed {
        finalizers: Option<Finalizers>,
    }
    let listed = || {
        let text: String =
            serde_json::from_str(new.annotations.value(LAST_APPLIED_ANNOTATION)?).ok()?;
        serde_json::from_str::<Manifest>(&text).ok()?.metadata.finalizers
    };
    listed().is_some_and(|listed| listed.count == new.finalizers.count)
}
