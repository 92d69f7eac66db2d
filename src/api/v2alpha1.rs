//! The fields that a `v2alpha1` ServiceInstance has in place of the selectors and refs. Rules never
//! read them: the API server converts every write to `v1beta1` before it asks.

use schemars::JsonSchema;

use super::{Object, Text};

/// The fields of the spec that only this version has.
#[derive(JsonSchema)]
pub struct Spec<'a> {
    /// The class to order. Give its scope and one of the other fields. It cannot change once it is
    /// resolved.
    pub class: Object<Class<'a>>,
    /// The plan, named in the same way as the class. It may be left out if the class has only one.
    pub plan: Object<Selector<'a>>,
    /// The class and plan that were selected. Set by the controller.
    pub resolved: Object<Resolved<'a>>,
}

/// A class.
#[derive(JsonSchema)]
pub struct Class<'a> {
    /// `Cluster` for a ClusterServiceClass, `Namespace` for a ServiceClass of this namespace.
    pub scope: Text<'a>,
    #[serde(flatten)]
    pub selector: Selector<'a>,
}

/// One of three ways to name a class or a plan.
#[derive(JsonSchema)]
pub struct Selector<'a> {
    /// Selects it by its `spec.externalName`.
    #[serde(rename = "externalName")]
    pub external_name: Text<'a>,
    /// Selects it by its `spec.externalID`.
    #[serde(rename = "externalID")]
    pub external_id: Text<'a>,
    /// Selects it by its `metadata.name`.
    pub name: Text<'a>,
}

/// The objects that an instance uses.
#[derive(JsonSchema)]
pub struct Resolved<'a> {
    /// `Cluster` or `Namespace`.
    pub scope: Text<'a>,
    /// The class's `metadata.name`.
    pub class: Text<'a>,
    /// The plan's `metadata.name`.
    pub plan: Text<'a>,
}

/// The fields that have a `scope`, without which they mean nothing.
pub const SCOPED: [&str; 2] = ["class", "resolved"];
/// The values of `scope`.
pub const SCOPES: [&str; 2] = ["Cluster", "Namespace"];
