//! The controller's decisions, without I/O.
//!
//! A [`Pass`] holds one object and what is known about it. [`Pass::decide`] says what the next
//! [`Step`] is. Whoever carries the step out reports to [`Pass::advance`], and asks again, until the
//! step is to wait.
//!
//! `broker` and `service` decide. Both build on `pass`, and that on `cache`.

mod broker;
pub mod cache;
mod pass;
pub mod past;
pub mod protection;
mod service;
pub mod undelete;

use std::sync::Arc;

use kube::ResourceExt;

use self::{
    broker::offering,
    pass::{Answer, Draft, Ending, Facts, Pace, end, holds},
};
pub use self::{
    broker::{objects, shape},
    pass::{
        Action, Change, ClassOfPlan, Done, Entry, Environment, Event, Fact, Need, SecretChange,
        SecretContent, Settings, Step, Wait,
    },
    service::subject::NO_ID,
};
use crate::api::{Concept, Key, StoredObject};

/// What the controller remembers of an object between passes.
#[derive(Clone, Default)]
pub struct Memory {
    uid: String,
    pace: Pace,
    answer: Answer,
    own: Own,
}

/// The part of a memory that depends on the object's kind.
#[derive(Clone, Default)]
enum Own {
    #[default]
    Offering,
    Broker(broker::Memory),
    Service(service::Memory),
}

impl Memory {
    /// Whether something that a broker has said is not stored yet.
    pub fn holds_answer(&self) -> bool {
        self.answer.outcome.is_some()
            || matches!(&self.own, Own::Service(own) if own.credentials.is_some())
    }
}

/// A step, and what holds once it has been carried out.
pub struct Decision {
    pub step: Step,
    events: Vec<Event>,
    memory: Memory,
}

/// Work on one object, from reading it until there is nothing to do but wait.
pub struct Pass<'m> {
    pub key: Key,
    /// As it was last read, watched or written.
    pub object: StoredObject,
    facts: Facts,
    memory: &'m mut Memory,
    has_succeeded: bool,
}

impl<'m> Pass<'m> {
    /// Starts a pass. What is remembered of an earlier object of that name is forgotten.
    pub fn new(key: Key, object: StoredObject, memory: &'m mut Memory) -> Self {
        let uid = object.uid().unwrap_or_default();
        if memory.uid != uid {
            let own = match key.kind.concept {
                Concept::Broker => Own::Broker(Default::default()),
                Concept::Class | Concept::Plan => Own::Offering,
                Concept::Instance | Concept::Binding => Own::Service(Default::default()),
            };
            *memory = Memory { uid, own, ..Memory::default() };
        }
        Self { key, object, facts: Facts::default(), memory, has_succeeded: false }
    }

    /// The next step. Nothing changes until it has been carried out, so one that fails is decided
    /// again, with any answer from the broker still in hand.
    pub fn decide(&self, environment: Environment<'_>) -> Decision {
        let mut decision = match self.memory.own.clone() {
            Own::Offering => {
                self.decide_with(environment, (), offering::decide, |()| Own::Offering)
            }
            Own::Broker(own) => self.decide_with(environment, own, broker::decide, Own::Broker),
            Own::Service(own) => self.decide_with(environment, own, service::decide, Own::Service),
        };
        // What is remembered of an object is dropped when it comes to rest.
        if let (Step::Wait(wait @ (Wait::Rest | Wait::Timer(_))), Own::Service(own)) =
            (&decision.step, &decision.memory.own)
            && let Some(left) = service::late_create::time_left(own, environment.uptime)
        {
            decision.step = Step::Wait(wait.sooner(Wait::For(left)));
        }
        decision
    }

    fn decide_with<M>(
        &self,
        environment: Environment<'_>,
        own: M,
        decide: fn(&mut Draft<'_, M>) -> Ending,
        wrap: fn(M) -> Own,
    ) -> Decision {
        let memory = (self.memory.pace, self.memory.answer.clone(), own);
        let mut draft = Draft::new(environment, &self.key, &self.object, &self.facts, memory);
        let is_left_alone = self.object.is_being_restored() && !holds::is_abandoned(&self.object);
        let Err(step) =
            if is_left_alone { end(Step::Wait(Wait::Rest)) } else { decide(&mut draft) };
        let Draft { pace, answer, memory, events, .. } = draft;
        let memory = Memory { uid: self.memory.uid.clone(), pace, answer, own: wrap(memory) };
        Decision { step, events, memory }
    }

    /// Notes that a decision's step has been carried out. Returns the events that now hold.
    pub fn advance(&mut self, decision: Decision, done: Done) -> Vec<Event> {
        if let Done::Read(fact) = done {
            // The decision was broken off for this, and is made again from its start.
            self.facts.add(*fact);
            return Vec::new();
        }
        *self.memory = decision.memory;
        self.facts.is_secret_written = false;
        match done {
            Done::Nothing | Done::Read(_) | Done::Deleted => {}
            Done::HandedOver => self.facts.forget_objects(self.key.kind),
            Done::Allowed => self.facts.is_allowed = true,
            Done::Stored(object) => {
                // The policies judge every write of a spec, but for one that only asks for an update.
                let requests = |object: &StoredObject| object.spec.get::<i64>("updateRequests");
                self.facts.is_allowed |= matches!(decision.step, Step::WriteSpec(_))
                    && requests(&object) == requests(&self.object);
                self.object = *object;
                // Another object with the same ID may have started at the same moment.
                self.facts.forget_objects(self.key.kind);
            }
            Done::Answered(outcome) => {
                if let Own::Service(own) = &self.memory.own {
                    self.has_succeeded |=
                        own.attempt.is_some_and(|attempt| attempt.has_created(&outcome));
                }
                self.memory.answer.outcome = Some(Arc::from(outcome));
            }
            Done::Denied(message) => self.facts.denial = Some(message),
            Done::SecretChanged(Ok(secret)) => {
                if let Step::ChangeSecret(name, change) = &decision.step {
                    self.facts.replace_secret(name, secret.map(|secret| *secret));
                    self.facts.is_secret_written = change.writes_data();
                }
            }
            Done::SecretChanged(Err(message)) => self.facts.secret_failure = Some(message),
            Done::OfferingsChanged(problems) => self.facts.offering_problems = Some(problems),
        }
        decision.events
    }

    /// For a call, which can take a minute. Anything may change meanwhile, and the facts take memory.
    pub fn forget_facts(&mut self) {
        self.facts = std::mem::take(&mut self.facts).into_absent_secrets();
    }

    /// Whether a broker has said in this pass that it holds the instance or binding. The caller must
    /// then [forget its creation](cache::Index::forget_creation) at once, whatever becomes of the answer.
    pub fn has_succeeded(&self) -> bool {
        self.has_succeeded
    }

    /// Whether something that a broker has said is not stored yet.
    pub fn holds_answer(&self) -> bool {
        self.memory.holds_answer()
    }
}
