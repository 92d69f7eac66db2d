//! Taking secrets out of someone else's text before it is shown.

use std::collections::HashMap;

use super::shortened;

/// The most bytes of a text that are shown.
const MAX_SHOWN: usize = 700;
/// A secret of this length hides all that follows it, so no more of one needs to be kept.
pub const LONG_SECRET: usize = 4096;
/// Shorter values would match ordinary words and numbers.
const MIN_SECRET: usize = 4;
/// A secret is found by its beginning, so that one is also hidden where its author has cut the text.
const MATCHED: usize = 32;
/// What stands in a secret's place.
pub const REDACTED: &str = "<redacted>";
/// What stands in a text's place if not all the secrets that it may hold are known.
pub const WITHHELD: &str =
    "its words are withheld, since they may hold a secret that can no longer be read";

/// The start and the end of the text, with each of the secrets hidden and no control characters.
pub fn redact<'s>(text: &str, secrets: impl IntoIterator<Item = &'s String>) -> String {
    let secrets = Secrets::new(secrets);
    let mut shown = String::new();
    let mut hidden_until = None;
    for (at, character) in text.char_indices() {
        if let Some(length) = secrets.length_at(&text.as_bytes()[at..]) {
            if hidden_until < Some(at) {
                shown += REDACTED;
            }
            hidden_until = hidden_until.max(Some(at.saturating_add(length)));
        }
        if hidden_until <= Some(at) {
            shown.push(if character.is_control() { ' ' } else { character });
        }
    }
    shortened(&shown, MAX_SHOWN)
}

/// Finds any number of secrets in one pass over a text.
#[derive(Default)]
struct Secrets<'s> {
    /// For a secret's first few bytes: one bit for each length that a beginning has.
    starts: HashMap<&'s [u8], u64>,
    /// For each beginning: how many bytes it hides.
    lengths: HashMap<&'s [u8], usize>,
}

impl<'s> Secrets<'s> {
    fn new(secrets: impl IntoIterator<Item = &'s String>) -> Self {
        let mut all = Self::default();
        for secret in secrets.into_iter().map(String::as_bytes).filter(|s| s.len() >= MIN_SECRET) {
            let beginning = &secret[..secret.len().min(MATCHED)];
            *all.starts.entry(&secret[..MIN_SECRET]).or_default() |= 1 << beginning.len();
            let hidden = if secret.len() < LONG_SECRET { secret.len() } else { usize::MAX };
            let longest = all.lengths.entry(beginning).or_default();
            *longest = hidden.max(*longest);
        }
        all
    }

    /// How many bytes to hide, if the text begins with a secret.
    fn length_at(&self, text: &[u8]) -> Option<usize> {
        let bits = self.starts.get(text.get(..MIN_SECRET)?)?;
        let lengths = (MIN_SECRET..=MATCHED).filter(|length| bits & (1 << length) != 0);
        lengths.filter_map(|length| self.lengths.get(text.get(..length)?)).copied().max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_wherever_the_text_is_cut() {
        let secrets = ["hunter2".to_owned(), "3".to_owned()];
        assert_eq!(redact("bad hunter2hunter2\nfor 3", &secrets), "bad <redacted> for 3");
        let secret = format!("Q{}", "S".repeat(500));
        for padding in (0..2000).step_by(37) {
            for quoted in [&secret[..], &secret[..400]] {
                let text = format!("start{}{quoted}", "é".repeat(padding));
                let shown = redact(&text, [&secret]);
                assert!(!shown.contains('S') && shown.len() <= MAX_SHOWN, "{padding}");
            }
            let text = format!("start{}{secret}{}end", "é".repeat(padding), "x".repeat(padding));
            let shown = redact(&text, [&secret]);
            assert!(shown.starts_with("start") && shown.ends_with("end") && !shown.contains('S'));
        }
    }

    #[test]
    fn a_long_secret_is_hidden_to_its_end_if_only_its_start_was_kept() {
        let key = format!("Q{}", "S".repeat(3 * LONG_SECRET));
        assert_eq!(
            redact(&format!("bad {key}"), [&key[..LONG_SECRET].to_owned()]),
            "bad <redacted>"
        );
    }
}
