//! The cached records of every catalog object, and who depends on whom.
//!
//! Cloning it is cheap, so each decision gets a snapshot and holds no lock.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use super::{Broker, Instance, InstanceOrBinding, Offering, Record, Refs};
use crate::{
    api::{Concept, Key, Kind, Style, selected},
    proof::Creation,
};

/// The records, with the ways to find them.
#[derive(Clone, Default)]
pub struct Index {
    records: OrdMap<Key, Record>,
    /// The classes and plans that instances refer to. They need not exist.
    uses: OrdMap<Key, Use>,
    /// The instances and bindings that have each `externalID`.
    holders: OrdSet<(Arc<str>, Key)>,
    /// Each instance's key with each of its bindings.
    bindings: OrdSet<(Key, Key)>,
    /// The instances and bindings whose service has never been used.
    creations: OrdMap<Key, Creation>,
    /// Those whose creation this leader has seen, whether or not they have been used since.
    witnessed: OrdSet<Key>,
    /// The brokers at which a call has failed since their catalog was last asked for.
    suspicions: OrdMap<Key, Suspicion>,
    /// How often each broker has come back after being down.
    recoveries: OrdMap<Key, u64>,
}

/// What a failed call suggests about its broker. A fetch of the catalog settles it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suspicion {
    Down,
    NewCatalog,
}

/// The instances that refer to one class or plan.
#[derive(Clone, Default)]
pub struct Use {
    pub count: usize,
    /// The name of their broker, if any of them has it.
    pub broker: Option<Arc<str>>,
}

/// The key before all others of a kind in a namespace.
fn first(kind: Kind, namespace: &str) -> Key {
    Key::new(kind, namespace, "")
}

/// Those of a map's pairs that are of a kind, in a namespace if the kind has one.
fn within<'m, V: Clone>(
    map: &'m OrdMap<Key, V>,
    kind: Kind,
    namespace: &str,
) -> impl Iterator<Item = (&'m Key, &'m V)> + use<'m, V> {
    let first = first(kind, namespace);
    map.range(first.clone()..)
        .take_while(move |(key, _)| key.kind == kind && key.namespace == first.namespace)
}

impl Index {
    /// Stores or removes a record. Returns the other objects that may have waited for this change.
    pub fn update(&mut self, key: &Key, new: Option<Record>) -> Vec<Key> {
        if self.records.get(key) == new.as_ref() {
            return Vec::new();
        }
        let old = match new.clone() {
            Some(record) => self.records.insert(key.clone(), record),
            None => self.records.remove(key),
        };
        if new.is_none() {
            self.witnessed.remove(key);
            self.suspicions.remove(key);
            self.recoveries.remove(key);
        }
        let mut affected = Vec::new();
        if let (Some(Record::Broker(old)), Some(Record::Broker(new))) = (&old, &new)
            && old.is_down
            && !new.is_down
        {
            *self.recoveries.entry(key.clone()).or_default() += 1;
            affected.extend(self.callers_of(key).cloned());
        }
        if let Some(old) = &old {
            self.unlink(key, old);
        }
        if let Some(new) = &new {
            self.link(key, new);
        }
        for record in old.iter().chain(&new) {
            self.find_affected(key, record, &mut affected);
        }
        if new
            .as_ref()
            .and_then(Record::instance_or_binding)
            .is_none_or(|service| service.is_confirmed)
        {
            self.forget_creation(key);
        }
        affected.retain(|other| other != key && !self.is_at_rest(other));
        affected
    }

    fn link(&mut self, key: &Key, record: &Record) {
        match record {
            Record::Broker(_) | Record::Offering(_) => {}
            Record::Instance(instance) => {
                for offering in instance.refs.iter().flat_map(|refs| refs.keys()) {
                    let uses = self.uses.entry(offering.clone()).or_default();
                    uses.count += 1;
                    uses.broker = uses.broker.take().or_else(|| instance.broker.clone());
                }
            }
            Record::Binding(binding) => {
                drop(self.bindings.insert((binding.instance.clone(), key.clone())))
            }
        }
        for id in record.instance_or_binding().into_iter().flat_map(InstanceOrBinding::ids) {
            // This object may come to use the service that another was created for.
            for other in Vec::from_iter(self.holders(key.kind, id).cloned()) {
                self.forget_creation(&other);
            }
            self.holders.insert((id.clone(), key.clone()));
        }
    }

    fn unlink(&mut self, key: &Key, record: &Record) {
        match record {
            Record::Broker(_) | Record::Offering(_) => {}
            Record::Instance(instance) => {
                for offering in instance.refs.iter().flat_map(|refs| refs.keys()) {
                    if let Some(Use { count: count @ 2.., broker }) = self.uses.remove(offering) {
                        self.uses.insert(offering.clone(), Use { count: count - 1, broker });
                    }
                }
            }
            Record::Binding(binding) => {
                drop(self.bindings.remove(&(binding.instance.clone(), key.clone())))
            }
        }
        for id in record.instance_or_binding().into_iter().flat_map(InstanceOrBinding::ids) {
            self.holders.remove(&(id.clone(), key.clone()));
        }
    }

