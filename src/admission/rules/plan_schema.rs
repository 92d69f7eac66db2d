//! Inline parameters against their plan's schema. The broker has the last word on them, so by
//! default this only warns.

use std::collections::{BTreeMap, HashMap};

use serde_json::value::RawValue;

use super::{
    Request, SchemaMode,
    facts::{Source, Unknown},
    require,
};
use crate::{
    admission::{Finding, Findings, Unchecked, json_schema::Checked},
    api::{Choice, Kind, Purpose, RawJson, Tier},
    syntax::{
        Path, Step,
        json::{Node, Tree},
    },
};

/// Parameters to check.
pub struct ParameterCheck<'s> {
    pub purpose: Purpose,
    pub plan: Plan<'s>,
    pub parameters: &'s RawJson<'s>,
    /// For [`Purpose::Update`], what they were before.
    pub stored: Option<&'s RawValue>,
    /// The name of an instance that is changed before it is provisioned.
    pub unprovisioned: Option<&'s str>,
    /// Whether Secrets add to them.
    pub has_sources: bool,
}

/// How to find the plan.
#[derive(Clone, Copy)]
pub enum Plan<'s> {
    Chosen(Choice<'s>),
    OfInstance(&'s str),
}

/// Warns of or denies what the schema refuses. `exempt` says whether this write may only be warned.
pub fn check(
    request: &Request<'_, '_>,
    input: &ParameterCheck<'_>,
    exempt: impl FnOnce() -> Result<bool, Unknown>,
    out: &mut Findings,
) {
    let mode = request.settings.parameter_schema;
    if mode == SchemaMode::Off || input.parameters.is_not_an_object() {
        return;
    }
    let path = || Path::spec("parameters");
    let mut checked = run(request, input, Source::Cache);
    // While the schema is still to come, ask who this is as well, so that both take one round.
    let may_deny = !checked.as_ref().is_ok_and(|checked| checked.findings.is_empty());
    let denies = mode == SchemaMode::Deny
        && may_deny
        && require(exempt(), path, "check who is asking", out) == Some(false);
    if denies && checked.is_ok() {
        checked = run(request, input, Source::Live);
    }
    let checked =
        if denies { require(checked, path, "read the plan's schema", out) } else { checked.ok() };
    let Some(Checked { findings, unchecked }) = checked else { return };
    if !denies && !findings.is_empty() && was_provisioned_meanwhile(request, input) {
        return;
    }

    // The requester can make parameters smaller, but cannot repair a broker's schema.
    if unchecked == Some(Unchecked::LargeParameters) {
        let message = "only the small ones were checked against the plan's schema: the rest \
            would take too long";
        out.warn(path(), message);
    } else {
        out.unchecked = unchecked;
    }
    for Finding { path: inner, reason, message } in findings {
        let path =
            Path(path().0.into_iter().chain(inner.0.into_iter().map(without_value)).collect());
        if denies { out.deny(path, reason, message) } else { out.warn(path, message) }
    }
}

/// kube-apiserver first tries an update on its cached copy of the object. If that copy was out of
/// date, it asks us again, but shows the warnings of both attempts.
fn was_provisioned_meanwhile(request: &Request<'_, '_>, input: &ParameterCheck<'_>) -> bool {
    input.unprovisioned.is_some_and(|name| {
        let live = request.facts.instance(Source::Live, request.namespace, name);
        live.ok().flatten().is_some_and(|instance| instance.is_provisioned())
    })
}

/// YAML reads `{password:hunter2}` as one key, so what follows such a sign may be a secret.
fn without_value(step: Step) -> Step {
    match &step {
        Step::Key(key) if let Some(sign) = key.find([':', '=']) => {
            Step::Key(format!("{}***", &key[..=sign]))
        }
        _ => step,
    }
}

/// Finds the plan's schema, and checks the parameters against it.
fn run(
    request: &Request<'_, '_>,
    input: &ParameterCheck<'_>,
    source: Source,
) -> Result<Checked, Unknown> {
    let Request { facts, namespace, .. } = *request;
    // A warning is not worth a live read of what the cache lacks.
    let only_warns = request.settings.parameter_schema != SchemaMode::Deny;
    let is_skipped = |kinds: &[Kind]| only_warns && facts.cached(kinds).is_none();
    let choice = match input.plan {
        Plan::Chosen(choice) => Some(choice),
        Plan::OfInstance(_) if is_skipped(&[Kind::INSTANCE]) => None,
        Plan::OfInstance(name) => {
            facts.instance(source, namespace, name)?.and_then(|instance| instance.choice())
        }
    };
    if let Some(choice) = choice
        && !is_skipped(&Tier::BOTH.map(|tier| tier.kind(choice.scope)))
        && let Some((class, Some(plan))) = facts.chosen(source, namespace, choice)?
        && let Some(schema) = facts.schema(choice.scope, namespace, plan, input.purpose)?
    {
        let has_default = |path: &Path| class.defaults.has(path) || plan.defaults.has(path);
        let supplied = |path: &Path| {
            input.has_sources || (input.purpose != Purpose::Bind && has_default(path))
        };
        let mut checked = schema.check(input.parameters.get(), &supplied);
        if input.purpose == Purpose::Update && !checked.findings.is_empty() {
            checked.findings =
                caused_by_update(checked.findings, input, || schema.check(input.stored, &supplied));
        }
        return Ok(checked);
    }
    Ok(Checked::default())
}

/// Update schemas often list only the keys that may change, while a manifest holds them all. So
/// only findings about what has changed count.
fn caused_by_update(
    mut findings: Vec<Finding>,
    input: &ParameterCheck<'_>,
    check_stored: impl FnOnce() -> Checked,
) -> Vec<Finding> {
    // The parameters as a whole have always changed, so a finding about them must be a new one.
    let is_about_whole = |finding: &Finding| finding.path.0.is_empty();
    if findings.iter().any(is_about_whole) {
        let stored = check_stored();
        let is_new = |finding: &Finding| {
            stored.covers_every_parameter() && !stored.findings.contains(finding)
        };
        findings.retain(|finding| !is_about_whole(finding) || is_new(finding));
    }
    let trees = [input.parameters.get(), input.stored].map(|parameters| parameters.map(Tree::new));
    let [new, old] = trees.each_ref().map(|tree| tree.as_ref().map(Tree::root));
    about_changes(findings, 0, new, old)
}

/// Those findings whose value differs between `new` and `old`, which are the values at the first
/// `depth` steps that all their paths share.
fn about_changes(
    findings: Vec<Finding>,
    depth: usize,
    new: Option<Node<'_>>,
    old: Option<Node<'_>>,
) -> Vec<Finding> {
    match (new, old) {
        (Some(new), Some(old)) if new.same(old) => return Vec::new(),
        (None, None) => return Vec::new(),
        (Some(_), None) if depth > 0 => return findings,
        _ => {}
    }
    let mut kept = Vec::new();
    let mut below = BTreeMap::<_, Vec<_>>::new();
    for finding in findings {
        match finding.path.0.get(depth) {
            Some(step) => below.entry(step.clone()).or_default().push(finding),
            None => kept.push(finding),
        }
    }
    let [new, old] = [new, old].map(|node| {
        node.iter()
            .flat_map(|node| node.children())
            .filter(|(step, _)| below.contains_key(step))
            .collect::<HashMap<_, _>>()
    });
    for (step, findings) in below {
        kept.extend(about_changes(
            findings,
            depth + 1,
            new.get(&step).copied(),
            old.get(&step).copied(),
        ));
    }
    kept
}
