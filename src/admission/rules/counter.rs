//! `updateRequests` and `relistRequests`: counters that ask the controller for more work.

use crate::{
    admission::{Cause, Findings},
    api::Int,
};

/// Whether an update takes the stored count in place of its own. A manifest that is applied again
/// has no count, and one that is rolled back has an older one.
pub fn keeps_stored(new: Int, stored: Int) -> bool {
    (*new == 0 && *stored != 0) || (0..*stored).contains(&new)
}

/// Denies a count that is negative or, since another mutator may have changed it, has fallen.
pub fn check(path: &str, new: Int, stored: Option<Int>, out: &mut Findings) {
    if *new < 0 {
        out.deny(path, Cause::Invalid, format!("{}: must not be negative", *new));
    } else if let Some(stored) = stored.filter(|stored| *new < **stored) {
        out.deny(path, Cause::Invalid, format!("{}: must not fall below {}", *new, *stored));
    }
}
