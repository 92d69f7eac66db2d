//! The chart's schema and its table of values, from the comments in `values.yaml`.
//!
//! A comment above a key describes it. A key's type is that of its default, and a line
//! `# @schema {...}` adds to or overrides that.

use std::{collections::HashMap, fmt::Write, fs};

use anyhow::Context;
use serde_json::{Map, Value, json};

use super::{Files, below_marker};
use crate::repo;

/// Keys that do nothing here: those of earlier charts, and those that a parent chart passes down.
const IGNORED: [&str; 9] = [
    "enabled",
    "controllerManager.strategy",
    "controllerManager.leaderElection",
    "catalogRestrictionsEnabled",
    "apiserver",
    "useAggregator",
    "controllerManager.apiserverSkipVerify",
    "controllerManager.updateStrategy",
    "global",
];

struct Note {
    path: String,
    description: String,
    schema: Map<String, Value>,
}

pub fn files() -> anyhow::Result<Files> {
    let text = fs::read_to_string(repo("charts/catalog/values.yaml"))?;
    let values: Value = serde_saphyr::from_str(&text)?;
    let notes = notes(&text)?;
    let mut schema =
        schema_of("", &values, &notes.iter().map(|note| (note.path.as_str(), note)).collect())?;
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    for path in IGNORED {
        let place = path.split('.').fold(&mut schema, |parent, key| &mut parent["properties"][key]);
        *place = json!({"description": "Accepted and ignored."});
    }
    let mut table = "| Key | Default | Meaning |\n|---|---|---|\n".to_owned();
    for Note { path, description, .. } in &notes {
        let default = path.split('.').fold(&values, |parent, key| &parent[key]);
        writeln!(table, "| `{path}` | `{default}` | {description} |")?;
    }
    Ok(vec![
        ("charts/catalog/values.schema.json".into(), format!("{schema:#}\n")),
        below_marker("charts/catalog/README.md", &table)?,
    ])
}

fn notes(text: &str) -> anyhow::Result<Vec<Note>> {
    let mut notes = Vec::new();
    let mut keys = Vec::new();
    let mut words = Vec::new();
    let mut schema = Map::new();
    for line in text.lines() {
        let content = line.trim_start();
        if let Some(json) = content.strip_prefix("# @schema ") {
            schema = serde_json::from_str(json).with_context(|| line.to_owned())?;
        } else if let Some(comment) = content.strip_prefix("# ") {
            words.push(comment);
        } else if let Some((key, _)) = content.split_once(':') {
            keys.truncate((line.len() - content.len()) / 2);
            keys.push(key);
            if !words.is_empty() {
                notes.push(Note {
                    path: keys.join("."),
                    description: words.join(" "),
                    schema: std::mem::take(&mut schema),
                });
            }
            words.clear();
        } else {
            words.clear();
        }
    }
    Ok(notes)
}

/// A described map is the user's to fill. Any other is a group of our keys, where a typo is
/// refused.
fn schema_of(path: &str, default: &Value, notes: &HashMap<&str, &Note>) -> anyhow::Result<Value> {
    let Some(note) = notes.get(path) else {
        let mut properties = Map::new();
        for (key, value) in default.as_object().with_context(|| format!("{path} has no comment"))? {
            properties.insert(
                key.clone(),
                schema_of(format!("{path}.{key}").trim_start_matches('.'), value, notes)?,
            );
        }
        return Ok(
            json!({"type": "object", "additionalProperties": false, "properties": properties}),
        );
    };
    let kind = match default {
        Value::Bool(_) => "boolean",
        Value::Number(_) => "integer",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
        Value::String(_) | Value::Null => "string",
    };
    let mut schema = Map::from_iter([
        ("description".into(), json!(note.description)),
        ("type".into(), json!([kind, "null"])),
    ]);
    schema.extend(note.schema.clone());
    Ok(schema.into())
}
