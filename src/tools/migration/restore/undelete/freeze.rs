//! Keeping the controller off what an undelete touches, while it goes on serving everything else.
//!
//! An instance is gone for a moment. Meanwhile its bindings must not fail, and its plan, class and
//! broker must not count as unused.

use std::collections::{HashMap, HashSet};

use anyhow::Context;
use kube::ResourceExt;
use serde_json::json;

use crate::{
    api::{Kind, RESTORING_ANNOTATION, StoredObject},
    k8s::{RetryingClient, optional},
    tools::{
        migration::{
            archive::Archive,
            object::{self, Id},
            restore::selection,
        },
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
    let entries: HashMap<_, _> = archive.entries.iter().map(|entry| (&entry.id, entry)).collect();
    let is_rescued = |id: &Id| entries.get(id).is_some_and(|entry| entry.is_rescued);
    let is_touched = |id: &Id, object: &StoredObject| {
        let is_concerned = match entries.get(id) {
            Some(entry) => !entry.is_rescued || object.uid().as_ref() == Some(&entry.uid),
            None => id.kind == Kind::BINDING && selection::needs(id, object).iter().any(is_rescued),
        };
        is_concerned && (is_frozen(object) || !object.is_being_restored())
    };
    set(api, is_touched, Some(&mark(archive))).await
}

/// Takes this backup's marks off again, but not off what needs an object that is still `missing`.
pub async fn thaw(
    api: &RetryingClient,
    archive: &Archive,
    missing: &HashSet<&Id>,
) -> anyhow::Result<()> {
    let mark = mark(archive);
    let is_done = |id: &Id, object: &StoredObject| {
        object.annotation(RESTORING_ANNOTATION) == Some(&mark)
            && !selection::needs(id, object).iter().any(|id| missing.contains(id))
    };
    set(api, is_done, None).await
}

async fn set(
    api: &RetryingClient,
    is_meant: impl Fn(&Id, &StoredObject) -> bool,
    mark: Option<&str>,
) -> anyhow::Result<()> {
    let mut meant = Vec::new();
    for kind in Kind::ALL {
        object::for_each(api, kind, |object, _| {
            let id = Id::of(kind, &object);
            meant.extend(is_meant(&id, &object).then_some(id));
        })
        .await?;
    }
    let meant: Vec<_> = meant.iter().collect();
    let patch = json!({"metadata": {"annotations": {RESTORING_ANNOTATION: mark}}});
    let write =
        async |id: &Id| optional(api.send(id.collection().merge_patch(&id.name, &patch)).await);
    for (id, written) in
        progress::each(&progress::bar("Marking", Some(meant.len())), &meant, write).await
    {
        written.with_context(|| {
            format!("cannot write the annotation {RESTORING_ANNOTATION} of {id}")
        })?;
    }
    Ok(())
}
