//! Field paths, such as `spec.parametersFrom[0].secretKeyRef`, and users' text inside messages.

use std::{
    fmt,
    fmt::{Display, Formatter},
};

/// One step down into a JSON value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Step {
    /// A member of an object.
    Key(String),
    /// An item of a list.
    Index(usize),
}

/// Where a value is in an object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Path(pub Vec<Step>);

impl Path {
    /// The path of a field of `spec`.
    pub fn spec(field: &str) -> Self {
        Self::from("spec").key(field)
    }

    /// The path of a member.
    #[must_use]
    pub fn key(mut self, key: &str) -> Self {
        self.0.push(Step::Key(key.to_owned()));
        self
    }

    /// The path of an item.
    #[must_use]
    pub fn index(mut self, index: usize) -> Self {
        self.0.push(Step::Index(index));
        self
    }

    /// Whether the path leads into a list or into parameters, where one object can have any
    /// number of like paths.
    pub fn is_itemised(&self) -> bool {
        self.0.iter().any(|step| matches!(step, Step::Index(_)))
            || (self.0.len() > 2 && self.is_under(&["spec", "parameters"]))
    }

    /// Whether the path begins with these keys.
    pub fn is_under(&self, keys: &[&str]) -> bool {
        self.0.len() >= keys.len()
            && (self.0.iter().zip(keys)).all(|(step, key)| matches!(step, Step::Key(k) if k == key))
    }
}

/// Splits at dots, so it is for our own field names and not for users' keys.
impl From<&str> for Path {
    fn from(dotted: &str) -> Self {
        dotted.split('.').fold(Self::default(), Self::key)
    }
}

impl Display for Path {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let plain = |key: &str| {
            (1..=64).contains(&key.len())
                && key.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_$".contains(&b))
        };
        for (position, step) in self.0.iter().enumerate() {
            match step {
                Step::Key(key) if !plain(key) => write!(f, "[{}]", Quoted(key))?,
                Step::Key(key) if position == 0 => f.write_str(key)?,
                Step::Key(key) => write!(f, ".{key}")?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        Ok(())
    }
}

/// A user's text for a message: in quotes, with control characters escaped, and cut if long.
pub struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(80) {
            Some((end, _)) => write!(f, "{:?}...", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}

/// Text for one line of a terminal or of a CI job's log. CI services obey commands such as
/// `##[error]` anywhere in a line, so two `#` never stay next to each other.
pub fn printable(text: &str) -> String {
    text.replace(is_unsafe, "\u{fffd}").replace("##", "# #").replace("##", "# #")
}

/// These are invisible, break a line, or reverse the text that follows.
pub(super) fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{200b}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The first `most` names, quoted and separated by commas, and how many more there are.
pub fn listed<'a>(names: impl IntoIterator<Item = &'a str>, most: usize) -> String {
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(most).map(|name| Quoted(name).to_string()).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_keys_stay_text() {
        let path = Path::spec("parameters").key("a.b").index(2).key("x\n\u{1b}[2J").key("ok");
        assert_eq!(path.to_string(), r#"spec.parameters["a.b"][2]["x\n\u{1b}[2J"].ok"#);
    }

    #[test]
    fn long_text_and_long_lists_are_cut() {
        assert_eq!(Quoted(&"é".repeat(500)).to_string(), format!("\"{}\"...", "é".repeat(80)));
        assert_eq!(listed(["a", "b", "c", "d"], 2), r#""a", "b" and 2 more"#);
    }
}
