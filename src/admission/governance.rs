//! The reviews that are not writes to the eight kinds: policies, and protected deletions.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Header, Outcome, Refusal, Verdict,
    findings::Findings,
    policy::Policy,
    review::Review,
    routes::Endpoint,
    rules::{edits::Patch, facts::Facts, protection},
};
use crate::{
    api::{meta::Metadata, wire::Object},
    syntax::json,
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reviewed<'a> {
    #[serde(borrow)]
    metadata: Object<Metadata<'a>>,
    spec: Option<&'a RawValue>,
}

/// What is wrong with a policy's spec.
pub fn check_policy(spec: Option<&RawValue>) -> Findings {
    let mut findings = Findings::default();
    Policy::read("", spec, &mut findings);
    findings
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
        Endpoint::ProtectedDeletion => protection::check_deletion(&old.metadata, &mut findings),
        Endpoint::NamespaceDeletion => {
            protection::check_namespace_deletion(facts, &old.metadata, &mut findings)
        }
        // A stored mistake must not keep a finalizer from being removed.
        _ if new.spec.zip(old.spec).is_some_and(|(new, old)| json::same(new, old)) => {}
        _ => findings = check_policy(new.spec),
    }
    Verdict { header, outcome: Outcome::Judged { findings, patch: Patch::default() } }
}
