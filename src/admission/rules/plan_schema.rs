//! Inline parameters against their plan's schema. The broker has the last word on them, so by
//! default this only warns.

use std::collections::{BTreeMap, HashMap};

use super::{
    Request, SchemaMode,
    facts::{Source, Unknown},
    findings::{Findings, Reason},
    require,
};
use crate::{
    admission::json_schema::{Checked, Unchecked, Violation},
    api::{Kind, instance::Selection, kind::Tier, offering::Purpose, wire::RawJson},
    syntax::{
        json::{Node, Tree},
        path::Path,
    },
};

/// Parameters to check.
pub struct Subject<'s> {
    pub purpose: Purpose,
    pub plan: Plan<'s>,
    pub parameters: RawJson<'s>,
    /// For [`Purpose::Update`], what they were before.
    pub stored: RawJson<'s>,
    /// Whether Secrets add to them.
    pub has_sources: bool,
}

/// How to find the plan.
#[derive(Clone, Copy)]
pub enum Plan<'s> {
    Selected(Selection<'s>),
    OfInstance(&'s str),
}

type Outcome = Result<Checked, Unchecked>;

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
    // While the schema is still to come, ask who this is as well: a slow read could use up the time.
    let may_object = outcome
        .as_ref()
        .map_or(true, |found| found.as_ref().is_ok_and(|found| !found.violations.is_empty()));
    let denies = mode == SchemaMode::Deny
        && may_object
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
        Some(Ok(Checked { violations, whole })) => {
            if !whole {
                out.warn("spec.parameters", "only the small ones were checked against the plan's schema: the rest would take too long");
            }
            for Violation { path, missing, message } in violations {
                let path = Path(Path::spec("parameters").0.into_iter().chain(path.0).collect());
                match (denies, missing) {
                    (false, _) => out.warn(path, message),
                    (true, true) => out.deny(path, Reason::Required, message),
                    (true, false) => out.deny(path, Reason::Invalid, message),
                }
            }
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
    let (Request { facts, namespace, .. }, nothing) =
        (*request, Ok(Ok(Checked { violations: Vec::new(), whole: true })));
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
    let Some((class, Some(plan))) = facts.selected(source, namespace, selection)? else {
        return nothing;
    };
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
    if let (Purpose::Update, Ok(Checked { violations, .. })) = (subject.purpose, &mut outcome)
        && !violations.is_empty()
    {
        // The parameters as a whole have always changed, so what is said of them must be new.
        let of_whole = |violation: &Violation| violation.path.0.is_empty();
        if violations.iter().any(of_whole) {
            let known = schema.check(subject.stored.0, &supplied);
            violations.retain(|violation| {
                !of_whole(violation)
                    || known
                        .as_ref()
                        .is_ok_and(|known| known.whole && !known.violations.contains(violation))
            });
        }
        // Update schemas often list only the keys that may change, while a manifest holds them all.
        let trees =
            [subject.parameters, subject.stored].map(|parameters| parameters.0.map(Tree::new));
        let [new, old] = trees.each_ref().map(|tree| tree.as_ref().map(Tree::root));
        *violations = about_changes(std::mem::take(violations), 0, new, old);
    }
    Ok(outcome)
}

/// Those violations whose value differs between `new` and `old`, which are the values at the first
/// `depth` steps that all their paths share.
fn about_changes(
    violations: Vec<Violation>,
    depth: usize,
    new: Option<Node<'_>>,
    old: Option<Node<'_>>,
) -> Vec<Violation> {
    match (new, old) {
        (Some(new), Some(old)) if new.same(old) => return Vec::new(),
        (None, None) => return Vec::new(),
        (Some(_), None) if depth > 0 => return violations,
        _ => {}
    }
    let (mut kept, mut below) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for violation in violations {
        match violation.path.0.get(depth) {
            Some(step) => below.entry(step.clone()).or_default().push(violation),
            None => kept.push(violation),
        }
    }
    let [new, old] = [new, old].map(|node| {
        node.iter()
            .flat_map(|node| node.children())
            .filter(|(step, _)| below.contains_key(step))
            .collect::<HashMap<_, _>>()
    });
    for (step, violations) in below {
        kept.extend(about_changes(
            violations,
            depth + 1,
            new.get(&step).copied(),
            old.get(&step).copied(),
        ));
    }
    kept
}
