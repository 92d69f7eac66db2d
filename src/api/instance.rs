//! ServiceInstance.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Flag, Int, List, Object, ParametersFrom, RawJson, Ref, Resource, Scope, Status, Style, Text,
    Tier, UserInfo, is_absent,
};

/// An instance.
pub type Instance<'a> = Resource<'a, InstanceSpec<'a>, Status<'a>>;

/// The service to order. Select one class, and a plan in the same style: by external name,
/// external ID or object name. The plan may be left out if the class has only one. The class
/// cannot change once the controller has found it.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct InstanceSpec<'a> {
    /// Selects a ClusterServiceClass by its `spec.externalName`.
    #[serde(borrow)]
    pub cluster_service_class_external_name: Text<'a>,
    /// Selects a ClusterServiceClass by its `spec.externalID`.
    #[serde(rename = "clusterServiceClassExternalID")]
    pub cluster_service_class_external_id: Text<'a>,
    /// Selects a ClusterServiceClass by its `metadata.name`.
    pub cluster_service_class_name: Text<'a>,
    /// Selects a ClusterServicePlan by its `spec.externalName`.
    pub cluster_service_plan_external_name: Text<'a>,
    /// Selects a ClusterServicePlan by its `spec.externalID`.
    #[serde(rename = "clusterServicePlanExternalID")]
    pub cluster_service_plan_external_id: Text<'a>,
    /// Selects a ClusterServicePlan by its `metadata.name`.
    pub cluster_service_plan_name: Text<'a>,
    /// Selects a ServiceClass of this namespace by its `spec.externalName`.
    pub service_class_external_name: Text<'a>,
    /// Selects a ServiceClass of this namespace by its `spec.externalID`.
    #[serde(rename = "serviceClassExternalID")]
    pub service_class_external_id: Text<'a>,
    /// Selects a ServiceClass of this namespace by its `metadata.name`.
    pub service_class_name: Text<'a>,
    /// Selects a ServicePlan of this namespace by its `spec.externalName`.
    pub service_plan_external_name: Text<'a>,
    /// Selects a ServicePlan of this namespace by its `spec.externalID`.
    #[serde(rename = "servicePlanExternalID")]
    pub service_plan_external_id: Text<'a>,
    /// Selects a ServicePlan of this namespace by its `metadata.name`.
    pub service_plan_name: Text<'a>,
    /// The ClusterServiceClass that was selected. Set by the controller.
    pub cluster_service_class_ref: Object<Ref<'a>>,
    /// The ClusterServicePlan that was selected. Set by the controller.
    pub cluster_service_plan_ref: Object<Ref<'a>>,
    /// The ServiceClass that was selected. Set by the controller.
    pub service_class_ref: Object<Ref<'a>>,
    /// The ServicePlan that was selected. Set by the controller.
    pub service_plan_ref: Object<Ref<'a>>,
    /// An object of settings for the broker. Whoever can read the instance can read them, so put
    /// secrets in `parametersFrom`.
    pub parameters: RawJson<'a>,
    /// Secrets with further parameters. No top-level key may be given twice.
    pub parameters_from: List<Object<ParametersFrom<'a>>>,
    /// The ID that the broker knows the instance by. It is unique and cannot change. Leave it
    /// empty to have one generated: choosing one takes a permission.
    #[serde(rename = "externalID")]
    pub external_id: Text<'a>,
    /// Who last changed the spec, as the broker is told. Set by the server.
    pub user_info: Object<UserInfo<'a>>,
    /// Raise this counter to send the broker an update, or to try a failed provision again.
    /// A lower value is ignored.
    pub update_requests: Int,
    /// Set this to the plan's `maintenanceInfo.version` to have the broker upgrade the instance. Any
    /// other value does nothing.
    pub maintenance_version: Text<'a>,
    /// Sends the broker an update whenever a Secret in `parametersFrom` has changed. Setting it takes
    /// the permission to get those Secrets.
    pub follow_secrets: Flag,
}

/// An instance's choice of class and plan, in one style.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Selection<'s> {
    pub scope: Scope,
    pub style: Style,
    pub class: &'s str,
    /// Empty if no plan is given in this style.
    pub plan: &'s str,
}

