//! From a pattern as brokers write it to the syntax of the `regex` crate.
//!
//! Brokers write for JavaScript, Go or Python. Those agree that `\<` is a plain `<`, that `\d` is
//! only an ASCII digit, and that `[`, `&&` and `--` mean nothing special in a class. The crate
//! reads each of these differently. Lookaround and backreferences are not translated, since no
//! engine runs them in linear time.

use std::fmt::Write;

/// The widest range in a class that may be combined with the flag `i`. The crate folds case one
/// code point at a time, and no size limit of its own stops that.
const MAX_FOLDED_RANGE: u32 = 256;

/// A pattern in the crate's syntax.
pub struct Translated {
    pub pattern: String,
    /// How many classes such as `\p{L}` it has. Each makes the crate copy a large table.
    pub unicode_classes: usize,
}

/// `None` for a pattern that cannot be translated. Other mistakes are left for the crate to find.
pub fn translate(pattern: &str) -> Option<Translated> {
    let mut translator = Translator {
        rest: pattern,
        out: Translated { pattern: String::new(), unicode_classes: 0 },
        may_ignore_case: false,
    };
    while let Some(character) = translator.next() {
        match character {
            '\\' if translator.skip("Q") => translator.quoted_text(),
            '\\' => translator.escape_outside_class()?,
            '[' => translator.class()?,
            '(' if translator.skip("?") => translator.special_group()?,
            '{' => translator.brace(),
            '(' | ')' | '|' | '*' | '+' | '?' | '.' | '^' | '$' => {
                translator.out.pattern.push(character)
            }
            _ => translator.literal(character),
        }
    }
    Some(translator.out)
}

struct Translator<'p> {
    rest: &'p str,
    out: Translated,
    /// Whether any group so far names the flag `i`.
    may_ignore_case: bool,
}

/// What an escape or a character in a class stands for.
enum Atom {
    Character(char),
    /// Several characters, in a syntax that is valid both in and outside a class.
    Set(String),
}

impl<'p> Translator<'p> {
    fn next(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }

    fn skip(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// The text before the next `end`. Both are consumed.
    fn until(&mut self, end: &str) -> Option<&'p str> {
        let (text, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(text)
    }

    fn literal(&mut self, character: char) {
        if character.is_ascii_alphanumeric() {
            self.out.pattern.push(character);
        } else {
            // Writing to a string cannot fail.
            let _ = write!(self.out.pattern, r"\x{{{:x}}}", u32::from(character));
        }
    }

    fn push(&mut self, atom: Atom) {
        match atom {
            Atom::Character(character) => self.literal(character),
            Atom::Set(set) => self.out.pattern += &set,
        }
    }

    /// Go's `\Q...\E`.
    fn quoted_text(&mut self) {
        let text = self.until(r"\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
        text.chars().for_each(|character| self.literal(character));
    }

    /// A count such as `{2,5}`. Any other brace is a plain character.
    fn brace(&mut self) {
        let length =
            self.rest.bytes().take_while(|byte| byte.is_ascii_digit() || *byte == b',').count();
        let (count, rest) = self.rest.split_at(length);
        match rest.strip_prefix('}') {
            Some(rest) if !count.is_empty() => {
                self.out.pattern.extend(["{", count, "}"]);
                self.rest = rest;
            }
            _ => self.literal('{'),
        }
    }

    /// What follows `(?`: a named group, or flags.
    fn special_group(&mut self) -> Option<()> {
        let is_lookbehind = self.rest.starts_with("<=") || self.rest.starts_with("<!");
        if !is_lookbehind && (self.skip("P<") || self.skip("<")) {
            self.until(">")?;
            self.out.pattern += "(?:";
            return Some(());
        }
        let length = self.rest.bytes().take_while(|byte| b"imsU-".contains(byte)).count();
        let (flags, rest) = self.rest.split_at(length);
        self.rest = rest;
        self.may_ignore_case |= flags.contains('i');
        let end = self.next().filter(|end| [':', ')'].contains(end))?;
        self.out.pattern.extend(["(?", flags]);
        self.out.pattern.push(end);
        Some(())
    }

    fn escape_outside_class(&mut self) -> Option<()> {
        let assertions =
            [("b", r"(?-u:\b)"), ("B", r"(?-u:\B)"), ("A", r"\A"), ("z", r"\z"), ("Z", r"\z")];
        let atom = match assertions.into_iter().find(|(letter, _)| self.skip(letter)) {
            Some((_, assertion)) => Atom::Set(assertion.into()),
            None => self.escape()?,
        };
        self.push(atom);
        Some(())
    }

    /// What follows a backslash.
    fn escape(&mut self) -> Option<Atom> {
        let letter = self.next()?;
        let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
        Some(Atom::Character(match letter {
            'd' | 'D' => return Some(Atom::Set(format!("[{negation}0-9]"))),
            'w' | 'W' => return Some(Atom::Set(format!("[{negation}0-9A-Za-z_]"))),
            's' | 'S' => return Some(Atom::Set(format!(r"[{negation}\s\x{{feff}}]"))),
            'p' | 'P' if !self.may_ignore_case => {
                let name = if self.skip("{") {
                    self.until("}")?.to_owned()
                } else {
                    self.next()?.to_string()
                };
                self.out.unicode_classes += 1;
                return Some(Atom::Set(format!(r"\{letter}{{{name}}}")));
            }
            'x' | 'u' if self.skip("{") => code_point(self.until("}")?)?,
            'x' | 'u' => {
                let (digits, rest) =
                    self.rest.split_at_checked(if letter == 'x' { 2 } else { 4 })?;
                self.rest = rest;
                code_point(digits)?
            }
            '0' if !self.rest.starts_with(|next: char| next.is_ascii_digit()) => '\0',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'f' => '\x0c',
            'v' => '\x0b',
            _ if letter.is_ascii_alphanumeric() => return None,
            _ => letter,
        }))
    }

    /// What follows `[`.
    fn class(&mut self) -> Option<()> {
        self.out.pattern.push('[');
        if self.skip("^") {
            self.out.pattern.push('^');
        }
        // The languages disagree on what `[]` begins.
        if self.rest.starts_with(']') {
            return None;
        }
        while !self.skip("]") {
            let first = self.class_atom()?;
            match first {
                Atom::Character(low) if !self.rest.starts_with("-]") && self.skip("-") => {
                    self.range(low)?;
                }
                _ => self.push(first),
            }
        }
        self.out.pattern.push(']');
        Some(())
    }

    /// What follows a character and a `-` in a class. Before a set, the `-` is a plain character.
    fn range(&mut self, low: char) -> Option<()> {
        let last = self.class_atom()?;
        self.literal(low);
        match last {
            Atom::Character(high)
                if self.may_ignore_case && u32::from(high) > u32::from(low) + MAX_FOLDED_RANGE =>
            {
                return None;
            }
            Atom::Character(_) => self.out.pattern.push('-'),
            Atom::Set(_) => self.literal('-'),
        }
        self.push(last);
        Some(())
    }

    fn class_atom(&mut self) -> Option<Atom> {
        let atom = match self.next()? {
            '\\' if self.skip("b") => Atom::Character('\x08'),
            '\\' => self.escape()?,
            '[' if let Some((name, rest)) = posix_class(self.rest) => {
                self.rest = rest;
                Atom::Set(format!("[:{name}:]"))
            }
            character => Atom::Character(character),
        };
        let is_negated = matches!(&atom, Atom::Set(set) if set.starts_with("[^"));
        (!(is_negated && self.may_ignore_case)).then_some(atom)
    }
}

/// The name in Go's `[:alpha:]` and the text after it, given the text after the `[`.
fn posix_class(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = text.strip_prefix(':')?.split_once(":]")?;
    regex_syntax::ast::ClassAsciiKind::from_name(name).map(|_| (name, rest))
}

fn code_point(hexadecimal: &str) -> Option<char> {
    char::from_u32(u32::from_str_radix(hexadecimal, 16).ok()?)
}
