//! What a schema's regular expressions cost.

use std::collections::HashMap;

use jsonschema::{FancyRegex, PatternOptions};
use serde_json::json;

/// The sizes that a pattern is tried at. The first that it fits bounds its memory and its speed.
const SIZES: [usize; 3] = [8 << 10, 64 << 10, 512 << 10];
const LAZY_DFA: usize = 16 << 10;
/// For all the patterns of one schema. Those that do not fit are not checked.
const MAX_WEIGHT: usize = 4 << 20;
const MAX_PATTERNS: usize = 128;
const MAX_LENGTH: usize = 2048;
/// Enough for the lookaheads of a password rule.
const BACKTRACKS: usize = 2000;

pub fn options() -> PatternOptions<FancyRegex> {
    PatternOptions::fancy_regex()
        .backtrack_limit(BACKTRACKS)
        .size_limit(SIZES[2])
        .dfa_size_limit(LAZY_DFA)
}

/// The patterns of one schema.
#[derive(Default)]
pub struct Patterns {
    costs: HashMap<String, Option<usize>>,
    weight: usize,
}

impl Patterns {
    /// The cost of matching 64 bytes, or `None` for a pattern that cannot be used.
    pub fn cost(&mut self, pattern: &str) -> Option<usize> {
        if let Some(&known) = self.costs.get(pattern) {
            return known;
        }
        if self.costs.len() >= MAX_PATTERNS || pattern.len() > MAX_LENGTH {
            return None;
        }
        let cost = self.measure(pattern);
        self.costs.insert(pattern.to_owned(), cost);
        cost
    }

    /// The most memory that the usable patterns take.
    pub fn weight(&self) -> usize {
        self.weight
    }

    fn measure(&mut self, pattern: &str) -> Option<usize> {
        // Lookaround and backreferences split a pattern into parts that are each compiled apart.
        let backtracks = ["(?=", "(?!", "(?<", "(?>", r"\k", r"\b", r"\B", "++", "*+", "?+"]
            .iter()
            .any(|mark| pattern.contains(mark))
            || pattern
                .as_bytes()
                .windows(2)
                .any(|pair| pair[0] == b'\\' && pair[1].is_ascii_digit());
        let parts = if backtracks { 1 + pattern.matches(['(', '[', '\\', '|']).count() } else { 1 };
        let weight = |size: usize| parts * (2 * size + LAZY_DFA);
        let schema = json!({"pattern": pattern});
        let fits = |&size: &usize| {
            self.weight + weight(size) <= MAX_WEIGHT
                && jsonschema::options()
                    .offline()
                    .with_pattern_options(options().size_limit(size))
                    .build(&schema)
                    .is_ok()
        };
        let size = SIZES.into_iter().find(fits)?;
        self.weight += weight(size);
        Some(size / SIZES[0] * if backtracks { BACKTRACKS } else { 4 })
    }
}
