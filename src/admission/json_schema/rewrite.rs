//! Copying a broker's schema into one that is safe to compile.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::{
    Unchecked,
    graph::{Graph, Node},
    patterns::Patterns,
};

const MAX_SUBSCHEMAS: usize = 5000;
/// Bounds the sum of the depths of the root and of everything referred to, and so any chain
/// of references.
const MAX_REACH: usize = 1000;

/// Keywords that hold no schema, and cost about as much as they are long.
const ASSERTIONS: [&str; 20] = [
    "type",
    "enum",
    "const",
    "required",
    "dependentRequired",
    "format",
    "multipleOf",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "uniqueItems",
    "minProperties",
    "maxProperties",
    "minContains",
    "maxContains",
];

/// The copy, and its graph.
///
/// Leaving a keyword out makes a schema accept more, except under the keywords that negate. So
/// if anything had to be left out, those go too: the copy never refuses what the original accepts.
pub fn copy(root: &Value, patterns: &mut Patterns) -> Result<(Value, Graph), Unchecked> {
    let mut attempt = |relaxed| {
        let mut copier = Copier {
            root,
            patterns: &mut *patterns,
            relaxed,
            lossy: false,
            nodes: Vec::new(),
            targets: HashMap::new(),
            queue: Vec::new(),
        };
        Ok((copier.run()?, Graph(copier.nodes), copier.lossy))
    };
    let (copy, graph, _) = match attempt(false)? {
        (_, _, true) => attempt(true)?,
        exact => exact,
    };
    Ok((copy, graph))
}

struct Copier<'c> {
    root: &'c Value,
    patterns: &'c mut Patterns,
    relaxed: bool,
    lossy: bool,
    nodes: Vec<Node>,
    /// The node of each JSON Pointer that is referred to.
    targets: HashMap<String, usize>,
    queue: Vec<(usize, &'c Value)>,
}

impl<'c> Copier<'c> {
    /// Every reference in the copy leads into its own `definitions`, so the validator cannot
    /// resolve one differently from the graph.
    fn run(&mut self) -> Result<Value, Unchecked> {
        let (mut definitions, mut reach) = (Map::new(), 0);
        let start = self.refer("#")?;
        while let Some((id, schema)) = self.queue.pop() {
            let (copy, depth) = self.fill(id, schema)?;
            definitions.insert(id.to_string(), copy);
            reach += depth;
            if reach > MAX_REACH {
                return Err(Unchecked::SchemaSize);
            }
        }
        Ok(json!({"$ref": format!("#/definitions/{start}"), "definitions": definitions}))
    }

    fn refer(&mut self, reference: &str) -> Result<usize, Unchecked> {
        let own = ["$id", "id"]
            .iter()
            .find_map(|key| self.root[key].as_str())
            .unwrap_or_default()
            .trim_end_matches('#');
        let fragment = reference
            .strip_prefix(own)
            .unwrap_or(reference)
            .strip_prefix('#')
            .ok_or(Unchecked::Reference)?;
        let pointer =
            percent_encoding::percent_decode_str(fragment).decode_utf8_lossy().into_owned();
        if let Some(&id) = self.targets.get(&pointer) {
            return Ok(id);
        }
        let (schema, id) = (self.root.pointer(&pointer).ok_or(Unchecked::Reference)?, self.add()?);
        self.targets.insert(pointer, id);
        self.queue.push((id, schema));
        Ok(id)
    }

    fn add(&mut self) -> Result<usize, Unchecked> {
        self.nodes.push(Node::default());
        if self.nodes.len() > MAX_SUBSCHEMAS {
            Err(Unchecked::SchemaSize)
        } else {
            Ok(self.nodes.len() - 1)
        }
    }

    /// Copies one schema and describes it in node `id`. Also returns how deep it nests.
    fn fill(&mut self, id: usize, schema: &'c Value) -> Result<(Value, usize), Unchecked> {
        let Some(keywords) = schema.as_object() else {
            return if schema.is_boolean() {
                Ok((schema.clone(), 1))
            } else {
                Err(Unchecked::Invalid)
            };
        };
        let mut part = Part {
            node: Node { has_default: keywords.contains_key("default"), ..Node::default() },
            depth: 0,
        };
        let (mut copy, impossible) = (Map::new(), is_impossible(schema));
        // Brokers in Go write null and [] for what they do not have.
        let given = |(keyword, value): &(&String, &Value)| match value {
            Value::Null => *keyword == "const",
            Value::Array(items) => !items.is_empty() || *keyword == "const",
            _ => true,
        };
        for (keyword, value) in keywords.iter().filter(given) {
            let keyword = match keyword.as_str() {
                "type" | "enum" if impossible => "unusable",
                "oneOf" if self.relaxed && !keywords.contains_key("anyOf") => "anyOf",
                "oneOf" | "not" | "if" | "then" | "else" | "maxContains" if self.relaxed => {
                    continue;
                }
                other => other,
            };
            if let Some(value) = self.keyword(keyword, value, &mut part)? {
                copy.insert(keyword.to_owned(), value);
            }
        }
        self.nodes[id] = part.node;
        Ok((copy.into(), part.depth + 1))
    }

