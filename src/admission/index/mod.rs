//! An index of what the rules need to know about other objects.
//!
//! The same structure holds the server's watch caches, the result of a live read and the objects
//! in a set of files, so a rule asks its question in one way whatever the source.

mod records;
mod table;

use std::collections::BTreeMap;

use serde_json::value::RawValue;

pub use self::records::{InstanceOrBinding, Offering};
use self::{
    records::Record,
    table::{Key, Table},
};
use super::policy::{Labels, Policy};
use crate::api::{self, AnyKind, Concept, Kind, Scope, Style, Tier};

/// How far a kind's records can be relied on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Coverage {
    /// The kind has not been listed, or its records are out of date.
    #[default]
    None,
    /// A watch feeds it, so it may lag a little.
    Cached,
    /// There is nothing more to know.
    Complete,
}

/// Records of classes, plans, instances, bindings, policies and namespaces. No rule looks at another broker.
///
/// A clone is cheap, and later changes do not affect it. So rules need no lock.
#[derive(Clone, Default)]
pub struct Index(BTreeMap<AnyKind, KindIndex>);

#[derive(Clone, Default)]
struct KindIndex {
    table: Table,
    coverage: Coverage,
}

impl Index {
    /// The kinds that an index holds.
    pub fn kinds() -> impl Iterator<Item = AnyKind> {
        let catalog = Kind::ALL.into_iter().filter(|kind| kind.concept != Concept::Broker);
        catalog.map(AnyKind::from).chain([AnyKind::Policy, AnyKind::Namespace])
    }

    /// Adds or replaces an object.
    pub fn insert(&mut self, kind: impl Into<AnyKind>, object: &RawValue) {
        let kind = kind.into();
        if let Some(row) = records::row(kind, object) {
            self.0.entry(kind).or_default().table.insert(row);
        }
    }

    /// Forgets an object. The namespace is empty if the kind has none.
    pub fn remove(&mut self, kind: AnyKind, namespace: &str, name: &str) {
        self.0.entry(kind).or_default().table.remove(namespace, name);
    }

    /// This index, with one kind's records and coverage taken from another.
    #[must_use]
    pub fn with_kind_from(&self, kind: AnyKind, other: &Self) -> Self {
        let mut index = self.clone();
        index.0.insert(kind, other.0.get(&kind).cloned().unwrap_or_default());
        index
    }

    /// How many objects of a kind there are.
    pub fn count(&self, kind: impl Into<AnyKind>) -> usize {
        self.0.get(&kind.into()).map_or(0, |held| held.table.len())
    }

    /// How far a kind's records can be relied on.
    pub fn coverage(&self, kind: impl Into<AnyKind>) -> Coverage {
        self.0.get(&kind.into()).map_or(Coverage::None, |held| held.coverage)
    }

    /// Says how far a kind's records can be relied on.
    pub fn set_coverage(&mut self, kind: impl Into<AnyKind>, coverage: Coverage) {
        self.0.entry(kind.into()).or_default().coverage = coverage;
    }

    /// Every policy.
    pub fn policies(&self) -> impl Iterator<Item = &Policy> {
        self.find_policies(Key::Namespace(""))
    }

    /// The policies that select a namespace with these labels or, with none, any namespace.
    pub fn policies_for(&self, labels: Option<&Labels>) -> Vec<&Policy> {
        let required = labels.iter().flat_map(|labels| labels.pairs()).map(Some).chain([None]);
        let candidates = required.flat_map(|label| self.find_policies(Key::Label(label)));
        candidates
            .filter(|policy| labels.map_or(!policy.has_selector(), |labels| policy.selects(labels)))
            .collect()
    }

    fn find_policies(&self, key: Key<'_>) -> impl Iterator<Item = &Policy> + use<'_> {
        self.find(AnyKind::Policy, key).filter_map(|record| match record {
            Record::Policy(policy) => Some(&**policy),
            _ => None,
        })
    }

    /// A namespace's labels.
    pub fn labels(&self, namespace: &str) -> Option<&Labels> {
        self.find(AnyKind::Namespace, Key::Name { namespace: "", name: namespace }).find_map(
            |record| match record {
                Record::Namespace(labels) => Some(labels),
                _ => None,
            },
        )
    }

    /// The instances in a namespace.
    pub fn instances(&self, namespace: &str) -> impl Iterator<Item = &InstanceOrBinding> + use<'_> {
        self.instances_or_bindings(Kind::INSTANCE, Key::Namespace(namespace))
    }