/// The class and the plan that an instance stands for. Each is named by its ref or, until the
/// controller has set that, by the user's selector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Choice<'s> {
    pub scope: Scope,
    pub class: (Style, &'s str),
    pub plan: (Style, &'s str),
}

impl<'s> Choice<'s> {
    /// The same class, with the plan that has this external ID. `None` for an empty ID.
    pub fn with_plan_id(self, id: &'s str) -> Option<Self> {
        (!id.is_empty()).then_some(Self { plan: (Style::ExternalId, id), ..self })
    }
}

impl<'a> InstanceSpec<'a> {
    /// The three selectors of a class or plan, in the order of [`Style::ALL`].
    pub fn selectors(&self, scope: Scope, tier: Tier) -> [&str; 3] {
        match (scope, tier) {
            (Scope::Cluster, Tier::Class) => [
                &self.cluster_service_class_external_name,
                &self.cluster_service_class_external_id,
                &self.cluster_service_class_name,
            ],
            (Scope::Cluster, Tier::Plan) => [
                &self.cluster_service_plan_external_name,
                &self.cluster_service_plan_external_id,
                &self.cluster_service_plan_name,
            ],
            (Scope::Namespaced, Tier::Class) => [
                &self.service_class_external_name,
                &self.service_class_external_id,
                &self.service_class_name,
            ],
            (Scope::Namespaced, Tier::Plan) => [
                &self.service_plan_external_name,
                &self.service_plan_external_id,
                &self.service_plan_name,
            ],
        }
    }

    /// One selector.
    pub fn selector(&self, scope: Scope, tier: Tier, style: Style) -> &str {
        self.selectors(scope, tier)[style as usize]
    }

    /// The styles in which a class or plan is selected.
    pub fn styles(&self, scope: Scope, tier: Tier) -> impl Iterator<Item = Style> {
        (Style::ALL.into_iter()).filter(move |&style| !self.selector(scope, tier, style).is_empty())
    }

    /// Whether any of the three selectors is given.
    pub fn selects(&self, scope: Scope, tier: Tier) -> bool {
        self.styles(scope, tier).next().is_some()
    }

    /// The class and plan as the user wrote them, going by the first class selector.
    pub fn selection(&self) -> Option<Selection<'_>> {
        Scope::BOTH.into_iter().find_map(|scope| {
            let style = self.styles(scope, Tier::Class).next()?;
            let [class, plan] = Tier::BOTH.map(|tier| self.selector(scope, tier, style));
            Some(Selection { scope, style, class, plan })
        })
    }

    /// The class and plan that the instance stands for. The controller goes by the refs, whatever
    /// the selectors say.
    pub fn choice(&self) -> Option<Choice<'_>> {
        let selection = self.selection();
        let resolved =
            Scope::BOTH.into_iter().find(|&scope| self.resolved(scope, Tier::Class).is_set());
        let scope = resolved.or(selection.map(|selection| selection.scope))?;
        let named = |tier| match (self.resolved(scope, tier).get(), selection) {
            (Some(resolved), _) => (Style::Name, &*resolved.name),
            (None, Some(Selection { style, .. })) => (style, self.selector(scope, tier, style)),
            (None, None) => (Style::Name, ""),
        };
        Some(Choice { scope, class: named(Tier::Class), plan: named(Tier::Plan) })
    }

    /// One of the four resolved refs.
    pub fn resolved(&self, scope: Scope, tier: Tier) -> &Object<Ref<'a>> {
        match tier {
            Tier::Class => scope.pick(&self.cluster_service_class_ref, &self.service_class_ref),
            Tier::Plan => scope.pick(&self.cluster_service_plan_ref, &self.service_plan_ref),
        }
    }

    /// Whether the controller has resolved the class or the plan, in either scope.
    pub fn is_resolved(&self, tier: Tier) -> bool {
        Scope::BOTH.into_iter().any(|scope| self.resolved(scope, tier).is_set())
    }

    /// [`Self::resolved`], for changing it.
    pub fn resolved_mut(&mut self, scope: Scope, tier: Tier) -> &mut Object<Ref<'a>> {
        match tier {
            Tier::Class => {
                scope.pick(&mut self.cluster_service_class_ref, &mut self.service_class_ref)
            }
            Tier::Plan => {
                scope.pick(&mut self.cluster_service_plan_ref, &mut self.service_plan_ref)
            }
        }
    }

    /// A plan selector, for changing it.
    pub fn plan_selector_mut(&mut self, scope: Scope, style: Style) -> &mut Text<'a> {
        match style {
            Style::ExternalName => scope.pick(
                &mut self.cluster_service_plan_external_name,
                &mut self.service_plan_external_name,
            ),
            Style::ExternalId => scope.pick(
                &mut self.cluster_service_plan_external_id,
                &mut self.service_plan_external_id,
            ),
            Style::Name => {
                scope.pick(&mut self.cluster_service_plan_name, &mut self.service_plan_name)
            }
        }
    }
}

/// Each pair of scope and tier. An instance has one ref and three selectors for each.
pub const SCOPES_AND_TIERS: [(Scope, Tier); 4] = [
    (Scope::Cluster, Tier::Class),
    (Scope::Cluster, Tier::Plan),
    (Scope::Namespaced, Tier::Class),
    (Scope::Namespaced, Tier::Plan),
];
