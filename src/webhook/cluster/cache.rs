//! Keeping one kind's cache filled.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use http::StatusCode;
use tracing::{debug, info, warn};

use super::Cluster;
use crate::{
    admission::index::{Coverage, Index},
    api::Kind,
    k8s::{Error, Event},
};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

impl Cluster {
    pub(super) async fn keep_cached(self: Arc<Self>, kind: Kind) {
        let (resource, metrics) = (kind.plural(), self.metrics.cache(kind));
        let (mut pause, mut reported) = (FIRST_PAUSE, String::new());
        loop {
            let started = Instant::now();
            // Reviews use the old records until the new ones are complete.
            let mut listed = Index::default();
            let error =
                match self.client.list(&kind.url(""), |object| listed.insert(kind, object)).await {
                    Ok(version) => {
                        let objects = listed.count(kind);
                        self.replace(kind, listed, Coverage::Cached);
                        if std::mem::take(&mut reported).is_empty() {
                            debug!(resource, objects, "filled the cache");
                        } else {
                            info!(resource, objects, "the cache has recovered");
                        }
                        metrics.current.set(1);
                        self.follow(kind, version).await
                    }
                    Err(error) => error,
                };
            metrics.current.set(0);
            self.instances_failed.fetch_or(kind == Kind::INSTANCE, Relaxed);
            if error.is(StatusCode::NOT_FOUND) {
                self.replace(kind, Index::default(), Coverage::None);
            }
            // Kubernetes forgets old versions as a matter of course.
            if !error.is(StatusCode::GONE) {
                metrics.errors.inc();
                if reported != error.to_string() {
                    reported = error.to_string();
                    warn!(resource, error = reported, "cannot keep the cache current; retrying");
                }
            }
            pause = if started.elapsed() > LONGEST_PAUSE * 4 {
                FIRST_PAUSE
            } else {
                LONGEST_PAUSE.min(pause * 2)
            };
            tokio::time::sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
        }
    }

    async fn follow(&self, kind: Kind, version: String) -> Error {
        let objects = self.metrics.cache(kind).objects;
        let apply = |event: Event<'_>| {
            let mut catalog = self.catalog.write();
            match event {
                Event::Applied(object) => catalog.insert(kind, object),
                Event::Deleted { namespace, name } => catalog.remove(kind, namespace, name),
            }
            objects.set(catalog.count(kind) as i64);
        };
        self.client.watch(&kind.url(""), version, apply).await
    }

    /// The old records are dropped after the lock is released.
    fn replace(&self, kind: Kind, mut records: Index, coverage: Coverage) {
        self.metrics.cache(kind).objects.set(records.count(kind) as i64);
        let mut catalog = self.catalog.write();
        catalog.swap(kind, &mut records);
        catalog.set_coverage(kind, coverage);
    }
}
