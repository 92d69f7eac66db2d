//! From the flags for parameters to JSON. No message repeats a value, since that may be a password.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::schema::{Node, type_of};
use crate::{syntax::Quoted, yaml};

/// The most dots in a key.
const MAX_DEPTH: usize = 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Parameters")]
pub struct Flags {
    /// A parameter, typed by the plan's schema. Dots in the key go into objects, and commas separate the
    /// items of a list. May be repeated
    #[arg(short = 'p', long = "param", value_name = "KEY=VALUE")]
    pairs: Vec<String>,
    /// Parameters as a JSON object or, after @, a JSON or YAML file. -p is laid over them
    #[arg(long, value_name = "JSON")]
    params_json: Option<String>,
    /// A key of a Secret that holds a JSON object of parameters. May be repeated
    #[arg(long = "secret", value_name = "SECRET/KEY", value_parser = source)]
    pub sources: Vec<Value>,
}

fn source(text: &str) -> Result<Value, &'static str> {
    let parts = text.split_once('/').filter(|(name, key)| !name.is_empty() && !key.is_empty());
    let (name, key) =
        parts.ok_or("must be a Secret's name and a key of it, such as orders-admin/parameters")?;
    Ok(json!({"secretKeyRef": {"name": name, "key": key}}))
}

impl Flags {
    pub fn needs_schema(&self) -> bool {
        !self.pairs.is_empty()
    }

    /// The object of parameters, or null for none. Of the schemas, the first that knows a key types it.
    pub fn values(&self, schemas: &[Value]) -> anyhow::Result<Value> {
        let mut values =
            self.params_json.as_deref().map(read_object).transpose()?.unwrap_or_default();
        for pair in &self.pairs {
            let (key, text) = pair.split_once('=').context("-p takes KEY=VALUE")?;
            let mut places = schemas.iter().map(|schema| locate(schema, key));
            let known = places.find(|(_, node)| !node.types().is_empty());
            let (path, node) =
                known.unwrap_or_else(|| locate(schemas.first().unwrap_or(&Value::Null), key));
            let value =
                typed(text, &node).with_context(|| format!("the parameter {}", Quoted(key)))?;
            set(&mut values, &path, value)?;
        }
        Ok(values)
    }
}

fn read_object(argument: &str) -> anyhow::Result<Value> {
    let object: Value = match argument.strip_prefix('@') {
        Some(path) => match &yaml::files::parse(Path::new(path))?.1[..] {
            [only] => serde_json::from_str(only.json.get())?,
            _ => bail!("the file of --params-json must hold one document"),
        },
        None => serde_json::from_str(argument).context("--params-json is no JSON")?,
    };
    ensure!(object.is_object(), "--params-json must be an object of names and values");
    Ok(object)
}

/// The keys that lead to a parameter, and its schema. A name that the schema has may itself hold dots.
fn locate<'s, 'k>(schema: &'s Value, key: &'k str) -> (Vec<&'k str>, Node<'s>) {
    let (mut path, mut node, mut rest) = (Vec::new(), Node::root(schema), key);
    while let Some((first, more)) = rest.split_once('.').filter(|_| !node.has_property(rest)) {
        path.push(first);
        (node, rest) = (node.property(first), more);
    }
    path.push(rest);
    (path, node.property(rest))
}

pub fn set(values: &mut Value, path: &[&str], value: Value) -> anyhow::Result<()> {
    let key = path.join(".");
    ensure!(
        !path.contains(&"") && path.len() <= MAX_DEPTH,
        "{} is no parameter's name",
        Quoted(&key)
    );
    let mut place = values;
    for name in path {
        ensure!(
            place.is_object() || place.is_null(),
            "the parameter {} is inside one that is no object",
            Quoted(&key)
        );
        place = &mut place[name];
    }
    *place = value;
    Ok(())
}

fn typed(text: &str, node: &Node<'_>) -> anyhow::Result<Value> {
    let types = node.types();
    let json = serde_json::from_str::<Value>(text).ok().filter(|json| !json.is_string());
    let allows =
        |r#type| types.contains(&r#type) || (r#type == "integer" && types.contains(&"number"));
    // Where a string would do, a number such as the version 1.10 must not lose its spelling.
    let keeps_spelling = |json: &Value| {
        !json.is_number() || serde_json::to_string(json).is_ok_and(|spelled| spelled == text)
    };
    let may_be_text = types.is_empty() || allows("string");
    match json {
        Some(json)
            if (types.is_empty() || allows(type_of(&json)))
                && (!may_be_text || keeps_spelling(&json)) =>
        {
            Ok(json)
        }
        _ if may_be_text => Ok(text.into()),
        _ if allows("array") && !node.items().types().contains(&"array") => {
            text.split_terminator(',').map(|item| typed(item, &node.items())).collect()
        }
        _ => bail!("must be of the type {}", types.join(" or ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(pairs: &str, schema: &Value) -> Result<Value, String> {
        let flags = Flags {
            pairs: pairs.split(' ').map(Into::into).collect(),
            params_json: None,
            sources: Vec::new(),
        };
        flags.values(&[Value::Null, schema.clone()]).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn the_schema_types_each_value() {
        let schema = json!({"properties": {
            "size": {"type": "integer"}, "version": {"type": "string"}, "ratio": {"type": ["number", "null"]},
            "ports": {"type": "array", "items": {"type": "integer"}}, "a.b": {"type": "boolean"},
            "tags": {"type": "object", "additionalProperties": {"type": "string"}}, "tier": {"enum": ["1", "2"]},
        }});
        let typed =
            values("size=20 version=16 ratio=1.50 ports=80,443 a.b=true tags.x=1 tier=2", &schema);
        let wanted = json!({"size": 20, "version": "16", "ratio": 1.5, "ports": [80, 443], "a.b": true, "tags": {"x": "1"}, "tier": "2"});
        assert_eq!(typed.unwrap(), wanted);
        assert_eq!(
            values("size=hush", &schema).unwrap_err(),
            r#"the parameter "size": must be of the type integer"#
        );
        assert_eq!(values("hush", &schema).unwrap_err(), "-p takes KEY=VALUE");
        assert!(values("size=1 size.x=2", &schema).is_err());
    }

    #[test]
    fn a_pattern_types_the_names_that_it_matches() {
        let schema = json!({
            "patternProperties": {"^tag_\\w+$": {"type": "string"}, "^(?=x)": {"type": "string"}},
            "additionalProperties": {"type": "integer"},
        });
        assert_eq!(
            values("tag_year=2027 x=1", &schema).unwrap(),
            json!({"tag_year": "2027", "x": 1})
        );
    }

    #[test]
    fn without_a_schema_nothing_loses_its_spelling() {
        let wanted =
            json!({"a": 20, "b": "1.10", "c": "007", "d": true, "e": "x=y", "f": "", "g": [1]});
        assert_eq!(
            values("a=20 b=1.10 c=007 d=true e=x=y f= g=[1]", &Value::Null).unwrap(),
            wanted
        );
    }
}
