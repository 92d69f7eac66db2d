//! `spec.maintenanceVersion`, which asks for an upgrade.

use super::plans;
use crate::{
    admission::{
        Findings,
        rules::{Request, governing::find_cached},
    },
    api::Instance,
    syntax::{Name, Path, Quoted},
};

/// Warns of a version that the controller will not send. The catalog may be about to get it.
pub fn check<'a>(
    request: &Request<'_, 'a>,
    new: &Instance<'a>,
    old: Option<&Instance<'a>>,
    out: &mut Findings,
) {
    let wanted = &*new.spec.maintenance_version;
    let path = || Path::spec("maintenanceVersion");
    let is_known = |old: &Instance<'_>| {
        old.spec.maintenance_version == wanted || old.status.maintenance_version == wanted
    };
    if wanted.is_empty()
        || old.is_some_and(is_known)
        || !out.check_name(Name::External, wanted, path)
    {
        return;
    }
    let choices = [old.and_then(plans::in_force), new.spec.choice()].into_iter().flatten();
    let plans: Vec<_> = choices.filter_map(|choice| find_cached(request, choice)?.plan).collect();
    if let Some(plan) = plans.first()
        && plans.iter().all(|plan| *plan.version != *wanted)
    {
        let present = match &*plan.version {
            "" => "has no maintenance version".into(),
            version => format!("is at {}", Quoted(version)),
        };
        let name = Quoted(&plan.external_name);
        out.warn(
            path(),
            format!("{} upgrades nothing, since the plan {name} {present}", Quoted(wanted)),
        );
    }
}
