//! The last known state of the instances and bindings that need work, so that a pass can begin with no read.
//!
//! It can be out of date. A write then meets a conflict, and the worker reads the object before any
//! other step that has an effect.

use std::{collections::HashMap, sync::Arc};

use serde_json::value::RawValue;

use crate::api::{Key, Kind};

const MAX_OBJECT: usize = 32 << 10;
const MAX_TOTAL: usize = 6 << 20;

#[derive(Default)]
pub struct Recent {
    /// Each object's resource version, and its JSON if there is room for that.
    objects: HashMap<Key, (u64, Option<Arc<RawValue>>)>,
    bytes: usize,
    /// The latest version that the watch of each kind has shown.
    watched: HashMap<Kind, u64>,
}

impl Recent {
    pub fn get(&self, key: &Key) -> Option<Arc<RawValue>> {
        self.objects.get(key)?.1.clone()
    }

    /// Notes a version from the watch. `json` is `None` for an object that is at rest or gone. Returns
    /// whether no pass has seen that version yet.
    pub fn note_watched(&mut self, key: &Key, version: u64, json: Option<&RawValue>) -> bool {
        let latest = self.watched.entry(key.kind).or_default();
        *latest = version.max(*latest);
        let known = self.objects.get(key).map(|(known, _)| *known);
        match json {
            None if known <= Some(version) => self.remove(key),
            Some(_) if known < Some(version) => self.insert(key, version, json),
            _ => {}
        }
        known < Some(version)
    }

    /// Notes a version that the object's own pass has read or written.
    pub fn note_own(&mut self, key: &Key, version: u64, json: Option<&RawValue>) {
        let known = self.objects.get(key).map(|(known, _)| *known);
        // The watch must still be due to show it, or nothing would ever remove it.
        if self.watched.get(&key.kind) < Some(&version)
            || known.is_some_and(|known| known <= version)
        {
            self.insert(key, version, json);
        }
    }

    /// For a watch that has missed changes, or whose versions have gone back.
    pub fn forget(&mut self, kind: Kind) {
        self.watched.remove(&kind);
        let keys: Vec<_> = self.objects.keys().filter(|key| key.kind == kind).cloned().collect();
        keys.iter().for_each(|key| self.remove(key));
    }

    pub fn remove(&mut self, key: &Key) {
        if let Some((_, Some(json))) = self.objects.remove(key) {
            self.bytes -= json.get().len();
        }
    }

    fn insert(&mut self, key: &Key, version: u64, json: Option<&RawValue>) {
        if key.kind.is_instance_or_binding() {
            self.remove(key);
            let json =
                json.filter(|json| json.get().len() <= MAX_OBJECT.min(MAX_TOTAL - self.bytes));
            self.bytes += json.map_or(0, |json| json.get().len());
            self.objects.insert(key.clone(), (version, json.map(|json| json.to_owned().into())));
        }
    }
}
