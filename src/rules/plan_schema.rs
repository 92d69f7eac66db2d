//! Inline parameters against their plan's schema. The broker has the last word on them, so by
//! default this only warns.

use super::{
    Request, SchemaMode,
    facts::{Source, Unknown},
    findings::{Findings, Reason},
    require,
};
use crate::{
    api::{Kind, instance::Selection, kind::Tier, offering::Purpose, wire::Free},
    plan_schema::{Unchecked, Violation},
    syntax::{
        json::Tree,
        path::{Path, Step},
    },
};

/// Parameters to check.
pub struct Subject<'s> {
    pub purpose: Purpose,
    pub plan: Plan<'s>,
    pub parameters: Free<'s>,
    /// For [`Purpose::Update`], what they were before.
    pub stored: Free<'s>,
    /// Whether Secrets add to them.
    pub has_sources: bool,
}

/// How to find the plan.
#[derive(Clone, Copy)]
pub enum Plan<'s> {
    Selected(Selection<'s>),
    OfInstance(&'s str),
}

type Outcome = Result<Vec<Violation>, Unchecked>;

/// Warns of or denies what the schema refuses. `exempt` says whether this write may only be warned.
pub fn check(
    request: &Request<'_, '_>,
    subject: &Subject<'_>,
    exempt: impl FnOnce() -> Result<bool, Unknown>,
    out: &mut Findings,
) {
    let mode = request.settings.parameter_schema;
    if mode == SchemaMode::Off || subject.parameters.is_not_an_object() {
        return;
    }
    let mut outcome = violations(request, subject, Source::Cache);
    let objects = outcome.as_ref().map_or_else(
        |unknown| matches!(unknown, Unknown::Failed(_)),
        |found| found.as_ref().is_ok_and(|found| !found.is_empty()),
    );
    let denies = mode == SchemaMode::Deny
        && objects
        && require(exempt(), || Path::spec("parameters"), "check who is asking", out)
            == Some(false);
    if denies && outcome.is_ok() {
        outcome = violations(request, subject, Source::Live);
    }
    let outcome = if denies {
        require(outcome, || Path::spec("parameters"), "read the plan's schema", out)
    } else {
        outcome.ok()
    };
    match outcome {
        None => {}
        Some(Ok(violations)) => {
            for Violation { path, missing, message } in violations {
                let path = Path(Path::spec("parameters").0.into_iter().chain(path.0).collect());
                match (denies, missing) {
                    (false, _) => out.warn(path, message),
                    (true, true) => out.deny(path, Reason::Required, message),
                    (true, false) => out.deny(path, Reason::Invalid, message),
                }
            }
        }
        Some(Err(why @ Unchecked::ParameterSize)) => {
            out.warn("spec.parameters", format!("not checked against the plan's schema: {why}"));
        }
        // A broker's broken schema is nothing that the requester can mend.
        Some(Err(why)) => out.unchecked = Some(why),
    }
}

fn violations(
    request: &Request<'_, '_>,
    subject: &Subject<'_>,
    source: Source,
) -> Result<Outcome, Unknown> {
    let (Request { facts, namespace, .. }, nothing) = (*request, Ok(Ok(Vec::new())));
    let advisory = request.settings.parameter_schema != SchemaMode::Deny;
    let unknown = |kinds: &[Kind]| advisory && facts.cached(kinds).is_none();
    let selection = match subject.plan {
        Plan::Selected(selection) => Some(selection),
        Plan::OfInstance(_) if unknown(&[Kind::INSTANCE]) => None,
        Plan::OfInstance(name) => {
            facts.instance(source, namespace, name)?.and_then(|instance| instance.selection())
        }
    };
    let Some(selection) =
        selection.filter(|selection| !unknown(&Tier::BOTH.map(|tier| tier.kind(selection.scope))))
    else {
        return nothing;
    };
    let Some((class, plan)) = facts.selected(source, namespace, selection)? else { return nothing };
    let Some(schema) = facts.schema(selection.scope, namespace, plan, subject.purpose, advisory)?
    else {
        return nothing;
    };
    let supplied = |path: &Path| {
        subject.has_sources
            || (subject.purpose != Purpose::Bind
                && (class.defaults.has(path) || plan.defaults.has(path)))
    };
    let mut outcome = schema.check(subject.parameters.0, &supplied);
    if let (Purpose::Update, Ok(violations @ [_, ..])) = (subject.purpose, outcome.as_deref()) {
        let keep = about_changes(violations, subject);
        outcome = outcome.map(|violations| {
            violations
                .into_iter()
                .zip(keep)
                .filter_map(|(violation, keep)| keep.then_some(violation))
                .collect()
        });
    }
    Ok(outcome)
}

/// Which violations are about something that this update changed. Update schemas often list only
/// the keys that may change, while a manifest holds them all.
fn about_changes(violations: &[Violation], subject: &Subject<'_>) -> Vec<bool> {
    let trees = [subject.parameters, subject.stored].map(|parameters| parameters.0.map(Tree::new));
    let paths = violations.iter().map(|violation| {
        &violation.path.0[..violation.path.0.len() - usize::from(violation.missing)]
    });
    let mut known = std::collections::HashMap::new();
    let [new, old] = trees.each_ref().map(|tree| tree.as_ref().map(Tree::root));
    let changed = |path: &'_ [Step]| match [new, old].map(|root| root?.at(path)) {
        _ if path.is_empty() => false,
        [Some(new), Some(old)] => !new.same(old),
        [new, old] => new.is_some() != old.is_some(),
    };
    // Finding a path takes a search, so only as many are told apart as could be reported.
    paths
        .map(|path| {
            known
                .get(path)
                .copied()
                .or_else(|| {
                    (known.len() < 1000).then(|| *known.entry(path).or_insert(changed(path)))
                })
                .unwrap_or(false)
        })
        .collect()
}
