//! The annotations that say which plan an instance is on, however it was selected. Other policy
//! engines can rely on them, since they are derived afresh on every write.

use super::{
    changes,
    policies::{self, Found},
};
use crate::{
    admission::{
        Findings,
        rules::{
            Request, access,
            edits::{Edits, Parent, ROOM},
            facts::Source,
            require,
        },
    },
    api::{BROKER_ANNOTATION, Instance, MAX_ANNOTATIONS, PROTECTION_LABEL, Tier, v2alpha1::SCOPES},
};

const CLASS: &str = "servicecatalog.k8s.io/class";
const SCOPE: &str = "servicecatalog.k8s.io/scope";
const PLAN: &str = "servicecatalog.k8s.io/plan";
const FREE: &str = "servicecatalog.k8s.io/free";
/// The policy that set the protection label. It stays when the label is removed, so that the label
/// is not set again.
const PROTECTED_BY: &str = "servicecatalog.k8s.io/protected-by";

/// Sets the annotations and, if a policy asks for it, the protection label.
pub fn derive<'a>(
    request: &Request<'_, 'a>,
    new: &Instance<'a>,
    old: Option<&Instance<'a>>,
    edits: &mut Edits,
    out: &mut Findings,
) {
    let choice = new.spec.choice();
    let is_restore = policies::is_restore(new, old);
    let sets_refs = old.is_some_and(|old| changes::sets_refs(&new.spec, &old.spec));
    let found = choice.and_then(|choice| {
        // Only the write that sets the refs is worth a live read. No other may depend on one.
        if sets_refs && !is_restore && new.spec.is_resolved(Tier::Plan) {
            let found = policies::find(request, Source::Live, choice);
            return require(found, || "metadata.annotations".into(), "read the plan", out)?;
        }
        request.facts.cached(&Tier::BOTH.map(|tier| tier.kind(choice.scope)))?;
        policies::find(request, Source::Cache, choice).ok()?
    });
    let stored = |key| old.and_then(|old| annotation(old, key));
    // What a ref names may have gone, and the instance is still on it.
    let kept = |key, tier| {
        let is_same = old.zip(choice).is_some_and(|(old, choice)| {
            let resolved = new.spec.resolved(choice.scope, tier);
            resolved.is_set() && resolved == old.spec.resolved(choice.scope, tier)
        });
        if is_same { stored(key) } else { None }
    };
    let protector = stored(PROTECTED_BY).or_else(|| {
        let policy = protecting_policy(request, new, old, found?, out)?;
        edits.set(Parent::Labels, PROTECTION_LABEL, "true");
        Some(policy.to_owned())
    });
    let plan = found.and_then(|found| found.plan);
    // A class of the same name may come from another broker later, which does not have the service.
    let broker = kept(BROKER_ANNOTATION, Tier::Class)
        .or_else(|| found.map(|found| found.class.broker.to_string()));
    let facts = [
        (BROKER_ANNOTATION, Tier::Class, broker),
        (CLASS, Tier::Class, found.map(|found| found.class.external_name.to_string())),
        (SCOPE, Tier::Class, found.map(|found| SCOPES[found.scope as usize].to_owned())),
        (PLAN, Tier::Plan, plan.map(|plan| plan.external_name.to_string())),
        (FREE, Tier::Plan, plan.map(|plan| plan.free.to_string())),
    ];
    let facts = facts.map(|(key, tier, value)| (key, value.or_else(|| kept(key, tier))));

    // Past Kubernetes' limit on annotations the write is refused. That must not stop a restore, a
    // deletion, or an instance that never had room. Nor may filling the room hide the facts.
    let is_full = new.metadata.annotations.size + ROOM > MAX_ANNOTATIONS;
    let keeps_its_plan = !sets_refs && old.is_some_and(|old| old.spec.choice() == choice);
    let is_left_out = |key| {
        // A restore brings annotations of this size in its last update.
        let is_excused =
            || stored(key).is_none() || matches!(access::may_restore(request), Ok(true));
        is_full && (is_restore || new.metadata.is_deleting() || keeps_its_plan && is_excused())
    };
    let fits = new.metadata.annotations.size <= MAX_ANNOTATIONS;
    for (key, value) in facts.into_iter().chain([(PROTECTED_BY, protector)]) {
        match value {
            Some(value) if fits && annotation(new, key).as_ref() == Some(&value) => {}
            Some(value) if !is_left_out(key) => edits.set(Parent::Annotations, key, &value),
            _ if new.metadata.annotations.value(key).is_some() => {
                edits.remove(Parent::Annotations, key);
            }
            _ => {}
        }
    }
}

fn annotation(instance: &Instance<'_>, key: &str) -> Option<String> {
    serde_json::from_str(instance.metadata.annotations.value(key)?).ok()
}

/// A policy protects an instance when it is created or first resolved. A restore brings its labels.
fn protecting_policy<'r>(
    request: &Request<'r, '_>,
    new: &Instance<'_>,
    old: Option<&Instance<'_>>,
    found: Found<'_>,
    out: &mut Findings,
) -> Option<&'r str> {
    let source = match old {
        _ if policies::is_restore(new, old) || new.metadata.is_deleting() => return None,
        // A manifest that says so would lift the protection with its next apply anyway.
        _ if new.metadata.labels.value(PROTECTION_LABEL) == Some(r#""false""#) => return None,
        None => Source::Cache,
        Some(old) if !old.spec.is_resolved(Tier::Class) && new.spec.is_resolved(Tier::Class) => {
            Source::Live
        }
        Some(_) => return None,
    };
    let plan = found.facts()?;
    let policies = policies::applicable(request, source);
    let policies =
        require(policies, || "metadata.labels".into(), "read the catalog's policies", out)?;
    policies.into_iter().find(|policy| policy.protects(plan)).map(|policy| &*policy.name)
}
