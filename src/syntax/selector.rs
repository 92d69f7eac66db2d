//! Kubernetes' label selector grammar, in which catalog restrictions are written.
//!
//! The controller parses restrictions with Go's parser, so this keeps that parser's quirks.

use std::{iter, iter::Peekable};

use super::{names::Name, path::Quoted};

/// Why a selector does not parse.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A token, or the end of the text, is out of place.
    #[error("expected {expected}, found {found}")]
    Unexpected { expected: &'static str, found: String },
    /// A key or a value has characters or a length that Kubernetes refuses.
    #[error("{word} {}", rule.requirement())]
    Word { word: String, rule: Name },
}

/// The key of each requirement, in order.
pub fn keys(selector: &str) -> Result<Vec<&str>, Error> {
    let mut parser = Parser(tokens(selector).peekable());
    let mut keys = Vec::new();
    if parser.0.peek().is_none() {
        return Ok(keys);
    }
    loop {
        keys.push(parser.requirement()?);
        match parser.0.next() {
            None => return Ok(keys),
            Some(",") => {}
            other => return Err(unexpected("a comma", other)),
        }
    }
}

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];
const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '<', '>'];

fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    iter::from_fn(move || {
        rest = rest.trim_start_matches(SPACE);
        let length = match rest.find(|c| SPACE.contains(&c) || SYMBOLS.contains(&c)) {
            Some(0) if rest.starts_with("==") || rest.starts_with("!=") => 2,
            Some(0) => 1,
            end => end.unwrap_or(rest.len()),
        };
        let token;
        (token, rest) = rest.split_at(length);
        Some(token).filter(|token| !token.is_empty())
    })
}

struct Parser<I: Iterator>(Peekable<I>);

impl<'a, I: Iterator<Item = &'a str>> Parser<I> {
    fn requirement(&mut self) -> Result<&'a str, Error> {
        let negated = self.0.next_if_eq(&"!").is_some();
        let key = self.word("a property", Name::Qualified)?;
        if negated || self.at_end_of_requirement() {
            return Ok(key);
        }
        match self.0.next() {
            Some("=" | "==" | "!=") if self.at_end_of_requirement() => {}
            Some("=" | "==" | "!=") => drop(self.value()?),
            Some("in" | "notin") => self.set()?,
            Some("<" | ">") => {
                let bound = self.value()?;
                bound.parse::<i64>().map_err(|_| unexpected("an integer", Some(bound)))?;
            }
            other => return Err(unexpected("one of =, ==, !=, in, notin, < and >", other)),
        }
        Ok(key)
    }

    fn set(&mut self) -> Result<(), Error> {
        if self.0.next_if_eq(&"(").is_none() {
            return Err(unexpected("(", self.0.next()));
        }
        let mut commas = 0;
        loop {
            match self.0.peek() {
                Some(&",") => commas += 1,
                // Go takes commas in pairs, and cannot end a set straight after a pair.
                Some(&")") if commas == 0 || commas % 2 == 1 => break,
                _ => {
                    self.value()?;
                    commas = 0;
                    match self.0.peek() {
                        Some(&("," | ")")) => continue,
                        _ => return Err(unexpected("a comma or )", self.0.next())),
                    }
                }
            }
            self.0.next();
        }
        self.0.next();
        Ok(())
    }

    fn value(&mut self) -> Result<&'a str, Error> {
        self.word("a value", Name::LabelValue)
    }

    fn word(&mut self, expected: &'static str, rule: Name) -> Result<&'a str, Error> {
        match self.0.next() {
            Some(word) if rule.fits(word) => Ok(word),
            Some(word) if !word.starts_with(SYMBOLS) => {
                Err(Error::Word { word: Quoted(word).to_string(), rule })
            }
            other => Err(unexpected(expected, other)),
        }
    }

    fn at_end_of_requirement(&mut self) -> bool {
        matches!(self.0.peek(), None | Some(&","))
    }
}

fn unexpected(expected: &'static str, found: Option<&str>) -> Error {
    let found = found.map_or("the end".to_owned(), |token| Quoted(token).to_string());
    Error::Unexpected { expected, found }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_go_reads() {
        for text in [
            "name=a",
            "name==a",
            "name!=a",
            "name= a",
            "name=",
            "name",
            "name=in",
            "name=a_b.C",
            "name in (a,b)",
            "name notin (a)",
            "name in ()",
            "name in (a,)",
            "name in (,a)",
            "name in (a,,b)",
            "name in (a,,,)",
            "name in (,)",
            "name = a",
            " name in(a)",
            "!name",
            "name>1",
            "name\t<\n2",
        ] {
            assert_eq!(keys(text), Ok(vec!["name"]), "{text}");
        }
        assert_eq!(keys("a=,!b,in in (notin),x.io/c"), Ok(vec!["a", "b", "in", "x.io/c"]));
        assert_eq!(keys(" "), Ok(vec![]));
    }

    #[test]
    fn refuses_what_go_refuses() {
        for text in [
            "name=a b",
            "name=-a",
            "name=a,",
            ",",
            "name in (a b)",
            "name in (a,,)",
            "name in (,,)",
            "name in (a",
            "name in a",
            "name in",
            "!name=a",
            "!",
            "name>a",
            "name>",
            "name>-1",
            "name===a",
            "name=!a",
            "name=(a)",
            "=a",
            "a/b/c",
            "name>9223372036854775808",
            "né=a",
            &format!("name={}", "x".repeat(64)),
        ] {
            assert!(keys(text).is_err(), "{text}");
        }
    }

    #[test]
    fn says_what_is_out_of_place() {
        let message = keys("name in (a").unwrap_err().to_string();
        assert_eq!(message, "expected a comma or ), found the end");
    }
}
