//! Compiled schemas, within a bound on their memory.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::value::RawValue;

use super::Schema;
use crate::{
    api::{
        Concept, Offering, Purpose,
        decode::{self, Scratch},
    },
    syntax::digest,
};

const MAX_WEIGHT: usize = 8 << 20;

/// Schemas by the digest of their text, so plans that have the same one share it. The one that
/// has gone unused the longest makes room.
#[derive(Default)]
pub struct Cache(Mutex<State>);

#[derive(Default)]
struct State {
    schemas: HashMap<u64, (Arc<Schema>, u64)>,
    weight: usize,
    clock: u64,
}

impl Cache {
    /// The schema with this digest, if it has been compiled.
    pub fn get(&self, digest: u64) -> Option<Arc<Schema>> {
        let State { schemas, clock, .. } = &mut *self.0.lock();
        let (schema, used) = schemas.get_mut(&digest)?;
        *clock += 1;
        *used = *clock;
        Some(schema.clone())
    }

    /// One of a plan's schemas, compiled if need be.
    pub fn of_plan(&self, plan: &RawValue, purpose: Purpose) -> Option<Arc<Schema>> {
        let scratch = Scratch::default();
        let plan: Offering = decode::read(Concept::Plan, plan, &scratch)?;
        Some(self.compile(plan.spec.schema(purpose)?))
    }

    fn compile(&self, text: &RawValue) -> Arc<Schema> {
        let digest = digest(text.get());
        self.get(digest).unwrap_or_else(|| {
            let schema = Arc::new(Schema::compile(text));
            // Freeing a schema takes a while, so that happens after the lock is released.
            let evicted = self.0.lock().insert(digest, schema.clone());
            drop(evicted);
            schema
        })
    }
}

impl State {
    /// Adds a schema, and returns those that had to make room for it.
    fn insert(&mut self, digest: u64, schema: Arc<Schema>) -> Vec<Arc<Schema>> {
        self.clock += 1;
        self.weight += schema.weight();
        let mut evicted = Vec::new();
        let mut removed = self.schemas.insert(digest, (schema, self.clock));
        loop {
            if let Some((schema, _)) = removed {
                self.weight -= schema.weight();
                evicted.push(schema);
            }
            let oldest =
                self.schemas.iter().min_by_key(|(_, (_, used))| *used).map(|(&digest, _)| digest);
            match oldest {
                Some(oldest) if self.weight > MAX_WEIGHT && oldest != digest => {
                    removed = self.schemas.remove(&oldest)
                }
                _ => return evicted,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_used_schema_makes_room() {
        let text = |n: usize| {
            RawValue::from_string(format!(r#"{{"const":"{n}{}"}}"#, "x".repeat(100_000))).unwrap()
        };
        let cache = Cache::default();
        for n in [0, 1, 2, 0, 3] {
            cache.compile(&text(n));
        }
        let held = [0, 1, 2, 3].map(|n| cache.get(digest(text(n).get())).is_some());
        assert_eq!(held, [true, false, true, true]);
    }
}
