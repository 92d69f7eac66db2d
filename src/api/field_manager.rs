//! The field managers by which the controller tells the webhook what a write is for. A write has no
//! other place for that which stays out of the object's spec and annotations.

/// An update that changes nothing, and asks the webhook to apply `protect`.
pub const PROTECTION: &str = "service-catalog-protection";
/// A write of a spec: an instance's refs, defaults or `updateRequests`, or a binding's new ID.
pub const RESOLUTION: &str = "service-catalog";
/// A dry run that asks whether the policies let the broker be called.
pub const ATTEMPT: &str = "service-catalog-attempt";
/// A relist's write. Only that can move a plan to another class.
pub const RELIST: &str = "service-catalog-relist";

const AS_OF: &str = "-as-of-";

/// The manager, with the resource version of the last change that a quota must count. The webhook
/// can then count in its cache, and need not list the namespace.
pub fn with_as_of(manager: &str, version: Option<u64>) -> String {
    version.map_or(manager.into(), |version| format!("{manager}{AS_OF}{version}"))
}

pub fn as_of(manager: &str) -> Option<u64> {
    manager.rsplit_once(AS_OF)?.1.parse().ok()
}

pub fn is_attempt(manager: &str) -> bool {
    manager.split(AS_OF).next() == Some(ATTEMPT)
}

pub fn is_resolution(manager: &str) -> bool {
    manager.split(AS_OF).next() == Some(RESOLUTION)
}
