//! What a status records of a request to a broker.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Flag, Object, RawJson, Scope, Text, UserInfo, is_absent};

/// One request to a broker, about an instance or a binding.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Properties<'a> {
    /// The external name of the ClusterServicePlan.
    #[serde(borrow)]
    #[schemars(extend("x-only" = ["ServiceInstance"]))]
    pub cluster_service_plan_external_name: Text<'a>,
    /// The external ID of the ClusterServicePlan.
    #[serde(rename = "clusterServicePlanExternalID")]
    #[schemars(extend("x-only" = ["ServiceInstance"]))]
    pub cluster_service_plan_external_id: Text<'a>,
    /// The external name of the ServicePlan.
    #[schemars(extend("x-only" = ["ServiceInstance"]))]
    pub service_plan_external_name: Text<'a>,
    /// The external ID of the ServicePlan.
    #[serde(rename = "servicePlanExternalID")]
    #[schemars(extend("x-only" = ["ServiceInstance"]))]
    pub service_plan_external_id: Text<'a>,
    /// The parameters. Values that came from Secrets read `<redacted>`.
    pub parameters: RawJson<'a>,
    /// The SHA-256 of the parameters, as 64 hexadecimal digits.
    pub parameter_checksum: Text<'a>,
    /// The maintenance version that a provision, a change of plan or an upgrade asks for.
    #[schemars(extend("x-only" = ["ServiceInstance"]))]
    pub maintenance_version: Text<'a>,
    /// The update is an upgrade: it asks for the maintenance version, and for nothing else.
    #[schemars(extend("x-only" = ["ServiceInstance"]))]
    pub upgrade: Flag,
    /// The user on whose behalf the request was made.
    pub user_info: Object<UserInfo<'a>>,
}

impl Properties<'_> {
    /// Records a plan of this scope.
    pub fn set_plan(&mut self, scope: Scope, external_name: &str, external_id: &str) {
        let (name, id) = scope.pick(
            (
                &mut self.cluster_service_plan_external_name,
                &mut self.cluster_service_plan_external_id,
            ),
            (&mut self.service_plan_external_name, &mut self.service_plan_external_id),
        );
        *name = external_name.to_owned().into();
        *id = external_id.to_owned().into();
    }

    /// Notes that the broker may have other parameters than these. The checksum then matches none, so
    /// the next update sends them.
    pub fn doubt_parameters(&mut self) {
        if !self.parameter_checksum.is_empty() {
            self.parameter_checksum = "0".repeat(self.parameter_checksum.len()).into();
        }
    }

    pub fn are_parameters_in_doubt(&self) -> bool {
        !self.parameter_checksum.is_empty()
            && self.parameter_checksum.bytes().all(|digit| digit == b'0')
    }

    /// The plan's external name, of whichever scope. Empty if there is none.
    pub fn plan_name(&self) -> &str {
        let names = [&self.cluster_service_plan_external_name, &self.service_plan_external_name];
        names.into_iter().find(|name| !name.is_empty()).map_or("", |name| name)
    }

    /// The plan's external ID, of whichever scope. Empty if there is none.
    pub fn plan_id(&self) -> &str {
        let ids = [&self.cluster_service_plan_external_id, &self.service_plan_external_id];
        ids.into_iter().find(|id| !id.is_empty()).map_or("", |id| id)
    }
}
