//! The writes that bring one object back. Each can be repeated.

use anyhow::{Context, ensure};
use http::StatusCode;
use serde::{Serialize, de::IgnoredAny};
use serde_json::json;

use super::{UNFINISHED, Uids, translate};
use crate::{
    api::wire::OrEmpty,
    k8s::{RetryingClient, Write},
    tools::migration::{
        archive::Entry,
        object::{Fields, Object},
    },
};

pub struct Steps<'s> {
    pub api: &'s RetryingClient,
}

impl Steps<'_> {
    /// Creates the object with its refs and its status, and returns its new UID.
    pub async fn create(&self, entry: &Entry) -> anyhow::Result<String> {
        #[derive(Serialize)]
        struct Patch {
            spec: Fields,
        }
        let (kind, saved) = (entry.id.kind, entry.load()?);
        let manifest = translate::manifest(kind, &saved);
        let mut live = match self
            .api
            .write(
                Write::Create,
                &kind.url(&entry.id.namespace),
                &translate::typed(kind, &manifest),
            )
            .await
        {
            Ok(created) => created,
            // Admission comes before the check for a name that is taken, so a rerun can get any refusal.
            Err(error) => self.find(entry).await?.ok_or(error)?,
        };
        let spec = translate::refs(kind, &saved);
        if !spec.is_empty() {
            live = self
                .api
                .write(Write::MergePatch, &entry.id.url(), &Patch { spec })
                .await
                .context("its refs")?;
        }
        let uid = live.metadata.uid.clone();
        // A deletion raises the generation, so such a status has to wait for it.
        if !entry.deleting {
            self.write_status(entry, &saved, live).await?;
        }
        Ok(uid)
    }

    /// Deletes an object that was being deleted. Its finalizer keeps it for the controller.
    pub async fn delete(&self, entry: &Entry) -> anyhow::Result<()> {
        let (saved, live) = (entry.load()?, self.unfinished(entry).await?);
        // Unless it names a policy, a deletion keeps the garbage collector's finalizers as they are.
        self.api
            .write::<IgnoredAny>(
                Write::Delete,
                &entry.id.url(),
                &json!({"preconditions": {"uid": live.metadata.uid}}),
            )
            .await?;
        let written =
            async { self.write_status(entry, &saved, self.unfinished(entry).await?).await };
        self.unless_finally_deleted(entry, &saved, written.await).await
    }

    /// Verifies the object, then gives it its owners and takes our marks off it.
    pub async fn finish(&self, entry: &Entry, uids: &Uids) -> anyhow::Result<()> {
        let saved = entry.load()?;
        self.unless_finally_deleted(
            entry,
            &saved,
            self.verify_and_unmark(entry, &saved, uids).await,
        )
        .await
    }

    /// A deletion that waited only for someone else's finalizer may end at any moment.
    async fn unless_finally_deleted(
        &self,
        entry: &Entry,
        saved: &Object,
        result: anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let may_go = result.is_err() && entry.deleting && !saved.has_finalizer();
        if may_go && self.find(entry).await?.is_none() { Ok(()) } else { result }
    }

    async fn verify_and_unmark(
        &self,
        entry: &Entry,
        saved: &Object,
        uids: &Uids,
    ) -> anyhow::Result<()> {
        let live = self.unfinished(entry).await?;
        let differences = translate::differences(entry.id.kind, saved, &live);
        ensure!(differences.is_empty(), "it differs from the backup in {}", differences.join(", "));
        if live.has_finalizer() && !saved.has_finalizer() {
            entry.id.release(self.api).await?;
        }
        let mut owners = entry.owners.clone();
        owners.retain_mut(|owner| {
            uids.get(&owner.uid).cloned().flatten().map(|uid| owner.uid = uid).is_some()
        });
        let patch = json!({"metadata": {"uid": live.metadata.uid, "annotations": {UNFINISHED: null}, "ownerReferences": owners}});
        let done: Object = self.api.write(Write::MergePatch, &entry.id.url(), &patch).await?;
        ensure!(
            done.metadata.generation == live.metadata.generation,
            "another webhook has changed its spec"
        );
        Ok(())
    }

    async fn write_status(
        &self,
        entry: &Entry,
        saved: &Object,
        mut live: Object,
    ) -> anyhow::Result<()> {
        let (kind, url) = (entry.id.kind, entry.id.url() + "/status");
        if !entry.has_status {
            return Ok(());
        }
        loop {
            live.status = OrEmpty(translate::status(kind, saved, live.metadata.generation));
            match self
                .api
                .write::<IgnoredAny>(Write::Replace, &url, &translate::typed(kind, &live))
                .await
            {
                Err(error) if error.is(StatusCode::CONFLICT) => {
                    live = self.unfinished(entry).await?
                }
                written => return written.map(drop).context("its status"),
            }
        }
    }

    async fn unfinished(&self, entry: &Entry) -> anyhow::Result<Object> {
        self.find(entry).await?.context("it has been deleted meanwhile")
    }

    /// The live object, which must be one that we created and have not finished.
    async fn find(&self, entry: &Entry) -> anyhow::Result<Option<Object>> {
        let live: Option<Object> = self.api.get(&entry.id.url()).await?;
        let ours = |live: &Object| live.metadata.annotations.get(UNFINISHED) == Some(&entry.uid);
        ensure!(live.as_ref().is_none_or(ours), "someone else has created it meanwhile");
        Ok(live)
    }
}
