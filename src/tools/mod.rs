//! The commands other than the server.

pub mod check;
pub(crate) mod migration;
pub(crate) mod report;
pub(crate) mod storage_versions;
