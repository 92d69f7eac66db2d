//! Applying CatalogPolicies to an instance.
//!
//! A create is judged on what is at hand, so that its author hears at once. The write that sets the
//! refs is judged on live data. No broker is called before that write, so it is the one that counts.

use std::collections::HashMap;

use super::{changes, selectors};
use crate::{
    admission::{
        Cause, Findings,
        index::Offering,
        policy::{Action, Matcher, PlanFacts, Policy},
        rules::{
            Request,
            facts::{Source, Unknown},
            require,
        },
    },
    api::{Choice, Instance, Scope, Selection, Style, Tier},
    syntax::{Quoted, listed},
};

/// How many names a denial suggests, and how many classes it looks through for them.
const SUGGESTED: usize = 10;
const SEARCHED: usize = 1000;
/// How many policies a denial names.
const REPORTED: usize = 5;

/// A class that is in the catalog, and its plan if that is too.
#[derive(Clone, Copy)]
pub struct Found<'f> {
    pub scope: Scope,
    pub class: &'f Offering,
    pub plan: Option<&'f Offering>,
}

impl<'f> Found<'f> {
    pub fn facts(self) -> Option<PlanFacts<'f>> {
        self.plan.map(|plan| PlanFacts {
            scope: self.scope,
            broker: &self.class.broker,
            class: &self.class.external_name,
            plan: &plan.external_name,
            is_free: plan.free,
        })
    }
}

/// Looks in the cache. With `Source::Live`, what is not there is read from the API server.
pub fn find<'r>(
    request: &Request<'r, '_>,
    source: Source,
    choice: Choice<'_>,
) -> Result<Option<Found<'r>>, Unknown> {
    let mut found = request.facts.chosen(Source::Cache, request.namespace, choice)?;
    if source == Source::Live && !matches!(found, Some((_, Some(_)))) {
        found = request.facts.chosen(Source::Live, request.namespace, choice)?;
    }
    Ok(found.map(|(class, plan)| Found { scope: choice.scope, class, plan }))
}

/// A restore sets the refs in the update after its create, while the annotation is still stored.
pub fn is_restore(new: &Instance<'_>, old: Option<&Instance<'_>>) -> bool {
    old.map_or(&new.metadata, |old| &old.metadata).is_restore()
}

/// The policies that select the namespace, by name.
pub fn applicable<'r>(
    request: &Request<'r, '_>,
    source: Source,
) -> Result<Vec<&'r Policy>, Unknown> {
    let index = request.facts.with_policies()?;
    let needs_labels = index.policies().any(Policy::has_selector);
    let labels = match needs_labels.then(|| request.facts.labels(source, request.namespace)) {
        Some(Ok(None)) => return Err(Unknown::Failed("the namespace does not exist".into())),
        // The rules run again with the answer. `check` may have none, and applies the others.
        None | Some(Err(Unknown::Pending)) => None,
        Some(labels) => labels?,
    };
    let mut policies = index.policies_for(labels);
    policies.sort_by_key(|policy| &policy.name);
    Ok(policies)
}

/// One write to judge.
struct Case<'c, 'r, 'a> {
    request: &'c Request<'r, 'a>,
    selection: Selection<'c>,
    choice: Choice<'c>,
    name: &'c str,
    sets_refs: bool,
    /// The external ID of the plan that the broker last confirmed, or empty.
    confirmed_plan: &'c str,
}

