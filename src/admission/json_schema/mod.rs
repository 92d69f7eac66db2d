//! Checking parameters against a plan's JSON Schema.
//!
//! Brokers write these schemas, and a tenant may run a broker. So the validator never sees a
//! schema as it was written: it gets a copy with only the keywords whose cost is known, and each
//! check is priced before it runs.

mod cache;
mod explain;
mod graph;
mod patterns;
mod rewrite;

use std::{
    collections::{BTreeMap, HashSet},
    thread,
};

use jsonschema::{Draft, Validator};
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

pub use self::{cache::Cache, explain::Violation};
use self::{graph::Graph, patterns::Patterns};
use crate::syntax::{
    json::Tree,
    path::{Path, Step},
};

const MAX_SCHEMA_BYTES: usize = 256 << 10;
const MAX_PARAMETER_BYTES: usize = 256 << 10;
const MAX_PARAMETER_VALUES: usize = 20_000;
const MAX_PARAMETER_DEPTH: usize = 64;
/// What is still checked of parameters that are past those limits, or cost too much.
const SMALL_PARAMETER_BYTES: usize = 128;
const MAX_SMALL_PARAMETERS: usize = 100;
/// The validator's compiler recurses through references. Pages that it does not touch cost nothing.
const COMPILER_STACK: usize = 64 << 20;

/// Why parameters were not checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unchecked {
    #[error("the plan's schema is not valid JSON Schema")]
    Invalid,
    #[error("the plan's schema refers to something outside itself")]
    Reference,
    #[error("the plan's schema is too large")]
    SchemaSize,
    #[error("the plan's schema loops, or would take too long on them")]
    Cost,
}

/// The result of a check.
pub struct Checked {
    pub violations: Vec<Violation>,
    /// Else only the small parameters were checked.
    pub whole: bool,
}

/// A plan's schema, ready to use, or the reason why it cannot be.
pub struct Schema(Result<Compiled, Unchecked>);

struct Compiled {
    validator: Validator,
    graph: Graph,
    weight: usize,
}

impl Schema {
    /// Compiles a schema, which takes a bounded time.
    pub fn compile(schema: &RawValue) -> Self {
        Self(thread::scope(|scope| {
            let compiler = thread::Builder::new()
                .stack_size(COMPILER_STACK)
                .spawn_scoped(scope, || compile(schema.get()));
            compiler
                .ok()
                .and_then(|compiler| compiler.join().ok())
                .unwrap_or(Err(Unchecked::Invalid))
        }))
    }

    /// Why the schema checks nothing, if it does not.
    pub fn defect(&self) -> Option<Unchecked> {
        self.0.as_ref().err().copied()
    }

    /// What the parameters do wrong. A missing key is fine if the schema has a default for it,
    /// or if `supplied` says that it comes from elsewhere.
    pub fn check(
        &self,
        parameters: Option<&RawValue>,
        supplied: &dyn Fn(&Path) -> bool,
    ) -> Result<Checked, Unchecked> {
        let compiled = self.0.as_ref().map_err(|&defect| defect)?;
        let parameters = parameters
            .map_or_else(|| serde_json::from_str("{}"), Ok)
            .map_err(|_| Unchecked::Invalid)?;
        if let Some(violations) = compiled.check(parameters, supplied) {
            return Ok(Checked { violations, whole: true });
        }
        // One bulky parameter must not switch the check off for the others.
        let named: HashSet<_> = compiled.graph.keys_at(&[]).collect();
        let (mut small, mut left_out) = (BTreeMap::new(), HashSet::new());
        for (key, value) in serde_json::from_str::<BTreeMap<String, &RawValue>>(parameters.get())
            .unwrap_or_default()
        {
            let room = small.len() < MAX_SMALL_PARAMETERS || named.contains(&*key);
            if room && key.len() + value.get().len() <= SMALL_PARAMETER_BYTES {
                small.insert(key, value);
            } else {
                left_out.insert(key);
            }
        }
        let supplied = |path: &Path| {
            matches!(path.0.first(), Some(Step::Key(key)) if left_out.contains(key))
                || supplied(path)
        };
        let small = to_raw_value(&small).map_err(|_| Unchecked::Cost)?;
        let mut violations = compiled.check(&small, &supplied).ok_or(Unchecked::Cost)?;
        // What is said of the whole, or depends on what was left out, may be wrong.
        let conditional = compiled.graph.is_conditional();
        violations.retain(|violation| !conditional && !violation.path.0.is_empty());
        Ok(Checked { violations, whole: false })
    }

    /// Roughly the most memory that this holds, in bytes.
    fn weight(&self) -> usize {
        self.0.as_ref().map_or(0, |compiled| compiled.weight) + 256
    }
}

impl Compiled {
    /// `None` if that would cost too much.
    fn check(
        &self,
        parameters: &RawValue,
        supplied: &dyn Fn(&Path) -> bool,
    ) -> Option<Vec<Violation>> {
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
            parameters: &value,
            supplied,
            searches: 0.into(),
            hints: 0.into(),
        };
        Some(
            self.validator
                .iter_errors(&value)
                .flat_map(|error| explainer.violations(&error))
                .collect(),
        )
    }
}

fn compile(text: &str) -> Result<Compiled, Unchecked> {
    if text.len() > MAX_SCHEMA_BYTES {
        return Err(Unchecked::SchemaSize);
    }
    let written: Value = serde_json::from_str(text).map_err(|_| Unchecked::SchemaSize)?;
    let mut patterns = Patterns::default();
    let (copy, graph) = rewrite::copy(&written, &mut patterns)?;
    let declared = written["$schema"]
        .as_str()
        .filter(|uri| uri.contains("/draft"))
        .map(Draft::from_schema_uri);
    // The broker API starts from draft 4, which differs from 7 only where 7 refuses the schema.
    let drafts = declared
        .filter(|draft| *draft != Draft::Unknown)
        .map_or(vec![Draft::Draft7, Draft::Draft4], |draft| vec![draft]);
    let build = |draft| {
        jsonschema::options()
            .offline()
            .with_draft(draft)
            .with_pattern_options(patterns::options())
            .build(&copy)
            .ok()
    };
    let validator = drafts.into_iter().find_map(build).ok_or(Unchecked::Invalid)?;
    Ok(Compiled { validator, weight: graph.weight() + patterns.weight(), graph })
}
