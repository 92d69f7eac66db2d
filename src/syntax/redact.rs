//! Taking secrets out of someone else's text before it is shown.

use std::ops::Range;

use percent_encoding::utf8_percent_encode;

use super::{CUT, URL_RESERVED, go_json};

/// The most bytes of a text that are shown.
const MAX_SHOWN: usize = 700;
/// Shorter values would match ordinary words and numbers.
const MIN_SECRET: usize = 4;
/// A secret is found by its beginning, so that one is also hidden where its author has cut the text.
const MATCHED: usize = 32;
/// What stands in a secret's place.
pub const REDACTED: &str = "<redacted>";
/// What stands in a text's place if not all the secrets that it may hold are known.
pub const WITHHELD: &str =
    "its words are withheld, since they may hold a secret that can no longer be read";

/// The start and the end of someone else's text. It takes any number of secrets, one at a time.
#[derive(Clone)]
pub struct Quote<'t> {
    text: &'t str,
    /// The two parts that are shown, and which of their bytes are hidden. The second may be empty.
    parts: [(Range<usize>, Vec<bool>); 2],
}

impl<'t> Quote<'t> {
    pub fn new(text: &'t str) -> Self {
        let end = text.len();
        let parts = if end <= MAX_SHOWN {
            [0..end, end..end]
        } else {
            [
                0..text.floor_char_boundary(MAX_SHOWN / 2),
                text.ceil_char_boundary(end - MAX_SHOWN / 2)..end,
            ]
        };
        Self { text, parts: parts.map(|part| (part.clone(), vec![false; part.len()])) }
    }

    /// Hides a secret as it is, and as programs commonly escape it.
    pub fn hide(&mut self, secret: &str) {
        self.hide_exactly(secret);
        if secret.len() < MIN_SECRET || secret.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return;
        }
        let mut as_in_go = String::new();
        go_json::write_string(secret, &mut as_in_go);
        let as_json = serde_json::to_string(secret).unwrap_or_default();
        for quoted in [as_in_go, as_json] {
            let escaped = &quoted[1..quoted.len() - 1];
            self.hide_exactly(escaped);
            self.hide_exactly(&escaped.replace('\\', "\\\\").replace('"', "\\\""));
        }
        let in_url = utf8_percent_encode(secret, URL_RESERVED).to_string();
        self.hide_exactly(&in_url);
        self.hide_exactly(&in_url.replace("%20", "+"));
    }

    fn hide_exactly(&mut self, secret: &str) {
        let beginning = &secret[..secret.floor_char_boundary(MATCHED)];
        for (part, is_hidden) in self.parts.iter_mut().filter(|_| secret.len() >= MIN_SECRET) {
            let from = self.text.floor_char_boundary(part.start.saturating_sub(secret.len()));
            let searched = &self.text[from..self.text.ceil_char_boundary(part.end + MATCHED)];
            for (offset, _) in searched.match_indices(beginning) {
                let [start, end] = [from + offset, from + offset + secret.len()]
                    .map(|at| at.clamp(part.start, part.end) - part.start);
                is_hidden[start..end].fill(true);
            }
        }
    }

    /// What is left, with no control characters.
    pub fn shown(&self) -> String {
        let mut shown = String::new();
        for (part, is_hidden) in &self.parts {
            shown += if part.start > 0 && !part.is_empty() { CUT } else { "" };
            for (at, character) in self.text[part.clone()].char_indices() {
                if !is_hidden[at] {
                    shown.push(if character.is_control() { ' ' } else { character });
                } else if at == 0 || !is_hidden[at - 1] {
                    shown += REDACTED;
                }
            }
        }
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact(text: &str, secrets: &[&str]) -> String {
        let mut quote = Quote::new(text);
        secrets.iter().for_each(|secret| quote.hide(secret));
        quote.shown()
    }

    #[test]
    fn an_escaped_secret_is_hidden_too() {
        let text = r#"a\u0026b\"c d, a&b\"c d, a\\u0026b\\\"c d, a%26b%22c%20d, a%26b%22c+d"#;
        assert_eq!(redact(text, &["a&b\"c d"]), [REDACTED; 5].join(", "));
    }

    #[test]
    fn secrets_are_hidden_wherever_the_text_is_cut() {
        assert_eq!(redact("bad hunter2hunter2\nfor 3", &["hunter2", "3"]), "bad <redacted> for 3");
        for secret in [10, 500, 50_000].map(|length| format!("Q{}", "S".repeat(length))) {
            for padding in (0..1000).step_by(7) {
                let cut_by_its_author = &secret[..secret.len().min(400)];
                let shown =
                    redact(&format!("{}{cut_by_its_author}", "é".repeat(padding)), &[&secret]);
                assert!(!shown.contains('S') && shown.len() < MAX_SHOWN + 30, "{padding}");
                let text =
                    format!("start{}{secret}{}end", "é".repeat(padding), "x".repeat(padding));
                let shown = redact(&text, &[&secret]);
                assert!(
                    shown.starts_with("start") && shown.ends_with("end") && !shown.contains('S')
                );
            }
        }
    }
}
