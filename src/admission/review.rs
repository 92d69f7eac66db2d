//! The AdmissionReview that the API server sends. `v1` and `v1beta1` have the same fields.

use std::{
    fmt::{self, Formatter},
    mem,
};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::api::{Flag, Object, Text, UserInfo};

const V1: &str = "admission.k8s.io/v1";
const V1BETA1: &str = "admission.k8s.io/v1beta1";

/// A review whose objects are read as `O`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound = "'de: 'a, O: Deserialize<'de> + Default")]
pub struct Review<'a, O> {
    api_version: Text<'a>,
    pub request: Object<Request<'a, O>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound = "'de: 'a, O: Deserialize<'de> + Default")]
pub struct Request<'a, O> {
    uid: Text<'a>,
    pub kind: Object<GroupVersionKind<'a>>,
    /// The kind as the requester wrote it, before the API server converted the object.
    pub request_kind: Object<GroupVersionKind<'a>>,
    pub name: Text<'a>,
    pub namespace: Text<'a>,
    operation: Text<'a>,
    pub user_info: Object<UserInfo<'a>>,
    pub options: Object<Options<'a>>,
    dry_run: Flag,
    pub object: O,
    pub old_object: O,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct GroupVersionKind<'a> {
    #[serde(borrow)]
    pub group: Text<'a>,
    pub version: Text<'a>,
    pub kind: Text<'a>,
}

/// An object's spec, as it was written.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RawSpec<'a> {
    #[serde(borrow)]
    pub spec: Option<&'a RawValue>,
}

impl RawSpec<'_> {
    pub fn of(object: &RawValue) -> Option<&RawValue> {
        serde_json::from_str::<RawSpec>(object.get()).ok()?.spec
    }
}

/// The options of the requester's call.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Options<'a> {
    #[serde(borrow)]
    pub field_manager: Text<'a>,
}

impl<'a, O> Review<'a, O> {
    pub fn is_well_formed(&self) -> bool {
        [V1, V1BETA1].contains(&&*self.api_version) && !self.request.operation.is_empty()
    }

    pub fn with_objects<P>(self, object: P, old_object: P) -> Option<Review<'a, P>> {
        let Request {
            uid,
            kind,
            request_kind,
            name,
            namespace,
            operation,
            user_info,
            options,
            dry_run,
            ..
        } = self.request.into_inner()?;
        let request = Request {
            uid,
            kind,
            request_kind,
            name,
            namespace,
            operation,
            user_info,
            options,
            dry_run,
            object,
            old_object,
        };
        Some(Review { api_version: self.api_version, request: request.into() })
    }
}

impl<O: Default> Request<'_, O> {
    /// The new and the stored object.
    pub fn take_objects(&mut self) -> [O; 2] {
        [mem::take(&mut self.object), mem::take(&mut self.old_object)]
    }
}

/// What a request does to its object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Operation {
    Create,
    Update,
    Delete,
    #[default]
    Other,
}

impl Operation {
    fn named(name: &str) -> Self {
        let known = [Self::Create, Self::Update, Self::Delete];
        known.into_iter().find(|known| known.name() == name).unwrap_or_default()
    }

    /// The operation as Kubernetes spells it.
    pub fn name(self) -> &'static str {
        ["CREATE", "UPDATE", "DELETE", "OTHER"][self as usize]
    }
}

/// What the reply and the log need to know about a review.
#[derive(Debug, Default)]
pub struct Header {
    beta: bool,
    pub uid: String,
    pub operation: Operation,
    pub namespace: String,
    pub name: String,
    pub user: String,
    pub is_dry_run: bool,
}

impl Header {
    pub(super) fn of<O>(review: &Review<'_, O>) -> Self {
        let request = &review.request;
        Self {
            beta: review.api_version == V1BETA1,
            uid: String::from(&*request.uid),
            operation: Operation::named(&request.operation),
            namespace: String::from(&*request.namespace),
            name: String::from(&*request.name),
            user: String::from(&*request.user_info.username),
            is_dry_run: *request.dry_run,
        }
    }

    /// The version, UID and operation of a review that is broken or cut short, as far as it can be
    /// read. Without its UID the API server would hide our explanation behind an error of its own.
    pub(super) fn salvage(body: &[u8]) -> Self {
        let mut header = Self::default();
        let salvage = Salvage { header: &mut header, in_request: false };
        // An error only ends the search.
        drop(salvage.deserialize(&mut serde_json::Deserializer::from_slice(body)));
        header
    }

    /// The version to answer in.
    pub fn api_version(&self) -> &'static str {
        if self.beta { V1BETA1 } else { V1 }
    }
}

struct Salvage<'h> {
    header: &'h mut Header,
    in_request: bool,
}

impl<'de> DeserializeSeed<'de> for Salvage<'_> {
    type Value = ();
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Salvage<'_> {
    type Value = ();
    fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match (key.as_str(), self.in_request) {
                ("request", false) => {
                    map.next_value_seed(Salvage { header: self.header, in_request: true })?
                }
                ("apiVersion", false) => {
                    self.header.beta =
                        map.next_value::<&RawValue>()?.get().trim_matches('"') == V1BETA1;
                }
                ("operation", true) => {
                    let name = map.next_value::<&RawValue>()?.get().trim_matches('"');
                    self.header.operation = Operation::named(name);
                }
                ("uid", true) => self.header.uid = map.next_value()?,
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}
