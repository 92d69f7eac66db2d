//! A limit on work in progress, of which no namespace can take more than its share.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct FairQueue {
    slots: Arc<Semaphore>,
    share: usize,
    /// The share of each namespace that has work waiting or in progress.
    shares: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// The right to do one piece of work, until this is dropped.
pub struct Turn {
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

impl FairQueue {
    /// A queue with this many slots, of which one namespace may take half.
    pub fn new(slots: usize) -> Self {
        Self { slots: Semaphore::new(slots).into(), share: slots / 2, shares: Mutex::default() }
    }

    pub async fn turn(&self, namespace: &str) -> Turn {
        // Acquiring fails only if a semaphore is closed, and these never are.
        let own = self.share_of(namespace).acquire_owned().await.ok();
        Turn { _permits: [own, self.slots.clone().acquire_owned().await.ok()] }
    }

    fn share_of(&self, namespace: &str) -> Arc<Semaphore> {
        let mut shares = self.shares.lock();
        shares.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            shares.retain(|_, share| share.strong_count() > 0);
            let share = Arc::new(Semaphore::new(self.share));
            shares.insert(namespace.to_owned(), Arc::downgrade(&share));
            share
        })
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
