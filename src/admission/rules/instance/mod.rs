//! ServiceInstance.

mod abandon;
mod annotations;
mod changes;
mod hints;
mod maintenance;
mod mutate;
mod plans;
mod policies;
mod quota;
mod selectors;
mod status;
mod update;

use super::{
    Request, Rules, access, counter,
    edits::Edits,
    external_id, parameters,
    plan_schema::{self, ParameterCheck, Plan},
    progress,
};
use crate::{
    admission::{Cause, Findings},
    api::{
        Instance, InstanceSpec, Kind, Purpose, SCOPES_AND_TIERS, Scope, Status, Tier, field_manager,
    },
    syntax::Path,
};

impl<'a> Rules<'a> for InstanceSpec<'a> {
    type Status = Status<'a>;

    fn mutate(
        request: &Request<'_, 'a>,
        new: &mut Instance<'a>,
        old: Option<&Instance<'a>>,
        edits: &mut Edits,
        out: &mut Findings,
    ) {
        match old {
            None => mutate::create(request, new, edits, out),
            Some(old) => mutate::update(request, new, old, edits, out),
        }
        mutate::label(new, edits);
        annotations::derive(request, new, old, edits, out);
        mutate::guard_conversion(request, new, old, edits);
    }

    fn validate(
        request: &Request<'_, 'a>,
        new: &Instance<'a>,
        old: Option<&Instance<'a>>,
        out: &mut Findings,
    ) {
        let spec = &*new.spec;
        let selection = selectors::check(spec, out);
        check_refs_agree(spec, out);
        parameters::check(&spec.parameters, &spec.parameters_from, out);
        let stored = old.map(|old| old.spec.update_requests);
        counter::check("spec.updateRequests", spec.update_requests, stored, out);
        match old {
            None => check_create(request, new, out),
            Some(old) => update::check(request, new, old, out),
        }
        if let Some(selection) = selection {
            policies::check(request, selection, new, old, out);
        }
        // Whoever begins to follow the Secrets has them all read anew.
        let known = old.filter(|old| *old.spec.follow_secrets || !*spec.follow_secrets);
        let stored = known.map_or(&[][..], |old| &old.spec.parameters_from);
        let secrets = parameters::new_secrets(request.namespace, &spec.parameters_from, stored);
        access::secrets(request, secrets, out);
        if let Some(selection) = selection
            && old.is_none_or(|old| old.spec.selection() != Some(selection))
        {
            plans::advise(request, selection, out);
        }
        maintenance::check(request, new, old, out);
        if selection.is_some() && old.is_none_or(|old| old.spec.parameters != spec.parameters) {
            check_schema(request, new, old, out);
        }
    }

    fn validate_any(
        request: &Request<'_, 'a>,
        new: &Instance<'a>,
        old: Option<&Instance<'a>>,
        out: &mut Findings,
    ) {
        abandon::check_write(request, new, old, out);
        if field_manager::is_attempt(request.field_manager)
            && let Some(selection) = new.spec.selection()
        {
            policies::check(request, selection, new, old, out);
        }
    }

    fn validate_deletion(request: &Request<'_, 'a>, old: &Instance<'a>, out: &mut Findings) {
        abandon::check_deletion(request, old, out);
    }

    fn validate_status(new: &Instance<'a>, old: &Instance<'a>, out: &mut Findings) {
        status::check(new, old, out);
    }

    fn advise_on_deletion(request: &Request<'_, 'a>, name: &str, out: &mut Findings) {
        let Some(cache) = request.facts.cached(&[Kind::BINDING]) else { return };
        let message = match cache.bindings(request.namespace, name).count() {
            0 => return,
            1 => "this instance is not deprovisioned until its binding is gone".to_owned(),
            count => {
                format!("this instance is not deprovisioned until its {count} bindings are gone")
            }
        };
        out.warn(Path::default(), message);
    }
}

fn check_create(request: &Request<'_, '_>, new: &Instance<'_>, out: &mut Findings) {
    for (scope, tier) in SCOPES_AND_TIERS
        .into_iter()
        .filter(|&(scope, tier)| new.spec.resolved(scope, tier).is_set())
    {
        let message = "the controller sets this after the instance is created";
        out.deny(ref_path(scope, tier), Cause::Forbidden, message);
    }
    progress::check_unreconciled(*new.metadata.generation, *new.status.reconciled_generation, out);
    if new.metadata.is_restore() {
        access::restore(request, out);
    }
    external_id::check(request, &new.metadata, &new.spec.external_id, out);
}

fn check_schema<'a>(
    request: &Request<'_, 'a>,
    new: &Instance<'a>,
    old: Option<&Instance<'a>>,
    out: &mut Findings,
) {
    let Some(choice) = new.spec.choice() else { return };
    let provisioned = old.filter(|old| old.status.is_provisioned());
    let parameter_check = ParameterCheck {
        purpose: if provisioned.is_some() { Purpose::Update } else { Purpose::Provision },
        plan: Plan::Chosen(choice),
        parameters: &new.spec.parameters,
        stored: provisioned.and_then(|old| old.spec.parameters.get()),
        unprovisioned: old.filter(|_| provisioned.is_none()).map(|old| &*old.metadata.name),
        has_sources: !new.spec.parameters_from.is_empty(),
    };
    let exempt = || {
        old.map_or(Ok(new.metadata.is_restore()), |old| {
            changes::is_merge_of_defaults(request, new, old)
        })
    };
    plan_schema::check(request, &parameter_check, exempt, out);
}

fn check_refs_agree(spec: &InstanceSpec<'_>, out: &mut Findings) {
    for (scope, tier) in SCOPES_AND_TIERS {
        if Scope::BOTH.iter().all(|&scope| spec.resolved(scope, tier).is_set()) {
            let message = "cluster and namespaced refs cannot be combined";
            out.deny(ref_path(scope, tier), Cause::Invalid, message);
        }
    }
}

fn ref_path(scope: Scope, tier: Tier) -> Path {
    Path::spec(scope.ref_field(tier))
}
