//! The status of a broker, an instance or a binding. `x-only` names the kinds that have a field.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Concept, Condition, Credentials, Fields, Flag, Int, List, Object, Operation, OrEmpty,
    OtherCredentials, Properties, RawJson, Reason, Ref, Selection, Text, Tier, Time, binding_id,
    is_absent,
};
use crate::syntax::digest;

pub const READY: &str = "Ready";
pub const FAILED: &str = "Failed";
pub const ORPHAN_MITIGATION: &str = "OrphanMitigation";
/// Helm and Flux know a failure by this condition.
pub const STALLED: &str = "Stalled";
/// How a binding's last rotation has gone.
pub const ROTATED: &str = "Rotated";
pub const EXPIRING: &str = "Expiring";
/// Whether a bound binding's Secret has the transforms and the template of its spec.
pub const SECRET_UP_TO_DATE: &str = "SecretUpToDate";
/// An instance's Secrets hold other parameters than its broker has.
pub const PARAMETERS_CHANGED: &str = "ParametersChanged";

/// The values of `provisionStatus`.
const PROVISIONED: &str = "Provisioned";
const NOT_PROVISIONED: &str = "NotProvisioned";

const SERVICES: [&str; 2] = ["ServiceInstance", "ServiceBinding"];

/// What the controller knows of it at the broker.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status<'a> {
    /// Whether it is ready, has failed for good, or is being cleaned up.
    #[serde(borrow)]
    pub conditions: List<Object<Condition<'a>>>,
    /// The last condition in one word.
    pub last_condition_state: Text<'a>,
    /// `UpdateFailed` or `InstanceUnusable`, if what has failed is a change to a provisioned
    /// instance. `kubectl get` shows it in place of `Failed`.
    #[schemars(extend("x-only" = ["ServiceInstance"]))]
    pub update_failure: Text<'a>,
    /// The last `metadata.generation` that the controller started on.
    pub observed_generation: Int,
    /// The last `metadata.generation` that the controller finished with.
    pub reconciled_generation: Int,
    /// When the current operation began or, for a broker, the current run of attempts to fetch its
    /// catalog.
    pub operation_start_time: Option<Time>,
    /// When the catalog was last fetched.
    #[schemars(extend("x-only" = ["ClusterServiceBroker", "ServiceBroker"]))]
    pub last_catalog_retrieval_time: Option<Time>,
    /// While one is under way: an instance's `Provision`, `Update` or `Deprovision`, or a binding's
    /// `Bind` or `Unbind`.
    #[schemars(extend("x-only" = SERVICES))]
    pub current_operation: Text<'a>,
    /// The broker is working in the background, and the controller polls it.
    #[schemars(extend("x-only" = SERVICES))]
    pub async_op_in_progress: Flag,
    /// The controller is deleting what a failed provision or bind may have left at the broker.
    #[schemars(extend("x-only" = SERVICES))]
    pub orphan_mitigation_in_progress: Flag,
    /// The broker's token for the operation that is being polled.
    #[schemars(extend("x-only" = SERVICES))]
    pub last_operation: Option<Text<'a>>,
    /// What the current operation asks of the broker.
    #[schemars(extend("x-only" = SERVICES))]
    pub in_progress_properties: Object<Properties<'a>>,
    /// What the broker last confirmed.
    #[schemars(extend("x-only" = SERVICES))]
    pub external_properties: Object<Properties<'a>>,
    /// The external IDs of the plans of provisions and updates that did not succeed, but may have
    /// taken effect. They count against quotas, and the next update sends the plan and all parameters.
    #[schemars(extend("x-only" = ["ServiceInstance"]))]
    pub plans_in_doubt: List<Text<'a>>,
    /// The maintenance version that the broker last confirmed. Empty if it is unknown.
    #[schemars(extend("x-only" = ["ServiceInstance"]))]
    pub maintenance_version: Text<'a>,
    /// The last `spec.updateRequests` that the controller finished with.
    #[schemars(extend("x-only" = ["ServiceInstance"]))]
    pub reconciled_update_requests: Option<i64>,
    /// The last `spec.maintenanceVersion` that the controller finished with. It asks for no further
    /// upgrade, unless `spec.updateRequests` is raised.
    #[schemars(extend("x-only" = ["ServiceInstance"]))]
    pub reconciled_maintenance_version: Text<'a>,
    /// The last change of the Secrets in `parametersFrom` that `followSecrets` has asked an update for.
    #[schemars(extend("x-only" = ["ServiceInstance"]))]
    pub followed_secrets: Object<FollowedSecrets<'a>>,
    /// The Secret, once it has been written. Controllers of servicebinding.io read this.
    #[schemars(extend("x-only" = ["ServiceBinding"]))]
    pub binding: Object<Ref<'a>>,
    /// The credentials that are in the Secret.
    #[schemars(extend("x-only" = ["ServiceBinding"]))]
    pub credentials: Object<Credentials<'a>>,
    /// The credentials that a rotation is asking the broker for.
    #[schemars(extend("x-only" = ["ServiceBinding"]))]
    pub successor: Object<OtherCredentials<'a>>,
    /// What it asks for.
    #[schemars(extend("x-only" = ["ServiceBinding"]))]
    pub successor_properties: Object<Properties<'a>>,
    /// Earlier credentials that have yet to be unbound.
    #[schemars(extend("x-only" = ["ServiceBinding"]))]
    pub retiring: List<Object<OtherCredentials<'a>>>,
    /// The last `spec.rotateRequests` that the controller has taken up.
    #[schemars(extend("x-only" = ["ServiceBinding"]))]
    pub reconciled_rotate_requests: Int,
    /// The broker has said that the instance cannot be used, and no update has succeeded since.
    #[schemars(extend("x-only" = ["ServiceInstance"]))]
    pub unusable: Flag,
    /// Whether deleting the binding must reach the broker: `NotRequired`, `Required`, `Succeeded`
    /// or `Failed`.
    #[schemars(extend("x-only" = ["ServiceBinding"]))]
    pub unbind_status: Text<'a>,
    /// Whether deleting the instance must reach the broker: `NotRequired`, `Required`,
    /// `Succeeded` or `Failed`.
    #[schemars(extend("x-only" = ["ServiceInstance"]))]
    pub deprovision_status: Text<'a>,
    /// `Provisioned` or `NotProvisioned`; empty at first.
    #[schemars(extend("x-only" = ["ServiceInstance"]))]
    pub provision_status: Text<'a>,
    /// The address of the broker's web page for this service.
    #[serde(rename = "dashboardURL")]
    #[schemars(extend("x-only" = ["ServiceInstance"]))]
    pub dashboard_url: Option<Text<'a>>,
    /// The defaults of the class and plan that were merged into `spec.parameters`.
    #[schemars(extend("x-only" = ["ServiceInstance"]))]
    pub default_provision_parameters: RawJson<'a>,
    /// The selected class, as `kubectl get` shows it.
    #[schemars(extend("x-only" = ["ServiceInstance"]))]
    pub user_specified_class_name: Text<'a>,
    /// The selected plan. `kubectl get` shows it until the broker has confirmed one.
    #[schemars(extend("x-only" = ["ServiceInstance"]))]
    pub user_specified_plan_name: Text<'a>,
}

