//! The names in a policy that match nothing: they are misspelled, or a broker has renamed a plan.

use std::collections::BTreeSet;

use serde_json::value::RawValue;

use super::{
    Findings,
    index::{Index, Offering},
};
use crate::{
    api::{
        List, Scope, Text, Tier,
        policy::{Matcher, PolicySpec},
        v2alpha1::SCOPES,
    },
    syntax::{Path, Quoted, did_you_mean},
};

const MAX_WARNINGS: usize = 15;

/// Warns of each. The name may yet appear, so nothing is denied.
pub fn check(index: &Index, spec: &RawValue, out: &mut Findings) {
    let Ok(spec) = serde_json::from_str::<PolicySpec>(spec.get()) else { return };
    for (path, matcher) in spec.matchers() {
        if out.warnings.len() < MAX_WARNINGS {
            check_matcher(index, matcher, &path, out);
        }
    }
    out.warnings.truncate(MAX_WARNINGS);
}

fn check_matcher(index: &Index, matcher: &Matcher<'_>, path: &Path, out: &mut Findings) {
    let default = path.is_under(&["spec", "allow"]).then_some(SCOPES[0]);
    let wanted = matcher.scope.as_deref().or(default);
    let scopes = Scope::BOTH.into_iter();
    let scopes = scopes.filter(|&scope| wanted.is_none_or(|name| name == SCOPES[scope as usize]));
    let of_tier = |tier: Tier| {
        // A policy for tenants' own brokers is written before they have any.
        let scopes = scopes.clone().filter(|_| wanted != Some(SCOPES[1]));
        scopes.flat_map(move |scope| index.all_offerings(tier.kind(scope)))
    };
    let mut classes: Vec<_> = of_tier(Tier::Class).collect();
    let brokers = classes.iter().map(|class| [&*class.broker; 2]);
    check_names(&matcher.brokers, brokers, path.clone().key("brokers"), "broker", out);
    check_names(
        &matcher.classes,
        classes.iter().copied().map(names),
        path.clone().key("classes"),
        "class",
        out,
    );

    // Another class may still have a plan of the old name.
    let listed = |list: &Option<List<Text<'_>>>, own: [&str; 2]| {
        list.as_ref().is_none_or(|list| list.iter().any(|name| own.contains(&&**name)))
    };
    classes.retain(|class| {
        listed(&matcher.classes, names(class)) && listed(&matcher.brokers, [&class.broker; 2])
    });
    let classes: BTreeSet<_> = classes.iter().map(|class| &class.name).collect();
    let plans = of_tier(Tier::Plan).filter(|plan| classes.contains(&plan.class));
    let what = if matcher.classes.is_some() { "plan of these classes" } else { "plan" };
    check_names(&matcher.plans, plans.map(names), path.clone().key("plans"), what, out);
}

fn names(offering: &Offering) -> [&str; 2] {
    [&offering.external_name, &offering.external_id]
}

/// `known` has each name with its ID. If it is empty, the catalog is not there to compare with.
fn check_names<'k>(
    given: &Option<List<Text<'_>>>,
    known: impl Iterator<Item = [&'k str; 2]>,
    path: Path,
    what: &str,
    out: &mut Findings,
) {
    let Some(given) = given else { return };
    if given.is_empty() {
        return out.warn(path, "an empty list matches nothing; leave it out to match all");
    }
    let (names, ids): (BTreeSet<_>, BTreeSet<_>) = known.map(|[name, id]| (name, id)).unzip();
    let is_unknown = |name: &&Text<'_>| !names.contains(&***name) && !ids.contains(&***name);
    for name in given.iter().filter(is_unknown).take(MAX_WARNINGS).filter(|_| !names.is_empty()) {
        let hint = did_you_mean(name, names.iter().copied());
        out.warn(path.clone(), format!("the catalog has no {what} named {}{hint}", Quoted(name)));
    }
}
