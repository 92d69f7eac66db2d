//! What mutators change, and the JSON Patch that says so.
//!
//! A patch is built from the edits and never by comparing objects, so it cannot touch what the
//! user wrote elsewhere.

use std::{borrow::Cow, collections::BTreeMap};

use jsonptr::PointerBuf;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::{api::meta::Resource, syntax::json};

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
pub struct Operation {
    op: &'static str,
    path: PointerBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Box<RawValue>>,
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

    /// Replaces all edits of the spec by those that spell it as it is stored, but for the fields
    /// in `changed`. The API server compares by spelling, and the controller takes every new
    /// generation for new work.
    pub fn respell(&mut self, [new, stored]: [Option<&RawValue>; 2], changed: &[&str]) {
        self.0.retain(|edit| edit.parent != Parent::Spec);
        if new.map(RawValue::get) == stored.map(RawValue::get) {
            return;
        }
        let [new, stored] = [new, stored].map(|spec| {
            let fields = spec.and_then(|spec| serde_json::from_str(spec.get()).ok());
            let mut fields: BTreeMap<String, &RawValue> = fields.unwrap_or_default();
            fields.retain(|key, _| !changed.contains(&key.as_str()));
            fields
        });
        for key in new.keys().filter(|key| !stored.contains_key(*key)) {
            self.remove(Parent::Spec, key.clone());
        }
        for (key, value) in stored {
            if !new.get(&key).is_some_and(|new| json::same(new, value)) {
                self.set(Parent::Spec, key, value);
            }
        }
    }

    /// The patch that makes these edits to `object`, creating the parents that it lacks.
    pub fn into_patch<Spec, Status>(self, object: &Resource<'_, Spec, Status>) -> Vec<Operation> {
        let mut absent = [
            (Parent::Metadata, !object.metadata.is_set()),
            (Parent::Labels, !object.metadata.labels.is_set()),
            (Parent::Spec, !object.spec.is_set()),
        ];
        let mut patch = Vec::with_capacity(self.0.len() + 1);
        for Edit { parent, key, value } in self.0 {
            let mut keys = parent.keys().to_vec();
            keys.push(&key);
            // An unreadable value reads as absent. A default in its place would change the spec,
            // and the write would no longer pass as one that leaves the spec alone.
            if object
                .faults
                .iter()
                .any(|fault| keys.get(..fault.path.0.len()).is_some_and(|k| fault.path.is_under(k)))
            {
                continue;
            }
            for (ancestor, absent) in &mut absent {
                if keys.starts_with(ancestor.keys()) && std::mem::take(absent) {
                    let path = PointerBuf::from_tokens(ancestor.keys().iter().copied());
                    patch.push(Operation {
                        op: "add",
                        path,
                        value: to_raw_value(&serde_json::Map::new()).ok(),
                    });
                }
            }
            let op = if value.is_some() { "add" } else { "remove" };
            patch.push(Operation { op, path: PointerBuf::from_tokens(keys), value });
        }
        patch
    }
}