    fn keyword(
        &mut self,
        keyword: &str,
        value: &'c Value,
        part: &mut Part,
    ) -> Result<Option<Value>, Unchecked> {
        let copy = match keyword {
            "$ref" => {
                let target = self.refer(value.as_str().ok_or(Unchecked::Invalid)?)?;
                part.node.alongside.push(target);
                json!(format!("#/definitions/{target}"))
            }
            "$dynamicRef" | "$recursiveRef" => return Err(Unchecked::Reference),
            "allOf" | "then" | "else" => self.each(value, part, |node| &mut node.alongside)?,
            "anyOf" | "oneOf" | "not" | "if" => {
                // The error for `not` holds a copy of its schema.
                part.node.size += if keyword == "not" { value.to_string().len() } else { 0 };
                self.each(value, part, |node| &mut node.branches)?
            }
            "additionalProperties" => self.each(value, part, |node| &mut node.unnamed)?,
            "items" | "prefixItems" | "additionalItems" | "contains" => {
                self.each(value, part, |node| &mut node.children)?
            }
            "propertyNames" => self.each(value, part, |node| &mut node.keys)?,
            "properties" | "patternProperties" | "dependencies" | "dependentSchemas" => {
                self.by_name(keyword, value, part)?
            }
            "pattern" => {
                let cost = self.patterns.cost(value.as_str().ok_or(Unchecked::Invalid)?);
                self.lossy |= cost.is_none();
                part.node.text_cost += cost.unwrap_or_default();
                return Ok(cost.map(|_| value.clone()));
            }
            // That format would have the validator compile what a user wrote.
            _ if ["unusable", "unevaluatedProperties", "unevaluatedItems"].contains(&keyword)
                || (keyword == "format" && value == "regex") =>
            {
                self.lossy = true;
                return Ok(None);
            }
            _ if ASSERTIONS.contains(&keyword) => {
                part.node.size += value.to_string().len();
                part.node.compares |= ["enum", "const", "uniqueItems"].contains(&keyword);
                part.node.text_cost += if keyword == "format" { 64 } else { 0 };
                value.clone()
            }
            _ => return Ok(None),
        };
        Ok(Some(copy))
    }

    /// Copies a schema or a list of schemas, and adds them to one of the node's lists.
    fn each(
        &mut self,
        value: &'c Value,
        part: &mut Part,
        list: fn(&mut Node) -> &mut Vec<usize>,
    ) -> Result<Value, Unchecked> {
        let mut one = |schema| {
            let (id, copy) = self.child(schema, part)?;
            list(&mut part.node).push(id);
            Ok(copy)
        };
        match value {
            Value::Array(schemas) => schemas.iter().map(one).collect(),
            schema => one(schema),
        }
    }

    fn by_name(
        &mut self,
        keyword: &str,
        value: &'c Value,
        part: &mut Part,
    ) -> Result<Value, Unchecked> {
        let mut copies = Map::new();
        for (name, schema) in value.as_object().ok_or(Unchecked::Invalid)? {
            if keyword == "dependencies" && schema.is_array() {
                part.node.size += name.len() + schema.to_string().len();
                copies.insert(name.clone(), schema.clone());
                continue;
            }
            let (id, copy) = self.child(schema, part)?;
            copies.insert(name.clone(), copy);
            match keyword {
                "properties" => drop(part.node.properties.insert(name.clone(), id)),
                "patternProperties" => {
                    part.node.key_cost += self.patterns.cost(name).ok_or(Unchecked::Invalid)?;
                    part.node.children.push(id);
                }
                _ => part.node.alongside.push(id),
            }
        }
        Ok(copies.into())
    }

    fn child(&mut self, schema: &'c Value, part: &mut Part) -> Result<(usize, Value), Unchecked> {
        let id = self.add()?;
        let (copy, depth) = self.fill(id, schema)?;
        part.depth = part.depth.max(depth);
        Ok((id, copy))
    }
}

/// A node that is being described, and the depth of what is inside it.
struct Part {
    node: Node,
    depth: usize,
}

/// Whether no value of the `enum` has the `type`, as when numbers are listed as strings. Which of
/// the two the broker means cannot be told.
fn is_impossible(schema: &Value) -> bool {
    let (Some(kind), Some(choices)) = (schema["type"].as_str(), schema["enum"].as_array()) else {
        return false;
    };
    let fits = |choice: &Value| match kind {
        "integer" | "number" => choice.is_number(),
        "boolean" => choice.is_boolean(),
        "string" => choice.is_string(),
        _ => true,
    };
    !choices.is_empty() && !choices.iter().any(fits)
}
