//! Which objects a policy should protect from deletion, and has not yet.

use super::cache::{Index, Instance};
use crate::{
    admission::{self, policy::PlanFacts},
    api::Key,
};

/// The instances and bindings that a policy has yet to protect, each with its UID.
pub fn due(index: &Index, policies: &admission::index::Index) -> Vec<(Key, Box<str>)> {
    if !policies.policies().any(|policy| policy.has_protect()) {
        return Vec::new();
    }
    let mut due = Vec::new();
    for (key, instance) in index.instances() {
        let bindings = index.bindings_of(key).filter(|_| instance.common.is_protected);
        let open = [key].into_iter().chain(bindings).filter_map(|key| {
            let object = index.get(key)?.instance_or_binding()?;
            object.is_open_to_protection.then(|| (key.clone(), object.uid.clone()))
        });
        let matches = |plan| {
            let selecting = policies.policies_for(policies.labels(&key.namespace));
            selecting.iter().any(|policy| policy.protects(plan))
        };
        let mut open = open.peekable();
        if open.peek().is_some() && plans_of(index, instance).any(matches) {
            due.extend(open);
        }
    }
    due
}

fn plans_of<'i>(index: &'i Index, instance: &'i Instance) -> impl Iterator<Item = PlanFacts<'i>> {
    index.plans_of(instance).into_iter().flatten().filter_map(|plan| {
        let key = &instance.refs.as_ref()?.class;
        let class = index.offering(key)?;
        Some(PlanFacts {
            scope: key.kind.scope,
            broker: &class.broker.name,
            class: &class.external_name,
            class_id: &class.external_id,
            plan: &plan.external_name,
            plan_id: &plan.external_id,
            is_free: plan.is_free,
        })
    })
}
