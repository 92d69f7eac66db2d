//! Checking parameters against a plan's JSON Schema.
//!
//! Brokers write these schemas, and a tenant may run a broker. So the validator never sees a
//! schema as it was written. It gets a copy with only the keywords whose cost is known
//! ([`rewrite`]), and the cost of each check is estimated before it runs ([`graph`]).

mod cache;
mod explain;
mod formats;
mod graph;
mod pattern_syntax;
mod patterns;
mod rewrite;

use std::{
    collections::{BTreeMap, HashSet},
    sync::OnceLock,
};

use jsonschema::{Draft, Validator};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use self::graph::Graph;
pub use self::{cache::Cache, patterns::Patterns};
use super::{Finding, Unchecked};
use crate::syntax::{Path, Step, digest, json::Tree};

const MAX_SCHEMA_BYTES: usize = 256 << 10;
const MAX_PARAMETER_BYTES: usize = 256 << 10;
const MAX_PARAMETER_VALUES: usize = 20_000;
const MAX_PARAMETER_DEPTH: usize = 64;
/// What is still checked of parameters that are past those limits, or cost too much.
const SMALL_PARAMETER_BYTES: usize = 128;
const MAX_SMALL_PARAMETERS: usize = 100;
/// The validator's compiler recurses through references. Stack that it does not use costs no
/// memory.
const COMPILER_STACK: usize = 64 << 20;

/// The result of a check.
#[derive(Default)]
pub struct Checked {
    /// Their paths begin at the top of the parameters.
    pub findings: Vec<Finding>,
    /// Why the check is incomplete, if it is.
    pub unchecked: Option<Unchecked>,
}

impl Checked {
    /// Whether every parameter was checked, if perhaps not against all of the schema.
    pub fn covers_every_parameter(&self) -> bool {
        matches!(self.unchecked, None | Some(Unchecked::PartOfSchema))
    }
}

/// A plan's schema, ready to use, or the reason why it cannot be used.
pub struct Schema(Result<Compiled, Unchecked>);

struct Compiled {
    validator: Validator,
    graph: Graph,
    patterns: Patterns,
    /// Whether a part of the schema had to be left out.
    is_partial: bool,
}

impl Schema {
    /// Compiles a schema, which takes a bounded time.
    pub fn compile(schema: &RawValue) -> Self {
        Self(stacker::grow(COMPILER_STACK, || compile(schema.get())))
    }

    /// Why all or a part of the schema is not used.
    pub fn defect(&self) -> Option<Unchecked> {
        match &self.0 {
            Ok(compiled) => compiled.is_partial.then_some(Unchecked::PartOfSchema),
            Err(defect) => Some(*defect),
        }
    }

    /// What is wrong with the parameters. A missing key is fine if the schema has a default for
    /// it, or if `supplied` says that it comes from elsewhere.
    pub fn check(
        &self,
        parameters: Option<&RawValue>,
        supplied: &dyn Fn(&Path) -> bool,
    ) -> Checked {
        let none = serde_json::from_str("{}").ok();
        let (Ok(compiled), Some(parameters)) = (&self.0, parameters.or(none)) else {
            return Checked { findings: Vec::new(), unchecked: self.defect() };
        };
        if let Some(findings) = compiled.check(parameters, supplied) {
            return Checked { findings, unchecked: self.defect() };
        }
        match compiled.check_small_ones(parameters, supplied) {
            Some(findings) => Checked { findings, unchecked: Some(Unchecked::LargeParameters) },
            None => Checked { findings: Vec::new(), unchecked: Some(Unchecked::Cost) },
        }
    }

    /// Roughly the most memory that this holds, in bytes.
    fn weight(&self) -> usize {
        self.0.as_ref().map_or(0, |compiled| compiled.graph.weight() + compiled.patterns.weight())
            + 256
    }
}

impl Compiled {
    /// `None` if that would cost too much.
    fn check(
        &self,
        parameters: &RawValue,
        supplied: &dyn Fn(&Path) -> bool,
    ) -> Option<Vec<Finding>> {
        let tree =
            (parameters.get().len() <= MAX_PARAMETER_BYTES).then(|| Tree::new(parameters))?;
        let affordable = tree.depth() <= MAX_PARAMETER_DEPTH
            && tree.size() <= MAX_PARAMETER_VALUES
            && self.graph.is_affordable(tree.root());
        let value: Value = affordable.then(|| serde_json::from_str(parameters.get()).ok())??;
        if self.validator.is_valid(&value) {
            return Some(Vec::new());
        }
        let explainer = explain::Explainer {
            graph: &self.graph,
            patterns: &self.patterns,
            parameters: &value,
            supplied,
            searches: 0.into(),
            hints: 0.into(),
        };
        Some(
            self.validator
                .iter_errors(&value)
                .flat_map(|error| explainer.findings(&error))
                .collect(),
        )
    }

