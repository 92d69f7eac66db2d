//! What is recorded of a binding's credentials: in its status, and on its Secret.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Flag, Int, Text, Time, is_absent};
use crate::syntax::hex;

/// The credentials that are in a binding's Secret.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Credentials<'a> {
    /// Their ID. After a rotation, `spec.externalID` follows it.
    #[serde(borrow, rename = "externalID")]
    pub external_id: Text<'a>,
    /// When they were first written to the Secret.
    pub issued_at: Option<Time>,
    /// When they stop working, if the broker has said so.
    pub expires_at: Option<Time>,
    /// When the broker wants them to be renewed by.
    pub renew_before: Option<Time>,
    /// When the next rotation is due.
    pub rotates_at: Option<Time>,
    /// How many rotations have led to them.
    pub rotations: Int,
    /// They are known to differ from those that they replaced. Otherwise nothing retires.
    pub distinct: Flag,
    /// The SHA-256 of the `secretTransforms` that the Secret was written with.
    pub transforms_checksum: Text<'a>,
    /// Until when a bind that had no answer can still reach the broker.
    pub late_bind_until: Option<Time>,
}

/// Credentials that the broker may hold, and that are not in the Secret.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct OtherCredentials<'a> {
    /// Their ID.
    #[serde(borrow, rename = "externalID")]
    pub external_id: Text<'a>,
    /// They have been in the Secret, so the broker has certainly made them.
    pub confirmed: Flag,
    /// When they are unbound. Without it they stay until a rotation succeeds, or the binding is deleted.
    pub retires_at: Option<Time>,
    /// Until when a bind that had no answer can still reach the broker.
    pub late_bind_until: Option<Time>,
    /// The broker is working on them in the background, and the controller polls it.
    pub async_op_in_progress: Flag,
    /// The broker's token for that operation.
    pub last_operation: Option<Text<'a>>,
}

impl OtherCredentials<'_> {
    pub fn new(id: impl Into<String>) -> Self {
        Self { external_id: id.into().into(), ..Self::default() }
    }
}

/// What the controller has written to a Secret. It stands in an annotation, so it is stored in the
/// same write as the data, and only those who may read the data see its checksums.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecretRecord {
    pub issued_at: Option<Time>,
    pub expires_at: Option<Time>,
    pub renew_before: Option<Time>,
    /// As in [`Credentials`].
    pub distinct: bool,
    /// They are known to be the same as those that they replaced.
    pub repeated: bool,
    /// The transforms have removed or replaced one of the broker's values.
    pub partial: bool,
    /// The checksums of the broker's credentials, of their part that logs in, of the transforms, and of
    /// the data that they gave.
    pub credentials: String,
    pub login: String,
    pub transforms: String,
    pub data: String,
    /// The keys that came from `secretTemplate`.
    pub labels: Vec<String>,
    pub annotations: Vec<String>,
}

/// The SHA-256 of a Secret's data.
pub fn data_checksum(data: &BTreeMap<String, Vec<u8>>) -> String {
    let mut hash = Sha256::new();
    for part in data.iter().flat_map(|(key, value)| [key.as_bytes(), value]) {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hex(&hash.finalize())
}
