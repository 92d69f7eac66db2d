//! An object's fields as Go reads them into a struct. Brokers were tested against that.
//!
//! A name matches in any letter case, the last of a repeated name counts, and `null` is empty.

use std::{borrow::Cow, fmt};

use serde::{
    Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{
    go_json,
    json::{Tree, Type},
};

/// One field, which may be absent.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    name: &'static str,
    json: Option<&'a RawValue>,
}

/// Why a field cannot be read. It continues a sentence, and never repeats the value.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("is no JSON object")]
    NoObject,
    #[error("has a field {0} that is not {expected}", expected = .1.described())]
    WrongType(&'static str, Type),
    #[error("has more than {1} {0}")]
    TooMany(&'static str, usize),
    #[error("is larger, or nests deeper, than the API server stores")]
    TooLarge,
}

/// The fields with these names. All others are skipped, and take no memory.
pub fn fields<'a, const N: usize>(
    object: &'a RawValue,
    names: [&'static str; N],
) -> Result<[Field<'a>; N], Unreadable> {
    Field::from(object).fields(names).map_err(|_| Unreadable::NoObject)
}

impl<'a> From<&'a RawValue> for Field<'a> {
    fn from(json: &'a RawValue) -> Self {
        Self { name: "", json: Some(json) }
    }
}

impl<'a> Field<'a> {
    /// Whether it is written, even as `null`.
    pub fn is_written(self) -> bool {
        self.json.is_some()
    }

    /// The value, unless it is absent or `null`.
    pub fn json(self) -> Option<&'a RawValue> {
        self.json.filter(|json| Type::of(json.get()) != Type::Null)
    }

    /// [`Self::json`], if it has this type.
    pub fn of_type(self, expected: Type) -> Result<Option<&'a RawValue>, Unreadable> {
        match self.json() {
            Some(json) if Type::of(json.get()) != expected => {
                Err(Unreadable::WrongType(self.name, expected))
            }
            json => Ok(json),
        }
    }

    pub fn text(self) -> Result<Option<String>, Unreadable> {
        let text = |json| go_json::text(Tree::new(json).root()).into_owned();
        Ok(self.of_type(Type::String)?.map(text))
    }

    pub fn flag(self) -> Result<Option<bool>, Unreadable> {
        Ok(self.of_type(Type::Boolean)?.map(|json| json.get() == "true"))
    }

    pub fn number(self) -> Result<Option<f64>, Unreadable> {
        Ok(self.of_type(Type::Number)?.and_then(|json| json.get().parse().ok()))
    }

    /// The fields of the object that this one holds.
    pub fn fields<const N: usize>(self, names: [&'static str; N]) -> Result<[Self; N], Unreadable> {
        let absent = names.map(|name| Self { name, json: None });
        let Some(object) = self.of_type(Type::Object)? else { return Ok(absent) };
        object.deserialize_map(Picker(absent)).map_err(|_| Unreadable::NoObject)
    }

    /// The items of the list that this one holds. Each goes by the list's name.
    pub fn items(self, limit: usize) -> Result<Vec<Self>, Unreadable> {
        let Some(list) = self.of_type(Type::List)? else { return Ok(Vec::new()) };
        let items = list.deserialize_seq(Collector { name: self.name, limit });
        items.map_err(|_| Unreadable::TooMany(self.name, limit))
    }
}

struct Picker<'a, const N: usize>([Field<'a>; N]);

impl<'a, const N: usize> Visitor<'a> for Picker<'a, N> {
    type Value = [Field<'a>; N];

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<Self::Value, A::Error> {
        while let Some((key, value)) = members.next_entry::<&RawValue, &RawValue>()? {
            let key = Tree::new(key);
            let key: Cow<'_, str> = go_json::text(key.root());
            if let Some(field) = self.0.iter_mut().find(|one| one.name.eq_ignore_ascii_case(&key)) {
                field.json = Some(value);
            }
        }
        Ok(self.0)
    }
}

struct Collector {
    name: &'static str,
    limit: usize,
}

impl<'a> Visitor<'a> for Collector {
    type Value = Vec<Field<'a>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    /// It stops at the limit. The reader then refuses a list that has items left.
    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while items.len() < self.limit
            && let Some(json) = list.next_element()?
        {
            items.push(Field { name: self.name, json: Some(json) });
        }
        Ok(items)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_read_as_go_reads_them() {
        let json = r#"{"ID": 1, "\u0069d": "a\ud83d", "\ud83d": 0, "Tags": [1, 2], "free": null}"#;
        let json = serde_json::from_str(json).unwrap();
        let [id, tags, free, name] = fields(json, ["id", "tags", "free", "name"]).unwrap();
        assert_eq!(id.text().unwrap().unwrap(), "a\u{fffd}");
        assert_eq!((free.flag(), free.is_written(), name.is_written()), (Ok(None), true, false));
        assert_eq!(tags.items(2).unwrap()[1].number(), Ok(Some(2.0)));
        assert_eq!(tags.items(1).err().unwrap().to_string(), "has more than 1 tags");
        assert_eq!(tags.text().unwrap_err().to_string(), "has a field tags that is not a string");
        assert!(fields(RawValue::NULL, ["id"]).is_ok());
        assert_eq!(fields(RawValue::TRUE, ["id"]).err(), Some(Unreadable::NoObject));
    }
}
