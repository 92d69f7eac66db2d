//! Keeping the controller off what an undelete touches, while it goes on serving everything else.
//!
//! An instance is gone for a moment. Meanwhile its bindings must not fail, and its plan, class and
//! broker must not count as unused.

use std::collections::{HashMap, HashSet};

use anyhow::Context;
use kube::ResourceExt;
use serde_json::json;

use crate::{
    api::{Key, Kind, RESTORING_ANNOTATION, StoredObject},
    k8s::{Collection, RetryingClient, optional},
    tools::{
        migration::{archive::Archive, object, restore::selection},
        progress,
    },
};

/// The beginning of the mark. The backup's ID follows.
const PREFIX: &str = "undelete-";

/// The mark of an undelete from this backup.
fn mark(archive: &Archive) -> String {
    [PREFIX, &archive.id].concat()
}

/// Whether the object has an undelete's mark. It is then whole, unlike one that a restore has marked.
pub fn is_frozen(object: &StoredObject) -> bool {
    object.annotation(RESTORING_ANNOTATION).is_some_and(|mark| mark.starts_with(PREFIX))
}

/// Marks the rescued objects, what they need, and the bindings of the rescued instances.
pub async fn freeze(api: &RetryingClient, archive: &Archive) -> anyhow::Result<()> {
    let items: HashMap<_, _> = archive.items.iter().map(|item| (&item.key, item)).collect();
    let is_rescued = |key: &Key| items.get(key).is_some_and(|item| item.is_rescued);
    let is_touched = |key: &Key, object: &StoredObject| {
        let is_concerned = match items.get(key) {
            Some(item) => !item.is_rescued || object.uid().as_ref() == Some(&item.uid),
            None => {
                key.kind == Kind::BINDING && selection::needs(key, object).iter().any(is_rescued)
            }
        };
        is_concerned && (is_frozen(object) || !object.is_being_restored())
    };
    set(api, is_touched, Some(&mark(archive))).await
}

/// Takes this backup's marks off again, but not off what needs an object that is still `missing`.
pub async fn thaw(
    api: &RetryingClient,
    archive: &Archive,
    missing: &HashSet<&Key>,
) -> anyhow::Result<()> {
    let mark = mark(archive);
    let is_done = |key: &Key, object: &StoredObject| {
        object.annotation(RESTORING_ANNOTATION) == Some(&mark)
            && !selection::needs(key, object).iter().any(|key| missing.contains(key))
    };
    set(api, is_done, None).await
}

async fn set(
    api: &RetryingClient,
    is_meant: impl Fn(&Key, &StoredObject) -> bool,
    mark: Option<&str>,
) -> anyhow::Result<()> {
    let mut meant = Vec::new();
    for kind in Kind::ALL {
        object::for_each(api, kind, |object, _| {
            let key = Key::of(kind, &object);
            meant.extend(is_meant(&key, &object).then_some(key));
        })
        .await?;
    }
    let meant: Vec<_> = meant.iter().collect();
    let patch = json!({"metadata": {"annotations": {RESTORING_ANNOTATION: mark}}});
    let write = async |key: &Key| {
        optional(api.send(Collection::of(key).merge_patch(&key.name, &patch)).await)
    };
    for (key, written) in
        progress::each(&progress::bar("Marking", Some(meant.len())), &meant, write).await
    {
        written.with_context(|| {
            format!("cannot write the annotation {RESTORING_ANNOTATION} of {key}")
        })?;
    }
    Ok(())
}
