//! Records, found by any of their keys.

use std::sync::Arc;

use imbl::OrdMap;

use super::records::Record;
use crate::{api::Style, syntax::digest};

/// What a record can be found by. `namespace` is empty for cluster-scoped classes and plans.
#[derive(Clone, Copy, Hash)]
pub enum Key<'a> {
    /// Any object, by its name.
    Name { namespace: &'a str, name: &'a str },
    /// A plan by its class and a selector. For a class, `class` is empty.
    Selector { namespace: &'a str, class: &'a str, style: Style, value: &'a str },
    /// Plans and instances by their class. An empty `class` finds every class.
    Class { namespace: &'a str, class: &'a str },
    /// Classes by their broker.
    Broker { namespace: &'a str, broker: &'a str },
    /// Instances and bindings by their external ID.
    ExternalId(&'a str),
    /// Bindings by their instance.
    Instance { namespace: &'a str, instance: &'a str },
    /// Instances by their namespace. An empty one finds every policy, class or plan.
    Namespace(&'a str),
    /// Policies by a label that they require, if they require one.
    Label(Option<(u64, u64)>),
    /// The instances and bindings of a namespace that are protected from deletion.
    Protected(&'a str),
    /// Bindings by the Secret that they write.
    Secret { namespace: &'a str, secret: &'a str },
}

/// A record and the hashes of its keys. Only the hashes are kept, so that a row's size does not
/// depend on what a tenant writes.
pub struct Row {
    record: Record,
    /// The first is that of [`Key::Name`].
    keys: Box<[u64]>,
}

impl Row {
    /// A row for the object with this namespace and name.
    pub fn new<'k>(
        record: Record,
        namespace: &'k str,
        name: &'k str,
        keys: impl IntoIterator<Item = Key<'k>>,
    ) -> Self {
        let keys = [Key::Name { namespace, name }].into_iter().chain(keys).map(digest).collect();
        Self { record, keys }
    }
}

/// One kind's records. A clone takes constant time, and shares all that does not change later.
#[derive(Clone, Default)]
pub struct Table {
    /// By key, then by name, so that a change is cheap even if many records share a key.
    rows: OrdMap<(u64, u64), Arc<Row>>,
    len: usize,
}

impl Table {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn find(&self, key: Key<'_>) -> impl Iterator<Item = &Record> + use<'_> {
        let key = digest(key);
        // With an upper bound, `range` would search the tree a second time.
        let rows = self.rows.range((key, 0)..).take_while(move |((found, _), _)| *found == key);
        rows.map(|(_, row)| &row.record)
    }

    /// Adds a row, in place of any that has the same name.
    pub fn insert(&mut self, row: Row) {
        let name = row.keys[0];
        self.remove_by_hash(name);
        let row = Arc::new(row);
        self.rows.extend(row.keys.iter().map(|&key| ((key, name), row.clone())));
        self.len += 1;
    }

    pub fn remove(&mut self, namespace: &str, name: &str) {
        self.remove_by_hash(digest(Key::Name { namespace, name }));
    }

    fn remove_by_hash(&mut self, name: u64) {
        let Some(row) = self.rows.remove(&(name, name)) else { return };
        for &key in &row.keys {
            self.rows.remove(&(key, name));
        }
        self.len -= 1;
    }
}
