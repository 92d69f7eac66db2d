//! Taking secrets out of someone else's text before it is shown.

/// The most bytes of a text that are shown.
pub const MAX_SHOWN: usize = 700;
/// Shorter values would match ordinary words and numbers.
const MIN_SECRET: usize = 4;
/// A secret is found by its beginning, so that one is also hidden where the text was cut.
const MATCHED: usize = 32;
/// What stands in a secret's place.
pub const REDACTED: &str = "<redacted>";

/// The beginning of the text, with each of the secrets hidden and no control characters.
pub fn redact<S: AsRef<str>>(text: &str, secrets: impl IntoIterator<Item = S>) -> String {
    let searched = &text[..text.ceil_char_boundary(MAX_SHOWN + 2 * MATCHED)];
    let mut is_hidden = vec![false; searched.len()];
    for secret in secrets {
        let secret = secret.as_ref();
        if secret.len() >= MIN_SECRET {
            for (start, _) in searched.match_indices(&secret[..secret.floor_char_boundary(MATCHED)])
            {
                is_hidden[start..searched.len().min(start + secret.len())].fill(true);
            }
        }
    }
    let mut shown = String::new();
    for (at, character) in searched.char_indices() {
        if at >= MAX_SHOWN || shown.len() >= MAX_SHOWN {
            return shown + "...";
        }
        if !is_hidden[at] {
            shown.push(if character.is_control() { ' ' } else { character });
        } else if at == 0 || !is_hidden[at - 1] {
            shown += REDACTED;
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_wherever_the_text_is_cut() {
        assert_eq!(redact("bad hunter2\nfor 3", ["hunter2", "3"]), "bad <redacted> for 3");
        let secret = "S".repeat(100);
        for padding in MAX_SHOWN - 120..MAX_SHOWN + 10 {
            let shown = redact(&("x".repeat(padding) + &secret), [&secret]);
            assert!(!shown.contains('S') && shown.len() < MAX_SHOWN + 20, "{padding}");
        }
    }
}
