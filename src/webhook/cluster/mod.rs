//! The server's view of the cluster: caches, live lookups and the state of the CRDs.

mod cache;
mod crds;
mod lookups;

use std::{collections::BTreeMap, sync::Arc};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

pub use self::lookups::Requester;
use self::{cache::CacheState, lookups::Queues};
use super::metrics::Metrics;
use crate::{
    admission::{index::Index, json_schema::Cache},
    api::{AnyKind, Scope},
    k8s::{Client, Crds},
};

/// What the server knows about the cluster, and its way to learn more.
pub struct Cluster {
    client: Client,
    metrics: Arc<Metrics>,
    /// Each change publishes a new index, so neither reviews nor watches wait for a lock.
    index: ArcSwap<Index>,
    caches: Mutex<BTreeMap<AnyKind, CacheState>>,
    /// The resource version that the cached instances have reached. 0 while they are not watched.
    instances_version: watch::Sender<u64>,
    /// The CRDs' state in the API server's last answer. `None` before the first.
    crds: Mutex<Option<Crds>>,
    queues: Queues,
    /// A hash of the last user who was allowed to restore, and until when that holds.
    last_restorer: Mutex<Option<(u64, Instant)>>,
    schemas: Arc<Cache>,
    /// Set by the first policy. Until then namespaces are not watched, which needs no access to them.
    has_policies: CancellationToken,
}

impl Cluster {
    /// Starts the watches. Classes and plans are cached only for these scopes, since the account
    /// may have no access to the others.
    pub fn start(client: Client, metrics: Arc<Metrics>, broker_scopes: &[Scope]) -> Arc<Self> {
        let watched = || {
            Index::kinds().filter(|kind| match kind {
                AnyKind::Catalog(kind) => {
                    kind.has_finalizer() || broker_scopes.contains(&kind.scope)
                }
                AnyKind::Policy => true,
                AnyKind::Namespace => false,
            })
        };
        let cluster = Arc::new(Self {
            client,
            metrics,
            index: ArcSwap::default(),
            caches: Mutex::new(watched().map(|kind| (kind, CacheState::default())).collect()),
            instances_version: watch::Sender::default(),
            crds: Mutex::default(),
            queues: Queues::default(),
            last_restorer: Mutex::default(),
            schemas: Arc::default(),
            has_policies: CancellationToken::new(),
        });
        for kind in watched() {
            tokio::spawn(cluster.clone().keep_cached(kind));
        }
        let for_namespaces = cluster.clone();
        tokio::spawn(async move {
            for_namespaces.has_policies.cancelled().await;
            for_namespaces.keep_cached(AnyKind::Namespace).await;
        });
        tokio::spawn(cluster.clone().keep_checking_crds());
        cluster
    }

    /// The cached objects as they are now.
    pub fn index(&self) -> Arc<Index> {
        self.index.load_full()
    }

    /// The schemas that have been compiled.
    pub fn schemas(&self) -> &Cache {
        &self.schemas
    }

    /// Why the server is not ready, if it is not.
    pub fn reasons_not_ready(&self) -> Vec<String> {
        let crds = self.crds.lock().clone();
        let mut reasons = match &crds {
            None => vec![format!("the CRDs have not been listed from {} yet", self.client.host())],
            Some(crds) => {
                crds.missing.iter().map(|name| format!("CRD {name} is not Established")).collect()
            }
        };
        for (&kind, cache) in &*self.caches.lock() {
            // Without the other caches, reviews read from the API server.
            if let AnyKind::Catalog(kind) = kind {
                reasons.extend(cache.reason_not_ready(kind, crds.as_ref()));
            }
        }
        reasons
    }
}
