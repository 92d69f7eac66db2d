//! Kubernetes' label selector grammar, in which catalog restrictions are written.
//!
//! The Go controller reads the same restrictions, so this keeps the quirks of Go's parser.

use std::{cmp::Ordering, collections::BTreeSet, iter, iter::Peekable};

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

/// One condition on a property.
pub struct Requirement<'a> {
    key: &'a str,
    test: Test<'a>,
}

enum Test<'a> {
    Exists,
    Absent,
    In(BTreeSet<&'a str>),
    NotIn(BTreeSet<&'a str>),
    Compares(Ordering, i64),
}

impl Requirement<'_> {
    /// Whether these properties and their values meet it.
    pub fn is_met_by(&self, properties: &[(&str, &str)]) -> bool {
        let value = properties.iter().find(|(key, _)| *key == self.key).map(|(_, value)| *value);
        match &self.test {
            Test::Exists => value.is_some(),
            Test::Absent => value.is_none(),
            Test::In(set) => value.is_some_and(|value| set.contains(&value)),
            Test::NotIn(set) => value.is_none_or(|value| !set.contains(&value)),
            Test::Compares(order, bound) => {
                let number = value.and_then(|value| value.parse::<i64>().ok());
                number.is_some_and(|number| number.cmp(bound) == *order)
            }
        }
    }
}

/// The requirements, in order. All must be met.
pub fn parse(selector: &str) -> Result<Vec<Requirement<'_>>, Error> {
    let mut parser = Parser(tokens(selector).peekable());
    let mut requirements = Vec::new();
    if parser.0.peek().is_none() {
        return Ok(requirements);
    }
    loop {
        requirements.push(parser.requirement()?);
        match parser.0.next() {
            None => return Ok(requirements),
            Some(",") => {}
            other => return Err(unexpected("a comma", other)),
        }
    }
}

/// The key of each requirement, in order.
pub fn keys(selector: &str) -> Result<Vec<&str>, Error> {
    Ok(parse(selector)?.iter().map(|requirement| requirement.key).collect())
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
    fn requirement(&mut self) -> Result<Requirement<'a>, Error> {
        let negated = self.0.next_if_eq(&"!").is_some();
        let key = self.word("a property", Name::Qualified)?;
        if negated || self.at_end_of_requirement() {
            return Ok(Requirement {
                key,
                test: if negated { Test::Absent } else { Test::Exists },
            });
        }
        let test = match self.0.next() {
            Some(operator @ ("=" | "==" | "!=")) => {
                let value = if self.at_end_of_requirement() { "" } else { self.value()? };
                if operator == "!=" {
                    Test::NotIn([value].into())
                } else {
                    Test::In([value].into())
                }
            }
            Some("in") => Test::In(self.set()?),
            Some("notin") => Test::NotIn(self.set()?),
            Some(operator @ ("<" | ">")) => {
                let bound = self.value()?;
                let bound = bound.parse().map_err(|_| unexpected("an integer", Some(bound)))?;
                Test::Compares(
                    if operator == "<" { Ordering::Less } else { Ordering::Greater },
                    bound,
                )
            }
            other => return Err(unexpected("one of =, ==, !=, in, notin, < and >", other)),
        };
        Ok(Requirement { key, test })
    }

    /// Empty values are left out, since no property is ever empty.
    fn set(&mut self) -> Result<BTreeSet<&'a str>, Error> {
        if self.0.next_if_eq(&"(").is_none() {
            return Err(unexpected("(", self.0.next()));
        }
        let mut values = BTreeSet::new();
        let mut commas = 0;
        loop {
            match self.0.peek() {
                Some(&",") => commas += 1,
                // Go takes commas in pairs, and cannot end a set straight after a pair.
                Some(&")") if commas == 0 || commas % 2 == 1 => break,
                _ => {
                    values.insert(self.value()?);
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
        Ok(values)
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
    fn matches_as_go_does() {
        let is_met = |text| {
            parse(text).unwrap().iter().all(|one| one.is_met_by(&[("name", "db"), ("size", "5")]))
        };
        for text in
            ["", "name=db", "name in (a,db),size>4", "other!=a", "other notin (a)", "!other"]
        {
            assert!(is_met(text), "{text}");
        }
        for text in ["name!=db", "name=db,size<5", "name notin (db)", "other", "other=", "name>1"] {
            assert!(!is_met(text), "{text}");
        }
    }

    #[test]
    fn says_what_is_out_of_place() {
        let message = keys("name in (a").unwrap_err().to_string();
        assert_eq!(message, "expected a comma or ), found the end");
    }
}
