//! Rules that look an instance's class and plan up in the catalog.

use super::{hints, ref_path, selectors};
use crate::{
    admission::{
        Cause, Finding, Findings,
        index::Offering,
        rules::{
            Request,
            edits::{Edits, Parent},
            facts::{Source, Unknown, confirmed},
            require,
        },
    },
    api::{Choice, Instance, InstanceSpec, Scope, Selection, Style, Tier},
    syntax::{Path, Quoted, listed},
};

/// Selects the class's only plan, in the style that the class is selected in.
pub fn choose_default(
    request: &Request<'_, '_>,
    spec: &mut InstanceSpec<'_>,
    edits: &mut Edits,
    out: &mut Findings,
) {
    // The validator explains invalid selectors better than a failed search would.
    let Some(selection) = selectors::check(spec, &mut Findings::default()) else { return };
    let Selection { scope, style, .. } = selection;
    let plan = confirmed(|source| only_plan(request, source, selection));
    match require(
        plan,
        || selectors::path(scope, Tier::Plan, style),
        "look for a default plan",
        out,
    ) {
        Some(Ok(plan)) => {
            edits.set(Parent::Spec, scope.selector_field(Tier::Plan, style), plan.selector(style));
            *spec.plan_selector_mut(scope, style) = plan.selector(style).to_owned().into();
        }
        Some(Err(finding)) => out.push(finding),
        None => {}
    }
}

fn only_plan<'r>(
    request: &Request<'r, '_>,
    source: Source,
    selection: Selection<'_>,
) -> Result<Result<&'r Offering, Finding>, Unknown> {
    let Selection { scope, style, class, .. } = selection;
    let Request { facts, namespace, .. } = *request;
    let kind = Tier::Class.kind(scope);
    let quoted = Quoted(class);
    let deny = |tier, reason, message: String| {
        Ok(Err(Finding::new(selectors::path(scope, tier, style), reason, message)))
    };
    let class = match facts.classes(source, scope, namespace, style, class)?[..] {
        [class] => class,
        [] => {
            let cache = facts.cached(&[kind]);
            let hint =
                cache.map(|cache| hints::for_class(request, cache, selection)).unwrap_or_default();
            let message = format!("no {kind} matches {quoted}, so there is no default plan{hint}");
            return deny(Tier::Class, Cause::NotFound, message);
        }
        _ => {
            let message =
                format!("more than one {kind} matches {quoted}, so there is no default plan");
            return deny(Tier::Class, Cause::Invalid, message);
        }
    };
    let mut plans = facts.plans(source, scope, namespace, &class.name)?;
    plans.retain(|plan| !plan.removed);
    match plans[..] {
        [plan] => Ok(Ok(plan)),
        [] => deny(
            Tier::Plan,
            Cause::Required,
            format!("class {quoted} has no available plan to use as the default"),
        ),
        _ => {
            plans.sort_by_key(|plan| &plan.external_name);
            let mut choices = listed(plans.iter().map(|plan| plan.selector(style)), 50);
            if style != Style::ExternalName {
                choices += &format!(
                    " (named {})",
                    listed(plans.iter().map(|plan| &*plan.external_name), 50)
                );
            }
            let message = format!("class {quoted} has several plans, so choose one of {choices}");
            deny(Tier::Plan, Cause::Required, message)
        }
    }
}

/// The field to blame for a change of plan.
pub fn changed_path(scope: Scope, new: &InstanceSpec<'_>, old: &InstanceSpec<'_>) -> Path {
    match new.styles(scope, Tier::Plan).chain(old.styles(scope, Tier::Plan)).next() {
        Some(style) => selectors::path(scope, Tier::Plan, style),
        None => ref_path(scope, Tier::Plan),
    }
}

/// The class, and the plan that the broker last confirmed. With none confirmed, the chosen one.
pub fn in_force<'s>(instance: &'s Instance<'_>) -> Option<Choice<'s>> {
    let choice = instance.spec.choice()?;
    choice.with_plan_id(instance.status.external_properties.plan_id()).or(Some(choice))
}

