//! An instance or a binding from a backup whose catalog went on running.
//!
//! Work that was under way then may have ended, been replaced or been taken back since. So it is not
//! resumed: the object comes back paused, and a person decides.

use std::mem::discriminant;

use kube::ResourceExt;
use serde_json::{Map, Value, value::RawValue};
use time::OffsetDateTime;

use super::{cache::Refs, undelete};
use crate::{
    api::{
        Concept, Condition, FAILED, InstanceSpec, Kind, OrEmpty, OtherCredentials,
        PAUSED_ANNOTATION, Parsed, READY, Reason, Status, StoredObject, Teardown, Time,
    },
    syntax::{Quoted, listed, redact::REDACTED},
};

/// Why an object cannot simply go on from where a backup has it.
#[derive(Clone, Debug, PartialEq)]
pub enum Doubt {
    /// It was deleted, and the broker had not been told.
    Deleted,
    DeletedAtBroker,
    /// A provision, an update, a bind or a clean-up was due or under way.
    Busy,
    /// The broker has the instance on this plan.
    OtherPlan {
        id: String,
        name: String,
    },
    /// The broker has other values for the parameters with these names.
    OtherParameters(Vec<String>),
    /// The broker has the binding under a later ID, and still under these older ones.
    Rotated {
        newest: String,
        older: Vec<String>,
    },
}

impl Doubt {
    /// `None` if the object was at rest, or is of another kind.
    pub fn of(kind: Kind, object: &StoredObject) -> Option<Self> {
        let status: Status = object.status.view();
        let generation = object.metadata.generation.unwrap_or_default();
        match kind.concept {
            Concept::Broker | Concept::Class | Concept::Plan => None,
            // A rotation goes by the Secret, and not by what the status remembers.
            Concept::Binding if !object.is_deleting() && status.is_bound() => None,
            _ if !object.is_deleting() => {
                (!status.is_settled(kind.concept, generation)).then_some(Self::Busy)
            }
            _ if undelete::may_have_reached_broker(object) => Some(Self::DeletedAtBroker),
            _ => Some(Self::Deleted),
        }
    }

    /// `present` are the parameters that the broker says the instance has.
    pub fn of_parameters(instance: &StoredObject, present: &RawValue) -> Option<Self> {
        let status: Status = instance.status.view();
        let parse = |json: &RawValue| serde_json::from_str::<Map<_, _>>(json.get()).ok();
        let (saved, present) =
            (parse(status.external_properties.parameters.get()?)?, parse(present)?);
        let names = Vec::from_iter(contradicted(&saved, &present).cloned());
        (!names.is_empty()).then_some(Self::OtherParameters(names))
    }

    /// The reason for the pause, in words that follow "restored from a backup in which".
    pub fn explain(&self) -> String {
        match self {
            Self::Deleted => "it was deleted, and its broker had not been told".into(),
            Self::DeletedAtBroker => "its broker may have been told to delete it".into(),
            Self::Busy => "work on it was pending".into(),
            Self::Rotated { .. } => "it has credentials that have been rotated since".into(),
            Self::OtherParameters(names) => {
                let names = listed(names.iter().map(String::as_str), 10);
                format!("it has other values than its broker names for the parameters {names}")
            }
            Self::OtherPlan { name, .. } => {
                format!("it has another plan than its broker names, which is {}", Quoted(name))
            }
        }
    }

