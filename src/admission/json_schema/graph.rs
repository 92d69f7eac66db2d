//! The shape of a schema: which subschemas apply to which values, and at what cost.

use std::collections::{BTreeMap, BTreeSet};

use crate::syntax::{
    Step,
    json::{self, Type},
};

/// The most work for one check. A unit is about one subschema applied to one small value.
const FUEL: usize = 100_000;
/// The most subschemas inside each other, which bounds the validator's stack and ends loops.
const MAX_DEPTH: usize = 128;

/// Subschemas by number. The first is the root.
pub struct Graph(pub Vec<Node>);

/// One subschema.
#[derive(Default)]
pub struct Node {
    /// Subschemas for the same value.
    pub alongside: Vec<usize>,
    /// Subschemas that are tried on the same value, and may fail without harm.
    pub branches: Vec<usize>,
    pub properties: BTreeMap<String, usize>,
    /// Subschemas for members that `properties` does not name.
    pub unnamed: Vec<usize>,
    /// Subschemas that may apply to any member or item.
    pub children: Vec<usize>,
    /// Subschemas for the keys of members.
    pub keys: Vec<usize>,
    pub has_default: bool,
    /// The bytes of its own assertions.
    pub size: usize,
    /// The bytes of its translated patterns.
    pub pattern_bytes: usize,
    /// Whether it compares whole values.
    pub compares: bool,
    /// The cost of 64 bytes of a string, and of a key.
    pub text_cost: usize,
    pub key_cost: usize,
}

impl Graph {
    /// Whether checking this value is sure to be quick. It goes wherever the validator could,
    /// and gives up when the fuel is spent.
    pub fn is_affordable(&self, value: json::Node<'_>) -> bool {
        self.spend(0, value, Place::default(), &mut { FUEL }).is_some()
    }

    fn spend(
        &self,
        id: usize,
        value: json::Node<'_>,
        place: Place,
        fuel: &mut usize,
    ) -> Option<()> {
        let node = &self.0[id];
        let length = value.json().len();
        let text =
            if value.kind() == Type::String { (node.text_cost * length).div_ceil(64) } else { 0 };
        // The error of a failed branch holds a copy of the value, and is found again at each level.
        let whole = if node.compares || place.branches > 0 { length / 8 } else { 0 };
        let cost = (1
            + node.size / 8 * (1 + place.path / 64)
            + node.properties.len() / 8
            + node.pattern_bytes / 64
            + place.path / 16
            + length / 512
            + text
            + whole)
            * (1 + 2 * place.branches);
        *fuel = fuel.checked_sub(cost).filter(|_| place.depth < MAX_DEPTH)?;

        let inner = Place { depth: place.depth + 1, ..place };
        let all = |ids: &[usize], value, place, fuel: &mut usize| {
            ids.iter().try_for_each(|&id| self.spend(id, value, place, fuel))
        };
        all(&node.alongside, value, inner, fuel)?;
        all(&node.branches, value, Place { branches: place.branches + 1, ..inner }, fuel)?;
        let mut inside = value.items();
        while let Some(mut item) = inside.next() {
            let mut inner = Place { path: place.path + 4, ..inner };
            if value.kind() == Type::Object {
                let key = std::mem::replace(&mut item, inside.next()?);
                inner.path += key.json().len();
                *fuel = fuel.checked_sub(
                    1 + inner.path / 16 + (node.key_cost * key.json().len()).div_ceil(64),
                )?;
                all(&node.keys, key, inner, fuel)?;
                let named = key.text().and_then(|key| node.properties.get(&*key));
                all(named.map_or(&node.unnamed, std::slice::from_ref), item, inner, fuel)?;
            }
            *fuel = fuel.checked_sub(1)?;
            all(&node.children, item, inner, fuel)?;
        }
        Some(())
    }

    /// Whether one top-level parameter can decide what applies to another.
    pub fn is_conditional(&self) -> bool {
        self.at(&[]).any(|node| !node.branches.is_empty())
    }

    /// Whether the schema gives a default for the value at a path.
    pub fn has_default(&self, path: &[Step]) -> bool {
        self.at(path).any(|node| node.has_default)
    }

    /// The keys that the schema names for the object at a path.
    pub fn keys_at(&self, path: &[Step]) -> impl Iterator<Item = &str> {
        self.at(path).flat_map(|node| node.properties.keys().map(String::as_str))
    }

    /// Roughly the most memory that this and its validator hold, patterns aside.
    pub fn weight(&self) -> usize {
        self.0
            .iter()
            .map(|node| {
                1024 + node.size * 24
                    + node.pattern_bytes * 2
                    + node.properties.keys().map(|key| key.len() * 4).sum::<usize>()
            })
            .sum()
    }

    /// Every subschema that may apply to the value at a path.
    fn at(&self, path: &[Step]) -> impl Iterator<Item = &Node> + use<'_> {
        let mut found = self.with_companions(vec![0]);
        for step in path {
            let below = found.iter().map(|&id| &self.0[id]).flat_map(|node| {
                let named = if let Step::Key(key) = step { node.properties.get(key) } else { None };
                named.map_or(&node.unnamed[..], std::slice::from_ref).iter().chain(&node.children)
            });
            found = self.with_companions(below.copied().collect());
        }
        found.into_iter().map(|id| &self.0[id])
    }

    fn with_companions(&self, mut pending: Vec<usize>) -> BTreeSet<usize> {
        let mut found = BTreeSet::new();
        while let Some(id) = pending.pop() {
            if found.insert(id) {
                pending.extend(self.0[id].alongside.iter().chain(&self.0[id].branches));
            }
        }
        found
    }
}

#[derive(Clone, Copy, Default)]
struct Place {
    /// The bytes of the value's path, which every error holds a copy of.
    path: usize,
    depth: usize,
    /// How many branches lead here.
    branches: usize,
}
