//! Keeping one kind's cache current, and withdrawing it when that fails.

use std::{pin::pin, sync::Arc, time::Duration};

use backon::BackoffBuilder;
use futures::FutureExt;
use http::StatusCode;
use kube::api::WatchParams;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, info, warn};

use super::Cluster;
use crate::{
    admission::index::{Coverage, Index},
    api::{AnyKind, Kind, policy},
    k8s::{Collection, Crds, Error, Event, retry},
};

/// How long a cache is still trusted after its watch has ended. After that, rules read from the API
/// server, and deny what only the cache could have told them.
const TRUSTED_WITHOUT_WATCH: Duration = Duration::from_secs(20);
/// A watch that has lasted this long was healthy, and the pauses before a new list start afresh.
const HEALTHY_WATCH: Duration = Duration::from_secs(15);

/// How often to look whether the policies' CRD has been installed.
const ABSENT_CRD: Duration = Duration::from_secs(4);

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

impl Cluster {
    pub(super) async fn keep_cached(self: Arc<Self>, kind: AnyKind) {
        let mut pauses = retry::backoff().build();
        let mut pause = Duration::ZERO;
        loop {
            // Reviews use the old records until the new ones are complete.
            let mut refill = pin!(sleep(pause).then(|()| self.list_until_it_succeeds(kind)));
            let (records, version) = match timeout(TRUSTED_WITHOUT_WATCH, &mut refill).await {
                Ok(listed) => listed,
                Err(_) => {
                    self.withdraw(kind);
                    refill.await
                }
            };
            let Some(version) = version else {
                self.trust(kind, records);
                pause = ABSENT_CRD;
                continue;
            };
            let started = Instant::now();
            let error = self.follow(kind, records, version).await;
            self.record_failure(kind, &error);
            if started.elapsed() > HEALTHY_WATCH {
                pauses = retry::backoff().build();
            }
            pause = pauses.next().unwrap_or_default().max(error.retry_after());
        }
    }

    /// Every object of the kind, and the version to watch from. There is none for policies while
    /// their CRD is absent.
    async fn list_until_it_succeeds(&self, kind: AnyKind) -> (Index, Option<String>) {
        let mut pauses = retry::backoff().build();
        loop {
            let mut records = Index::default();
            let list = async {
                if kind == AnyKind::Policy && !Crds::exists(&self.client, policy::CRD_NAME).await? {
                    return Ok(None);
                }
                let all = Collection::any(kind, "").all();
                self.client.list(all, |object| records.insert(kind, object)).await.map(Some)
            };
            match list.await {
                Ok(version) => return (records, version),
                Err(error) => {
                    self.record_failure(kind, &error);
                    sleep(pauses.next().unwrap_or_default().max(error.retry_after())).await;
                }
            }
        }
    }

    /// Publishes the records as the whole of their kind.
    fn trust(&self, kind: AnyKind, mut records: Index) -> Index {
        records.set_coverage(kind, Coverage::Cached);
        self.publish(kind, &records);
        self.metrics.cache(kind).current.set(1);
        let filled = CacheState { was_filled: true, is_trusted: true, error: None };
        let before = self.caches.lock().insert(kind, filled);
        let objects = records.count(kind);
        if before.is_some_and(|before| before.error.is_some()) {
            info!(resource = kind.plural(), objects, "the cache has recovered");
        } else if objects > 0 {
            debug!(resource = kind.plural(), objects, "filled the cache");
        }
        records
    }

    /// Publishes the records, and then each change to them, until the watch fails.
    async fn follow(&self, kind: AnyKind, records: Index, version: String) -> Error {
        let mut records = self.trust(kind, records);
        let apply = |event: Event<'_>| {
            match event {
                Event::Added(object) | Event::Modified(object) => records.insert(kind, object),
                Event::Deleted { namespace, name } => records.remove(kind, namespace, name),
            }
            self.publish(kind, &records);
        };
        self.client.watch(&Collection::any(kind, ""), WatchParams::default(), version, apply).await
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

    fn record_failure(&self, kind: AnyKind, error: &Error) {
        let metrics = self.metrics.cache(kind);
        metrics.current.set(0);
        // An expired resource version is routine, so it is not reported as a failure.
        if error.is(StatusCode::GONE) {
            return;
        }
        metrics.errors.inc();
        let before = self.caches.lock().entry(kind).or_default().error.replace(error.clone());
        if before.is_none_or(|before| before.to_string() != error.to_string()) {
            warn!(
                resource = kind.plural(),
                error = error.to_string(),
                "cannot keep the cache current; retrying"
            );
        }
        if error.is(StatusCode::NOT_FOUND) {
            self.withdraw(kind);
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
            let code = StatusCode::from_u16(code).unwrap();
            let error = Some(Error::Status { code, status: Box::default(), retry_after: None });
            let state = CacheState { was_filled, is_trusted: false, error };
            assert_eq!(
                is_ready(state, has_conversion),
                wanted,
                "{was_filled} {code} {has_conversion}"
            );
        }
    }
}
