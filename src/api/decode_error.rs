//! A value that the kinds' types cannot hold.

use crate::syntax::Path;

/// A value that could not be decoded. Its field reads as absent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DecodeError {
    pub path: Path,
    pub kind: DecodeErrorKind,
    /// What to write instead. It never repeats the value, which may be a password.
    pub message: String,
    /// A hash of the value, so that an error in the stored object can be told from a new one.
    pub(super) digest: u64,
}

/// What is wrong with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeErrorKind {
    /// It has the wrong type or syntax.
    WrongType,
    /// It is a list or a map with more items than its limit.
    TooMany,
    /// It is a `null` in a list. Go reads that as an empty item, but the CRDs refuse it.
    NullItem,
    /// The kind has no such field.
    UnknownField,
}
