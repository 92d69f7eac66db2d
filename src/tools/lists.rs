//! The objects of a document, which may be a `List` of them.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::api::Object;

/// A JSON value that may be a Kubernetes object or a list of objects.
pub struct Typed<'j> {
    pub json: &'j RawValue,
    /// Both are empty if the value does not have them and no list implies them.
    pub api_version: String,
    pub kind: String,
    items: Option<&'j RawValue>,
}

impl<'j> Typed<'j> {
    pub fn new(json: &'j RawValue) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Header<'j> {
            #[serde(borrow)]
            api_version: Option<&'j RawValue>,
            kind: Option<&'j RawValue>,
            items: Option<&'j RawValue>,
        }
        let header: Object<Header> = serde_json::from_str(json.get()).unwrap_or_default();
        let text = |json: Option<&RawValue>| {
            json.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
        };
        Self {
            json,
            api_version: text(header.api_version),
            kind: text(header.kind),
            items: header.items,
        }
    }

    /// The items, if this is a list. Those of a typed list, such as a ServiceInstanceList, may
    /// leave out the `apiVersion` and `kind` that it implies.
    pub fn items(&self) -> Option<impl Iterator<Item = Self>> {
        let implied_kind = self.kind.strip_suffix("List")?;
        let items: Vec<&RawValue> = serde_json::from_str(self.items?.get()).ok()?;
        Some(items.into_iter().map(move |json| {
            let mut item = Self::new(json);
            if item.kind.is_empty() {
                implied_kind.clone_into(&mut item.kind);
            }
            if item.api_version.is_empty() && !implied_kind.is_empty() {
                item.api_version.clone_from(&self.api_version);
            }
            item
        }))
    }
}
