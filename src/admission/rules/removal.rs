//! Whether an update drops our finalizer or label on purpose.
//!
//! Tools that apply a manifest drop them by accident, since the manifest does not have them.

use serde::Deserialize;

use super::Request;
use crate::api::{
    FINALIZER, Finalizers, LAST_APPLIED_ANNOTATION, List, ManagedFields, Metadata, Object,
};

/// Field managers that only ever apply manifests.
const APPLYING_MANAGERS: [&str; 3] = ["kubectl-client-side-apply", "helm", "helm-controller"];
/// Field managers by which a person, or one of our own tools, changes an object directly.
const EDITING_MANAGERS: [&str; 3] = ["kubectl-patch", "kubectl-edit", "service-catalog"];
/// Helm, and any program that is built on it, writes this annotation.
const HELM_ANNOTATION: &str = "meta.helm.sh/release-name";

/// Why an update lacks something.
pub enum Removal {
    ByAccident,
    OnPurpose,
    InDoubt,
}

/// `name` is the finalizer or the label that the stored object has and the new one lacks.
pub fn classify(
    name: &str,
    request: &Request<'_, '_>,
    new: &Metadata<'_>,
    old: &Metadata<'_>,
) -> Removal {
    let manager = request.field_manager;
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
    if records_an_apply || is_applied_by(name, request, new) {
        Removal::ByAccident
    } else if manager.is_empty() && last_applied.is_none() {
        // As `svcat --abandon` does.
        Removal::OnPurpose
    } else {
        Removal::InDoubt
    }
}

/// Whether `managedFields` shows that a manager of unknown name applies this object's manifest.
fn is_applied_by(name: &str, request: &Request<'_, '_>, new: &Metadata<'_>) -> bool {
    let manager = request.field_manager;
    if manager.is_empty() {
        return false;
    }
    stored_managed_fields(request).iter().filter(|entry| entry.manager == manager).any(|entry| {
        let owns =
            |name: &str| entry.fields.get().is_some_and(|fields| fields.get().contains(name));
        if entry.operation == "Apply" {
            // A server-side apply removes only what its own manifest used to list.
            owns(name)
        } else {
            owns(HELM_ANNOTATION)
                || (owns(LAST_APPLIED_ANNOTATION)
                    && name == FINALIZER
                    && has_the_applied_finalizers(new))
        }
    })
}

/// They can be a third of an object, so they are not read with the rest of its metadata.
fn stored_managed_fields<'a>(request: &Request<'_, 'a>) -> List<ManagedFields<'a>> {
    #[derive(Deserialize)]
    struct Stored<'a> {
        #[serde(borrow)]
        metadata: Managed<'a>,
    }
    #[derive(Deserialize)]
    struct Managed<'a> {
        #[serde(borrow, rename = "managedFields")]
        entries: List<ManagedFields<'a>>,
    }
    let stored = (request.raw_old)().and_then(|old| serde_json::from_str::<Stored>(old.get()).ok());
    stored.map(|stored| stored.metadata.entries).unwrap_or_default()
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
        let text = new.annotation(LAST_APPLIED_ANNOTATION)?;
        serde_json::from_str::<Manifest>(&text).ok()?.metadata.finalizers
    };
    listed().is_some_and(|listed| listed.count == new.finalizers.count)
}
