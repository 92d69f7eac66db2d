//! A decision while it is being made: the status and the memory as they are to be.

use std::{sync::Arc, time::Duration};

use super::{Ending, Environment, Event, Facts, Flow, Pace, Step, Wait, end};
use crate::{
    api::{
        Concept, Condition, FAILED, InstanceSpec, Key, ORPHAN_MITIGATION, OrEmpty, Parsed, READY,
        Reason, Status, StoredObject, Teardown, Time,
    },
    osb::{Login, Outcome, Request},
    reconcile::cache::Broker,
    syntax::shortened,
};

const MAX_MESSAGE: usize = 1024;

/// The broker's answer to the last call.
#[derive(Clone, Default)]
pub struct Answer {
    /// Unset once it is stored.
    pub outcome: Option<Arc<Outcome>>,
    /// A hash of the state that the call was made in. If that has changed, the answer is stored
    /// already: the write only seemed to fail.
    state: u64,
}

/// `M` is what is remembered of this kind of object only.
pub struct Draft<'a, M> {
    pub environment: Environment<'a>,
    pub key: &'a Key,
    pub object: &'a StoredObject,
    pub facts: &'a Facts,
    pub status: Status<'a>,
    pub pace: Pace,
    pub answer: Answer,
    pub memory: M,
    /// The type of the condition that says what holds the work up. Work beside a bound binding's
    /// credentials must not touch `Ready`.
    pub reports_to: &'static str,
    stored: Status<'a>,
    pub events: Vec<Event>,
    /// Others' words as the status shows them, each with what an event shows in their place.
    quotes: Vec<(String, String)>,
    /// A failure that the broker has just repeated is an event even if the status stays the same.
    has_new_answer: bool,
}

impl<'a, M> Draft<'a, M> {
    pub fn new(
        environment: Environment<'a>,
        key: &'a Key,
        object: &'a StoredObject,
        facts: &'a Facts,
        (pace, answer, memory): (Pace, Answer, M),
    ) -> Self {
        let stored: Status = object.status.view();
        Self {
            environment,
            key,
            object,
            facts,
            status: stored.clone(),
            pace,
            answer,
            memory,
            reports_to: READY,
            stored,
            events: Vec::new(),
            quotes: Vec::new(),
            has_new_answer: false,
        }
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

    /// A wait that ends once the clock has passed a Unix time.
    pub fn timer(&self, time: i64) -> Wait {
        let left = Time::at(time).0 - self.environment.now;
        Wait::Timer(Duration::try_from(left).unwrap_or_default() + Duration::from_millis(100))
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
        self.set_condition(self.reports_to, "False", reason, message);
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
        // An instance takes a generation up when an operation may start, and a bound binding once its
        // Secret is in shape. Both can be later.
        if !self.is_instance()
            && (self.key.kind.concept == Concept::Broker
                || self.is_deleting()
                || !self.status.is_bound())
        {
            self.status.observed_generation = OrEmpty(self.generation());
        }
        let message = message.into();
        let stored = self.stored.condition(r#type);
        let since =
            stored.filter(|old| old.status == status).and_then(|old| old.last_transition_time);
        let condition = Condition {
            r#type: r#type.into(),
            status: status.into(),
            last_transition_time: since.or(Some(self.now())),
            reason: reason.name().into(),
            message: shortened(&message, MAX_MESSAGE).into(),
        };
        let is_news = stored != Some(&condition) || (self.has_new_answer && reason.is_warning());
        if is_news && reason.has_event() {
            self.report(reason, message);
        }
        // `svcat` and `kubectl get` show the last condition.
        let is_shown = [READY, FAILED].contains(&r#type)
            || (r#type == ORPHAN_MITIGATION && self.is_instance());
        let conditions = &mut self.status.conditions.0;
        match conditions.iter_mut().find(|old| old.r#type == r#type) {
            Some(old) => *old = condition.into(),
            None if is_shown => conditions.push(condition.into()),
            None => conditions.insert(0, condition.into()),
        }
    }

    /// Adds an event.
    pub fn report(&mut self, reason: Reason, message: impl Into<String>) {
        if self.events.iter().all(|event| event.reason != reason) {
            let hide = |message: String, (shown, hidden): &(String, String)| {
                message.replace(shown, hidden)
            };
            let message = shortened(&self.quotes.iter().fold(message.into(), hide), MAX_MESSAGE);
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

    /// Ends with storing the status if it has changed, and else with deciding again.
    pub fn save<T>(&mut self) -> Flow<T> {
        self.save_first()?;
        end(Step::Continue)
    }

    /// Breaks off to store the status if it has changed.
    pub fn save_first(&mut self) -> Flow<()> {
        if self.status == self.stored && !self.status.lacks_stalled() {
            return Ok(());
        }
        let concept = self.key.kind.concept;
        self.status.derive(self.object.spec.view::<InstanceSpec>().selection());
        if concept != Concept::Broker && self.status.teardown() == Teardown::NotRequired {
            self.set_teardown(Teardown::NotRequired);
        }
        end(Step::WriteStatus(self.status.laid_over(&self.object.status, concept)))
    }

    /// Says why the object cannot go on, and waits until another catalog object changes.
    pub fn wait_for_change<T>(&mut self, reason: Reason, message: impl Into<String>) -> Flow<T> {
        self.set_not_ready(reason, message);
        self.save_first()?;
        end(Step::Wait(Wait::Change))
    }

    /// Says why the object cannot go on, and looks again soon, since that is not watched.
    pub fn check_later<T>(&mut self, reason: Reason, message: impl Into<String>) -> Flow<T> {
        self.set_not_ready(reason, message);
        self.pace.schedule_check(self.environment);
        self.save()
    }

    /// Breaks off until the pause after the last try is over. Only a new generation shortens it.
    pub fn keep_pace(&mut self) -> Flow<()> {
        if self.pace.generation != self.generation() {
            self.pace.generation = self.generation();
            self.pace.reset();
        }
        match self.pace.not_before.saturating_sub(self.environment.uptime) {
            Duration::ZERO => Ok(()),
            pause => end(Step::Wait(Wait::For(pause))),
        }
    }

    /// Ends with a call to the broker. The status must have been stored.
    pub fn send(&mut self, broker: &Arc<Broker>, login: Option<Login>, request: Request) -> Ending {
        self.answer.state = self.state();
        end(Step::Call { broker: broker.clone(), login, request: request.into() })
    }

    /// The broker's last answer. One that is stored already, or no longer applies, is dropped in a step
    /// of its own, since the next call may need the memory that it holds.
    pub fn take_answer(&mut self) -> Flow<Option<Arc<Outcome>>> {
        let outcome = self.answer.outcome.take();
        if outcome.is_some() && self.answer.state != self.state() {
            return end(Step::Continue);
        }
        self.has_new_answer = outcome.is_some();
        Ok(outcome)
    }

    fn state(&self) -> u64 {
        match self.key.kind.concept {
            Concept::Broker => self.generation().unsigned_abs(),
            _ => self.stored.progress(),
        }
    }
}
