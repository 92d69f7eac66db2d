//! A folder of backups that are named by their time, of which only the latest are kept.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use super::archive::Archive;
use crate::{api::Kind, tools::report::Report};

/// The shape of a name, with `0` for each digit. Names sort by time.
const NAME: &str = "0000-00-00T00-00-00Z";

/// The folder for a backup that is taken now.
pub fn next(parent: &Path) -> anyhow::Result<PathBuf> {
    Ok(parent
        .join(OffsetDateTime::now_utc().truncate_to_second().format(&Rfc3339)?.replace(':', "-")))
}

/// The names of the series' folders, newest first.
pub fn names(parent: &Path) -> Vec<String> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.retain(|name| name.replace(|c: char| c.is_ascii_digit(), "0") == NAME);
    names.sort_by(|a, b| b.cmp(a));
    names
}

/// Removes what is older than the latest `keep` whole backups. The last one that has any instance
/// stays too, or the backups of a catalog that has been lost would push out every good one.
pub fn prune(parent: &Path, keep: usize, report: &mut Report) -> anyhow::Result<()> {
    let mut kept = 0;
    let mut has_instances = false;
    for folder in names(parent).into_iter().map(|name| parent.join(name)) {
        let opened =
            if kept < keep || !has_instances { Archive::open_sealed(&folder) } else { Ok(None) };
        let archive = opened.as_ref().ok().and_then(Option::as_ref);
        let is_good = archive.is_some_and(|archive| {
            archive.items.iter().any(|item| item.key.kind == Kind::INSTANCE)
        });
        // One that cannot be read now may be that last one.
        if kept < keep || is_good || opened.is_err() {
            kept += usize::from(archive.is_some());
            has_instances |= is_good;
        } else {
            fs::remove_dir_all(&folder)
                .with_context(|| format!("cannot remove {}", folder.display()))?;
            report.note(format!("Removed the old backup {}.", folder.display()));
        }
    }
    Ok(())
}
