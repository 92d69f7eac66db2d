//! What a restore does, as pure functions of the backup, the options and the cluster's state.

mod objects;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use anyhow::{bail, ensure};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

pub use self::objects::{
    Live, Plan, Uids, compare, has_own_services, is_same_catalog, report_unfinished,
};
use super::{Mode, Options};
use crate::{
    api::{Key, Kind},
    reconcile::{past::Doubt, undelete},
    tools::migration::archive::{Archive, Origin},
};

/// The cluster's state before a restore.
#[derive(Default)]
pub struct Situation {
    /// This backup has been restored here before.
    pub was_restored: bool,
    /// The controller is stopped until this backup is restored.
    pub is_awaited: bool,
    pub is_halted_for_drill: bool,
    pub obeys_halt: bool,
    pub obeys_restoring: bool,
    /// The live objects. They are not listed for a whole restore, whose CRDs may not be ready yet.
    pub live: HashMap<Key, Live>,
}

/// How a restore goes on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Course {
    /// Restoring it again would bring back what has been deleted since.
    AlreadyRestored,
    StopController,
    BesideController,
}

/// Refuses a restore after which two controllers could manage one service.
pub fn course(
    archive: &Archive,
    options: &Options,
    situation: &Situation,
    now: OffsetDateTime,
) -> anyhow::Result<Course> {
    let Situation { is_awaited, is_halted_for_drill, ref live, .. } = *situation;
    let is_drill = options.mode == Mode::Drill;
    // A controller that waits again means a second cut-over, which has detached the Secrets again.
    if situation.was_restored
        && !is_awaited
        && !options.is_partial()
        && (!is_drill || is_halted_for_drill)
    {
        return Ok(Course::AlreadyRestored);
    }
    // An undelete touches only objects that are here under the backup's own UIDs.
    let is_own =
        options.mode == Mode::Undelete || (options.is_partial() && is_same_catalog(archive, live));
    if is_drill {
        ensure!(
            situation.obeys_halt,
            "nothing was changed: Deployment {} does not run this project's controller, and the Go one cannot \
             be halted. Install the chart without image, imageRegistry, imageOrg or imageTag",
            options.controller.name
        );
        ensure!(
            is_halted_for_drill || live.keys().all(|key| key.kind != Kind::INSTANCE),
            "nothing was changed: this cluster has instances of its own, and a drill would halt their \
             controller for good. Use a cluster with an empty catalog"
        );
    } else if archive.origin == Origin::Running {
        ensure!(options.source_is_gone || is_own, explain_live_source(archive, now));
    } else if is_own && is_awaited {
        bail!(
            "nothing was changed: this catalog has been cut over, and only a restore of the \
             whole backup may start it again"
        );
    }
    let may_run = options.is_partial() && !is_awaited && !is_drill && situation.obeys_restoring;
    Ok(if may_run { Course::BesideController } else { Course::StopController })
}

/// Whether the catalog may have gone on since the backup.
pub fn is_from_the_past(archive: &Archive, options: &Options) -> bool {
    archive.origin == Origin::Running || options.is_partial()
}

/// Keeps the backup from sending a call that nobody wants any more, or ever did.
pub fn drop_doubtful_work(archive: &mut Archive, options: &Options) -> anyhow::Result<()> {
    let is_past = is_from_the_past(archive, options);
    for item in archive.items.iter_mut().filter(|item| !item.replaces_deleted) {
        if is_past && item.key.kind.is_instance_or_binding() {
            item.doubt.replace(Doubt::of(item.key.kind, &item.read()?));
            (item.is_from_the_past, item.deleting) = (true, false);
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
         take the backup with cut-over. To try the backup out, pass --drill",
        age.as_deref().unwrap_or("an unknown time"),
        archive.created
    )
}
