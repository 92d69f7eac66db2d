//! Classes and plans of both scopes: what a broker offers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    Always, Concept, Flag, Int, List, Object, RawJson, Ref, Resource, Scope, Text, is_absent,
};
use crate::syntax::{
    digest,
    go_json::{self, Integers},
    json::Tree,
};

/// A class or a plan. The four kinds share most fields; `x-only` names the kinds of the others.
pub type Offering<'a> = Resource<'a, OfferingSpec<'a>, OfferingStatus>;

/// An entry of a broker's catalog. The controller copies it from the broker.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct OfferingSpec<'a> {
    /// The name that the broker gives it, and that people select it by. 1 to 255 characters.
    #[serde(borrow)]
    pub external_name: Text<'a>,
    /// The ID that the broker knows it by. 1 to 255 characters; a plan's cannot change.
    #[serde(rename = "externalID")]
    pub external_id: Text<'a>,
    /// The broker's description of it. Required.
    pub description: Text<'a>,
    /// The ClusterServiceBroker that offers it. Required; an update keeps the stored value.
    #[schemars(extend("x-only" = ["ClusterServiceClass", "ClusterServicePlan"]))]
    pub cluster_service_broker_name: Text<'a>,
    /// The ServiceBroker that offers it. Required; an update keeps the stored value.
    #[schemars(extend("x-only" = ["ServiceClass", "ServicePlan"]))]
    pub service_broker_name: Text<'a>,
    /// The ClusterServiceClass that the plan belongs to. Required; only a relist can change it.
    #[schemars(extend("x-only" = ["ClusterServicePlan"]))]
    pub cluster_service_class_ref: Always<Ref<'a>>,
    /// The ServiceClass that the plan belongs to. Required; only a relist can change it.
    #[schemars(extend("x-only" = ["ServicePlan"]))]
    pub service_class_ref: Always<Ref<'a>>,
    /// Whether its instances can have bindings. A plan without a value takes its class's.
    pub bindable: Option<bool>,
    /// Whether the broker can return a binding after creating it.
    #[schemars(extend("x-only" = ["ClusterServiceClass", "ServiceClass"]))]
    pub binding_retrievable: Flag,
    /// Whether the broker can return an instance after provisioning it.
    #[schemars(extend("x-only" = ["ClusterServiceClass", "ServiceClass"]))]
    pub instance_retrievable: Flag,
    /// Whether the broker takes an update that brings only the context, as raising an instance's
    /// `updateRequests` can send.
    #[schemars(extend("x-only" = ["ClusterServiceClass", "ServiceClass"]))]
    pub allow_context_updates: Flag,
    /// Whether its instances may move to another plan of the class. A plan without a value takes its
    /// class's.
    pub plan_updatable: Option<bool>,
    /// Whether the broker takes the ID of a binding's predecessor in a rotation.
    #[schemars(extend("x-only" = ["ClusterServicePlan", "ServicePlan"]))]
    pub binding_rotatable: Flag,
    /// The seconds after which an operation that the broker still works on counts as failed.
    #[schemars(extend("x-only" = ["ClusterServicePlan", "ServicePlan"]))]
    pub maximum_polling_duration: Int,
    /// The version that new instances get, and that others can be upgraded to.
    #[schemars(extend("x-only" = ["ClusterServicePlan", "ServicePlan"]))]
    pub maintenance_info: Object<MaintenanceInfo<'a>>,
    /// Keywords from the broker, such as `mysql`.
    #[schemars(extend("x-only" = ["ClusterServiceClass", "ServiceClass"]))]
    pub tags: List<Text<'a>>,
    /// Permissions that the service needs on other platforms. Kubernetes does not use them.
    #[schemars(extend("x-only" = ["ClusterServiceClass", "ServiceClass"]))]
    pub requires: List<Text<'a>>,
    /// Whether the plan costs nothing.
    #[schemars(extend("x-only" = ["ClusterServicePlan", "ServicePlan"]))]
    pub free: Flag,
    /// Whatever else the broker says about it, such as display names and costs.
    pub external_metadata: RawJson<'a>,
    /// Parameters for new instances that do not give their own; a plan's override its class's.
    /// Set by operators, and used with the controller's `ServicePlanDefaults` gate.
    pub default_provision_parameters: RawJson<'a>,
    /// The JSON Schema of a new instance's parameters.
    #[schemars(extend("x-only" = ["ClusterServicePlan", "ServicePlan"]))]
    pub instance_create_parameter_schema: RawJson<'a>,
    /// The JSON Schema of the parameters of an update to an instance.
    #[schemars(extend("x-only" = ["ClusterServicePlan", "ServicePlan"]))]
    pub instance_update_parameter_schema: RawJson<'a>,
    /// The JSON Schema of a new binding's parameters.
    #[schemars(extend("x-only" = ["ClusterServicePlan", "ServicePlan"]))]
    pub service_binding_create_parameter_schema: RawJson<'a>,
}

