//! The annotations that say which plan an instance is on, however it was selected. Other policy
//! engines can rely on them, since they are derived afresh on every write.

use super::{changes, policies};
use crate::{
    admission::{
        Findings,
        rules::{
            Request, access,
            edits::{Edits, Parent, ROOM},
            facts::Source,
            governing::{find, find_cached, protecting},
            protection, require,
        },
    },
    api::{
        BROKER_ANNOTATION, CLASS_ANNOTATION, Instance, MAX_ANNOTATIONS, PROTECTED_BY_ANNOTATION,
        Tier, v2alpha1::SCOPES,
    },
};

const SCOPE: &str = "servicecatalog.k8s.io/scope";
const PLAN: &str = "servicecatalog.k8s.io/plan";
const FREE: &str = "servicecatalog.k8s.io/free";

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
            let found = find(request, Source::Live, choice);
            return require(found, || "metadata.annotations".into(), "read the plan", out)?;
        }
        find_cached(request, choice)
    });
    let stored = |key| old.and_then(|old| old.metadata.annotation(key));
    // What a ref names may have gone, and the instance is still on it.
    let kept = |key, tier| {
        let is_same = old.zip(choice).is_some_and(|(old, choice)| {
            let resolved = new.spec.resolved(choice.scope, tier);
            resolved.is_set() && resolved == old.spec.resolved(choice.scope, tier)
        });
        if is_same { stored(key) } else { None }
    };
    let metadata = (&*new.metadata, old.map(|old| &*old.metadata));
    let protector = protection::follow_policies(request, metadata, sets_refs, edits, out, |out| {
        let confirmed =
            choice?.with_plan_id(old.map_or("", |old| old.status.external_properties.plan_id()));
        let plans = [found, confirmed.and_then(|choice| find_cached(request, choice))];
        let source = if sets_refs { Source::Live } else { Source::Cache };
        let policy = protecting(request, source, plans);
        require(policy, || "metadata.labels".into(), "read the catalog's policies", out)?
    });
    let plan = found.and_then(|found| found.plan);
    // A class of the same name may come from another broker later, which does not have the service.
    let broker = kept(BROKER_ANNOTATION, Tier::Class)
        .or_else(|| found.map(|found| found.class.broker.to_string()));
    let facts = [
        (BROKER_ANNOTATION, Tier::Class, broker),
        (CLASS_ANNOTATION, Tier::Class, found.map(|found| found.class.external_name.to_string())),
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
    for (key, value) in facts.into_iter().chain([(PROTECTED_BY_ANNOTATION, protector)]) {
        match value {
            Some(value) if fits && new.metadata.annotation(key).as_ref() == Some(&value) => {}
            Some(value) if !is_left_out(key) => edits.set(Parent::Annotations, key, &value),
            _ if new.metadata.annotations.value(key).is_some() => {
                edits.remove(Parent::Annotations, key);
            }
            _ => {}
        }
    }
}
