//! The reviews that are not writes to the eight kinds: policies, and protected deletions.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Findings, Header, Outcome, Refusal, Verdict,
    policy::Policy,
    review::{RawSpec, Review},
    routes::Endpoint,
    rules::{edits::Patch, facts::Facts, protection},
};
use crate::{
    api::{Metadata, Object, Scope, Tier, policy::PolicySpec},
    syntax::{Quoted, did_you_mean, json},
};

const MAX_WARNINGS: usize = 15;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reviewed<'a> {
    #[serde(borrow)]
    metadata: Object<Metadata<'a>>,
    spec: Option<&'a RawValue>,
}

/// What is wrong with a policy's spec.
pub fn check_policy(policy: &RawValue) -> Findings {
    let mut findings = Findings::default();
    Policy::read("", RawSpec::of(policy), &mut findings);
    findings
}

/// A misspelled name makes a matcher match nothing. The name may yet appear, so this only warns.
fn warn_of_unknown_names(facts: &Facts<'_>, spec: &RawValue, out: &mut Findings) {
    let Ok(spec) = serde_json::from_str::<PolicySpec>(spec.get()) else { return };
    let Some(cache) = facts.cached(&Tier::BOTH.map(|tier| tier.kind(Scope::Cluster))) else {
        return;
    };
    let classes = || cache.all_classes(Scope::Cluster, "");
    let plans = classes().flat_map(|class| cache.plans(Scope::Cluster, "", &class.name));
    let plans: BTreeSet<_> = plans.map(|plan| &*plan.external_name).collect();
    let classes: BTreeSet<_> = classes().map(|class| &*class.external_name).collect();
    for (path, matcher) in spec.matchers() {
        for (field, names, known) in
            [("classes", &matcher.classes, &classes), ("plans", &matcher.plans, &plans)]
        {
            let Some(names) = names.as_ref().filter(|_| out.warnings.len() < MAX_WARNINGS) else {
                continue;
            };
            let is_checked = !known.is_empty() && matcher.scope.as_deref() != Some("Namespace");
            if names.is_empty() {
                out.warn(
                    path.clone().key(field),
                    "an empty list matches nothing; leave it out to match all",
                );
            } else if is_checked
                && let Some(name) = names.iter().find(|name| !known.contains(&***name))
            {
                let hint = did_you_mean(name, known.iter().copied());
                out.warn(
                    path.clone().key(field),
                    format!("the cluster's catalog has no {}{hint}", Quoted(name)),
                );
            }
        }
    }
}

/// Judges a review at any endpoint other than a catalog route.
pub fn review_governance(endpoint: Endpoint, facts: &Facts<'_>, body: &[u8]) -> Verdict {
    let review = serde_json::from_slice::<Review<Object<Reviewed>>>(body);
    let Some(mut review) = review.ok().filter(Review::is_well_formed) else {
        return Verdict::refusal_at(endpoint, body, Refusal::Malformed);
    };
    let header = Header::of(&review);
    let [new, old] = review.request.take_objects();
    let mut findings = Findings::default();
    match endpoint {
        Endpoint::ProtectedDeletion => {
            protection::check_deletion(&review.request.kind.kind, &old.metadata, &mut findings)
        }
        Endpoint::NamespaceDeletion => {
            protection::check_namespace_deletion(facts, &old.metadata, &mut findings)
        }
        // A stored mistake must not keep a finalizer from being removed.
        _ if new.spec.zip(old.spec).is_some_and(|(new, old)| json::same(new, old)) => {}
        _ => {
            Policy::read("", new.spec, &mut findings);
            new.spec.inspect(|spec| warn_of_unknown_names(facts, spec, &mut findings));
        }
    }
    Verdict { header, outcome: Outcome::Judged { findings, patch: Patch::default() } }
}
