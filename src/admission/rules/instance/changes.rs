//! What an update does to an instance's spec.

use crate::{
    admission::rules::{Request, access, facts::Unknown},
    api::{Instance, InstanceSpec, SCOPES_AND_TIERS, Scope, Tier, field_manager},
    syntax::json::Tree,
};

/// The parts of a spec that rules tell apart.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Refs,
    MaintenanceVersion,
    Parameters,
    ParametersFrom,
    UpdateRequests,
    FollowSecrets,
    UserInfo,
}

/// Whether the specs are the same outside these parts.
pub fn only<'a>(parts: &[Part], new: &Instance<'a>, old: &Instance<'a>) -> bool {
    // A new field does not compile until it is compared here.
    let InstanceSpec {
        cluster_service_class_external_name: _,
        cluster_service_class_external_id: _,
        cluster_service_class_name: _,
        cluster_service_plan_external_name: _,
        cluster_service_plan_external_id: _,
        cluster_service_plan_name: _,
        service_class_external_name: _,
        service_class_external_id: _,
        service_class_name: _,
        service_plan_external_name: _,
        service_plan_external_id: _,
        service_plan_name: _,
        cluster_service_class_ref: _,
        cluster_service_plan_ref: _,
        service_class_ref: _,
        service_plan_ref: _,
        parameters,
        parameters_from,
        external_id,
        user_info,
        update_requests,
        maintenance_version,
        follow_secrets,
    } = &*new.spec;
    let may_differ = |part| parts.contains(&part);
    let is_selected_alike =
        |(scope, tier)| new.spec.selectors(scope, tier) == old.spec.selectors(scope, tier);
    SCOPES_AND_TIERS.into_iter().all(is_selected_alike)
        && (may_differ(Part::Refs) || refs(&new.spec, &old.spec).next().is_none())
        && *external_id == old.spec.external_id
        && (may_differ(Part::UpdateRequests) || *update_requests == old.spec.update_requests)
        && (may_differ(Part::FollowSecrets) || *follow_secrets == old.spec.follow_secrets)
        && (may_differ(Part::MaintenanceVersion)
            || *maintenance_version == old.spec.maintenance_version)
        && (may_differ(Part::ParametersFrom) || *parameters_from == old.spec.parameters_from)
        && (may_differ(Part::UserInfo) || *user_info == old.spec.user_info)
        && (may_differ(Part::Parameters) || *parameters == old.spec.parameters)
        && new.same_spec_errors(old)
}

/// The refs that differ.
pub fn refs<'s, 'a>(
    new: &'s InstanceSpec<'a>,
    old: &'s InstanceSpec<'a>,
) -> impl Iterator<Item = (Scope, Tier)> + use<'s, 'a> {
    SCOPES_AND_TIERS
        .into_iter()
        .filter(|&(scope, tier)| new.resolved(scope, tier) != old.resolved(scope, tier))
}

/// Whether a ref is set or changed, as the controller does before it calls a broker.
pub fn sets_refs<'a>(new: &InstanceSpec<'a>, old: &InstanceSpec<'a>) -> bool {
    refs(new, old).any(|(scope, tier)| new.resolved(scope, tier).is_set())
}

/// Whether any of a scope's plan selectors differs.
pub fn plan_changed(scope: Scope, new: &InstanceSpec<'_>, old: &InstanceSpec<'_>) -> bool {
    new.selectors(scope, Tier::Plan) != old.selectors(scope, Tier::Plan)
}

/// Whether any class selector differs, in either scope.
pub fn class_changed(new: &InstanceSpec<'_>, old: &InstanceSpec<'_>) -> bool {
    Scope::BOTH
        .into_iter()
        .any(|scope| new.selectors(scope, Tier::Class) != old.selectors(scope, Tier::Class))
}

/// Whether this is the controller merging a class's and a plan's default parameters in, which it
/// does on the user's behalf before it provisions.
pub fn is_merge_of_defaults<'a>(
    request: &Request<'_, 'a>,
    new: &Instance<'a>,
    old: &Instance<'a>,
) -> Result<bool, Unknown> {
    let only_adds_keys = || match (old.spec.parameters.get(), new.spec.parameters.get()) {
        (Some(stored), Some(merged)) => {
            Tree::new(stored).root().is_kept_by(Tree::new(merged).root())
        }
        (stored, _) => stored.is_none(),
    };
    Ok(!old.status.is_provisioned()
        && only(&[Part::Refs, Part::Parameters, Part::UserInfo], new, old)
        && only_adds_keys()
        && access::may_resolve(request, &old.metadata.name)?)
}

/// Whether this is the controller asking for an update on the user's behalf, since a Secret has changed.
pub fn is_following_secrets<'a>(
    request: &Request<'_, 'a>,
    new: &Instance<'a>,
    old: &Instance<'a>,
) -> Result<bool, Unknown> {
    Ok(field_manager::is_resolution(request.field_manager)
        && *old.spec.follow_secrets
        && only(&[Part::UpdateRequests, Part::UserInfo], new, old)
        && access::may_resolve(request, &old.metadata.name)?)
}
