//! Upgrading an instance to its plan's maintenance version. That happens only on request.

use super::{Draft, memory::Purpose, plans, route, subject::Subject, update};
use crate::{
    api::{Operation, OrEmpty, Properties, Reason, Status, StoredObject, Text},
    osb::Update,
    reconcile::{cache::health::Lag, pass::Ending},
    syntax::Quoted,
};

/// The version that the spec asks for, or empty.
pub fn wish<'a>(draft: &Draft<'a>) -> Text<'a> {
    draft.object.spec.get("maintenanceVersion").unwrap_or_default()
}

/// The version that a provisioned instance can be upgraded to.
pub fn available<'a>(draft: &Draft<'a>, instance: &StoredObject) -> Option<&'a str> {
    let status: Status = instance.status.view();
    let version = &*plans::offering_in_force(draft, instance)?.version;
    Lag::of(&status.maintenance_version, version)
        .filter(|_| status.is_provisioned())
        .map(|_| version)
}

pub fn is_due(draft: &Draft<'_>) -> bool {
    let wish = wish(draft);
    // A plan can come to have a version long after the spec has named it. That asks for nothing.
    let is_open =
        wish != draft.status.reconciled_maintenance_version || update::is_requested(draft);
    !wish.is_empty() && is_open && available(draft, draft.object) == Some(&wish)
}

/// Forgets the version that the spec no longer names, so that naming it again is a new request.
pub fn forget_old_wish(draft: &mut Draft<'_>) {
    if wish(draft) != draft.status.reconciled_maintenance_version {
        draft.status.reconciled_maintenance_version = Text::default();
    }
}

/// Some brokers delete neither an instance nor its bindings until it is upgraded. The deletion is
/// tried first, and again after each upgrade that fails.
pub fn is_due_before_deletion(draft: &Draft<'_>) -> bool {
    use Reason::*;
    let status = &draft.status;
    let holds =
        [DeprovisionCallFailed, DeprovisionBlockedByExistingCredentials, ServiceBindingsDeletion];
    let is_started = status.is_upgrading() && status.has_reason(UpdateInstanceRequestInFlight);
    (is_started || holds.into_iter().any(|reason| status.has_reason(reason)))
        && !status.has_failed(draft.generation())
        && is_due(draft)
}

/// Sends an update with no other change.
pub fn upgrade(draft: &mut Draft<'_>) -> Ending {
    let subject = Subject::of_own_instance(draft)?;
    let context = subject.context(draft)?;
    // No operation is recorded that cannot be sent.
    route::login(draft, &subject.route.broker)?;
    let version = wish(draft);
    let properties = Properties {
        parameters: Default::default(),
        parameter_checksum: Default::default(),
        maintenance_version: version.clone(),
        upgrade: OrEmpty(true),
        user_info: draft.object.spec.get("userInfo").unwrap_or_default(),
        ..plans::recorded_properties(draft).unwrap_or_default()
    };
    draft.start(Operation::Update, properties.into());
    let previous_version = &draft.status.maintenance_version;
    let update =
        Update { plan_id: &subject.plan_id, version: &version, previous_version, parameters: None };
    let request = subject.target(draft).update(&context, &update);
    draft.call(Purpose::Operation, &subject, request)
}

/// Records the upgrade. The instance is not Ready until the rest of its spec has been looked at.
pub fn confirm(draft: &mut Draft<'_>) {
    let version = draft.status.in_progress_properties.maintenance_version.clone();
    draft.end_operation();
    let message = format!("the upgrade to {} succeeded", Quoted(&version));
    draft.set_not_ready(Reason::InstanceUpgraded, message);
    draft.status.maintenance_version = version;
    draft.status.unusable = OrEmpty(false);
    draft.pace.reset();
}

/// Notes that the spec's version has been dealt with, and warns if the instance does not have it.
pub fn finish_wish(draft: &mut Draft<'_>) {
    let wish = wish(draft);
    let earlier = std::mem::replace(&mut draft.status.reconciled_maintenance_version, wish.clone());
    if !wish.is_empty() && wish != earlier && wish != draft.status.maintenance_version {
        let message = format!(
            "spec.maintenanceVersion {} is not sent, since it was not the plan's version; once it \
             is, raise spec.updateRequests",
            Quoted(&wish)
        );
        draft.report(Reason::VersionNotOffered, message);
    }
}
