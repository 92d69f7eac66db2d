//! A decision while it is being made: the status and the memory as they are to be.

use std::{sync::Arc, time::Duration};

use super::{
    Decision, Environment, Event, Memory, Step, Wait,
    facts::Facts,
    memory::{Attempt, Purpose},
    pause,
    records::Broker,
    step::Flow,
};
use crate::{
    api::{
        Concept, Key, Operation, Reason, StoredObject,
        instance::InstanceSpec,
        shared::Condition,
        status::{FAILED, READY, Status, Teardown},
        wire::{Parsed, Time},
    },
    osb::{Login, Outcome, Request},
};

const MAX_MESSAGE: usize = 1024;

fn shortened(mut message: String) -> String {
    message.truncate(message.floor_char_boundary(MAX_MESSAGE));
    message
}

pub struct Draft<'a> {
    pub environment: Environment<'a>,
    pub key: &'a Key,
    pub object: &'a StoredObject,
    pub facts: &'a Facts,
    pub status: Status<'a>,
    pub memory: Memory,
    stored: Status<'a>,
    events: Vec<Event>,
    /// Others' words as the status shows them, each with what an event shows in their place.
    quotes: Vec<(String, String)>,
    /// A failure that the broker has just repeated is an event even if the status stays the same.
    has_new_answer: bool,
}

impl<'a> Draft<'a> {
    pub fn new(
        environment: Environment<'a>,
        key: &'a Key,
        object: &'a StoredObject,
        facts: &'a Facts,
        memory: &Memory,
    ) -> Self {
        let stored: Status = object.status.view();
        Self {
            environment,
            key,
            object,
            facts,
            status: stored.clone(),
            memory: memory.clone(),
            stored,
            events: Vec::new(),
            quotes: Vec::new(),
            has_new_answer: false,
        }
    }

    pub fn into_decision(self, step: Step) -> Decision {
        Decision { step, events: self.events, memory: self.memory }
    }

    pub fn is_instance(&self) -> bool {
        self.key.kind.concept == Concept::Instance
    }

    /// Chooses between a value for an instance and one for a binding.
    pub fn pick<T>(&self, of_instance: T, of_binding: T) -> T {
        if self.is_instance() { of_instance } else { of_binding }
    }

    pub fn is_deleting(&self) -> bool {
        self.object.is_deleting()
    }

    pub fn generation(&self) -> i64 {
        self.object.metadata.generation.unwrap_or_default()
    }

