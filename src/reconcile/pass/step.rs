//! What a decision can ask for, and what comes of it.

use std::{collections::BTreeMap, convert::Infallible, ops::Range, sync::Arc, time::Duration};

use super::{Fact, Need};
use crate::{
    api::{Fields, Key, Reason, StoredObject},
    osb::{Login, Outcome, Request},
    reconcile::cache::{Broker, Secret, SecretName},
};

/// One thing to do. Every write of the object carries its `resourceVersion`.
pub enum Step {
    /// Learn something, and decide again.
    Read(Need),
    /// Only the memory has changed. Decide again.
    Continue,
    WriteStatus(Fields),
    /// One at a time in a namespace, so that the webhook counts every earlier one against a quota.
    WriteSpec(Fields),
    /// Ask admission whether the policies let the broker be called for this instance.
    AskPolicies,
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
    ChangeOfferings(Vec<Change>),
    /// End the pass.
    Wait(Wait),
}

impl Step {
    /// Whether it would take effect even if the object has changed since it was read.
    pub fn relies_on_object(&self) -> bool {
        use Step::*;
        match self {
            HandOver(..)
            | Call { .. }
            | ChangeSecret(..)
            | DeleteBindings(_)
            | ChangeOfferings(_) => true,
            Read(_) | Continue | Wait(_) => false,
            WriteStatus(_) | WriteSpec(_) | AskPolicies | AddFinalizer | RemoveFinalizer
            | Delete => false,
        }
    }
}

/// A write to a binding's Secret.
pub enum SecretChange {
    /// Create it, with the binding as its owner.
    Create { r#type: String, content: Box<SecretContent> },
    /// Change it, if it still has this UID and is the binding's.
    Update { uid: String, content: Box<SecretContent> },
    /// Make the binding its owner, if it still has this resource version.
    TakeBack { version: String },
    /// Delete it, if it still has this UID and this resource version.
    Delete { uid: String, version: String },
}

impl SecretChange {
    pub fn writes_data(&self) -> bool {
        matches!(self, Self::Create { content, .. } | Self::Update { content, .. } if content.data.is_some())
    }
}

/// Labels or annotations to set or, with `None`, to remove. All others stay.
pub type KeyChanges = BTreeMap<String, Option<String>>;

/// What to put into a Secret.
#[derive(Clone, Default)]
pub struct SecretContent {
    /// `None` leaves the data alone.
    pub data: Option<BTreeMap<String, Vec<u8>>>,
    pub labels: KeyChanges,
    pub annotations: KeyChanges,
}

impl SecretContent {
    /// Makes the changes to a Secret's labels and annotations.
    pub fn change_keys(
        &self,
        labels: &mut BTreeMap<String, String>,
        annotations: &mut BTreeMap<String, String>,
    ) {
        for (changes, keys) in [(&self.labels, labels), (&self.annotations, annotations)] {
            for (key, value) in changes {
                match value {
                    Some(value) => keys.insert(key.clone(), value.clone()),
                    None => keys.remove(key),
                };
            }
        }
    }
}

/// One change to a class or plan.
pub struct Change {
    pub key: Key,
    pub action: Action,
    /// The name of a plan's class. If that cannot be written, the plan is left alone.
    pub class: Option<String>,
}

pub enum Action {
    /// Create it from this entry, or bring it up to date.
    Write {
        entry: Entry,
        class: Option<ClassOfPlan>,
        exists: bool,
    },
    MarkRemoved,
    Delete,
}

/// A service or a plan, as a place in its catalog. A copy of each would double a large catalog's memory.
pub struct Entry {
    answer: Arc<Outcome>,
    place: Range<usize>,
}

impl Entry {
    /// `json` is a part of the answer's catalog.
    pub fn new(answer: &Arc<Outcome>, json: &str) -> Self {
        let start = json.as_ptr().addr() - answer.catalog.text.as_ptr().addr();
        Self { answer: answer.clone(), place: start..start + json.len() }
    }

    pub fn json(&self) -> &str {
        &self.answer.catalog.text[self.place.clone()]
    }
}

#[derive(Clone)]
pub struct ClassOfPlan {
    pub name: String,
    /// For listings.
    pub external_name: String,
}

impl Change {
    pub fn new(key: &Key, action: Action) -> Self {
        Self { key: key.clone(), action, class: None }
    }
}

/// When to look at the object again, if it does not change before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    /// Never: it is at rest, or gone.
    Rest,
    /// When another catalog object changes.
    Change,
    For(Duration),
    /// Nothing is wrong, and nothing is due before then.
    Timer(Duration),
}

impl Wait {
    /// The wait that ends in time for both.
    pub fn sooner(self, other: Self) -> Self {
        /// A wait for a change ends with the next resync, long before such a timer.
        const FAR: Duration = Duration::from_secs(3600);
        use Wait::*;
        match (self, other) {
            (Rest, wait) | (wait, Rest) => wait,
            (Change, Change) => Change,
            (Change, Timer(pause)) | (Timer(pause), Change) if pause > FAR => Change,
            (Change, For(pause) | Timer(pause)) | (For(pause) | Timer(pause), Change) => For(pause),
            (Timer(one), Timer(other)) => Timer(one.min(other)),
            (For(one) | Timer(one), For(other) | Timer(other)) => For(one.min(other)),
        }
    }
}

/// The result of a step.
pub enum Done {
    Nothing,
    Read(Box<Fact>),
    /// The object after a write.
    Stored(Box<StoredObject>),
    HandedOver,
    Deleted,
    /// The policies let the broker be called.
    Allowed,
    /// Admission has denied a write of the spec, or a call, in these words.
    Denied(String),
    Answered(Box<Outcome>),
    /// The Secret as it now is. The error is a message.
    SecretChanged(Result<Option<Box<Secret>>, String>),
    /// A message for each change that could not be made.
    OfferingsChanged(Vec<String>),
}

/// A Kubernetes event about the object.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub reason: Reason,
    pub message: String,
}

/// A value, or the step that ends the decision before there is one. `?` passes such a step up.
pub type Flow<T> = Result<T, Step>;

/// The result of code that always ends the decision.
pub type Ending = Flow<Infallible>;

/// Ends the decision with this step.
pub fn end<T>(step: Step) -> Flow<T> {
    Err(step)
}

/// Ends the decision from code that could also have gone on.
pub fn break_off<T>(Err(step): Ending) -> Flow<T> {
    Err(step)
}
