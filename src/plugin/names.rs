//! How the commands name instances, bindings and brokers.

use anyhow::{Context, ensure};

use super::Session;
use crate::{
    api::{Concept, GROUP, Key, Kind, StoredObject},
    syntax::Quoted,
};

/// The kind that a word such as `instance`, or kubectl's `serviceinstances`, stands for.
fn kind(word: &str) -> Option<Kind> {
    let word = word.to_lowercase();
    let word =
        word.strip_suffix(GROUP).unwrap_or(&word).trim_end_matches('.').trim_end_matches('s');
    let is_meant = |kind: &Kind| kind.name().to_lowercase() == word || short(*kind) == word;
    Kind::ALL.into_iter().filter(|kind| kind.has_finalizer()).find(is_meant)
}

fn short(kind: Kind) -> &'static str {
    match kind.concept {
        Concept::Instance => "instance",
        Concept::Binding => "binding",
        _ => kind.scope.pick("broker", "servicebroker"),
    }
}

/// An object as the commands take it, such as `instance/orders-db`.
pub fn of(key: &Key) -> String {
    format!("{}/{}", short(key.kind), key.name)
}

/// The name in `KIND/NAME`, if that is of this kind. Any other text stays as it is.
pub fn bare(wanted: Kind, text: &str) -> &str {
    text.split_once('/')
        .filter(|(word, _)| kind(word) == Some(wanted))
        .map_or(text, |(_, name)| name)
}

impl Session {
    /// What `KIND/NAME` can mean. A bare name is the instance and the binding of that name.
    pub(super) fn keys(&self, text: &str) -> anyhow::Result<Vec<Key>> {
        let Some((word, name)) = text.split_once('/') else {
            return Ok([Kind::INSTANCE, Kind::BINDING].map(|kind| self.key(kind, text)).into());
        };
        let kind = kind(word).with_context(|| {
            format!("{} is no kind; write instance/NAME, binding/NAME or broker/NAME", Quoted(word))
        })?;
        Ok(vec![self.key(kind, name)])
    }

    /// Those of [`Self::keys`] that exist, which is at least one.
    pub(super) async fn named(&self, text: &str) -> anyhow::Result<Vec<(Key, StoredObject)>> {
        let mut found = Vec::new();
        for key in self.keys(text)? {
            found.extend(self.find(&key).await?.map(|object| (key, object)));
        }
        ensure!(
            !found.is_empty(),
            "there is nothing called {} in namespace {}",
            Quoted(text),
            self.namespace
        );
        Ok(found)
    }
}
