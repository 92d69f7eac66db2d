//! Field types that read JSON as the Go controller does: `null` is the same as absent, and a
//! value that Go could not read is an error.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    fmt,
    fmt::Formatter,
    hash::{Hash, Hasher},
    marker::PhantomData,
    ops::{Deref, DerefMut},
};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{Error, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer},
};
use serde_json::value::RawValue;

use super::{Parsed, Syntax};
use crate::syntax::json;

/// A string, empty when absent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Text<'a>(pub Cow<'a, str>);

impl Default for Text<'_> {
    /// Most texts are absent. `""` points at no memory, which makes glibc slow to compare it.
    fn default() -> Self {
        Self(" "[..0].into())
    }
}

impl Deref for Text<'_> {
    type Target = str;
    fn deref(&self) -> &str {
        &self.0
    }
}

impl PartialEq<&str> for Text<'_> {
    fn eq(&self, other: &&str) -> bool {
        self.0 == *other
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);
        Ok(Option::<Borrowed>::deserialize(deserializer)?
            .map(|text| Self(text.0))
            .unwrap_or_default())
    }
}

impl<'a> From<&'a str> for Text<'a> {
    fn from(text: &'a str) -> Self {
        Self(text.into())
    }
}

impl From<String> for Text<'_> {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

/// A value that is zero or empty when it is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct OrEmpty<T>(pub T);

/// A 64-bit integer.
pub type Int = OrEmpty<i64>;
/// A boolean.
pub type Flag = OrEmpty<bool>;

impl<T> Deref for OrEmpty<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for OrEmpty<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::deserialize(deserializer)?.unwrap_or_default()))
    }
}

/// The key under which a schema states the limit of a [`List`] or a [`Map`]. It is not `maxItems`
/// and is left out of the CRDs, since the API server would then refuse every write to a stored
/// object that is past the limit.
pub const MAX_ITEMS_KEYWORD: &str = "x-max-items";

/// A list of at most `MAX` items, empty when absent. A decoded item can take a hundred times the
/// memory of its JSON, so decoding stops at the limit.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct List<T, const MAX: usize = 1000>(pub Vec<T>);

impl<T, const MAX: usize> Default for List<T, MAX> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T, const MAX: usize> Deref for List<T, MAX> {
    type Target = Vec<T>;
    fn deref(&self) -> &Vec<T> {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>, const MAX: usize> Deserialize<'de> for List<T, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de, T: Deserialize<'de>, const MAX: usize> Visitor<'de> for List<T, MAX> {
    type Value = Self;
    fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "a list of at most {MAX} items")
    }
    fn visit_unit<E: Error>(self) -> Result<Self, E> {
        Ok(self)
    }
    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            if self.0.len() == MAX {
                return Err(A::Error::invalid_length(MAX + 1, &self));
            }
            self.0.push(item);
        }
        Ok(self)
    }
}

/// A map of at most `MAX` entries. It is limited for the same reason as a [`List`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Map<'a, T, const MAX: usize>(pub BTreeMap<Text<'a>, T>);

impl<T, const MAX: usize> Default for Map<'_, T, MAX> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<'de: 'a, 'a, T: Deserialize<'de>, const MAX: usize> Deserialize<'de> for Map<'a, T, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de: 'a, 'a, T: Deserialize<'de>, const MAX: usize> Visitor<'de> for Map<'a, T, MAX> {
    type Value = Self;
    fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "an object of at most {MAX} members")
    }
    fn visit_unit<E: Error>(self) -> Result<Self, E> {
        Ok(self)
    }
    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry()? {
            if self.0.len() == MAX {
                return Err(A::Error::invalid_length(MAX + 1, &self));
            }
            self.0.insert(key, value);
        }
        Ok(self)
    }
}

/// A nested object. An absent one reads as all empty fields, but differs from `{}`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Object<T> {
    value: T,
    set: bool,
}

