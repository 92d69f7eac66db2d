//! What a change to an instance's spec may do.

use super::{
    changes::{self, Part},
    plans, ref_path, selectors, status,
};
use crate::{
    admission::{
        Cause, Findings,
        rules::{Request, access, require},
    },
    api::{Instance, InstanceSpec, Operation, Scope, Status, Style, Tier},
    syntax::Quoted,
};

pub fn check<'a>(
    request: &Request<'_, 'a>,
    new: &Instance<'a>,
    old: &Instance<'a>,
    out: &mut Findings,
) {
    // Until the controller has found the class, nothing has been provisioned and a mistake can be
    // corrected.
    if old.spec.is_resolved(Tier::Class) || new.spec.is_resolved(Tier::Class) {
        check_stored_selectors(old, out);
        check_class_is_kept(&new.spec, &old.spec, out);
    }
    if new.spec.external_id != old.spec.external_id {
        out.deny("spec.externalID", Cause::Invalid, "cannot change");
    }
    check_who_resolves(request, new, old, out);
    for scope in
        Scope::BOTH.into_iter().filter(|&scope| changes::plan_changed(scope, &new.spec, &old.spec))
    {
        if new.spec.resolved(scope, Tier::Plan).is_set() {
            let message = "must be cleared when the plan changes";
            out.deny(ref_path(scope, Tier::Plan), Cause::Forbidden, message);
        }
        plans::check_change(request, scope, new, old, out);
    }
    // A change of plan clears the plan's ref, which an operation needs. Say that, and not that the
    // ref is missing.
    let changed_plan =
        Scope::BOTH.into_iter().find(|&scope| changes::plan_changed(scope, &new.spec, &old.spec));
    if let Some(scope) = changed_plan
        && let Some(activity) = activity(&old.status)
    {
        return check_change_of_plan_during(activity, request, scope, new, old, out);
    }
    if request.settings.locking {
        check_lock(new, old, out);
    }
    status::against_spec(new).deny(out);
}

/// Only a change of plan that is being retried can be taken back.
fn check_change_of_plan_during<'a>(
    activity: &str,
    request: &Request<'_, 'a>,
    scope: Scope,
    new: &Instance<'a>,
    old: &Instance<'a>,
    out: &mut Findings,
) {
    let path = || plans::changed_path(scope, &new.spec, &old.spec);
    let mut cure = "wait until it is Ready".to_owned();
    if old.status.is_retrying() && old.status.is_provisioned() {
        let goes_back = plans::goes_back(request, new, old);
        if require(goes_back, path, "read the plan", out) != Some(false) {
            return;
        }
        cure += &format!(", or go back to {}", Quoted(old.status.external_properties.plan_name()));
    }
    let message = format!("the plan cannot change while the instance is being {activity}; {cure}");
    out.deny(path(), Cause::Forbidden, message);
}

/// The operation that needs the plan's ref, as a word for a message.
fn activity(status: &Status<'_>) -> Option<&'static str> {
    match status.operation()? {
        Operation::Provision => Some("provisioned"),
        Operation::Update => Some("updated"),
        _ => None,
    }
}

fn check_stored_selectors(old: &Instance<'_>, out: &mut Findings) {
    let mut stored = Findings::default();
    selectors::check(&old.spec, &mut stored);
    for mut finding in stored.denials {
        if !out.denials.contains(&finding) {
            finding.message += " (in the stored spec)";
            out.push(finding);
        }
    }
}

fn check_class_is_kept(new: &InstanceSpec<'_>, old: &InstanceSpec<'_>, out: &mut Findings) {
    for scope in Scope::BOTH {
        for style in Style::ALL {
            if new.selector(scope, Tier::Class, style) != old.selector(scope, Tier::Class, style) {
                let message =
                    "the class cannot change once it is resolved; create another instance instead";
                out.deny(selectors::path(scope, Tier::Class, style), Cause::Invalid, message);
            }
        }
    }
}

/// The controller trusts the refs, so whoever could set them could pick any plan.
fn check_who_resolves<'a>(
    request: &Request<'_, 'a>,
    new: &Instance<'a>,
    old: &Instance<'a>,
    out: &mut Findings,
) {
    for (scope, tier) in changes::refs(&new.spec, &old.spec)
        .filter(|&(scope, tier)| new.spec.resolved(scope, tier).is_set())
    {
        let allowed = match old.metadata.is_restore().then(|| access::may_restore(request)) {
            None | Some(Ok(false)) => access::may_resolve(request, &old.metadata.name),
            Some(may_restore) => may_restore,
        };
        if require(allowed, || ref_path(scope, tier), "check the permission to set refs", out)
            == Some(false)
        {
            let message = "only the controller sets this: it takes permission to update \
                           serviceinstances/status";
            out.deny(ref_path(scope, tier), Cause::Forbidden, message);
        }
    }
}

/// The broker is told who asked for an operation, so the spec cannot change until it ends. Three
/// changes pass, since without them the operation might never end.
fn check_lock<'a>(new: &Instance<'a>, old: &Instance<'a>, out: &mut Findings) {
    let operation = &*old.status.current_operation;
    if operation.is_empty() || new.metadata.generation == old.metadata.generation {
        return;
    }
    let corrections = [
        Part::Parameters,
        Part::ParametersFrom,
        Part::MaintenanceVersion,
        Part::FollowSecrets,
        Part::UserInfo,
    ];
    let is_correction = old.status.is_retrying() && changes::only(&corrections, new, old);
    let upgrades_before_deletion = old.metadata.is_deleting()
        && changes::only(&[Part::MaintenanceVersion, Part::UserInfo], new, old);
    let fills_in_refs = changes::only(&[Part::Refs], new, old)
        && changes::refs(&new.spec, &old.spec)
            .all(|(scope, tier)| !old.spec.resolved(scope, tier).is_set());
    if !is_correction && !upgrades_before_deletion && !fills_in_refs {
        let message = format!("cannot change until the operation {} ends", Quoted(operation));
        out.deny("spec", Cause::Forbidden, message);
    }
}