    /// The object paused, with no deletion and no operation, so that its spec can be corrected.
    pub fn pause(&self, concept: Concept, object: StoredObject) -> StoredObject {
        let mut object = undelete::before_deletion(concept, object);
        let why = format!("restored from a backup in which {}", self.explain());
        object.annotations_mut().entry(PAUSED_ANNOTATION.into()).or_insert(why.clone());
        if let Self::Rotated { newest, older } = self {
            object.spec.set("externalID", newest);
            object.status = object.status.edited(|status: &mut Status| {
                (status.credentials, status.successor) = Default::default();
                let confirmed =
                    |id| OtherCredentials { confirmed: OrEmpty(true), ..OtherCredentials::new(id) };
                status.retire(older.iter().map(confirmed), newest);
            });
        }
        let generation = object.metadata.generation.unwrap_or_default();
        let mut status: Status = object.status.view();
        if *self == Self::Deleted && status.is_settled(concept, generation) {
            return at_rest(concept, object);
        }
        let refs = Refs::of(&object);
        // The create may have been sent since.
        status.set_teardown(concept, Teardown::Required);
        if concept == Concept::Instance {
            status.external_properties.doubt_parameters();
        }
        if let (Self::OtherPlan { id, name }, Some(refs)) = (self, refs) {
            let mut properties = status.external_properties.get().cloned().unwrap_or_default();
            properties.set_plan(refs.class.kind.scope, name, id);
            status.external_properties = properties.into();
            status.maintenance_version = "".into();
        }
        status.doubt_operation();
        status.clear_operation();
        status.reconciled_generation = OrEmpty((*status.reconciled_generation).min(generation - 1));
        if concept == Concept::Instance {
            status.observed_generation = OrEmpty(generation);
        }
        let paused = Condition {
            r#type: READY.into(),
            status: "False".into(),
            last_transition_time: status.ready_changed().or_else(|| created(&object)),
            reason: Reason::Paused.name().into(),
            message: why.into(),
        };
        status.remove_condition(FAILED);
        status.remove_condition(READY);
        status.conditions.0.push(paused.into());
        status.derive(object.spec.view::<InstanceSpec>().selection());
        object.status = status.laid_over(&object.status, concept);
        object
    }
}

/// An object that was at rest. An instance that had failed may have been provisioned since, unless the
/// broker had said with a 409 that its ID is another service's.
pub fn at_rest(concept: Concept, mut object: StoredObject) -> StoredObject {
    let status: Status = object.status.view();
    let failure = status.condition(FAILED).map_or("", |failed| &failed.message);
    // In our words, and in the Go controller's.
    let is_anothers = ["answered 409", "Status: 409"].iter().any(|words| failure.contains(words));
    if concept == Concept::Instance && !status.teardown().may_exist() && !is_anothers {
        object.status = object
            .status
            .edited(|status: &mut Status| status.set_teardown(concept, Teardown::Required));
    }
    object
}

/// The keys for which the broker has another value. Brokers add defaults, leave secrets out and convert
/// types, so only what both have, with the same type, is compared.
fn contradicted<'s>(
    saved: &'s Map<String, Value>,
    present: &Map<String, Value>,
) -> impl Iterator<Item = &'s String> {
    let differs = |&(key, saved): &(&String, &Value)| match (saved, present.get(key)) {
        (Value::Object(saved), Some(Value::Object(present))) => {
            contradicted(saved, present).next().is_some()
        }
        (Value::Number(saved), Some(Value::Number(present))) => saved.as_f64() != present.as_f64(),
        (saved, Some(present)) => {
            saved != REDACTED && discriminant(saved) == discriminant(present) && saved != present
        }
        (_, None) => false,
    };
    saved.iter().filter(differs).map(|(key, _)| key)
}

fn created(object: &StoredObject) -> Option<Time> {
    OffsetDateTime::from_unix_timestamp(object.created()?).ok().map(Parsed)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_value_that_the_broker_contradicts_raises_a_doubt() {
        let saved = json!({"size": 1, "password": REDACTED, "backup": {"hour": 3}, "zones": ["a"]});
        let instance = json!({"status": {"externalProperties": {"parameters": saved}}});
        let instance = serde_json::from_str(&instance.to_string()).unwrap();
        let doubt = |present: Value| {
            Doubt::of_parameters(&instance, &serde_json::value::to_raw_value(&present).unwrap())
        };
        for same in [
            json!(null),
            json!({}),
            json!({"size": 1.0, "password": "hush", "backup": {"hour": 3, "keep": 7}, "more": 1}),
            json!({"size": "1"}),
        ] {
            assert_eq!(doubt(same), None);
        }
        let names = ["backup", "size", "zones"].map(String::from).to_vec();
        let other = json!({"size": 9, "backup": {"hour": 4}, "zones": ["a", "b"]});
        assert_eq!(doubt(other), Some(Doubt::OtherParameters(names)));
    }

    #[test]
    fn a_failed_instance_may_exist_by_now_unless_its_id_was_taken() {
        for (message, may_exist) in [("the broker answered 400", true), ("Status: 409", false)] {
            let failed = json!({"type": FAILED, "status": "True", "message": message});
            let status = json!({"deprovisionStatus": "NotRequired", "conditions": [failed]});
            let object = serde_json::from_str(&json!({"status": status}).to_string()).unwrap();
            let restored = at_rest(Concept::Instance, object);
            assert_eq!(restored.status.view::<Status>().teardown().may_exist(), may_exist);
        }
    }
}
