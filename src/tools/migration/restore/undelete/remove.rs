//! Removing the deleted objects, so that no broker hears of it and nothing goes with them.

use std::time::Duration;

use kube::ResourceExt;
use tokio::time::{Instant, sleep};

use super::{FINALIZER, Undelete};
use crate::{
    api::Kind,
    k8s::{Collection, RetryingClient, optional},
    tools::{
        migration::{
            archive::{Archive, Item},
            object,
            restore::phase,
            secrets,
        },
        report::Report,
    },
};

/// A garbage collector that has removed no object for this long is taken not to run.
pub const COLLECTOR_IS_IDLE: Duration = Duration::from_secs(20);

impl Undelete {
    /// Afterwards the objects are gone, and their CRDs are there.
    pub async fn remove_deleted(
        &self,
        api: &RetryingClient,
        archive: &Archive,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        let undeleted: Vec<_> =
            archive.items.iter().rev().filter(|item| item.replaces_deleted).collect();
        phase("Removing", &undeleted, report, async |item| remove(api, item).await).await;
        report.check("some objects could not be removed")?;

        let mut remaining = undeleted;
        let mut last_progress = Instant::now();
        while !remaining.is_empty() && last_progress.elapsed() < COLLECTOR_IS_IDLE {
            sleep(Duration::from_millis(300)).await;
            let before = remaining.len();
            let found =
                phase("Waiting", &remaining, report, async |item| is_still_there(api, item).await)
                    .await;
            remaining =
                found.into_iter().filter_map(|(item, is_there)| is_there.then_some(item)).collect();
            if remaining.len() < before {
                last_progress = Instant::now();
            }
        }
        if !remaining.is_empty() {
            report.note("The garbage collector did not answer. Other things that these objects own may be collected.");
            phase("Removing", &remaining, report, async |item| {
                object::remove_finalizer(api, &item.key, "orphan").await
            })
            .await;
        }
        report.check("some objects could not be removed")?;
        self.record.wait_for_crds_to_go(api).await?;
        self.record.recreate_crds(api).await
    }
}

/// Whether the deleted object is there, and not the one that an earlier run has restored.
async fn is_still_there(api: &RetryingClient, item: &Item) -> anyhow::Result<bool> {
    Ok(object::get(api, &item.key)
        .await?
        .is_some_and(|live| live.uid().as_ref() == Some(&item.uid)))
}

async fn remove(api: &RetryingClient, item: &Item) -> anyhow::Result<()> {
    if !is_still_there(api, item).await? {
        return Ok(());
    }
    let Item { key, uid, .. } = item;
    let saved = item.load()?;
    if key.kind == Kind::BINDING {
        secrets::detach(api, &saved).await?;
    }
    if saved.is_protected() {
        object::unprotect(api, key).await?;
    }
    // Deleting it again replaces a foreground deletion, which would take its dependents too.
    optional(api.send(Collection::of(key).delete_alone(&key.name, uid)).await)?;
    object::remove_finalizer(api, key, FINALIZER).await
}
