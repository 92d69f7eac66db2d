//! An instance's status.

use strum::VariantNames;

use super::ref_path;
use crate::{
    admission::{
        Cause, Findings,
        rules::progress::{self, StatusFindings},
    },
    api::{Instance, Operation, Properties, Scope, Status, Style, Teardown, Tier},
    syntax::Path,
};

const OPERATIONS: [Operation; 3] =
    [Operation::Provision, Operation::Update, Operation::Deprovision];

pub fn check<'a>(new: &Instance<'a>, old: &Instance<'a>, out: &mut Findings) {
    status_findings(new).deny_new(|| status_findings(old), out);
    check_not_outdated(*new.metadata.generation, &new.status, &old.status, out);
}

/// An operation needs a generation to work on, and a class and plan to work with.
pub fn against_spec(instance: &Instance<'_>) -> StatusFindings {
    let status = &*instance.status;
    let mut findings = StatusFindings::default();
    let operation = &*status.current_operation;
    findings.generations(*instance.metadata.generation, status);
    let unresolved = |&tier: &Tier| !instance.spec.is_resolved(tier);
    for tier in Tier::BOTH.into_iter().filter(unresolved).filter(|_| !operation.is_empty()) {
        if tier == Tier::Class || status.operation() != Some(Operation::Deprovision) {
            for scope in Scope::BOTH {
                let message = "an operation needs a resolved class and plan, of either scope";
                findings.add(ref_path(scope, tier), Cause::Required, message, ());
            }
        } else if plan(&status.external_properties, Style::ExternalId) == ["", ""] {
            let message = "deprovisioning needs a plan ref, or the plan's ID in externalProperties";
            findings.add("status.currentOperation", Cause::Invalid, message, operation);
        }
    }
    findings
}

fn status_findings(instance: &Instance<'_>) -> StatusFindings {
    let status = &*instance.status;
    let mut findings = against_spec(instance);
    // It is empty on an instance that was deleted before the controller first saw it.
    if !status.deprovision_status.is_empty() {
        findings.one_of("status.deprovisionStatus", &status.deprovision_status, Teardown::VARIANTS);
    }
    if status.current_operation.is_empty() && status.last_operation.is_some() {
        let message = "needs a currentOperation";
        findings.add("status.lastOperation", Cause::Forbidden, message, &status.last_operation);
    }
    progress::check(status, &OPERATIONS, &mut findings);
    for (parent, properties) in progress::properties(status) {
        for style in [Style::ExternalName, Style::ExternalId] {
            let values = plan(properties, style);
            let reason = match values.map(str::is_empty) {
                [true, true] => Cause::Required,
                [false, false] => Cause::Invalid,
                _ => continue,
            };
            for (scope, value) in Scope::BOTH.into_iter().zip(values) {
                let path = Path::from(parent).key(scope.selector_field(Tier::Plan, style));
                findings.add(path, reason, "record the plan in exactly one scope", value);
            }
        }
    }
    findings
}

/// The recorded plan's external name or ID, in each scope.
fn plan<'p>(properties: &'p Properties<'_>, style: Style) -> [&'p str; 2] {
    if style == Style::ExternalName {
        [&properties.cluster_service_plan_external_name, &properties.service_plan_external_name]
    } else {
        [&properties.cluster_service_plan_external_id, &properties.service_plan_external_id]
    }
}

/// After a conflict the controller lays its own status over the latest object. If the parameters
/// were corrected meanwhile, that would undo the outcome of the retry. After a denial it reads the
/// object again.
fn check_not_outdated<'a>(generation: i64, new: &Status<'a>, old: &Status<'a>, out: &mut Findings) {
    let reconciled = *new.reconciled_generation;
    let stored = *old.reconciled_generation;
    if reconciled < stored && stored <= generation {
        let message = format!("{reconciled}: must not fall below {stored}");
        out.deny("status.reconciledGeneration", Cause::Invalid, message);
    }
    if (old.is_polling() || old.is_mitigating())
        && let (Some(new), Some(old)) =
            (new.in_progress_properties.get(), old.in_progress_properties.get())
        && new != old
    {
        let message = "cannot be replaced while the broker works on the stored ones";
        out.deny("status.inProgressProperties", Cause::Forbidden, message);
    }
}
