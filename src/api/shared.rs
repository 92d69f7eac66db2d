//! Structures that several kinds share.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::wire::{List, Object, OrEmpty, Text, Time};

/// A reference to an object by name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Ref<'a> {
    /// The object's `metadata.name`.
    #[serde(borrow, skip_serializing_if = "str::is_empty")]
    pub name: Text<'a>,
}

/// A reference to a Secret.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SecretRef<'a> {
    /// The Secret's name.
    #[serde(borrow)]
    pub name: Text<'a>,
    /// The Secret's namespace. A ServiceBroker ignores it and always reads from its own.
    pub namespace: Text<'a>,
}

/// One source of parameters.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ParametersFrom<'a> {
    /// A key of a Secret in this namespace. Whoever names it must be allowed to get the Secret.
    #[serde(borrow)]
    pub secret_key_ref: Object<SecretKeyRef<'a>>,
}

/// One key of a Secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SecretKeyRef<'a> {
    /// The Secret's name.
    #[serde(borrow)]
    pub name: Text<'a>,
    /// The key, whose value is a JSON object of parameters.
    pub key: Text<'a>,
}

/// A Kubernetes user.
#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct UserInfo<'a> {
    /// The user's name.
    #[serde(borrow)]
    pub username: Text<'a>,
    /// The user's unique ID, if the authenticator gives one.
    // Written even when empty, since the fork's CRDs require the key.
    pub uid: Text<'a>,
    /// The groups that the user belongs to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: List<Text<'a>>,
    /// Further attributes from the authenticator.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, Vec<String>>")]
    pub extra: OrEmpty<BTreeMap<Text<'a>, List<Text<'a>>>>,
}

/// One aspect of an object's state.
#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition<'a> {
    /// The aspect: `Ready`, `Failed` or, on an instance, `OrphanMitigation`.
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
