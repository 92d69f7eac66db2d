//! What a user may have meant by a class or plan that is not in the catalog. Each hint is the end
//! of a message, or empty.

use crate::{
    admission::{
        index::{Index, Offering},
        rules::Request,
    },
    api::{Scope, Selection, Style, Tier, conversion},
    syntax::{Path, Quoted, did_you_mean, listed},
};

/// The most classes that are searched for a plan.
const MAX_CLASSES: usize = 1000;

/// The same name in another scope or style or, failing that, a near name.
pub fn for_class(request: &Request<'_, '_>, cache: &Index, selection: Selection<'_>) -> String {
    let Selection { scope, style, class, .. } = selection;
    let mut ways = Scope::BOTH.into_iter().flat_map(|scope| Style::ALL.map(|style| (scope, style)));
    let matches = |&way: &(Scope, Style)| {
        way != (scope, style) && !cache.classes(way.0, request.namespace, way.1, class).is_empty()
    };
    let Some((found_scope, found_style)) = ways.find(matches) else {
        return near_names(class, style, cache.all_classes(scope, request.namespace));
    };
    let mut field = Path::spec(found_scope.selector_field(Tier::Class, found_style));
    let mut scope_hint = "";
    if request.converted {
        field = conversion::path_in_v2alpha1(&field);
        scope_hint = found_scope.pick(" and the scope Cluster", " and the scope Namespace");
    }
    format!("; a {} matches it with {field}{scope_hint}", Tier::Class.kind(found_scope))
}

/// The same plan in another style, a near name, or the other classes that have such a plan.
pub fn for_plan(
    request: &Request<'_, '_>,
    cache: &Index,
    selection: Selection<'_>,
    class: &Offering,
) -> String {
    let Selection { scope, style, plan, .. } = selection;
    let find =
        |class: &Offering, style| cache.plan(scope, request.namespace, &class.name, style, plan);
    if let Some(found) = Style::ALL.into_iter().find_map(|style| find(class, style)) {
        return format!(
            "; in the style of the class's selector, that plan is {}",
            Quoted(found.selector(style))
        );
    }
    let near = near_names(plan, style, cache.plans(scope, request.namespace, &class.name));
    let classes = cache.all_classes(scope, request.namespace).take(MAX_CLASSES);
    let mut owners: Vec<_> = classes
        .filter(|other| find(other, style).is_some())
        .map(|other| other.selector(style))
        .collect();
    if owners.is_empty() {
        return near;
    }
    owners.sort_unstable();
    format!("; it belongs to class {}{near}", listed(owners, 2))
}

fn near_names<'c>(typed: &str, style: Style, known: impl Iterator<Item = &'c Offering>) -> String {
    did_you_mean(typed, known.filter(|known| !known.removed).map(|known| known.selector(style)))
}
