//! Structures that several kinds share.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{List, Map, Object, Text, Time, is_absent};

/// A reference to an object by name.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Ref<'a> {
    /// The object's `metadata.name`.
    #[serde(borrow)]
    pub name: Text<'a>,
}

/// A reference to a Secret.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct SecretRef<'a> {
    /// The Secret's name.
    #[serde(borrow)]
    pub name: Text<'a>,
    /// The Secret's namespace. A ServiceBroker ignores it and always reads from its own.
    pub namespace: Text<'a>,
}

/// One source of parameters.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ParametersFrom<'a> {
    /// A key of a Secret in this namespace. Whoever names it must be allowed to get the Secret.
    #[serde(borrow)]
    pub secret_key_ref: Object<SecretKeyRef<'a>>,
}

/// One key of a Secret.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct SecretKeyRef<'a> {
    /// The Secret's name.
    #[serde(borrow)]
    pub name: Text<'a>,
    /// The key, whose value is a JSON object of parameters.
    pub key: Text<'a>,
}

/// A Kubernetes user.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct UserInfo<'a> {
    /// The user's name.
    #[serde(borrow)]
    pub username: Text<'a>,
    /// The user's unique ID, if the authenticator gives one.
    // Written even when empty, since the fork's CRDs require the key.
    #[serde_with(skip_apply)]
    pub uid: Text<'a>,
    /// The groups that the user belongs to.
    pub groups: List<Text<'a>, 10_000>,
    /// Further attributes from the authenticator.
    pub extra: Map<'a, List<Text<'a>>, 100>,
}

/// One aspect of an object's state.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition<'a> {
    /// The aspect: `Ready`, `Failed`, `Stalled`, `OrphanMitigation`, an instance's `ParametersChanged`, or
    /// a binding's `Rotated`, `Expiring` or `SecretUpToDate`.
    #[serde(borrow)]
    pub r#type: Text<'a>,
    /// `True`, `False` or `Unknown`.
    pub status: Text<'a>,
    /// When `status` last changed.
    pub last_transition_time: Option<Time>,
    /// The cause of the last change, as one word for programs.
    pub reason: Text<'a>,
    /// The cause of the last change, for people.
    pub message: Text<'a>,
}