    /// How many instances and bindings in a namespace are protected from deletion.
    pub fn count_protected(&self, namespace: &str) -> usize {
        [Kind::INSTANCE, Kind::BINDING]
            .map(|kind| self.find(kind.into(), Key::Protected(namespace)).count())
            .iter()
            .sum()
    }

    /// The classes that a selector means.
    pub fn classes(
        &self,
        scope: Scope,
        namespace: &str,
        style: Style,
        value: &str,
    ) -> Vec<&Offering> {
        let key = Key::Selector { namespace: scope.pick("", namespace), class: "", style, value };
        api::selected(self.offerings(Tier::Class.kind(scope), key), |class| class.removed)
    }

    /// Every class of a scope that an instance in this namespace could select.
    pub fn all_classes(
        &self,
        scope: Scope,
        namespace: &str,
    ) -> impl Iterator<Item = &Offering> + use<'_> {
        let key = Key::Class { namespace: scope.pick("", namespace), class: "" };
        self.offerings(Tier::Class.kind(scope), key)
    }

    /// Every class or plan of a kind, in any namespace.
    pub fn all_offerings(&self, kind: Kind) -> impl Iterator<Item = &Offering> + use<'_> {
        self.offerings(kind, Key::Namespace(""))
    }

    /// The plan of a class that a selector means. Of several, every replica picks the same.
    pub fn plan(
        &self,
        scope: Scope,
        namespace: &str,
        class: &str,
        style: Style,
        value: &str,
    ) -> Option<&Offering> {
        let key = Key::Selector { namespace: scope.pick("", namespace), class, style, value };
        let matches = self.offerings(Tier::Plan.kind(scope), key);
        api::selected(matches, |plan| plan.removed).into_iter().min_by_key(|plan| &plan.name)
    }

    /// Every plan of a class.
    pub fn plans(
        &self,
        scope: Scope,
        namespace: &str,
        class: &str,
    ) -> impl Iterator<Item = &Offering> + use<'_> {
        let key = Key::Class { namespace: scope.pick("", namespace), class };
        self.offerings(Tier::Plan.kind(scope), key)
    }

    /// An instance, by its name.
    pub fn instance(&self, namespace: &str, name: &str) -> Option<&InstanceOrBinding> {
        self.instances_or_bindings(Kind::INSTANCE, Key::Name { namespace, name }).next()
    }

    /// The instances or bindings, in any namespace, that have this external ID.
    pub fn with_external_id(
        &self,
        kind: Kind,
        id: &str,
    ) -> impl Iterator<Item = &InstanceOrBinding> + use<'_> {
        self.instances_or_bindings(kind, Key::ExternalId(id))
    }

    /// The bindings of an instance.
    pub fn bindings(
        &self,
        namespace: &str,
        instance: &str,
    ) -> impl Iterator<Item = &InstanceOrBinding> + use<'_> {
        self.instances_or_bindings(Kind::BINDING, Key::Instance { namespace, instance })
    }

    /// The bindings that write to a Secret.
    pub fn bindings_of_secret(
        &self,
        namespace: &str,
        secret: &str,
    ) -> impl Iterator<Item = &InstanceOrBinding> + use<'_> {
        self.instances_or_bindings(Kind::BINDING, Key::Secret { namespace, secret })
    }

    /// Whether any instance has been resolved to one of a broker's classes.
    pub fn broker_has_instances(&self, scope: Scope, namespace: &str, broker: &str) -> bool {
        let namespace = scope.pick("", namespace);
        let mut classes =
            self.offerings(Tier::Class.kind(scope), Key::Broker { namespace, broker });
        classes.any(|class| {
            self.find(Kind::INSTANCE.into(), Key::Class { namespace, class: &class.name })
                .next()
                .is_some()
        })
    }

    fn find(&self, kind: AnyKind, key: Key<'_>) -> impl Iterator<Item = &Record> + use<'_> {
        self.0.get(&kind).map(|held| held.table.find(key)).into_iter().flatten()
    }

    fn offerings(&self, kind: Kind, key: Key<'_>) -> impl Iterator<Item = &Offering> + use<'_> {
        self.find(kind.into(), key).filter_map(|record| match record {
            Record::Offering(found) => Some(&**found),
            _ => None,
        })
    }

    fn instances_or_bindings(
        &self,
        kind: Kind,
        key: Key<'_>,
    ) -> impl Iterator<Item = &InstanceOrBinding> + use<'_> {
        self.find(kind.into(), key).filter_map(|record| match record {
            Record::InstanceOrBinding(found) => Some(found),
            _ => None,
        })
    }
}
