//! Reading a template.

use super::Error;

/// How deep ranges, filters and unions may nest.
const MAX_DEPTH: usize = 16;
/// The characters that end a field's name.
const AFTER_FIELD: &str = " \t\r\n.,[]$@{}()=!<>";

/// A piece of a template.
pub enum Part {
    Text(String),
    Value(Path),
    /// The parts are written once for each result of the path.
    Range(Path, Vec<Part>),
}

/// Each selector works on the results of the one before it.
pub type Path = Vec<Selector>;

pub enum Selector {
    Field(String),
    Wildcard,
    /// The value and everything inside it.
    Descendants,
    Index(i64),
    Slice {
        start: Option<i64>,
        end: Option<i64>,
        step: usize,
    },
    Union(Vec<Selector>),
    /// The items for which the path has a result, or compares so with another.
    Filter(Path, Option<(&'static str, Path)>),
    Text(String),
    Number(f64),
    Boolean(bool),
}

struct Parser<'t> {
    rest: &'t str,
}

pub fn template(text: &str) -> Result<Vec<Part>, Error> {
    Parser { rest: text }.parts(0)
}

impl<'t> Parser<'t> {
    /// Reads up to the end of the text or, inside a range, up to its `{end}`.
    fn parts(&mut self, depth: usize) -> Result<Vec<Part>, Error> {
        let mut parts = Vec::new();
        loop {
            parts.push(Part::Text(self.take_while(|c| c != '{').to_owned()));
            if !self.skip("{") {
                return Ok(parts);
            }
            if self.skip("end") {
                self.expect("}", "expected } after end")?;
                return if depth > 0 { Ok(parts) } else { Err(Error::Syntax("end has no range")) };
            }
            let is_range = self.skip("range");
            let path = self.path(depth)?;
            self.expect("}", "expected a selector or }")?;
            parts.push(if is_range {
                Part::Range(path, self.parts(depth + 1)?)
            } else {
                Part::Value(path)
            });
        }
    }

    fn path(&mut self, depth: usize) -> Result<Path, Error> {
        if depth > MAX_DEPTH {
            return Err(Error::Syntax("it nests too deep"));
        }
        let mut path = Vec::new();
        loop {
            // Both stand for the current value, as in kubectl.
            if self.skip("$") || self.skip("@") {
                continue;
            }
            if self.skip("..") {
                path.push(Selector::Descendants);
                path.extend(self.field());
            } else if self.skip(".") {
                path.extend(self.field());
            } else if self.skip("[") {
                path.push(self.brackets(depth)?);
            } else if let Some(literal) = self.literal()? {
                path.push(literal);
            } else {
                return Ok(path);
            }
        }
    }

    fn field(&mut self) -> Option<Selector> {
        let mut is_escaped = false;
        let name = self.take_while(|c| {
            let belongs = is_escaped || !AFTER_FIELD.contains(c);
            is_escaped = !is_escaped && c == '\\';
            belongs
        });
        match name {
            "" => None,
            "*" => Some(Selector::Wildcard),
            _ => Some(Selector::Field(name.replace('\\', ""))),
        }
    }

    fn literal(&mut self) -> Result<Option<Selector>, Error> {
        if let Some(text) = self.quoted()? {
            return Ok(Some(Selector::Text(text)));
        }
        if let Some(value) = [true, false].into_iter().find(|value| self.skip(&value.to_string())) {
            return Ok(Some(Selector::Boolean(value)));
        }
        match self.take_while(|c| c.is_ascii_digit() || "+-.".contains(c)) {
            "" => Ok(None),
            digits => match digits.parse() {
                Ok(number) => Ok(Some(Selector::Number(number))),
                Err(_) => Err(Error::Syntax("expected a number")),
            },
        }
    }

    fn quoted(&mut self) -> Result<Option<String>, Error> {
        let Some(quote) = ["\"", "'"].into_iter().find(|quote| self.skip(quote)) else {
            return Ok(None);
        };
        let mut text = String::new();
        let mut characters = self.rest.chars();
        while !characters.as_str().starts_with(quote) {
            text.push(match characters.next().ok_or(Error::Syntax("a quote is not closed"))? {
                '\\' => match characters.next().unwrap_or_default() {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    'u' => {
                        let digits: String = characters.by_ref().take(4).collect();
                        let code = u32::from_str_radix(&digits, 16).ok();
                        code.and_then(char::from_u32).ok_or(Error::Syntax("bad \\u escape"))?
                    }
                    other => other,
                },
                other => other,
            });
        }
        self.rest = &characters.as_str()[1..];
        Ok(Some(text))
    }

    /// Reads what follows a `[`.
    fn brackets(&mut self, depth: usize) -> Result<Selector, Error> {
        let selector = if self.skip("?(") {
            let left = self.path(depth + 1)?;
            let operator = ["==", "!=", "<=", ">=", "<", ">"].into_iter().find(|op| self.skip(op));
            let right = operator.map(|_| self.path(depth + 1)).transpose()?;
            self.expect(")", "expected a comparison or ) in a filter")?;
            Selector::Filter(left, operator.zip(right))
        } else {
            let mut choices = vec![self.subscript()?];
            while self.skip(",") {
                choices.push(self.subscript()?);
            }
            Selector::Union(choices)
        };
        self.expect("]", "expected ]")?;
        Ok(selector)
    }

    fn subscript(&mut self) -> Result<Selector, Error> {
        const WRONG: Error = Error::Syntax("expected an index, a slice, * or a quoted key");
        if self.skip("*") {
            return Ok(Selector::Wildcard);
        }
        if let Some(key) = self.quoted()? {
            return Ok(Selector::Field(key));
        }
        let bounds = self.take_while(|c| c.is_ascii_digit() || "-:".contains(c)).split(':');
        let bounds =
            bounds.map(|bound| (!bound.is_empty()).then(|| bound.parse::<i64>()).transpose());
        match bounds.collect::<Result<Vec<_>, _>>().map_err(|_| WRONG)?[..] {
            [Some(index)] => Ok(Selector::Index(index)),
            [start, end] | [start, end, None] => Ok(Selector::Slice { start, end, step: 1 }),
            [start, end, Some(step @ 1..)] => {
                Ok(Selector::Slice { start, end, step: step as usize })
            }
            _ => Err(WRONG),
        }
    }

    /// Moves past white space, and then past the token if it is next.
    fn skip(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str, message: &'static str) -> Result<(), Error> {
        if self.skip(token) { Ok(()) } else { Err(Error::Syntax(message)) }
    }

    fn take_while(&mut self, mut belongs: impl FnMut(char) -> bool) -> &'t str {
        let (taken, rest) =
            self.rest.split_at(self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }
}
