//! Whether an object has got to where a command waits for it.

use kube::ResourceExt;

use crate::{
    api::{Concept, FAILED, READY, ROTATED, Reason, STALLED, Status, StoredObject},
    reconcile::cache::health::Concern,
    syntax::Quoted,
};

/// What is waited for.
#[derive(Clone)]
pub enum Goal {
    Ready,
    /// Ready, and with no [`trouble`].
    Well,
    /// The rotation that this value of `rotateRequests` asks for.
    Rotated(i64),
    /// This maintenance version.
    Upgraded(String),
    /// The end of the object with this UID.
    Gone(String),
}

/// The last two have a message.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Done,
    Pending(String),
    Failed(String),
}

const NOT_SEEN: &str = "waiting for the controller";

pub fn of(concept: Concept, object: Option<&StoredObject>, goal: &Goal) -> Verdict {
    let Some(object) = object else {
        return if let Goal::Gone(_) = goal {
            Verdict::Done
        } else {
            Verdict::Failed("it does not exist".into())
        };
    };
    let status: Status = object.status.view();
    let generation = object.metadata.generation.unwrap_or_default();
    let words =
        |r#type| status.condition(r#type).map_or(NOT_SEEN.into(), |one| one.message.to_string());
    // The Go controller writes no observedGeneration on brokers and bindings.
    let is_seen = match *status.observed_generation {
        0 => {
            concept != Concept::Instance
                && (*status.reconciled_generation >= generation || !status.is_true(READY))
        }
        observed => observed >= generation,
    };
    let failure = [FAILED, STALLED].into_iter().find(|r#type| status.is_true(r#type));
    match goal {
        Goal::Gone(uid) if object.uid().as_ref() != Some(uid) => Verdict::Done,
        Goal::Gone(_) if !object.is_deleting() => {
            Verdict::Pending("it has not been deleted".into())
        }
        _ if !is_seen => Verdict::Pending(NOT_SEEN.into()),
        Goal::Gone(_)
            if status.reason_of(FAILED) == Some(Reason::ErrorReconciliationRetryTimeout)
                && status.operation().is_some() =>
        {
            Verdict::Failed(words(READY))
        }
        Goal::Gone(_) => Verdict::Pending(words(READY)),
        _ if object.is_deleting() => Verdict::Failed("it is being deleted".into()),
        Goal::Rotated(requests) if status.is_bound() => {
            rotation(object, &status, *requests, words(ROTATED))
        }
        _ if let Some(r#type) = failure => Verdict::Failed(words(r#type)),
        // The controller goes on trying, but no further instance should meet the same fault.
        Goal::Upgraded(_) if status.is_retrying() => Verdict::Failed(words(READY)),
        _ if !status.is_true(READY) => Verdict::Pending(words(READY)),
        Goal::Upgraded(version) if status.maintenance_version != &**version => {
            Verdict::Failed(format!("{} is no longer the plan's version", Quoted(version)))
        }
        Goal::Well if let Some(r#type) = trouble(object, &status) => match status.reason_of(r#type)
        {
            Some(
                Reason::BrokerCannotRotate | Reason::OldCredentialsKept | Reason::AwaitingRotation,
            ) => Verdict::Failed(words(r#type)),
            _ => Verdict::Pending(words(r#type)),
        },
        _ => Verdict::Done,
    }
}

/// The type of a condition that tells of work which has not succeeded, although the object is ready.
pub fn trouble(object: &StoredObject, status: &Status<'_>) -> Option<&'static str> {
    let (concern, r#type) = Concern::of(object, status)?;
    [Concern::RotationFailing, Concern::SecretOutdated].contains(&concern).then_some(r#type)
}

fn rotation(binding: &StoredObject, status: &Status<'_>, requests: i64, words: String) -> Verdict {
    use Reason::*;
    let is_taken_up = *status.reconciled_rotate_requests >= requests;
    match status.reason_of(ROTATED) {
        Some(CredentialsRotated) if !is_taken_up => Verdict::Pending(NOT_SEEN.into()),
        _ if !is_taken_up => Verdict::Pending(words),
        Some(RotationFailed | BrokerCannotRotate | ErrorInjectingBindResult) => {
            Verdict::Failed(words)
        }
        _ if status.successor.is_set()
            || status.credentials.external_id != binding.external_id() =>
        {
            Verdict::Pending(words)
        }
        _ => Verdict::Done,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Verdict::*, *};

    #[test]
    fn only_the_present_generation_is_done_or_failed() {
        let condition =
            |r#type, status| json!({"type": r#type, "status": status, "message": r#type});
        let ready = json!([condition(READY, "True")]);
        let failed = json!([condition(READY, "False"), condition(FAILED, "True")]);
        for (observed, reconciled, conditions, wanted) in [
            (2, 2, &ready, Done),
            (1, 1, &ready, Pending(NOT_SEEN.into())),
            (0, 2, &ready, Done),
            (0, 1, &ready, Pending(NOT_SEEN.into())),
            (2, 1, &failed, Failed(FAILED.into())),
            (1, 1, &failed, Pending(NOT_SEEN.into())),
            (0, 0, &json!([]), Pending(NOT_SEEN.into())),
        ] {
            let status = json!({"observedGeneration": observed, "reconciledGeneration": reconciled, "conditions": conditions});
            let object = serde_json::from_str(
                &json!({"metadata": {"generation": 2}, "status": status}).to_string(),
            )
            .unwrap();
            assert_eq!(of(Concept::Binding, Some(&object), &Goal::Ready), wanted, "{status}");
        }
    }
}
