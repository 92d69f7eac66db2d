//! The writes that bring one object back. Each can be repeated.

use std::{cell::RefCell, collections::HashMap};

use anyhow::{Context, ensure};
use http::StatusCode;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};

use super::{plan::Uids, translate, undelete::overtaken};
use crate::{
    api::{
        FINALIZER, Fields, PAUSED_ANNOTATION, PROTECTION_LABEL, RESTORE_ANNOTATION,
        RESTORING_ANNOTATION, StoredObject,
    },
    k8s::{self, Collection, RetryingClient, retry},
    tools::migration::{archive::Item, object},
};

pub struct Steps<'s> {
    api: &'s RetryingClient,
    /// The objects that were as the backup has them after our last write, by their UID in the backup.
    verified: RefCell<HashMap<String, Verified>>,
}

/// An unfinished object that does not differ from the backup.
struct Verified {
    uid: Option<String>,
    /// If set, the last write holds only for this resource version.
    version: Option<String>,
    generation: Option<i64>,
}

impl Verified {
    fn of(live: &StoredObject) -> Self {
        Self { uid: live.uid(), version: None, generation: live.metadata.generation }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("someone else has created it meanwhile")]
struct NameIsTaken;

fn is_too_large(error: &anyhow::Error) -> bool {
    error.downcast_ref::<k8s::Error>().is_some_and(k8s::Error::is_object_too_large)
}

fn is(error: &anyhow::Error, code: StatusCode) -> bool {
    error.downcast_ref::<k8s::Error>().is_some_and(|error| error.is(code))
}

/// What has come of a create.
pub enum Created {
    /// The object is there with this UID, and has yet to be finished.
    ByUs(String),
    /// Somebody else has created it, with this UID, for the same service.
    ByAnother(String),
    /// Nothing is left of it.
    TooLarge,
}

impl<'s> Steps<'s> {
    pub fn new(api: &'s RetryingClient) -> Self {
        Self { api, verified: RefCell::default() }
    }

    /// Creates the object, if it fits.
    pub async fn create_if_it_fits(&self, item: &Item) -> anyhow::Result<Created> {
        let mut tries = 0;
        loop {
            let error = match self.create(item).await {
                Ok(uid) => return Ok(Created::ByUs(uid)),
                Err(error) if is_too_large(&error) => {
                    if let Some(live) = self.find(item).await? {
                        object::discard(self.api, &item.key, &live).await?;
                    }
                    return Ok(Created::TooLarge);
                }
                Err(error) => error,
            };
            tries += 1;
            if !item.replaces_deleted || !error.is::<NameIsTaken>() || tries == overtaken::MAX_TRIES
            {
                return Err(error);
            }
            if let Some(uid) = overtaken::settle(self.api, item).await? {
                return Ok(Created::ByAnother(uid));
            }
        }
    }

    /// Creates the object with its refs and its status.
    async fn create(&self, item: &Item) -> anyhow::Result<String> {
        #[derive(Serialize)]
        struct Patch {
            spec: Fields,
        }
        let saved = item.load()?;
        let collection = Collection::of(&item.key);
        let create = collection.create(&translate::manifest(item.key.kind, &saved));
        let mut live = match self.api.write(create).await {
            Ok(created) => created,
            // Admission comes before the check for a name that is taken, so a rerun can get any
            // refusal.
            Err(error) => self.find(item).await?.ok_or(error)?,
        };
        let spec = translate::refs(item.key.kind, &saved);
        if !spec.0.is_empty() {
            let call = collection.merge_patch(&item.key.name, &Patch { spec });
            live = self.api.write(call).await.context("its refs")?;
        }
        let uid = live.uid().unwrap_or_default();
        // A deletion raises the generation, so such a status has to wait for it.
        if item.deleting {
            return Ok(uid);
        }
        if saved.has_status() {
            live = self.write_status(item, &saved, Some(live)).await?;
        }
        if translate::differences(item.key.kind, &saved, &live).is_empty()
            && live.has_finalizer() == saved.has_finalizer()
        {
            let verified = Verified { version: live.resource_version(), ..Verified::of(&live) };
            self.verified.borrow_mut().insert(item.uid.clone(), verified);
        }
        Ok(uid)
    }

    /// Deletes an object that was being deleted. Its finalizer keeps it for the controller.
    pub async fn delete(&self, item: &Item) -> anyhow::Result<()> {
        let saved = item.load()?;
        let uid = self.unfinished(item).await?.uid();
        // The label is put back before the controller looks at the object.
        if saved.is_protected() {
            object::unprotect(self.api, &item.key).await?;
        }
        // Unless it names a policy, a deletion keeps the garbage collector's finalizers as they
        // are.
        self.api.send(Collection::of(&item.key).delete(&item.key.name, uid.as_deref())).await?;
        if !saved.has_status() {
            return Ok(());
        }
        let written = self.write_status(item, &saved, None).await.map(drop);
        self.unless_finally_deleted(item, &saved, written).await
    }

