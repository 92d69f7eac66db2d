//! The twelve fields that select a class and a plan.

use crate::{
    admission::{Cause, Findings},
    api::{InstanceSpec, SCOPES_AND_TIERS, Scope, Selection, Style, Tier},
    syntax::{Name, Path},
};

pub fn path(scope: Scope, tier: Tier, style: Style) -> Path {
    Path::spec(scope.selector_field(tier, style))
}

/// Demands one class, and at most one plan in the same scope and style. Returns a selection that
/// is valid.
pub fn check<'s>(spec: &'s InstanceSpec<'_>, out: &mut Findings) -> Option<Selection<'s>> {
    let before = out.denials.len();
    let is_used = |scope| Tier::BOTH.iter().any(|&tier| spec.selects(scope, tier));
    let mut deny_missing_class = |scope| {
        for style in Style::ALL {
            let message = "select a class with exactly one of these";
            out.deny(path(scope, Tier::Class, style), Cause::Required, message);
        }
    };
    let scope = match Scope::BOTH.map(is_used) {
        [true, false] => Scope::Cluster,
        [false, true] => Scope::Namespaced,
        [true, true] => {
            for (scope, tier) in SCOPES_AND_TIERS {
                deny_given(
                    spec,
                    scope,
                    tier,
                    "cluster and namespaced selectors cannot be combined",
                    out,
                );
            }
            return None;
        }
        [false, false] => {
            Scope::BOTH.into_iter().for_each(deny_missing_class);
            return None;
        }
    };
    match spec.styles(scope, Tier::Class).count() {
        0 => deny_missing_class(scope),
        1 => {}
        _ => deny_given(spec, scope, Tier::Class, "select the class with only one of these", out),
    }
    if spec.styles(scope, Tier::Plan).count() > 1 {
        deny_given(spec, scope, Tier::Plan, "select the plan with only one of these", out);
    }
    let selection @ Selection { style, class, plan, .. } = spec.selection()?;
    let rule = if style == Style::Name { Name::Short } else { Name::External };
    out.check_name(rule, class, || path(scope, Tier::Class, style));
    if !plan.is_empty() {
        out.check_name(rule, plan, || path(scope, Tier::Plan, style));
    } else if spec.selects(scope, Tier::Plan) {
        let message = "select the plan in the same style as the class";
        out.deny(path(scope, Tier::Plan, style), Cause::Required, message);
    }
    (out.denials.len() == before).then_some(selection)
}

/// Denies each of the three selectors that is given.
fn deny_given(
    spec: &InstanceSpec<'_>,
    scope: Scope,
    tier: Tier,
    message: &str,
    out: &mut Findings,
) {
    for style in spec.styles(scope, tier) {
        out.deny(path(scope, tier, style), Cause::Invalid, message);
    }
}
