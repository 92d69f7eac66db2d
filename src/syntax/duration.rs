//! Go's duration syntax, such as `1h30m`.
//!
//! The controller cannot list brokers while one holds a duration that Go refuses, so this accepts
//! exactly what `time.ParseDuration` does.

use std::time::Duration;

/// The duration in nanoseconds, or `None` if Go would refuse the text.
pub fn parse(text: &str) -> Option<i64> {
    let negative = text.starts_with('-');
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let mut total = term(&mut rest)?;
    while !rest.is_empty() {
        total = total.checked_add(term(&mut rest)?)?;
    }
    // Go releases disagree on the one value below -i64::MAX, so it is refused.
    Some(if negative { -total } else { total })
}

/// A duration that is not negative, as flags and the API server's `?timeout=` give it.
pub fn parse_unsigned(text: &str) -> Option<Duration> {
    u64::try_from(parse(text)?).ok().map(Duration::from_nanos)
}

/// Consumes one `<decimal><unit>`.
fn term(rest: &mut &str) -> Option<i64> {
    let whole = take(rest, |c| c.is_ascii_digit());
    let mut fraction = "";
    if let Some(after_point) = rest.strip_prefix('.') {
        *rest = after_point;
        fraction = take(rest, |c| c.is_ascii_digit());
    }
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let unit: i64 = match take(rest, |c| c != '.' && !c.is_ascii_digit()) {
        "ns" => 1,
        "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "m" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        _ => return None,
    };
    let whole = whole.bytes().try_fold(0, append_digit)?.checked_mul(unit)?;
    // Like Go: drop the digits that overflow, and scale the rest as a float.
    let mut digits = 0;
    let mut scale = 1.0;
    for digit in fraction.bytes() {
        let Some(longer) = append_digit(digits, digit) else { break };
        (digits, scale) = (longer, scale * 10.0);
    }
    whole.checked_add((digits as f64 * (unit as f64 / scale)) as i64)
}

fn append_digit(number: i64, digit: u8) -> Option<i64> {
    number.checked_mul(10)?.checked_add(i64::from(digit - b'0'))
}

fn take<'a>(rest: &mut &'a str, wanted: impl Fn(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|c| !wanted(c)).unwrap_or(rest.len()));
    *rest = after;
    taken
}

/// [`parse_unsigned`], with the message for a wrong flag.
pub fn of_flag(text: &str) -> Result<Duration, &'static str> {
    parse_unsigned(text).ok_or("must be a duration such as 30s or 24h")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_go_reads() {
        const SECOND: i64 = 1_000_000_000;
        for (text, nanos) in [
            ("0", 0),
            ("-0", 0),
            ("15m", 900 * SECOND),
            ("15m0s", 900 * SECOND),
            ("1.5h", 5400 * SECOND),
            ("+5m", 300 * SECOND),
            ("-1s", -SECOND),
            (".5s", SECOND / 2),
            ("5.s", 5 * SECOND),
            ("1\u{b5}s", 1000),
            ("1\u{3bc}s", 1000),
            ("0.1ns", 0),
            ("0.3333333333333333333h", 1200 * SECOND),
            ("9223372036854775807ns", i64::MAX),
        ] {
            assert_eq!(parse(text), Some(nanos), "{text}");
        }
    }

    #[test]
    fn refuses_what_go_refuses() {
        for text in [
            "",
            "-",
            "5",
            "1d",
            "1h0",
            ".s",
            "s",
            "1 s",
            " 1s",
            "--1s",
            "1.2.3s",
            "00",
            "9223372036854775808ns",
            "2562048h",
            "2562047h48m",
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
