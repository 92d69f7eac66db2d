//! What the measurements fill a catalog with.

use std::fs;

use anyhow::Context;
use serde_json::{Value, json};
use service_catalog::api::{API_VERSION, Kind};

use crate::harness::{http::Http, url_of};

/// One of the load test's reviews.
pub fn review(name: &str) -> anyhow::Result<Value> {
    Ok(serde_json::from_slice(&fs::read(crate::repo("benches/data").join(name))?)?)
}

pub fn create(api: &Http, kind: &str, name: &str, spec: &Value) -> anyhow::Result<Value> {
    let object =
        json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec});
    api.post(&url_of(Kind::named(kind).context("no such kind")?, "default"), object)?.ok()
}

/// The parameters of the load test's instance.
pub fn parameters() -> anyhow::Result<Value> {
    Ok(review("instance-create.json")?["request"]["object"]["spec"]["parameters"].take())
}

/// A class with one plan, whose three schemas are each 10 KB and like no other plan's.
pub fn offer(api: &Http, n: usize) -> anyhow::Result<()> {
    let name = format!("offer-{n}");
    let mut spec = json!({
        "clusterServiceBrokerName": "b",
        "externalName": name,
        "externalID": name,
        "description": "d",
        "bindable": true,
    });
    create(api, "ClusterServiceClass", &name, &spec)?;
    let property = |p| {
        (
            format!("setting{p}"),
            json!({
                "type": "string",
                "maxLength": n + 1,
                "pattern": format!("^[a-z]{{0,{}}}$", p % 5 + 1),
                "description": "x".repeat(120),
            }),
        )
    };
    let schema = json!({"type": "object", "properties": (0..50).map(property).collect::<Value>()});
    for field in [
        "instanceCreateParameterSchema",
        "instanceUpdateParameterSchema",
        "serviceBindingCreateParameterSchema",
    ] {
        spec[field] = schema.clone();
    }
    spec["externalMetadata"] = json!({"costs": [{"amount": {"eur": n}, "unit": "MONTHLY"}]});
    spec["clusterServiceClassRef"] = json!({"name": name});
    create(api, "ClusterServicePlan", &name, &spec).map(drop)
}

pub fn order(api: &Http, name: &str, offer: usize, parameters: &Value) -> anyhow::Result<()> {
    let spec = json!({"clusterServiceClassExternalName": format!("offer-{offer}"), "parameters": parameters});
    create(api, "ServiceInstance", name, &spec).map(drop)
}
