//! How the status records an operation.

use super::draft::Draft;
use crate::api::{
    Operation, Properties, Reason,
    status::Teardown,
    wire::{Object, OrEmpty},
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

    /// Records an operation, unless it is recorded already with the same properties.
    pub fn start(&mut self, operation: Operation, properties: Object<Properties<'a>>) {
        if self.status.operation() != Some(operation)
            || self.status.in_progress_properties != properties
            || self.status.is_mitigating()
        {
            self.end();
            let first_start = self.memory.first_start.take().filter(|_| operation.creates());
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

    /// Clears the operation, and any mitigation of it.
    pub fn end(&mut self) {
        self.stop_polling();
        self.status.clear_operation();
    }

    pub fn stop_polling(&mut self) {
        self.status.async_op_in_progress = OrEmpty(false);
        self.status.last_operation = None;
        self.memory.polls_refused_since = None;
        self.memory.is_bound = false;
    }

    /// Ends the operation for good. Only a new generation of an instance starts another.
    pub fn end_in_failure(&mut self, reason: Reason, message: &str) {
        let is_create = self.status.operation().is_some_and(Operation::creates);
        let hint = if is_create && self.status.teardown().may_exist() { MAY_EXIST } else { "" };
        self.set_failed(reason, [message, hint].concat());
        self.end();
        self.reconcile_binding();
    }

    /// A binding has one generation to work on, whether it succeeds or fails. Its deletion is
    /// another, which must stay open for the unbind.
    pub fn reconcile_binding(&mut self) {
        if !self.is_instance() && !self.is_deleting() {
            self.status.reconciled_generation = OrEmpty(self.generation());
        }
    }
}
