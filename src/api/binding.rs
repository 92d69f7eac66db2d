//! ServiceBinding.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Always, Bytes, List, Object, ParametersFrom, RawJson, Ref, Resource, SecretRef, Status, Text,
    UserInfo, is_absent,
};

/// A binding.
pub type Binding<'a> = Resource<'a, BindingSpec<'a>, Status<'a>>;

/// The credentials to order. The spec cannot change: create another binding instead.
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
    /// Changes to make to the credentials, in order, before they are stored.
    pub secret_transforms: List<Object<Transform<'a>>>,
    /// The ID that the broker knows the binding by. It is unique. Leave it empty to have one
    /// generated: choosing one takes a permission.
    #[serde(rename = "externalID")]
    pub external_id: Text<'a>,
    /// Who created the binding, as the broker is told. Set by the server.
    pub user_info: Object<UserInfo<'a>>,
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
