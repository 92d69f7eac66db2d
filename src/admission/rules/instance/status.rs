//! An instance's status.

use super::ref_path;
use crate::{
    admission::{
        findings::{Findings, Reason},
        rules::{
            progress,
            progress::{Progress, StatusFindings},
        },
    },
    api::{
        Scope,
        instance::{Instance, InstanceStatus, Properties},
        kind::{Style, Tier},
    },
    syntax::path::Path,
};

const OPERATIONS: [&str; 4] = ["", "Provision", "Update", "Deprovision"];

pub fn check<'a>(new: &Instance<'a>, old: &Instance<'a>, out: &mut Findings) {
    status_findings(new).deny_new(|| status_findings(old), out);
    check_not_outdated(*new.metadata.generation, &new.status, &old.status, out);
}

/// An operation needs a generation to work on, and a class and plan to work with.
pub fn against_spec(instance: &Instance<'_>) -> StatusFindings {
    let status = &*instance.status;
    let mut findings = StatusFindings::default();
    let operation = &*status.current_operation;
    findings.generations(*instance.metadata.generation, *status.reconciled_generation, operation);
    let unresolved = |&tier: &Tier| !instance.spec.is_resolved(tier);
    for tier in Tier::BOTH.into_iter().filter(unresolved).filter(|_| !operation.is_empty()) {
        if tier == Tier::Class || operation != "Deprovision" {
            for scope in Scope::BOTH {
                findings.add(
                    ref_path(scope, tier),
                    Reason::Required,
                    "an operation needs a resolved class and plan, of either scope",
                    (),
                );
            }
        } else if plan(&status.external_properties, Style::ExternalId) == ["", ""] {
            let message = "deprovisioning needs a plan ref, or the plan's ID in externalProperties";
            findings.add("status.currentOperation", Reason::Invalid, message, operation);
        }
    }
    findings
}

fn status_findings(instance: &Instance<'_>) -> StatusFindings {
    let status = &*instance.status;
    let mut findings = against_spec(instance);
    findings.one_of("status.currentOperation", &status.current_operation, &OPERATIONS);
    // It is empty on an instance that was deleted before the controller first saw it.
    if !status.deprovision_status.is_empty() {
        findings.one_of(
            "status.deprovisionStatus",
            &status.deprovision_status,
            &progress::TEARDOWN,
        );
    }
    if status.current_operation.is_empty() && status.last_operation.is_some() {
        findings.add(
            "status.lastOperation",
            Reason::Forbidden,
            "needs a currentOperation",
            &status.last_operation,
        );
    }
    let progress = Progress {
        conditions: &status.conditions,
        operation: &status.current_operation,
        started: status.operation_start_time,
        polling: *status.async_op_in_progress,
        mitigating: *status.orphan_mitigation_in_progress,
        last_operation: status.last_operation.as_ref(),
        in_progress: status.in_progress_properties.get(),
        external: status.external_properties.get(),
    };
    progress.check(&OPERATIONS[1..], &mut findings);
    for (parent, properties) in progress.properties() {
        for style in [Style::ExternalName, Style::ExternalId] {
            let values = plan(properties, style);
            let reason = match values.map(str::is_empty) {
                [true, true] => Reason::Required,
                [false, false] => Reason::Invalid,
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
fn check_not_outdated<'a>(
    generation: i64,
    new: &InstanceStatus<'a>,
    old: &InstanceStatus<'a>,
    out: &mut Findings,
) {
    let reconciled = *new.reconciled_generation;
    let stored = *old.reconciled_generation;
    if reconciled < stored && stored <= generation {
        out.deny(
            "status.reconciledGeneration",
            Reason::Invalid,
            format!("{reconciled}: must not fall below {stored}"),
        );
    }
    if (*old.async_op_in_progress || *old.orphan_mitigation_in_progress)
        && let (Some(new), Some(old)) =
            (new.in_progress_properties.get(), old.in_progress_properties.get())
        && new != old
    {
        out.deny(
            "status.inProgressProperties",
            Reason::Forbidden,
            "cannot be replaced while the broker works on the stored ones",
        );
    }
}
