//! What has become of a backup's catalog since, and what that forbids.

use anyhow::{bail, ensure};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use super::{Options, survey};
use crate::{
    api::Kind,
    k8s::RetryingClient,
    reconcile::{past::Doubt, undelete},
    tools::migration::{
        archive::{Archive, Origin},
        halt,
    },
};

/// Refuses a restore after which two controllers could manage one service. `is_awaited` says whether
/// the controller is stopped for this backup.
pub async fn check(
    api: &RetryingClient,
    archive: &Archive,
    options: &Options,
    is_awaited: bool,
) -> anyhow::Result<()> {
    if options.drill {
        return check_drill(api, options).await;
    }
    // An undelete touches only objects that are here under the backup's own UIDs.
    let is_own = options.undelete
        || (options.is_partial()
            && survey::is_same_catalog(archive, &survey::live_objects(api).await?));
    if archive.origin == Origin::Running {
        ensure!(
            options.source_is_gone || is_own,
            explain_live_source(archive, OffsetDateTime::now_utc())
        );
    } else if is_own && is_awaited {
        bail!(
            "nothing was changed: this catalog has been cut over, and only a restore of the \
                whole backup may start it again"
        );
    }
    Ok(())
}

/// Keeps the backup from sending a call that nobody wants any more, or ever did.
pub fn drop_doubtful_work(archive: &mut Archive, options: &Options) -> anyhow::Result<()> {
    let is_past = archive.origin == Origin::Running || options.is_partial();
    for item in archive.items.iter_mut().filter(|item| !item.is_rescued) {
        if is_past && [Kind::INSTANCE, Kind::BINDING].contains(&item.key.kind) {
            item.doubt.replace(Doubt::of(item.key.kind, &item.read()?));
            item.deleting = false;
        } else if item.deleting {
            let saved = item.read()?;
            let goes_with_a_crd =
                archive.cluster.crds.holds(&saved) || undelete::goes_with_a_crd(&saved);
            if is_past || (goes_with_a_crd && !undelete::may_have_reached_broker(&saved)) {
                item.undelete();
            }
        }
    }
    Ok(())
}

async fn check_drill(api: &RetryingClient, options: &Options) -> anyhow::Result<()> {
    ensure!(
        options.controller.obeys_halt(api).await?,
        "nothing was changed: Deployment {} does not run this project's controller, and the Go one cannot \
         be halted. Install the chart without image, imageRegistry, imageOrg or imageTag",
        options.controller.name
    );
    let is_drill = halt::read(api).await?.as_deref() == Some(halt::DRILL);
    ensure!(
        is_drill || survey::live_objects(api).await?.keys().all(|id| id.kind != Kind::INSTANCE),
        "nothing was changed: this cluster has instances of its own, and a drill would halt their \
         controller for good. Use a cluster with an empty catalog"
    );
    Ok(())
}

fn explain_live_source(archive: &Archive, now: OffsetDateTime) -> String {
    let age =
        OffsetDateTime::parse(&archive.created, &Rfc3339).ok().map(|created| match now - created {
            age if age.whole_days() >= 2 => format!("{} days", age.whole_days()),
            age if age.whole_hours() >= 2 => format!("{} hours", age.whole_hours()),
            age => format!("{} minutes", age.whole_minutes().max(0)),
        });
    format!(
        "nothing was changed: this backup is {} old ({}), and its catalog went on running. If that \
         catalog still exists, two controllers would manage the same services, and deleting a restored \
         instance would deprovision the real one. Services that were deprovisioned since would come \
         back as Ready. If the catalog is gone for good, pass --source-is-gone. To move a catalog, \
         take the backup with --cut-over. To try the backup out, pass --drill",
        age.as_deref().unwrap_or("an unknown time"),
        archive.created
    )
}
