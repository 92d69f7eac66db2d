//! The commands other than the server.

pub mod check;
pub(crate) mod convert;
mod lists;
pub(crate) mod migration;
mod progress;
pub(crate) mod report;
pub(crate) mod storage_versions;
