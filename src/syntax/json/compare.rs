//! Comparing values by what they mean, with no recursion.

use serde_json::value::RawValue;

use super::{Cursor, Node, Tree, Type};
use crate::syntax::digest;

impl Node<'_> {
    /// Whether the two mean the same, however they are spaced, ordered or escaped.
    pub fn same(self, other: Node<'_>) -> bool {
        self.json() == other.json() || compare(self, other, Mode::Same)
    }

    /// Whether `newer` has all of this value and at most adds keys to it, at any depth. Numbers
    /// compare as 64-bit floats, since Go rounds them so when it merges defaults.
    pub fn is_kept_by(self, newer: Node<'_>) -> bool {
        compare(self, newer, Mode::MayAddKeys)
    }
}

/// [`Node::same`] for values that are not indexed yet.
pub fn same(a: &RawValue, b: &RawValue) -> bool {
    a.get() == b.get() || Tree::new(a).root().same(Tree::new(b).root())
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Same,
    MayAddKeys,
}

/// What a comparison has still to do, as a cursor into each tree.
enum Pending {
    /// Compare the next value of each.
    Value(Cursor, Cursor),
    /// Compare all values up to the closing brackets.
    RestOfList(Cursor, Cursor),
}

fn compare(a: Node<'_>, b: Node<'_>, mode: Mode) -> bool {
    let mut pending = vec![Pending::Value(a.start, b.start)];
    while let Some(task) = pending.pop() {
        let (Pending::Value(mut left, mut right) | Pending::RestOfList(mut left, mut right)) = task;
        match (a.tree.next(&mut left), b.tree.next(&mut right)) {
            (None, None) => {}
            (Some(ours), Some(theirs)) => {
                if matches!(task, Pending::RestOfList(..)) {
                    pending.push(Pending::RestOfList(left, right));
                }
                if !compare_outline(ours, theirs, mode, &mut pending) {
                    return false;
                }
            }
            _ => return false,
        }
    }
    true
}

/// Compares scalars and the keys of objects. The values inside are left in `pending`.
fn compare_outline(a: Node<'_>, b: Node<'_>, mode: Mode, pending: &mut Vec<Pending>) -> bool {
    match (a.kind(), b.kind()) {
        (Type::Object, Type::Object) if pair_in_order(a, b, pending) => true,
        (Type::Object, Type::Object) => {
            // Sorting by hash reads each key once, however long it is.
            let hash = |key: &str| digest(key) as u32;
            let mut theirs: Vec<_> =
                b.entries().map(|(key, _)| (hash(&key.as_key()), key.start)).collect();
            if mode == Mode::Same && a.entries().count() != theirs.len() {
                return false;
            }
            theirs.sort_unstable_by_key(|(hash, _)| *hash);
            a.members().all(|(key, ours)| {
                let wanted = hash(&key);
                let first = theirs.partition_point(|(hash, _)| *hash < wanted);
                let mut candidates =
                    theirs[first..].iter_mut().take_while(|(hash, _)| *hash == wanted);
                let found = candidates.find_map(|(_, cursor)| {
                    let (_, value) =
                        b.tree.member_at(*cursor).filter(|(found, _)| *found == key)?;
                    // Each member is used once, or a repeated key would multiply the work.
                    cursor.offset = u32::MAX;
                    Some(value)
                });
                let Some(value) = found else { return false };
                pending.push(Pending::Value(ours.start, value.start));
                true
            })
        }
        (Type::List, Type::List) => {
            let insides = a.inside().zip(b.inside());
            pending.extend(insides.map(|(left, right)| Pending::RestOfList(left, right)));
            true
        }
        (Type::String, Type::String) => {
            a.json() == b.json() || a.text().is_some_and(|text| Some(text) == b.text())
        }
        (Type::Number, Type::Number) => same_number(a.json(), b.json(), mode),
        _ => a.json() == b.json(),
    }
}

/// The API server sorts keys, so two objects mostly have the same ones in the same order. If these
/// do, this leaves their values in `pending`.
fn pair_in_order(a: Node<'_>, b: Node<'_>, pending: &mut Vec<Pending>) -> bool {
    let before = pending.len();
    let (mut ours, mut theirs) = (a.entries(), b.entries());
    loop {
        match (ours.next(), theirs.next()) {
            (None, None) => return true,
            (Some((key, value)), Some((other_key, other))) if key.json() == other_key.json() => {
                pending.push(Pending::Value(value.start, other.start))
            }
            _ => {
                pending.truncate(before);
                return false;
            }
        }
    }
}

fn same_number(a: &str, b: &str, mode: Mode) -> bool {
    match (a.parse::<i64>(), b.parse::<i64>()) {
        (Ok(a), Ok(b)) if mode == Mode::Same => a == b,
        _ => a.parse::<f64>() == b.parse::<f64>(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(a: &str, b: &str) -> (bool, bool) {
        let [a, b] = [a, b].map(|text| Tree::new(serde_json::from_str(text).unwrap()));
        (a.root().same(b.root()), a.root().is_kept_by(b.root()))
    }

    #[test]
    fn spelling_is_no_difference() {
        let a = r#"{"a":[1,"<\""],"b":null}"#;
        let b = r#"{ "b": null, "\u0061": [1.0, "\u003c\""] }"#;
        assert_eq!(judge(a, b), (true, true));
    }

    #[test]
    fn keys_may_begin_in_one_order_and_go_on_in_another() {
        let ours = r#"{"a":1,"b":2,"c":3}"#;
        assert_eq!(judge(ours, r#"{"a":1,"c":3,"b":2}"#), (true, true));
        assert_eq!(judge(ours, r#"{"a":0,"c":3,"b":2}"#), (false, false));
        assert_eq!(judge(ours, r#"{"a":1,"c":2,"b":3}"#), (false, false));
        assert_eq!(judge(ours, r#"{"a":1,"b":2}"#), (false, false));
    }

    #[test]
    fn only_added_keys_and_rounding_keep_a_value() {
        assert_eq!(judge(r#"{"a":{"b":1}}"#, r#"{"a":{"b":1,"c":2},"d":3}"#), (false, true));
        assert_eq!(judge("9007199254740993", "9007199254740992"), (false, true));
        for newer in [r#"{"a":[1,2]}"#, r#"{"a":[2]}"#, r#"{"b":[1]}"#, r#"{"a":null}"#, "[]"] {
            assert_eq!(judge(r#"{"a":[1]}"#, newer), (false, false), "{newer}");
        }
    }

    #[test]
    fn depth_costs_no_stack() {
        let nested = |core| format!("{}{core}{}", r#"{"a":"#.repeat(200_000), "}".repeat(200_000));
        assert_eq!(judge(&nested("{}"), &nested(r#"{"b":1}"#)), (false, true));
    }
}
