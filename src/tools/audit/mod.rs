//! `service-catalog audit`: the webhook's rules, on the objects that a cluster has stored.
//!
//! Each kind is read after those that it can depend on. Only small records are kept.

mod lookups;
mod ownership;
mod rules;

use std::collections::HashSet;

use anyhow::{Context, bail};
use http::StatusCode;
use kube::ResourceExt;
use serde_json::value::RawValue;

use self::{lookups::Lookups, ownership::Ownership};
use super::{
    check::{Diagnostic, Report, Severity},
    unprotected,
};
use crate::{
    admission::{
        self, Findings,
        index::{Coverage, Index},
        rules::SchemaMode,
    },
    api::{AnyKind, InstanceSpec, Kind, Scope, Status, StoredObject, Tier},
    k8s::{Collection, Error, RetryingClient},
    syntax::digest,
};

/// The most warnings that are listed for one object.
const MAX_WARNINGS: usize = 100;

/// What to audit, and how.
pub struct Options {
    /// Empty for the whole cluster.
    pub namespace: String,
    pub parameter_schema: SchemaMode,
}

struct Audit<'a> {
    api: &'a RetryingClient,
    options: &'a Options,
    index: Index,
    lookups: Lookups<'a>,
    ownership: Ownership,
    report: Report,
}

/// An instance's claim to a place in a quota. Stronger ones are counted first, so that it is the weaker
/// that are reported.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Running,
    Resolved,
    Waiting,
}

impl Claim {
    fn of(instance: &StoredObject) -> Self {
        if instance.status.view::<Status>().is_provisioned() {
            Self::Running
        } else if instance.spec.view::<InstanceSpec>().is_resolved(Tier::Plan) {
            Self::Resolved
        } else {
            Self::Waiting
        }
    }
}

/// Reads the catalog, and reports what is wrong with it.
pub async fn run(api: &RetryingClient, options: &Options) -> anyhow::Result<Report> {
    let mut audit = Audit {
        api,
        options,
        index: Index::default(),
        lookups: Lookups::new(api),
        ownership: Ownership::default(),
        report: Report::default(),
    };
    let place = match &*options.namespace {
        "" => "in every namespace; name yours with -n".to_owned(),
        name => {
            super::check_namespace(api, name).await?;
            format!("in namespace {name}")
        }
    };
    let mut unread = Vec::new();
    let mut kinds = vec![AnyKind::Policy, AnyKind::Namespace];
    kinds.extend(Kind::ALL.map(AnyKind::from));
    kinds.sort_by_key(|kind| kind.rank());
    for kind in kinds {
        let Err(error) = audit.read_kind(kind).await else { continue };
        let is_essential = [Kind::INSTANCE, Kind::BINDING].map(AnyKind::from).contains(&kind);
        let plural = kind.plural();
        match (error.is(StatusCode::FORBIDDEN), error.is(StatusCode::NOT_FOUND)) {
            (true, _) if is_essential => {
                bail!("you may not list {plural} {place}")
            }
            (_, true) if is_essential => {
                bail!("this cluster serves no {plural}; is the catalog installed?")
            }
            (true, _) => {
                audit.index.set_coverage(kind, Coverage::None);
                unread.push(plural);
            }
            // The original has no policies, and may have no namespaced brokers.
            (_, true) => {}
            _ => return Err(error).with_context(|| format!("cannot list {plural}")),
        }
    }
    let mut report = audit.report;
    match unprotected::find(api, &audit.index, &options.namespace).await {
        // The note below names what could not be listed.
        Err(error) if error.is(StatusCode::FORBIDDEN) => {}
        found => {
            for key in found.context("cannot look for unprotected objects")? {
                let mut findings = Findings::default();
                findings.warn(
                    "metadata.labels",
                    "a policy should protect it from deletion, and has not; see its events",
                );
                report.diagnostics.extend(diagnostics(
                    key.kind.into(),
                    &key.namespace,
                    &key.name,
                    findings,
                ));
            }
        }
    }
    if !unread.is_empty() {
        let check = format!("whatever depends on {}: you may not list them", unread.join(", "));
        report.unchecked.insert(check, report.checked);
    }
    report.diagnostics.extend(audit.ownership.conflicts());
    report
        .diagnostics
        .sort_by(|a, b| (&a.namespace, a.kind, &a.name).cmp(&(&b.namespace, b.kind, &b.name)));
    let errors = report.diagnostics.iter().filter(|found| found.severity == Severity::Error);
    report.denied = errors
        .map(|found| (found.kind, &found.namespace, &found.name))
        .collect::<HashSet<_>>()
        .len();
    Ok(report)
}

