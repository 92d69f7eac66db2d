//! What decisions need of a Secret.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::ResourceExt;

use super::controller_of;
use crate::api::{BINDING_ID_ANNOTATION, SECRET_RECORD_ANNOTATION, SecretRecord, StoredObject};

/// A Secret's namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretName {
    pub namespace: String,
    pub name: String,
}

impl SecretName {
    /// The Secret that a binding writes.
    pub fn of(binding: &StoredObject) -> Self {
        let name = binding.spec.get("secretName").unwrap_or_default();
        Self { namespace: binding.namespace().unwrap_or_default(), name }
    }
}

/// A Secret's data, and whose it is.
#[derive(Clone, Default)]
pub struct Secret {
    pub uid: String,
    pub version: String,
    /// A Unix time.
    pub created: Option<i64>,
    pub controller: Option<OwnerReference>,
    pub is_immutable: bool,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub data: BTreeMap<String, Vec<u8>>,
}

impl Secret {
    /// The ID of the credentials that it is marked as holding.
    pub fn binding_id(&self) -> Option<&str> {
        self.annotations.get(BINDING_ID_ANNOTATION).map(String::as_str)
    }

    /// Empty if another controller has written it.
    pub fn record(&self) -> SecretRecord {
        let json = self.annotations.get(SECRET_RECORD_ANNOTATION);
        json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }
}

impl From<core::Secret> for Secret {
    fn from(secret: core::Secret) -> Self {
        Self {
            uid: secret.uid().unwrap_or_default(),
            version: secret.resource_version().unwrap_or_default(),
            created: secret.creation_timestamp().map(|time| time.0.as_second()),
            controller: controller_of(&secret).cloned(),
            is_immutable: secret.immutable.unwrap_or_default(),
            labels: secret.metadata.labels.unwrap_or_default(),
            annotations: secret.metadata.annotations.unwrap_or_default(),
            data: secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect(),
        }
    }
}
