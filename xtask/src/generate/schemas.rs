//! JSON Schemas of manifests, for editors and kubeconform, from the schemas that `check` uses.

use serde_json::{Value, json};
use service_catalog::{
    api::{AnyKind, Kind, MAX_ITEMS_KEYWORD, conversion::Version, policy, schema},
    tools::check::shape,
};

use super::{Files, NOTICE};

pub fn files() -> anyhow::Result<Files> {
    let catalog = Kind::ALL
        .map(|kind| (kind, Version::V1beta1))
        .into_iter()
        .chain([(Kind::INSTANCE, Version::V2alpha1)]);
    let catalog = catalog.map(|(kind, version)| {
        file(kind.into(), version.api_version(), shape::schema(kind.into(), version))
    });
    let policy = file(
        AnyKind::Policy,
        policy::API_VERSION,
        shape::schema(AnyKind::Policy, Version::V1beta1),
    );
    Ok(catalog.chain([policy]).collect())
}

fn file(kind: AnyKind, api_version: &str, shape: &Value) -> (String, String) {
    let mut root = shape.clone();
    // Nobody writes a status into a manifest, and its schema is most of the file.
    if let Some(status) = root["properties"].get_mut("status") {
        *status = json!({"type": "object", "description": "Written by the controller."});
    }
    schema::visit(&mut root, &mut |node| {
        let Some(node) = node.as_object_mut() else { return };
        if let Some(most) = node.remove(MAX_ITEMS_KEYWORD).filter(|_| node["type"] == "array") {
            node.insert("maxItems".into(), most);
        }
        // Kubernetes' formats are not those of JSON Schema.
        node.retain(|keyword, _| !keyword.starts_with("x-") && keyword != "format");
        if node.contains_key("properties") {
            node.insert("additionalProperties".into(), false.into());
        }
        // YAML's empty value reads as an absent field.
        if let Some(name) = node.get_mut("type") {
            *name = json!([name, "null"]);
        }
    });
    root["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    root["$comment"] = NOTICE.into();
    root["type"] = "object".into();
    root["required"] = json!(["apiVersion", "kind"]);
    root["properties"]["apiVersion"] = json!({"const": api_version});
    root["properties"]["kind"] = json!({"const": kind.name()});
    let version = api_version.rsplit('/').next().unwrap_or_default();
    (format!("schemas/{}_{version}.json", kind.name().to_lowercase()), format!("{root:#}\n"))
}
