//! Permissions in RBAC.

use super::PERMISSIONS_GROUP;

/// Something that RBAC may let a user do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Permission {
    pub verb: &'static str,
    pub group: &'static str,
    pub version: &'static str,
    pub resource: &'static str,
    pub subresource: &'static str,
    pub namespace: String,
    pub name: String,
}

impl Permission {
    /// One of the catalog's own cluster-wide permissions.
    pub fn of_catalog(resource: &'static str) -> Self {
        Self { verb: "create", group: PERMISSIONS_GROUP, resource, ..Self::default() }
    }
}
