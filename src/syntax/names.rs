//! Kubernetes' kinds of name.

use super::path::Quoted;

/// A rule for a name, with the words that explain it to a user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name {
    /// An RFC 1123 subdomain, as most objects have.
    Subdomain,
    /// An RFC 1123 label, as namespaces have.
    DnsLabel,
    /// Any 1 to 63 bytes, as the objects of classes and plans have.
    Short,
    /// Any 1 to 255 characters, as the names and IDs in a broker's catalog have.
    External,
    /// The key of a label or an annotation.
    Qualified,
    /// The value of a label.
    LabelValue,
}

impl Name {
    /// Whether the text is such a name.
    pub fn fits(self, text: &str) -> bool {
        match self {
            Self::Subdomain => text.len() <= 253 && text.split('.').all(dns_part),
            Self::DnsLabel => text.len() <= 63 && dns_part(text),
            Self::Short => (1..=63).contains(&text.len()),
            Self::External => (1..=255).contains(&text.chars().take(256).count()),
            Self::Qualified => match text.split_once('/') {
                Some((prefix, name)) => Self::Subdomain.fits(prefix) && label_word(name),
                None => label_word(text),
            },
            Self::LabelValue => text.is_empty() || label_word(text),
        }
    }

    /// What a user must do to satisfy the rule.
    pub fn requirement(self) -> &'static str {
        match self {
            Self::Subdomain => {
                "must be 1 to 253 lower-case letters, digits, '-' or '.', \
                 with a letter or digit at each end and around each '.'"
            }
            Self::DnsLabel => {
                "must be 1 to 63 lower-case letters, digits or '-', with a letter or digit at each end"
            }
            Self::Short => "must be 1 to 63 bytes long",
            Self::External => "must be 1 to 255 characters long",
            Self::Qualified => {
                "must be 1 to 63 letters, digits, '-', '_' or '.', with a letter or digit at each \
                 end, after an optional prefix such as example.com/"
            }
            Self::LabelValue => {
                "must be at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"
            }
        }
    }
}

fn dns_part(text: &str) -> bool {
    word(text, |b| b.is_ascii_lowercase() || b.is_ascii_digit(), b"-")
}

fn label_word(text: &str) -> bool {
    text.len() <= 63 && word(text, |b| b.is_ascii_alphanumeric(), b"-_.")
}

fn word(text: &str, anywhere: impl Fn(u8) -> bool, inside: &[u8]) -> bool {
    text.bytes().next().is_some_and(&anywhere)
        && text.bytes().next_back().is_some_and(&anywhere)
        && text.bytes().all(|b| anywhere(b) || inside.contains(&b))
}

/// The end of a message that suggests what `typed` may be a misspelling of, or nothing.
pub fn did_you_mean<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let near: Vec<_> =
        nearest(typed, candidates).into_iter().map(|name| Quoted(name).to_string()).collect();
    if near.is_empty() { String::new() } else { format!("; did you mean {}?", near.join(" or ")) }
}

/// Up to three candidates that are close to `typed`, the closest first.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    // Comparing is quadratic, so it stops after this many pairs of letters.
    let mut budget = 1_000_000_usize;
    let typed = typed.to_lowercase();
    let limit = |name: &str| (typed.len().max(name.len()) / 3).max(1);
    let mut near: Vec<_> = (candidates.into_iter())
        .filter(|name| typed.len().abs_diff(name.len()) <= limit(name))
        .take_while(|name| {
            budget.checked_sub(typed.len() * name.len()).map(|left| budget = left).is_some()
        })
        .map(|name| (strsim::osa_distance(&typed, &name.to_lowercase()), name))
        .filter(|(distance, name)| *distance <= limit(name))
        .collect();
    near.sort_unstable();
    near.dedup();
    near.into_iter().take(3).map(|(_, name)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_has_its_edges() {
        let x63 = "x".repeat(63);
        let x64 = "x".repeat(64);
        let x253 = "x".repeat(253);
        let x254 = "x".repeat(254);
        let cases: [(Name, &[&str], &[&str]); 6] = [
            (
                Name::Subdomain,
                &["a", "0.a-b", &x253],
                &["", "A", "a.", "a..b", "a-.b", "a_b", "a\n", &x254],
            ),
            (Name::DnsLabel, &["a-0", &x63], &["", "a.b", "-a", &x64]),
            (Name::External, &[&"é".repeat(255)], &["", &"x".repeat(256)]),
            (Name::Short, &["A/b c", &x63], &["", &x64, &"é".repeat(32)]),
            (Name::Qualified, &["A_b.c", "example.com/A"], &["", "/a", "a/", "a/b/c", "A/b", &x64]),
            (Name::LabelValue, &["", "a_B"], &["_a", "a/b", &x64]),
        ];
        for (rule, good, bad) in cases {
            good.iter().for_each(|text| assert!(rule.fits(text), "{rule:?} {text}"));
            bad.iter().for_each(|text| assert!(!rule.fits(text), "{rule:?} {text}"));
        }
    }

    #[test]
    fn near_names_are_close_and_ordered() {
        let names = ["postgres-ha", "redis", "postgres", "postgres"];
        assert_eq!(nearest("Postgers-h", names), ["postgres-ha", "postgres"]);
        assert_eq!(nearest("kafka", names), [""; 0]);
    }
}
