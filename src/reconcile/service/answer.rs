//! A broker's answer in words: what has happened, what the broker says, and what would cure it.

use super::{Draft, maintenance, quoting};
use crate::{
    api::{Key, Operation, OrEmpty, Reason},
    osb::{ErrorCode, Outcome, Verdict},
    reconcile::pass::Flow,
    syntax::Quoted,
};

/// An answer, ready to be recorded.
pub struct Answer<'o> {
    pub operation: Operation,
    pub outcome: &'o Outcome,
    /// The operation in a sentence.
    pub word: String,
    /// The broker has said that the instance cannot be used, and has not taken that back.
    pub is_unusable: bool,
    /// The broker's own words, with no secret in them.
    explanation: String,
    cure: Option<String>,
}

impl<'o> Answer<'o> {
    /// It also notes in the status whether the instance can be used.
    pub fn new(draft: &mut Draft<'_>, operation: Operation, outcome: &'o Outcome) -> Flow<Self> {
        let is_upgrade = operation == Operation::Update && draft.status.is_upgrading();
        if matches!(operation, Operation::Update | Operation::Deprovision) && is_failure(outcome) {
            let is_usable = outcome.reply.instance_usable.unwrap_or(!draft.status.is_unusable());
            draft.status.unusable = OrEmpty(!is_usable);
        }
        Ok(Self {
            operation,
            outcome,
            word: if is_upgrade { "upgrade".into() } else { operation.word() },
            is_unusable: *draft.status.unusable,
            explanation: quoting::brokers_words(draft, outcome)?,
            cure: cure(draft, outcome)?,
        })
    }

    /// A sentence of ours, and then the broker's.
    pub fn explained(&self, sentence: String) -> String {
        if self.explanation.is_empty() {
            sentence
        } else {
            format!("{sentence}: {}", self.explanation)
        }
    }

    pub fn failed_fetch(&self) -> String {
        self.explained(format!("cannot fetch the credentials: {}", self.outcome.summary))
    }

    pub fn failure(&self) -> String {
        let unusable = if self.is_unusable { ", and has left the instance unusable" } else { "" };
        let sentence = format!("the {} failed{unusable}: {}", self.word, self.outcome.summary);
        let parts = [self.explained(sentence)].into_iter().chain(self.cure.clone());
        parts.collect::<Vec<_>>().join("; ")
    }

    pub fn failure_reason(&self) -> Reason {
        match self.outcome.code {
            _ if self.is_unusable && self.operation == Operation::Update => {
                Reason::InstanceUnusable
            }
            Some(_) => self.operation.reasons().failed,
            None => self.operation.reasons().unanswered,
        }
    }

    /// The message for an operation that has run past this limit.
    pub fn timeout(&self, limit: &str) -> String {
        let Self { word, outcome, .. } = self;
        let last = if is_failure(outcome) {
            &outcome.summary
        } else {
            "the broker is still working on it"
        };
        self.explained(format!("the {word} has not succeeded within {limit}; {last}"))
    }
}

fn is_failure(outcome: &Outcome) -> bool {
    !matches!(outcome.verdict, Verdict::Done | Verdict::Accepted | Verdict::InProgress)
}

fn cure(draft: &Draft<'_>, outcome: &Outcome) -> Flow<Option<String>> {
    let is_conflict = outcome.reply.error == Some(ErrorCode::MaintenanceInfoConflict);
    // cloud-service-broker asks for an upgrade in words alone.
    let names_upgrade =
        is_failure(outcome) && outcome.reply.words.to_lowercase().contains("upgrade");
    if (is_conflict || names_upgrade) && !draft.status.is_upgrading() {
        let instance = if draft.is_instance() {
            Some(draft.object)
        } else {
            draft.facts.object(&Key::instance_of(draft.object))?
        };
        if let Some(version) = instance.and_then(|instance| maintenance::available(draft, instance))
        {
            let version = Quoted(version);
            return Ok(Some(format!(
                "upgrade first: set the instance's spec.maintenanceVersion to {version}"
            )));
        }
    }
    let cure = match outcome.reply.error {
        Some(ErrorCode::MaintenanceInfoConflict)
            if draft.status.is_provisioned() && !draft.status.is_upgrading() =>
        {
            "the catalog is fetched again, and if the instance's plan then has a new version, upgrade first"
        }
        Some(ErrorCode::MaintenanceInfoConflict) => "the catalog is fetched again",
        Some(ErrorCode::AsyncRequired) if draft.is_instance() => return Ok(None),
        Some(ErrorCode::AsyncRequired) if draft.environment.settings.async_bindings => {
            "the broker's catalog must say bindings_retrievable for this service"
        }
        Some(ErrorCode::AsyncRequired) => {
            "turn on the controller's gate AsyncBindingOperations, which is the chart's value \
             asyncBindingOperationsEnabled"
        }
        None if draft.status.is_upgrading() && !draft.is_deleting() => {
            "to go on without the upgrade, remove spec.maintenanceVersion"
        }
        Some(ErrorCode::ConcurrencyError) | None => return Ok(None),
    };
    Ok(Some(cure.into()))
}
