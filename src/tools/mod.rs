//! The commands other than the server.

pub(crate) mod audit;
pub mod check;
pub(crate) mod convert;
mod lists;
pub(crate) mod migration;
mod progress;
pub(crate) mod report;
pub(crate) mod status;
pub(crate) mod storage_versions;
