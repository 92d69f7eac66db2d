//! What the migrator reads of a CustomResourceDefinition.

use anyhow::Context;
use serde::Deserialize;
use serde_json::Value;

use super::walk::Resource;
use crate::k8s::{CRDS, Metadata, RetryingClient, segment};

#[derive(Clone, Deserialize)]
pub struct Crd {
    pub metadata: Metadata,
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
    pub fn url(name: &str) -> String {
        format!("{CRDS}/{}", segment(name))
    }

    pub async fn get(api: &RetryingClient, name: &str) -> anyhow::Result<Self> {
        api.get(&Self::url(name)).await?.with_context(|| format!("there is no CRD {name}"))
    }

    pub fn storage(&self) -> &str {
        self.spec
            .versions
            .iter()
            .find(|version| version.storage)
            .map_or("", |version| &version.name)
    }

    /// The version to work in: the storage version if it is served, which needs the least conversion.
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
            .with_context(|| format!("no version of {} is served", self.metadata.name))?;
        Ok(Resource {
            name: self.metadata.name.clone(),
            api_version: format!("{}/{}", self.spec.group, version.name),
            plural: self.spec.names.plural.clone(),
        })
    }
}
