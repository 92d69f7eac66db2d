//! A limit on work in progress. Namespaces take turns, and none can take more than its share.

use std::sync::Arc;

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use super::PerNamespace;

pub struct FairQueue {
    permits: Arc<Semaphore>,
    share: usize,
    lanes: PerNamespace<Lane>,
}

struct Lane {
    share: Arc<Semaphore>,
    /// Held by the one request of the namespace that stands in the common queue.
    turn: Mutex<()>,
}

/// The right to do some work, until this is dropped.
pub struct Permit {
    own: OwnedSemaphorePermit,
    common: OwnedSemaphorePermit,
    _lane: Arc<Lane>,
}

impl FairQueue {
    /// A queue with so many permits, of which one namespace may hold `share`.
    pub fn new(permits: usize, share: usize) -> Self {
        Self { permits: Semaphore::new(permits).into(), share, lanes: PerNamespace::default() }
    }

    fn lane(&self, namespace: &str) -> Arc<Lane> {
        self.lanes.of(namespace, || Lane {
            share: Semaphore::new(self.share).into(),
            turn: Mutex::default(),
        })
    }

    pub async fn acquire(&self, namespace: &str) -> Permit {
        self.acquire_many(namespace, 1).await
    }

    /// `count` must not be more than the share.
    pub async fn acquire_many(&self, namespace: &str, count: u32) -> Permit {
        let never_closed = "no queue is ever closed";
        let lane = self.lane(namespace);
        let own = lane.share.clone().acquire_many_owned(count).await.expect(never_closed);
        let turn = lane.turn.lock().await;
        let common = self.permits.clone().acquire_many_owned(count).await.expect(never_closed);
        drop(turn);
        Permit { own, common, _lane: lane }
    }

    /// The permits, if nobody waits for them.
    pub fn try_acquire_many(&self, namespace: &str, count: u32) -> Option<Permit> {
        let lane = self.lane(namespace);
        let own = lane.share.clone().try_acquire_many_owned(count).ok()?;
        let common = self.permits.clone().try_acquire_many_owned(count).ok()?;
        Some(Permit { own, common, _lane: lane })
    }
}

impl Permit {
    pub fn is_from(&self, queue: &FairQueue) -> bool {
        Arc::ptr_eq(self.common.semaphore(), &queue.permits)
    }

    pub fn count(&self) -> u32 {
        self.own.num_permits() as u32
    }

    /// Adds permits from the same queue and namespace.
    pub fn merge(&mut self, more: Self) {
        self.own.merge(more.own);
        self.common.merge(more.common);
    }

    /// Gives back all but so many.
    pub fn shrink_to(&mut self, count: u32) {
        let spare = self.count().saturating_sub(count) as usize;
        drop((self.own.split(spare), self.common.split(spare)));
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt, stream::FuturesUnordered};

    use super::*;

    #[test]
    fn one_namespace_cannot_hold_up_another() {
        let queue = FairQueue::new(2, 1);
        let first = queue.acquire("greedy").now_or_never().unwrap();
        assert!(queue.acquire("greedy").now_or_never().is_none());
        let _other = queue.acquire("other").now_or_never().unwrap();
        assert!(queue.acquire("third").now_or_never().is_none());
        drop(first);
        assert!(queue.acquire("third").now_or_never().is_some());
    }

    #[tokio::test]
    async fn namespaces_take_turns() {
        let queue = FairQueue::new(4, 4);
        let mut all = queue.acquire_many("first", 4).await;
        let ask = async |namespace| (namespace, queue.acquire(namespace).await);
        let mut waiting = FuturesUnordered::from_iter(["a", "a", "a", "b", "b"].map(ask));
        assert!(waiting.next().now_or_never().is_none());
        all.shrink_to(3);
        let order: String = waiting.map(|(namespace, _permit)| namespace).collect().await;
        assert_eq!(order, "ababa");
    }
}
