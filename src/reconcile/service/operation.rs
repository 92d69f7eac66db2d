//! Starting and ending an operation, and calling the broker for it.

use super::{
    Draft,
    memory::{Attempt, Purpose},
    pause, route,
    subject::Subject,
};
use crate::{
    api::{Object, Operation, OrEmpty, Properties, Reason, Teardown},
    osb::{Login, Request},
    reconcile::pass::{Ending, Flow},
};

/// The end of the message of a provision or bind that has failed, and is not cleaned up.
pub const MAY_EXIST: &str = "; deleting this object removes whatever the broker holds for it";

impl<'a> Draft<'a> {
    /// The operation that the broker is asked for. In a mitigation it is not the stored one.
    pub fn operation_at_broker(&self) -> Option<Operation> {
        if self.status.is_mitigating() {
            Some(self.pick(Operation::Deprovision, Operation::Unbind))
        } else {
            self.status.operation()
        }
    }

    /// The ID of the instance, or of the credentials in the binding's Secret.
    pub fn current_id(&self) -> String {
        self.status.current_id(&self.object.external_id()).into()
    }

    /// Records an operation, unless it is recorded already with the same properties.
    pub fn start(&mut self, operation: Operation, properties: Object<Properties<'a>>) {
        if self.status.operation() != Some(operation)
            || self.status.in_progress_properties != properties
            || self.status.is_mitigating()
        {
            self.end_operation();
            self.memory.has_had_no_effect = true;
            let first_start = self.pace.first_start.take().filter(|_| operation.creates());
            self.status.current_operation = operation.name().into();
            self.status.operation_start_time = first_start.or(Some(self.now()));
            self.status.in_progress_properties = properties;
            let message = format!("the {} request is being sent to the broker", operation.word());
            self.set_not_ready(operation.reasons().started, message);
        }
        // From the moment that a call may be sent, a deletion has to reach the broker.
        if operation.creates() && self.status.teardown() != Teardown::Required {
            self.memory.has_raised_teardown = !self.status.teardown().may_exist();
            self.set_teardown(Teardown::Required);
        }
    }

    /// Ends with a call about the subject.
    pub fn call(&mut self, purpose: Purpose, subject: &Subject<'_>, request: Request) -> Ending {
        let login = self.prepare_call(purpose, subject)?;
        self.send(&subject.route.broker, login, request)
    }

    /// Breaks off until nothing is paused, and the status says what is asked for. Returns the login.
    pub fn prepare_call(&mut self, purpose: Purpose, subject: &Subject<'_>) -> Flow<Option<Login>> {
        let login = route::login(self, &subject.route.broker)?;
        pause::check(self, Some(&subject.route.broker))?;
        self.save_first()?;
        let is_first = std::mem::take(&mut self.memory.has_raised_teardown);
        let follows_no_effect = std::mem::take(&mut self.memory.has_had_no_effect);
        let creates = purpose != Purpose::EarlyDeletion
            && self.operation_at_broker().is_some_and(Operation::creates);
        self.memory.attempt = Some(Attempt { purpose, is_first, follows_no_effect, creates });
        Ok(login)
    }

    /// Clears the operation, and any mitigation of it. If it may have had an effect, its plan is in doubt.
    pub fn end_operation(&mut self) {
        if !std::mem::take(&mut self.memory.has_had_no_effect) {
            self.status.doubt_operation();
        }
        self.stop_polling();
        self.memory.conflicts = Default::default();
        self.status.clear_operation();
    }

    pub fn stop_polling(&mut self) {
        self.status.async_op_in_progress = OrEmpty(false);
        self.status.last_operation = None;
        self.memory.polls = Default::default();
        self.memory.is_bound = false;
    }

    /// Ends the operation for good. Only a new generation of an instance starts another.
    pub fn end_in_failure(&mut self, reason: Reason, message: &str) {
        let is_create = self.status.operation().is_some_and(Operation::creates);
        let hint = if is_create && self.status.teardown().may_exist() { MAY_EXIST } else { "" };
        self.set_failed(reason, [message, hint].concat());
        self.end_operation();
        self.reconcile_binding();
    }

    /// Marks a binding's generation as finished, with its requests. A deleted one's stays open, since admission lets
    /// no unbind start on a finished generation.
    pub fn reconcile_binding(&mut self) {
        if !self.is_instance() && !self.is_deleting() {
            self.status.reconciled_generation = OrEmpty(self.generation());
            self.status.reconciled_rotate_requests =
                self.object.spec.get("rotateRequests").unwrap_or_default();
        }
    }
}
