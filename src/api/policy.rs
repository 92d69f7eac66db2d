//! CatalogPolicy: what may be ordered in a namespace, and what may not be deleted.
//!
//! It has a group of its own, and is not one of the catalog's eight kinds.

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{List, Map, Object, Text};
use crate::syntax::Path;

/// The API group of CatalogPolicy.
pub const GROUP: &str = "policy.servicecatalog.k8s.io";
/// Its one version.
pub const VERSION: &str = "v1alpha1";
/// Its `apiVersion`.
pub const API_VERSION: &str = "policy.servicecatalog.k8s.io/v1alpha1";
/// The name of its CustomResourceDefinition.
pub const CRD_NAME: &str = "catalogpolicies.policy.servicecatalog.k8s.io";

/// The fields in which `null` can count as absent. In any other, that would widen the policy.
pub const MAY_BE_NULL: [&str; 3] = ["action", "message", "max"];

/// The schema of a policy's spec.
pub fn spec_schema() -> &'static Value {
    static SCHEMA: LazyLock<Value> = LazyLock::new(super::schema::derive::<PolicySpec>);
    &SCHEMA
}

/// What the selected namespaces may order. Every policy that selects a namespace must be met.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicySpec<'a> {
    /// The namespaces that this applies to, by their labels. Without it, every namespace.
    #[serde(borrow)]
    pub namespace_selector: Object<LabelSelector<'a>>,
    /// `Deny`, the default, refuses an instance that breaks this policy. `Warn` admits it with a
    /// warning.
    pub action: Text<'a>,
    /// Added to each denial or warning, such as whom to ask. At most 512 bytes.
    pub message: Text<'a>,
    /// Only plans that match one of these may be ordered. Without it every plan may be, and with an
    /// empty list none.
    pub allow: Option<List<Object<Matcher<'a>>>>,
    /// Plans that match one of these may not be ordered, whatever `allow` says.
    pub deny: List<Object<Matcher<'a>>>,
    /// Limits on the number of instances, in each namespace by itself.
    pub quotas: List<Object<Quota<'a>>>,
    /// Instances of plans that match one of these, and their bindings, get the label
    /// `servicecatalog.k8s.io/prevent-deletion`.
    pub protect: List<Object<Matcher<'a>>>,
}

impl<'a> PolicySpec<'a> {
    /// Every matcher, and where it is.
    pub fn matchers(&self) -> Vec<(Path, &Matcher<'a>)> {
        let lists = [
            ("allow", self.allow.as_ref()),
            ("deny", Some(&self.deny)),
            ("protect", Some(&self.protect)),
        ];
        let mut all = Vec::new();
        for (field, list) in lists {
            let matchers = list.into_iter().flat_map(|list| list.iter()).enumerate();
            all.extend(
                matchers.map(|(index, matcher)| (Path::spec(field).index(index), &**matcher)),
            );
        }
        let quotas = self.quotas.iter().enumerate();
        all.extend(
            quotas.map(|(index, quota)| (Path::spec("quotas").index(index), &quota.matcher)),
        );
        all
    }
}

/// A Kubernetes label selector. All of its parts must hold.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector<'a> {
    /// Labels that the namespace must have, with these values.
    #[serde(borrow)]
    pub match_labels: Map<'a, Text<'a>, 1000>,
    /// Conditions on the namespace's labels.
    pub match_expressions: List<Object<Expression<'a>>>,
}

/// One condition on a label.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Expression<'a> {
    /// The label's key.
    #[serde(borrow)]
    pub key: Text<'a>,
    /// `In`, `NotIn`, `Exists` or `DoesNotExist`.
    pub operator: Text<'a>,
    /// The values for `In` and `NotIn`.
    pub values: List<Text<'a>>,
}

/// A set of plans. Every field that is given must hold, so `{}` matches all.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Matcher<'a> {
    /// The names of brokers.
    #[serde(borrow)]
    pub brokers: Option<List<Text<'a>>>,
    /// The external names or IDs of classes.
    pub classes: Option<List<Text<'a>>>,
    /// The external names or IDs of plans. An ID still matches after the broker has renamed the plan.
    pub plans: Option<List<Text<'a>>>,
    /// Whether the plan is free.
    pub free: Option<bool>,
    /// `Cluster` or `Namespace`: the scope of the plan's broker. Without it, either matches, except
    /// in `allow`, where it means `Cluster`, since a tenant's own broker can call anything free.
    pub scope: Option<Text<'a>>,
}

/// A set of plans, and how many instances of them a namespace may have.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Quota<'a> {
    #[serde(borrow, flatten)]
    pub matcher: Matcher<'a>,
    /// The most instances, those that are being deleted included. Required.
    pub max: Option<i64>,
}
