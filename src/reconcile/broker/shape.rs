//! A catalog's JSON. Each offering is read by itself, so that a bad one spoils no other.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::api::{Flag, List, Object, OfferingSpec, OrEmpty, RawJson, Text};

/// The most services and plans in one catalog.
const MAX_OFFERINGS: usize = 20_000;

/// An offering, as far as it can be read.
pub struct Listed<'a, T> {
    pub id: Option<Text<'a>>,
    /// `None` if a field has the wrong type.
    pub fields: Option<T>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Service<'a> {
    #[serde(borrow)]
    pub id: Text<'a>,
    pub name: Text<'a>,
    description: Text<'a>,
    metadata: RawJson<'a>,
    bindable: Flag,
    plan_updateable: Flag,
    bindings_retrievable: Flag,
    tags: List<Text<'a>>,
    requires: List<Text<'a>>,
    plans: List<&'a RawValue, MAX_OFFERINGS>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Plan<'a> {
    #[serde(borrow)]
    pub id: Text<'a>,
    pub name: Text<'a>,
    description: Text<'a>,
    metadata: RawJson<'a>,
    free: Option<bool>,
    bindable: Option<bool>,
    schemas: Object<Schemas<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Schemas<'a> {
    #[serde(borrow)]
    service_instance: Object<Operations<'a>>,
    service_binding: Object<Operations<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Operations<'a> {
    #[serde(borrow)]
    create: Object<Input<'a>>,
    update: Object<Input<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Input<'a> {
    #[serde(borrow)]
    parameters: RawJson<'a>,
}

/// The catalog's services. An error says why it is no catalog.
pub fn services(catalog: &str) -> Result<Vec<Listed<'_, Service<'_>>>, String> {
    #[derive(Deserialize)]
    struct Catalog<'a> {
        #[serde(borrow)]
        services: Option<List<&'a RawValue, MAX_OFFERINGS>>,
    }
    let wrong = || {
        format!("the reply has no services array, or more than {MAX_OFFERINGS} services and plans")
    };
    let services =
        serde_json::from_str::<Catalog>(catalog).ok().and_then(|catalog| catalog.services);
    let mut count = 0;
    let mut listed = Vec::new();
    for json in services.ok_or_else(wrong)?.0 {
        let service: Listed<Service> = read(json);
        count += 1 + service.fields.as_ref().map_or(0, |service| service.plans.len());
        if count > MAX_OFFERINGS {
            return Err(wrong());
        }
        listed.push(service);
    }
    Ok(listed)
}

fn read<'a, T: Deserialize<'a> + Default>(json: &'a RawValue) -> Listed<'a, T> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Identified<'a> {
        #[serde(borrow)]
        id: Text<'a>,
    }
    let identified =
        serde_json::from_str::<Object<Identified>>(json.get()).ok().and_then(Object::into_inner);
    Listed {
        id: identified.map(|identified| identified.id).filter(|id| !id.is_empty()),
        fields: serde_json::from_str::<Object<T>>(json.get()).ok().and_then(Object::into_inner),
    }
}

impl<'a> Service<'a> {
    pub fn plans(&self) -> Vec<Listed<'a, Plan<'a>>> {
        self.plans.iter().map(|json| read(json)).collect()
    }

    pub fn spec(&self) -> OfferingSpec<'a> {
        OfferingSpec {
            external_id: self.id.clone(),
            external_name: self.name.clone(),
            description: self.description.clone(),
            external_metadata: self.metadata.clone(),
            bindable: Some(*self.bindable),
            plan_updatable: self.plan_updateable,
            binding_retrievable: self.bindings_retrievable,
            tags: self.tags.clone(),
            requires: self.requires.clone(),
            ..OfferingSpec::default()
        }
    }
}

impl<'a> Plan<'a> {
    /// The Open Service Broker API makes a plan free unless it says otherwise.
    pub fn is_free(&self) -> bool {
        self.free.unwrap_or(true)
    }

    pub fn spec(&self) -> OfferingSpec<'a> {
        let Schemas { service_instance, service_binding } = &*self.schemas;
        OfferingSpec {
            external_id: self.id.clone(),
            external_name: self.name.clone(),
            description: self.description.clone(),
            external_metadata: self.metadata.clone(),
            free: OrEmpty(self.is_free()),
            bindable: self.bindable,
            instance_create_parameter_schema: service_instance.create.parameters.clone(),
            instance_update_parameter_schema: service_instance.update.parameters.clone(),
            service_binding_create_parameter_schema: service_binding.create.parameters.clone(),
            ..OfferingSpec::default()
        }
    }
}