    fn find_affected(&self, key: &Key, record: &Record, affected: &mut Vec<Key>) {
        let is_gone = !self.records.contains_key(key);
        match record {
            Record::Broker(_) => {}
            Record::Offering(offering) => {
                affected.extend((is_gone && self.uses(key) > 0).then(|| offering.broker.clone()))
            }
            Record::Instance(instance) => {
                affected.extend(self.bindings_of(key).cloned());
                if let Some(refs) = instance.refs.as_ref().filter(|_| is_gone) {
                    let kind = Kind { concept: Concept::Broker, ..refs.class.kind };
                    let deleted =
                        self.brokers(kind, &key.namespace).filter(|broker| broker.is_deleting);
                    affected.extend(deleted.map(|broker| broker.key.clone()));
                }
                affected.extend(instance.refs.iter().flat_map(|refs| refs.keys()).cloned());
            }
            Record::Binding(binding) if is_gone || binding.common.is_being_restored => {
                affected.push(binding.instance.clone())
            }
            Record::Binding(_) => {}
        }
        for id in record.instance_or_binding().into_iter().flat_map(InstanceOrBinding::ids) {
            affected.extend(self.holders(key.kind, id).cloned());
        }
    }

    /// A broker's instances, and their bindings.
    fn callers_of<'i>(&'i self, broker: &'i Key) -> impl Iterator<Item = &'i Key> {
        let own = self.instances().filter(move |(_, instance)| {
            let class = instance.refs.as_ref().and_then(|refs| self.offering(&refs.class));
            class.is_some_and(|class| class.broker == *broker)
        });
        own.flat_map(|(key, _)| self.bindings_of(key).chain([key]))
    }

    /// Notes what a failed call suggests. Returns whether that is news, which must wake the broker.
    pub fn suspect(&mut self, broker: &Key, suspicion: Suspicion) -> bool {
        let is_news = self.broker(broker).is_some() && self.suspicion(broker) < Some(suspicion);
        if is_news {
            self.suspicions.insert(broker.clone(), suspicion);
        }
        is_news
    }

    /// Notes that a broker has been asked for its catalog.
    pub fn forget_suspicion(&mut self, broker: &Key) {
        self.suspicions.remove(broker);
    }

    pub fn suspicion(&self, broker: &Key) -> Option<Suspicion> {
        self.suspicions.get(broker).copied()
    }

    pub fn recoveries(&self, broker: &Key) -> u64 {
        self.recoveries.get(broker).copied().unwrap_or_default()
    }

    /// Whether an object needs nothing until it changes, or is gone. A broker always has a relist due.
    pub fn is_at_rest(&self, key: &Key) -> bool {
        match self.get(key) {
            Some(Record::Broker(_)) => false,
            Some(Record::Offering(offering)) if self.uses(key) > 0 => {
                offering.has_finalizer || offering.is_deleting
            }
            Some(Record::Offering(offering)) => {
                !offering.has_finalizer && (!offering.is_removed || offering.is_deleting)
            }
            record => record
                .and_then(Record::instance_or_binding)
                .is_none_or(|service| service.is_at_rest),
        }
    }

    /// Notes the creation of an object whose record has just been stored.
    pub fn note_creation(&mut self, key: &Key, creation: Creation) {
        self.witnessed.insert(key.clone());
        let service = self.get(key).and_then(Record::instance_or_binding);
        if service.is_some_and(|service| self.holders(key.kind, &service.external_id).count() == 1)
        {
            self.creations.insert(key.clone(), creation);
        }
    }

    /// Notes that an object's service may have been used.
    pub fn forget_creation(&mut self, key: &Key) {
        self.creations.remove(key);
    }

    /// Notes that changes to a kind may have been missed, or undone by a restore of etcd.
    pub fn forget_creations(&mut self, kind: Kind) {
        self.creations = self
            .creations
            .iter()
            .filter(|(key, _)| key.kind != kind)
            .map(|(key, creation)| (key.clone(), creation.clone()))
            .collect();
        self.witnessed = self.witnessed.iter().filter(|key| key.kind != kind).cloned().collect();
    }

    /// Whether no earlier leader can have called a broker for this object.
    pub fn is_witnessed(&self, key: &Key) -> bool {
        self.witnessed.contains(key)
    }

    pub fn creation(&self, key: &Key) -> Option<&Creation> {
        self.creations.get(key)
    }

    pub fn get(&self, key: &Key) -> Option<&Record> {
        self.records.get(key)
    }

