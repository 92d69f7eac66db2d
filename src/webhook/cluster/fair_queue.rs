//! A limit on work in progress, of which no namespace can take more than its share.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::k8s::PerNamespace;

pub struct FairQueue {
    slots: Arc<Semaphore>,
    shares: PerNamespace,
}

/// The right to do one piece of work, until this is dropped.
pub struct Turn {
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

impl FairQueue {
    /// A queue with this many slots, of which one namespace may take half.
    pub fn new(slots: usize) -> Self {
        Self { slots: Semaphore::new(slots).into(), shares: PerNamespace::new(slots / 2) }
    }

    pub async fn turn(&self, namespace: &str) -> Turn {
        // Acquiring fails only if a semaphore is closed, and these never are.
        let own = self.shares.of(namespace).acquire_owned().await.ok();
        Turn { _permits: [own, self.slots.clone().acquire_owned().await.ok()] }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn one_namespace_cannot_hold_up_another() {
        let queue = FairQueue::new(2);
        let first = queue.turn("greedy").now_or_never().unwrap();
        assert!(queue.turn("greedy").now_or_never().is_none());
        let _other = queue.turn("other").now_or_never().unwrap();
        assert!(queue.turn("third").now_or_never().is_none());
        drop(first);
        assert!(queue.turn("third").now_or_never().is_some());
    }
}
