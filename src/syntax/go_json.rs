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

/// About how much is written before it is passed on.
const PIECE: usize = 64 << 10;

/// The value as Go's `json.Marshal` would write it after reading it.
pub fn to_string(value: Node<'_>, integers: Integers) -> String {
    let mut whole = String::new();
    write(value, integers, |piece| whole += piece);
    whole
}

/// [`to_string`] in pieces, for a hash. The same text always comes in the same pieces.
pub fn write(value: Node<'_>, integers: Integers, mut each: impl FnMut(&str)) {
    let mut out = String::new();
    // What is left of each list and object that is open. These take the place of recursion.
    let mut lists = Vec::new();
    let mut objects = Vec::new();
    let mut open = Vec::new();
    let mut next = Some(value);
    loop {
        let is_first = next.is_some_and(|value| matches!(value.kind(), Type::List | Type::Object));
        match next.map(|value| (value.kind(), value)) {
            Some((Type::List, list)) => {
                out.push('[');
                lists.push(list.items());
                open.push(']');
            }
            Some((Type::Object, object)) => {
                out.push('{');
                objects.push(object.sorted_entries(text));
                open.push('}');
            }
            Some((Type::String, string)) => write_string(&text(string), &mut out),
            Some((Type::Number, value)) => out += &number(value.json(), integers),
            Some((Type::Null | Type::Boolean, value)) => out += value.json(),
            None => {}
        }
        let member = match open.last() {
            None => return each(&out),
            Some(']') => lists.last_mut().and_then(Iterator::next).map(|item| (None, item)),
            Some(_) => {
                objects.last_mut().and_then(Iterator::next).map(|(key, value)| (Some(key), value))
            }
        };
        next = member.map(|(_, value)| value);
        if let Some((key, _)) = member {
            out += if is_first { "" } else { "," };
            if let Some(key) = key {
                write_string(&text(key), &mut out);
                out.push(':');
            }
        } else if let Some(bracket) = open.pop() {
            out.push(bracket);
            if bracket == ']' { drop(lists.pop()) } else { drop(objects.pop()) }
        }
        if out.len() > PIECE {
            each(&out);
            out.clear();
        }
    }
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
