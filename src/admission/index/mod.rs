//! An index of what the rules need to know about other objects.
//!
//! The same structure holds the server's watch caches, the result of a live read and the objects
//! in a set of files, so a rule asks its question in one way whatever the source.

mod records;
mod table;

pub use records::{ClassOrPlan, InstanceOrBinding};
use serde_json::value::RawValue;
pub use table::digest;
use table::{Key, Table};

use crate::api::{
    Concept, Kind, Scope,
    kind::{Style, Tier},
};

/// How far a kind's records can be relied on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Coverage {
    /// The kind has not been listed.
    #[default]
    None,
    /// A watch feeds it, so it may lag.
    Cached,
    /// There is nothing more to know.
    Complete,
}

/// Records of classes, plans, instances and bindings. No rule looks at another broker.
#[derive(Default)]
pub struct Index {
    offers: [Table<ClassOrPlan>; 4],
    orders: [Table<InstanceOrBinding>; 2],
    coverage: [Coverage; 6],
}

impl Index {
    /// The kinds that a catalog holds.
    pub fn kinds() -> impl Iterator<Item = Kind> {
        Kind::ALL.into_iter().filter(|kind| kind.concept != Concept::Broker)
    }

    /// Adds or replaces an object. Values of the wrong type count as absent.
    pub fn insert(&mut self, kind: Kind, object: &RawValue) {
        match slot(kind) {
            Some(at @ ..4) => self.offers[at].extend(ClassOrPlan::read(kind, object)),
            Some(at) => self.orders[at - 4].extend(InstanceOrBinding::read(kind, object)),
            None => {}
        }
    }

    /// Forgets an object.
    pub fn remove(&mut self, kind: Kind, namespace: &str, name: &str) {
        let name = Key::Name(kind.place(namespace), name).digest();
        match slot(kind) {
            Some(at @ ..4) => self.offers[at].remove(name),
            Some(at) => self.orders[at - 4].remove(name),
            None => {}
        }
    }

    /// Exchanges one kind's records with another catalog.
    pub fn swap(&mut self, kind: Kind, other: &mut Self) {
        match slot(kind) {
            Some(at @ ..4) => std::mem::swap(&mut self.offers[at], &mut other.offers[at]),
            Some(at) => std::mem::swap(&mut self.orders[at - 4], &mut other.orders[at - 4]),
            None => {}
        }
    }

    /// How many objects of a kind there are.
    pub fn count(&self, kind: Kind) -> usize {
        slot(kind)
            .map_or(0, |at| if at < 4 { self.offers[at].len() } else { self.orders[at - 4].len() })
    }

    /// How far a kind's records can be relied on.
    pub fn coverage(&self, kind: Kind) -> Coverage {
        slot(kind).map_or(Coverage::None, |at| self.coverage[at])
    }

    /// Says how far a kind's records can be relied on.
    pub fn set_coverage(&mut self, kind: Kind, coverage: Coverage) {
        if let Some(at) = slot(kind) {
            self.coverage[at] = coverage;
        }
    }

    /// The classes that a selector matches.
    pub fn classes(
        &self,
        scope: Scope,
        namespace: &str,
        style: Style,
        value: &str,
    ) -> Vec<&ClassOrPlan> {
        self.offers(Tier::Class, scope, Key::Selector(scope.pick("", namespace), "", style, value))
            .collect()
    }

    /// Every class that an instance in this namespace could select.
    pub fn all_classes(
        &self,
        scope: Scope,
        namespace: &str,
    ) -> impl Iterator<Item = &ClassOrPlan> + use<'_> {
        self.offers(Tier::Class, scope, Key::Class(scope.pick("", namespace), ""))
    }

    /// The plan of a class that a selector matches. A broker that gives a plan a new ID leaves a
    /// removed one of the same name behind, and every replica must pick the other.
    pub fn plan(
        &self,
        scope: Scope,
        namespace: &str,
        class: &str,
        style: Style,
        value: &str,
    ) -> Option<&ClassOrPlan> {
        self.offers(
            Tier::Plan,
            scope,
            Key::Selector(scope.pick("", namespace), class, style, value),
        )
        .min_by_key(|plan| (plan.removed, &plan.name))
    }

    /// Every plan of a class.
    pub fn plans(
        &self,
        scope: Scope,
        namespace: &str,
        class: &str,
    ) -> impl Iterator<Item = &ClassOrPlan> + use<'_> {
        self.offers(Tier::Plan, scope, Key::Class(scope.pick("", namespace), class))
    }

    /// An instance or a binding.
    pub fn order(&self, kind: Kind, namespace: &str, name: &str) -> Option<&InstanceOrBinding> {
        self.orders(kind, Key::Name(namespace, name)).next()
    }

    /// The instances or bindings, in any namespace, that have this external ID.
    pub fn holders(
        &self,
        kind: Kind,
        id: &str,
    ) -> impl Iterator<Item = &InstanceOrBinding> + use<'_> {
        self.orders(kind, Key::ExternalId(id))
    }

    /// The bindings of an instance.
    pub fn bindings(
        &self,
        namespace: &str,
        instance: &str,
    ) -> impl Iterator<Item = &InstanceOrBinding> + use<'_> {
        self.orders(Kind::BINDING, Key::Instance(namespace, instance))
    }

    /// The bindings that write to a Secret.
    pub fn writers(
        &self,
        namespace: &str,
        secret: &str,
    ) -> impl Iterator<Item = &InstanceOrBinding> + use<'_> {
        self.orders(Kind::BINDING, Key::Secret(namespace, secret))
    }

    /// Whether any instance has been resolved to one of a broker's classes.
    pub fn broker_has_instances(&self, scope: Scope, namespace: &str, broker: &str) -> bool {
        let place = scope.pick("", namespace);
        self.offers(Tier::Class, scope, Key::Broker(place, broker)).any(|class| {
            self.orders(Kind::INSTANCE, Key::Class(place, &class.name)).next().is_some()
        })
    }

    fn offers(
        &self,
        tier: Tier,
        scope: Scope,
        key: Key<'_>,
    ) -> impl Iterator<Item = &ClassOrPlan> + use<'_> {
        self.offers[tier as usize * 2 + scope as usize].find(key.digest())
    }

    fn orders(
        &self,
        kind: Kind,
        key: Key<'_>,
    ) -> impl Iterator<Item = &InstanceOrBinding> + use<'_> {
        self.orders[usize::from(kind == Kind::BINDING)].find(key.digest())
    }
}

/// The four tables of offers come first, then the two of orders.
fn slot(kind: Kind) -> Option<usize> {
    Index::kinds().position(|held| held == kind)
}
