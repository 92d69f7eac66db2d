//! The twelve fields that select a class and a plan.

use crate::{
    admission::rules::findings::{Findings, Reason},
    api::{
        Scope,
        instance::{InstanceSpec, SLOTS, Selection},
        kind::{Style, Tier},
    },
    syntax::{names::Name, path::Path},
};

pub fn path(scope: Scope, tier: Tier, style: Style) -> Path {
    Path::spec(scope.selector_field(tier, style))
}

/// Demands one class, and at most one plan in the same scope and style. Returns a selection that
/// has no fault.
pub fn check<'s>(spec: &'s InstanceSpec<'_>, out: &mut Findings) -> Option<Selection<'s>> {
    let before = out.denials.len();
    let mut deny_all = |scope, tier, reason, message: &str| {
        Style::ALL
            .into_iter()
            .for_each(|style| out.deny(path(scope, tier, style), reason, message));
    };
    let scope =
        match Scope::BOTH.map(|scope| Tier::BOTH.iter().any(|&tier| spec.selects(scope, tier))) {
            [true, false] => Scope::Cluster,
            [false, true] => Scope::Namespaced,
            [true, true] => {
                let message = "cluster and namespaced selectors cannot be combined";
                SLOTS
                    .into_iter()
                    .for_each(|(scope, tier)| deny_all(scope, tier, Reason::Invalid, message));
                return None;
            }
            [false, false] => {
                let message = "select a class with exactly one of these";
                Scope::BOTH
                    .into_iter()
                    .for_each(|scope| deny_all(scope, Tier::Class, Reason::Required, message));
                return None;
            }
        };
    if spec.styles(scope, Tier::Class).count() != 1 {
        deny_all(scope, Tier::Class, Reason::Required, "select a class with exactly one of these");
    }
    if spec.styles(scope, Tier::Plan).count() > 1 {
        deny_all(scope, Tier::Plan, Reason::Required, "select a plan with only one of these");
    }
    let selection @ Selection { style, class, plan, .. } = spec.selection()?;
    out.check_name(Name::Short, class, || path(scope, Tier::Class, style));
    if !plan.is_empty() {
        out.check_name(Name::Short, plan, || path(scope, Tier::Plan, style));
    } else if spec.selects(scope, Tier::Plan) {
        out.deny(
            path(scope, Tier::Plan, style),
            Reason::Required,
            "select the plan in the same style as the class",
        );
    }
    (out.denials.len() == before).then_some(selection)
}
