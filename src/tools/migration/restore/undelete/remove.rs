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

        let remaining = wait_for_collector(api, &undeleted, report).await?;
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

/// Returns the objects that are left once the garbage collector has finished, or is idle.
async fn wait_for_collector<'i>(
    api: &RetryingClient,
    items: &[&'i Item],
    report: &mut Report,
) -> anyhow::Result<Vec<&'i Item>> {
    let mut still_there = async |items: &[&'i Item]| -> Vec<_> {
        let found = phase("Waiting", items, report, async |item| is_still_there(api, item).await);
        found.await.into_iter().filter_map(|(item, is_there)| is_there.then_some(item)).collect()
    };
    let mut remaining = still_there(items).await;
    // It takes the objects in order and a few a second, so polling the last one is enough.
    while let Some(&last) = remaining.last() {
        let deadline = Instant::now() + COLLECTOR_IS_IDLE;
        while Instant::now() < deadline && is_still_there(api, last).await? {
            sleep(Duration::from_millis(300)).await;
        }
        let before = remaining.len();
        remaining = still_there(&remaining).await;
        if remaining.len() == before {
            break;
        }
    }
    Ok(remaining)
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
