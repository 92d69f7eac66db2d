//! An owned object that can be changed and written back without losing anything.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use kube::core::{DynamicResourceScope, ObjectMeta, ResourceExt};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeOwned, Error as _, value::MapDeserializer},
    ser::SerializeMap,
};
use serde_json::value::{RawValue, to_raw_value};

use super::{
    API_VERSION, FINALIZER, GROUP, Kind, OrEmpty, PAUSED_ANNOTATION, PROTECTION_LABEL,
    RESTORING_ANNOTATION, Status, Text, VERSION,
};

/// The members of a JSON object. Their values stay text, so they are written exactly as they were
/// read, however deep they nest.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Fields(pub BTreeMap<String, Box<RawValue>>);

impl Fields {
    /// One member, unless it is absent or has another type.
    pub fn get<'f, T: Deserialize<'f>>(&'f self, name: &str) -> Option<T> {
        serde_json::from_str(self.0.get(name)?.get()).ok()
    }

    /// Adds or replaces a member.
    pub fn set(&mut self, name: &str, value: &(impl Serialize + ?Sized)) {
        // Only a map whose keys are not strings fails to serialise, and the project has none.
        self.0.insert(name.to_owned(), to_raw_value(value).unwrap_or_default());
    }

    /// Adds those of an object's members that are absent or `null`.
    pub fn fill_in(&mut self, members: &serde_json::Value) {
        for (name, value) in members.as_object().into_iter().flatten() {
            if self.0.get(name).is_none_or(|stored| stored.get() == "null") {
                self.set(name, value);
            }
        }
    }

    /// The members as a spec or status type, unless one has the wrong type.
    pub fn try_view<'f, T: Deserialize<'f>>(&'f self) -> Option<T> {
        decode(self.0.iter())
    }

    /// The members as a spec or status type. One of the wrong type reads as absent.
    pub fn view<'f, T: Deserialize<'f> + Default>(&'f self) -> T {
        let readable = |member: &(&'f _, &'f _)| decode::<T>([*member].into_iter()).is_some();
        self.try_view().or_else(|| decode(self.0.iter().filter(readable))).unwrap_or_default()
    }

    /// The members after a change to their [view](Self::view). Those that `change` leaves alone
    /// keep their spelling, and so do those that the type does not know.
    #[must_use]
    pub fn edited<'f, T>(&'f self, change: impl FnOnce(&mut T)) -> Self
    where
        T: Deserialize<'f> + Serialize + Default,
    {
        let mut view: T = self.view();
        let before = Self::of(&view);
        change(&mut view);
        let after = Self::of(&view);

        let mut edited = self.clone();
        edited.0.retain(|name, _| after.0.contains_key(name) || !before.0.contains_key(name));
        let is_changed = |(name, value): &(String, Box<RawValue>)| {
            before.0.get(name).is_none_or(|old| old.get() != value.get())
        };
        edited.0.extend(after.0.into_iter().filter(is_changed));
        edited
    }

    /// The members of a struct.
    pub fn of(value: &impl Serialize) -> Self {
        serde_json::to_string(value)
            .and_then(|json| serde_json::from_str(&json))
            .unwrap_or_default()
    }

    /// Removes a member and decodes it. An absent or `null` one gives the default.
    fn take<T: DeserializeOwned + Default>(&mut self, name: &str) -> serde_json::Result<T> {
        let Some(value) = self.0.remove(name) else { return Ok(T::default()) };
        serde_json::from_str(value.get()).map(|OrEmpty(value)| value)
    }
}

fn decode<'f, T: Deserialize<'f>>(
    members: impl Iterator<Item = (&'f String, &'f Box<RawValue>)>,
) -> Option<T> {
    T::deserialize(MapDeserializer::new(members.map(|(name, value)| (&**name, &**value)))).ok()
}

/// Values can be passwords, so only the names are shown.
impl fmt::Debug for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// A whole Kubernetes object, with whatever unknown fields it has.
#[derive(Clone, Debug, Default)]
pub struct StoredObject {
    /// Without `managedFields`.
    pub metadata: ObjectMeta,
    /// These stay text, since they nest as deep as parameters do and [`ObjectMeta`] could not read
    /// that. They are never written: the API server then keeps the ones that it has.
    pub managed_fields: Vec<Box<RawValue>>,
    pub spec: Fields,
    pub status: Fields,
    /// `apiVersion`, `kind` and anything else at the top level.
    pub other: Fields,
}

impl StoredObject {
    /// An empty object of one of the catalog's kinds.
    pub fn new(kind: Kind) -> Self {
        let mut object = Self::default();
        object.other.set("apiVersion", API_VERSION);
        object.other.set("kind", kind.name());
        object
    }

    /// An object of which only the metadata is read, whatever else it holds.
    pub fn metadata_of(json: &RawValue) -> Option<Self> {
        let mut fields: Fields = serde_json::from_str(json.get()).ok()?;
        fields.0.retain(|name, _| name == "metadata");
        fields.try_into().ok()
    }

    /// The whole object or, if that cannot be decoded, its metadata.
    pub fn salvage(json: &RawValue) -> Option<Self> {
        serde_json::from_str(json.get()).ok().or_else(|| Self::metadata_of(json))
    }

    /// The object as JSON.
    pub fn to_json(&self) -> Box<RawValue> {
        to_raw_value(self).unwrap_or_default()
    }

