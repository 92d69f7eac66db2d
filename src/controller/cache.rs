//! Keeping the index current, and waking the objects that a change concerns.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use super::{Controller, recent::Recent};
use crate::{
    api::{Concept, Key, Kind, Scope, StoredObject},
    k8s::{self, Collection, Crds, Error, Event},
    proof::Creation,
    reconcile::cache::{Index, Record, Suspicion},
};

/// The longest wait for the cache to show our own writes.
const CATCHING_UP: Duration = Duration::from_secs(10);

pub struct Cache {
    index: Mutex<Index>,
    pub recent: Mutex<Recent>,
    /// The newest resource version of each watched kind, once it has been listed.
    versions: BTreeMap<Kind, watch::Sender<Option<u64>>>,
    /// Counts the changes to brokers, classes and plans.
    catalog_changes: AtomicU64,
    /// A resource version from just after we became the leader. No other leader can have called a
    /// broker for an object that was created after it.
    leading_from: OnceLock<u64>,
}

impl Cache {
    pub fn new(broker_scopes: &[Scope]) -> Self {
        let is_watched =
            |kind: &Kind| kind.is_instance_or_binding() || broker_scopes.contains(&kind.scope);
        let watched = Kind::ALL.into_iter().filter(is_watched);
        Self {
            index: Mutex::default(),
            recent: Mutex::default(),
            versions: watched.map(|kind| (kind, watch::Sender::new(None))).collect(),
            catalog_changes: AtomicU64::new(0),
            leading_from: OnceLock::new(),
        }
    }

    /// The records as they are now.
    pub fn index(&self) -> Index {
        self.index.lock().clone()
    }

    /// The resource version of the latest change to a kind that the cache has.
    pub fn version(&self, kind: Kind) -> u64 {
        self.versions.get(&kind).and_then(|version| *version.borrow()).unwrap_or_default()
    }

    pub fn catalog_changes(&self) -> u64 {
        self.catalog_changes.load(Relaxed)
    }

    pub fn forget_creation(&self, key: &Key) {
        self.index.lock().forget_creation(key);
    }

    /// Returns whether it is news.
    pub fn suspect(&self, broker: &Key, suspicion: Suspicion) -> bool {
        self.index.lock().suspect(broker, suspicion)
    }

    pub fn forget_suspicion(&self, broker: &Key) {
        self.index.lock().forget_suspicion(broker);
    }

    /// The kinds that have not been listed yet.
    pub fn unfilled(&self) -> Vec<&'static str> {
        let unfilled = self.versions.iter().filter(|(_, version)| version.borrow().is_none());
        unfilled.map(|(kind, _)| kind.plural()).collect()
    }

    /// Waits for a while until the cache has seen a write, so that no decision undoes or repeats it.
    pub async fn catch_up(&self, kind: Kind, version: u64) {
        drop(timeout(CATCHING_UP, self.reach(kind, version)).await);
    }

    async fn reach(&self, kind: Kind, version: u64) {
        if let Some(seen) = self.versions.get(&kind) {
            drop(seen.subscribe().wait_for(|seen| *seen >= Some(version)).await);
        }
    }

    fn note_version(&self, kind: Kind, version: u64) {
        if let Some(seen) = self.versions.get(&kind) {
            seen.send_replace(Some(version));
        }
    }
}

/// The resource versions of custom resources are etcd's revisions, and so are ordered.
pub fn version_of(object: &StoredObject) -> u64 {
    object.resource_version().and_then(|version| version.parse().ok()).unwrap_or_default()
}

impl Controller {
    /// Waits for the CRDs, starts the watches, and waits until each has listed its kind.
    pub(super) async fn fill_cache(self: &Arc<Self>, watches: &mut JoinSet<()>) {
        let mut reported = String::new();
        loop {
            let waiting_for = match Crds::read(&self.client).await {
                Ok(crds) if crds.missing.is_empty() => break,
                Ok(crds) => Vec::from_iter(crds.missing).join(", "),
                Err(error) => error.to_string(),
            };
            if waiting_for != reported {
                info!(cause = waiting_for, "waiting for the CRDs");
                reported = waiting_for;
            }
            sleep(Duration::from_secs(1)).await;
        }
        for &kind in self.cache.versions.keys() {
            let controller = self.clone();
            watches.spawn(async move {
                let mut cache = KindCache { controller: &controller, kind };
                controller.client.keep_current(&Collection::catalog(kind, ""), &mut cache).await
            });
        }
        for &kind in self.cache.versions.keys() {
            self.cache.reach(kind, 0).await;
        }
    }

