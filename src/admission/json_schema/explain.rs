//! The validator's errors in our own words, which say what was expected and never what was given.

use std::cell::Cell;

use jsonschema::{
    ValidationError,
    error::{TypeKind, ValidationErrorKind as Kind},
};
use serde_json::Value;

use super::{graph::Graph, patterns::Patterns};
use crate::{
    admission::{Cause, Finding},
    syntax::{Path, Quoted, Step, did_you_mean},
};

/// The most searches of the graph that one check makes. Each may visit all of it.
const SEARCHES: usize = 200;
/// The most unknown keys that get a suggestion.
const HINTS: usize = 5;

pub struct Explainer<'e> {
    pub graph: &'e Graph,
    pub patterns: &'e Patterns,
    pub parameters: &'e Value,
    pub supplied: &'e dyn Fn(&Path) -> bool,
    pub searches: Cell<usize>,
    pub hints: Cell<usize>,
}

impl Explainer<'_> {
    pub fn findings(&self, error: &ValidationError<'_>) -> Vec<Finding> {
        let path = self.path(error);
        let one = |path, reason, message: &str| vec![Finding::new(path, reason, message)];
        match error.kind() {
            _ if self.depends_on_a_supplied_key(error, &path) => Vec::new(),
            Kind::Required { property } => {
                let path = path.key(property.as_str().unwrap_or_default());
                // With the searches used up, assume that a default supplies the key.
                let excused =
                    (self.supplied)(&path) || !self.may_search() || self.graph.has_default(&path.0);
                if excused {
                    Vec::new()
                } else {
                    one(path, Cause::Required, "the plan requires this parameter")
                }
            }
            Kind::MinProperties { .. } if (self.supplied)(&path) => Vec::new(),
            Kind::AdditionalProperties { unexpected } => {
                unexpected.iter().map(|key| self.unknown(&path, key)).collect()
            }
            Kind::FalseSchema if let Some(members) = self.closed_object(error, &path) => {
                members.keys().map(|key| self.unknown(&path, key)).collect()
            }
            Kind::PropertyNames { error } => {
                let key = error.instance().as_str().unwrap_or_default();
                one(
                    path.key(key),
                    Cause::Invalid,
                    &format!("this name {}", self.expected(error.kind())),
                )
            }
            Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
                self.alternatives(path, context)
            }
            Kind::BacktrackLimitExceeded { .. } | Kind::Referencing(_) => Vec::new(),
            kind => one(path, Cause::Invalid, &self.expected(kind)),
        }
    }

    /// Whether the error may go away once defaults and Secrets are merged in. An absent key meets
    /// every condition on its value, so it can pick the wrong branch, or several.
    fn depends_on_a_supplied_key(&self, error: &ValidationError<'_>, path: &Path) -> bool {
        let branched = matches!(error.kind(), Kind::OneOfMultipleValid { .. } | Kind::Not { .. })
            || error
                .evaluation_path()
                .as_str()
                .split('/')
                .any(|step| matches!(step, "then" | "else"));
        if !branched {
            return false;
        }
        // The condition can be on any object from the top down to the error's own value.
        let mut value = self.parameters;
        (0..=path.0.len()).any(|depth| {
            let place = &path.0[..depth];
            value = match place.last() {
                None => value,
                Some(Step::Key(key)) => &value[key],
                Some(Step::Index(index)) => &value[index],
            };
            let absent = |key: &&str| value.is_object() && value.get(key).is_none();
            let supplied = |key| (self.supplied)(&Path(place.to_vec()).key(key));
            !self.may_search()
                || self.graph.keys_at(place).filter(absent).take(SEARCHES).any(supplied)
        })
    }

    /// One finding for the field, however many alternatives it fails.
    fn alternatives(&self, path: Path, branches: &[Vec<ValidationError<'_>>]) -> Vec<Finding> {
        if branches.iter().any(|errors| errors.iter().all(|error| self.findings(error).is_empty()))
        {
            return Vec::new();
        }
        let choices = |errors: &'_ Vec<ValidationError<'_>>| {
            errors.iter().filter(|error| self.path(error) == path).find_map(|error| {
                match error.kind() {
                    Kind::Enum { options } => options.as_array().cloned(),
                    Kind::Constant { expected_value } => Some(vec![Value::clone(expected_value)]),
                    _ => None,
                }
            })
        };
        let message = match branches.iter().map(choices).collect::<Option<Vec<_>>>() {
            Some(choices) => one_of(&choices.concat()),
            None => format!("must have one of the {} forms that the plan allows", branches.len()),
        };
        vec![Finding::new(path, Cause::Invalid, message)]
    }

    fn unknown(&self, parent: &Path, key: &str) -> Finding {
        let hint = if self.hints.replace(self.hints.get() + 1) < HINTS {
            did_you_mean(key, self.graph.keys_at(&parent.0))
        } else {
            String::new()
        };
        let message = format!("the plan does not take this parameter{hint}");
        Finding::new(parent.clone().key(key), Cause::Invalid, message)
    }

    /// With no `properties` beside it, `additionalProperties: false` is reported on the object.
    fn closed_object(
        &self,
        error: &ValidationError<'_>,
        path: &Path,
    ) -> Option<&serde_json::Map<String, Value>> {
        let object = self.parameters.pointer(error.instance_path().as_str())?;
        let on_object = error.schema_path().as_str().ends_with("/additionalProperties")
            && **error.instance() != *object;
        object.as_object().filter(|_| on_object || path.0.is_empty())
    }

    fn expected(&self, kind: &Kind) -> String {
        match kind {
            Kind::Pattern { pattern } => {
                format!("must match {}", Quoted(self.patterns.as_written(pattern)))
            }
            other => expected(other),
        }
    }

    fn may_search(&self) -> bool {
        self.searches.replace(self.searches.get() + 1) < SEARCHES
    }

    /// A pointer does not say whether `0` is a key or an index, but the value does.
    fn path(&self, error: &ValidationError<'_>) -> Path {
        let mut value = self.parameters;
        let steps = error.instance_path().as_str().split('/').skip(1).map(|token| {
            let key = token.replace("~1", "/").replace("~0", "~");
            let index = key.parse().ok().filter(|_| value.is_array());
            value = index.map_or(&value[&key], |index: usize| &value[index]);
            index.map_or(Step::Key(key), Step::Index)
        });
        Path(steps.collect())
    }
}

