//! The reviews that are not writes to the eight kinds: policies, and protected deletions.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Findings, Header, Outcome, Refusal, Verdict,
    index::Index,
    policy::{Policy, check_nulls},
    policy_names,
    review::{RawSpec, Review},
    routes::Endpoint,
    rules::{edits::Patch, facts::Facts, protection},
};
use crate::{
    api::{
        LAST_APPLIED_ANNOTATION, Metadata, Object, PROTECTED_BY_ANNOTATION, Scope, Status, Tier,
    },
    syntax::json::{self, Tree},
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reviewed<'a> {
    #[serde(borrow)]
    metadata: Object<Metadata<'a>>,
    spec: Option<&'a RawValue>,
    status: Option<&'a RawValue>,
}

impl Reviewed<'_> {
    /// A policy protects data. It must not keep a failed first install from being taken away.
    fn has_nothing_to_protect(&self) -> bool {
        let status = || serde_json::from_str::<Status>(self.status?.get()).ok();
        self.metadata.annotations.value(PROTECTED_BY_ANNOTATION).is_some()
            && status().is_some_and(|status| status.was_never_made())
    }
}

/// What is wrong with a policy, or with the manifest that it was last applied from. Its names are
/// compared with the classes and plans in the index.
pub fn check_policy(index: &Index, policy: &RawValue) -> Findings {
    let mut findings = Findings::default();
    let reviewed: Reviewed = serde_json::from_str(policy.get()).unwrap_or_default();
    check_spec(index, reviewed.spec, &mut findings);
    check_last_applied(&reviewed.metadata, &mut findings);
    findings
}

fn check_spec(index: &Index, spec: Option<&RawValue>, out: &mut Findings) {
    Policy::read("", spec, out);
    match spec {
        Some(spec) => policy_names::check(index, spec, out),
        None => out.warn("spec", "it is empty, so this policy does nothing"),
    }
}

/// `kubectl apply` drops a manifest's nulls. They are left only in this annotation.
fn check_last_applied(metadata: &Metadata<'_>, out: &mut Findings) {
    let manifest = metadata.annotation(LAST_APPLIED_ANNOTATION).unwrap_or_default();
    let spec = serde_json::from_str(&manifest).ok().and_then(RawSpec::of);
    spec.inspect(|spec| check_nulls(spec, out));
}

fn check_write(facts: &Facts<'_>, new: &Reviewed<'_>, old: &Reviewed<'_>, out: &mut Findings) {
    let [applied, stored] =
        [new, old].map(|policy| policy.metadata.annotations.value(LAST_APPLIED_ANNOTATION));
    if applied != stored {
        check_last_applied(&new.metadata, out);
    }
    // A stored mistake must not keep a finalizer from being removed.
    if new.spec.zip(old.spec).is_some_and(|(new, old)| json::same(new, old)) {
        return;
    }
    let catalog = facts.cached(&Tier::BOTH.map(|tier| tier.kind(Scope::Cluster)));
    check_spec(catalog.unwrap_or(&Index::default()), new.spec, out);
    // In a merge patch, as Helm 3 sends it, a null removes the key and leaves no trace.
    let has_allow = |policy: &Reviewed<'_>| {
        policy.spec.is_some_and(|spec| Tree::new(spec).root().get("allow").is_some())
    };
    if has_allow(old) && !has_allow(new) {
        out.warn("spec.allow", "it is removed, so every plan is allowed; write [] to allow none");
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
        Endpoint::ProtectedDeletion if old.has_nothing_to_protect() => {}
        Endpoint::ProtectedDeletion => {
            protection::check_deletion(&review.request.kind.kind, &old.metadata, &mut findings)
        }
        Endpoint::NamespaceDeletion => {
            protection::check_namespace_deletion(facts, &old.metadata, &mut findings)
        }
        _ => check_write(facts, &new, &old, &mut findings),
    }
    Verdict { header, outcome: Outcome::Judged { findings, patch: Patch::default() } }
}
