//! What rules report: reasons to deny, and warnings.

use std::fmt::{self, Display, Formatter};

use super::policy::Action;
use crate::{
    api::DecodeErrorKind,
    syntax::{Name, Path, Quoted},
};

/// The most findings about list items and parameters that one review reports.
const MAX_ITEMISED: usize = 100;

/// The class of a denial, as in Kubernetes' own field errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    Required,
    Invalid,
    Forbidden,
    NotSupported,
    TooLong,
    TooMany,
    Duplicate,
    NotFound,
    /// A value that cannot be decoded.
    WrongType,
    /// A field that the kind does not have. The API server finds these before we are called.
    UnknownField,
    /// The API server gave no answer to a question that the verdict depends on.
    LookupFailed,
}

impl Cause {
    /// The reason in metrics and reports.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// The `reason` of a cause in a Kubernetes `Status`.
    pub fn cause(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Required => ("Required", "FieldValueRequired", "Required value"),
            Self::Invalid => ("Invalid", "FieldValueInvalid", "Invalid value"),
            Self::Forbidden => ("Forbidden", "FieldValueForbidden", "Forbidden"),
            Self::NotSupported => ("NotSupported", "FieldValueNotSupported", "Unsupported value"),
            Self::TooLong => ("TooLong", "FieldValueTooLong", "Too long"),
            Self::TooMany => ("TooMany", "FieldValueTooMany", "Too many"),
            Self::UnknownField => ("UnknownField", "FieldValueInvalid", "Unknown field"),
            Self::Duplicate => ("Duplicate", "FieldValueDuplicate", "Duplicate value"),
            Self::NotFound => ("NotFound", "FieldValueNotFound", "Not found"),
            Self::WrongType => ("WrongType", "FieldValueTypeInvalid", "Invalid value"),
            Self::LookupFailed => ("LookupFailed", "InternalError", "Internal error"),
        }
    }
}

impl From<DecodeErrorKind> for Cause {
    fn from(kind: DecodeErrorKind) -> Self {
        match kind {
            DecodeErrorKind::WrongType | DecodeErrorKind::NullItem => Self::WrongType,
            DecodeErrorKind::TooMany => Self::TooMany,
            DecodeErrorKind::UnknownField => Self::UnknownField,
        }
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().2)
    }
}

/// One reason to deny.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Finding {
    pub path: Path,
    pub reason: Cause,
    /// Never holds a parameter's value or a URL.
    pub message: String,
}

impl Finding {
    /// A finding about the value at a path.
    pub fn new(path: impl Into<Path>, reason: Cause, message: impl Into<String>) -> Self {
        Self { path: path.into(), reason, message: message.into() }
    }

    /// A temporary denial: the API server gave no answer to a lookup that `task` needs.
    pub fn lookup_failed(path: impl Into<Path>, task: &str, why: impl Display) -> Self {
        Self::new(path, Cause::LookupFailed, format!("could not {task}, so try again: {why}"))
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.path, self.reason, self.message)
    }
}

/// Advice that does not stop a write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    /// Empty for advice about the whole object.
    pub path: Path,
    pub message: String,
}

impl Display for Warning {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.path.0.is_empty() {
            f.write_str(&self.message)
        } else {
            write!(f, "{}: {}", self.path, self.message)
        }
    }
}

/// Why parameters, or some of them, were not checked against their plan's schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unchecked {
    #[error("the plan's schema is not valid JSON Schema")]
    Invalid,
    #[error("the plan's schema refers to something outside itself")]
    Reference,
    #[error("the plan's schema is too large")]
    SchemaSize,
    #[error("the plan's schema loops, or checking against it would take too long")]
    Cost,
    #[error(
        "a part of the plan's schema is left out: a pattern with lookaround or a \
            backreference, or a keyword that cannot be checked"
    )]
    PartOfSchema,
    #[error("some parameters are too large to check")]
    LargeParameters,
}

/// Everything that the rules have to say about one write.
#[derive(Debug, Default)]
pub struct Findings {
    pub denials: Vec<Finding>,
    pub warnings: Vec<Warning>,
    /// Why the parameters, or some of them, were not checked. Only `check` reports this.
    pub unchecked: Option<Unchecked>,
    /// The name of each policy that the write breaks, and what that policy does about it.
    pub broken_policies: Vec<(Box<str>, Action)>,
    /// How many denials were left out because there were too many.
    pub omitted: usize,
}

impl Findings {
    /// Records a reason to deny. Only those that an object can repeat without end are capped, so
    /// a long list never hides a mistake in another field.
    pub fn push(&mut self, finding: Finding) {
        if self.denials.len() >= MAX_ITEMISED && finding.path.is_itemised() {
            self.omitted += 1;
        } else if !self.denials.contains(&finding) {
            self.denials.push(finding);
        }
    }

    /// [`Self::push`], from its parts.
    pub fn deny(&mut self, path: impl Into<Path>, reason: Cause, message: impl Into<String>) {
        self.push(Finding::new(path, reason, message));
    }

    /// Records advice.
    pub fn warn(&mut self, path: impl Into<Path>, message: impl Into<String>) {
        self.warnings.push(Warning { path: path.into(), message: message.into() });
    }

    /// Gives every finding another path.
    pub fn rename(&mut self, rename: impl Fn(&Path) -> Path) {
        for denial in std::mem::take(&mut self.denials) {
            self.push(Finding { path: rename(&denial.path), ..denial });
        }
        self.warnings.iter_mut().for_each(|warning| warning.path = rename(&warning.path));
    }

    /// Denies a name that breaks its rule. Returns whether the name is good.
    pub fn check_name(&mut self, rule: Name, name: &str, path: impl FnOnce() -> Path) -> bool {
        let good = rule.fits(name);
        if !good {
            self.deny(path(), Cause::Invalid, format!("{}: {}", Quoted(name), rule.requirement()));
        }
        good
    }
}
