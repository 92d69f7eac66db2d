//! Abandoning a service under a quota. The service goes on running and no longer counts, so that takes
//! a permission.
//!
//! An instance abandons its service if it has the annotation `on-delete: abandon`, or lacks the finalizer.

use super::policies;
use crate::{
    admission::{
        Findings,
        policy::Policy,
        rules::{
            Request, access,
            facts::{Source, Unknown},
            governing::{Found, applicable, find},
            require,
        },
    },
    api::{FINALIZER, Instance, ON_DELETE_ANNOTATION},
    syntax::Path,
};

/// Judges a create or an update that makes an instance abandon its service, or moves such an instance to
/// another plan.
pub fn check_write<'a>(
    request: &Request<'_, 'a>,
    new: &Instance<'a>,
    old: Option<&Instance<'a>>,
    out: &mut Findings,
) {
    let kept = old.filter(|old| old.spec.selection() == new.spec.selection());
    let may_exist = new.status.teardown().may_exist();
    // The annotation also holds for a service that is provisioned later.
    let annotates = new.metadata.asks_to_abandon()
        && kept.is_none_or(|old| !old.metadata.asks_to_abandon())
        && (may_exist || !new.metadata.is_deleting());
    let drops_finalizer = may_exist
        && !new.metadata.finalizers.has_ours
        && kept.is_none_or(|old| old.metadata.finalizers.has_ours);
    if annotates || drops_finalizer {
        check(request, new, out);
    }
}

/// Judges the deletion of an instance that was set to abandon its service before there was a quota.
pub fn check_deletion(request: &Request<'_, '_>, old: &Instance<'_>, out: &mut Findings) {
    let abandons = old.metadata.asks_to_abandon() || !old.metadata.finalizers.has_ours;
    if abandons && old.status.teardown().may_exist() && !old.metadata.is_deleting() {
        check(request, old, out);
    }
}

fn check(request: &Request<'_, '_>, instance: &Instance<'_>, out: &mut Findings) {
    let (path, cure) = if instance.metadata.finalizers.has_ours {
        let path = Path::from("metadata.annotations").key(ON_DELETE_ANNOTATION);
        (path, "leave this annotation out".into())
    } else {
        ("metadata.finalizers".into(), format!("it must have the finalizer {FINALIZER}"))
    };
    let policies = with_quota(request, instance);
    if policies.as_ref().is_ok_and(Vec::is_empty) {
        return;
    }
    let allowed = access::may_abandon(request, &instance.metadata.name);
    if require(allowed, || path.clone(), "check the permission to abandon a service", out)
        != Some(false)
    {
        return;
    }
    let problem = format!(
        "has a quota for this instance, so leaving its service at the broker takes the ClusterRole \
         servicecatalog.k8s.io:abandon-services; without that, {cure}"
    );
    let policies = require(policies, || path.clone(), "read the catalog's policies", out);
    for policy in policies.into_iter().flatten() {
        policies::report(policy, policy.action, &problem, path.clone(), out);
    }
}

/// The policies under whose quotas the instance counts. With a plan that is not known, it may under any.
fn with_quota<'r>(
    request: &Request<'r, '_>,
    instance: &Instance<'_>,
) -> Result<Vec<&'r Policy>, Unknown> {
    let mut policies = applicable(request, Source::Cache)?;
    policies.retain(|policy| !policy.quotas.is_empty());
    let Some(chosen) = instance.spec.choice().filter(|_| !policies.is_empty()) else {
        return Ok(policies);
    };
    let at_broker = instance.status.possible_plans().filter_map(|id| chosen.with_plan_id(id));
    let mut plans = Vec::new();
    for choice in at_broker.chain([chosen]) {
        plans.push(find(request, Source::Cache, choice)?.and_then(Found::facts));
    }
    policies.retain(|policy| {
        plans.iter().any(|plan| plan.is_none_or(|plan| policy.has_quota_for(plan)))
    });
    Ok(policies)
}
