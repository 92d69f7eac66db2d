//! What an update may do to a binding's spec.

use super::check_access;
use crate::{
    admission::{
        Cause, Findings,
        rules::{
            Request, counter,
            edits::{Edits, Parent},
            facts::{Source, Unknown},
            identity, newer_fields, require,
        },
    },
    api::{
        Binding, BindingSpec, ManagedFields, StoredObject, TRANSFORMS_CHANGED_ANNOTATION,
        binding_id,
    },
    syntax::Path,
};

/// The field manager that Kubernetes derives from the name of the Go controller's program, and of ours.
const CONTROLLER: &str = "service-catalog";

/// Keeps what the server and the controller set, so that a manifest can be applied again.
pub fn mutate<'a>(
    request: &Request<'_, 'a>,
    new: &mut Binding<'a>,
    old: &Binding<'a>,
    edits: &mut Edits,
) {
    identity::end_restore(&new.metadata, edits);
    let (spec, stored) = (&mut *new.spec, &*old.spec);
    // A manifest may name the ID that the binding had before its rotations.
    let current_id = old.status.current_id(&stored.external_id);
    if !spec.external_id.is_empty() && binding_id::follows(current_id, &spec.external_id) {
        spec.external_id = "".into();
    }
    for (field, text, stored) in [
        ("externalID", &mut spec.external_id, current_id),
        ("secretName", &mut spec.secret_name, &*stored.secret_name),
    ] {
        if text.is_empty() && !stored.is_empty() {
            edits.set(Parent::Spec, field, stored);
            *text = stored.to_owned().into();
        }
    }
    if counter::keeps_stored(spec.rotate_requests, stored.rotate_requests) {
        spec.rotate_requests = stored.rotate_requests;
        edits.set(Parent::Spec, "rotateRequests", &stored.rotate_requests);
    }
    newer_fields::keep(request, "rotation", &mut spec.rotation, &stored.rotation, edits);
    newer_fields::keep(
        request,
        "secretTemplate",
        &mut spec.secret_template,
        &stored.secret_template,
        edits,
    );
    newer_fields::keep_escapes(
        request,
        &mut spec.secret_transforms,
        &stored.secret_transforms,
        edits,
    );
    let is_unrecorded = old.status.is_bound() && !old.status.credentials.is_set();
    if is_unrecorded && spec.secret_transforms != stored.secret_transforms {
        edits.set(Parent::Annotations, TRANSFORMS_CHANGED_ANNOTATION, "true");
    }
    if asks_for_rotation(spec, stored) && request.settings.originating_identity {
        return identity::record(&spec.user_info, Some(request.user), edits);
    }
    identity::record(&spec.user_info, stored.user_info.get(), edits);
    spec.user_info.clone_from(&stored.user_info);
    if new.same_spec(old) {
        edits.respell((request.raw_specs)(), &[]);
    }
}

fn asks_for_rotation(new: &BindingSpec<'_>, old: &BindingSpec<'_>) -> bool {
    new.rotate_requests != old.rotate_requests
        || (new.rotation.is_set() && new.rotation != old.rotation)
}

pub fn check<'a>(
    request: &Request<'_, 'a>,
    new: &Binding<'a>,
    old: &Binding<'a>,
    out: &mut Findings,
) {
    // A new field does not compile until it is said whether it may change.
    let BindingSpec {
        instance_ref,
        parameters,
        parameters_from,
        secret_name,
        secret_transforms,
        secret_template: _,
        rotation: _,
        rotate_requests: _,
        external_id,
        user_info,
    } = &*new.spec;
    let stored = &*old.spec;
    let rotates = asks_for_rotation(&new.spec, stored);
    let fixed = [
        ("instanceRef", *instance_ref != stored.instance_ref),
        ("parameters", *parameters != stored.parameters),
        ("parametersFrom", *parameters_from != stored.parameters_from),
        ("secretName", *secret_name != stored.secret_name),
        // Only the controller writes the status, and so only it can name the next ID.
        (
            "externalID",
            *external_id != stored.external_id
                && **external_id != *old.status.current_id(&stored.external_id),
        ),
        ("userInfo", *user_info != stored.user_info && !rotates),
    ];
    for (field, _) in fixed.into_iter().filter(|(_, changed)| *changed) {
        out.deny(
            Path::spec(field),
            Cause::Forbidden,
            "cannot change; create another binding instead",
        );
    }
    if rotates || *secret_transforms != stored.secret_transforms {
        check_access(request, &new.spec, out);
    }
    if out.denials.is_empty()
        && is_from_go_controller(request, old)
        && require(is_taken_over(request, old), || "spec".into(), "read the instance's class", out)
            == Some(false)
    {
        let message = "cannot change until this project's controller runs; the Go controller would bind \
                       again, and might revoke the credentials";
        out.deny("spec", Cause::Forbidden, message);
    }
}

/// Only our controller puts the finalizer on a class that is in use.
fn is_taken_over(request: &Request<'_, '_>, binding: &Binding<'_>) -> Result<bool, Unknown> {
    let Request { facts, namespace, .. } = *request;
    let instance = facts.instance(Source::Cache, namespace, &binding.spec.instance_ref.name)?;
    let Some(choice) = instance.and_then(|instance| instance.choice()) else { return Ok(false) };
    let (style, name) = choice.class;
    let classes = facts.classes(Source::Cache, choice.scope, namespace, style, name)?;
    Ok(classes.iter().any(|class| class.has_finalizer))
}

/// Our controller writes an `observedGeneration`, and the Go one drops it.
fn is_from_go_controller(request: &Request<'_, '_>, old: &Binding<'_>) -> bool {
    let has_written_status = || {
        let Some(object) = (request.raw_old)().and_then(StoredObject::metadata_of) else {
            return false;
        };
        let mut entries =
            object.managed_fields.iter().filter_map(|json| serde_json::from_str(json.get()).ok());
        entries.any(|entry: ManagedFields<'_>| {
            entry.manager == CONTROLLER
                && entry.fields.get().is_some_and(|json| json.get().contains("\"f:status\""))
        })
    };
    old.status.is_bound() && *old.status.observed_generation == 0 && has_written_status()
}
