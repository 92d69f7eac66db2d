//! The instances that do not have their plan's maintenance version.

use std::collections::HashMap;

use http::StatusCode;
use kube::ResourceExt;
use serde::Serialize;

use crate::{
    api::{Concept, Key, Kind, OfferingSpec, Scope, Status, StoredObject},
    k8s::{Collection, Error, RetryingClient},
    reconcile::cache::{Refs, health::Lag},
};

/// One such instance.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Behind {
    pub namespace: String,
    pub name: String,
    /// `None` if it is unknown.
    pub version: Option<String>,
    pub plan_version: String,
}

/// The maintenance version of each plan that has one, by its class and its external ID.
#[derive(Default)]
pub struct Versions(HashMap<(Key, String), String>);

impl Versions {
    /// Reads the plans that the user may list.
    pub async fn read(api: &RetryingClient, namespace: &str) -> Result<Self, Error> {
        let mut versions = Self::default();
        for scope in Scope::BOTH {
            let kind = Kind { concept: Concept::Plan, scope };
            let plans = Collection::catalog(kind, namespace).all();
            let listed = api.list(plans, |json| {
                let plan = StoredObject::salvage(json).unwrap_or_default();
                let spec: OfferingSpec = plan.spec.view();
                let version = &spec.maintenance_info.version;
                if !version.is_empty() {
                    let class =
                        Key::of(kind, &plan).sibling(Concept::Class, &spec.class_ref(scope).name);
                    versions.0.insert((class, spec.external_id.to_string()), version.to_string());
                }
            });
            match listed.await {
                Err(error)
                    if error.is(StatusCode::FORBIDDEN) || error.is(StatusCode::NOT_FOUND) => {}
                listed => drop(listed?),
            }
        }
        Ok(versions)
    }

    pub fn compare(&self, instance: &StoredObject) -> Option<Behind> {
        if self.0.is_empty() {
            return None;
        }
        let status: Status = instance.status.view();
        let plan = (Refs::of(instance)?.class, status.external_properties.plan_id().to_owned());
        let plan_version = self.0.get(&plan)?;
        let lag = Lag::of(&status.maintenance_version, plan_version)?;
        Some(Behind {
            namespace: instance.namespace().unwrap_or_default(),
            name: instance.name_any(),
            version: (lag == Lag::Behind).then(|| status.maintenance_version.to_string()),
            plan_version: plan_version.clone(),
        })
    }
}
