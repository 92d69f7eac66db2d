//! What a plan's JSON Schema says of each parameter, for showing it and for typing it.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use crate::{
    admission::json_schema::Patterns,
    api::{OfferingSpec, Purpose, StoredObject},
};

/// A schema can refer to itself, so each walk through one is bounded.
const MAX_PARTS: usize = 50;
const MAX_DEPTH: usize = 5;
const MAX_PARAMETERS: usize = 1000;

/// One of a plan's schemas. Null if it has none that can be read.
pub fn of_plan(plan: &StoredObject, purpose: Purpose) -> Value {
    let spec: OfferingSpec = plan.spec.view();
    spec.schema(purpose).and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
}

/// A place in a schema, with all that it refers to or is composed of.
#[derive(Clone)]
pub struct Node<'s> {
    root: &'s Value,
    /// Each says whether it always applies, and is no mere alternative.
    parts: Vec<(&'s Value, bool)>,
}

/// One row of a plan's parameters.
#[derive(Serialize)]
pub struct Parameter<'s> {
    /// With dots, as `-p` takes it.
    pub name: String,
    pub types: Vec<&'s str>,
    pub required: bool,
    pub default: Option<&'s Value>,
    pub choices: Vec<&'s Value>,
    pub minimum: Option<&'s Value>,
    pub maximum: Option<&'s Value>,
    pub description: &'s str,
}

impl<'s> Node<'s> {
    pub fn root(root: &'s Value) -> Self {
        Self::at(root, vec![(root, true)])
    }

    fn at(root: &'s Value, mut parts: Vec<(&'s Value, bool)>) -> Self {
        let mut next = 0;
        while let Some(&(part, applies)) = parts.get(next).filter(|_| parts.len() < MAX_PARTS) {
            let target =
                part["$ref"].as_str().and_then(|pointer| root.pointer(pointer.strip_prefix('#')?));
            parts.extend(target.map(|target| (target, applies)));
            for keyword in ["allOf", "anyOf", "oneOf"] {
                let members = part[keyword].as_array().into_iter().flatten();
                parts.extend(members.map(|member| (member, applies && keyword == "allOf")));
            }
            next += 1;
        }
        Self { root, parts }
    }

    /// Each value of a keyword.
    fn all(&self, keyword: &str) -> impl Iterator<Item = (&'s Value, bool)> {
        self.parts.iter().filter_map(move |&(part, applies)| Some((part.get(keyword)?, applies)))
    }

    fn first(&self, keyword: &str) -> Option<&'s Value> {
        self.all(keyword).find(|(_, applies)| *applies).map(|(value, _)| value)
    }

    fn below(&self, parts: impl Iterator<Item = &'s Value>) -> Self {
        Self::at(self.root, parts.map(|part| (part, true)).collect())
    }

    pub fn has_property(&self, name: &str) -> bool {
        self.all("properties").any(|(properties, _)| properties.get(name).is_some())
    }

    pub fn property(&self, name: &str) -> Self {
        if self.has_property(name) {
            let named = self.all("properties").filter_map(|(properties, _)| properties.get(name));
            return self.below(named);
        }
        let mut patterns = Patterns::default();
        let by_pattern = self.all("patternProperties").filter_map(|(all, _)| all.as_object());
        let matching = by_pattern.flatten().filter(|(pattern, _)| patterns.matches(pattern, name));
        let matched = self.below(matching.map(|(_, schema)| schema));
        if matched.parts.is_empty() {
            self.below(self.all("additionalProperties").map(|(schema, _)| schema))
        } else {
            matched
        }
    }

    pub fn items(&self) -> Self {
        self.below(self.all("items").map(|(schema, _)| schema))
    }

    fn choices(&self) -> Vec<&'s Value> {
        let listed = self.all("enum").filter_map(|(values, _)| values.as_array()).flatten();
        listed.chain(self.all("const").map(|(value, _)| value)).collect()
    }

    /// The types that it names or, failing that, those of its choices and its default.
    pub fn types(&self) -> Vec<&'s str> {
        let named = self
            .all("type")
            .flat_map(|(types, _)| types.as_array().map_or(std::slice::from_ref(types), |all| all));
        let mut types: Vec<&'s str> = named.filter_map(Value::as_str).collect();
        if types.is_empty() {
            types.extend(
                self.choices()
                    .into_iter()
                    .chain(self.first("default"))
                    .map(|value| -> &str { type_of(value) }),
            );
        }
        types.sort_unstable();
        types.dedup();
        types
    }

    /// Its properties, each followed by its own.
    pub fn parameters(&self) -> Vec<Parameter<'s>> {
        let mut found = Vec::new();
        self.collect("", MAX_DEPTH, &mut found);
        found
    }

    fn collect(&self, prefix: &str, depth: usize, found: &mut Vec<Parameter<'s>>) {
        let names =
            self.all("properties").filter_map(|(properties, _)| properties.as_object()).flatten();
        for name in BTreeMap::from_iter(names).into_keys() {
            if found.len() == MAX_PARAMETERS {
                return;
            }
            let node = self.property(name);
            let mut lists = self
                .all("required")
                .filter(|(_, applies)| *applies)
                .filter_map(|(list, _)| list.as_array());
            let description = node.first("description").or(node.first("title"));
            found.push(Parameter {
                name: [prefix, name].concat(),
                types: node.types(),
                required: lists.any(|list| list.iter().any(|required| required == name)),
                default: node.first("default"),
                choices: node.choices(),
                minimum: node.first("minimum"),
                maximum: node.first("maximum"),
                description: description.and_then(Value::as_str).unwrap_or_default(),
            });
            if depth > 1 {
                node.collect(&format!("{prefix}{name}."), depth - 1, found);
            }
        }
    }
}

/// A value's type, as schemas name it.
pub fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn references_are_followed_and_loops_end() {
        let schema = json!({
            "allOf": [{"$ref": "#/definitions/base"}, {"$ref": "#"}],
            "oneOf": [{"required": ["tier"]}],
            "properties": {"tier": {"enum": ["a", "b"]}, "again": {"$ref": "#"}},
            "definitions": {"base": {"required": ["size"], "properties": {"size": {"type": "integer"}}}},
        });
        let parameters = Node::root(&schema).parameters();
        let top = parameters.iter().filter(|one| !one.name.contains('.'));
        let rows: Vec<_> = top.map(|one| (&*one.name, one.types.join(" "), one.required)).collect();
        assert_eq!(
            rows,
            [
                ("again", "".into(), false),
                ("size", "integer".into(), true),
                ("tier", "string".into(), false)
            ]
        );
        assert!(parameters.iter().all(|one| one.name.matches('.').count() < MAX_DEPTH));
    }
}
