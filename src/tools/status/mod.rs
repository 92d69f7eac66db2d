//! `service-catalog status`: whether the catalog is healthy, and what is stuck.

mod advice;
mod components;
mod objects;
mod policies;
mod text;
mod upgrades;

use std::time::Duration;

use anyhow::ensure;
use serde::Serialize;

use self::objects::Objects;
pub use self::{objects::Row, text::age, upgrades::Versions};
use crate::k8s::{Error, RetryingClient};

/// What to look at.
pub struct Options {
    /// `None` is every namespace or, for a user who may not see that, their own.
    pub namespace: Option<String>,
    /// How long an object may be neither ready nor failed before it counts as stuck.
    pub stuck_after: Duration,
    pub parts: Vec<Part>,
    /// Whether a part that cannot be looked at is a problem.
    pub strict: bool,
}

/// A part of the catalog.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    #[strum(to_string = "CRDs")]
    Crds,
    Webhooks,
    Controller,
    Policies,
    Backup,
    Objects,
}

/// How one part is doing.
#[derive(Serialize)]
struct Check {
    part: Part,
    result: Verdict,
    detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    /// Worth knowing, but it may be the operator's choice.
    Warning,
    Problem,
    /// The user may not look.
    Unknown,
}

/// All that was found. It serialises as the JSON output, and displays as the text.
#[derive(Serialize)]
pub struct Status {
    /// Whether nothing needs a person.
    pub healthy: bool,
    checks: Vec<Check>,
    #[serde(flatten)]
    objects: Objects,
}

/// Looks at as much as the user may see.
pub async fn read(api: &RetryingClient, options: &Options) -> anyhow::Result<Status> {
    let client = &api.client;
    let namespace = options.namespace.as_deref().unwrap_or(client.default_namespace());
    if let Some(name) = &options.namespace {
        super::check_namespace(api, name).await?;
    }
    let mut objects = Objects::default();
    let mut checks = Vec::new();
    for &part in &options.parts {
        let found = match part {
            Part::Crds => components::crds(client).await,
            Part::Webhooks => components::webhooks(client, namespace).await,
            Part::Controller => components::leader(client).await,
            Part::Policies => {
                policies::check(api, options.namespace.as_deref().unwrap_or_default()).await
            }
            Part::Backup => components::backup(client).await,
            Part::Objects => objects.read(api, options).await,
        };
        ensure!(!matches!(found, Err(Error::NamespaceGone)), "there is no namespace {namespace}");
        let (result, detail) = found.unwrap_or_else(components::explain);
        checks.push(Check { part, result, detail });
    }
    ensure!(
        !objects.counts.is_empty() || checks.iter().any(|check| check.result != Verdict::Unknown),
        "you may not see any of the catalog, not even in namespace {namespace}; -n names another"
    );
    let healthy = checks.iter().all(|check| match check.result {
        Verdict::Ok | Verdict::Warning => true,
        Verdict::Unknown => !options.strict,
        Verdict::Problem => false,
    });
    Ok(Status { healthy, checks, objects })
}