/// The software that a plan's instances run.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct MaintenanceInfo<'a> {
    /// The value for an instance's `spec.maintenanceVersion`.
    #[serde(borrow)]
    pub version: Text<'a>,
    /// What an upgrade to it does.
    pub description: Text<'a>,
}

/// Which of a plan's three schemas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Provision,
    Update,
    Bind,
}

impl Purpose {
    /// All three.
    pub const ALL: [Self; 3] = [Self::Provision, Self::Update, Self::Bind];
}

impl<'a> OfferingSpec<'a> {
    /// One of a plan's schemas, if it has that one.
    pub fn schema(&self, purpose: Purpose) -> Option<&RawValue> {
        match purpose {
            Purpose::Provision => self.instance_create_parameter_schema.get(),
            Purpose::Update => self.instance_update_parameter_schema.get(),
            Purpose::Bind => self.service_binding_create_parameter_schema.get(),
        }
    }

    /// A hash of the fields that come from the catalog. The API server sorts keys and spells numbers
    /// anew, so free-form JSON is hashed in one fixed spelling.
    pub fn content(&self, concept: Concept) -> u64 {
        // A new field does not compile until it is hashed, or is named as not the catalog's.
        let Self {
            external_name,
            external_id,
            description,
            bindable,
            binding_retrievable,
            instance_retrievable,
            allow_context_updates,
            binding_rotatable,
            plan_updatable,
            maximum_polling_duration,
            maintenance_info,
            tags,
            requires,
            free,
            external_metadata: metadata,
            instance_create_parameter_schema: create,
            instance_update_parameter_schema: update,
            service_binding_create_parameter_schema: bind,
            cluster_service_broker_name: _,
            service_broker_name: _,
            cluster_service_class_ref: _,
            service_class_ref: _,
            default_provision_parameters: _,
        } = self;
        let respell = |json| {
            let mut hash = 0;
            go_json::write(Tree::new(json).root(), Integers::Rounded, |piece| {
                hash = digest((hash, piece))
            });
            hash
        };
        let free_form = [metadata, create, update, bind].map(|json| json.get().map(respell));
        let absent = (concept == Concept::Class).then_some(false);
        let inherited = [bindable, plan_updatable].map(|flag| flag.or(absent));
        let flags = [
            binding_retrievable,
            instance_retrievable,
            allow_context_updates,
            binding_rotatable,
            free,
        ];
        let texts = [external_id, external_name, description];
        digest((
            texts,
            tags,
            requires,
            inherited,
            flags,
            maximum_polling_duration,
            maintenance_info,
            free_form,
        ))
    }

    /// The broker's name.
    pub fn broker(&self, scope: Scope) -> &Text<'a> {
        scope.pick(&self.cluster_service_broker_name, &self.service_broker_name)
    }

    /// A plan's class.
    pub fn class_ref(&self, scope: Scope) -> &Always<Ref<'a>> {
        scope.pick(&self.cluster_service_class_ref, &self.service_class_ref)
    }
}

/// Narrows the classes, or plans, that a selector matches to those that it means. A broker that gives
/// one a new ID leaves a removed one of the same name behind, and the one on offer wins.
pub fn selected<T>(matches: impl Iterator<Item = T>, is_removed: impl Fn(&T) -> bool) -> Vec<T> {
    let (removed, on_offer): (Vec<_>, Vec<_>) = matches.partition(is_removed);
    if on_offer.is_empty() { removed } else { on_offer }
}

/// Whether the broker still offers it.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct OfferingStatus {
    /// The broker no longer lists it. It stays until its last instance is gone, and takes no new
    /// ones.
    pub removed_from_broker_catalog: Flag,
}
