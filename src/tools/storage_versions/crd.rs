//! What the migrator reads of a CustomResourceDefinition.

use anyhow::Context;
use kube::api::{ApiResource, GroupVersionKind, ObjectMeta};
use serde::Deserialize;
use serde_json::Value;

use super::walk::Resource;
use crate::k8s::{Crds, RetryingClient};

#[derive(Clone, Deserialize)]
pub struct Crd {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Deserialize)]
pub struct Spec {
    pub group: String,
    pub names: Names,
    pub versions: Vec<Version>,
}

#[derive(Clone, Deserialize)]
pub struct Names {
    pub kind: String,
    plural: String,
}

#[derive(Clone, Deserialize)]
pub struct Version {
    pub name: String,
    pub served: bool,
    storage: bool,
    #[serde(default)]
    subresources: Value,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub stored_versions: Vec<String>,
}

impl Crd {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub async fn get(api: &RetryingClient, name: &str) -> anyhow::Result<Self> {
        api.read(Crds::collection().get(name))
            .await?
            .with_context(|| format!("there is no CRD {name}"))
    }

    pub fn storage(&self) -> &str {
        self.spec
            .versions
            .iter()
            .find(|version| version.storage)
            .map_or("", |version| &version.name)
    }

    /// The version to work in: the storage version if it is served, which needs the least
    /// conversion.
    fn working_version(&self) -> Option<&Version> {
        self.spec
            .versions
            .iter()
            .filter(|version| version.served)
            .max_by_key(|version| version.storage)
    }

    pub fn has_status(&self) -> bool {
        self.working_version().is_some_and(|version| version.subresources["status"].is_object())
    }

    pub fn resource(&self) -> anyhow::Result<Resource> {
        let version = self
            .working_version()
            .with_context(|| format!("no version of {} is served", self.name()))?;
        let kind = GroupVersionKind::gvk(&self.spec.group, &version.name, &self.spec.names.kind);
        Ok(Resource {
            name: self.name().into(),
            api: ApiResource::from_gvk_with_plural(&kind, &self.spec.names.plural),
        })
    }
}
