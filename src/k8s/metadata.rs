//! The metadata of any object, as the commands read and write it.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// Unlike Kubernetes' own type, this reads `managedFields` of any depth.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub generate_name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
    pub generation: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<OwnerReference>,
    #[serde(skip_serializing)]
    pub managed_fields: Vec<Box<RawValue>>,
}

/// An object, of which only the metadata is read.
#[derive(Deserialize)]
pub struct Any {
    pub metadata: Metadata,
}

impl Metadata {
    /// The metadata of an object.
    pub fn of(object: &RawValue) -> Option<Self> {
        serde_json::from_str::<Any>(object.get()).ok().map(|object| object.metadata)
    }
}
