//! Defaults and checks, as pure functions. The requester, new IDs and the cluster's state all
//! arrive as arguments.
//!
//! Three principles run through them:
//! - Specs are compared by meaning, and no rule about a spec denies an update that leaves it alone.
//! - Mutators refuse almost nothing. A stale write reaches them before the API server answers
//!   409, and the controller's retry needs that 409.
//! - A failed lookup denies if a denial depends on it, and is skipped if only advice does.

mod access;
mod binding;
mod broker;
mod counter;
pub mod edits;
mod external_id;
pub mod facts;
mod finalizer;
mod governing;
mod identity;
mod instance;
mod names;
mod newer_fields;
mod offering;
mod parameters;
mod plan_schema;
mod progress;
pub(super) mod protection;
mod removal;

use serde::Deserialize;
use serde_json::value::RawValue;

pub use self::names::generate_name;
use self::{
    edits::{Edits, Patch},
    facts::{Facts, Unknown},
};
use super::{Finding, Findings};
use crate::{
    api::{DecodeError, DecodeErrorKind, Kind, PAUSED_ANNOTATION, Resource, UserInfo},
    syntax::Path,
};

/// The operator's choices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Record who asked for an instance or a binding.
    pub originating_identity: bool,
    /// Refuse changes to an instance's spec while the broker works on it.
    pub locking: bool,
    pub parameter_schema: SchemaMode,
}

/// What to do about parameters that break their plan's schema.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SchemaMode {
    #[default]
    Warn,
    Deny,
    Off,
}

impl Default for Settings {
    fn default() -> Self {
        Self { originating_identity: true, locking: true, parameter_schema: SchemaMode::default() }
    }
}

/// Random bytes for whatever one review has to generate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Entropy {
    pub id: [u8; 6],
    pub name: [u8; 5],
}

/// Everything about a write but the objects.
#[derive(Clone, Copy)]
pub struct Request<'r, 'a> {
    pub kind: Kind,
    /// The requester wrote `v2alpha1`, and the API server converted the objects.
    pub converted: bool,
    pub namespace: &'r str,
    /// Empty if the API server has yet to generate it.
    pub name: &'r str,
    pub user: &'r UserInfo<'a>,
    /// The name that the requester's program gave itself, such as `kubectl-patch`. Often empty.
    pub field_manager: &'r str,
    pub settings: &'r Settings,
    pub facts: &'r Facts<'r>,
    pub entropy: Entropy,
    /// The new and the stored spec as they were written. Few reviews need them.
    pub raw_specs: &'r dyn Fn() -> [Option<&'a RawValue>; 2],
    /// The stored object as it was written. Few reviews need it.
    pub raw_old: &'r dyn Fn() -> Option<&'a RawValue>,
}

/// The object whose spec is `S`.
pub type Object<'a, S> = Resource<'a, S, <S as Rules<'a>>::Status>;

/// The rules of one concept, implemented on its spec. `old` is `None` on create.
pub trait Rules<'a>: Deserialize<'a> + Default + PartialEq {
    type Status: Deserialize<'a> + Default;

    /// Fills in the object.
    fn mutate(
        request: &Request<'_, 'a>,
        new: &mut Object<'a, Self>,
        old: Option<&Object<'a, Self>>,
        edits: &mut Edits,
        out: &mut Findings,
    );

    /// Judges a new object or a changed spec.
    fn validate(
        request: &Request<'_, 'a>,
        new: &Object<'a, Self>,
        old: Option<&Object<'a, Self>>,
        out: &mut Findings,
    );

    /// Judges any create or update, even one that leaves the spec alone.
    fn validate_any(
        _: &Request<'_, 'a>,
        _new: &Object<'a, Self>,
        _old: Option<&Object<'a, Self>>,
        _: &mut Findings,
    ) {
    }

    /// Whether an update leaves the spec alone.
    fn unchanged(_: &Request<'_, 'a>, new: &Object<'a, Self>, old: &Object<'a, Self>) -> bool {
        new.same_spec(old)
    }

    /// Judges a write to `/status`.
    fn validate_status(_new: &Object<'a, Self>, _old: &Object<'a, Self>, _: &mut Findings) {}

