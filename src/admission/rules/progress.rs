//! The status rules that instances and bindings share: a record of operations must make sense.

use std::{collections::HashSet, hash::Hash};

use crate::{
    admission::findings::{Finding, Findings, Reason},
    api::{
        instance::Properties,
        shared::Condition,
        wire::{Object, Text, Time},
    },
    syntax::{
        digest,
        path::{Path, Quoted, listed},
    },
};

const MAX_LAST_OPERATION: usize = 10_000;

/// The values of `deprovisionStatus` and `unbindStatus`.
pub const TEARDOWN: [&str; 4] = ["NotRequired", "Required", "Succeeded", "Failed"];

/// Findings about a status. Each has a hash of its value, so that it can be told from a stored one.
#[derive(Default)]
pub struct StatusFindings(Vec<(Finding, u64)>);

impl StatusFindings {
    /// Adds a finding about a value.
    pub fn add(
        &mut self,
        path: impl Into<Path>,
        reason: Reason,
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
            self.add(path, Reason::NotSupported, message, value);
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
    pub fn generations(&mut self, generation: i64, reconciled: i64, operation: &str) {
        if reconciled > generation {
            let message = format!("{reconciled}: must not be above metadata.generation");
            self.add("status.reconciledGeneration", Reason::Invalid, message, reconciled);
        } else if reconciled == generation && !operation.is_empty() {
            let message =
                "no operation can run once reconciledGeneration has reached metadata.generation";
            self.add("status.currentOperation", Reason::Forbidden, message, operation);
        }
    }
}

/// A new object cannot have been reconciled.
pub fn check_unreconciled(generation: i64, reconciled: i64, out: &mut Findings) {
    if reconciled >= generation {
        let message = format!("{reconciled}: must be below metadata.generation on create");
        out.deny("status.reconciledGeneration", Reason::Invalid, message);
    }
}

/// The status fields that both kinds have.
pub struct Progress<'s> {
    pub conditions: &'s [Object<Condition<'s>>],
    pub operation: &'s str,
    pub started: Option<Time>,
    pub polling: bool,
    pub mitigating: bool,
    pub last_operation: Option<&'s Text<'s>>,
    pub in_progress: Option<&'s Properties<'s>>,
    pub external: Option<&'s Properties<'s>>,
}

impl<'s> Progress<'s> {
    /// Checks the fields against each other. `with_properties` are the operations that record
    /// `inProgressProperties`.
    pub fn check(&self, with_properties: &[&str], findings: &mut StatusFindings) {
        if self.operation.is_empty() {
            self.check_at_rest(findings);
        } else {
            self.check_operation(findings);
        }
        let path = "status.inProgressProperties";
        match (with_properties.contains(&self.operation), self.in_progress) {
            (true, None) => findings.add(
                path,
                Reason::Required,
                "the current operation must record what it asks for",
                (),
            ),
            (false, Some(properties)) => {
                let message = format!("only for the operations {}", with_properties.join(", "));
                findings.add(path, Reason::Forbidden, message, properties);
            }
            _ => {}
        }
        self.properties().for_each(|(path, properties)| check_checksum(path, properties, findings));
    }

    /// Each set of properties that is there, with its path.
    pub fn properties(&self) -> impl Iterator<Item = (&'static str, &'s Properties<'s>)> {
        let both = [
            ("status.inProgressProperties", self.in_progress),
            ("status.externalProperties", self.external),
        ];
        both.into_iter().filter_map(|(path, properties)| Some((path, properties?)))
    }

    fn check_at_rest(&self, findings: &mut StatusFindings) {
        if self.started.is_some() {
            findings.add(
                "status.operationStartTime",
                Reason::Forbidden,
                "needs a currentOperation",
                self.started,
            );
        }
        if self.polling {
            findings.add(
                "status.asyncOpInProgress",
                Reason::Forbidden,
                "needs a currentOperation",
                (),
            );
        }
    }

    fn check_operation(&self, findings: &mut StatusFindings) {
        if let Some(token) = self.last_operation.filter(|token| token.len() > MAX_LAST_OPERATION) {
            findings.add(
                "status.lastOperation",
                Reason::TooLong,
                format!("must be at most {MAX_LAST_OPERATION} bytes"),
                token,
            );
        }
        if self.started.is_none() && !self.mitigating {
            findings.add(
                "status.operationStartTime",
                Reason::Required,
                "an operation has a start time",
                (),
            );
        }
        for (index, condition) in self.conditions.iter().enumerate() {
            if condition.r#type == "Ready" && condition.status == "True" {
                let path = Path::from("status.conditions").index(index);
                findings.add(
                    path,
                    Reason::Forbidden,
                    "cannot be Ready during an operation",
                    condition,
                );
            }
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
        add(Reason::Forbidden, "parameters and their checksum come together");
    }
    if !checksum.is_empty() && checksum.len() != 64 {
        add(Reason::Invalid, "must be 64 bytes long");
    }
    if !checksum.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        add(Reason::Invalid, "must be hexadecimal");
    }
    if parameters.is_not_an_object() {
        let value = parameters.get().map(|raw| raw.get());
        findings.add(
            Path::from(parent).key("parameters"),
            Reason::Invalid,
            "must be an object",
            value,
        );
    }
}
