//! Filling in an instance.

use super::{
    changes::{self, Part},
    plans,
};
use crate::{
    admission::{
        Findings,
        rules::{
            Request, counter,
            edits::{Edits, Parent},
            external_id, identity, newer_fields, require,
        },
    },
    api::{
        CONVERSION_ANNOTATION, Instance, InstanceSpec, Object, SCOPES_AND_TIERS, Scope, Text, Tier,
        field_manager,
    },
    syntax::Path,
};

pub fn create(
    request: &Request<'_, '_>,
    new: &mut Instance<'_>,
    edits: &mut Edits,
    out: &mut Findings,
) {
    external_id::on_create(request, &new.metadata, &new.spec.external_id, edits, out);
    identity::on_create(request, &new.metadata, &new.spec.user_info, edits, out);
    // An exported object brings refs, which may mean something else in this cluster.
    SCOPES_AND_TIERS
        .into_iter()
        .for_each(|(scope, tier)| clear_ref(&mut new.spec, scope, tier, edits));
    if out.denials.is_empty() && !selects_plan(&new.spec) {
        plans::choose_default(request, &mut new.spec, edits, out);
    }
}

pub fn update<'a>(
    request: &Request<'_, 'a>,
    new: &mut Instance<'a>,
    old: &Instance<'a>,
    edits: &mut Edits,
    out: &mut Findings,
) {
    identity::end_restore(&new.metadata, edits);
    // The stored plan would not fit a class that is now selected in another scope or style.
    let way = |spec: &InstanceSpec<'_>| {
        spec.selection().map(|selection| (selection.scope, selection.style))
    };
    let is_reselected = !old.spec.is_resolved(Tier::Class) && way(&new.spec) != way(&old.spec);
    if !selects_plan(&new.spec) {
        if is_reselected {
            plans::choose_default(request, &mut new.spec, edits, out);
        } else {
            carry_over_plan(&mut new.spec, &old.spec, edits);
        }
    }
    carry_over(&mut new.spec, &old.spec, edits);
    let stored = &old.spec.maintenance_version;
    newer_fields::keep(
        request,
        "maintenanceVersion",
        &mut new.spec.maintenance_version,
        stored,
        edits,
    );
    newer_fields::keep(
        request,
        "followSecrets",
        &mut new.spec.follow_secrets,
        &old.spec.follow_secrets,
        edits,
    );
    follow_secrets(request, new, old, edits);
    if changes::only(&[Part::Refs, Part::UserInfo], new, old) {
        let refs = changes::refs(&new.spec, &old.spec).map(|(scope, tier)| scope.ref_field(tier));
        return edits.respell((request.raw_specs)(), &refs.collect::<Vec<_>>());
    }
    // If the lookup fails the write is denied. A wrong guess would record the controller as the
    // requester, and the user's identity would be lost.
    let on_own_behalf = request.settings.originating_identity && {
        let is_controller = changes::is_merge_of_defaults(request, new, old)
            .and_then(|merges| Ok(merges || changes::is_following_secrets(request, new, old)?));
        require(is_controller, || Path::spec("parameters"), "check who is asking", out)
            == Some(false)
    };
    let user = if on_own_behalf { Some(request.user) } else { old.spec.user_info.get() };
    identity::record(&new.spec.user_info, user, edits);
}

pub fn label(new: &Instance<'_>, edits: &mut Edits) {
    for (scope, tier) in SCOPES_AND_TIERS {
        let name = new.spec.resolved(scope, tier).get().map(|resolved| &*resolved.name);
        edits.derive_label(&new.metadata, &[scope.ref_field(tier), ".name"].concat(), name);
    }
}

/// Only a conversion may write its annotation. Anyone else could use it to put values into the
/// `v2alpha1` spec that no schema has seen.
pub fn guard_conversion(
    request: &Request<'_, '_>,
    new: &Instance<'_>,
    old: Option<&Instance<'_>>,
    edits: &mut Edits,
) {
    let carried = new.metadata.annotations.value(CONVERSION_ANNOTATION);
    let stored = old.and_then(|old| old.metadata.annotations.value(CONVERSION_ANNOTATION));
    if !request.converted && carried.is_some() && carried != stored {
        edits.remove(Parent::Annotations, CONVERSION_ANNOTATION);
    }
}

/// The controller asks for an update by noting the count in the status, and writing the spec unchanged.
fn follow_secrets<'a>(
    request: &Request<'_, 'a>,
    new: &mut Instance<'a>,
    old: &Instance<'a>,
    edits: &mut Edits,
) {
    let wanted = old.status.followed_secrets.update_requests;
    if field_manager::is_resolution(request.field_manager)
        && *new.spec.update_requests < *wanted
        && changes::only(&[], new, old)
    {
        new.spec.update_requests = wanted;
        edits.set(Parent::Spec, "updateRequests", &wanted);
    }
}

/// Keeps what the server and the controller set, so that a manifest can be applied again.
fn carry_over<'a>(spec: &mut InstanceSpec<'a>, old: &InstanceSpec<'a>, edits: &mut Edits) {
    if spec.external_id.is_empty() && !old.external_id.is_empty() {
        spec.external_id.clone_from(&old.external_id);
        edits.set(Parent::Spec, "externalID", &old.external_id);
    }
    if counter::keeps_stored(spec.update_requests, old.update_requests) {
        spec.update_requests = old.update_requests;
        edits.set(Parent::Spec, "updateRequests", &old.update_requests);
    }
    let class_changed = !old.is_resolved(Tier::Class) && changes::class_changed(spec, old);
    for (scope, tier) in SCOPES_AND_TIERS {
        let stored = old.resolved(scope, tier);
        if tier == Tier::Plan && (class_changed || changes::plan_changed(scope, spec, old)) {
            clear_ref(spec, scope, tier, edits);
        } else if stored.is_set() && !spec.resolved(scope, tier).is_set() {
            spec.resolved_mut(scope, tier).clone_from(stored);
            edits.set(Parent::Spec, scope.ref_field(tier), &**stored);
        }
    }
}

fn carry_over_plan(spec: &mut InstanceSpec<'_>, old: &InstanceSpec<'_>, edits: &mut Edits) {
    for scope in Scope::BOTH {
        for style in old.styles(scope, Tier::Plan) {
            let plan = old.selector(scope, Tier::Plan, style);
            *spec.plan_selector_mut(scope, style) = Text::from(plan.to_owned());
            edits.set(Parent::Spec, scope.selector_field(Tier::Plan, style), plan);
        }
    }
}

fn selects_plan(spec: &InstanceSpec<'_>) -> bool {
    Scope::BOTH.into_iter().any(|scope| spec.selects(scope, Tier::Plan))
}

fn clear_ref(spec: &mut InstanceSpec<'_>, scope: Scope, tier: Tier, edits: &mut Edits) {
    if spec.resolved(scope, tier).is_set() {
        *spec.resolved_mut(scope, tier) = Object::default();
        edits.remove(Parent::Spec, scope.ref_field(tier));
    }
}
