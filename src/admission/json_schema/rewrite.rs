//! Copying a broker's schema into one that is safe to compile.

use std::collections::HashMap;

use jsonschema::Draft;
use serde_json::{Map, Value};

use super::{
    graph::{Graph, Node},
    patterns::Patterns,
};
use crate::admission::Unchecked;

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

/// The key of the root under which the copies of everything that is referred to are kept.
pub const SUBSCHEMAS: &str = "subschemas";

/// The `$ref` to one of them. The schema's own root has the number 0.
pub fn reference(id: usize) -> String {
    format!("#/{SUBSCHEMAS}/{id}")
}

/// A schema that is safe to compile.
pub struct Copy {
    /// An object that holds them by number.
    pub subschemas: Value,
    pub graph: Graph,
    /// Whether something had to be left out that the validator would otherwise have checked.
    pub is_partial: bool,
}

/// Whether the keywords that negate a subschema are copied.
#[derive(Clone, Copy, PartialEq)]
enum Negations {
    Keep,
    Drop,
}

/// Copies a schema.
///
/// Leaving a keyword out makes a schema accept more, except under the keywords that negate. So if
/// anything had to be left out, those go too: the copy never refuses what its author would accept.
pub fn copy(root: &Value, draft: Draft, patterns: &mut Patterns) -> Result<Copy, Unchecked> {
    let mut attempt = |negations| {
        let mut copier = Copier {
            root,
            draft,
            patterns: &mut *patterns,
            negations,
            is_partial: false,
            nodes: Vec::new(),
            targets: HashMap::new(),
            queue: Vec::new(),
        };
        let subschemas = copier.run()?;
        Ok(Copy { subschemas, graph: Graph(copier.nodes), is_partial: copier.is_partial })
    };
    if let exact @ Copy { is_partial: false, .. } = attempt(Negations::Keep)? {
        return Ok(exact);
    }
    Ok(Copy { is_partial: true, ..attempt(Negations::Drop)? })
}

/// Whether the validator ignores a keyword in this draft. The schema's author probably does not.
fn is_unknown_in(draft: Draft, keyword: &str) -> bool {
    let since = match keyword {
        "const" | "contains" | "propertyNames" => Draft::Draft6,
        "if" | "then" | "else" => Draft::Draft7,
        "dependentRequired" | "dependentSchemas" | "minContains" | "maxContains" => {
            Draft::Draft201909
        }
        "prefixItems" => Draft::Draft202012,
        _ => return false,
    };
    draft < since
}

struct Copier<'c> {
    root: &'c Value,
    patterns: &'c mut Patterns,
    draft: Draft,
    negations: Negations,
    is_partial: bool,
    nodes: Vec<Node>,
    /// The node of each JSON Pointer that is referred to.
    targets: HashMap<String, usize>,
    queue: Vec<(usize, &'c Value)>,
}

impl<'c> Copier<'c> {
    /// Every reference in the copy leads into its own subschemas, so the validator cannot
    /// resolve one differently from the graph.
    fn run(&mut self) -> Result<Value, Unchecked> {
        let mut subschemas = Map::new();
        let mut reach = 0;
        self.refer("#")?;
        while let Some((id, schema)) = self.queue.pop() {
            let (copy, depth) = self.fill(id, schema)?;
            subschemas.insert(id.to_string(), copy);
            reach += depth;
            if reach > MAX_REACH {
                return Err(Unchecked::SchemaSize);
            }
        }
        Ok(subschemas.into())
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
        let schema = self.root.pointer(&pointer).ok_or(Unchecked::Reference)?;
        let id = self.add()?;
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
        let mut copy = Map::new();
        let impossible = is_impossible(schema);
        let drops_negations = self.negations == Negations::Drop;
        let mut names = schema["patternProperties"].as_object().into_iter().flatten();
        let has_unusable_name = names.any(|(name, _)| self.patterns.add(name).is_none());
        // Brokers in Go write null and [] for what they do not have.
        let given = |(keyword, value): &(&String, &Value)| match value {
            Value::Null => *keyword == "const",
            Value::Array(items) => !items.is_empty() || *keyword == "const",
            _ => true,
        };
        let draft = self.draft;
        let is_unusable = |keyword: &str| match keyword {
            "type" | "enum" => impossible,
            // Without all the patterns, nobody can tell which members are additional.
            "patternProperties" | "additionalProperties" => has_unusable_name,
            "unevaluatedProperties" | "unevaluatedItems" => true,
            // `regex` would compile what a user wrote. The `idn-` formats refuse hosts that are in
            // use.
            "format" => ["regex", "idn-hostname", "idn-email"]
                .iter()
                .any(|format| schema["format"] == *format),
            _ => is_unknown_in(draft, keyword),
        };
        for (keyword, value) in keywords.iter().filter(given) {
            let keyword = match keyword.as_str() {
                _ if is_unusable(keyword) => {
                    self.is_partial = true;
                    continue;
                }
                "oneOf" if drops_negations && !keywords.contains_key("anyOf") => "anyOf",
                "oneOf" | "not" | "if" | "then" | "else" | "maxContains" if drops_negations => {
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
                reference(target).into()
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
                let pattern = self.patterns.add(value.as_str().ok_or(Unchecked::Invalid)?);
                self.is_partial |= pattern.is_none();
                let Some(pattern) = pattern else { return Ok(None) };
                part.node.text_cost += pattern.cost;
                part.node.pattern_bytes += pattern.translated.len();
                pattern.translated.clone().into()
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
            let mut name = name.clone();
            match keyword {
                "properties" => drop(part.node.properties.insert(name.clone(), id)),
                "patternProperties" => {
                    let pattern = self.patterns.add(&name).ok_or(Unchecked::Invalid)?;
                    part.node.key_cost += pattern.cost;
                    part.node.pattern_bytes += pattern.translated.len();
                    part.node.children.push(id);
                    name.clone_from(&pattern.translated);
                }
                _ => part.node.alongside.push(id),
            }
            copies.insert(name, copy);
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
