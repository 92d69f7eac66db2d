//! What there is to ask a broker about an object of a backup, with no I/O but reading the backup.

use std::collections::HashMap;

use crate::{
    api::{Concept, Key, Kind, Status},
    osb::{Reply, Target},
    reconcile::{
        cache::{InstanceOrBinding, Offering, Refs},
        past::Doubt,
    },
    tools::migration::archive::Item,
};

/// Every object of a backup.
pub type Items<'a> = HashMap<&'a Key, &'a Item>;

/// One instance or binding to ask about.
pub struct Question<'a> {
    pub item: &'a Item,
    pub broker: Key,
    /// Its plan is the one in force.
    pub target: Target,
}

impl<'a> Question<'a> {
    /// `None` unless the backup has the object as confirmed, since a broker also answers 404 while it
    /// creates one.
    pub fn about(item: &'a Item, items: &Items<'_>) -> anyhow::Result<Option<Self>> {
        let kind = &item.key.kind;
        if !kind.is_instance_or_binding() {
            return Ok(None);
        }
        let mut saved = item.read()?;
        let is_confirmed = InstanceOrBinding::of(*kind, &saved).is_confirmed;
        if !is_confirmed || !Target::is_usable_id(&item.identity) {
            return Ok(None);
        }
        let binding_id = (*kind == Kind::BINDING).then(|| item.identity.clone());
        if binding_id.is_some() {
            let Some(instance) = items.get(&Key::instance_of(&saved)) else {
                return Ok(None);
            };
            saved = instance.read()?;
        }
        let instance_id = saved.external_id().to_string();
        let refs = Refs::of(&saved);
        let Some(refs) = refs.filter(|_| Target::is_usable_id(&instance_id)) else {
            return Ok(None);
        };
        let Some(class) = items.get(&refs.class.clone()) else { return Ok(None) };
        let class = Offering::of(&refs.class, &class.read()?);
        if binding_id.is_some() && !class.is_binding_retrievable {
            return Ok(None);
        }
        let status: Status = saved.status.view();
        let target = Target {
            instance_id,
            binding_id,
            service_id: class.external_id.to_string(),
            plan_id: status.external_properties.plan_id().into(),
            accepts_incomplete: false,
            user: None,
        };
        Ok(Some(Self { item, broker: class.broker.clone(), target }))
    }

    /// Has the instance restored paused, if the broker names another plan or other parameters than the backup.
    pub fn compare(&self, reply: &Reply, items: &Items<'_>) -> anyhow::Result<()> {
        if self.target.binding_id.is_some() {
            return Ok(());
        }
        let (id, saved) = (reply.plan_id.as_deref().unwrap_or_default(), &self.target.plan_id);
        if !id.is_empty() && !saved.is_empty() && id != saved {
            let name = self.plan_name(id, items)?.unwrap_or_else(|| id.into());
            self.item.doubt.replace(Some(Doubt::OtherPlan { id: id.into(), name }));
        } else if let Some(present) = &reply.parameters {
            let doubt = Doubt::of_parameters(&self.item.read()?, present);
            // A doubt that the backup itself raises says more.
            self.item.doubt.replace_with(|known| known.take().or(doubt));
        }
        Ok(())
    }

    fn plan_name(&self, id: &str, items: &Items<'_>) -> anyhow::Result<Option<String>> {
        let kind = Kind { concept: Concept::Plan, ..self.broker.kind };
        let is_it = |plan: &&&Item| {
            plan.key.kind == kind
                && plan.key.namespace == self.broker.namespace
                && plan.identity == id
        };
        let Some(plan) = items.values().find(is_it) else { return Ok(None) };
        let plan = plan.read()?;
        Ok(Some(Offering::of(&Key::of(kind, &plan), &plan).external_name.to_string()))
    }
}
