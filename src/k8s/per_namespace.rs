//! A limit on work in progress, for each namespace by itself.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// One semaphore for each namespace that has work waiting or in progress.
pub struct PerNamespace {
    permits: usize,
    semaphores: Mutex<HashMap<String, Weak<Semaphore>>>,
}

impl PerNamespace {
    pub fn new(permits: usize) -> Self {
        Self { permits, semaphores: Mutex::default() }
    }

    pub fn of(&self, namespace: &str) -> Arc<Semaphore> {
        let mut semaphores = self.semaphores.lock();
        semaphores.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            semaphores.retain(|_, semaphore| semaphore.strong_count() > 0);
            let semaphore = Arc::new(Semaphore::new(self.permits));
            semaphores.insert(namespace.to_owned(), Arc::downgrade(&semaphore));
            semaphore
        })
    }
}