    /// Checks only the small parameters, so that a bulky one cannot switch the check off.
    fn check_small_ones(
        &self,
        parameters: &RawValue,
        supplied: &dyn Fn(&Path) -> bool,
    ) -> Option<Vec<Finding>> {
        let named: HashSet<_> = self.graph.keys_at(&[]).collect();
        let tree = Tree::new(parameters);
        let mut small = BTreeMap::new();
        let mut left_out = Vec::new();
        for (key, value) in tree.root().members() {
            let has_room = small.len() < MAX_SMALL_PARAMETERS || named.contains(&*key);
            if has_room && key.len() + value.json().len() <= SMALL_PARAMETER_BYTES {
                small.insert(key, value);
            } else {
                left_out.push(digest(&*key));
            }
        }
        left_out.sort_unstable();
        let is_left_out = |key: &str| left_out.binary_search(&digest(key)).is_ok();
        let supplied = |path: &Path| {
            matches!(path.0.first(), Some(Step::Key(key)) if is_left_out(key)) || supplied(path)
        };
        let mut findings = self.check(&to_raw_value(&small).ok()?, &supplied)?;
        // A finding about the whole, or one that depends on what was left out, may be wrong.
        let is_conditional = self.graph.is_conditional();
        findings.retain(|finding| !is_conditional && !finding.path.0.is_empty());
        Some(findings)
    }
}

fn compile(text: &str) -> Result<Compiled, Unchecked> {
    if text.len() > MAX_SCHEMA_BYTES {
        return Err(Unchecked::SchemaSize);
    }
    let written: Value = serde_json::from_str(text).map_err(|_| Unchecked::SchemaSize)?;
    let declared = written["$schema"].as_str().filter(|uri| uri.contains("/draft"));
    let declared = declared.map(Draft::from_schema_uri).filter(|draft| *draft != Draft::Unknown);
    // The broker API starts from draft 4, which differs from 7 only where 7 refuses the schema.
    let drafts = declared.map_or(vec![Draft::Draft7, Draft::Draft4], |draft| vec![draft]);
    let mut patterns = Patterns::default();
    for draft in drafts {
        let rewrite::Copy { subschemas, graph, is_partial } =
            rewrite::copy(&written, draft, &mut patterns)?;
        if let Some(validator) = build(draft, subschemas) {
            return Ok(Compiled { validator, graph, patterns, is_partial });
        }
    }
    Err(Unchecked::Invalid)
}

/// `None` if a subschema is not valid in this draft.
fn build(draft: Draft, subschemas: Value) -> Option<Validator> {
    // The library would check the subschemas itself if they were under `definitions`, but would
    // then also demand that each pattern is in JavaScript's syntax, and ours are translated.
    let mut meta = json!({"definitions": subschemas});
    if !meta_schema(draft)?.is_valid(&meta) {
        return None;
    }
    let root =
        json!({"$ref": rewrite::reference(0), rewrite::SUBSCHEMAS: meta["definitions"].take()});
    let options = jsonschema::options().offline().with_draft(draft);
    let options = options.with_pattern_options(patterns::options());
    options
        .with_format("hostname", formats::is_hostname)
        .with_format("email", formats::is_email)
        .build(&root)
        .ok()
}

/// The validator of a draft's own schema, which does not check formats.
fn meta_schema(draft: Draft) -> Option<&'static Validator> {
    static VALIDATORS: [OnceLock<Option<Validator>>; 5] = [const { OnceLock::new() }; 5];
    let (index, uri) = match draft {
        Draft::Draft4 => (0, "http://json-schema.org/draft-04/schema#"),
        Draft::Draft6 => (1, "http://json-schema.org/draft-06/schema#"),
        Draft::Draft7 => (2, "http://json-schema.org/draft-07/schema#"),
        Draft::Draft201909 => (3, "https://json-schema.org/draft/2019-09/schema"),
        _ => (4, "https://json-schema.org/draft/2020-12/schema"),
    };
    let options =
        || jsonschema::options().offline().with_draft(draft).should_validate_formats(false);
    VALIDATORS[index].get_or_init(|| options().build(&json!({"$ref": uri})).ok()).as_ref()
}