    pub fn uid(&self) -> &'a str {
        self.object.metadata.uid.as_deref().unwrap_or_default()
    }

    /// The time in whole seconds, as Kubernetes writes it.
    pub fn now(&self) -> Time {
        Parsed(self.environment.now.truncate_to_second())
    }

    pub fn is_past_deadline(&self) -> bool {
        let is_past =
            |start: Time| self.environment.now - start.0 > self.environment.settings.deadline;
        self.status.operation_start_time.is_some_and(is_past)
    }

    pub fn set_teardown(&mut self, teardown: Teardown) {
        self.status.set_teardown(self.key.kind.concept, teardown);
    }

    pub fn set_ready(&mut self, reason: Reason, message: impl Into<String>) {
        self.set_condition(READY, "True", reason, message);
    }

    pub fn set_not_ready(&mut self, reason: Reason, message: impl Into<String>) {
        self.set_condition(READY, "False", reason, message);
    }

    /// `Ready` must be set first, since `svcat` and `kubectl get` show the last condition.
    pub fn set_failed(&mut self, reason: Reason, message: impl Into<String>) {
        self.set_condition(FAILED, "True", reason, message);
    }

    pub fn set_condition(
        &mut self,
        r#type: &'static str,
        status: &'static str,
        reason: Reason,
        message: impl Into<String>,
    ) {
        let message = message.into();
        let stored = self.stored.condition(r#type);
        let since =
            stored.filter(|old| old.status == status).and_then(|old| old.last_transition_time);
        let condition = Condition {
            r#type: r#type.into(),
            status: status.into(),
            last_transition_time: since.or(Some(self.now())),
            reason: reason.name().into(),
            message: shortened(message.clone()).into(),
        };
        let is_news = stored != Some(&condition) || (self.has_new_answer && reason.is_warning());
        if is_news && reason.has_event() {
            self.report(reason, message);
        }
        let conditions = &mut self.status.conditions.0;
        match conditions.iter_mut().find(|old| old.r#type == r#type) {
            Some(old) => *old = condition.into(),
            None => conditions.push(condition.into()),
        }
    }

    /// Adds an event.
    pub fn report(&mut self, reason: Reason, message: impl Into<String>) {
        if self.events.iter().all(|event| event.reason != reason) {
            let hide = |message: String, (shown, hidden): &(String, String)| {
                message.replace(shown, hidden)
            };
            let message = shortened(self.quotes.iter().fold(message.into(), hide));
            self.events.push(Event { reason, message });
        }
    }

    /// Returns `in_status` for use in messages. Events show `in_events` in its place.
    pub fn quote(&mut self, in_status: String, in_events: String) -> String {
        if in_status != in_events {
            self.quotes.push((in_status.clone(), in_events));
        }
        in_status
    }

    /// Stores the status if it has changed, and else just decides again.
    pub fn save(&mut self) -> Step {
        self.save_first().err().unwrap_or(Step::Continue)
    }

    /// Breaks off to store the status if it has changed.
    pub fn save_first(&mut self) -> Flow<()> {
        if self.status == self.stored {
            return Ok(());
        }
        let concept = self.key.kind.concept;
        self.status.derive_columns(self.object.spec.view::<InstanceSpec>().selection());
        if concept != Concept::Broker && self.status.teardown() == Teardown::NotRequired {
            self.set_teardown(Teardown::NotRequired);
        }
        Err(Step::WriteStatus(self.status.laid_over(&self.object.status, concept)))
    }

    /// Says why the object cannot go on, and waits until another catalog object changes.
    pub fn await_change(&mut self, reason: Reason, message: impl Into<String>) -> Step {
        self.set_not_ready(reason, message);
        self.save_first().err().unwrap_or(Step::Wait(Wait::Change))
    }

    /// Says why the object cannot go on, and looks again soon, since that is not watched.
    pub fn await_check(&mut self, reason: Reason, message: impl Into<String>) -> Step {
        self.set_not_ready(reason, message);
        self.memory.pace.await_check(self.environment);
        self.save()
    }

    /// Breaks off until the pause after the last try is over. Only a new generation shortens it.
    pub fn keep_pace(&mut self) -> Flow<()> {
        if self.memory.pace.generation != self.generation() {
            self.memory.pace.generation = self.generation();
            self.memory.pace.reset();
            self.memory.first_start = None;
        }
        match self.memory.pace.not_before.saturating_sub(self.environment.uptime) {
            Duration::ZERO => Ok(()),
            pause => Err(Step::Wait(Wait::For(pause))),
        }
    }

    /// Calls the broker once the status says so, unless that is paused.
    pub fn call(
        &mut self,
        purpose: Purpose,
        broker: &Arc<Broker>,
        login: Option<Login>,
        request: Request,
    ) -> Flow<Step> {
        pause::check(self, Some(broker))?;
        self.save_first()?;
        let is_first = std::mem::take(&mut self.memory.has_raised_teardown);
        let creates = purpose != Purpose::EarlyDeletion
            && self.operation_at_broker().is_some_and(Operation::creates);
        self.memory.attempt = Some(Attempt { purpose, state: self.state(), is_first, creates });
        Ok(Step::Call { broker: broker.clone(), login, request: request.into() })
    }

    /// The broker's last answer, unless it is stored already or no longer applies.
    pub fn take_answer(&mut self) -> Option<(Attempt, Arc<Outcome>)> {
        let outcome = self.memory.outcome.take()?;
        let attempt = self.memory.attempt.filter(|attempt| attempt.state == self.state())?;
        self.has_new_answer = true;
        Some((attempt, outcome))
    }

    fn state(&self) -> u64 {
        match self.key.kind.concept {
            Concept::Broker => self.generation().unsigned_abs(),
            _ => self.stored.progress(),
        }
    }
}
