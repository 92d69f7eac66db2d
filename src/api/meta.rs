//! What every object has: metadata, a spec and a status.

use std::{collections::BTreeMap, fmt, fmt::Formatter, marker::PhantomData};

use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};

use super::{
    CONVERSION_ANNOTATION, GROUP, RESTORE_ANNOTATION,
    decode::DecodeError,
    wire::{Int, List, Object, RawJson, Text},
};

/// A catalog object.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(
    default,
    bound(
        deserialize = "'de: 'a, Spec: Deserialize<'de> + Default, Status: Deserialize<'de> + Default"
    )
)]
#[schemars(bound = "Spec: JsonSchema + Default, Status: JsonSchema + Default")]
pub struct Resource<'a, Spec, Status> {
    pub metadata: Object<Metadata<'a>>,
    pub spec: Object<Spec>,
    pub status: Object<Status>,
    /// Values of the wrong type. Their fields read as absent.
    #[serde(skip)]
    pub faults: Vec<DecodeError>,
}

impl<Spec, Status> Resource<'_, Spec, Status> {
    /// The faults under `metadata`, `spec` or `status`.
    pub fn faults_in(&self, section: &str) -> impl Iterator<Item = &DecodeError> {
        self.faults.iter().filter(move |fault| fault.path.is_under(&[section]))
    }

    /// Whether both specs hold the same unreadable values, which comparing the fields cannot see.
    pub fn same_spec_faults(&self, other: &Self) -> bool {
        self.faults_in("spec").eq(other.faults_in("spec"))
    }

    /// Whether both specs mean the same.
    pub fn same_spec(&self, other: &Self) -> bool
    where
        Spec: PartialEq,
    {
        *self.spec == *other.spec && self.same_spec_faults(other)
    }
}

/// The part of an object's metadata that rules read.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata<'a> {
    #[serde(borrow)]
    pub name: Text<'a>,
    pub generate_name: Text<'a>,
    pub namespace: Text<'a>,
    pub uid: Text<'a>,
    pub resource_version: Text<'a>,
    pub generation: Int,
    pub deletion_timestamp: Option<Text<'a>>,
    pub finalizers: List<Text<'a>>,
    #[schemars(with = "BTreeMap<String, RawJson>")]
    pub labels: Object<KnownKeys<'a>>,
    #[schemars(with = "BTreeMap<String, RawJson>")]
    pub annotations: Object<KnownKeys<'a>>,
}

impl Metadata<'_> {
    /// Whether the object waits for its finalizers.
    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// Whether the object asks to be treated as a restore.
    pub fn is_restore(&self) -> bool {
        self.annotations.value(RESTORE_ANNOTATION).is_some()
    }
}

/// Those labels or annotations that belong to the catalog. The others are skipped unread.
#[derive(Debug, Default)]
pub struct KnownKeys<'a>(Vec<(Text<'a>, RawJson<'a>)>);

impl<'a> KnownKeys<'a> {
    /// The value under a key, as JSON.
    pub fn value(&self, key: &str) -> Option<&'a str> {
        let (_, value) = self.0.iter().find(|(name, _)| *name == key)?;
        Some(value.0.map_or("null", |raw| raw.get()))
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for KnownKeys<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Filter<'a>(PhantomData<&'a ()>);
        impl<'de: 'a, 'a> Visitor<'de> for Filter<'a> {
            type Value = KnownKeys<'a>;
            fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }
            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut ours = Vec::new();
                while let Some((key, value)) = map.next_entry::<Text, RawJson>()? {
                    if key.starts_with(GROUP)
                        || key == RESTORE_ANNOTATION
                        || key == CONVERSION_ANNOTATION
                    {
                        ours.push((key, value));
                    }
                }
                Ok(KnownKeys(ours))
            }
        }
        deserializer.deserialize_map(Filter(PhantomData))
    }
}
