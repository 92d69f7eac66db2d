//! The order in which a restore creates objects.

use std::collections::HashMap;

use super::selection;
use crate::{
    api::{InstanceSpec, Kind},
    tools::migration::archive::Item,
};

/// Puts the instances of each plan together, and likewise their bindings. The webhook holds only so
/// many compiled schemas, and in any other order would read a plan again for most objects.
pub fn group_by_plan(items: &mut [&Item]) -> anyhow::Result<()> {
    let mut plans = HashMap::new();
    let mut groups = HashMap::new();
    for &item in items.iter().filter(|item| item.key.kind == Kind::INSTANCE) {
        let saved = item.read()?;
        let spec: InstanceSpec = saved.spec.view();
        let plan = spec.choice().map(|choice| {
            let namespace = choice.scope.pick("", &item.key.namespace);
            [namespace, choice.class.1, choice.plan.1].map(String::from)
        });
        let next = plans.len();
        groups.insert(&item.key, *plans.entry(plan).or_insert(next));
    }
    for &item in items.iter().filter(|item| item.key.kind == Kind::BINDING) {
        let needs = selection::needs(&item.key, &item.read()?);
        let group = needs.iter().find_map(|instance| groups.get(instance).copied());
        groups.insert(&item.key, group.unwrap_or_default());
    }
    items.sort_by_key(|item| groups.get(&item.key).copied());
    Ok(())
}