    /// Whether the object waits for its finalizers.
    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Whether its status holds more than the CRD's default.
    pub fn has_status(&self) -> bool {
        self.status.0.keys().any(|name| name != "observedGeneration")
    }

    /// When it was created, as a Unix time.
    pub fn created(&self) -> Option<i64> {
        self.metadata.creation_timestamp.as_ref().map(|time| time.0.as_second())
    }

    /// Whether it has the label that prevents its deletion.
    pub fn is_protected(&self) -> bool {
        self.labels().get(PROTECTION_LABEL).is_some_and(|value| value == "true")
    }

    /// One annotation's value.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(String::as_str)
    }

    /// Why it is paused, if it is.
    pub fn pause(&self) -> Option<&str> {
        self.annotation(PAUSED_ANNOTATION)
    }

    /// Whether a restore has begun with it, and has not finished.
    pub fn is_being_restored(&self) -> bool {
        self.annotation(RESTORING_ANNOTATION).is_some()
    }

    /// The ID by which the broker knows it. Empty if there is none.
    pub fn external_id(&self) -> Text<'_> {
        self.spec.get("externalID").unwrap_or_default()
    }

    /// Every ID that the broker may hold something under. A binding that rotates has several.
    pub fn external_ids(&self) -> Vec<String> {
        let (in_spec, status) = (self.external_id(), self.status.view::<Status>());
        [&*in_spec].into_iter().chain(status.further_ids(&in_spec)).map(String::from).collect()
    }

    /// Whether an instance or a binding that has gone in this state may still be at its broker. A restore
    /// removes objects only to create them again.
    pub fn leaves_service_behind(&self) -> bool {
        self.status.view::<Status>().teardown().may_exist() && !self.is_being_restored()
    }

    /// Whether it has the catalog's finalizer.
    pub fn has_finalizer(&self) -> bool {
        self.finalizers().iter().any(|name| name == FINALIZER)
    }
}

/// YAML's empty value is `null`, which Kubernetes reads as "".
type Texts = OrEmpty<BTreeMap<String, OrEmpty<String>>>;

/// The metadata, with those fields apart that [`ObjectMeta`] could not read.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    managed_fields: OrEmpty<Vec<Box<RawValue>>>,
    labels: Texts,
    annotations: Texts,
    #[serde(flatten)]
    rest: ObjectMeta,
}

impl TryFrom<Fields> for StoredObject {
    type Error = serde_json::Error;

    fn try_from(mut other: Fields) -> serde_json::Result<Self> {
        let Metadata { managed_fields, labels, annotations, rest } = other.take("metadata")?;
        let texts = |OrEmpty(texts): Texts| {
            let texts = texts.into_iter().map(|(key, OrEmpty(value))| (key, value));
            Some(BTreeMap::from_iter(texts)).filter(|texts| !texts.is_empty())
        };
        let metadata =
            ObjectMeta { labels: texts(labels), annotations: texts(annotations), ..rest };
        let spec = other.take("spec")?;
        let status = other.take("status")?;
        Ok(Self { metadata, managed_fields: managed_fields.0, spec, status, other })
    }
}

impl<'de> Deserialize<'de> for StoredObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // The decoder's own message could quote a parameter.
        let unreadable = |_| D::Error::custom("its metadata, spec or status has the wrong type");
        Fields::deserialize(deserializer)?.try_into().map_err(unreadable)
    }
}

impl Serialize for StoredObject {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (name, value) in &self.other.0 {
            map.serialize_entry(name, value)?;
        }
        map.serialize_entry("metadata", &self.metadata)?;
        map.serialize_entry("spec", &self.spec)?;
        if !self.status.0.is_empty() {
            map.serialize_entry("status", &self.status)?;
        }
        map.end()
    }
}

impl kube::Resource for StoredObject {
    type DynamicType = Kind;
    type Scope = DynamicResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        kind.name().into()
    }

    fn group(_: &Kind) -> Cow<'_, str> {
        GROUP.into()
    }

    fn version(_: &Kind) -> Cow<'_, str> {
        VERSION.into()
    }

    fn plural(kind: &Kind) -> Cow<'_, str> {
        kind.plural().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_changes_only_what_it_touches() {
        let status = r#"{"asyncOpInProgress":false,"colour":"red","conditions":5,"currentOperation":"Update"}"#;
        let status: Fields = serde_json::from_str(status).unwrap();
        let edited = status.edited(|status: &mut Status| {
            assert_eq!(status.current_operation, "Update");
            status.current_operation = "".into();
            status.last_operation = Some(String::from("token").into());
        });
        assert_eq!(
            serde_json::to_string(&edited).unwrap(),
            r#"{"asyncOpInProgress":false,"colour":"red","conditions":5,"lastOperation":"token"}"#
        );
    }

    #[test]
    fn unknown_and_deep_fields_survive() {
        let deep = format!("{}1{}", r#"{"a":"#.repeat(500), "}".repeat(500));
        let object = |metadata: &str| {
            format!(
                r#"{{"extra":1,"metadata":{{{metadata}"name":"db"}},"spec":{{"parameters":{deep}}}}}"#
            )
        };
        let stored = object(&format!(r#""managedFields":[{deep}],"#));
        let stored: StoredObject = serde_json::from_str(&stored).unwrap();
        assert_eq!(stored.managed_fields.len(), 1);
        assert_eq!(stored.to_json().get(), object(""));
    }
}
