//! Each kind's schema, derived from its type. The CRDs and the type errors both come from it.

use std::sync::OnceLock;

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::Value;

use super::{Binding, Broker, Concept, Instance, Kind, Offering};

/// The schema of everything that the kind's type reads, including the fields of the other scope.
pub fn of_type(concept: Concept) -> &'static Value {
    static SCHEMAS: [OnceLock<Value>; 5] = [const { OnceLock::new() }; 5];
    SCHEMAS[concept as usize].get_or_init(|| match concept {
        Concept::Broker => derive::<Broker>(),
        Concept::Class | Concept::Plan => derive::<Offering>(),
        Concept::Instance => derive::<Instance>(),
        Concept::Binding => derive::<Binding>(),
    })
}

/// The schema of the fields that the kind has.
pub fn of_kind(kind: Kind) -> Value {
    let mut schema = of_type(kind.concept).clone();
    visit(&mut schema, &mut |node| {
        let Some(Value::Object(fields)) = node.get_mut("properties") else { return };
        fields.retain(|_, field| {
            let only = field.as_object_mut().and_then(|field| field.remove("x-only"));
            only.is_none_or(|kinds| {
                kinds.as_array().is_some_and(|k| k.contains(&kind.name().into()))
            })
        });
    });
    schema
}

/// The schema of an object's member, if the object may have it.
pub fn of_member<'s>(object: &'s Value, key: &str) -> Option<&'s Value> {
    object["properties"].get(key).or(object.get("additionalProperties"))
}

/// Calls `each` on a schema and then on every schema inside it.
pub fn visit(schema: &mut Value, each: &mut impl FnMut(&mut Value)) {
    each(schema);
    for (keyword, inner) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(fields)) => {
                fields.values_mut().for_each(|f| visit(f, each))
            }
            ("items" | "additionalProperties", inner) => visit(inner, each),
            _ => {}
        }
    }
}

/// A type's schema in the OpenAPI dialect, with nothing but its shape and its descriptions.
pub fn derive<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    visit(&mut schema, &mut |node| {
        let Some(node) = node.as_object_mut() else { return };
        node.retain(|key, _| {
            !["$schema", "title", "default", "nullable", "required"].contains(&key.as_str())
        });
        if let Some(Value::String(description)) = node.get_mut("description") {
            *description = description.replace('\n', " ");
        }
    });
    schema
}