impl<T> Object<T> {
    /// Whether the object is there, even as `{}`.
    pub fn is_set(&self) -> bool {
        self.set
    }

    /// The object, if it is there.
    pub fn get(&self) -> Option<&T> {
        self.set.then_some(&self.value)
    }

    /// [`Self::get`], by value.
    pub fn into_inner(self) -> Option<T> {
        self.set.then_some(self.value)
    }
}

impl<T> From<T> for Object<T> {
    fn from(value: T) -> Self {
        Self { value, set: true }
    }
}

impl<T> Deref for Object<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Object<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: Serialize> Serialize for Object<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.get().serialize(serializer)
    }
}

/// Takes only JSON objects: a derived struct would also take a list of its fields.
impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Only<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de> + Default> Visitor<'de> for Only<T> {
            type Value = Object<T>;
            fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }
            fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
                Ok(Object::default())
            }
            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(Object::from)
            }
        }
        deserializer.deserialize_any(Only(PhantomData))
    }
}

/// A nested object that Go always writes, so that an absent one equals `{}`.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(transparent, bound(deserialize = "T: Deserialize<'de> + Default"))]
pub struct Always<T>(pub Object<T>);

impl<T: PartialEq> PartialEq for Always<T> {
    fn eq(&self, other: &Self) -> bool {
        *self.0 == *other.0
    }
}

impl<T> Deref for Always<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0
    }
}

/// Any JSON, left as text: it is neither parsed nor copied unless a rule looks inside.
#[derive(Clone, Default, Serialize)]
pub struct RawJson<'a>(pub Option<Cow<'a, RawValue>>);

impl RawJson<'_> {
    /// The value, unless it is absent or `null`.
    pub fn get(&self) -> Option<&RawValue> {
        self.0.as_deref()
    }

    /// Whether there is a value and it is not an object.
    pub fn is_not_an_object(&self) -> bool {
        self.get().is_some_and(|raw| json::Type::of(raw.get()) != json::Type::Object)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for RawJson<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::<&RawValue>::deserialize(deserializer)?.map(Cow::Borrowed)))
    }
}

impl PartialEq for RawJson<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (self.get(), other.get()) {
            (Some(ours), Some(theirs)) => json::same(ours, theirs),
            (ours, theirs) => ours.is_none() && theirs.is_none(),
        }
    }
}

/// Values that are the same may be spelled differently, so only presence is hashed.
impl Hash for RawJson<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.is_some().hash(state);
    }
}

/// Parameters hold passwords, so not even a debug line shows them.
impl fmt::Debug for RawJson<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "<json>" } else { "None" })
    }
}

/// Whether a field is left out when its struct is written. Reading it back gives the same value.
pub fn is_absent<T: Default + PartialEq>(field: &T) -> bool {
    *field == T::default()
}

macro_rules! schema {
    ($type:ty $(where [$($parameters:tt)*])?, |$generator:pat_param| $schema:expr) => {
        impl$(<$($parameters)*>)? JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }
            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }
            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    };
}

schema!(Text<'_>, |_| json_schema!({"type": "string"}));
schema!(RawJson<'_>, |_| json_schema!({"x-kubernetes-preserve-unknown-fields": true}));
schema!(Parsed<T> where [T: Syntax], |_| json_schema!({"type": "string", "format": T::FORMAT}));
schema!(Object<T> where [T: JsonSchema], |generator| generator.subschema_for::<T>());
schema!(List<T, MAX> where [T: JsonSchema, const MAX: usize], |generator| json_schema!({
    "type": "array",
    "items": generator.subschema_for::<T>(),
    (MAX_ITEMS_KEYWORD): MAX,
}));
schema!(Map<'_, T, MAX> where [T: JsonSchema, const MAX: usize], |generator| json_schema!({
    "type": "object",
    "additionalProperties": generator.subschema_for::<T>(),
    (MAX_ITEMS_KEYWORD): MAX,
}));
