//! The controller's decisions, without I/O.
//!
//! A [`Pass`] holds one object and what is known about it. [`Pass::decide`] says what the next
//! [`Step`] is. Whoever carries the step out reports to [`Pass::advance`], and asks again, until the
//! step is to wait.

mod binding;
mod broker;
pub mod catalog;
mod credentials;
mod draft;
mod entry;
mod facts;
pub mod health;
pub mod index;
mod instance;
mod late_create;
mod memory;
mod mitigation;
mod names;
mod operation;
mod outcomes;
mod parameters;
pub mod past;
mod pause;
mod quoting;
pub mod records;
mod route;
mod secret;
mod service;
mod shared_id;
mod step;
mod teardown;
pub mod undelete;

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use time::OffsetDateTime;

use self::{draft::Draft, facts::Facts, index::Index};
pub use self::{
    facts::{Fact, Need, Secret, SecretName},
    memory::Memory,
    route::NO_ID,
    step::{Decision, Done, Event, SecretChange, Step, Wait},
};
use crate::api::{Concept, Key, StoredObject};

/// The operator's choices.
#[derive(Clone, Debug)]
pub struct Settings {
    /// For a broker with no `relistDuration`.
    pub relist_interval: Duration,
    /// How long an operation is retried.
    pub deadline: Duration,
    /// The time that one call may take.
    pub request_timeout: Duration,
    /// The longest pause between retries.
    pub max_backoff: Duration,
    pub originating_identity: bool,
    pub plan_defaults: bool,
    pub async_bindings: bool,
    pub update_dashboard_url: bool,
    pub cascading_deletion: bool,
}

/// Everything that a decision depends on, other than its own object.
#[derive(Clone, Copy)]
pub struct Environment<'e> {
    pub settings: &'e Settings,
    pub index: &'e Index,
    pub cluster_id: &'e str,
    /// The API server's time, for whatever is stored.
    pub now: OffsetDateTime,
    /// A clock that never jumps, for pauses.
    pub uptime: Duration,
    /// For how long this process has been the leader.
    pub leading_for: Duration,
    /// A random number from 0 to 1.
    pub jitter: f64,
}

/// Work on one object, from reading it until there is nothing to do but wait.
pub struct Pass<'m> {
    pub key: Key,
    /// A live read, or the reply to our own last write.
    pub object: StoredObject,
    facts: Facts,
    memory: &'m mut Memory,
    has_succeeded: bool,
}

impl<'m> Pass<'m> {
    /// Starts a pass. What is remembered of an earlier object of that name is forgotten.
    pub fn new(key: Key, object: StoredObject, memory: &'m mut Memory) -> Self {
        memory.belong_to(object.uid().unwrap_or_default());
        Self { key, object, facts: Facts::default(), memory, has_succeeded: false }
    }

    /// The next step. Nothing changes until it has been carried out, so one that fails is decided
    /// again, with any answer from the broker still in hand.
    pub fn decide(&self, environment: Environment<'_>) -> Decision {
        let mut draft = Draft::new(environment, &self.key, &self.object, &self.facts, self.memory);
        let decided = match self.key.kind.concept {
            _ if self.object.is_being_restored() && !teardown::is_abandoned(&draft) => {
                Ok(Step::Wait(Wait::Rest))
            }
            Concept::Broker => broker::decide(&mut draft),
            Concept::Class | Concept::Plan => entry::decide(&mut draft),
            Concept::Instance | Concept::Binding => service::decide(&mut draft),
        };
        let (Ok(step) | Err(step)) = decided;
        let step = match (step, late_create::time_left(&draft)) {
            // What is remembered of an object is dropped when it comes to rest.
            (Step::Wait(Wait::Rest), Some(left)) => Step::Wait(Wait::For(left)),
            (step, _) => step,
        };
        draft.into_decision(step)
    }

    /// Notes that a decision's step has been carried out. Returns the events that now hold.
    pub fn advance(&mut self, decision: Decision, done: Done) -> Vec<Event> {
        if let Done::Read(fact) = done {
            // The decision was broken off for this, and is made again from its start.
            self.facts.add(fact);
            return Vec::new();
        }
        *self.memory = decision.memory;
        match done {
            Done::Nothing | Done::Read(_) => {}
            Done::HandedOver => self.facts.forget_objects(self.key.kind),
            Done::Stored(object) => {
                self.object = *object;
                // Another object with the same ID may have started at the same moment.
                self.facts.forget_objects(self.key.kind);
            }
            Done::Answered(outcome) => {
                self.has_succeeded |=
                    self.memory.attempt.is_some_and(|attempt| attempt.has_created(&outcome));
                self.memory.outcome = Some(Arc::from(outcome));
                // A call can take a minute, in which anything may have changed.
                self.facts = Facts::default();
            }
            Done::Denied(message) => self.facts.denial = Some(message),
            Done::SecretChanged(Ok(()))
                if let Step::ChangeSecret(name, SecretChange::TakeBack { .. }) = &decision.step =>
            {
                self.facts.forget_secret(name)
            }
            Done::SecretChanged(result) => self.facts.secret_change = Some(result),
            Done::EntriesChanged(problems) => self.facts.entry_problems = Some(problems),
        }
        decision.events
    }

    /// Whether a broker has said in this pass that it holds the instance or binding. The caller must
    /// then [forget its creation](Index::forget_creation) at once, whatever becomes of the answer.
    pub fn has_succeeded(&self) -> bool {
        self.has_succeeded
    }

    /// Whether something that a broker has said is not stored yet.
    pub fn holds_answer(&self) -> bool {
        self.memory.holds_answer()
    }
}
