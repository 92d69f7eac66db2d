//! The status rules that instances and bindings share: a record of operations must make sense.

use std::{
    collections::HashSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
};

use super::findings::{Finding, Findings, Reason};
use crate::{
    api::{
        instance::Properties,
        shared::Condition,
        wire::{Object, Text, Time},
    },
    syntax::path::{Path, Quoted, listed},
};

const MAX_LAST_OPERATION: usize = 10_000;

/// The values of `deprovisionStatus` and `unbindStatus`.
pub const TEARDOWN: [&str; 4] = ["NotRequired", "Required", "Succeeded", "Failed"];

/// Faults in a status, each with a digest of the offending value.
#[derive(Default)]
pub struct StatusFindings(Vec<(Finding, u64)>);

impl StatusFindings {
    /// Notes a fault.
    pub fn add(
        &mut self,
        path: impl Into<Path>,
        reason: Reason,
        message: impl Into<String>,
        value: impl Hash,
    ) {
        let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(value);
        self.0.push((Finding::new(path, reason, message), digest));
    }

    /// Notes a value that is not one of those allowed.
    pub fn one_of(&mut self, path: &str, value: &str, allowed: &[&str]) {
        if !allowed.contains(&value) {
            let message =
                format!("{}: must be one of {}", Quoted(value), listed(allowed.iter().copied(), 9));
            self.add(path, Reason::NotSupported, message, value);
        }
    }

    /// Denies every fault.
    pub fn deny(self, out: &mut Findings) {
        self.deny_new(Self::default, out);
    }

    /// Denies the faults that the stored object does not have, so that an old fault cannot stop
    /// the controller from recording anything else.
    pub fn deny_new(self, stored: impl FnOnce() -> Self, out: &mut Findings) {
        if !self.0.is_empty() {
            let stored: HashSet<_> = stored().0.into_iter().collect();
            self.0
                .into_iter()
                .filter(|flaw| !stored.contains(flaw))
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

/// A new object cannot be reconciled already.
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
    pub fn check(&self, with_properties: &[&str], flaws: &mut StatusFindings) {
        if self.operation.is_empty() {
            self.check_at_rest(flaws);
        } else {
            self.check_operation(flaws);
        }
        let path = "status.inProgressProperties";
        match (with_properties.contains(&self.operation), self.in_progress) {
            (true, None) => flaws.add(
                path,
                Reason::Required,
                "the current operation must record what it asks for",
                (),
            ),
            (false, Some(properties)) => {
                let message = format!("only for the operations {}", with_properties.join(", "));
                flaws.add(path, Reason::Forbidden, message, properties);
            }
            _ => {}
        }
        self.properties().for_each(|(path, properties)| check_checksum(path, properties, flaws));
    }

    /// Each set of properties that is there, with its path.
    pub fn properties(&self) -> impl Iterator<Item = (&'static str, &'s Properties<'s>)> {
        let both = [
            ("status.inProgressProperties", self.in_progress),
            ("status.externalProperties", self.external),
        ];
        both.into_iter().filter_map(|(path, properties)| Some((path, properties?)))
    }

    fn check_at_rest(&self, flaws: &mut StatusFindings) {
        if self.started.is_some() {
            flaws.add(
                "status.operationStartTime",
                Reason::Forbidden,
                "needs a currentOperation",
                self.started,
            );
        }
        if self.polling {
            flaws.add(
                "status.asyncOpInProgress",
                Reason::Forbidden,
                "needs a currentOperation",
                (),
            );
        }
    }

    fn check_operation(&self, flaws: &mut StatusFindings) {
        if let Some(token) = self.last_operation.filter(|token| token.len() > MAX_LAST_OPERATION) {
            flaws.add(
                "status.lastOperation",
                Reason::TooLong,
                format!("must be at most {MAX_LAST_OPERATION} bytes"),
                token,
            );
        }
        if self.started.is_none() && !self.mitigating {
            flaws.add(
                "status.operationStartTime",
                Reason::Required,
                "an operation has a start time",
                (),
            );
        }
        for (index, condition) in self.conditions.iter().enumerate() {
            if condition.r#type == "Ready" && condition.status == "True" {
                let path = Path::from("status.conditions").index(index);
                flaws.add(
                    path,
                    Reason::Forbidden,
                    "cannot be Ready during an operation",
                    condition,
                );
            }
        }
    }
}

fn check_checksum(parent: &str, properties: &Properties<'_>, flaws: &mut StatusFindings) {
    let (checksum, parameters) = (&*properties.parameter_checksum, properties.parameters);
    let mut flaw = |reason, message: &str| {
        flaws.add(Path::from(parent).key("parameterChecksum"), reason, message, checksum)
    };
    if checksum.is_empty() != parameters.0.is_none() {
        flaw(Reason::Forbidden, "parameters and their checksum come together");
    }
    if !checksum.is_empty() && checksum.len() != 64 {
        flaw(Reason::Invalid, "must be 64 bytes long");
    }
    if !checksum.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        flaw(Reason::Invalid, "must be hexadecimal");
    }
    if parameters.is_not_an_object() {
        let value = parameters.0.map(|raw| raw.get());
        flaws.add(
            Path::from(parent).key("parameters"),
            Reason::Invalid,
            "must be an object",
            value,
        );
    }
}
