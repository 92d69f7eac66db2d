//! JSONPath templates in kubectl's dialect, such as `{.host}:{.ports[0]}`.
//!
//! Crates implement RFC 9535, which has no templates and another syntax. Templates are run on
//! credentials, so no error holds any part of the data.

mod parse;

use std::{borrow::Cow, cmp::Ordering, collections::BTreeMap};

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_encode;

use self::parse::{Part, Selector};
use super::{
    URL_RESERVED,
    go_json::{self, Integers},
    json::{Node, Type},
    path::Quoted,
};

const MAX_LENGTH: usize = 16 << 10;
/// The cost of holding one result, beside the bytes that are read to find it.
const RESULT_COST: usize = 128;

/// Why a template cannot be read or run.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Syntax(&'static str),
    #[error("the key {} is not found", Quoted(.0))]
    NotFound(String),
    #[error("an index is out of bounds")]
    OutOfBounds,
    #[error("an index, a slice or a filter meets a value that is no list")]
    NotAList,
    #[error("it takes too much work")]
    TooCostly,
}

/// A value that a template can reach.
#[derive(Clone, Copy)]
pub enum Value<'v> {
    /// The top-level object, whose members need not be JSON.
    Map(&'v BTreeMap<&'v str, Value<'v>>),
    Json(Node<'v>),
    Bytes(&'v [u8]),
    Number(f64),
    Boolean(bool),
}

/// How much work is still allowed, in about the cost of reading one byte.
pub struct Fuel(pub usize);

impl Fuel {
    /// Fails once the fuel has run out.
    pub fn burn(&mut self, amount: usize) -> Result<(), Error> {
        self.0 = self.0.checked_sub(amount).ok_or(Error::TooCostly)?;
        Ok(())
    }
}

/// What is done to each value that a template selects.
#[derive(Clone, Copy, PartialEq, strum::EnumString)]
pub enum Escape {
    #[strum(serialize = "")]
    None,
    /// For any part of a URL.
    #[strum(serialize = "URL")]
    Url,
    /// For the inside of a JSON string.
    #[strum(serialize = "JSON")]
    Json,
}

impl Escape {
    fn apply(self, value: Cow<'_, [u8]>) -> Cow<'_, [u8]> {
        let escaped = match self {
            Self::None => return value,
            Self::Url => percent_encode(&value, URL_RESERVED).to_string(),
            Self::Json => {
                let quoted = serde_json::Value::from(String::from_utf8_lossy(&value)).to_string();
                quoted[1..quoted.len() - 1].into()
            }
        };
        escaped.into_bytes().into()
    }
}

/// A template that has been read.
pub struct Template(Vec<Part>);

impl Template {
    /// Reads a template.
    pub fn parse(text: &str) -> Result<Self, Error> {
        if text.len() > MAX_LENGTH {
            return Err(Error::Syntax("it is longer than 16 KiB"));
        }
        parse::template(text).map(Self)
    }

    /// Fills the template in. Several results of one path are joined by a space.
    pub fn render<'v>(
        &'v self,
        root: Value<'v>,
        escape: Escape,
        fuel: &mut Fuel,
    ) -> Result<Vec<u8>, Error> {
        let mut out = Vec::new();
        render(&self.0, root, escape, fuel, &mut out)?;
        Ok(out)
    }
}

fn render<'v>(
    parts: &'v [Part],
    current: Value<'v>,
    escape: Escape,
    fuel: &mut Fuel,
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    for part in parts {
        let before = out.len();
        match part {
            Part::Text(text) => out.extend(text.as_bytes()),
            Part::Value(path) => {
                for (index, result) in evaluate(path, current, fuel)?.into_iter().enumerate() {
                    let printed = escape.apply(result.printed());
                    fuel.burn(printed.len())?;
                    out.extend((index > 0).then_some(b' '));
                    out.extend(&*printed);
                }
            }
            Part::Range(path, body) => {
                for result in evaluate(path, current, fuel)? {
                    render(body, result, escape, fuel, out)?;
                }
            }
        }
        fuel.burn(RESULT_COST + out.len() - before)?;
    }
    Ok(())
}

fn evaluate<'v>(
    path: &'v [Selector],
    start: Value<'v>,
    fuel: &mut Fuel,
) -> Result<Vec<Value<'v>>, Error> {
    path.iter().try_fold(vec![start], |values, selector| select_all(selector, &values, fuel))
}

