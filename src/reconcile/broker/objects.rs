//! The object of one class or plan, as a relist writes it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use serde_json::json;

use super::shape;
use crate::{
    api::{API_VERSION, CLASS_ANNOTATION, Concept, Fields, Key, OfferingSpec, StoredObject, Tier},
    reconcile::{
        cache::{Broker, Offering},
        pass::{ClassOfPlan, Entry},
    },
};

/// Why a stored offering cannot stand for this broker's offering with this ID, if it cannot.
pub fn conflict(stored: &Offering, broker: &Key, id: &str) -> Option<&'static str> {
    if stored.broker != *broker {
        Some("has an ID that another broker uses")
    } else if *stored.external_id != *id {
        Some("has the object name of an entry with another ID")
    } else {
        None
    }
}

/// Whether a stored offering has all that the catalog says of it.
pub fn is_current(
    key: &Key,
    stored: &Offering,
    listed: &OfferingSpec<'_>,
    class: Option<&ClassOfPlan>,
) -> bool {
    stored.controller.is_some()
        && stored.content == listed.content(key.kind.concept)
        && class.is_none_or(|class| {
            stored.class.as_deref() == Some(&class.name)
                && stored.class_annotation.as_deref() == Some(&class.external_name)
        })
}

/// The object for an offering that has none yet.
pub fn created(
    key: &Key,
    entry: &Entry,
    class: Option<&ClassOfPlan>,
    broker: &Broker,
) -> StoredObject {
    let mut object =
        StoredObject { spec: Fields::of(&spec_of(key, entry)), ..StoredObject::new(key.kind) };
    object.metadata.name = Some(key.name.to_string());
    object.metadata.namespace = key.kind.scope.pick(None, Some(key.namespace.to_string()));
    object.spec.set(key.kind.scope.broker_field(), &*broker.key.name);
    complete(key, &mut object, class, broker);
    object
}

/// The stored object with the catalog's fields, or `None` if it has them already. Its broker,
/// its defaults, its labels and its other annotations stay.
pub fn updated(
    key: &Key,
    stored: &StoredObject,
    entry: &Entry,
    class: Option<&ClassOfPlan>,
    broker: &Broker,
) -> Result<Option<StoredObject>, &'static str> {
    let listed = spec_of(key, entry);
    let offering = Offering::of(key, stored);
    if let Some(why) = conflict(&offering, &broker.key, &listed.external_id) {
        return Err(why);
    }
    if is_current(key, &offering, &listed, class) {
        return Ok(None);
    }
    let spec = stored.spec.edited(|own: &mut OfferingSpec| {
        let kept = std::mem::take(own);
        *own = OfferingSpec {
            cluster_service_broker_name: kept.cluster_service_broker_name,
            service_broker_name: kept.service_broker_name,
            default_provision_parameters: kept.default_provision_parameters,
            ..listed
        };
    });
    let mut object = StoredObject { spec, ..stored.clone() };
    complete(key, &mut object, class, broker);
    Ok(Some(object))
}

fn spec_of<'e>(key: &Key, entry: &'e Entry) -> OfferingSpec<'e> {
    shape::spec_of(key.kind.concept, entry.json()).unwrap_or_default()
}

/// Adds the owner, a plan's class, and the fields that Go writes even when they are false.
fn complete(key: &Key, object: &mut StoredObject, class: Option<&ClassOfPlan>, broker: &Broker) {
    if let Some(class) = class {
        object.spec.set(key.kind.scope.ref_field(Tier::Class), &json!({"name": class.name}));
        object.annotations_mut().insert(CLASS_ANNOTATION.into(), class.external_name.clone());
    }
    let always_written = match key.kind.concept {
        Concept::Class => {
            json!({"bindable": false, "bindingRetrievable": false, "planUpdatable": false})
        }
        _ => json!({"free": false}),
    };
    object.spec.fill_in(&always_written);
    let owners = object.metadata.owner_references.get_or_insert_default();
    if owners.iter().all(|owner| owner.controller != Some(true)) {
        owners.retain(|owner| owner.uid != broker.uid);
        owners.push(OwnerReference {
            api_version: API_VERSION.into(),
            kind: broker.key.kind.name().into(),
            name: broker.key.name.to_string(),
            uid: broker.uid.clone(),
            controller: Some(true),
            block_owner_deletion: Some(false),
        });
    }
}
