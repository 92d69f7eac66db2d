//! Keeping one kind's cache current, and withdrawing it when that fails.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use http::StatusCode;
use serde_json::value::RawValue;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, info, warn};

use super::Cluster;
use crate::{
    admission::index::{Coverage, Index},
    api::{AnyKind, Key, Kind, StoredObject, policy},
    k8s::{self, Collection, Crds, Error, Event},
};

/// How long a cache is still trusted once its watch cannot be resumed. After that, rules read from the
/// API server, and deny what only the cache could have told them.
const TRUSTED_WITHOUT_WATCH: Duration = Duration::from_secs(12);

/// What readiness needs to know about one kind's cache.
#[derive(Default)]
pub struct CacheState {
    was_filled: bool,
    is_trusted: bool,
    /// Why the latest list or watch failed, unless a list has succeeded since.
    error: Option<Error>,
}

impl CacheState {
    pub fn reason_not_ready(&self, kind: Kind, crds: Option<&Crds>) -> Option<String> {
        // A list of instances may be waiting for our conversion webhook, and so for us to be ready.
        let may_wait_for_us =
            kind == Kind::INSTANCE && crds.is_some_and(|crds| crds.has_conversion);
        let state = if self.was_filled { "out of date" } else { "not filled" };
        let reason = format!("the cache of {} is {state}", kind.plural());
        match &self.error {
            _ if self.is_trusted => None,
            Some(error) if !error.is_transient() => Some(format!("{reason}: {}", error.summary())),
            // An API server that is away or busy must not take every replica out of service.
            _ if self.was_filled => None,
            Some(_) if may_wait_for_us => None,
            _ => Some(reason),
        }
    }
}

/// One kind's records, which are published with each change.
struct KindCache {
    cluster: Arc<Cluster>,
    kind: AnyKind,
    records: Index,
    /// Withdraws the records, unless it is dropped first.
    expiry: Option<AbortOnDropHandle<()>>,
}

impl k8s::Cache for KindCache {
    async fn fill(&mut self) -> Result<String, Error> {
        let (cluster, kind) = (self.cluster.clone(), self.kind);
        if kind == AnyKind::Policy {
            Crds::wait_for(&cluster.client, policy::CRD_NAME, || self.trust(Index::default()))
                .await?;
        }
        // Reviews use the old records until the new ones are complete.
        let mut records = Index::default();
        let all = Collection::any(kind, "").all();
        let version = cluster.client.list(all, |object| records.insert(kind, object)).await?;
        self.trust(records);
        self.note_version(|| version.parse().unwrap_or_default());
        Ok(version)
    }

    fn apply(&mut self, event: Event<'_>) {
        match event {
            Event::Added(object) | Event::Modified(object) => {
                self.records.insert(self.kind, object)
            }
            Event::Deleted { namespace, name, last } => {
                self.records.remove(self.kind, namespace, name);
                self.log_if_abandoned(last);
            }
        }
        self.cluster.publish(self.kind, &self.records);
        self.note_version(|| event.version());
    }

    fn note_failure(&mut self, error: &Error) {
        self.note_version(|| 0);
        let (cluster, kind) = (self.cluster.clone(), self.kind);
        cluster.metrics.cache(kind).current.set(0);
        if !error.is(StatusCode::GONE) {
            cluster.metrics.cache(kind).errors.inc();
            cluster.caches.lock().entry(kind).or_default().error = Some(error.clone());
        }
        if error.is(StatusCode::NOT_FOUND) {
            cluster.withdraw(kind);
        }
        let expire = sleep(TRUSTED_WITHOUT_WATCH).map(move |()| cluster.withdraw(kind));
        self.expiry.get_or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(expire)));
    }
}

impl KindCache {
    fn note_version(&self, version: impl FnOnce() -> u64) {
        if self.kind == Kind::INSTANCE.into() {
            self.cluster.instances_version.send_replace(version());
        }
    }

    /// The controller counts these. They are logged here too, since it may be away, or be the Go one.
    fn log_if_abandoned(&self, last: &RawValue) {
        if let AnyKind::Catalog(kind) = self.kind
            && kind.is_instance_or_binding()
            && let Some(object) =
                StoredObject::salvage(last).filter(StoredObject::leaves_service_behind)
        {
            for id in object.external_ids() {
                if self.records.with_external_id(kind, &id).next().is_none() {
                    warn!(object = %Key::of(kind, &object), id, "abandoned at its broker");
                }
            }
        }
    }

    /// Publishes the records as the whole of their kind.
    fn trust(&mut self, records: Index) {
        (self.records, self.expiry) = (records, None);
        let Self { cluster, kind, records, .. } = self;
        records.set_coverage(*kind, Coverage::Cached);
        cluster.publish(*kind, records);
        cluster.metrics.cache(*kind).current.set(1);
        let filled = CacheState { was_filled: true, is_trusted: true, error: None };
        let objects = records.count(*kind);
        if cluster.caches.lock().insert(*kind, filled).is_some_and(|before| before.error.is_some())
        {
            info!(resource = kind.plural(), objects, "the cache has recovered");
        } else if objects > 0 {
            debug!(resource = kind.plural(), objects, "filled the cache");
        }
    }
}

impl Cluster {
    pub(super) async fn keep_cached(self: Arc<Self>, kind: AnyKind) {
        let mut cache =
            KindCache { cluster: self.clone(), kind, records: Index::default(), expiry: None };
        self.client.keep_current(&Collection::any(kind, ""), &mut cache).await;
    }

    fn publish(&self, kind: AnyKind, records: &Index) {
        self.index.rcu(|index| index.with_kind_from(kind, records));
        self.metrics.cache(kind).objects.set(records.count(kind) as i64);
        if kind == AnyKind::Policy && records.count(kind) > 0 {
            self.has_policies.cancel();
        }
    }

    fn withdraw(&self, kind: AnyKind) {
        self.publish(kind, &Index::default());
        if std::mem::take(&mut self.caches.lock().entry(kind).or_default().is_trusted) {
            warn!(resource = kind.plural(), "the cache is out of date, and is no longer used");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_error_that_may_pass_excuses_a_cache() {
        let is_ready = |state: CacheState, has_conversion| {
            let crds = Crds { missing: Default::default(), has_conversion };
            state.reason_not_ready(Kind::INSTANCE, Some(&crds)).is_none()
        };
        for (was_filled, code, has_conversion, wanted) in [
            (false, 500, false, false),
            (false, 500, true, true),
            (false, 403, true, false),
            (true, 500, false, true),
            (true, 403, false, false),
        ] {
            let error = Some(Error::status(StatusCode::from_u16(code).unwrap()));
            let state = CacheState { was_filled, is_trusted: false, error };
            assert_eq!(
                is_ready(state, has_conversion),
                wanted,
                "{was_filled} {code} {has_conversion}"
            );
        }
    }
}
