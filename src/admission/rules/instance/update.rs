//! What a change to an instance's spec may do.

use super::{changes, changes::Part, plans, ref_path, selectors, status};
use crate::{
    admission::rules::{
        Request, access,
        findings::{Findings, Reason},
        require,
    },
    api::{
        Scope,
        instance::{Instance, InstanceStatus},
        kind::{Style, Tier},
    },
    syntax::path::Quoted,
};

pub fn check<'a>(
    request: &Request<'_, 'a>,
    new: &Instance<'a>,
    old: &Instance<'a>,
    out: &mut Findings,
) {
    check_stored_selectors(old, out);
    check_fixed_fields(new, old, out);
    check_who_resolves(request, new, old, out);
    for scope in
        Scope::BOTH.into_iter().filter(|&scope| changes::plan_changed(scope, &new.spec, &old.spec))
    {
        if new.spec.resolved(scope, Tier::Plan).is_set() {
            out.deny(
                ref_path(scope, Tier::Plan),
                Reason::Forbidden,
                "must be cleared when the plan changes",
            );
        }
        plans::check_change(request, scope, &new.spec, &old.spec, out);
    }
    if request.settings.locking {
        check_lock(new, old, out);
    }
    status::against_spec(new).deny(out);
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

fn check_fixed_fields(new: &Instance<'_>, old: &Instance<'_>, out: &mut Findings) {
    let (new, old) = (&*new.spec, &*old.spec);
    for (scope, style) in
        Scope::BOTH.into_iter().flat_map(|scope| Style::ALL.map(|style| (scope, style)))
    {
        if new.selector(scope, Tier::Class, style) != old.selector(scope, Tier::Class, style) {
            let message = "the class cannot change; create another instance instead";
            out.deny(selectors::path(scope, Tier::Class, style), Reason::Invalid, message);
        }
    }
    if new.external_id != old.external_id {
        out.deny("spec.externalID", Reason::Invalid, "cannot change");
    }
    let (requests, stored) = (*new.update_requests, *old.update_requests);
    if requests < stored {
        out.deny(
            "spec.updateRequests",
            Reason::Invalid,
            format!("{requests}: must not fall below {stored}"),
        );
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
        let allowed = access::may_resolve(request, &old.metadata.name);
        if require(allowed, || ref_path(scope, tier), "check the permission to set refs", out)
            == Some(false)
        {
            let message = "only the controller sets this: it takes permission to update serviceinstances/status";
            out.deny(ref_path(scope, tier), Reason::Forbidden, message);
        }
    }
}

/// The broker is told who asked for an operation, so the spec holds still until it ends. Two
/// changes pass, since without them the operation might never end.
fn check_lock<'a>(new: &Instance<'a>, old: &Instance<'a>, out: &mut Findings) {
    let operation = &*old.status.current_operation;
    if operation.is_empty() || new.metadata.generation == old.metadata.generation {
        return;
    }
    let corrects_parameters = is_retrying(&old.status)
        && changes::only(&[Part::Parameters, Part::ParametersFrom, Part::UserInfo], new, old);
    let fills_in_refs = changes::only(&[Part::Refs], new, old)
        && changes::refs(&new.spec, &old.spec)
            .all(|(scope, tier)| !old.spec.resolved(scope, tier).is_set());
    if !corrects_parameters && !fills_in_refs {
        out.deny(
            "spec",
            Reason::Forbidden,
            format!("cannot change until the operation {} ends", Quoted(operation)),
        );
    }
}

/// Whether the controller keeps repeating a call that the broker refuses.
fn is_retrying(status: &InstanceStatus<'_>) -> bool {
    const REFUSALS: [&str; 3] =
        ["ProvisionCallFailed", "UpdateInstanceCallFailed", "ErrorWithParameters"];
    matches!(&*status.current_operation, "Provision" | "Update")
        && !*status.async_op_in_progress
        && !*status.orphan_mitigation_in_progress
        && status.conditions.iter().any(|condition| {
            condition.r#type == "Ready"
                && condition.status == "False"
                && REFUSALS.contains(&&*condition.reason)
        })
}
