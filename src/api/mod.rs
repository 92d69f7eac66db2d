//! The eight kinds, and CatalogPolicy.
//!
//! The types of their specs and statuses borrow from the JSON that they were read from, own what
//! is put into them, and can be written again. A [`StoredObject`] owns a whole object, unknown
//! fields included.
//!
//! Equality on these types is equality of meaning: an absent field equals its empty value, and
//! durations compare by length. Go clients re-spell every spec that they write, and that must
//! never count as a change.
//!
//! A cluster-scoped kind and its namespaced counterpart share one type. The comments on fields
//! become the descriptions in the CRDs.

mod binding;
pub mod binding_id;
mod broker;
pub mod conversion;
mod credentials;
pub mod decode;
mod decode_error;
pub mod field_manager;
mod instance;
mod key;
mod kind;
pub mod labels;
mod meta;
mod offering;
mod operation;
mod parsed;
mod permission;
pub mod policy;
mod properties;
mod reason;
pub mod schema;
mod shared;
mod status;
mod stored;
pub mod v2alpha1;
mod wire;

pub use self::{
    binding::*,
    broker::*,
    credentials::*,
    decode_error::{DecodeError, DecodeErrorKind},
    instance::*,
    key::Key,
    kind::*,
    meta::*,
    offering::*,
    operation::Operation,
    parsed::*,
    permission::Permission,
    properties::Properties,
    reason::Reason,
    shared::*,
    status::*,
    stored::{Fields, StoredObject},
    wire::*,
};

/// The API group of all eight kinds.
pub const GROUP: &str = "servicecatalog.k8s.io";
/// The version that the controller and the webhooks speak.
pub const VERSION: &str = "v1beta1";
/// The `apiVersion` of catalog objects.
pub const API_VERSION: &str = "servicecatalog.k8s.io/v1beta1";
/// Keeps an object until the controller has told its broker of the deletion, and a class or plan for
/// as long as an instance refers to it.
pub const FINALIZER: &str = "kubernetes-incubator/service-catalog";
/// Says what a deletion does at the broker: `abandon` or `retry`.
pub const ON_DELETE_ANNOTATION: &str = "servicecatalog.k8s.io/on-delete";
/// Stops every call for an instance or a binding, or to a broker. Its value says why.
pub const PAUSED_ANNOTATION: &str = "servicecatalog.k8s.io/paused";
/// The webhook notes that `secretTransforms` have changed, on a binding whose status has no checksum of them.
pub const TRANSFORMS_CHANGED_ANNOTATION: &str = "servicecatalog.k8s.io/transforms-changed";
/// Any new value ends the pause before an instance's or a binding's next try.
pub const RETRY_ANNOTATION: &str = "servicecatalog.k8s.io/retry";
/// The ID that the webhook generated for an instance or a binding, when it was created.
pub const GENERATED_ID_ANNOTATION: &str = "servicecatalog.k8s.io/generated-id";
/// The name of an instance's broker. It does not change once the instance's class is resolved.
pub const BROKER_ANNOTATION: &str = "servicecatalog.k8s.io/broker";
/// The external name of an instance's or a plan's class.
pub const CLASS_ANNOTATION: &str = "servicecatalog.k8s.io/class";
/// The policy that set the protection label. It stays when the label is removed, so that the label is
/// not set again.
pub const PROTECTED_BY_ANNOTATION: &str = "servicecatalog.k8s.io/protected-by";
/// On a Secret: the ID of the binding whose credentials it holds.
pub const BINDING_ID_ANNOTATION: &str = "servicecatalog.k8s.io/binding-id";
/// On a Secret: a [`SecretRecord`] as JSON.
pub const SECRET_RECORD_ANNOTATION: &str = "servicecatalog.k8s.io/written";
/// With `true`, keeps an instance, a binding or a broker from being deleted.
pub const PROTECTION_LABEL: &str = "servicecatalog.k8s.io/prevent-deletion";
/// On the instances' CRD, stops the controller from doing anything. Its value says why. There it
/// lasts as long as the objects do, whatever happens to the chart or its namespace.
pub const HALT_ANNOTATION: &str = "servicecatalog.k8s.io/halted";
/// The Lease that the controller's replicas compete for.
pub const LEASE: &str = "service-catalog-controller-manager";
/// Marks a create as the restore of an object from a backup.
pub const RESTORE_ANNOTATION: &str = "migration.servicecatalog.k8s.io/restore";
/// On an object that a restore has not finished with. The controller leaves such an object alone.
pub const RESTORING_ANNOTATION: &str = "migration.servicecatalog.k8s.io/restoring";
/// The group of `restores`, `externalids` and `abandonedservices`. They exist only as permissions in RBAC.
pub const PERMISSIONS_GROUP: &str = "migration.servicecatalog.k8s.io";
/// Where `kubectl apply` keeps the manifest that it last applied.
pub const LAST_APPLIED_ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Carries what one version of an instance cannot express.
pub const CONVERSION_ANNOTATION: &str = "conversion.servicecatalog.k8s.io/original";
/// Kubernetes' limit on the keys and values of an object's annotations, in bytes.
pub const MAX_ANNOTATIONS: usize = 256 << 10;
