//! Letting the deleted objects go, so that no broker hears of it and nothing goes with them.

use std::time::Duration;

use anyhow::ensure;
use kube::ResourceExt;
use tokio::time::{Instant, sleep};

use super::{FINALIZER, Rescue};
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

/// A garbage collector that has let no object go for this long is taken not to run.
pub const COLLECTOR_IS_IDLE: Duration = Duration::from_secs(20);

impl Rescue {
    /// Notes in the cluster what is about to be let go.
    pub async fn begin(&mut self, api: &RetryingClient) -> anyhow::Result<()> {
        for &kind in &self.ending {
            self.record.add_crd(api, kind).await?;
        }
        self.record.write(api).await
    }

    /// Afterwards the objects are gone, and their CRDs are there.
    pub async fn release(
        &self,
        api: &RetryingClient,
        archive: &Archive,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        let rescued: Vec<_> = archive.items.iter().rev().filter(|item| item.is_rescued).collect();
        phase("Letting go", &rescued, report, async |item| let_go(api, item).await).await;
        ensure!(report.error_count() == 0, "some objects could not be let go");

        let mut remaining = rescued;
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
            phase("Letting go", &remaining, report, async |item| {
                object::remove_finalizer(api, &item.key, "orphan").await
            })
            .await;
        }
        ensure!(report.error_count() == 0, "some objects could not be let go");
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

async fn let_go(api: &RetryingClient, item: &Item) -> anyhow::Result<()> {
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
    // A second deletion may change the policy of the first.
    optional(api.send(Collection::of(key).delete_alone(&key.name, uid)).await)?;
    object::remove_finalizer(api, key, FINALIZER).await
}
