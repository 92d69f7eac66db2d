//! ServiceBinding.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    Always, Bytes, Int, List, Map, Nanos, Object, ParametersFrom, Parsed, RawJson, Ref, Resource,
    SecretRef, Status, Text, UserInfo, is_absent,
};
use crate::syntax::{hex, jsonpath::Escape};

const DEFAULT_OVERLAP: Duration = Duration::from_secs(48 * 3600);

/// A binding.
pub type Binding<'a> = Resource<'a, BindingSpec<'a>, Status<'a>>;

/// The credentials to order. Only `rotation`, `rotateRequests`, `secretTemplate` and `secretTransforms` can
/// change.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BindingSpec<'a> {
    /// The ServiceInstance to bind to, in this namespace. Required.
    #[serde(borrow)]
    pub instance_ref: Always<Ref<'a>>,
    /// An object of settings for the broker. Whoever can read the binding can read them, so put
    /// secrets in `parametersFrom`.
    pub parameters: RawJson<'a>,
    /// Secrets with further parameters. No top-level key may be given twice.
    pub parameters_from: List<Object<ParametersFrom<'a>>>,
    /// The Secret that receives the credentials, and is deleted with the binding. Defaults to the
    /// binding's name.
    pub secret_name: Text<'a>,
    /// Changes to make to the credentials, in order, before they are stored. A correction applies at
    /// once if the broker hands the credentials over again, and otherwise with the next rotation.
    pub secret_transforms: List<Object<Transform<'a>>>,
    /// The Secret's type, labels and annotations. Giving one takes the permission to create Secrets.
    pub secret_template: Object<SecretTemplate<'a>>,
    /// Has the credentials replaced on a schedule, and before they expire.
    pub rotation: Object<Rotation>,
    /// Raise this counter to rotate now, or to try a failed binding again. A lower value is ignored.
    pub rotate_requests: Int,
    /// The ID that the broker knows the binding by. It is unique, and each rotation gives it a new one.
    /// Leave it empty to have one generated: choosing one takes a permission.
    #[serde(rename = "externalID")]
    pub external_id: Text<'a>,
    /// Who created the binding or last asked for a rotation, as the broker is told. Set by the server.
    pub user_info: Object<UserInfo<'a>>,
}

impl BindingSpec<'_> {
    /// A hash of what the transforms mean, however they are spelled.
    pub fn transforms_checksum(&self) -> String {
        hex(&Sha256::digest(serde_json::to_vec(&self.secret_transforms).unwrap_or_default()))
    }
}

/// When credentials are replaced.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Rotation {
    /// The greatest age of the credentials, such as `2160h`. Without it they are replaced only before
    /// they expire, and on request.
    pub every: Option<Parsed<Nanos>>,
    /// For how long the old credentials go on working. The default is `48h`.
    pub overlap: Option<Parsed<Nanos>>,
}

impl Rotation {
    pub fn every(&self) -> Option<Duration> {
        self.every.and_then(|every| every.0.unsigned()).filter(|every| !every.is_zero())
    }

    pub fn overlap(&self) -> Duration {
        self.overlap.and_then(|overlap| overlap.0.unsigned()).unwrap_or(DEFAULT_OVERLAP)
    }
}

/// All of a Secret but its data.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct SecretTemplate<'a> {
    /// `Opaque`, which is the default, `kubernetes.io/basic-auth`, `kubernetes.io/dockerconfigjson`,
    /// `kubernetes.io/ssh-auth`, `kubernetes.io/tls` or `servicebinding.io/TYPE`. It cannot change.
    #[serde(borrow)]
    pub r#type: Text<'a>,
    /// Labels for the Secret. Those that others have set stay.
    pub labels: Map<'a, Text<'a>, 100>,
    /// Annotations for the Secret. Those that others have set stay.
    pub annotations: Map<'a, Text<'a>, 100>,
}

impl SecretTemplate<'_> {
    pub fn secret_type(&self) -> &str {
        if self.r#type.is_empty() { "Opaque" } else { &self.r#type }
    }
}

/// One change to the credentials. Give one field.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Transform<'a> {
    /// Adds a key. Its value is the first given of `jsonPathExpression`, `stringValue` and `value`.
    #[serde(borrow)]
    pub add_key: Object<AddKey<'a>>,
    /// Renames a key.
    pub rename_key: Object<RenameKey<'a>>,
    /// Adds every key of another Secret.
    pub add_keys_from: Object<AddKeysFrom<'a>>,
    /// Removes a key.
    pub remove_key: Object<RemoveKey<'a>>,
}

/// A key to add.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AddKey<'a> {
    /// The key to add.
    #[serde(borrow)]
    pub key: Text<'a>,
    /// The value, as base64.
    pub value: Option<Bytes>,
    /// The value, as text.
    pub string_value: Option<Text<'a>>,
    /// A JSONPath template, such as `{.host}:{.port}`, to evaluate on the credentials.
    pub json_path_expression: Option<Text<'a>>,
    /// `URL` or `JSON`: escapes each value that the template selects, and not its literal text.
    pub escape: Text<'a>,
}

impl AddKey<'_> {
    /// `None` if `escape` has an unknown value.
    pub fn escape(&self) -> Option<Escape> {
        self.escape.parse().ok()
    }
}

/// A key to rename.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct RenameKey<'a> {
    /// The key's present name.
    #[serde(borrow)]
    pub from: Text<'a>,
    /// The key's new name.
    pub to: Text<'a>,
}

/// A Secret to copy.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AddKeysFrom<'a> {
    /// The Secret, by name and namespace. Whoever creates the binding must be allowed to get it.
    #[serde(borrow)]
    pub secret_ref: Object<SecretRef<'a>>,
}

/// A key to remove.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct RemoveKey<'a> {
    /// The key to remove.
    #[serde(borrow)]
    pub key: Text<'a>,
}
