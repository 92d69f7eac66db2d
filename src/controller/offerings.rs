//! Writing the changes to a broker's classes and plans.

use std::collections::HashSet;

use anyhow::anyhow;
use futures::{FutureExt, StreamExt, stream};
use http::StatusCode;

use super::{Controller, cache::version_of};
use crate::{
    api::{Concept, Key, StoredObject, field_manager},
    k8s::{Collection, retry},
    reconcile::{
        Action, Change, ClassOfPlan, Entry,
        cache::{Broker, Offering},
        objects,
    },
    syntax::Quoted,
};

/// How many of one broker's offerings are written at once.
const CONCURRENCY: usize = 4;

impl Controller {
    /// Makes the changes, and returns a message for each that could not be made.
    pub(super) async fn change_offerings(
        &self,
        key: &Key,
        broker: &StoredObject,
        changes: &[Change],
    ) -> Vec<String> {
        let broker = &Broker::of(key, broker);
        let mut problems = Vec::new();
        let mut failed_classes = HashSet::new();
        for of_kind in changes.chunk_by(|a, b| a.key.kind == b.key.kind) {
            let is_due = |change: &&Change| {
                change.class.as_deref().is_none_or(|class| !failed_classes.contains(class))
            };
            let due: Vec<_> = of_kind.iter().filter(is_due).collect();
            let mut newest = 0;
            let write = |index: usize| {
                let change: &Change = due[index];
                retry::on_conflict(|| self.change_offering(broker, change))
                    .map(|done| (&change.key, done))
            };
            let mut results = stream::iter(0..due.len()).map(write).buffered(CONCURRENCY);
            while let Some((key, result)) = results.next().await {
                match result {
                    Ok(version) => newest = newest.max(version),
                    Err(error) => {
                        problems.push(format!("{} {}: {error}", key.kind, Quoted(&key.name)));
                        failed_classes
                            .extend((key.kind.concept == Concept::Class).then_some(&*key.name));
                    }
                }
            }
            self.cache.catch_up(of_kind[0].key.kind, newest).await;
        }
        problems
    }

    /// Returns the resource version of the write, or 0 if there is none to wait for.
    async fn change_offering(&self, broker: &Broker, change: &Change) -> anyhow::Result<u64> {
        let key = &change.key;
        let collection = Collection::of(key);
        let create = |entry, class: &Option<ClassOfPlan>| {
            collection.create(&objects::created(key, entry, class.as_ref(), broker))
        };
        if let Action::Write { entry, class, exists: false } = &change.action {
            match self.client.call(&create(entry, class)).await {
                Err(error) if error.is(StatusCode::CONFLICT) => {}
                created => return Ok(version_of(&created?)),
            }
        }
        let stored = self.read_object(key).await?;
        // The cache may not know yet that a restore has begun with it.
        if stored.as_ref().is_some_and(StoredObject::is_being_restored) {
            return Ok(0);
        }
        let is_own = |stored: &StoredObject| Offering::of(key, stored).broker == broker.key;
        let written = match (&change.action, stored) {
            (Action::Write { entry, class, .. }, None) => {
                self.client.call(&create(entry, class)).await?
            }
            (Action::Write { entry, class, .. }, Some(stored)) => {
                self.update_offering(key, stored, entry, class.as_ref(), broker).await?
            }
            (Action::MarkRemoved, Some(stored)) if is_own(&stored) => {
                self.mark(key, stored, true).await?
            }
            (Action::Delete, Some(stored)) if is_own(&stored) => {
                self.client.delete(&collection.delete_unchanged(&stored.metadata)).await?;
                return Ok(0);
            }
            _ => return Ok(0),
        };
        Ok(version_of(&written))
    }

    async fn update_offering(
        &self,
        key: &Key,
        mut stored: StoredObject,
        entry: &Entry,
        class: Option<&ClassOfPlan>,
        broker: &Broker,
    ) -> anyhow::Result<StoredObject> {
        if let Some(updated) = objects::updated(key, &stored, entry, class, broker)
            .map_err(|why| anyhow!("it {why}"))?
        {
            let call =
                Collection::of(key).managed_by(field_manager::RELIST).replace(&key.name, &updated);
            stored = self.client.call(&call).await?;
        }
        self.mark(key, stored, false).await
    }

    async fn mark(
        &self,
        key: &Key,
        mut stored: StoredObject,
        is_removed: bool,
    ) -> anyhow::Result<StoredObject> {
        if Offering::of(key, &stored).is_removed == is_removed {
            return Ok(stored);
        }
        stored.status.set("removedFromBrokerCatalog", &is_removed);
        let call = Collection::of(key).replace_status(&key.name, &stored);
        Ok(self.client.call(&call).await?)
    }
}
