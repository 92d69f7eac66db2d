//! What a decision can ask for, and what comes of it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{Fact, Memory, Need, SecretName, catalog, records::Broker};
use crate::{
    api::{Fields, Key, Reason, StoredObject},
    osb::{Login, Outcome, Request},
};

/// A step, and what holds once it has been carried out.
pub struct Decision {
    pub step: Step,
    pub(super) events: Vec<Event>,
    pub(super) memory: Memory,
}

/// One thing to do. Every write of the object carries its `resourceVersion`.
pub enum Step {
    /// Learn something, and decide again.
    Read(Need),
    /// Only the memory has changed. Decide again.
    Continue,
    WriteStatus(Fields),
    /// One at a time in a namespace, so that the webhook counts every earlier one against a quota.
    WriteSpec(Fields),
    AddFinalizer,
    RemoveFinalizer,
    /// Write the status of another object, which inherits this one's service.
    HandOver(Key, Box<StoredObject>),
    /// Delete the object itself.
    Delete,
    Call {
        broker: Arc<Broker>,
        login: Option<Login>,
        request: Box<Request>,
    },
    ChangeSecret(SecretName, SecretChange),
    /// Delete these bindings. Each comes with its UID.
    DeleteBindings(Vec<(Key, String)>),
    /// Change a broker's classes and plans, in this order.
    ChangeEntries(Vec<catalog::Change>),
    /// End the pass.
    Wait(Wait),
}

/// A write to a binding's Secret. One that leaves a Secret also marks it with the binding's ID.
pub enum SecretChange {
    /// Create it, with the binding as its owner.
    Create(BTreeMap<String, Vec<u8>>),
    /// Replace its data, if it still has this UID.
    Replace { uid: String, data: BTreeMap<String, Vec<u8>> },
    /// Make the binding its owner, if it still has this resource version.
    TakeBack { version: String },
    /// Delete it, if it still has this UID.
    Delete { uid: String },
}

/// When to look at the object again, if it does not change before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    /// Never: it is at rest, or gone.
    Rest,
    /// When another catalog object changes.
    Change,
    For(Duration),
}

/// The result of a step.
pub enum Done {
    Nothing,
    Read(Fact),
    /// The object after a write.
    Stored(Box<StoredObject>),
    HandedOver,
    /// Admission has denied a write of the spec, in these words.
    Denied(String),
    Answered(Box<Outcome>),
    /// The error is a message.
    SecretChanged(Result<(), String>),
    /// A message for each change that could not be made.
    EntriesChanged(Vec<String>),
}

/// A Kubernetes event about the object.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub reason: Reason,
    pub message: String,
}

/// A value, or the step that has to come first. So `?` breaks a decision off to read something, or
/// to report what it waits for.
pub(super) type Flow<T> = Result<T, Step>;
