//! ClusterServiceBroker and ServiceBroker.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Bytes, Flag, Int, List, Nanos, Object, OrEmpty, Parsed, Resource, SecretRef, Status, Text,
    is_absent,
};

/// A broker of either scope.
pub type Broker<'a> = Resource<'a, BrokerSpec<'a>, Status<'a>>;

/// Where the broker is, and which part of its catalog to offer.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BrokerSpec<'a> {
    /// The address of the broker's Open Service Broker API, without `/v2`. Required.
    #[serde(borrow)]
    pub url: Text<'a>,
    /// Accept any certificate from the broker. Cannot be combined with `caBundle`.
    #[serde(rename = "insecureSkipTLSVerify")]
    pub insecure_skip_tls_verify: Flag,
    /// The certificate authorities that the broker's certificate is checked against: PEM, encoded
    /// as base64.
    pub ca_bundle: OrEmpty<Bytes>,
    /// When to fetch the catalog again: `Duration` (the default) on a timer, or `Manual` only
    /// when the spec changes.
    pub relist_behavior: Text<'a>,
    /// The time between fetches of the catalog, such as `15m` or `1h30m`. Without it the
    /// controller's `--broker-relist-interval` applies.
    pub relist_duration: Option<Parsed<Nanos>>,
    /// Raise this counter to fetch the catalog now. A lower value is ignored.
    pub relist_requests: Int,
    /// Limits which of the broker's classes and plans are offered.
    pub catalog_restrictions: Object<Restrictions<'a>>,
    /// How to log in to the broker. Whoever writes the spec must be allowed to get these Secrets.
    pub auth_info: Object<AuthInfo<'a>>,
    /// The version of the Open Service Broker API that calls announce, such as `"2.17"`. Without it
    /// the controller's `--osb-api-preferred-version` applies.
    #[serde(rename = "osbAPIVersion")]
    pub osb_api_version: Text<'a>,
}

/// Conditions in label selector syntax, such as `spec.externalName in (a, b)`. All must hold.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Restrictions<'a> {
    /// Label selector expressions that a class must meet, on `name`, `spec.externalName` and
    /// `spec.externalID`.
    #[serde(borrow)]
    pub service_class: List<Text<'a>>,
    /// Label selector expressions that a plan must meet, on `name`, `spec.externalName`,
    /// `spec.externalID`, `spec.free` and its class: `spec.clusterServiceClass.name` for a
    /// ClusterServiceBroker, `spec.serviceClass.name` for a ServiceBroker.
    pub service_plan: List<Text<'a>>,
}

/// The ways to log in.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct AuthInfo<'a> {
    /// HTTP basic authentication, from the Secret's keys `username` and `password`. Takes
    /// precedence over `bearer`.
    #[serde(borrow)]
    pub basic: Object<AuthMethod<'a>>,
    /// A bearer token, from the Secret's key `token`.
    pub bearer: Object<AuthMethod<'a>>,
}

/// One way to log in.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AuthMethod<'a> {
    /// The Secret that holds the credentials.
    #[serde(borrow)]
    pub secret_ref: Object<SecretRef<'a>>,
}
