//! JSON as Go writes it: no white space, sorted keys, and HTML's characters escaped.
//!
//! Checksums of parameters must match those that the Go controller has stored.

use std::{borrow::Cow, collections::BTreeMap};

use super::json::{Node, Type};

/// What becomes of an integer that a 64-bit float cannot hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Integers {
    /// It is rounded, as in Go.
    Rounded,
    /// It keeps its digits.
    Exact,
}

/// What is still to be written. A stack of these takes the place of recursion.
enum Piece<'t> {
    Value(Node<'t>),
    Key(Cow<'t, str>),
    Symbol(char),
}

/// The value as Go's `json.Marshal` would write it after reading it.
pub fn to_string(value: Node<'_>, integers: Integers) -> String {
    let mut out = String::new();
    let mut pending = vec![Piece::Value(value)];
    while let Some(piece) = pending.pop() {
        match piece {
            Piece::Symbol(symbol) => out.push(symbol),
            Piece::Key(key) => {
                write_string(&key, &mut out);
                out.push(':');
            }
            Piece::Value(value) => match value.kind() {
                Type::Object | Type::List => open(value, &mut out, &mut pending),
                Type::String => write_string(&text(value), &mut out),
                Type::Number => out += &number(value.json(), integers),
                Type::Null | Type::Boolean => out += value.json(),
            },
        }
    }
    out
}

/// Writes the opening bracket, and leaves the rest in `pending`.
fn open<'t>(container: Node<'t>, out: &mut String, pending: &mut Vec<Piece<'t>>) {
    let first = pending.len();
    let is_object = container.kind() == Type::Object;
    if is_object {
        for (key, value) in members(container) {
            pending.extend([Piece::Key(key), Piece::Value(value), Piece::Symbol(',')]);
        }
    } else {
        pending.extend(container.items().flat_map(|item| [Piece::Value(item), Piece::Symbol(',')]));
    }
    if pending.len() > first {
        pending.pop();
    }
    out.push(if is_object { '{' } else { '[' });
    pending.push(Piece::Symbol(if is_object { '}' } else { ']' }));
    pending[first..].reverse();
}

/// An object's members as Go reads them: of two equal keys, the last counts.
pub fn members(object: Node<'_>) -> BTreeMap<Cow<'_, str>, Node<'_>> {
    object.entries().map(|(key, value)| (text(key), value)).collect()
}

/// A string's text. Half of a surrogate pair reads as U+FFFD, where serde_json would refuse it.
pub fn text(string: Node<'_>) -> Cow<'_, str> {
    string.text().unwrap_or_else(|| {
        let json = string.json();
        let mut characters = json[1..json.len() - 1].chars();
        let mut units = Vec::new();
        while let Some(character) = characters.next() {
            match character {
                '\\' => units.push(match characters.next().unwrap_or_default() {
                    'u' => {
                        let digits: String = characters.by_ref().take(4).collect();
                        u16::from_str_radix(&digits, 16).unwrap_or_default()
                    }
                    'b' => 8,
                    't' => 9,
                    'n' => 10,
                    'f' => 12,
                    'r' => 13,
                    other => other as u16,
                }),
                other => units.extend(other.encode_utf16(&mut [0; 2]).iter()),
            }
        }
        String::from_utf16_lossy(&units).into()
    })
}

/// Appends text as a JSON string.
pub fn write_string(text: &str, out: &mut String) {
    out.push('"');
    for character in text.chars() {
        match character {
            '"' => *out += "\\\"",
            '\\' => *out += "\\\\",
            '\u{8}' => *out += "\\b",
            '\u{c}' => *out += "\\f",
            '\n' => *out += "\\n",
            '\r' => *out += "\\r",
            '\t' => *out += "\\t",
            '\0'..' ' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => {
                *out += &format!("\\u{:04x}", u32::from(character));
            }
            other => out.push(other),
        }
    }
    out.push('"');
}

fn number(json: &str, integers: Integers) -> Cow<'_, str> {
    let is_kept = integers == Integers::Exact && !json.contains(['.', 'e', 'E']);
    let Some(float) = json.parse::<f64>().ok().filter(|float| float.is_finite() && !is_kept) else {
        return json.into();
    };
    match float.abs() {
        0.0 | 1e-6..1e21 => float.to_string(),
        ..1e-6 => format!("{float:e}"),
        _ => format!("{float:e}").replace('e', "e+"),
    }
    .into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syntax::json::Tree;

    fn written(json: &str, integers: Integers) -> String {
        to_string(Tree::new(serde_json::from_str(json).unwrap()).root(), integers)
    }

    #[test]
    fn writes_what_go_writes() {
        for (json, wanted) in [
            (
                r#"{ "b": [1, 2.50, null, {}], "a": "x<y" }"#,
                r#"{"a":"x\u003cy","b":[1,2.5,null,{}]}"#,
            ),
            (r#"{"é":1,"z":2,"Z":3,"z":4}"#, r#"{"Z":3,"z":4,"é":1}"#),
            (r#""\u0008\u0001\/\u2028\ud83d\ude00""#, r#""\b\u0001/\u2028😀""#),
            (r#""a\ud83d\n""#, "\"a\u{fffd}\\n\""),
            (
                "[1e20,1e21,0.000001,1e-7,1.0,-0.0]",
                "[100000000000000000000,1e+21,0.000001,1e-7,1,-0]",
            ),
            ("9007199254740993", "9007199254740992"),
        ] {
            assert_eq!(written(json, Integers::Rounded), wanted);
        }
        assert_eq!(
            written("[12345678901234567890,1e2]", Integers::Exact),
            "[12345678901234567890,100]"
        );
    }

    #[test]
    fn depth_costs_no_stack() {
        let deep = "[".repeat(200_000) + &"]".repeat(200_000);
        assert_eq!(written(&deep, Integers::Exact), deep);
    }
}
