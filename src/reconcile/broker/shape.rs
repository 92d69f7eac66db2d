//! A catalog's JSON. Each offering is read by itself, so that a bad one spoils no other.

use std::borrow::Cow;

use serde_json::value::RawValue;

use crate::{
    api::{Concept, List, MaintenanceInfo, OfferingSpec, OrEmpty, RawJson, Text},
    syntax::{
        Name,
        go_fields::{Field, Unreadable, fields},
        json::{MAX_DEPTH, Tree},
    },
};

/// The most services and plans in one catalog.
const MAX_OFFERINGS: usize = 20_000;
const MAX_TAGS: usize = 1000;
/// The most that the API server takes in one request.
const MAX_OBJECT: usize = 3 << 20;
/// Room for the longest ID in JSON, with every character escaped.
const MAX_ID: usize = 4 << 10;

/// An offering, as far as it can be read.
pub struct Listed<'a, T> {
    pub json: &'a str,
    pub id: Option<String>,
    pub fields: Result<T, Unreadable>,
}

pub struct Service<'a> {
    pub spec: OfferingSpec<'a>,
    plans: Vec<Field<'a>>,
}

/// The catalog's services, of which only one at a time takes memory. An error says why it is no catalog.
pub fn services(catalog: &str) -> Result<impl Iterator<Item = Listed<'_, Service<'_>>>, String> {
    // An error of syntax has the place, and nothing of the text.
    let json =
        serde_json::from_str(catalog).map_err(|why| format!("the reply is no JSON: {why}"))?;
    let unreadable = |why: Unreadable| format!("the reply {why}");
    let [services] = fields(json, ["services"]).map_err(unreadable)?;
    if !services.is_written() {
        return Err("the reply has no services array".into());
    }
    let services = services.items(MAX_OFFERINGS).map_err(unreadable)?;
    let plans = services
        .iter()
        .filter_map(|json| json.fields(["plans"]).ok()?[0].items(MAX_OFFERINGS).ok());
    if services.len() + plans.map(|plans| plans.len()).sum::<usize>() > MAX_OFFERINGS {
        return Err(unreadable(Unreadable::TooMany("services and plans", MAX_OFFERINGS)));
    }
    Ok(services.into_iter().map(|json| read(json, service)))
}

impl<'a> Service<'a> {
    pub fn plans(&self) -> impl Iterator<Item = Listed<'a, OfferingSpec<'a>>> {
        self.plans.iter().map(|json| read(*json, plan))
    }
}

/// The spec of one service or plan, from its JSON.
pub fn spec_of(concept: Concept, json: &str) -> Option<OfferingSpec<'_>> {
    let json = Field::from(serde_json::from_str::<&RawValue>(json).ok()?);
    if concept == Concept::Class { service(json).map(|service| service.spec) } else { plan(json) }
        .ok()
}

