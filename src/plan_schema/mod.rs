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

use std::thread;

use jsonschema::{Draft, Validator};
use serde_json::{Value, value::RawValue};

pub use self::{cache::Cache, explain::Violation};
use self::{graph::Graph, patterns::Patterns};
use crate::syntax::{json::Tree, path::Path};

const MAX_SCHEMA_BYTES: usize = 256 << 10;
const MAX_PARAMETER_BYTES: usize = 256 << 10;
const MAX_PARAMETER_VALUES: usize = 20_000;
const MAX_PARAMETER_DEPTH: usize = 64;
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
    #[error("they are too large or nest too deep")]
    ParameterSize,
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
    ) -> Result<Vec<Violation>, Unchecked> {
        let Compiled { validator, graph, .. } = self.0.as_ref().map_err(|&defect| defect)?;
        let parameters = parameters
            .map_or_else(|| serde_json::from_str("{}"), Ok)
            .map_err(|_| Unchecked::Invalid)?;
        let tree = (parameters.get().len() <= MAX_PARAMETER_BYTES).then(|| Tree::new(parameters));
        let tree = tree.filter(|tree| {
            tree.depth() <= MAX_PARAMETER_DEPTH && tree.size() <= MAX_PARAMETER_VALUES
        });
        if !graph.is_affordable(tree.as_ref().ok_or(Unchecked::ParameterSize)?.root()) {
            return Err(Unchecked::Cost);
        }
        let value: Value =
            serde_json::from_str(parameters.get()).map_err(|_| Unchecked::ParameterSize)?;
        if validator.is_valid(&value) {
            return Ok(Vec::new());
        }
        let explainer =
            explain::Explainer { graph, parameters: &value, supplied, searches: 0.into() };
        Ok(validator.iter_errors(&value).flat_map(|error| explainer.violations(&error)).collect())
    }

    /// Roughly the most memory that this holds, in bytes.
    fn weight(&self) -> usize {
        self.0.as_ref().map_or(0, |compiled| compiled.weight) + 256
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
