//! Filter labels, by which the controller and `svcat` find objects.
//!
//! The key is the group and a field's path. The value is the SHA-224 of the field in hexadecimal,
//! since a label cannot hold every name that a broker may choose.

use sha2::{Digest, Sha224};

use super::GROUP;
use crate::syntax::hex;

/// The key of the label for a field of the spec.
pub fn key(field: &str) -> String {
    [GROUP, "/spec.", field].concat()
}

/// The label's value for a field's text.
pub fn value(text: &str) -> String {
    hex(&Sha224::digest(text))
}

/// The label selector for objects whose field has this text.
pub fn selector(field: &str, text: &str) -> String {
    format!("{}={}", key(field), value(text))
}