impl Audit<'_> {
    async fn read_kind(&mut self, kind: AnyKind) -> Result<(), Error> {
        self.index.set_coverage(kind, Coverage::Complete);
        if kind == AnyKind::Namespace && !self.index.policies().any(|policy| policy.has_selector())
        {
            return Ok(());
        }
        // A list that has expired can start again.
        let mut seen = HashSet::new();
        let mut next = Some(Claim::Running);
        while let Some(claim) = next {
            next = self.read_up_to(kind, claim, &mut seen).await?;
        }
        Ok(())
    }

    /// Examines the objects that have at least this claim. Returns the next claim that any other has.
    async fn read_up_to(
        &mut self,
        kind: AnyKind,
        claim: Claim,
        seen: &mut HashSet<u64>,
    ) -> Result<Option<Claim>, Error> {
        let has_quotas = self.index.policies().any(|policy| !policy.quotas.is_empty());
        let is_ordered = has_quotas && kind == Kind::INSTANCE.into();
        let mut pages = Collection::any(kind, &self.options.namespace).all();
        if kind == AnyKind::Namespace {
            pages = pages.metadata_only();
        }
        let mut next = None;
        while !pages.is_finished() {
            let mut page = Vec::new();
            self.api.next_page(&mut pages, |json| page.push(json.to_owned())).await?;
            for json in page {
                let object = StoredObject::salvage(&json).unwrap_or_default();
                if let Some(later) =
                    is_ordered.then(|| Claim::of(&object)).filter(|own| *own > claim)
                {
                    next = Some(later.min(next.unwrap_or(later)));
                } else if seen.insert(digest((object.namespace(), object.name_any()))) {
                    self.examine(kind, &object, &json).await;
                    self.index.insert(kind, &json);
                }
            }
        }
        Ok(next)
    }

    async fn examine(&mut self, kind: AnyKind, object: &StoredObject, json: &RawValue) {
        let findings = match kind {
            AnyKind::Namespace => return,
            AnyKind::Catalog(kind)
                if kind.scope == Scope::Cluster && !self.options.namespace.is_empty() =>
            {
                return;
            }
            AnyKind::Policy => admission::check_policy(&self.index, json),
            AnyKind::Catalog(kind) => {
                let mut findings = self.judge(kind, object, json).await;
                self.ownership.add(kind, object, &mut findings);
                if kind == Kind::BINDING {
                    ownership::check_has_instance(&self.index, object, &mut findings);
                }
                findings
            }
        };
        self.report.checked += 1;
        for check in self.lookups.take_unchecked() {
            *self.report.unchecked.entry(check).or_default() += 1;
        }
        let namespace = object.namespace().unwrap_or_default();
        self.report.diagnostics.extend(diagnostics(kind, &namespace, &object.name_any(), findings));
    }
}

fn diagnostics(
    kind: AnyKind,
    namespace: &str,
    name: &str,
    findings: Findings,
) -> impl Iterator<Item = Diagnostic> {
    let denials = findings
        .denials
        .into_iter()
        .map(|denial| (denial.path, Some(denial.reason), denial.message));
    let warnings =
        findings.warnings.into_iter().map(|warning| (warning.path, None, warning.message));
    denials.chain(warnings.take(MAX_WARNINGS)).map(move |(path, reason, message)| {
        let severity = if reason.is_some() { Severity::Error } else { Severity::Warning };
        let mut diagnostic = Diagnostic::new(severity, &message);
        diagnostic.kind = kind.name();
        diagnostic.namespace = namespace.to_owned();
        diagnostic.name = name.to_owned();
        diagnostic.field = path.to_string();
        diagnostic.reason = reason.map_or(diagnostic.reason, |reason| reason.name());
        diagnostic
    })
}
