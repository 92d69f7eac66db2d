//! Compiled schemas, within a bound on their memory.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::value::RawValue;

use super::Schema;
use crate::{
    admission::index::digest,
    api::{
        Concept, decode,
        decode::Scratch,
        offering::{Offering, Purpose},
    },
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
        Some(self.compile(plan.spec.schemas()[purpose as usize].0?))
    }

    fn compile(&self, text: &RawValue) -> Arc<Schema> {
        let digest = digest(text.get());
        self.get(digest).unwrap_or_else(|| {
            let schema = Arc::new(Schema::compile(text));
            let State { schemas, weight, clock } = &mut *self.0.lock();
            *clock += 1;
            *weight += schema.weight();
            *weight -= schemas
                .insert(digest, (schema.clone(), *clock))
                .map_or(0, |(twin, _)| twin.weight());
            while *weight > MAX_WEIGHT && schemas.len() > 1 {
                let oldest =
                    schemas.iter().min_by_key(|(_, (_, used))| *used).map(|(&digest, _)| digest);
                *weight -= oldest
                    .and_then(|digest| schemas.remove(&digest))
                    .map_or(0, |(gone, _)| gone.weight());
            }
            schema
        })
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
