//! What is known of each namespace for as long as it has an instance. It cannot be replaced by another
//! of its name before that is gone.

use std::{collections::HashMap, sync::Arc};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

#[derive(Default)]
pub struct Namespaces(Mutex<HashMap<Arc<str>, Known>>);

#[derive(Default)]
pub struct Known {
    pub uid: Option<String>,
    /// The resource version of our last write to one of its instances. `None` while there may be a
    /// later one whose version we have not seen.
    pub last_write: Option<u64>,
}

impl Namespaces {
    pub fn of(&self, namespace: &Arc<str>) -> MappedMutexGuard<'_, Known> {
        MutexGuard::map(self.0.lock(), |all| all.entry(namespace.clone()).or_default())
    }

    pub fn forget(&self, namespace: &str) {
        self.0.lock().remove(namespace);
    }

    /// For a watch of instances that may have missed changes.
    pub fn forget_all(&self) {
        self.0.lock().clear();
    }
}
