//! The small grammars that catalog objects use. Nothing here knows about Kubernetes objects.

pub mod duration;
pub mod go_fields;
pub mod go_json;
pub mod json;
pub mod jsonpath;
mod names;
mod path;
pub mod redact;
pub mod selector;

pub use self::{names::*, path::*};

use std::{
    hash::{BuildHasher, Hash, RandomState},
    sync::LazyLock,
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

/// What must be escaped in a part of a URL.
pub const URL_RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Bytes as lower-case hexadecimal digits.
pub fn hex(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len() * 2);
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    text.extend(digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])));
    text
}

/// The bytes without the byte order mark that some editors put first.
pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// What stands for the middle of a text that was too long.
pub const CUT: &str = " [...] ";

/// At most so many bytes of a text. Its end stays too, since a tool's output ends with the cause.
pub fn shortened(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.into();
    }
    let half = (bytes - CUT.len()) / 2;
    let start = &text[..text.floor_char_boundary(half)];
    [start, CUT, &text[text.ceil_char_boundary(text.len() - half)..]].concat()
}

/// A value's hash, the same throughout this process. Its key is random, so nobody can construct a
/// collision.
pub fn digest(value: impl Hash) -> u64 {
    static STATE: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    STATE.hash_one(value)
}
