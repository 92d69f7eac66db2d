//! What is cached of each object: a few hundred bytes, however large the object is.

use std::{sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use serde::de::IgnoredAny;

use super::{
    Secret, SecretName,
    health::{Concern, Health},
    schedule,
};
use crate::{
    api::{
        BROKER_ANNOTATION, BrokerSpec, CLASS_ANNOTATION, Concept, InstanceSpec, Key, Kind,
        OfferingSpec, OfferingStatus, PROTECTED_BY_ANNOTATION, PROTECTION_LABEL, Reason, Scope,
        Status, StoredObject, Tier,
    },
    osb::{Endpoint, Login, Trust},
    syntax::Quoted,
};

/// The bytes that are kept of the reason for a broker's pause. Messages show fewer.
const MAX_PAUSE: usize = 400;

/// The record of any kind.
#[derive(Clone, PartialEq)]
pub enum Record {
    Broker(Arc<Broker>),
    Offering(Arc<Offering>),
    Instance(Arc<Instance>),
    Binding(Arc<Binding>),
}

impl Record {
    pub fn of(key: &Key, object: &StoredObject) -> Self {
        match key.kind.concept {
            Concept::Broker => Self::Broker(Broker::of(key, object).into()),
            Concept::Class | Concept::Plan => Self::Offering(Offering::of(key, object).into()),
            Concept::Instance => Self::Instance(Instance::of(object).into()),
            Concept::Binding => Self::Binding(Binding::of(object).into()),
        }
    }

    /// Whether it is an instance or a binding that waits for its finalizers.
    pub fn is_deleting(&self) -> bool {
        self.instance_or_binding().is_some_and(|service| service.is_deleting)
    }

    /// Classes and plans have none.
    pub fn health(&self) -> Option<Health> {
        match self {
            Self::Broker(broker) => Some(broker.health),
            _ => self.instance_or_binding().map(|service| service.health),
        }
    }

    pub fn instance_or_binding(&self) -> Option<&InstanceOrBinding> {
        match self {
            Self::Instance(instance) => Some(&instance.common),
            Self::Binding(binding) => Some(&binding.common),
            Self::Broker(_) | Self::Offering(_) => None,
        }
    }
}

/// How to call a broker.
#[derive(PartialEq)]
pub struct Broker {
    pub key: Key,
    pub uid: String,
    pub endpoint: Endpoint,
    pub auth: Option<Auth>,
    pub is_deleting: bool,
    /// Why it is paused, if it is.
    pub pause: Option<Box<str>>,
    pub health: Health,
    /// The last fetch of its catalog has failed.
    pub is_down: bool,
}

/// Where a broker's login is.
#[derive(Clone, PartialEq)]
pub struct Auth {
    pub secret: SecretName,
    is_basic: bool,
}

impl Broker {
    pub fn of(key: &Key, object: &StoredObject) -> Self {
        let spec: BrokerSpec = object.spec.view();
        let trust = match &spec.ca_bundle.0.0 {
            _ if *spec.insecure_skip_tls_verify => Trust::Anything,
            pem if pem.is_empty() => Trust::System,
            pem => Trust::Bundle(pem.clone()),
        };
        let auth = spec.auth_info.basic.get().or(spec.auth_info.bearer.get()).map(|method| Auth {
            secret: SecretName {
                namespace: key
                    .kind
                    .scope
                    .pick(&*method.secret_ref.namespace, &key.namespace)
                    .into(),
                name: method.secret_ref.name.to_string(),
            },
            is_basic: spec.auth_info.basic.is_set(),
        });
        let api_version = Some(&*spec.osb_api_version).filter(|version| !version.is_empty());
        Self {
            key: key.clone(),
            uid: object.uid().unwrap_or_default(),
            endpoint: Endpoint {
                url: spec.url.to_string(),
                trust,
                api_version: api_version.map(Into::into),
            },
            auth,
            is_deleting: object.is_deleting(),
            pause: object.pause().map(|why| why[..why.floor_char_boundary(MAX_PAUSE)].into()),
            health: Health::of(Concept::Broker, object),
            is_down: object.status.view::<Status>().has_reason(Reason::ErrorFetchingCatalog),
        }
    }
}

impl Auth {
    /// The login in the Secret. An error is a message.
    pub fn login(&self, secret: Option<&Secret>) -> Result<Login, String> {
        let [name, namespace] =
            [&self.secret.name, &self.secret.namespace].map(|text| Quoted(text));
        let secret =
            secret.ok_or_else(|| format!("there is no Secret {name} in namespace {namespace}"))?;
        let value =
            |key| secret.data.get(key).ok_or_else(|| format!("Secret {name} has no key {key}"));
        Ok(if self.is_basic {
            Login::Basic {
                username: value("username")?.clone(),
                password: value("password")?.clone(),
            }
        } else {
            Login::Bearer(value("token")?.trim_ascii_end().into())
        })
    }
}

/// A class or a plan.
#[derive(PartialEq)]
pub struct Offering {
    pub external_id: Arc<str>,
    pub external_name: Arc<str>,
    pub broker: Key,
    /// The name of a plan's class.
    pub class: Option<Arc<str>>,
    /// That class's external name, as the plan's annotation has it.
    pub class_annotation: Option<Box<str>>,
    /// The UID in its controller reference.
    pub controller: Option<Arc<str>>,
    pub is_free: bool,
    pub is_removed: bool,
    pub is_deleting: bool,
    pub has_finalizer: bool,
    pub is_being_restored: bool,
    pub is_bindable: Option<bool>,
    pub is_binding_retrievable: bool,
    pub is_instance_retrievable: bool,
    pub is_binding_rotatable: bool,
    /// A plan's maintenance version, or empty.
    pub version: Box<str>,
    /// For how long a plan's operations may be polled.
    pub max_polling: Option<Duration>,
    /// A hash of the fields that come from the broker's catalog.
    pub content: u64,
}

impl Offering {
    pub fn of(key: &Key, object: &StoredObject) -> Self {
        let spec: OfferingSpec = object.spec.view();
        let scope = key.kind.scope;
        Self {
            external_id: (*spec.external_id).into(),
            external_name: (*spec.external_name).into(),
            broker: key.sibling(Concept::Broker, spec.broker(scope)),
            class: (key.kind.concept == Concept::Plan)
                .then(|| (*spec.class_ref(scope).name).into()),
            class_annotation: object.annotation(CLASS_ANNOTATION).map(Into::into),
            controller: controller_of(object).map(|owner| (*owner.uid).into()),
            is_free: *spec.free,
            is_removed: *object.status.view::<OfferingStatus>().removed_from_broker_catalog,
            is_deleting: object.is_deleting(),
            has_finalizer: object.has_finalizer(),
            is_being_restored: object.is_being_restored(),
            is_bindable: spec.bindable,
            is_binding_retrievable: *spec.binding_retrievable,
            is_instance_retrievable: *spec.instance_retrievable,
            is_binding_rotatable: *spec.binding_rotatable,
            version: (*spec.maintenance_info.version).into(),
            max_polling: (*spec.maximum_polling_duration > 0)
                .then(|| Duration::from_secs(spec.maximum_polling_duration.unsigned_abs())),
            content: spec.content(key.kind.concept),
        }
    }
}

/// An object's controller reference.
pub fn controller_of(object: &impl ResourceExt) -> Option<&OwnerReference> {
    object.owner_references().iter().find(|owner| owner.controller == Some(true))
}

/// What instances and bindings share.
#[derive(Clone, PartialEq)]
pub struct InstanceOrBinding {
    pub uid: Box<str>,
    pub external_id: Arc<str>,
    /// The other IDs of a binding that rotates.
    further_ids: Box<[Arc<str>]>,
    pub is_deleting: bool,
    /// Whether the broker may hold it.
    pub may_exist: bool,
    /// Whether the broker has said that it made it.
    pub is_confirmed: bool,
    is_polling: bool,
    pub is_being_restored: bool,
    pub is_protected: bool,
    /// Whether a policy that matches it has yet to protect it.
    pub is_open_to_protection: bool,
    pub is_at_rest: bool,
    pub health: Health,
    pub concern: Option<Concern>,
}

impl InstanceOrBinding {
    pub fn of(kind: Kind, object: &StoredObject) -> Self {
        Self::with_status(kind, object, &object.status.view())
    }

    /// Every ID that the broker may hold something under.
    pub fn ids(&self) -> impl Iterator<Item = &Arc<str>> {
        self.further_ids.iter().chain([&self.external_id]).filter(|id| !id.is_empty())
    }

    /// Whether the broker has confirmed it, or is working on it.
    pub fn is_acknowledged(&self) -> bool {
        self.is_confirmed || self.is_polling
    }

    fn with_status(kind: Kind, object: &StoredObject, status: &Status<'_>) -> Self {
        let is_at_rest = if object.is_deleting() {
            !object.has_finalizer()
        } else {
            status.is_settled(kind.concept, object.metadata.generation.unwrap_or_default())
                && !status.has_reason(Reason::SecretMissing)
                && !status.lacks_stalled()
                && (kind == Kind::INSTANCE || !schedule::has_work(object, status))
        };
        Self {
            uid: object.uid().unwrap_or_default().into(),
            external_id: (*object.external_id()).into(),
            further_ids: status.further_ids(&object.external_id()).map(Into::into).collect(),
            is_deleting: object.is_deleting(),
            may_exist: status.teardown().may_exist(),
            is_confirmed: status.is_confirmed(),
            is_polling: status.is_polling(),
            is_being_restored: object.is_being_restored(),
            is_protected: object.is_protected(),
            is_open_to_protection: object.annotation(PROTECTED_BY_ANNOTATION).is_none()
                && object.labels().get(PROTECTION_LABEL).is_none_or(|value| value != "false")
                && !object.is_deleting()
                && !object.is_being_restored(),
            is_at_rest,
            health: Health::with_status(kind.concept, object, status),
            concern: Concern::of(object, status).map(|(concern, _)| concern),
        }
    }
}

/// The class and the plan that an instance is resolved to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Refs {
    pub class: Key,
    /// `None` from a change of plan until the new one is resolved.
    pub plan: Option<Key>,
}

