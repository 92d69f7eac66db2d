//! Something that each namespace has for as long as it has work.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

/// One value for each namespace. It goes with its last user.
pub struct PerNamespace<T>(Mutex<HashMap<String, Weak<T>>>);

impl<T> Default for PerNamespace<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> PerNamespace<T> {
    pub fn of(&self, namespace: &str, new: impl FnOnce() -> T) -> Arc<T> {
        let mut values = self.0.lock();
        values.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            if values.len() == values.capacity() {
                values.retain(|_, value| value.strong_count() > 0);
            }
            let value = Arc::new(new());
            values.insert(namespace.to_owned(), Arc::downgrade(&value));
            value
        })
    }
}
