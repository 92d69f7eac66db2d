//! A broker's, an instance's or a binding's status in one word, for metrics and for `status`.

use serde::{Deserialize, Serialize};

use crate::api::{
    Concept, Condition, EXPIRING, FAILED, ORPHAN_MITIGATION, PARAMETERS_CHANGED, READY, ROTATED,
    Reason, SECRET_UP_TO_DATE, Status, StoredObject, Teardown, Time,
};

/// Where an object stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
pub enum State {
    Ready,
    /// The broker is being called or polled, or the controller has yet to take the object up.
    InProgress,
    /// It lacks something, such as its class or a Secret.
    Waiting,
    Failed,
    Deleting,
}

impl State {
    pub const ALL: [Self; 5] =
        [Self::Ready, Self::InProgress, Self::Waiting, Self::Failed, Self::Deleting];
}

/// A state, and since when the object has been in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Health {
    pub state: State,
    /// A Unix time. It is not kept for an object that is ready.
    pub since: Option<i64>,
}

impl Health {
    pub fn of(concept: Concept, object: &StoredObject) -> Self {
        Self::with_status(concept, object, &object.status.view())
    }

    pub fn with_status(concept: Concept, object: &StoredObject, status: &Status<'_>) -> Self {
        let seconds = |time: Option<Time>| time.map(|time| time.0.unix_timestamp());
        let changed = |r#type| seconds(status.condition(r#type)?.last_transition_time);
        let generation = object.metadata.generation.unwrap_or_default();
        let is_settled = concept == Concept::Broker || status.is_settled(concept, generation);
        let (state, since) = if let Some(deleted) = &object.metadata.deletion_timestamp {
            (State::Deleting, Some(deleted.0.as_second()))
        } else if status.has_reason(Reason::Paused) {
            (State::Waiting, changed(READY))
        } else if status.operation().is_some() {
            (State::InProgress, seconds(status.operation_start_time))
        } else if is_settled && status.is_true(FAILED) {
            (State::Failed, changed(FAILED))
        } else if status.has_reason(Reason::CredentialsExpired) {
            (State::Failed, changed(READY))
        } else if is_settled && status.is_true(READY) {
            return Self { state: State::Ready, since: None };
        } else if status.condition(READY).is_none()
            || status.is_true(READY)
            || status.is_true(FAILED)
        {
            (State::InProgress, None)
        } else {
            (State::Waiting, changed(READY))
        };
        Self { state, since: since.or_else(|| last_write(object)) }
    }

    /// For how many seconds it has been in this state.
    pub fn age(self, now: i64) -> Option<i64> {
        self.since.map(|since| (now - since).max(0))
    }
}

/// What is amiss with an instance or a binding that may well be ready. The worst comes first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr, strum::VariantArray,
)]
pub enum Concern {
    Expired,
    RotationFailing,
    Expiring,
    SecretOutdated,
    ParametersChanged,
}

impl Concern {
    /// The worst concern, and the type of the condition that explains it.
    pub fn of(object: &StoredObject, status: &Status<'_>) -> Option<(Self, &'static str)> {
        let is_failing =
            status.is_false(ROTATED) && status.reason_of(ROTATED).is_none_or(Reason::is_warning);
        let all = [
            (Self::Expired, READY, status.has_reason(Reason::CredentialsExpired)),
            (Self::RotationFailing, ROTATED, is_failing),
            (Self::Expiring, EXPIRING, status.is_true(EXPIRING)),
            (Self::SecretOutdated, SECRET_UP_TO_DATE, status.is_false(SECRET_UP_TO_DATE)),
            (Self::ParametersChanged, PARAMETERS_CHANGED, status.is_true(PARAMETERS_CHANGED)),
        ];
        let (concern, r#type, _) = all.into_iter().find(|(.., holds)| *holds)?;
        (!object.is_deleting()).then_some((concern, r#type))
    }
}

/// Why an instance is not known to have its plan's maintenance version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
pub enum Lag {
    Behind,
    /// It was provisioned before versions were recorded, or before its plan had one.
    Unknown,
}

impl Lag {
    /// Either version may be empty.
    pub fn of(instance_version: &str, plan_version: &str) -> Option<Self> {
        let lag = if instance_version.is_empty() { Self::Unknown } else { Self::Behind };
        (!plan_version.is_empty() && instance_version != plan_version).then_some(lag)
    }
}

/// The condition that says most about an object's state.
pub fn main_condition(object: &StoredObject) -> Option<Condition<'_>> {
    let status: Status = object.status.view();
    let bad = [FAILED, ORPHAN_MITIGATION].into_iter().find(|r#type| status.is_true(r#type));
    match status.condition(
        bad.filter(|_| !object.is_deleting() && !status.has_reason(Reason::Paused))
            .unwrap_or(READY),
    ) {
        // The controller has not seen the deletion, so this is about what went before.
        Some(condition) if object.is_deleting() && condition.status == "True" => None,
        condition => condition.cloned(),
    }
}

/// Whether the Go controller has given up deleting it at the broker.
pub fn is_given_up(object: &StoredObject) -> bool {
    object.status.view::<Status>().teardown() == Teardown::Failed
}

/// Kubernetes does not record when a spec changed. The last write by anyone comes nearest.
fn last_write(object: &StoredObject) -> Option<i64> {
    #[derive(Deserialize)]
    struct Write {
        time: Time,
    }
    let managers =
        object.managed_fields.iter().filter_map(|json| serde_json::from_str(json.get()).ok());
    let writes = managers.map(|Write { time }| time.0.unix_timestamp());
    writes.chain(object.created()).max()
}