impl Refs {
    pub fn of(instance: &StoredObject) -> Option<Self> {
        let namespace = instance.metadata.namespace.as_deref().unwrap_or_default();
        let spec: InstanceSpec = instance.spec.view();
        Scope::BOTH.into_iter().find_map(|scope| {
            let key = |tier: Tier| {
                let name = &spec.resolved(scope, tier).name;
                (!name.is_empty()).then(|| Key::new(tier.kind(scope), namespace, name))
            };
            Some(Self { class: key(Tier::Class)?, plan: key(Tier::Plan) })
        })
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.plan.iter().chain([&self.class])
    }
}

#[derive(PartialEq)]
pub struct Instance {
    pub common: InstanceOrBinding,
    pub refs: Option<Refs>,
    /// The name of its broker. Instances of earlier releases may not have it.
    pub broker: Option<Arc<str>>,
    /// The external ID of the plan that the broker last confirmed, or empty.
    pub confirmed_plan: Box<str>,
    /// Its maintenance version, or empty.
    pub version: Box<str>,
    /// Its provision is due or has been sent, and nothing has held that up.
    pub is_starting: bool,
    /// It is provisioned, and takes parameters from Secrets.
    pub has_secrets: bool,
    /// Bindings wait for these four, so a change of any wakes them.
    has_failed: bool,
    is_usable: bool,
    is_broker_busy: bool,
    is_paused: bool,
}

