//! What every object has: metadata, a spec and a status.

use std::{
    collections::BTreeMap,
    fmt::{self, Formatter},
    marker::PhantomData,
};

use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{
    CONVERSION_ANNOTATION, DecodeError, FINALIZER, GROUP, Int, LAST_APPLIED_ANNOTATION,
    ON_DELETE_ANNOTATION, Object, OrEmpty, PAUSED_ANNOTATION, PROTECTION_LABEL, RESTORE_ANNOTATION,
    RawJson, Text,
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
    /// The values that could not be decoded. Their fields read as absent.
    #[serde(skip)]
    pub errors: Vec<DecodeError>,
}

impl<Spec, Status> Resource<'_, Spec, Status> {
    /// The decode errors under `metadata`, `spec` or `status`.
    pub fn errors_in(&self, section: &str) -> impl Iterator<Item = &DecodeError> {
        self.errors.iter().filter(move |error| error.path.is_under(&[section]))
    }

    /// Whether both specs hold the same undecodable values, which comparing the fields cannot see.
    pub fn same_spec_errors(&self, other: &Self) -> bool {
        self.errors_in("spec").eq(other.errors_in("spec"))
    }

    /// Whether both specs mean the same.
    pub fn same_spec(&self, other: &Self) -> bool
    where
        Spec: PartialEq,
    {
        *self.spec == *other.spec && self.same_spec_errors(other)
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
    #[schemars(with = "Vec<String>")]
    pub finalizers: OrEmpty<Finalizers>,
    #[schemars(with = "BTreeMap<String, RawJson>")]
    pub labels: Object<KnownKeys<'a>>,
    #[schemars(with = "BTreeMap<String, RawJson>")]
    pub annotations: Object<KnownKeys<'a>>,
}

/// One entry of `managedFields`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ManagedFields<'a> {
    #[serde(borrow)]
    pub manager: Text<'a>,
    pub operation: Text<'a>,
    #[serde(rename = "fieldsV1")]
    pub fields: RawJson<'a>,
}

impl Metadata<'_> {
    /// Whether the object waits for its finalizers.
    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// Whether the object has the label that prevents its deletion.
    pub fn is_protected(&self) -> bool {
        self.labels.value(PROTECTION_LABEL) == Some("\"true\"")
    }

    /// Whether the controller makes no call for the object.
    pub fn is_paused(&self) -> bool {
        self.annotations.value(PAUSED_ANNOTATION).is_some()
    }

    /// Whether the object's deletion is not to reach the broker.
    pub fn asks_to_abandon(&self) -> bool {
        self.annotations.value(ON_DELETE_ANNOTATION) == Some("\"abandon\"")
    }

    /// The text of one of the annotations that rules read.
    pub fn annotation(&self, key: &str) -> Option<String> {
        serde_json::from_str(self.annotations.value(key)?).ok()
    }

    /// Whether the object asks to be treated as a restore.
    pub fn is_restore(&self) -> bool {
        self.annotations.value(RESTORE_ANNOTATION).is_some()
    }
}

/// What rules need to know of an object's finalizers, in constant memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Finalizers {
    pub count: usize,
    /// Whether the catalog's finalizer is among them.
    pub has_ours: bool,
}

impl<'de> Deserialize<'de> for Finalizers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Finalizers {
    type Value = Self;
    fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("a list of strings")
    }
    fn visit_seq<A: SeqAccess<'de>>(mut self, mut names: A) -> Result<Self, A::Error> {
        while let Some(name) = names.next_element::<Text>()? {
            self.count += 1;
            self.has_ours |= name == FINALIZER;
        }
        Ok(self)
    }
}

/// The labels or annotations that rules read. The others are skipped.
#[derive(Debug, Default)]
pub struct KnownKeys<'a> {
    known: Vec<(Text<'a>, &'a RawValue)>,
    /// The bytes of all keys and values, or a little more.
    pub size: usize,
}

impl<'a> KnownKeys<'a> {
    /// The value under a key, as JSON.
    pub fn value(&self, key: &str) -> Option<&'a str> {
        self.known.iter().find(|(name, _)| *name == key).map(|(_, value)| value.get())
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
                let annotations =
                    [RESTORE_ANNOTATION, CONVERSION_ANNOTATION, LAST_APPLIED_ANNOTATION];
                let mut known = Vec::new();
                let mut size = 0;
                while let Some((key, value)) = map.next_entry::<Text, &RawValue>()? {
                    // Escapes matter only in a long value, which is rare enough to be decoded.
                    let json = value.get();
                    let decoded =
                        (json.len() > 16 << 10).then(|| serde_json::from_str::<Text>(json).ok());
                    size += key.len() + decoded.flatten().map_or(json.len(), |text| text.len());
                    if key.starts_with(GROUP) || annotations.contains(&&*key) {
                        known.push((key, value));
                    }
                }
                Ok(KnownKeys { known, size })
            }
        }
        deserializer.deserialize_map(Filter(PhantomData))
    }
}
