//! What policies are applied with: the plan of an instance, and the policies of its namespace.

use super::{
    Request,
    facts::{Source, Unknown},
};
use crate::{
    admission::{
        index::Offering,
        policy::{PlanFacts, Policy},
    },
    api::{Choice, Scope, Tier},
};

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
            class_id: &self.class.external_id,
            plan: &plan.external_name,
            plan_id: &plan.external_id,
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

/// As [`find`], but it never causes a lookup.
pub fn find_cached<'r>(request: &Request<'r, '_>, choice: Choice<'_>) -> Option<Found<'r>> {
    request.facts.cached(&Tier::BOTH.map(|tier| tier.kind(choice.scope)))?;
    find(request, Source::Cache, choice).ok()?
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

/// The name of a policy that protects one of these plans.
pub fn protecting<'r>(
    request: &Request<'r, '_>,
    source: Source,
    plans: impl IntoIterator<Item = Option<Found<'r>>>,
) -> Result<Option<&'r str>, Unknown> {
    let plans: Vec<_> = plans.into_iter().flatten().filter_map(Found::facts).collect();
    if plans.is_empty() {
        return Ok(None);
    }
    let mut policies = applicable(request, source)?.into_iter();
    let policy = policies.find(|policy| plans.iter().any(|&plan| policy.protects(plan)));
    Ok(policy.map(|policy| &*policy.name))
}
