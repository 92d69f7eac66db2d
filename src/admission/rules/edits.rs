//! What mutators change, and the JSON Patch that says so.
//!
//! A patch is built from the edits and never by comparing objects, so it cannot touch what the
//! user wrote elsewhere.

use std::{borrow::Cow, fmt};

use jsonptr::Token;
use serde::{Serialize, Serializer};
use serde_json::{
    json,
    value::{RawValue, to_raw_value},
};

use crate::{
    api::{DecodeError, Map, Metadata, Resource, StoredObject, labels},
    syntax::json,
};

/// The bytes that all the annotations which mutators add can take.
pub(super) const ROOM: usize = 3 << 10;

/// The places that mutators write into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parent {
    Metadata,
    Labels,
    Annotations,
    /// The list, which must exist. The key `-` appends.
    Finalizers,
    Spec,
}

impl Parent {
    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Metadata => &["metadata"],
            Self::Labels => &["metadata", "labels"],
            Self::Annotations => &["metadata", "annotations"],
            Self::Finalizers => &["metadata", "finalizers"],
            Self::Spec => &["spec"],
        }
    }
}

struct Edit {
    parent: Parent,
    key: Cow<'static, str>,
    /// `None` removes the key.
    value: Option<Box<RawValue>>,
}

/// One operation of a JSON Patch. The value stays text, since it may nest too deep to parse.
#[derive(Debug, Serialize)]
struct Operation {
    op: &'static str,
    path: Place,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Box<RawValue>>,
}

/// A key of a parent or, with none, the parent itself. It is written as a JSON Pointer.
#[derive(Debug)]
struct Place(Parent, Option<Cow<'static, str>>);

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(parent, key) = self;
        for key in parent.keys().iter().copied().chain(key.as_deref()) {
            f.write_str("/")?;
            f.write_str(Token::new(key).encoded())?;
        }
        Ok(())
    }
}

impl Serialize for Place {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The JSON Patch that a mutator answers with.
#[derive(Debug, Default, Serialize)]
pub struct Patch(Vec<Operation>);

impl Patch {
    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Does to an object what the API server would do with this patch.
    pub fn apply(&self, object: &mut StoredObject) -> serde_json::Result<()> {
        let mut metadata = json!({"metadata": object.metadata});
        for operation in &self.0 {
            match (&operation.path, &operation.value) {
                (Place(Parent::Spec, None), _) => {}
                (Place(Parent::Spec, Some(field)), Some(value)) => object.spec.set(field, value),
                (Place(Parent::Spec, Some(field)), None) => drop(object.spec.0.remove(&**field)),
                _ => {
                    let operation = serde_json::from_value(serde_json::to_value(operation)?)?;
                    json_patch::patch(&mut metadata, &[operation])
                        .map_err(serde::de::Error::custom)?;
                }
            }
        }
        object.metadata = serde_json::from_value(metadata["metadata"].take())?;
        Ok(())
    }
}

/// The changes to one object.
#[derive(Default)]
pub struct Edits(Vec<Edit>);

impl Edits {
    /// Adds or replaces a key.
    pub fn set(
        &mut self,
        parent: Parent,
        key: impl Into<Cow<'static, str>>,
        value: &(impl Serialize + ?Sized),
    ) {
        // Strings, numbers and our own structs always serialise.
        self.0.push(Edit { parent, key: key.into(), value: to_raw_value(value).ok() });
    }

    /// Removes a key, which must be there.
    pub fn remove(&mut self, parent: Parent, key: impl Into<Cow<'static, str>>) {
        self.0.push(Edit { parent, key: key.into(), value: None });
    }

    /// Replaces all edits of the spec by those that spell it as it is stored, except for the fields
    /// in `changed`. The API server compares by spelling, and the controller takes every new
    /// generation for new work.
    pub fn respell(&mut self, [new, stored]: [Option<&RawValue>; 2], changed: &[&str]) {
        if new.map(RawValue::get) == stored.map(RawValue::get) {
            return self.0.retain(|edit| edit.parent != Parent::Spec);
        }
        // Only CRDs without a schema let a spec have this many fields.
        let fields = |spec: Option<_>| {
            let json = spec.map_or("null", RawValue::get);
            let Map::<&RawValue, 1000>(mut fields) = serde_json::from_str(json).ok()?;
            fields.retain(|key, _| !changed.contains(&&**key));
            Some(fields)
        };
        let (Some(new), Some(stored)) = (fields(new), fields(stored)) else { return };
        self.0.retain(|edit| edit.parent != Parent::Spec);
        for key in new.keys().filter(|key| !stored.contains_key(*key)) {
            self.remove(Parent::Spec, String::from(&**key));
        }
        for (key, value) in stored {
            if !new.get(&key).is_some_and(|new| json::same(new, value)) {
                self.set(Parent::Spec, String::from(&*key), value);
            }
        }
    }

    /// Makes a filter label match its field, or removes it if the field is unset.
    pub fn derive_label(&mut self, metadata: &Metadata<'_>, field: &str, text: Option<&str>) {
        let key = labels::key(field);
        match (text.map(labels::value), metadata.labels.value(&key)) {
            (Some(wanted), Some(present)) if present.trim_matches('"') == wanted => {}
            (Some(wanted), _) => self.set(Parent::Labels, key, &wanted),
            (None, Some(_)) => self.remove(Parent::Labels, key),
            (None, None) => {}
        }
    }

    /// The patch that makes these edits to `object`, creating the parents that it lacks.
    pub fn into_patch<Spec, Status>(self, object: &Resource<'_, Spec, Status>) -> Patch {
        let mut absent = [
            (Parent::Metadata, !object.metadata.is_set()),
            (Parent::Labels, !object.metadata.labels.is_set()),
            (Parent::Annotations, !object.metadata.annotations.is_set()),
            (Parent::Spec, !object.spec.is_set()),
        ];
        let mut patch = Vec::with_capacity(self.0.len() + 1);
        for Edit { parent, key, value } in self.0 {
            // An unreadable value reads as absent. A default in its place would change the spec,
            // and the write would no longer pass as one that leaves the spec alone.
            let is_at_or_above = |error: &DecodeError| {
                let keys = [parent.keys(), &[&key]].concat();
                keys.get(..error.path.0.len()).is_some_and(|keys| error.path.is_under(keys))
            };
            if object.errors.iter().any(is_at_or_above) {
                continue;
            }
            for (ancestor, absent) in &mut absent {
                if *absent && parent.keys().starts_with(ancestor.keys()) {
                    *absent = false;
                    patch.push(Operation {
                        op: "add",
                        path: Place(*ancestor, None),
                        value: to_raw_value(&serde_json::Map::new()).ok(),
                    });
                }
            }
            let op = if value.is_some() { "add" } else { "remove" };
            patch.push(Operation { op, path: Place(parent, Some(key)), value });
        }
        Patch(patch)
    }
}
