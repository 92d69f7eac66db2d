//! The commands other than the server.

pub(crate) mod audit;
pub mod check;
pub(crate) mod convert;
pub(crate) mod lists;
pub(crate) mod migration;
pub(crate) mod progress;
pub(crate) mod report;
pub(crate) mod status;
pub(crate) mod storage_versions;
mod unprotected;

use crate::{
    api::AnyKind,
    k8s::{Collection, RetryingClient},
};

/// Fails if a namespace does not exist, as far as the user may look. A list in it would just be empty.
async fn check_namespace(api: &RetryingClient, name: &str) -> anyhow::Result<()> {
    let exists = api.exists(Collection::any(AnyKind::Namespace, "").get_metadata(name)).await;
    anyhow::ensure!(exists.unwrap_or(true), "there is no namespace {name}");
    Ok(())
}
