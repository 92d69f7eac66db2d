//! The status of a broker, an instance or a binding, as one type, so that what they share is
//! written once. A field that a kind does not have stays absent.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Reason, operation::Operation};
use crate::{
    api::{
        Concept, Fields,
        instance::Properties,
        shared::Condition,
        wire::{Flag, Int, List, Object, OrEmpty, RawJson, Text, Time, is_absent},
    },
    syntax::digest,
};

pub const READY: &str = "Ready";
pub const FAILED: &str = "Failed";
pub const ORPHAN_MITIGATION: &str = "OrphanMitigation";

/// The fields are described in [`crate::api`].
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status<'a> {
    #[serde(borrow)]
    pub conditions: List<Condition<'a>>,
    pub last_condition_state: Text<'a>,
    pub reconciled_generation: Int,
    pub operation_start_time: Option<Time>,
    pub last_catalog_retrieval_time: Option<Time>,

    pub current_operation: Text<'a>,
    pub async_op_in_progress: Flag,
    pub orphan_mitigation_in_progress: Flag,
    pub last_operation: Option<Text<'a>>,
    pub in_progress_properties: Object<Properties<'a>>,
    pub external_properties: Object<Properties<'a>>,
    pub unbind_status: Text<'a>,

    pub deprovision_status: Text<'a>,
    pub provision_status: Text<'a>,
    pub observed_generation: Int,
    #[serde(rename = "dashboardURL")]
    pub dashboard_url: Option<Text<'a>>,
    pub default_provision_parameters: RawJson<'a>,
    pub user_specified_class_name: Text<'a>,
    pub user_specified_plan_name: Text<'a>,
}

/// Whether deleting an instance or a binding must reach the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Teardown {
    NotRequired,
    Required,
    Succeeded,
    /// The Go controller gave up. We never write this.
    Failed,
}

impl Teardown {
    /// Whether the broker may hold the instance or binding.
    pub fn may_exist(self) -> bool {
        matches!(self, Self::Required | Self::Failed)
    }
}

impl<'a> Status<'a> {
    pub fn condition(&self, r#type: &str) -> Option<&Condition<'a>> {
        self.conditions.iter().find(|condition| condition.r#type == r#type)
    }

    pub fn is_true(&self, r#type: &str) -> bool {
        self.condition(r#type).is_some_and(|condition| condition.status == "True")
    }

    /// Whether `Ready` has this reason.
    pub fn has_reason(&self, reason: Reason) -> bool {
        self.condition(READY).is_some_and(|ready| *ready.reason == reason.name())
    }

    pub fn remove_condition(&mut self, r#type: &str) {
        self.conditions.0.retain(|condition| condition.r#type != r#type);
    }

    pub fn operation(&self) -> Option<Operation> {
        Operation::named(&self.current_operation)
    }

    pub fn is_polling(&self) -> bool {
        *self.async_op_in_progress
    }

    pub fn is_mitigating(&self) -> bool {
        *self.orphan_mitigation_in_progress
    }

    pub fn is_provisioned(&self) -> bool {
        self.provision_status == "Provisioned"
    }

    /// Whether the broker has said that it made the instance or binding.
    pub fn is_confirmed(&self) -> bool {
        self.is_provisioned() || self.external_properties.is_set()
    }

    /// When `Ready` last changed its status.
    pub fn ready_changed(&self) -> Option<Time> {
        self.condition(READY)?.last_transition_time
    }

    pub fn set_teardown(&mut self, concept: Concept, teardown: Teardown) {
        let value = format!("{teardown:?}").into();
        if concept == Concept::Instance {
            self.deprovision_status = value;
        } else {
            self.unbind_status = value;
        }
    }

    /// Clears the operation, and any mitigation of it.
    pub fn clear_operation(&mut self) {
        self.async_op_in_progress = OrEmpty(false);
        self.last_operation = None;
        self.orphan_mitigation_in_progress = OrEmpty(false);
        self.remove_condition(ORPHAN_MITIGATION);
        self.current_operation = "".into();
        self.operation_start_time = None;
        self.in_progress_properties = Object::default();
    }

    /// The value of `deprovisionStatus` or `unbindStatus`. An unknown one counts as `Required`.
    pub fn teardown(&self) -> Teardown {
        match [&*self.deprovision_status, &*self.unbind_status].concat().as_str() {
            "" | "NotRequired" => Teardown::NotRequired,
            "Succeeded" => Teardown::Succeeded,
            "Failed" => Teardown::Failed,
            _ => Teardown::Required,
        }
    }

    /// Whether the controller has finished with this generation of an instance or a binding.
    pub fn is_settled(&self, concept: Concept, generation: i64) -> bool {
        let is_reconciled = *self.reconciled_generation >= generation;
        if self.is_polling() || self.is_mitigating() {
            false
        } else if concept == Concept::Binding {
            is_reconciled || self.is_true(FAILED)
        } else {
            // Admission lets no operation start on a generation that is reconciled.
            *self.observed_generation >= generation
                && (is_reconciled || self.is_true(READY) || self.is_true(FAILED))
        }
    }

    /// Whether the broker works on it in the background, as far as the last poll could tell.
    pub fn is_broker_busy(&self) -> bool {
        self.is_polling() && !self.has_reason(Reason::ErrorPollingLastOperation)
    }

    /// Whether an instance can take a new binding, unless it is being deleted.
    pub fn is_usable(&self) -> bool {
        self.is_provisioned()
            && self.current_operation.is_empty()
            && !self.has_reason(Reason::InstanceUnusable)
    }

    /// A hash of where the operation stands.
    pub fn progress(&self) -> u64 {
        digest((&self.current_operation, self.is_polling(), self.is_mitigating()))
    }

    /// The stored status with our changes. Unknown fields stay, and those that Go always writes are
    /// there even when empty, since the fork's CRDs require them.
    pub fn laid_over(&self, stored: &'a Fields, concept: Concept) -> Fields {
        let mut fields = stored.edited(|status: &mut Self| status.clone_from(self));
        let mut empty =
            json!({"conditions": [], "reconciledGeneration": 0, "lastConditionState": ""});
        if concept != Concept::Broker {
            empty["asyncOpInProgress"] = false.into();
            empty["orphanMitigationInProgress"] = false.into();
        }
        if concept == Concept::Instance {
            empty["observedGeneration"] = 0.into();
            for name in ["provisionStatus", "userSpecifiedClassName", "userSpecifiedPlanName"] {
                empty[name] = "".into();
            }
            let plan =
                json!({"clusterServicePlanExternalName": "", "clusterServicePlanExternalID": ""});
            for name in ["inProgressProperties", "externalProperties"] {
                if let Some(mut properties) = fields.get::<Fields>(name) {
                    fill_in(&mut properties, &plan);
                    fields.set(name, &properties);
                }
            }
        }
        fill_in(&mut fields, &empty);
        fields
    }
}

/// Adds those of an object's members that are absent or `null`.
pub fn fill_in(fields: &mut Fields, members: &Value) {
    for (name, value) in members.as_object().into_iter().flatten() {
        if fields.0.get(name).is_none_or(|stored| stored.get() == "null") {
            fields.set(name, value);
        }
    }
}