fn read<'a, T>(json: Field<'a>, rest: fn(Field<'a>) -> Result<T, Unreadable>) -> Listed<'a, T> {
    let id = json.fields(["id"]).ok().filter(|[id]| size_of(*id) <= MAX_ID);
    let id = id.and_then(|[id]| id.text().ok()?).filter(|id| !id.is_empty());
    Listed { json: json.json().map_or("", RawValue::get), id, fields: rest(json) }
}

fn size_of(field: Field<'_>) -> usize {
    field.json().map_or(0, |json| json.get().len())
}

/// Refuses fields that could not be stored, before they take any memory.
fn check_size<const N: usize>(fields: [Field<'_>; N]) -> Result<(), Unreadable> {
    let is_too_deep =
        |json: &RawValue| json.get().len() > MAX_DEPTH && Tree::new(json).depth() > MAX_DEPTH;
    let fits = fields.map(size_of).iter().sum::<usize>() <= MAX_OBJECT
        && !fields.iter().filter_map(|field| field.json()).any(is_too_deep);
    if fits { Ok(()) } else { Err(Unreadable::TooLarge) }
}

/// The fields that services and plans share.
fn offering(json: Field<'_>) -> Result<OfferingSpec<'_>, Unreadable> {
    let [id, name, description, metadata, bindable] =
        json.fields(["id", "name", "description", "metadata", "bindable"])?;
    check_size([id, name, description, metadata])?;
    Ok(OfferingSpec {
        external_id: text(id)?,
        external_name: text(name)?,
        description: text(description)?,
        external_metadata: free_form(metadata),
        bindable: bindable.flag()?,
        ..OfferingSpec::default()
    })
}

fn service(json: Field<'_>) -> Result<Service<'_>, Unreadable> {
    let [plans, tags, requires, updatable, bindings, instances, context] = json.fields([
        "plans",
        "tags",
        "requires",
        "plan_updateable",
        "bindings_retrievable",
        "instances_retrievable",
        "allow_context_updates",
    ])?;
    let texts =
        |list: Field<'_>| list.items(MAX_TAGS)?.into_iter().map(text).collect::<Result<_, _>>();
    check_size([tags, requires])?;
    let shared = offering(json)?;
    let spec = OfferingSpec {
        bindable: shared.bindable.or(Some(false)),
        plan_updatable: updatable.flag()?.or(Some(false)),
        binding_retrievable: OrEmpty(bindings.flag()? == Some(true)),
        instance_retrievable: OrEmpty(if_readable(instances.flag()) == Some(true)),
        allow_context_updates: OrEmpty(if_readable(context.flag()) == Some(true)),
        tags: List(texts(tags)?),
        requires: List(texts(requires)?),
        ..shared
    };
    Ok(Service { spec, plans: plans.items(MAX_OFFERINGS)? })
}

fn plan(json: Field<'_>) -> Result<OfferingSpec<'_>, Unreadable> {
    let [free, schemas, updatable, rotatable, polling, maintenance] = json.fields([
        "free",
        "schemas",
        "plan_updateable",
        "binding_rotatable",
        "maximum_polling_duration",
        "maintenance_info",
    ])?;
    check_size([schemas, maintenance])?;
    let [instance, binding] = schemas.fields(["service_instance", "service_binding"])?;
    let [create, update] = instance.fields(["create", "update"])?;
    let [bind] = binding.fields(["create"])?;
    let seconds = if_readable(polling.number()).unwrap_or_default();
    Ok(OfferingSpec {
        // The Open Service Broker API makes a plan free unless it says otherwise.
        free: OrEmpty(free.flag()?.unwrap_or(true)),
        instance_create_parameter_schema: schema(create)?,
        instance_update_parameter_schema: schema(update)?,
        service_binding_create_parameter_schema: schema(bind)?,
        plan_updatable: if_readable(updatable.flag()),
        binding_rotatable: OrEmpty(if_readable(rotatable.flag()) == Some(true)),
        maximum_polling_duration: OrEmpty((seconds.ceil() as u32).into()),
        maintenance_info: maintenance_info(maintenance).map(Into::into).unwrap_or_default(),
        ..offering(json)?
    })
}

fn maintenance_info(json: Field<'_>) -> Option<MaintenanceInfo<'_>> {
    let [version, description] = json.fields(["version", "description"]).ok()?;
    let version = text(version).ok().filter(|version| Name::External.fits(version))?;
    Some(MaintenanceInfo { version, description: text(description).unwrap_or_default() })
}

/// For a field that the Go controller ignores. A mistake in it must not take an offering away.
fn if_readable<T>(value: Result<Option<T>, Unreadable>) -> Option<T> {
    value.ok().flatten()
}

fn text(field: Field<'_>) -> Result<Text<'static>, Unreadable> {
    Ok(field.text()?.unwrap_or_default().into())
}

fn free_form(field: Field<'_>) -> RawJson<'_> {
    RawJson(field.json().map(Cow::Borrowed))
}

fn schema(operation: Field<'_>) -> Result<RawJson<'_>, Unreadable> {
    operation.fields(["parameters"]).map(|[parameters]| free_form(parameters))
}
