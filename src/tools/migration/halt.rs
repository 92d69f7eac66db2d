//! The mark that halts the controller. Scaling it to zero is not enough, since Helm scales it up again.

use std::time::Duration;

use anyhow::Context;
use serde_json::json;

use crate::{
    api::{HALT_ANNOTATION, Kind, StoredObject},
    k8s::{Collection, Crds, RetryingClient, optional},
};

/// After this a controller that still runs starts no more work.
const NOTICED_WITHIN: Duration = Duration::from_secs(2);

/// The mark of a cluster whose objects stand for another cluster's services. No command lifts it.
pub const DRILL: &str = "drill";
/// The beginning of the mark that a restore lifts. The backup's ID follows.
const UNTIL_RESTORED: &str = "until the restore of backup ";

/// The mark, if there is one.
pub async fn read(api: &RetryingClient) -> anyhow::Result<Option<String>> {
    let crd: Option<StoredObject> =
        api.read(Crds::collection().get_metadata(&Kind::INSTANCE.crd_name())).await?;
    Ok(crd.and_then(|crd| crd.metadata.annotations?.remove(HALT_ANNOTATION)))
}

/// The ID of the backup that the controller is halted for.
pub async fn awaited_backup(api: &RetryingClient) -> anyhow::Result<Option<String>> {
    Ok(read(api).await?.and_then(|mark| Some(mark.strip_prefix(UNTIL_RESTORED)?.to_owned())))
}

pub async fn for_drill(api: &RetryingClient) -> anyhow::Result<()> {
    set(api, DRILL).await
}

/// Halts it until this backup is restored, unless it is halted already.
pub async fn until_restored(api: &RetryingClient, backup: &str) -> anyhow::Result<()> {
    if read(api).await?.is_none() {
        set(api, &[UNTIL_RESTORED, backup].concat()).await?;
    }
    Ok(())
}

/// Lifts the mark of [`until_restored`], and no other.
pub async fn lift(api: &RetryingClient) -> anyhow::Result<()> {
    if awaited_backup(api).await?.is_some() {
        write(api, Crds::collection(), None).await?;
    }
    Ok(())
}

/// Makes sure, with a dry run, that the mark can be written.
pub async fn check_permissions(api: &RetryingClient) -> anyhow::Result<()> {
    write(api, Crds::collection().dry_run(), None).await
}

async fn set(api: &RetryingClient, mark: &str) -> anyhow::Result<()> {
    write(api, Crds::collection(), Some(mark)).await?;
    tokio::time::sleep(NOTICED_WITHIN).await;
    Ok(())
}

/// An aggregated API server has no CRD, and only the Go controller.
async fn write(api: &RetryingClient, crds: Collection, mark: Option<&str>) -> anyhow::Result<()> {
    let patch = json!({"metadata": {"annotations": {HALT_ANNOTATION: mark}}});
    let written = optional(api.send(crds.merge_patch(&Kind::INSTANCE.crd_name(), &patch)).await);
    written.with_context(|| format!("cannot write the annotation {HALT_ANNOTATION}")).map(drop)
}