    /// Judges a deletion. The API server goes on with it if we do not answer.
    fn validate_deletion(_: &Request<'_, 'a>, _old: &Object<'a, Self>, _: &mut Findings) {}

    /// Says what a deletion leaves behind.
    fn advise_on_deletion(_: &Request<'_, 'a>, _name: &str, _: &mut Findings) {}
}

/// The mutating phase of a create or an update.
pub fn mutate<'a, S: Rules<'a>>(
    request: &Request<'_, 'a>,
    new: &mut Object<'a, S>,
    old: Option<&Object<'a, S>>,
    out: &mut Findings,
) -> Patch {
    let is_new = |error: &&DecodeError| old.is_none_or(|old| !old.errors.contains(error));
    if deny_errors(errors_to_deny(request.kind, new, old).filter(is_new), out) {
        return Patch::default();
    }
    let mut edits = Edits::default();
    if request.kind.has_finalizer() {
        finalizer::keep(request, &new.metadata, old.map(|old| &*old.metadata), &mut edits, out);
        old.into_iter()
            .for_each(|old| protection::keep(request, &new.metadata, &old.metadata, &mut edits));
    }
    if old.is_none() && request.kind.is_instance_or_binding() {
        names::settle(request, &mut new.metadata, &mut edits);
    }
    S::mutate(request, new, old, &mut edits, out);
    edits.into_patch(new)
}

/// The validating phase of a create or an update.
pub fn validate<'a, S: Rules<'a>>(
    request: &Request<'_, 'a>,
    new: &Object<'a, S>,
    old: Option<&Object<'a, S>>,
    out: &mut Findings,
) {
    if request.kind.has_finalizer() {
        protection::check_value(&new.metadata, old.map(|old| &*old.metadata), out);
        old.inspect(|old| protection::check_abandon(request, &new.metadata, &old.metadata, out));
    }
    S::validate_any(request, new, old, out);
    // Whatever the stored object breaks, and whatever is gone, its finalizer can be removed.
    if old.is_some_and(|old| S::unchanged(request, new, old)) {
        return;
    }
    if !deny_errors(errors_to_deny(request.kind, new, old), out) {
        names::check(request, &new.metadata, out);
        S::validate(request, new, old, out);
    }
}

/// The validating phase of a deletion.
pub fn validate_deletion<'a, S: Rules<'a>>(
    request: &Request<'_, 'a>,
    old: Option<&Object<'a, S>>,
    out: &mut Findings,
) {
    old.inspect(|old| S::validate_deletion(request, old, out));
    let waits = request.kind.is_instance_or_binding();
    if waits && old.is_some_and(|old| old.metadata.is_paused() && !old.metadata.asks_to_abandon()) {
        let message = format!(
            "this object is paused, so its deletion reaches the broker only once the annotation \
             {PAUSED_ANNOTATION} is removed"
        );
        out.warn(Path::default(), message);
    }
    // A request to delete a whole collection has the name only in the object.
    S::advise_on_deletion(request, old.map_or(request.name, |old| &old.metadata.name), out);
}

/// The validating phase of a write to `/status`.
pub fn validate_status<'a, S: Rules<'a>>(
    new: &Object<'a, S>,
    old: &Object<'a, S>,
    out: &mut Findings,
) {
    // The controller writes a status before it removes its finalizer.
    if old.metadata.is_deleting() || new.metadata.is_deleting() {
        return;
    }
    if !deny_errors(new.errors_in("status").filter(|error| !old.errors.contains(error)), out) {
        S::validate_status(new, old, out);
    }
}

/// The decode errors of a create or an update. The API server discards a status that is sent with
/// those. A list past its limit is tolerated if it is stored already, or comes from a backup.
fn errors_to_deny<'o, Spec, Status>(
    kind: Kind,
    new: &'o Resource<'_, Spec, Status>,
    old: Option<&'o Resource<'_, Spec, Status>>,
) -> impl Iterator<Item = &'o DecodeError> {
    // The rules of these two kinds check that the requester may restore.
    let is_restore = kind.is_instance_or_binding() && new.metadata.is_restore();
    let is_tolerated = move |error: &DecodeError| {
        error.kind == DecodeErrorKind::TooMany
            && old.map_or(is_restore, |old| old.errors.contains(error))
    };
    new.errors_in("metadata").chain(new.errors_in("spec")).filter(move |error| !is_tolerated(error))
}

/// Denies values that cannot be decoded, and returns whether there are any. Other rules would only
/// see gaps in their place.
fn deny_errors<'e>(errors: impl Iterator<Item = &'e DecodeError>, out: &mut Findings) -> bool {
    let before = out.denials.len();
    for error in errors {
        out.deny(error.path.clone(), error.kind.into(), &*error.message);
    }
    out.denials.len() > before
}

/// The fact, if it is known. If fetching it failed, denies and says what could not be done.
fn require<T>(
    fact: Result<T, Unknown>,
    path: impl FnOnce() -> Path,
    task: &str,
    out: &mut Findings,
) -> Option<T> {
    if let Err(Unknown::Failed(why)) = &fact {
        out.push(Finding::lookup_failed(path(), task, why));
    }
    fact.ok()
}
