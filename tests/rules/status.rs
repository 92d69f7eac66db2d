//! Writes to `/status`.

use crate::world::both;

const TIME: &str = "operationStartTime: '2024-03-01T10:00:00Z'";
const PLAN: &str = "<plan>ExternalName: small, <plan>ExternalID: p1-id";

#[test]
fn rules_that_instances_and_bindings_share() {
    both(|w| {
        let instance = (
            w.resolved("status: {deprovisionStatus: Required}"),
            "Provision",
            "deprovisionStatus",
            PLAN,
        );
        let binding = (
            w.stored("binding", "metadata: {generation: 2}, status: {unbindStatus: Required}"),
            "Bind",
            "unbindStatus",
            "userInfo: {}",
        );
        for (old, operation, teardown, plan) in [instance, binding] {
            let busy = format!("currentOperation: {operation}, inProgressProperties: {{{plan}}}");
            let confirmed = |more: &str| format!("externalProperties: {{{plan}, {more}}}");
            let checksum = format!("parameterChecksum: {}", "aF".repeat(32));
            for (status, denials) in [
                (format!("{busy}, {TIME}, asyncOpInProgress: true, lastOperation: <x10000>"), ""),
                (
                    format!("currentOperation: Dance, {TIME}"),
                    "status.currentOperation=NotSupported",
                ),
                (TIME.into(), "status.operationStartTime=Forbidden"),
                ("asyncOpInProgress: true".into(), "status.asyncOpInProgress=Forbidden"),
                (
                    format!("{busy}, {TIME}, lastOperation: <x10001>"),
                    "status.lastOperation=TooLong",
                ),
                (busy.clone(), "status.operationStartTime=Required"),
                (format!("{busy}, orphanMitigationInProgress: true"), ""),
                (
                    format!("{busy}, {TIME}, conditions: [{{}}, {{type: Ready, status: 'True'}}]"),
                    "status.conditions[1]=Forbidden",
                ),
                (
                    format!("currentOperation: {operation}, {TIME}"),
                    "status.inProgressProperties=Required",
                ),
                (
                    format!("inProgressProperties: {{{plan}}}"),
                    "status.inProgressProperties=Forbidden",
                ),
                (format!("{teardown}: Perhaps"), &format!("status.{teardown}=NotSupported")),
                ("reconciledGeneration: 3".into(), "status.reconciledGeneration=Invalid"),
                (
                    format!("{busy}, {TIME}, reconciledGeneration: 2"),
                    "status.currentOperation=Forbidden",
                ),
                (confirmed(&format!("parameters: {{}}, {checksum}")), ""),
                (confirmed(&checksum), "status.externalProperties.parameterChecksum=Forbidden"),
                (
                    confirmed("parameters: {}"),
                    "status.externalProperties.parameterChecksum=Forbidden",
                ),
                (
                    confirmed(&format!("parameters: [], {checksum}")),
                    "status.externalProperties.parameters=Invalid",
                ),
                (
                    confirmed("parameters: {}, parameterChecksum: abc"),
                    "status.externalProperties.parameterChecksum=Invalid",
                ),
                (
                    confirmed("parameters: {}, parameterChecksum: <x64>"),
                    "status.externalProperties.parameterChecksum=Invalid",
                ),
                (
                    "conditions: [{lastTransitionTime: now}]".into(),
                    "status.conditions[0].lastTransitionTime=TypeInvalid",
                ),
            ] {
                let faulty = w.patch_status(&old, &status).expect(denials).object;
                // Neither a fault that is stored nor any fault during a deletion stops a write.
                w.patch_status(&faulty, "lastConditionState: Other").expect("");
                w.patch_status(
                    &w.with(&old, "metadata: {deletionTimestamp: '2024-03-01T10:00:00Z'}"),
                    &status,
                )
                .expect("");
            }
            let faulty = w.with(&old, "status: {reconciledGeneration: 3}");
            w.patch_status(&faulty, "reconciledGeneration: 4")
                .expect("status.reconciledGeneration=Invalid");
        }
    });
}

#[test]
fn rules_for_bindings() {
    both(|w| {
        w.patch_status(
            &w.stored("binding", "spec: {secretName: BAD}"),
            "conditions: [], lastOperation: x",
        )
        .expect("");
        let old = w.stored("binding", "status: {unbindStatus: Required}");
        w.patch_status(&old, "unbindStatus: ''").expect("status.unbindStatus=NotSupported");
        w.patch_status(
            &old,
            &format!("currentOperation: Unbind, {TIME}, inProgressProperties: {{}}"),
        )
        .expect("status.inProgressProperties=Forbidden");
    });
}

#[test]
fn rules_for_instances() {
    both(|w| {
        let old = w.resolved("status: {deprovisionStatus: Required}");
        w.patch_status(&old, "deprovisionStatus: ''").expect("");
        w.patch_status(&old, "lastOperation: ''").expect("status.lastOperation=Forbidden");
        let twins = |field: &str, reason: &str| {
            format!(
                "status.externalProperties.<plan>{field}={reason} \
                 status.externalProperties.<otherPlan>{field}={reason} "
            )
        };
        w.patch_status(&old, "externalProperties: {}")
            .expect(&(twins("ExternalName", "Required") + &twins("ExternalID", "Required")));
        w.patch_status(&old, &format!("externalProperties: {{{PLAN}, <otherPlan>ExternalID: x}}"))
            .expect(&twins("ExternalID", "Invalid"));
        let update = format!("currentOperation: Update, {TIME}, inProgressProperties: {{{PLAN}}}");
        w.patch_status(&w.with(&old, "spec: {<plan>Ref: null}"), &update)
            .expect("spec.<plan>Ref=Required spec.<otherPlan>Ref=Required");
    });
}

#[test]
fn an_outdated_status_cannot_undo_a_newer_one() {
    both(|w| {
        w.patch_status(&w.resolved("status: {reconciledGeneration: 2}"), "reconciledGeneration: 1")
            .expect("status.reconciledGeneration=Invalid");
        w.patch_status(&w.resolved("status: {reconciledGeneration: 9}"), "reconciledGeneration: 1")
            .expect("");
        for (flag, denials) in [
            ("asyncOpInProgress: false", ""),
            ("asyncOpInProgress: true", "status.inProgressProperties=Forbidden"),
            ("orphanMitigationInProgress: true", "status.inProgressProperties=Forbidden"),
        ] {
            let old = w.resolved(&format!(
                "status: {{currentOperation: Provision, {TIME}, \
                inProgressProperties: {{{PLAN}}}, {flag}}}"
            ));
            w.patch_status(&old, "inProgressProperties: {<plan>ExternalName: large}")
                .expect(denials);
            w.patch_status(
                &old,
                "currentOperation: null, operationStartTime: null, \
                inProgressProperties: null, asyncOpInProgress: false",
            )
            .expect("");
        }
    });
}
