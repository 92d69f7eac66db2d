//! A schema's regular expressions, within a budget for compiling them.
//!
//! They run on the `regex` crate's engine, whose time is at most the size of the pattern times the
//! length of the text.

use std::collections::HashMap;

use jsonschema::{PatternOptions, PatternSyntax, Regex};
use regex_automata::nfa::thompson::{self, WhichCaptures, pikevm::PikeVM};
use regex_syntax::hir::{Hir, HirKind};

use super::pattern_syntax::translate;

/// The limits for one pattern: its text, and its automaton.
const MAX_LENGTH: usize = 2048;
const MAX_SIZE: usize = 512 << 10;
/// The limits for all the patterns of one schema. Those that do not fit are not checked.
const MAX_PATTERNS: usize = 128;
const MAX_UNICODE_CLASSES: usize = 128;
const MAX_WEIGHT: usize = 4 << 20;
/// The memory in which the engine may cache the states of one pattern.
const LAZY_DFA: usize = 16 << 10;

pub fn options() -> PatternOptions<Regex> {
    // Every pattern has been measured already, so this limit must only be no stricter than that.
    PatternOptions::regex()
        .syntax(PatternSyntax::Engine)
        .size_limit(8 * MAX_SIZE)
        .dfa_size_limit(LAZY_DFA)
}

/// A pattern that can be used.
pub struct Pattern {
    /// In the engine's syntax.
    pub translated: String,
    /// The cost of matching 64 bytes, in the units of [`super::graph`].
    pub cost: usize,
}

/// The patterns of one schema, by their text as it was written.
#[derive(Default)]
pub struct Patterns {
    known: HashMap<String, Option<Pattern>>,
    unicode_classes: usize,
    /// The memory of the usable patterns.
    weight: usize,
    /// The size of every automaton that has been tried, which bounds the time spent.
    work: usize,
}

impl Patterns {
    /// `None` for a pattern that cannot be used.
    pub fn add(&mut self, written: &str) -> Option<&Pattern> {
        if !self.known.contains_key(written)
            && self.known.len() < MAX_PATTERNS
            && written.len() <= MAX_LENGTH
        {
            let pattern = self.measure(written);
            self.known.insert(written.to_owned(), pattern);
        }
        self.known.get(written)?.as_ref()
    }

    /// Whether a pattern can be used, and matches somewhere in the text.
    pub fn matches(&mut self, written: &str, text: &str) -> bool {
        let engine = self.add(written).and_then(|pattern| PikeVM::new(&pattern.translated).ok());
        engine.is_some_and(|engine| engine.is_match(&mut engine.create_cache(), text))
    }

    /// A translated pattern as the schema has it, for a message.
    pub fn as_written<'p>(&'p self, translated: &'p str) -> &'p str {
        let is_it = |pattern: &Option<Pattern>| {
            pattern.as_ref().is_some_and(|it| it.translated == translated)
        };
        let written =
            self.known.iter().filter(|(_, pattern)| is_it(pattern)).map(|(written, _)| &**written);
        written.min().unwrap_or(translated)
    }

    /// The most memory that the usable patterns take.
    pub fn weight(&self) -> usize {
        self.weight
    }

    fn measure(&mut self, written: &str) -> Option<Pattern> {
        let translated = translate(written)?;
        let unicode_classes = self.unicode_classes + translated.unicode_classes;
        if unicode_classes > MAX_UNICODE_CLASSES || self.work > MAX_WEIGHT {
            return None;
        }
        self.unicode_classes = unicode_classes;
        let parsed = regex_syntax::parse(&translated.pattern).ok()?;
        let mut size = 0;
        for config in [thompson::Config::new(), thompson::Config::new().reverse(true)] {
            let config = config.which_captures(WhichCaptures::None).nfa_size_limit(Some(MAX_SIZE));
            let automaton = thompson::Compiler::new().configure(config).build_from_hir(&parsed);
            let built = automaton.map(|automaton| automaton.memory_usage());
            self.work += *built.as_ref().unwrap_or(&MAX_SIZE);
            size += built.ok()?;
        }
        // Matching needs working memory in proportion to the automaton.
        let weight = self.weight + 2 * size + LAZY_DFA;
        if weight > MAX_WEIGHT {
            return None;
        }
        self.weight = weight;
        Some(Pattern { translated: translated.pattern, cost: positions(&parsed).min(MAX_SIZE) + 4 })
    }
}

/// How many places in the pattern a match can be at, with counted repetitions written out. The
/// engine does at most one step for each of them and each byte. The parser limits the nesting.
fn positions(pattern: &Hir) -> usize {
    match pattern.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Repetition(repetition) => {
            let copies = repetition.max.unwrap_or(repetition.min).max(1) as usize;
            copies.saturating_mul(positions(&repetition.sub))
        }
        other => other.subs().iter().map(positions).fold(1, usize::saturating_add),
    }
}