/// An update that the controller has asked for by itself.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FollowedSecrets<'a> {
    /// The SHA-256 of the parameters with the changed Secrets.
    #[serde(borrow)]
    pub checksum: Text<'a>,
    /// The value that `spec.updateRequests` is raised to.
    pub update_requests: Int,
}

/// Whether deleting an instance or a binding must reach the broker.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::VariantNames,
)]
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
        self.conditions
            .iter()
            .map(|condition| &**condition)
            .find(|condition| condition.r#type == r#type)
    }

    pub fn is_true(&self, r#type: &str) -> bool {
        self.condition(r#type).is_some_and(|condition| condition.status == "True")
    }

    /// Whether `Ready` has this reason.
    pub fn has_reason(&self, reason: Reason) -> bool {
        self.reason_of(READY) == Some(reason)
    }

    pub fn reason_of(&self, r#type: &str) -> Option<Reason> {
        self.condition(r#type)?.reason.parse().ok()
    }

    pub fn is_false(&self, r#type: &str) -> bool {
        self.condition(r#type).is_some_and(|condition| condition.status == "False")
    }

    pub fn remove_condition(&mut self, r#type: &str) {
        self.conditions.0.retain(|condition| condition.r#type != r#type);
    }

    pub fn operation(&self) -> Option<Operation> {
        self.current_operation.parse().ok()
    }

    pub fn is_polling(&self) -> bool {
        *self.async_op_in_progress
    }

    pub fn is_mitigating(&self) -> bool {
        *self.orphan_mitigation_in_progress
    }

    pub fn is_provisioned(&self) -> bool {
        self.provision_status == PROVISIONED
    }

    pub fn set_provisioned(&mut self, is_provisioned: bool) {
        self.provision_status = if is_provisioned { PROVISIONED } else { NOT_PROVISIONED }.into();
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
        if !teardown.may_exist() {
            self.plans_in_doubt.0.clear();
        }
        let value = <&str>::from(teardown).into();
        if concept == Concept::Instance {
            self.deprovision_status = value;
        } else {
            self.unbind_status = value;
        }
    }

    /// Notes that the current provision or update may have taken effect, though it has not succeeded.
    pub fn doubt_operation(&mut self) {
        let plan = Text::from(self.in_progress_properties.plan_id().to_owned());
        if matches!(self.operation(), Some(Operation::Provision | Operation::Update))
            && !self.is_upgrading()
            && self.teardown().may_exist()
            && !self.plans_in_doubt.contains(&plan)
        {
            self.plans_in_doubt.0.push(plan);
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
            "" => Teardown::NotRequired,
            value => value.parse().unwrap_or(Teardown::Required),
        }
    }

    /// Whether the controller has finished with this generation of an instance or a binding.
    pub fn is_settled(&self, concept: Concept, generation: i64) -> bool {
        let is_reconciled = *self.reconciled_generation >= generation;
        if self.is_polling() || self.is_mitigating() {
            false
        } else if concept == Concept::Binding {
            // The Go controller does not say which generation of a binding has failed.
            is_reconciled
                || (self.is_true(FAILED) && (*self.observed_generation).max(1) >= generation)
        } else {
            // Admission lets no operation start on a generation that is reconciled.
            *self.observed_generation >= generation
                && (is_reconciled || self.is_true(READY) || self.is_true(FAILED))
        }
    }

    /// Whether a binding's first bind is over, and has put credentials into its Secret.
    pub fn is_bound(&self) -> bool {
        let lapses = [Reason::SecretMissing, Reason::CredentialsExpired];
        self.current_operation.is_empty()
            && !self.is_mitigating()
            && !self.is_true(FAILED)
            && (self.is_true(READY) || lapses.into_iter().any(|lapse| self.has_reason(lapse)))
    }

    /// The ID that the broker is called with. For a moment after a rotation, the spec's is behind.
    pub fn current_id<'s>(&'s self, in_spec: &'s str) -> &'s str {
        let recorded = &*self.credentials.external_id;
        if binding_id::follows(recorded, in_spec) { recorded } else { in_spec }
    }

    /// A binding's credentials that are not in its Secret: the successor, and then those that retire.
    pub fn other_credentials(&self) -> impl Iterator<Item = &OtherCredentials<'a>> {
        self.successor.get().into_iter().chain(self.retiring.iter().map(|one| &**one))
    }

    /// Adds old credentials to those that retire, each ID once. The current ID never retires.
    pub fn retire(&mut self, old: impl IntoIterator<Item = OtherCredentials<'a>>, current: &str) {
        for one in old {
            if self.retiring.iter().all(|known| known.external_id != one.external_id) {
                self.retiring.0.push(one.into());
            }
        }
        self.retiring.0.retain(|one| one.external_id != current);
    }

    /// Every ID that the broker may hold something under, but for the spec's.
    pub fn further_ids<'s>(&'s self, in_spec: &'s str) -> impl Iterator<Item = &'s str> {
        let others = self.other_credentials().map(|other| &*other.external_id);
        others.chain([self.current_id(in_spec)]).filter(move |id| *id != in_spec)
    }

    /// Whether the broker works on it in the background, as far as the last poll could tell.
    pub fn is_broker_busy(&self) -> bool {
        self.is_polling() && !self.has_reason(Reason::ErrorPollingLastOperation)
    }

    /// Whether an instance can take a new binding, unless it is being deleted.
    pub fn is_usable(&self) -> bool {
        self.is_provisioned()
            && (self.current_operation.is_empty() || self.is_retrying())
            && !self.is_unusable()
    }

    pub fn is_unusable(&self) -> bool {
        *self.unusable || self.has_reason(Reason::InstanceUnusable)
    }

    /// Whether a provision or an update is only being retried, or is paused before a call.
    pub fn is_retrying(&self) -> bool {
        use Reason::*;
        let reasons: &[_] = match self.operation() {
            Some(Operation::Provision) => &[ProvisionCallFailed],
            Some(Operation::Update) => {
                &[UpdateInstanceCallFailed, ErrorCallingUpdateInstance, InstanceUnusable]
            }
            _ => return false,
        };
        !self.is_polling()
            && !self.is_mitigating()
            && self.condition(READY).is_some_and(|ready| ready.status == "False")
            && reasons.iter().chain(&[ErrorWithParameters, Paused]).any(|one| self.has_reason(*one))
    }

    /// Whether the current operation is an upgrade.
    pub fn is_upgrading(&self) -> bool {
        self.operation() == Some(Operation::Update) && *self.in_progress_properties.upgrade
    }

    /// A hash of where the operation stands.
    pub fn progress(&self) -> u64 {
        let rotation = (&self.credentials.external_id, &self.successor, &self.retiring);
        digest((&self.current_operation, self.is_polling(), self.is_mitigating(), rotation))
    }

    /// Whether this generation has failed for good.
    pub fn has_failed(&self, generation: i64) -> bool {
        self.is_true(FAILED) && *self.observed_generation >= generation
    }

    /// Whether it has failed or waits for its instance, and the broker has certainly made nothing.
    pub fn was_never_made(&self) -> bool {
        let waits = [Reason::ErrorInstanceNotReady, Reason::ReferencesNonexistentInstance];
        let is_stuck = self.is_true(FAILED) || waits.into_iter().any(|one| self.has_reason(one));
        is_stuck && !self.teardown().may_exist() && !self.is_confirmed()
    }

    /// The external IDs of the plans that the broker may have an instance on.
    pub fn possible_plans(&self) -> impl Iterator<Item = &str> {
        let in_doubt = self.plans_in_doubt.iter().map(|id| &**id);
        [self.external_properties.plan_id()].into_iter().chain(in_doubt).filter(|id| !id.is_empty())
    }

    /// Makes `Stalled` repeat the condition of this type, or removes it.
    pub fn set_stalled(&mut self, cause: Option<&str>) {
        self.remove_condition(STALLED);
        if let Some(cause) = cause.and_then(|r#type| self.condition(r#type)).cloned() {
            let stalled = Condition { r#type: STALLED.into(), status: "True".into(), ..cause };
            // `svcat` shows the last condition, so that stays the last.
            self.conditions.0.insert(self.conditions.len() - 1, stalled.into());
        }
    }

    /// Whether it has failed, and was written by a controller that did not know `Stalled`.
    pub fn lacks_stalled(&self) -> bool {
        self.is_true(FAILED) && !self.is_true(STALLED)
    }

    /// Sets `Stalled` and the columns of `kubectl get`. Only an instance has a `selection`.
    pub fn derive(&mut self, selection: Option<Selection<'_>>) {
        let has_failed = self.is_true(FAILED);
        let has_failed_instance =
            self.is_true(STALLED) && self.has_reason(Reason::ErrorInstanceNotReady);
        let is_stalled = has_failed_instance || self.has_reason(Reason::CredentialsExpired);
        self.set_stalled(has_failed.then_some(FAILED).or(is_stalled.then_some(READY)));
        self.derive_columns(selection);
    }

    /// Sets only the columns.
    pub fn derive_columns(&mut self, selection: Option<Selection<'_>>) {
        let keeps_service = self.is_provisioned()
            && self.operation().is_none()
            && self.teardown() != Teardown::Failed;
        self.update_failure = match self.is_true(FAILED) && keeps_service {
            true if self.is_usable() => "UpdateFailed",
            true => Reason::InstanceUnusable.name(),
            false => "",
        }
        .into();
        let last = self.conditions.last();
        let state =
            last.map(|last| if last.status == "True" { &last.r#type } else { &last.reason });
        self.last_condition_state = state.cloned().unwrap_or_default();
        if let Some(Selection { scope, class, plan, .. }) = selection {
            self.user_specified_class_name = format!("{}/{class}", Tier::Class.kind(scope)).into();
            self.user_specified_plan_name = plan.to_owned().into();
        }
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
                    properties.fill_in(&plan);
                    fields.set(name, &properties);
                }
            }
        }
        fields.fill_in(&empty);
        fields
    }
}