    /// From now on, the creations that the watches show count as proof.
    pub(super) async fn begin_to_witness(&self) {
        let instances = Collection::catalog(Kind::INSTANCE, "");
        let version = loop {
            match self.client.latest_version(&instances).await {
                Ok(version) => break version,
                Err(error) => warn!(%error, "cannot list instances; retrying"),
            }
            sleep(Duration::from_secs(2)).await;
        };
        self.cache.leading_from.get_or_init(|| version);
    }

    /// An object that cannot be decoded is known by its metadata, and fails by itself later.
    fn store(
        &self,
        kind: Kind,
        json: &RawValue,
        witness: impl FnOnce(&StoredObject) -> Option<Creation>,
    ) -> Option<(Key, u64)> {
        let object = StoredObject::salvage(json)?;
        let key = Key::of(kind, &object);
        let (record, version) = (Record::of(&key, &object), version_of(&object));
        let needs_work = record.instance_or_binding().is_some_and(|service| !service.is_at_rest);
        let is_news =
            self.cache.recent.lock().note_watched(&key, version, needs_work.then_some(json));
        self.apply(&key, Some(record), witness(&object));
        if is_news && !self.cache.index.lock().is_at_rest(&key) {
            self.queue.note_change(key.clone(), version);
        }
        Some((key, version))
    }

    fn apply(&self, key: &Key, record: Option<Record>, creation: Option<Creation>) {
        // A last pass drops what is remembered of an object that is gone.
        let gone = record.is_none().then(|| key.clone());
        let (is_news, affected) = {
            let mut index = self.cache.index.lock();
            let updated = (index.get(key) != record.as_ref(), index.update(key, record));
            creation.into_iter().for_each(|creation| index.note_creation(key, creation));
            updated
        };
        if is_news && !key.kind.is_instance_or_binding() {
            self.cache.catalog_changes.fetch_add(1, Relaxed);
        }
        if gone.is_some() && !self.cache.index.lock().has_instances(&key.namespace) {
            self.namespaces.forget(&key.namespace);
        }
        if is_news && key.kind.concept == Concept::Broker {
            self.brokers
                .prune(&self.cache.index())
                .iter()
                .for_each(|name| self.metrics.forget(name));
        }
        for key in affected.into_iter().chain(gone) {
            self.queue.add(key, Duration::ZERO);
        }
    }
}

/// One kind's part of the cache.
struct KindCache<'c> {
    controller: &'c Controller,
    kind: Kind,
}

impl k8s::Cache for KindCache<'_> {
    async fn fill(&mut self) -> Result<String, Error> {
        let Self { controller, kind } = *self;
        let mut gone: HashSet<_> =
            controller.cache.index().of_kind(kind).map(|(key, _)| key.clone()).collect();
        let each = |json: &RawValue| {
            if let Some((key, _)) = controller.store(kind, json, |_| None) {
                gone.remove(&key);
            }
        };
        let version = controller.client.list(Collection::catalog(kind, "").all(), each).await?;
        for key in &gone {
            controller.cache.recent.lock().remove(key);
            controller.apply(key, None, None);
        }
        controller.cache.note_version(kind, version.parse().unwrap_or_default());
        Ok(version)
    }

    fn apply(&mut self, event: Event<'_>) {
        let Self { controller, kind } = *self;
        let (json, is_added) = match event {
            Event::Added(json) => (json, true),
            Event::Modified(json) => (json, false),
            Event::Deleted { namespace, name, last } => {
                let key = Key::new(kind, namespace, name);
                controller.cache.recent.lock().note_watched(&key, event.version(), None);
                controller.apply(&key, None, None);
                return controller.report_if_abandoned(&key, last);
            }
        };
        let witness = |object: &StoredObject| {
            let is_new = is_added && version_of(object) > *controller.cache.leading_from.get()?;
            is_new.then(|| Creation::of(object))?
        };
        if let Some((_, version)) = controller.store(kind, json, witness) {
            controller.cache.note_version(kind, version);
        }
    }

    fn note_failure(&mut self, _: &Error) {
        self.controller.cache.index.lock().forget_creations(self.kind);
        self.controller.cache.recent.lock().forget(self.kind);
        if self.kind == Kind::INSTANCE {
            self.controller.namespaces.forget_all();
        }
    }
}