fn select_all<'v>(
    selector: &'v Selector,
    values: &[Value<'v>],
    fuel: &mut Fuel,
) -> Result<Vec<Value<'v>>, Error> {
    let mut results = Vec::new();
    if let Selector::Union(choices) = selector {
        for choice in choices {
            results.extend(select_all(choice, values, fuel)?);
        }
        return Ok(results);
    }
    for &value in values {
        fuel.burn(RESULT_COST)?;
        results.extend(select(selector, value, fuel)?);
    }
    match selector {
        Selector::Field(name) if results.is_empty() && !values.is_empty() => {
            Err(Error::NotFound(name.clone()))
        }
        _ => Ok(results),
    }
}

fn select<'v>(
    selector: &'v Selector,
    value: Value<'v>,
    fuel: &mut Fuel,
) -> Result<Vec<Value<'v>>, Error> {
    Ok(match selector {
        Selector::Field(name) => Vec::from_iter(value.members(fuel)?.remove(name.as_str())),
        Selector::Wildcard => value.children(fuel)?,
        Selector::Descendants => {
            let mut found = Vec::new();
            let mut pending = vec![value];
            while let Some(next) = pending.pop() {
                let children = next.children(fuel)?;
                found.extend((!children.is_empty()).then_some(next));
                pending.extend(children.into_iter().rev());
            }
            found
        }
        Selector::Index(index) => {
            let items = value.items(fuel)?;
            vec![*items.get(position(*index, items.len())?).ok_or(Error::OutOfBounds)?]
        }
        Selector::Slice { start, end, step } => {
            let items = value.items(fuel)?;
            let start = position(start.unwrap_or(0), items.len())?;
            let end = end.map_or(Ok(items.len()), |end| position(end, items.len()))?;
            items
                .get(start..end)
                .ok_or(Error::OutOfBounds)?
                .iter()
                .step_by(*step)
                .copied()
                .collect()
        }
        Selector::Filter(left, comparison) => {
            let mut passed = Vec::new();
            for item in value.items(fuel)? {
                passed.extend(passes(item, left, comparison.as_ref(), fuel)?.then_some(item));
            }
            passed
        }
        Selector::Union(_) => select_all(selector, &[value], fuel)?,
        Selector::Text(text) => vec![Value::Bytes(text.as_bytes())],
        Selector::Number(number) => vec![Value::Number(*number)],
        Selector::Boolean(boolean) => vec![Value::Boolean(*boolean)],
    })
}

/// A negative index counts from the end.
fn position(index: i64, length: usize) -> Result<usize, Error> {
    let from_start = if index < 0 { index + length as i64 } else { index };
    from_start.try_into().map_err(|_| Error::OutOfBounds)
}

/// An item that lacks what a filter asks for does not pass it.
fn passes<'v>(
    item: Value<'v>,
    left: &'v [Selector],
    comparison: Option<&'v (&'static str, Vec<Selector>)>,
    fuel: &mut Fuel,
) -> Result<bool, Error> {
    let mut first = |path| match evaluate(path, item, fuel) {
        Err(Error::TooCostly) => Err(Error::TooCostly),
        results => Ok(results.ok().and_then(|results| results.first().copied())),
    };
    let Some(left) = first(left)? else { return Ok(false) };
    let Some((operator, right)) = comparison else { return Ok(true) };
    let Some(right) = first(right)? else { return Ok(false) };
    let order = match (left.number(), right.number()) {
        (Some(left), Some(right)) => left.partial_cmp(&right),
        (None, None) => {
            let [left, right] = [left, right].map(Value::printed);
            fuel.burn(left.len() + right.len())?;
            Some(left.cmp(&right))
        }
        _ => None,
    };
    Ok(match *operator {
        "==" => order.is_some_and(Ordering::is_eq),
        "!=" => order.is_none_or(Ordering::is_ne),
        "<" => order.is_some_and(Ordering::is_lt),
        "<=" => order.is_some_and(Ordering::is_le),
        ">" => order.is_some_and(Ordering::is_gt),
        _ => order.is_some_and(Ordering::is_ge),
    })
}

