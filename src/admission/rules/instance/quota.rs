//! Counting a namespace's instances against its quotas.

use std::collections::HashMap;

use super::policies::{Case, Moment};
use crate::{
    admission::{
        index::InstanceOrBinding,
        policy::{Matcher, PlanFacts, Policy},
        rules::{
            facts::{Source, Unknown},
            governing::{Found, find},
        },
    },
    api::{Choice, field_manager},
};

/// What the namespace has already.
#[derive(Default)]
pub struct Usage<'r> {
    /// The plans that other instances count under, and how many do. One that is changing plans, or
    /// whose plan is in doubt, has several.
    others: Vec<(Vec<PlanFacts<'r>>, usize)>,
    /// The plan that this instance is on now.
    own: Option<PlanFacts<'r>>,
}

impl<'r> Usage<'r> {
    pub fn read(
        case: &Case<'_, 'r, '_>,
        source: Source,
        policies: &[&Policy],
        plan: Option<PlanFacts<'_>>,
    ) -> Result<Self, Unknown> {
        let Case { request, choice, moment, name, .. } = *case;
        // A denial suggests only plans that have room, so it needs the count too.
        let is_needed = |plan| {
            let counts = |policy: &&Policy| policy.has_quota_for(plan) || !policy.allows(plan);
            policies.iter().any(|policy| !policy.quotas.is_empty()) && policies.iter().any(counts)
        };
        if !plan.is_some_and(is_needed) {
            return Ok(Self::default());
        }
        // Instances that wait at the same step must not keep each other out.
        let is_ahead = |other: &InstanceOrBinding| match moment {
            Moment::Order => true,
            Moment::Resolution => other.has_plan_ref(),
            Moment::Change | Moment::Attempt => {
                other.has_plan_ref() && (other.may_exist() || *other.name < *name)
            }
        };
        let mut counts = HashMap::<_, usize>::new();
        let as_of = field_manager::as_of(request.field_manager);
        let instances = request
            .facts
            .with_instances(source, request.namespace, as_of)?
            .instances(request.namespace);
        for other in instances.filter(|other| *other.name != *name) {
            let chosen = other.choice().filter(|_| is_ahead(other));
            *counts.entry(Vec::from_iter(other.at_broker().chain(chosen))).or_default() += 1;
        }
        let facts = |choice: Option<Choice<'_>>, source| {
            let found = choice.map(|choice| find(request, source, choice)).transpose()?;
            Ok(found.flatten().and_then(Found::facts))
        };
        // Any number of instances can name plans that do not exist, but not once they have refs.
        let source = if moment == Moment::Order { Source::Cache } else { source };
        let resolve = |(choices, count): (Vec<_>, usize)| {
            let plans =
                Vec::from_iter(choices.into_iter().map(|choice| facts(Some(choice), source)));
            Ok((plans.into_iter().filter_map(Result::transpose).collect::<Result<_, _>>()?, count))
        };
        // Collected first, so that whatever is missing is asked for in one round.
        let others: Vec<Result<_, Unknown>> = counts.into_iter().map(resolve).collect();
        let own = choice.with_plan_id(case.confirmed_plan);
        Ok(Self { others: others.into_iter().collect::<Result<_, _>>()?, own: facts(own, source)? })
    }

    fn count(&self, matcher: &Matcher) -> usize {
        let matching =
            self.others.iter().filter(|(plans, _)| plans.iter().any(|&plan| matcher.matches(plan)));
        matching.map(|(_, count)| count).sum()
    }

    /// The count and the `max` of one of a policy's quotas that has no room for the plan.
    pub fn full_quota(&self, policy: &Policy, plan: PlanFacts<'_>) -> Option<(usize, usize)> {
        // A move within a quota adds nothing to it.
        let entered = policy.quotas.iter().filter(|(matcher, _)| {
            matcher.matches(plan) && !self.own.is_some_and(|own| matcher.matches(own))
        });
        entered.map(|(matcher, max)| (self.count(matcher), *max)).find(|(count, max)| count >= max)
    }
}
