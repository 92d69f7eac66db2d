//! What a scalar means to kubectl, whose YAML is 1.1 as Go's library reads it.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

/// The value of a scalar that has neither quotes nor a tag.
pub fn unquoted(word: &str) -> Result<Value, &'static str> {
    resolve(word).ok_or("JSON cannot hold infinity or NaN; put the word in quotes")
}

/// The value of a scalar that has a tag. An unknown tag makes it a string.
pub fn tagged(text: &str, tag: &str) -> Result<Value, &'static str> {
    let checked = |fits: fn(&Value) -> bool| {
        Some(unquoted(text)?).filter(fits).ok_or("the value does not fit its tag")
    };
    match tag.strip_prefix("tag:yaml.org,2002:") {
        Some("int" | "float") => checked(Value::is_number),
        Some("bool") => checked(Value::is_boolean),
        Some("null") => checked(Value::is_null),
        Some("binary") => {
            let bytes = BASE64_STANDARD.decode(text.replace(['\r', '\n'], ""));
            Ok(String::from_utf8_lossy(&bytes.map_err(|_| "the value is not base64")?).into())
        }
        _ => Ok(text.into()),
    }
}

/// `None` for infinity and NaN.
fn resolve(word: &str) -> Option<Value> {
    Some(match word {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            false.into()
        }
        ".nan" | ".NaN" | ".NAN" => return None,
        _ if matches!(word.strip_prefix(['+', '-']).unwrap_or(word), ".inf" | ".Inf" | ".INF") => {
            return None;
        }
        _ if word.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            let digits = word.replace('_', "");
            integer(&digits)
                .or_else(|| float(&digits).filter(|_| !word.starts_with("._")))
                .unwrap_or_else(|| word.into())
        }
        _ => word.into(),
    })
}

fn integer(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.get(..2) {
        Some("0x" | "0X") => (16, &unsigned[2..]),
        Some("0o" | "0O") => (8, &unsigned[2..]),
        Some("0b" | "0B") => (2, &unsigned[2..]),
        _ => (if unsigned.starts_with('0') { 8 } else { 10 }, unsigned),
    };
    let size =
        i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    let number = if text.starts_with('-') { -size } else { size };
    Some(i64::try_from(number).map_or((number as f64).into(), Value::from))
}

fn float(text: &str) -> Option<Value> {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite())?;
    // Go writes a whole number without its point, and the API server then reads an integer.
    Some(number.to_string().parse::<i64>().map_or(number.into(), Value::from))
}