impl<'v> Value<'v> {
    /// Strings and bytes as they are, and anything else as JSON.
    pub fn printed(self) -> Cow<'v, [u8]> {
        match self {
            Self::Bytes(bytes) => bytes.into(),
            Self::Json(node) if node.kind() == Type::String => {
                go_json::text(node).into_owned().into_bytes().into()
            }
            _ => self.to_json().into_bytes().into(),
        }
    }

    fn to_json(self) -> String {
        match self {
            Self::Json(node) => go_json::to_string(node, Integers::Exact),
            Self::Bytes(bytes) => format!("\"{}\"", BASE64_STANDARD.encode(bytes)),
            Self::Number(number) => number.to_string(),
            Self::Boolean(boolean) => boolean.to_string(),
            Self::Map(members) => {
                let member = |(key, value): (&&str, &Self)| {
                    let mut json = String::new();
                    go_json::write_string(key, &mut json);
                    json + ":" + &value.to_json()
                };
                format!("{{{}}}", members.iter().map(member).collect::<Vec<_>>().join(","))
            }
        }
    }

    fn number(self) -> Option<f64> {
        match self {
            Self::Number(number) => Some(number),
            Self::Json(node) if node.kind() == Type::Number => node.json().parse().ok(),
            _ => None,
        }
    }

    fn members(self, fuel: &mut Fuel) -> Result<BTreeMap<Cow<'v, str>, Self>, Error> {
        let members: BTreeMap<_, _> = match self {
            Self::Map(members) => {
                members.iter().map(|(&key, &value)| (key.into(), value)).collect()
            }
            Self::Json(node) if node.kind() == Type::Object => {
                fuel.burn(node.json().len())?;
                let members = go_json::members(node).into_iter();
                members.map(|(key, value)| (key, Self::Json(value))).collect()
            }
            _ => BTreeMap::new(),
        };
        fuel.burn(members.len() * RESULT_COST)?;
        Ok(members)
    }

    fn items(self, fuel: &mut Fuel) -> Result<Vec<Self>, Error> {
        match self {
            Self::Json(node) if node.kind() == Type::List => {
                fuel.burn(node.json().len() + node.items().count() * RESULT_COST)?;
                Ok(node.items().map(Self::Json).collect())
            }
            _ => Err(Error::NotAList),
        }
    }

    fn children(self, fuel: &mut Fuel) -> Result<Vec<Self>, Error> {
        match self.items(fuel) {
            Err(Error::NotAList) => Ok(self.members(fuel)?.into_values().collect()),
            items => items,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syntax::json::Tree;

    fn rendered(template: &str) -> Result<String, Error> {
        let data = r#"{"host":"db","a.b":1,"big":12345678901234567890,"none":null,"nodes":[
            {"name":"a","port":1,"main":true},{"name":"b","port":2},{"name":"c","port":3}]}"#;
        let tree = Tree::new(serde_json::from_str(data).unwrap());
        let bytes = Template::parse(template)?.render(
            Value::Json(tree.root()),
            Escape::None,
            &mut Fuel(1 << 20),
        )?;
        Ok(String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn reads_kubectls_dialect() {
        for (template, wanted) in [
            ("db://{.host}:{ $.nodes[0].port } x", "db://db:1 x"),
            (r"{.a\.b} {['a.b']} {['host','none']}", "1 1 db null"),
            ("{.big}", "12345678901234567890"),
            ("{.nodes[1]}", r#"{"name":"b","port":2}"#),
            ("{.nodes[*].name}|{.nodes[-1].name}|{.nodes[0,2].name}", "a b c|c|a c"),
            ("{.nodes[1:].port}|{.nodes[:-1].port}|{.nodes[::2].port}", "2 3|1 2|1 3"),
            ("{..port}|{.nodes[1].*}", "1 2 3|b 2"),
            (r#"{.nodes[?(@.name=="b")].port}|{.nodes[?(@.port >= 2)].name}"#, "2|b c"),
            (
                "{.nodes[?(@.main)].name}|{.nodes[?(@.main==true)].name}|{.nodes[?(@.port>9)].x}",
                "a|a|",
            ),
            (r#"{range .nodes[*]}{.name}={.port}{"\n"}{end}."#, "a=1\nb=2\nc=3\n."),
        ] {
            assert_eq!(rendered(template).as_deref(), Ok(wanted), "{template}");
        }
    }

    #[test]
    fn says_why_it_cannot() {
        assert_eq!(rendered("{.user}"), Err(Error::NotFound("user".into())));
        assert_eq!(rendered("{.nodes[3]}"), Err(Error::OutOfBounds));
        assert_eq!(rendered("{.host[?(@.a)]}"), Err(Error::NotAList));
        let many = "0,".repeat(200);
        let names = "'name',".repeat(200);
        assert_eq!(rendered(&format!("{{.nodes[{many}0][{names}'name']}}")), Err(Error::TooCostly));
        for template in
            ["{.a", "{host}", "{.a[}", "{.a[1:2:0]}", "{'a}", "{end}", &"{range .a}".repeat(99)]
        {
            assert!(matches!(rendered(template), Err(Error::Syntax(_))), "{template}");
        }
    }
}
