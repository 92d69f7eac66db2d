//! `spec.rotation`.

use std::time::Duration;

use crate::{
    admission::{Cause, Findings},
    api::BindingSpec,
};

pub fn check(spec: &BindingSpec<'_>, stored: Option<&BindingSpec<'_>>, out: &mut Findings) {
    let rotation = &*spec.rotation;
    if rotation.every.is_some() && rotation.every() < Some(Duration::from_secs(1)) {
        out.deny(
            "spec.rotation.every",
            Cause::Invalid,
            "must be at least 1s; leave it out for no schedule",
        );
    } else if rotation.overlap.is_some_and(|overlap| overlap.0.unsigned().is_none()) {
        out.deny("spec.rotation.overlap", Cause::Invalid, "must not be negative");
    } else if rotation.every().is_some_and(|every| every < rotation.overlap())
        && stored.is_none_or(|stored| stored.rotation != spec.rotation)
    {
        let message = "is shorter than the overlap, whose default is 48h, and each rotation waits for the end of the last overlap";
        out.warn("spec.rotation.every", message);
    }
}