    /// The records of a kind, in every namespace.
    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Record)> {
        self.records.range(first(kind, "")..).take_while(move |(key, _)| key.kind == kind)
    }

    pub fn broker(&self, key: &Key) -> Option<&Arc<Broker>> {
        if let Some(Record::Broker(broker)) = self.get(key) { Some(broker) } else { None }
    }

    /// The brokers of a kind, in a namespace if the kind has one.
    pub fn brokers(&self, kind: Kind, namespace: &str) -> impl Iterator<Item = &Arc<Broker>> {
        within(&self.records, kind, namespace).filter_map(|(key, _)| self.broker(key))
    }

    pub fn offering(&self, key: &Key) -> Option<&Offering> {
        if let Some(Record::Offering(offering)) = self.get(key) { Some(offering) } else { None }
    }

    pub fn instance(&self, key: &Key) -> Option<&Instance> {
        if let Some(Record::Instance(instance)) = self.get(key) { Some(instance) } else { None }
    }

    fn offerings(
        &self,
        kind: Kind,
        namespace: &str,
    ) -> impl Iterator<Item = (&Key, &Offering)> + use<'_> {
        within(&self.records, kind, namespace).filter_map(|(key, record)| match record {
            Record::Offering(offering) => Some((key, &**offering)),
            _ => None,
        })
    }

    /// The classes, or the plans, that name a broker.
    pub fn offerings_of<'i>(
        &'i self,
        broker: &'i Key,
        concept: Concept,
    ) -> impl Iterator<Item = (&'i Key, &'i Offering)> {
        self.offerings(Kind { concept, ..broker.kind }, &broker.namespace)
            .filter(move |(_, offering)| offering.broker == *broker)
    }

    /// The classes, or the plans of a class, that a selector means.
    pub fn select(
        &self,
        kind: Kind,
        namespace: &str,
        style: Style,
        value: &str,
        class: Option<&Key>,
    ) -> Vec<&Key> {
        let matches = |(key, offering): &(&Key, &Offering)| {
            let own = match style {
                Style::ExternalName => &offering.external_name,
                Style::ExternalId => &offering.external_id,
                Style::Name => &key.name,
            };
            **own == *value && offering.class.as_ref() == class.map(|class| &class.name)
        };
        let matches = self.offerings(kind, namespace).filter(matches);
        let selected = selected(matches, |(_, offering)| offering.is_removed);
        selected.into_iter().map(|(key, _)| key).collect()
    }

    /// The plan that an instance's ref names, and the one that it is on. They differ while a change of
    /// plan is pending or has failed.
    pub fn plans_of(&self, instance: &Instance) -> [Option<&Offering>; 2] {
        let Some(refs) = &instance.refs else { return [None; 2] };
        let chosen = refs.plan.as_ref().and_then(|plan| self.offering(plan));
        [chosen, self.plan_by_id(refs, &instance.confirmed_plan)]
    }

    /// The plan of an instance's class that has this external ID. An empty ID means the ref's plan.
    pub fn plan_by_id(&self, Refs { class, plan }: &Refs, id: &str) -> Option<&Offering> {
        let chosen = plan.as_ref().and_then(|plan| self.offering(plan));
        if id.is_empty() || chosen.is_some_and(|plan| *plan.external_id == *id) {
            return chosen;
        }
        let kind = Kind { concept: Concept::Plan, ..class.kind };
        self.offering(
            self.select(kind, &class.namespace, Style::ExternalId, id, Some(class)).first()?,
        )
    }

    /// Every instance.
    pub fn instances(&self) -> impl Iterator<Item = (&Key, &Instance)> {
        self.of_kind(Kind::INSTANCE).filter_map(|(key, record)| match record {
            Record::Instance(instance) => Some((key, &**instance)),
            _ => None,
        })
    }

    pub fn has_instances(&self, namespace: &str) -> bool {
        within(&self.records, Kind::INSTANCE, namespace).next().is_some()
    }

    /// How many instances refer to a class or plan.
    pub fn uses(&self, offering: &Key) -> usize {
        self.uses.get(offering).map_or(0, |uses| uses.count)
    }

    /// The classes, or the plans, in a broker's scope that instances refer to and that do not exist.
    /// Their finalizer keeps that from happening, unless someone strips it.
    pub fn missing(
        &self,
        broker: &Key,
        concept: Concept,
    ) -> impl Iterator<Item = (&Key, &Use)> + use<'_> {
        let used = within(&self.uses, Kind { concept, ..broker.kind }, &broker.namespace);
        used.filter(|(key, _)| self.offering(key).is_none())
    }

    /// The name of the broker of the instances that refer to a class or plan.
    pub fn broker_in_use(&self, offering: &Key) -> Option<&str> {
        self.uses.get(offering)?.broker.as_deref()
    }

    /// The objects of a kind that have an `externalID`.
    pub fn holders(&self, kind: Kind, id: &str) -> impl Iterator<Item = &Key> + use<'_> {
        let id = Arc::<str>::from(id);
        let holders = self.holders.range((id.clone(), first(kind, ""))..);
        holders.take_while(move |(held, key)| *held == id && key.kind == kind).map(|(_, key)| key)
    }

    pub fn bindings_of<'i>(&'i self, instance: &'i Key) -> impl Iterator<Item = &'i Key> {
        let pairs = self.bindings.range((instance.clone(), first(Kind::BINDING, ""))..);
        pairs.take_while(move |(of, _)| of == instance).map(|(_, binding)| binding)
    }
}
