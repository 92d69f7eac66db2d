//! `service-catalog convert`: manifests with their instances in another API version.

use std::path::PathBuf;

use serde_json::value::{RawValue, to_raw_value};

use super::lists::Typed;
use crate::{
    api::{
        Fields, Kind,
        conversion::{self, Version},
    },
    yaml::{self, files},
};

/// Every document of the files. One with nothing to convert stays as it was written.
pub fn run(paths: &[PathBuf], to: Version) -> anyhow::Result<String> {
    let mut out = String::new();
    for file in paths.iter().flat_map(|path| files::below(path)) {
        let (text, documents) = files::parse(&file?)?;
        for document in documents {
            let converted =
                convert(&Typed::new(&document.json), to).map(|json| yaml::to_yaml(&json));
            let written = converted.as_deref().unwrap_or(&text[document.span]);
            out.extend(["---\n", written, if written.ends_with('\n') { "" } else { "\n" }]);
        }
    }
    anyhow::ensure!(!out.is_empty(), "there is no manifest in the input");
    Ok(out)
}

/// An instance in the other version, or a list with its instances in it. `None` if nothing changes.
fn convert(value: &Typed<'_>, to: Version) -> Option<Box<RawValue>> {
    let mut fields: Fields = serde_json::from_str(value.json.get()).ok()?;
    let Some(items) = value.items() else {
        Version::of(&value.api_version)
            .filter(|&from| from != to && value.kind == Kind::INSTANCE.name())?;
        fields.set("apiVersion", &value.api_version);
        fields.set("kind", &value.kind);
        return conversion::convert(&to_raw_value(&fields).ok()?, to);
    };
    let items: Vec<_> = items.map(|item| (item.json, convert(&item, to))).collect();
    if items.iter().all(|(_, converted)| converted.is_none()) {
        return None;
    }
    let items = items.iter().map(|(written, converted)| converted.as_deref().unwrap_or(written));
    fields.set("items", &Vec::from_iter(items));
    if value.kind.strip_suffix("List") == Some(Kind::INSTANCE.name()) {
        fields.set("apiVersion", to.api_version());
    }
    to_raw_value(&fields).ok()
}