/// Judges a create, a change of class or plan, and the write that sets the refs.
pub fn check<'a>(
    request: &Request<'_, 'a>,
    selection: Selection<'_>,
    new: &Instance<'a>,
    old: Option<&Instance<'a>>,
    out: &mut Findings,
) {
    let sets_refs = old.is_some_and(|old| changes::sets_refs(&new.spec, &old.spec));
    let is_judged = sets_refs || old.is_none_or(|old| old.spec.selection() != Some(selection));
    let Some(choice) = new.spec.choice().filter(|_| is_judged && !new.metadata.is_deleting())
    else {
        return;
    };
    let confirmed_plan = old.map_or("", |old| old.status.external_properties.plan_id());
    let case =
        Case { request, selection, choice, name: &new.metadata.name, sets_refs, confirmed_plan };
    let broken = match case.broken(if sets_refs { Source::Live } else { Source::Cache }) {
        // The cache may allow, and only a live read may deny.
        Ok(broken)
            if !sets_refs && broken.iter().any(|(policy, _)| policy.action == Action::Deny) =>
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
        let dot = if policy.message.is_empty() { "" } else { ". " };
        let message =
            format!("CatalogPolicy {} {problem}{dot}{}", Quoted(&policy.name), policy.message);
        let action = if is_restore { Action::Warn } else { policy.action };
        let reported = out.broken_policies.iter().filter(|(_, other)| *other == action).count();
        match action {
            _ if reported >= REPORTED => {}
            Action::Deny => out.deny(path(), Cause::Forbidden, message),
            Action::Warn => out.warn(path(), message),
        }
        out.broken_policies.push((policy.name.clone(), action));
    }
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
                None if self.sets_refs => {
                    "cannot be applied, since the class has no such plan".into()
                }
                None => continue,
                Some((found, plan)) => {
                    let Some(mut problem) = usage.problem(policy, plan) else { continue };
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

    /// What to order instead: plans of the same class or, failing that, other classes.
    fn suggest(&self, found: Found<'r>, policies: &[&Policy], usage: &Usage<'_>) -> String {
        let Request { facts, namespace, .. } = *self.request;
        let passing = |scope: Scope, class: &'r Offering| {
            let cache = facts.cached(&[Tier::Plan.kind(scope)]);
            let plans =
                cache.into_iter().flat_map(move |cache| cache.plans(scope, namespace, &class.name));
            plans.filter(move |&plan| {
                let facts = Found { scope, class, plan: Some(plan) }.facts();
                let passes =
                    |facts| policies.iter().all(|policy| usage.problem(policy, facts).is_none());
                !class.removed && !plan.removed && facts.is_some_and(passes)
            })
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

/// What the namespace has already.
#[derive(Default)]
struct Usage<'r> {
    /// The plans that other instances count under, and how many do. One that is changing plans has
    /// two.
    others: Vec<([Option<PlanFacts<'r>>; 2], usize)>,
    /// The plan that this instance is on now.
    own: Option<PlanFacts<'r>>,
}

impl<'r> Usage<'r> {
    fn read(
        case: &Case<'_, 'r, '_>,
        source: Source,
        policies: &[&Policy],
        plan: Option<PlanFacts<'_>>,
    ) -> Result<Self, Unknown> {
        let Case { request, choice, .. } = *case;
        // A denial suggests only plans that have room, so it needs the count too.
        let is_needed = |plan| {
            let mut quotas = policies.iter().flat_map(|policy| &policy.quotas).peekable();
            let is_refused = || policies.iter().any(|policy| !policy.allows(plan));
            quotas.peek().is_some()
                && (quotas.any(|(matcher, _)| matcher.matches(plan)) || is_refused())
        };
        if !plan.is_some_and(is_needed) {
            return Ok(Self::default());
        }
        let mut counts = HashMap::<_, usize>::new();
        let instances =
            request.facts.with_instances(source, request.namespace)?.instances(request.namespace);
        for other in instances.filter(|other| *other.name != *case.name) {
            // Instances that wait for their own refs must not keep each other out.
            let chosen = other.choice().filter(|_| other.has_plan_ref() || !case.sets_refs);
            *counts.entry([chosen, other.confirmed()]).or_default() += 1;
        }
        let facts = |choice: Option<Choice<'_>>, source| {
            let found = choice.map(|choice| find(request, source, choice)).transpose()?;
            Ok(found.flatten().and_then(Found::facts))
        };
        // Any number of instances can name plans that do not exist, but not once they have refs.
        let source = if case.sets_refs { source } else { Source::Cache };
        let resolve = |([chosen, confirmed], count): ([_; 2], usize)| {
            let [chosen, confirmed] = [chosen, confirmed].map(|choice| facts(choice, source));
            Ok(([chosen?, confirmed?], count))
        };
        // Collected first, so that whatever is missing is asked for in one round.
        let others: Vec<Result<_, Unknown>> = counts.into_iter().map(resolve).collect();
        let own = (!case.confirmed_plan.is_empty())
            .then_some(Choice { plan: (Style::ExternalId, case.confirmed_plan), ..choice });
        Ok(Self { others: others.into_iter().collect::<Result<_, _>>()?, own: facts(own, source)? })
    }

    fn count(&self, matcher: &Matcher) -> usize {
        let matching = self
            .others
            .iter()
            .filter(|(plans, _)| plans.iter().flatten().any(|&plan| matcher.matches(plan)));
        matching.map(|(_, count)| count).sum()
    }

    /// Why a policy does not let the plan be ordered, if it does not.
    fn problem(&self, policy: &Policy, plan: PlanFacts<'_>) -> Option<String> {
        let whose = plan.scope.pick("", " from the namespace's own broker");
        let what = || format!("plan {} of class {}{whose}", Quoted(plan.plan), Quoted(plan.class));
        if !policy.allows(plan) {
            return Some(format!("does not allow {} here", what()));
        }
        // A move within a quota adds nothing to it.
        let entered = policy.quotas.iter().filter(|(matcher, _)| {
            matcher.matches(plan) && !self.own.is_some_and(|own| matcher.matches(own))
        });
        let (count, max) = entered
            .map(|(matcher, max)| (self.count(matcher), *max))
            .find(|(count, max)| count >= max)?;
        Some(format!(
            "has no room for {}: its quota allows {max} in this namespace, which has {count}",
            what()
        ))
    }
}
