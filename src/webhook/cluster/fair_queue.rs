//! A limit on work in progress, of which no namespace can take more than its share.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::k8s::PerNamespace;

pub struct FairQueue {
    permits: Arc<Semaphore>,
    shares: PerNamespace,
}

/// The right to do one piece of work, until this is dropped.
pub struct Permit {
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

impl FairQueue {
    /// A queue with this many permits, of which one namespace may take half.
    pub fn new(permits: usize) -> Self {
        Self { permits: Semaphore::new(permits).into(), shares: PerNamespace::new(permits / 2) }
    }

    pub async fn acquire(&self, namespace: &str) -> Permit {
        // Acquiring fails only if a semaphore is closed, and these never are.
        let own = self.shares.of(namespace).acquire_owned().await.ok();
        Permit { _permits: [own, self.permits.clone().acquire_owned().await.ok()] }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn one_namespace_cannot_hold_up_another() {
        let queue = FairQueue::new(2);
        let first = queue.acquire("greedy").now_or_never().unwrap();
        assert!(queue.acquire("greedy").now_or_never().is_none());
        let _other = queue.acquire("other").now_or_never().unwrap();
        assert!(queue.acquire("third").now_or_never().is_none());
        drop(first);
        assert!(queue.acquire("third").now_or_never().is_some());
    }
}
