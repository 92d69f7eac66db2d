//! Fields that travel as strings with a syntax of their own: durations, bytes and times. They are read
//! as Go reads them.

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, GeneralPurposeConfig},
    prelude::BASE64_STANDARD,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use super::Text;
use crate::syntax::duration;

/// A value that travels as a string with a syntax of its own.
pub trait Syntax: Sized {
    /// The schema's `format`.
    const FORMAT: &'static str;
    /// What to write, for a message.
    const EXPECTED: &'static str;
    /// The value, if Go would read the text.
    fn parse(text: &str) -> Option<Self>;
    /// Text that parses to the same value.
    fn to_text(&self) -> String;
}

/// A value read from a string through its [`Syntax`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Parsed<T>(pub T);

impl<'de, T: Syntax> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::parse(&Text::deserialize(deserializer)?)
            .map(Self)
            .ok_or_else(|| D::Error::custom(T::EXPECTED))
    }
}

impl<T: Syntax> Serialize for Parsed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.to_text())
    }
}

/// A duration in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nanos(pub i64);

impl Nanos {
    /// `None` if it is negative.
    pub fn unsigned(self) -> Option<std::time::Duration> {
        self.0.try_into().ok().map(std::time::Duration::from_nanos)
    }
}

impl Syntax for Nanos {
    const FORMAT: &'static str = "go-duration";
    const EXPECTED: &'static str = "a duration such as 15m or 1h30m";
    fn parse(text: &str) -> Option<Self> {
        duration::parse(text).map(Self)
    }
    fn to_text(&self) -> String {
        const SECOND: i64 = 1_000_000_000;
        if self.0 % SECOND == 0 { format!("{}s", self.0 / SECOND) } else { format!("{}ns", self.0) }
    }
}

impl Syntax for Vec<u8> {
    const FORMAT: &'static str = "byte";
    const EXPECTED: &'static str = "base64 text";
    fn parse(text: &str) -> Option<Self> {
        // Go skips line breaks and does not look at the last digit's spare bits.
        let config = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
        GeneralPurpose::new(&alphabet::STANDARD, config).decode(text.replace(['\r', '\n'], "")).ok()
    }
    fn to_text(&self) -> String {
        BASE64_STANDARD.encode(self)
    }
}

impl Syntax for OffsetDateTime {
    const FORMAT: &'static str = "date-time";
    const EXPECTED: &'static str = "a time such as 2024-03-01T10:00:00Z";
    fn parse(text: &str) -> Option<Self> {
        // RFC 3339 allows other separators, a small z and leap seconds. Go does not.
        let go =
            text.get(10..11) == Some("T") && text.get(17..19) != Some("60") && !text.ends_with('z');
        OffsetDateTime::parse(text, &Rfc3339).ok().filter(|_| go)
    }
    fn to_text(&self) -> String {
        // Only a year past 9999 cannot be written, and no such time can be read either.
        self.format(&Rfc3339).unwrap_or_default()
    }
}

/// Bytes, written as base64.
pub type Bytes = Parsed<Vec<u8>>;
/// An instant, written as RFC 3339.
pub type Time = Parsed<OffsetDateTime>;

impl Time {
    /// The instant at a Unix time, or the nearest that can be written.
    pub fn at(seconds: i64) -> Self {
        const END_OF_9999: i64 = 253_402_300_799;
        Self(OffsetDateTime::UNIX_EPOCH + time::Duration::seconds(seconds.clamp(0, END_OF_9999)))
    }

    /// The Unix time.
    pub fn seconds(self) -> i64 {
        self.0.unix_timestamp()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_and_times_follow_go() {
        assert_eq!(<Vec<u8>>::parse("Y2Vy\r\ndB=="), Some(b"cert".to_vec()));
        assert_eq!(<Vec<u8>>::parse(""), Some(Vec::new()));
        for text in ["Y2VydA", "${CA}", "Y2Vy dA=="] {
            assert_eq!(<Vec<u8>>::parse(text), None, "{text}");
        }
        let time = <OffsetDateTime as Syntax>::parse;
        assert_eq!(
            time("2024-03-01T11:00:00+01:00").map(|t| t.unix_timestamp()),
            Some(1_709_287_200)
        );
        for text in ["", "2024-03-01t10:00:00Z", "2024-03-01T10:00:00z", "2016-12-31T23:59:60Z"] {
            assert_eq!(time(text), None, "{text}");
        }
    }
}
