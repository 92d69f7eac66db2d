//! The server's view of the cluster: caches, live lookups and the state of the CRDs.

mod cache;
mod crds;
mod lookups;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::Semaphore;

pub use self::crds::Crds;
use crate::{
    admission::{
        index::{Coverage, Index},
        json_schema::Cache,
    },
    api::{Kind, Scope},
    k8s::Client,
    webhook::metrics::Metrics,
};

/// The most lookups under way at once. Each takes a connection to the API server.
const MAX_LOOKUPS: usize = 32;

/// What the server knows about the cluster, and its way to learn more.
pub struct Cluster {
    client: Client,
    metrics: Arc<Metrics>,
    watched: Vec<Kind>,
    catalog: RwLock<Index>,
    /// What is wrong with the CRDs, as of the last answer. `None` before the first.
    crd_problems: Mutex<Option<Vec<String>>>,
    /// Whether the instances' CRD has a conversion webhook, and whether a list of them has failed.
    /// With both, the list may be waiting for us to be ready, so readiness cannot wait for the list.
    converts: AtomicBool,
    instances_failed: AtomicBool,
    lookups: Semaphore,
    schemas: Arc<Cache>,
    /// Schemas compile one at a time, away from the threads that answer reviews.
    compiler: Arc<Semaphore>,
}

impl Cluster {
    /// Starts the watches. Without `namespaced_brokers` the account may have no access to
    /// namespaced classes and plans, so those are not cached.
    pub fn start(client: Client, metrics: Arc<Metrics>, namespaced_brokers: bool) -> Arc<Self> {
        let wanted = |kind: &Kind| {
            namespaced_brokers || kind.scope == Scope::Cluster || kind.has_finalizer()
        };
        let cluster = Arc::new(Self {
            client,
            metrics,
            watched: Index::kinds().filter(wanted).collect(),
            catalog: RwLock::default(),
            crd_problems: Mutex::default(),
            converts: false.into(),
            instances_failed: false.into(),
            lookups: Semaphore::new(MAX_LOOKUPS),
            schemas: Arc::default(),
            compiler: Semaphore::new(1).into(),
        });
        for &kind in &cluster.watched {
            tokio::spawn(cluster.clone().keep_cached(kind));
        }
        tokio::spawn(cluster.clone().keep_checking_crds());
        cluster
    }

    /// The cached objects. Watches wait while this is held.
    pub fn catalog(&self) -> RwLockReadGuard<'_, Index> {
        self.catalog.read()
    }

    /// The schemas that have been compiled.
    pub fn schemas(&self) -> &Cache {
        &self.schemas
    }

    /// What stands between the server and being ready.
    pub fn problems(&self) -> Vec<String> {
        let unchecked =
            || vec![format!("the CRDs have not been listed from {} yet", self.client.host())];
        let mut problems = self.crd_problems.lock().clone().unwrap_or_else(unchecked);
        let catalog = self.catalog();
        let excused = (self.converts.load(Relaxed) && self.instances_failed.load(Relaxed))
            .then_some(Kind::INSTANCE);
        let unfilled = self
            .watched
            .iter()
            .filter(|&&kind| catalog.coverage(kind) == Coverage::None && Some(kind) != excused);
        problems
            .extend(unfilled.map(|kind| format!("the cache of {} is not filled", kind.plural())));
        problems
    }
}