/// Whether the new spec selects the plan that the broker last confirmed.
pub fn goes_back<'a>(
    request: &Request<'_, 'a>,
    new: &Instance<'a>,
    old: &Instance<'a>,
) -> Result<bool, Unknown> {
    let confirmed_plan = old.status.external_properties.plan_id();
    let Some(choice) = new.spec.choice().filter(|_| !confirmed_plan.is_empty()) else {
        return Ok(false);
    };
    let found = confirmed(|source| {
        let plan = request.facts.chosen(source, request.namespace, choice)?.and_then(|both| both.1);
        Ok(plan.filter(|plan| *plan.external_id == *confirmed_plan).ok_or(()))
    });
    Ok(found?.is_ok())
}

/// An instance stays on a plan that is not `planUpdatable`, by its own word or else by its class's.
/// One that the controller has not resolved yet may change freely.
pub fn check_change<'a>(
    request: &Request<'_, 'a>,
    scope: Scope,
    new: &Instance<'a>,
    old: &Instance<'a>,
    out: &mut Findings,
) {
    let Some(class) =
        [new, old].into_iter().find_map(|one| one.spec.resolved(scope, Tier::Class).get())
    else {
        return;
    };
    let plan = in_force(old).map_or((Style::Name, ""), |choice| choice.plan);
    let choice = Choice { scope, class: (Style::Name, &class.name), plan };
    let path = || changed_path(scope, &new.spec, &old.spec);
    let updatable = confirmed(|source| {
        let Some((class, plan)) = request.facts.chosen(source, request.namespace, choice)? else {
            let (kind, name) = (Tier::Class.kind(scope), Quoted(&class.name));
            return Ok(Err(format!("the plan cannot change, since {kind} {name} is gone")));
        };
        let (what, deciding) = match plan {
            Some(plan) if plan.plan_updatable.is_some() => ("plan", plan),
            _ => ("class", class),
        };
        if deciding.plan_updatable == Some(true) || goes_back(request, new, old)? {
            return Ok(Ok(()));
        }
        let name = Quoted(&deciding.external_name);
        Ok(Err(format!("{what} {name} does not let instances change plan")))
    });
    if let Some(Err(message)) =
        require(updatable, path, "check that the class allows plan changes", out)
    {
        out.deny(path(), Cause::Forbidden, message);
    }
}

/// Warns of a class or plan that is not in the catalog. It may still be created, so this never
/// denies.
pub fn advise(request: &Request<'_, '_>, selection: Selection<'_>, out: &mut Findings) {
    let Selection { scope, style, class, plan } = selection;
    let namespace = request.namespace;
    let kinds @ [class_kind, plan_kind] = Tier::BOTH.map(|tier| tier.kind(scope));
    let Some(cache) = request.facts.cached(&kinds) else { return };
    let mut warn = |tier, message: String| out.warn(selectors::path(scope, tier, style), message);
    let removed = |name| format!("{} has been removed from the broker's catalog", Quoted(name));
    let found = match cache.classes(scope, namespace, style, class)[..] {
        [found] => found,
        [] => {
            let hint = hints::for_class(request, cache, selection);
            return warn(Tier::Class, format!("no {class_kind} matches {}{hint}", Quoted(class)));
        }
        _ => return,
    };
    if found.removed {
        warn(Tier::Class, removed(class));
    }
    match cache.plan(scope, namespace, &found.name, style, plan) {
        Some(found) if found.removed => warn(Tier::Plan, removed(plan)),
        None if !plan.is_empty() => {
            let hint = hints::for_plan(request, cache, selection, found);
            warn(
                Tier::Plan,
                format!("no {plan_kind} of this class matches {}{hint}", Quoted(plan)),
            );
        }
        _ => {}
    }
}
