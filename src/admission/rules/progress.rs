//! The status rules that instances and bindings share: a record of operations must make sense.

use std::{collections::HashSet, hash::Hash};

use crate::{
    admission::{Cause, Finding, Findings},
    api::{Operation, Properties, READY, Status},
    syntax::{Path, Quoted, digest, listed},
};

const MAX_LAST_OPERATION: usize = 10_000;

/// Findings about a status. Each has a hash of its value, so that it can be told from a stored one.
#[derive(Default)]
pub struct StatusFindings(Vec<(Finding, u64)>);

impl StatusFindings {
    /// Adds a finding about a value.
    pub fn add(
        &mut self,
        path: impl Into<Path>,
        reason: Cause,
        message: impl Into<String>,
        value: impl Hash,
    ) {
        self.0.push((Finding::new(path, reason, message), digest(value)));
    }

    /// Notes a value that is not one of those allowed.
    pub fn one_of(&mut self, path: &str, value: &str, allowed: &[&str]) {
        if !allowed.contains(&value) {
            let message =
                format!("{}: must be one of {}", Quoted(value), listed(allowed.iter().copied(), 9));
            self.add(path, Cause::NotSupported, message, value);
        }
    }

    /// Denies every finding.
    pub fn deny(self, out: &mut Findings) {
        self.deny_new(Self::default, out);
    }

    /// Denies the findings that the stored object does not have, so that an old mistake cannot stop
    /// the controller from recording anything else.
    pub fn deny_new(self, stored: impl FnOnce() -> Self, out: &mut Findings) {
        if !self.0.is_empty() {
            let stored: HashSet<_> = stored().0.into_iter().collect();
            self.0
                .into_iter()
                .filter(|finding| !stored.contains(finding))
                .for_each(|(finding, _)| out.push(finding));
        }
    }

    /// The controller cannot have finished a generation that does not exist yet, or be working on
    /// one that it has finished.
    pub fn generations(&mut self, generation: i64, status: &Status<'_>) {
        let (reconciled, operation) = (*status.reconciled_generation, &*status.current_operation);
        if reconciled > generation {
            let message = format!("{reconciled}: must not be above metadata.generation");
            self.add("status.reconciledGeneration", Cause::Invalid, message, reconciled);
        } else if reconciled == generation && !operation.is_empty() {
            let message =
                "no operation can run once reconciledGeneration has reached metadata.generation";
            self.add("status.currentOperation", Cause::Forbidden, message, operation);
        }
    }
}

/// A new object cannot have been reconciled.
pub fn check_unreconciled(generation: i64, reconciled: i64, out: &mut Findings) {
    if reconciled >= generation {
        let message = format!("{reconciled}: must be below metadata.generation on create");
        out.deny("status.reconciledGeneration", Cause::Invalid, message);
    }
}

/// Checks the fields that both kinds have against each other. `operations` are those of the kind.
pub fn check(status: &Status<'_>, operations: &[Operation], findings: &mut StatusFindings) {
    let names: Vec<_> = [""].into_iter().chain(operations.iter().map(|one| one.name())).collect();
    findings.one_of("status.currentOperation", &status.current_operation, &names);
    if status.current_operation.is_empty() {
        check_at_rest(status, findings);
    } else {
        check_operation(status, findings);
    }
    let recording = operations.iter().filter(|&&one| one != Operation::Unbind);
    let recording: Vec<_> = recording.map(|one| one.name()).collect();
    let path = "status.inProgressProperties";
    match (recording.contains(&&*status.current_operation), status.in_progress_properties.get()) {
        (true, None) => {
            let message = "the current operation must record what it asks for";
            findings.add(path, Cause::Required, message, ());
        }
        (false, Some(properties)) => {
            let message = format!("only for the operations {}", recording.join(", "));
            findings.add(path, Cause::Forbidden, message, properties);
        }
        _ => {}
    }
    properties(status).for_each(|(path, properties)| check_checksum(path, properties, findings));
}

/// Each set of properties that is there, with its path.
pub fn properties<'s>(
    status: &'s Status<'s>,
) -> impl Iterator<Item = (&'static str, &'s Properties<'s>)> {
    let both = [
        ("status.inProgressProperties", &status.in_progress_properties),
        ("status.externalProperties", &status.external_properties),
    ];
    both.into_iter().filter_map(|(path, properties)| Some((path, properties.get()?)))
}

fn check_at_rest(status: &Status<'_>, findings: &mut StatusFindings) {
    let message = "needs a currentOperation";
    if let Some(time) = status.operation_start_time {
        findings.add("status.operationStartTime", Cause::Forbidden, message, time);
    }
    if status.is_polling() {
        findings.add("status.asyncOpInProgress", Cause::Forbidden, message, ());
    }
}

fn check_operation(status: &Status<'_>, findings: &mut StatusFindings) {
    if let Some(token) = status.last_operation.iter().find(|token| token.len() > MAX_LAST_OPERATION)
    {
        let message = format!("must be at most {MAX_LAST_OPERATION} bytes");
        findings.add("status.lastOperation", Cause::TooLong, message, token);
    }
    if status.operation_start_time.is_none() && !status.is_mitigating() {
        let message = "an operation has a start time";
        findings.add("status.operationStartTime", Cause::Required, message, ());
    }
    for (index, condition) in status.conditions.iter().enumerate() {
        if condition.r#type == READY && condition.status == "True" {
            let path = Path::from("status.conditions").index(index);
            findings.add(path, Cause::Forbidden, "cannot be Ready during an operation", condition);
        }
    }
}

fn check_checksum(parent: &str, properties: &Properties<'_>, findings: &mut StatusFindings) {
    let checksum = &*properties.parameter_checksum;
    let parameters = &properties.parameters;
    let mut add = |reason, message: &str| {
        findings.add(Path::from(parent).key("parameterChecksum"), reason, message, checksum)
    };
    if checksum.is_empty() != parameters.0.is_none() {
        add(Cause::Forbidden, "parameters and their checksum come together");
    }
    if !checksum.is_empty() && checksum.len() != 64 {
        add(Cause::Invalid, "must be 64 bytes long");
    }
    if !checksum.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        add(Cause::Invalid, "must be hexadecimal");
    }
    if parameters.is_not_an_object() {
        let value = parameters.get().map(|raw| raw.get());
        let message = "must be an object";
        findings.add(Path::from(parent).key("parameters"), Cause::Invalid, message, value);
    }
}