    /// Verifies the object, then gives it its owners and takes our marks off it. Returns the part
    /// of its metadata that had to be left out, if any.
    pub async fn finish(&self, item: &Item, uids: &Uids) -> anyhow::Result<Option<&'static str>> {
        let saved = item.load()?;
        let finished = self.verify_and_unmark(item, &saved, uids).await;
        self.unless_finally_deleted(item, &saved, finished).await
    }

    /// A deletion that waited only for someone else's finalizer may end at any moment.
    async fn unless_finally_deleted<T: Default>(
        &self,
        item: &Item,
        saved: &StoredObject,
        result: anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let may_go = result.is_err() && item.deleting && !saved.has_finalizer();
        if may_go && self.find(item).await?.is_none() { Ok(T::default()) } else { result }
    }

    async fn verify_and_unmark(
        &self,
        item: &Item,
        saved: &StoredObject,
        uids: &Uids,
    ) -> anyhow::Result<Option<&'static str>> {
        let verified = self.verified.borrow_mut().remove(&item.uid);
        if let Some(verified) = verified {
            // If it has changed or gone since, it is read again.
            match self.unmark(item, saved, uids, verified).await {
                Err(error)
                    if is(&error, StatusCode::CONFLICT) || is(&error, StatusCode::NOT_FOUND) => {}
                done => return done,
            }
        }
        let live = self.unfinished(item).await?;
        let differences = translate::differences(item.key.kind, saved, &live);
        ensure!(differences.is_empty(), "it differs from the backup in {}", differences.join(", "));
        if live.has_finalizer() && !saved.has_finalizer() {
            object::remove_finalizer(self.api, &item.key, FINALIZER).await?;
        }
        self.unmark(item, saved, uids, Verified::of(&live)).await
    }

    async fn unmark(
        &self,
        item: &Item,
        saved: &StoredObject,
        uids: &Uids,
        live: Verified,
    ) -> anyhow::Result<Option<&'static str>> {
        let mut owners = item.owners.clone();
        owners.retain_mut(|owner| {
            uids.get(&owner.uid).cloned().flatten().map(|uid| owner.uid = uid).is_some()
        });
        let unmark = async |mut metadata: Value| {
            metadata["uid"] = live.uid.clone().into();
            if let Some(version) = &live.version {
                metadata["resourceVersion"] = version.clone().into();
            }
            if saved.is_protected() {
                metadata["labels"][PROTECTION_LABEL] = "true".into();
            }
            if let Some(why) = saved.pause() {
                metadata["annotations"][PAUSED_ANNOTATION] = why.into();
            }
            metadata["annotations"][RESTORING_ANNOTATION] = Value::Null;
            // The mutator removes this too, but is not called for an object that is being deleted.
            metadata["annotations"][RESTORE_ANNOTATION] = Value::Null;
            let call = Collection::of(&item.key)
                .merge_patch(&item.key.name, &json!({"metadata": metadata}));
            let done: StoredObject = self.api.write(call).await?;
            ensure!(
                done.metadata.generation == live.generation,
                "another webhook has changed its spec"
            );
            Ok(())
        };
        let annotations = translate::late_annotations(saved);
        match unmark(json!({"ownerReferences": owners, "annotations": annotations})).await {
            // The pause can take the annotations past their own limit.
            Err(error)
                if is_too_large(&error)
                    || (annotations.is_some() && is(&error, StatusCode::UNPROCESSABLE_ENTITY)) =>
            {
                unmark(json!({})).await.map(|()| Some("annotations and owners"))
            }
            done => done.map(|()| None),
        }
    }

    /// `known` is the live object, if it has just been read.
    async fn write_status(
        &self,
        item: &Item,
        saved: &StoredObject,
        mut known: Option<StoredObject>,
    ) -> anyhow::Result<StoredObject> {
        let write = || {
            let known = known.take();
            async move {
                let mut live = match known {
                    Some(live) => live,
                    None => self.unfinished(item).await?,
                };
                live.status =
                    translate::status(saved, live.metadata.generation.unwrap_or_default());
                self.api
                    .write(Collection::of(&item.key).replace_status(&item.key.name, &live))
                    .await
                    .context("its status")
            }
        };
        retry::on_conflict(write).await
    }

    async fn unfinished(&self, item: &Item) -> anyhow::Result<StoredObject> {
        self.find(item).await?.context("it has been deleted meanwhile")
    }

    /// The live object, which must be one that we created and have not finished.
    async fn find(&self, item: &Item) -> anyhow::Result<Option<StoredObject>> {
        let live = object::get(self.api, &item.key).await?;
        let ours =
            |live: &StoredObject| live.annotations().get(RESTORING_ANNOTATION) == Some(&item.uid);
        ensure!(live.as_ref().is_none_or(ours), NameIsTaken);
        Ok(live)
    }
}