impl Instance {
    fn of(object: &StoredObject) -> Self {
        let status: Status = object.status.view();
        Self {
            common: InstanceOrBinding::with_status(Kind::INSTANCE, object, &status),
            refs: Refs::of(object),
            broker: object.annotation(BROKER_ANNOTATION).map(Into::into),
            confirmed_plan: status.external_properties.plan_id().into(),
            version: (*status.maintenance_version).into(),
            is_starting: status.conditions.is_empty()
                || status.has_reason(Reason::ProvisionRequestInFlight),
            has_secrets: status.is_provisioned()
                && object
                    .spec
                    .get::<Vec<IgnoredAny>>("parametersFrom")
                    .is_some_and(|all| !all.is_empty()),
            has_failed: status.has_failed(object.metadata.generation.unwrap_or_default()),
            is_usable: status.is_usable(),
            is_broker_busy: status.is_broker_busy(),
            is_paused: object.pause().is_some(),
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct Binding {
    pub common: InstanceOrBinding,
    pub instance: Key,
    /// The Secret's name, once the binding is bound.
    pub secret: Option<Box<str>>,
}

impl Binding {
    pub fn of(object: &StoredObject) -> Self {
        let status: Status = object.status.view();
        let is_bound = status.is_bound() && !object.is_deleting();
        Self {
            common: InstanceOrBinding::with_status(Kind::BINDING, object, &status),
            instance: Key::instance_of(object),
            secret: is_bound.then(|| SecretName::of(object).name.into()),
        }
    }
}
