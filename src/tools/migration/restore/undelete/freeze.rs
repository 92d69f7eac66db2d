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
    k8s::RetryingClient,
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

/// The ID of the backup whose undelete has marked the object. The object is then whole, unlike one that
/// a restore has marked.
pub fn frozen_by(object: &StoredObject) -> Option<&str> {
    object.annotation(RESTORING_ANNOTATION)?.strip_prefix(PREFIX)
}

/// Marks the objects to undelete, what they need, and their bindings.
pub async fn freeze(api: &RetryingClient, archive: &Archive) -> anyhow::Result<()> {
    let items: HashMap<_, _> = archive.items.iter().map(|item| (&item.key, item)).collect();
    let replaces_deleted = |key: &Key| items.get(key).is_some_and(|item| item.replaces_deleted);
    let is_touched = |key: &Key, object: &StoredObject| {
        let is_concerned = match items.get(key) {
            Some(item) => !item.replaces_deleted || object.uid().as_ref() == Some(&item.uid),
            None => {
                key.kind == Kind::BINDING
                    && selection::needs(key, object).iter().any(replaces_deleted)
            }
        };
        is_concerned && (frozen_by(object).is_some() || !object.is_being_restored())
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
    let metadata = json!({"annotations": {RESTORING_ANNOTATION: mark}});
    let write = async |key| object::patch_metadata(api, key, metadata.clone()).await;
    for (key, written) in progress::each("Marking", &meant, write).await {
        written.with_context(|| {
            format!("cannot write the annotation {RESTORING_ANNOTATION} of {key}")
        })?;
    }
    Ok(())
}
