//! The one table of webhooks. The server's routes and the registrations both come from it.

use crate::api::{Concept, GROUP, Kind};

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

/// One webhook path.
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
            operations,
            advisory: operations == ["DELETE"],
        };
        let writes = &["CREATE", "UPDATE"][..];
        match (self.phase, self.kind.concept) {
            (Phase::Mutate, _) => vec![webhook("mutating", plural, writes)],
            (Phase::Validate, Concept::Broker | Concept::Instance) => {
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

/// One entry of a webhook configuration.
#[derive(Debug)]
pub struct Webhook {
    pub name: String,
    pub operations: &'static [&'static str],
    /// It only warns, so the API server should ignore its failure.
    pub advisory: bool,
}
