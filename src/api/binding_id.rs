//! The IDs that a binding has in its life.
//!
//! A rotation's ID is derived from the one before. So an object that has lost a part of its past, in a
//! restore, still recognises its newer credentials, and comes upon the same IDs again.

use std::iter;

use sha2::{Digest, Sha256};

/// How many rotations apart two IDs may be, and still be recognised as one binding's.
const MAX_DISTANCE: usize = 1000;

/// The ID of the credentials that follow these.
pub fn next(id: &str) -> String {
    let hash = Sha256::new_with_prefix("successor of ").chain_update(id).finalize();
    let bytes = hash.first_chunk().copied().unwrap_or_default();
    uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
}

/// The IDs after this one, in order.
pub fn successors(id: &str) -> impl Iterator<Item = String> + use<> {
    iter::successors(Some(next(id)), |id| Some(next(id))).take(MAX_DISTANCE)
}

/// Whether rotations lead from the earlier ID to the later one.
pub fn follows(later: &str, earlier: &str) -> bool {
    later != earlier
        && uuid::Uuid::try_parse(later).is_ok()
        && successors(earlier).any(|id| id == later)
}

/// Whether the IDs are the same, or one follows the other.
pub fn are_related(one: &str, other: &str) -> bool {
    one == other || follows(one, other) || follows(other, one)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored bindings rely on this value.
    #[test]
    fn the_derivation_stays_as_it_is() {
        assert_eq!(next("login"), "18b89055-fae0-44bc-8440-1e8641daa532");
        let third = next(&next("login"));
        assert!(follows(&third, "login") && !follows("login", &third) && !follows(&third, "other"));
    }
}
