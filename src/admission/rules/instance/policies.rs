//! Applying CatalogPolicies to an instance.
//!
//! A user's write is judged on what is at hand, so that its author hears at once. The controller's is
//! judged on live data. It precedes each call to the broker, so it is the one that counts.

use super::{changes, quota::Usage, selectors};
use crate::{
    admission::{
        Cause, Findings,
        index::Offering,
        policy::{Action, PlanFacts, Policy},
        rules::{
            Request,
            facts::{Source, Unknown},
            governing::{Found, applicable, find, find_cached},
            require,
        },
    },
    api::{Choice, FINALIZER, Instance, Scope, Selection, Style, Tier, field_manager},
    syntax::{Path, Quoted, listed},
};

/// How many names a denial suggests, and how many classes it looks through for them.
const SUGGESTED: usize = 10;
const SEARCHED: usize = 1000;
/// How many policies a denial names.
const REPORTED: usize = 5;

/// A restore sets the refs in the update after its create, while the annotation is still stored.
pub fn is_restore(new: &Instance<'_>, old: Option<&Instance<'_>>) -> bool {
    old.map_or(&new.metadata, |old| &old.metadata).is_restore()
}

/// When an instance is judged.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    /// It is created, or its class or plan changes.
    Order,
    /// The controller sets its refs.
    Resolution,
    /// Any other change of the spec, which starts another attempt.
    Change,
    /// The controller is about to call the broker, and has not just set the refs.
    Attempt,
}

/// One write to judge.
pub struct Case<'c, 'r, 'a> {
    pub request: &'c Request<'r, 'a>,
    pub moment: Moment,
    selection: Selection<'c>,
    pub choice: Choice<'c>,
    pub name: &'c str,
    /// The external ID of the plan that the broker last confirmed, or empty.
    pub confirmed_plan: &'c str,
    /// It is yet to be provisioned, and its deletion would never reach the broker.
    lacks_finalizer: bool,
}

/// `None` if the write asks nothing new of the broker. A policy never stops a running service.
fn moment<'a>(
    request: &Request<'_, 'a>,
    new: &Instance<'a>,
    old: Option<&Instance<'a>>,
) -> Option<Moment> {
    let Some(old) = old else { return Some(Moment::Order) };
    if changes::sets_refs(&new.spec, &old.spec) {
        return Some(Moment::Resolution);
    }
    if old.spec.selection() != new.spec.selection() {
        return Some(Moment::Order);
    }
    let leaves_its_plan = || {
        let plan = find_cached(request, new.spec.choice()?)?.plan?;
        let confirmed = old.status.external_properties.plan_id();
        Some(!confirmed.is_empty() && *confirmed != *plan.external_id)
    };
    let is_pending = !old.status.is_provisioned() || leaves_its_plan() == Some(true);
    let moment = if field_manager::is_attempt(request.field_manager) {
        Moment::Attempt
    } else {
        Moment::Change
    };
    (is_pending && new.spec.is_resolved(Tier::Plan)).then_some(moment)
}

/// Judges each attempt to get onto a plan, until one has succeeded.
pub fn check<'a>(
    request: &Request<'_, 'a>,
    selection: Selection<'_>,
    new: &Instance<'a>,
    old: Option<&Instance<'a>>,
    out: &mut Findings,
) {
    let moment = moment(request, new, old).filter(|_| !new.metadata.is_deleting());
    let Some((moment, choice)) = moment.zip(new.spec.choice()) else { return };
    let is_final = matches!(moment, Moment::Resolution | Moment::Attempt);
    let case = Case {
        request,
        moment,
        selection,
        choice,
        name: &new.metadata.name,
        confirmed_plan: old.map_or("", |old| old.status.external_properties.plan_id()),
        lacks_finalizer: is_final
            && !new.metadata.finalizers.has_ours
            && !new.status.is_provisioned(),
    };
    let broken = match case.broken(if is_final { Source::Live } else { Source::Cache }) {
        // The cache may allow, and only a live read may deny.
        Ok(broken)
            if !is_final && broken.iter().any(|(policy, _)| policy.action == Action::Deny) =>
        {
            case.broken(Source::Live)
        }
        broken => broken,
    };
    let path = || selectors::path(selection.scope, Tier::Plan, selection.style);
    let is_restore = is_restore(new, old);
    let broken = if is_restore {
        broken.ok()
    } else {
        require(broken, path, "apply the catalog's policies", out)
    };
    for (policy, problem) in broken.into_iter().flatten() {
        let action = if is_restore { Action::Warn } else { policy.action };
        report(policy, action, &problem, path(), out);
    }
}

/// Denies or warns that a policy is broken. `problem` is the rest of a sentence about the policy.
pub fn report(policy: &Policy, action: Action, problem: &str, path: Path, out: &mut Findings) {
    let dot = if policy.message.is_empty() { "" } else { ". " };
    let message =
        format!("CatalogPolicy {} {problem}{dot}{}", Quoted(&policy.name), policy.message);
    let reported = out.broken_policies.iter().filter(|(_, other)| *other == action).count();
    match action {
        _ if reported >= REPORTED => {}
        Action::Deny => out.deny(path, Cause::Forbidden, message),
        Action::Warn => out.warn(path, message),
    }
    out.broken_policies.push((policy.name.clone(), action));
}