fn expected(kind: &Kind) -> String {
    match kind {
        Kind::Type { kind: TypeKind::Single(wanted) } => format!("must be of type {wanted}"),
        Kind::Type { kind: TypeKind::Multiple(wanted) } => {
            format!(
                "must be of type {}",
                wanted.iter().map(|one| one.to_string()).collect::<Vec<_>>().join(" or ")
            )
        }
        Kind::Enum { options } => one_of(options.as_array().map_or(&[], Vec::as_slice)),
        Kind::Constant { expected_value } => format!("must be {}", shown(expected_value)),
        Kind::Minimum { limit } => format!("must be at least {limit}"),
        Kind::Maximum { limit } => format!("must be at most {limit}"),
        Kind::ExclusiveMinimum { limit } => format!("must be above {limit}"),
        Kind::ExclusiveMaximum { limit } => format!("must be below {limit}"),
        Kind::MultipleOf { multiple_of } => format!("must be a multiple of {multiple_of}"),
        Kind::MinLength { limit } => format!("must have at least {limit} characters"),
        Kind::MaxLength { limit } => format!("must have at most {limit} characters"),

        Kind::Format { format } => format!("must have the format {}", Quoted(format)),
        Kind::MinItems { limit } => format!("must have at least {limit} items"),
        Kind::MaxItems { limit } => format!("must have at most {limit} items"),
        Kind::AdditionalItems { limit } => format!("must have at most {limit} items"),
        Kind::UniqueItems => "must not repeat an item".into(),
        Kind::MinProperties { limit } => format!("must have at least {limit} keys"),
        Kind::MaxProperties { limit } => format!("must have at most {limit} keys"),
        Kind::OneOfMultipleValid { .. } => {
            "must have only one of the forms that the plan allows".into()
        }
        _ => "is not allowed by the plan's schema".into(),
    }
}

fn one_of(choices: &[Value]) -> String {
    let listed: Vec<_> = choices.iter().take(10).map(shown).collect();
    format!("must be one of {}{}", listed.join(", "), if choices.len() > 10 { ", ..." } else { "" })
}

/// A value from the schema.
fn shown(value: &Value) -> String {
    match value {
        Value::String(text) => Quoted(text).to_string(),
        Value::Array(_) | Value::Object(_) => Quoted(&value.to_string()).to_string(),
        plain => plain.to_string(),
    }
}
