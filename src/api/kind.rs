//! The table of kinds, and the field names that differ between a cluster-scoped kind and its
//! namespaced counterpart.

use std::{
    fmt,
    fmt::{Display, Formatter},
};

/// Whether a broker, and so its classes and plans, serves the cluster or one namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    Cluster,
    Namespaced,
}

impl Scope {
    /// Both scopes, in the order in which the controller tries them.
    pub const BOTH: [Self; 2] = [Self::Cluster, Self::Namespaced];

    /// Chooses between a value for the cluster scope and one for the namespaced scope.
    pub fn pick<T>(self, cluster: T, namespaced: T) -> T {
        match self {
            Self::Cluster => cluster,
            Self::Namespaced => namespaced,
        }
    }

    /// The field of a class or plan that names its broker.
    pub fn broker_field(self) -> &'static str {
        self.pick("clusterServiceBrokerName", "serviceBrokerName")
    }

    /// The field of a plan or instance that refers to a class or plan by object name.
    pub fn ref_field(self, tier: Tier) -> &'static str {
        match tier {
            Tier::Class => self.pick("clusterServiceClassRef", "serviceClassRef"),
            Tier::Plan => self.pick("clusterServicePlanRef", "servicePlanRef"),
        }
    }

    /// The field with which an instance selects its class or plan in this style.
    pub fn selector_field(self, tier: Tier, style: Style) -> &'static str {
        let (cluster, namespaced) = match (tier, style) {
            (Tier::Class, Style::ExternalName) => {
                ("clusterServiceClassExternalName", "serviceClassExternalName")
            }
            (Tier::Class, Style::ExternalId) => {
                ("clusterServiceClassExternalID", "serviceClassExternalID")
            }
            (Tier::Class, Style::Name) => ("clusterServiceClassName", "serviceClassName"),
            (Tier::Plan, Style::ExternalName) => {
                ("clusterServicePlanExternalName", "servicePlanExternalName")
            }
            (Tier::Plan, Style::ExternalId) => {
                ("clusterServicePlanExternalID", "servicePlanExternalID")
            }
            (Tier::Plan, Style::Name) => ("clusterServicePlanName", "servicePlanName"),
        };
        self.pick(cluster, namespaced)
    }
}

/// The two levels of a broker's catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tier {
    Class,
    Plan,
}

impl Tier {
    /// Classes, then plans.
    pub const BOTH: [Self; 2] = [Self::Class, Self::Plan];

    /// The kind that holds this tier in a scope.
    pub fn kind(self, scope: Scope) -> Kind {
        let concept = if self == Self::Class { Concept::Class } else { Concept::Plan };
        Kind { concept, scope }
    }
}

/// The ways to name a class or a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Style {
    ExternalName,
    ExternalId,
    Name,
}

impl Style {
    /// Every style, in order of precedence.
    pub const ALL: [Self; 3] = [Self::ExternalName, Self::ExternalId, Self::Name];
}

/// What a kind is, whatever its scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Concept {
    Broker,
    Class,
    Plan,
    Instance,
    Binding,
}

/// One of the eight kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub concept: Concept,
    pub scope: Scope,
}

impl Kind {
    /// ServiceInstance.
    pub const INSTANCE: Self = Self::new(Concept::Instance, Scope::Namespaced);
    /// ServiceBinding.
    pub const BINDING: Self = Self::new(Concept::Binding, Scope::Namespaced);
    /// Every kind, each before those that depend on it.
    pub const ALL: [Self; 8] = [
        Self::new(Concept::Broker, Scope::Cluster),
        Self::new(Concept::Broker, Scope::Namespaced),
        Self::new(Concept::Class, Scope::Cluster),
        Self::new(Concept::Class, Scope::Namespaced),
        Self::new(Concept::Plan, Scope::Cluster),
        Self::new(Concept::Plan, Scope::Namespaced),
        Self::INSTANCE,
        Self::BINDING,
    ];

    const fn new(concept: Concept, scope: Scope) -> Self {
        Self { concept, scope }
    }

    /// The kind with this name, such as `ServicePlan`.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    /// The name, as in a manifest's `kind`.
    pub fn name(self) -> &'static str {
        match self.concept {
            Concept::Broker => self.scope.pick("ClusterServiceBroker", "ServiceBroker"),
            Concept::Class => self.scope.pick("ClusterServiceClass", "ServiceClass"),
            Concept::Plan => self.scope.pick("ClusterServicePlan", "ServicePlan"),
            Concept::Instance => "ServiceInstance",
            Concept::Binding => "ServiceBinding",
        }
    }

    /// The resource, as in URLs and RBAC rules.
    pub fn plural(self) -> &'static str {
        match self.concept {
            Concept::Broker => self.scope.pick("clusterservicebrokers", "servicebrokers"),
            Concept::Class => self.scope.pick("clusterserviceclasses", "serviceclasses"),
            Concept::Plan => self.scope.pick("clusterserviceplans", "serviceplans"),
            Concept::Instance => "serviceinstances",
            Concept::Binding => "servicebindings",
        }
    }

    /// The name of the kind's CustomResourceDefinition.
    pub fn crd_name(self) -> String {
        format!("{}.{}", self.plural(), super::GROUP)
    }

    /// The namespace that holds this kind's objects for a user of `namespace`. It is empty if the
    /// kind is cluster-scoped.
    pub fn namespace_for(self, namespace: &str) -> &str {
        self.scope.pick("", namespace)
    }

    pub fn is_instance_or_binding(self) -> bool {
        matches!(self.concept, Concept::Instance | Concept::Binding)
    }

    /// Whether each such object has the catalog's finalizer. A class or plan has it only while in use.
    pub fn has_finalizer(self) -> bool {
        !matches!(self.concept, Concept::Class | Concept::Plan)
    }
}

impl Display for Kind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Any kind that admission knows: one of the eight, or one of the two that govern them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AnyKind {
    Namespace,
    Policy,
    Catalog(Kind),
}

impl From<Kind> for AnyKind {
    fn from(kind: Kind) -> Self {
        Self::Catalog(kind)
    }
}

impl AnyKind {
    /// Sorts each kind after those that its rules look at.
    pub fn rank(self) -> impl Ord {
        let stage = match self {
            Self::Catalog(kind) if kind.is_instance_or_binding() => 2,
            Self::Catalog(_) => 0,
            Self::Policy | Self::Namespace => 1,
        };
        (stage, self != Self::Policy, self)
    }

    /// The name, as in a manifest's `kind`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Namespace => "Namespace",
            Self::Policy => "CatalogPolicy",
            Self::Catalog(kind) => kind.name(),
        }
    }

    /// The resource, as in URLs and RBAC rules.
    pub fn plural(self) -> &'static str {
        match self {
            Self::Namespace => "namespaces",
            Self::Policy => "catalogpolicies",
            Self::Catalog(kind) => kind.plural(),
        }
    }

    /// The name of the kind's CustomResourceDefinition. Namespaces have none.
    pub fn crd_name(self) -> String {
        match self {
            Self::Namespace => String::new(),
            Self::Policy => super::policy::CRD_NAME.into(),
            Self::Catalog(kind) => kind.crd_name(),
        }
    }
}
