//! The status on one screen.

use std::fmt::{self, Display, Formatter};

use super::{Status, Verdict, objects::Row, upgrades::Behind};
use crate::{
    reconcile::cache::health::State,
    syntax::{self, printable},
};

/// The most rows in each list. The JSON output has them all.
const MAX_ROWS: usize = 10;
const MAX_MESSAGE: usize = 300;

/// A number of seconds in its largest fitting unit, as kubectl shows ages.
pub fn age(seconds: i64) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds.max(0) / length)
}

impl Display for Status {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for check in &self.checks {
            let result = match check.result {
                Verdict::Ok => "ok",
                Verdict::Warning => "warning",
                Verdict::Problem => "PROBLEM",
                Verdict::Unknown => "unknown",
            };
            let part = check.part;
            writeln!(f, "{part:<10}  {result:<7}  {}", printable(&check.detail))?;
        }
        let objects = &self.objects;
        if !objects.counts.is_empty() {
            write!(f, "\n{:20}", "")?;
            State::ALL.iter().try_for_each(|state| write!(f, "{:>12}", state))?;
            for (kind, counts) in &objects.counts {
                write!(f, "\n{kind:20}")?;
                counts.values().try_for_each(|count| write!(f, "{count:>12}"))?;
            }
            writeln!(f)?;
        }
        list(f, "Brokers", &objects.brokers, |f, row| {
            writeln!(f, "  {}  {}", name(row), row.state)
        })?;
        list(f, "Paused", &objects.paused, |f, row| {
            writeln!(f, "  {}  {}", name(row), shortened(row.paused.as_deref().unwrap_or_default()))
        })?;
        list(f, "Behind their plan's maintenance version", &objects.behind, |f, row| {
            let Behind { namespace, name, version, plan_version } = row;
            let version = version.as_deref().unwrap_or("an unknown version");
            writeln!(
                f,
                "  {}",
                shortened(&format!(
                    "{namespace}/{name}  has {version}; its plan has {plan_version}"
                ))
            )
        })?;
        list(f, "Worth a look", &objects.notices, stuck)?;
        list(f, "Needs a person", &objects.stuck, stuck)
    }
}

fn list<T>(
    f: &mut Formatter<'_>,
    title: &str,
    rows: &[T],
    show: fn(&mut Formatter<'_>, &T) -> fmt::Result,
) -> fmt::Result {
    if !rows.is_empty() {
        writeln!(f, "\n{title}:")?;
    }
    rows.iter().take(MAX_ROWS).try_for_each(|row| show(f, row))?;
    match rows.len().saturating_sub(MAX_ROWS) {
        0 => Ok(()),
        more => writeln!(f, "  and {more} more; use -n or --output json"),
    }
}

fn name(row: &Row) -> String {
    let slash = if row.namespace.is_empty() { "" } else { "/" };
    printable(&format!("{}/{}{slash}{}", row.kind, row.namespace, row.name))
}

fn shortened(text: &str) -> String {
    printable(&syntax::shortened(text, MAX_MESSAGE))
}

fn stuck(f: &mut Formatter<'_>, row: &Row) -> fmt::Result {
    let age = row.age_seconds.map(|seconds| format!(" for {}", age(seconds))).unwrap_or_default();
    writeln!(f, "  {}  {}{age}", name(row), row.state)?;
    if let Some(plan) = &row.plan_in_force {
        writeln!(f, "    It is on the plan {}", shortened(plan))?;
    }
    if !row.reason.is_empty() {
        writeln!(f, "    {}", shortened(&format!("{}: {}", row.reason, row.message)))?;
    }
    writeln!(f, "    Next: {}", row.next.unwrap_or_default())
}
