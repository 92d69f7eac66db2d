//! The cached records of every catalog object, and who depends on whom.
//!
//! Cloning it is cheap, so each decision gets a snapshot and holds no lock.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use super::{
    Key,
    records::{Broker, Entry, Instance, Record, Refs},
};
use crate::api::{Concept, Kind, kind::Style};

/// The records, with the ways to find them.
#[derive(Clone, Default)]
pub struct Index {
    records: OrdMap<Key, Record>,
    /// Classes and plans that have been deleted while instances refer to them.
    lost: OrdMap<Key, Arc<Entry>>,
    /// How many instances refer to each class and plan. It need not exist.
    uses: OrdMap<Key, usize>,
    /// The instances and bindings that have each `externalID`.
    holders: OrdSet<(Arc<str>, Key)>,
    /// Each instance's key with each of its bindings.
    bindings: OrdSet<(Key, Key)>,
}

/// The key before all others of a kind in a namespace.
fn first(kind: Kind, namespace: &str) -> Key {
    Key::new(kind, namespace, "")
}

/// Those of a map's entries that are of a kind, in a namespace if the kind has one.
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
        let mut affected = Vec::new();
        if let Some(old) = &old {
            self.unlink(key, old);
        }
        if let Some(new) = &new {
            self.link(key, new);
        }
        for record in old.iter().chain(&new) {
            self.find_affected(key, record, &mut affected);
        }
        if let Some(Record::Instance(old)) = &old {
            for entry in old
                .refs
                .iter()
                .flat_map(|refs| refs.keys())
                .filter(|&key| !self.uses.contains_key(key))
            {
                self.lost.remove(entry);
            }
        }
        affected.retain(|other| {
            other != key && self.get(other).is_some_and(|other| !other.is_at_rest())
        });
        affected
    }

    fn link(&mut self, key: &Key, record: &Record) {
        match record {
            Record::Broker(_) => {}
            Record::Entry(_) => drop(self.lost.remove(key)),
            Record::Instance(instance) => {
                for entry in instance.refs.iter().flat_map(|refs| refs.keys()) {
                    *self.uses.entry(entry.clone()).or_default() += 1;
                }
            }
            Record::Binding(binding) => {
                drop(self.bindings.insert((binding.instance.clone(), key.clone())))
            }
        }
        if let Some(service) = record.service().filter(|service| !service.external_id.is_empty()) {
            self.holders.insert((service.external_id.clone(), key.clone()));
        }
    }

    fn unlink(&mut self, key: &Key, record: &Record) {
        match record {
            Record::Entry(entry) if self.uses.contains_key(key) => {
                drop(self.lost.insert(key.clone(), entry.clone()))
            }
            Record::Broker(_) | Record::Entry(_) => {}
            Record::Instance(instance) => {
                for entry in instance.refs.iter().flat_map(|refs| refs.keys()) {
                    if let Some(count @ 2..) = self.uses.remove(entry) {
                        self.uses.insert(entry.clone(), count - 1);
                    }
                }
            }
            Record::Binding(binding) => {
                drop(self.bindings.remove(&(binding.instance.clone(), key.clone())))
            }
        }
        if let Some(service) = record.service() {
            self.holders.remove(&(service.external_id.clone(), key.clone()));
        }
    }

    fn find_affected(&self, key: &Key, record: &Record, affected: &mut Vec<Key>) {
        match record {
            Record::Broker(_) => {}
            Record::Entry(entry) => {
                affected.extend(self.lost.contains_key(key).then(|| entry.broker.clone()))
            }
            Record::Instance(instance) => {
                affected.extend(self.bindings_of(key).cloned());
                if let Some(refs) =
                    instance.refs.as_ref().filter(|_| !self.records.contains_key(key))
                {
                    let brokers = self.brokers(
                        Kind { concept: Concept::Broker, ..refs.class.kind },
                        &key.namespace,
                    );
                    affected.extend(
                        brokers
                            .filter(|broker| broker.is_deleting)
                            .map(|broker| broker.key.clone()),
                    );
                }
                let entries = instance.refs.iter().flat_map(|refs| refs.keys());
                affected.extend(entries.filter(|entry| self.uses(entry) == 0).cloned());
            }
            Record::Binding(binding) if !self.records.contains_key(key) => {
                affected.push(binding.instance.clone())
            }
            Record::Binding(_) => {}
        }
        if let Some(service) = record.service() {
            affected.extend(self.holders(key.kind, &service.external_id).cloned());
        }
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

    pub fn entry(&self, key: &Key) -> Option<&Entry> {
        if let Some(Record::Entry(entry)) = self.get(key) { Some(entry) } else { None }
    }

    /// A class or plan, even if it has been deleted while in use.
    pub fn last_seen(&self, key: &Key) -> Option<&Entry> {
        self.entry(key).or(self.lost.get(key).map(|entry| &**entry))
    }

    pub fn instance(&self, key: &Key) -> Option<&Instance> {
        if let Some(Record::Instance(instance)) = self.get(key) { Some(instance) } else { None }
    }

    fn entries(
        &self,
        kind: Kind,
        namespace: &str,
    ) -> impl Iterator<Item = (&Key, &Entry)> + use<'_> {
        within(&self.records, kind, namespace).filter_map(|(key, record)| match record {
            Record::Entry(entry) => Some((key, &**entry)),
            _ => None,
        })
    }

    /// The classes, or the plans, that name a broker.
    pub fn entries_of<'i>(
        &'i self,
        broker: &'i Key,
        concept: Concept,
    ) -> impl Iterator<Item = (&'i Key, &'i Entry)> {
        self.entries(Kind { concept, ..broker.kind }, &broker.namespace)
            .filter(move |(_, entry)| entry.broker == *broker)
    }

    /// The classes that a selector matches, or the plans of a class. Those that are still offered
    /// win over those that are removed.
    pub fn select(
        &self,
        kind: Kind,
        namespace: &str,
        style: Style,
        value: &str,
        class: Option<&Key>,
    ) -> Vec<&Key> {
        let matches = |(key, entry): &(&Key, &Entry)| {
            let own = match style {
                Style::ExternalName => &entry.external_name,
                Style::ExternalId => &entry.external_id,
                Style::Name => &key.name,
            };
            **own == *value && entry.class.as_ref() == class.map(|class| &class.name)
        };
        let found: Vec<_> = self.entries(kind, namespace).filter(matches).collect();
        let is_any_offered = found.iter().any(|(_, entry)| !entry.is_removed);
        found
            .into_iter()
            .filter(|(_, entry)| entry.is_removed != is_any_offered)
            .map(|(key, _)| key)
            .collect()
    }

    /// How many instances refer to a class or plan.
    pub fn uses(&self, entry: &Key) -> usize {
        self.uses.get(entry).copied().unwrap_or_default()
    }

    /// The broker's classes and plans that instances refer to, though they have been deleted.
    pub fn lost_entries<'i>(&'i self, broker: &'i Key) -> impl Iterator<Item = &'i Key> {
        self.lost.iter().filter(move |(_, entry)| entry.broker == *broker).map(|(key, _)| key)
    }

    /// The classes, or the plans, in a broker's scope that instances refer to and that were deleted
    /// before we started.
    pub fn unknown(&self, broker: &Key, concept: Concept) -> impl Iterator<Item = &Key> + use<'_> {
        let used = within(&self.uses, Kind { concept, ..broker.kind }, &broker.namespace);
        used.map(|(key, _)| key).filter(|key| self.last_seen(key).is_none())
    }

    /// Whether an instance refers to one of the broker's entries, and to another that is unknown.
    pub fn has_unknown_entries(&self, broker: &Key) -> bool {
        let is_such = |refs: &Refs| {
            refs.keys().any(|key| self.last_seen(key).is_none())
                && refs
                    .keys()
                    .filter_map(|key| self.entry(key))
                    .any(|entry| entry.broker == *broker)
        };
        self.unknown(broker, Concept::Class)
            .chain(self.unknown(broker, Concept::Plan))
            .next()
            .is_some()
            && self
                .of_kind(Kind::INSTANCE)
                .filter_map(|(key, _)| self.instance(key)?.refs.as_ref())
                .any(is_such)
    }

    /// The objects of a kind that have an `externalID`.
    pub fn holders<'i>(&'i self, kind: Kind, id: &'i str) -> impl Iterator<Item = &'i Key> {
        let holders = self.holders.range((Arc::from(id), first(kind, ""))..);
        holders.take_while(move |(held, key)| **held == *id && key.kind == kind).map(|(_, key)| key)
    }

    pub fn bindings_of<'i>(&'i self, instance: &'i Key) -> impl Iterator<Item = &'i Key> {
        let pairs = self.bindings.range((instance.clone(), first(Kind::BINDING, ""))..);
        pairs.take_while(move |(of, _)| of == instance).map(|(_, binding)| binding)
    }
}