/// Why a policy does not let the plan be ordered, if it does not.
fn problem(policy: &Policy, plan: PlanFacts<'_>, usage: &Usage<'_>) -> Option<String> {
    let whose = plan.scope.pick("", " from the namespace's own broker");
    let what = || format!("plan {} of class {}{whose}", Quoted(plan.plan), Quoted(plan.class));
    if !policy.allows(plan) {
        return Some(format!("does not allow {} here", what()));
    }
    let (count, max) = usage.full_quota(policy, plan)?;
    Some(format!(
        "has no room for {}: its quota allows {max} in this namespace, which has {count}",
        what()
    ))
}

impl<'r> Case<'_, 'r, '_> {
    /// Each policy that the write breaks, with the rest of a sentence about it.
    fn broken(&self, source: Source) -> Result<Vec<(&'r Policy, String)>, Unknown> {
        let policies = applicable(self.request, source)?;
        if policies.is_empty() {
            return Ok(Vec::new());
        }
        let found = find(self.request, source, self.choice)?;
        if found
            .and_then(|found| found.plan)
            .is_some_and(|plan| *plan.external_id == *self.confirmed_plan)
        {
            return Ok(Vec::new());
        }
        let usage = Usage::read(self, source, &policies, found.and_then(Found::facts))?;
        let mut broken: Vec<(&Policy, String)> = Vec::new();
        for &policy in &policies {
            let problem = match found.and_then(|found| Some((found, found.facts()?))) {
                _ if policy.is_invalid => {
                    "is not valid, so nothing can be ordered until it is corrected".into()
                }
                // The Go controller can resolve a plan of another class.
                None if self.moment == Moment::Resolution => {
                    "cannot be applied, since the class has no such plan".into()
                }
                None => continue,
                Some((_, plan)) if self.lacks_finalizer && policy.has_quota_for(plan) => {
                    format!(
                        "has a quota for this instance, so it needs its finalizer {FINALIZER} back"
                    )
                }
                Some((found, plan)) => {
                    let Some(mut problem) = problem(policy, plan, &usage) else { continue };
                    // The search is costly, and has one result for all denials and one for all warnings.
                    if broken.iter().all(|(other, _)| other.action != policy.action) {
                        let mut binding = policies.clone();
                        binding.retain(|other| {
                            other.action == Action::Deny || policy.action == Action::Warn
                        });
                        problem += &self.suggest(found, &binding, &usage);
                    }
                    problem
                }
            };
            broken.push((policy, problem));
        }
        Ok(broken)
    }

    /// What to order instead: plans of the same class or, if it has none that is allowed, other classes.
    fn suggest(&self, found: Found<'r>, policies: &[&Policy], usage: &Usage<'_>) -> String {
        let Request { facts, namespace, .. } = *self.request;
        let on_offer = |scope: Scope, class: &'r Offering| {
            let cache = facts.cached(&[Tier::Plan.kind(scope)]);
            let plans =
                cache.into_iter().flat_map(move |cache| cache.plans(scope, namespace, &class.name));
            let plans = plans.filter(|plan| !class.removed && !plan.removed);
            plans.filter_map(move |plan| {
                Some((plan, Found { scope, class, plan: Some(plan) }.facts()?))
            })
        };
        let passing = |scope, class| {
            let passes =
                |facts| policies.iter().all(|policy| problem(policy, facts, usage).is_none());
            on_offer(scope, class).filter_map(move |(plan, facts)| passes(facts).then_some(plan))
        };
        let mut plans: Vec<_> = passing(found.scope, found.class).collect();
        plans.sort_by_key(|plan| &plan.external_name);
        let names = listed(plans.iter().map(|plan| &*plan.external_name), SUGGESTED);
        match self.selection.style {
            _ if plans.is_empty() => {}
            Style::ExternalName => {
                return format!("; these plans of the class can be ordered: {names}");
            }
            style => {
                let selectors = listed(plans.iter().map(|plan| plan.selector(style)), SUGGESTED);
                return format!(
                    "; these plans of the class can be ordered: {selectors} (named {names})"
                );
            }
        }
        // Only a quota is in the way, and another class is no substitute.
        let is_allowed = |(_, facts)| policies.iter().all(|policy| policy.allows(facts));
        if on_offer(found.scope, found.class).any(is_allowed) {
            return "; to make room, delete an instance that counts against the quota".into();
        }
        for scope in [found.scope, Scope::Cluster] {
            let cache = facts.cached(&[Tier::Class.kind(scope)]);
            let classes = cache
                .into_iter()
                .flat_map(|cache| cache.all_classes(scope, namespace))
                .take(SEARCHED);
            let others = classes.filter(|&class| passing(scope, class).next().is_some());
            let mut others: Vec<_> = others.map(|class| &*class.external_name).collect();
            others.sort_unstable();
            if !others.is_empty() {
                let kind = Tier::Class.kind(scope);
                return format!(
                    "; no plan of the class can be ordered, but a {kind} of these can: {}",
                    listed(others, SUGGESTED)
                );
            }
        }
        "; no other plan can be ordered either".into()
    }
}
