//! The one table of webhooks. The server's routes and the registrations both come from it.

use crate::api::{AnyKind, Concept, GROUP, Kind, VERSION, policy};

/// Which of the API server's calls a route answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Mutate,
    Validate,
    /// Validation of a write to `/status`.
    Status,
}

impl Phase {
    /// The phase in logs and metrics.
    pub fn name(self) -> &'static str {
        ["mutate", "validate", "status"][self as usize]
    }
}

/// A path that reviews writes to one of the eight kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub kind: Kind,
    pub phase: Phase,
}

impl Route {
    /// All twenty routes.
    pub fn all() -> impl Iterator<Item = Self> {
        [Phase::Mutate, Phase::Validate, Phase::Status]
            .into_iter()
            .flat_map(|phase| Kind::ALL.map(|kind| Self { kind, phase }))
            .filter(|route| route.phase != Phase::Status || route.kind.has_finalizer())
    }

    /// The URL path.
    pub fn path(self) -> String {
        let verb = if self.phase == Phase::Mutate { "mutating" } else { "validating" };
        format!("/{verb}-{}", self.resource())
    }

    /// The resource in the registration's rule.
    pub fn resource(self) -> String {
        [self.kind.plural(), if self.phase == Phase::Status { "/status" } else { "" }].concat()
    }

    /// The registrations that lead here.
    pub fn webhooks(self) -> Vec<Webhook> {
        let plural = self.kind.plural();
        let webhook = |prefix: &str, plural: &str, operations| Webhook {
            name: format!("{prefix}.{plural}.{GROUP}"),
            api: (GROUP, VERSION),
            resources: vec![self.resource()],
            operations,
            role: if operations == ["DELETE"] { Role::Advice } else { Role::Write },
        };
        let writes = &["CREATE", "UPDATE"][..];
        match (self.phase, self.kind.concept) {
            (Phase::Mutate, _) => vec![webhook("mutating", plural, writes)],
            (Phase::Validate, Concept::Broker | Concept::Instance | Concept::Binding) => {
                vec![
                    webhook("validating", plural, writes),
                    webhook("validating.delete", plural, &["DELETE"]),
                ]
            }
            (Phase::Validate, _) => vec![webhook("validating", plural, writes)],
            // The original's misspelling stays, since the API server's metrics carry these names.
            (Phase::Status, _) => vec![webhook(
                "validating.status",
                &plural.replace("ebrokers", "brokers"),
                &["UPDATE"],
            )],
        }
    }
}

/// Any path that takes reviews.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Catalog(Route),
    /// Validation of a CatalogPolicy.
    Policy,
    /// The deletion of an object that has the protection label.
    ProtectedDeletion,
    NamespaceDeletion,
}

impl Endpoint {
    /// Every path.
    pub fn all() -> impl Iterator<Item = Self> {
        Route::all().map(Self::Catalog).chain([
            Self::Policy,
            Self::ProtectedDeletion,
            Self::NamespaceDeletion,
        ])
    }

    /// The URL path.
    pub fn path(self) -> String {
        match self {
            Self::Catalog(route) => route.path(),
            Self::Policy => "/validating-catalogpolicies".into(),
            Self::ProtectedDeletion => "/validating-protected-deletions".into(),
            Self::NamespaceDeletion => "/validating-namespaces".into(),
        }
    }

    /// The kind in logs and metrics.
    pub fn kind_name(self) -> &'static str {
        match self {
            Self::Catalog(route) => route.kind.name(),
            Self::Policy => AnyKind::Policy.name(),
            Self::ProtectedDeletion => "Protected",
            Self::NamespaceDeletion => AnyKind::Namespace.name(),
        }
    }

    pub fn phase(self) -> Phase {
        if let Self::Catalog(route) = self { route.phase } else { Phase::Validate }
    }

    /// The registrations that lead here.
    pub fn webhooks(self) -> Vec<Webhook> {
        let webhook = |name: &str, api, kinds: &[AnyKind], operations, role| {
            let resources = kinds.iter().map(|kind| kind.plural().into()).collect();
            vec![Webhook {
                name: format!("validating.{name}.{GROUP}"),
                api,
                resources,
                operations,
                role,
            }]
        };
        match self {
            Self::Catalog(route) => route.webhooks(),
            Self::Policy => {
                let api = (policy::GROUP, policy::VERSION);
                webhook(
                    "catalogpolicies",
                    api,
                    &[AnyKind::Policy],
                    &["CREATE", "UPDATE"],
                    Role::Policy,
                )
            }
            Self::ProtectedDeletion => {
                let kinds: Vec<_> = Kind::ALL
                    .into_iter()
                    .filter(|kind| kind.has_finalizer())
                    .map(AnyKind::from)
                    .collect();
                webhook("protection", (GROUP, VERSION), &kinds, &["DELETE"], Role::Protection)
            }
            Self::NamespaceDeletion => webhook(
                "namespaces",
                ("", "v1"),
                &[AnyKind::Namespace],
                &["DELETE"],
                Role::Namespace,
            ),
        }
    }
}

/// One entry of a webhook configuration.
#[derive(Debug)]
pub struct Webhook {
    pub name: String,
    /// The group and the version.
    pub api: (&'static str, &'static str),
    pub resources: Vec<String>,
    pub operations: &'static [&'static str],
    pub role: Role,
}

/// What a registration is for, which decides what happens while the server is down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Writes fail, but for those that finish a deletion.
    Write,
    /// It warns, and denies only in one rare case under a quota. Its failure is ignored.
    Advice,
    /// Policies cannot be written.
    Policy,
    /// It selects only labelled objects, and those cannot be deleted.
    Protection,
    /// Its failure is ignored, so that we never block a cluster.
    Namespace,
}
