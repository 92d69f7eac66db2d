//! Records, found by any of their keys.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, Hash, RandomState},
    sync::{Arc, LazyLock},
};

use crate::api::kind::Style;

/// What a record can be found by. A first field is a namespace, empty for the cluster scope.
#[derive(Clone, Copy, Hash)]
pub enum Key<'a> {
    /// Any object, by name.
    Name(&'a str, &'a str),
    /// A plan by its class and a selector, or a class with `""` for the class.
    Selector(&'a str, &'a str, Style, &'a str),
    /// Plans and instances by their class, or every class with `""`.
    Class(&'a str, &'a str),
    /// Classes by their broker.
    Broker(&'a str, &'a str),
    /// Instances and bindings by their external ID.
    ExternalId(&'a str),
    /// Bindings by their instance.
    Instance(&'a str, &'a str),
    /// Bindings by the Secret that they write.
    Secret(&'a str, &'a str),
}

impl Key<'_> {
    /// Only this is kept, so a record's size does not depend on what a tenant writes. The hash is
    /// keyed for each process, so nobody can aim for a collision.
    pub fn digest(self) -> u64 {
        digest(self)
    }
}

/// A value's hash, the same throughout this process.
pub fn digest(value: impl Hash) -> u64 {
    static STATE: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    STATE.hash_one(value)
}

/// A record and the digests of its keys.
pub struct Entry<R> {
    record: R,
    /// The first is that of [`Key::Name`].
    keys: Box<[u64]>,
}

impl<R> Entry<R> {
    /// An entry for the object with this namespace and name.
    pub fn new<'k>(
        record: R,
        namespace: &'k str,
        name: &'k str,
        keys: impl IntoIterator<Item = Key<'k>>,
    ) -> Self {
        let keys = [Key::Name(namespace, name)].into_iter().chain(keys).map(Key::digest).collect();
        Self { record, keys }
    }
}

/// One kind's records.
pub struct Table<R> {
    /// By key, then by name, so that a change is cheap even if many records share a key.
    entries: BTreeMap<(u64, u64), Arc<Entry<R>>>,
    len: usize,
}

impl<R> Default for Table<R> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), len: 0 }
    }
}

impl<R> Table<R> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn find(&self, key: u64) -> impl Iterator<Item = &R> {
        self.entries.range((key, 0)..=(key, u64::MAX)).map(|(_, entry)| &entry.record)
    }

    pub fn remove(&mut self, name: u64) {
        let Some(entry) = self.entries.remove(&(name, name)) else { return };
        entry.keys.iter().for_each(|&key| drop(self.entries.remove(&(key, name))));
        self.len -= 1;
    }
}

/// Each entry replaces the one of the same name.
impl<R> Extend<Entry<R>> for Table<R> {
    fn extend<I: IntoIterator<Item = Entry<R>>>(&mut self, entries: I) {
        for entry in entries.into_iter().map(Arc::new) {
            let name = entry.keys[0];
            self.remove(name);
            self.entries.extend(entry.keys.iter().map(|&key| ((key, name), entry.clone())));
            self.len += 1;
        }
    }
}
