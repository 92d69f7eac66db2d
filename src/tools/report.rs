//! What the commands that work through a whole cluster share: patience, progress and a report.

use std::{
    collections::BTreeMap,
    fmt,
    fmt::{Display, Formatter},
};

use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::syntax::path::printable;

/// The most objects that are worked on at once.
const CONCURRENCY: usize = 8;

/// A counter on standard error, which shows only on a terminal.
pub fn progress(title: &str, total: Option<usize>) -> ProgressBar {
    let template = if total.is_some() { "{msg} {wide_bar} {pos}/{len}" } else { "{msg} {pos}" };
    let bar = ProgressBar::new(total.unwrap_or(0) as u64)
        .with_message(title.to_owned())
        .with_finish(ProgressFinish::AndClear);
    bar.with_style(
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
    )
}

/// Does a job for each item, a few at a time, and returns the results in the items' order.
pub async fn each<I: Copy, T>(
    bar: &ProgressBar,
    items: &[I],
    job: impl AsyncFn(I) -> T,
) -> Vec<(I, T)> {
    let run = async |(index, &item): (usize, &I)| (index, (item, job(item).await), bar.inc(1));
    let mut results: Vec<_> = stream::iter(items.iter().enumerate())
        .map(run)
        .buffer_unordered(CONCURRENCY)
        .collect()
        .await;
    results.sort_by_key(|(index, ..)| *index);
    results.into_iter().map(|(_, result, ())| result).collect()
}

/// What a command did, and what it did not.
#[derive(Default)]
pub struct Report {
    rows: Vec<(String, BTreeMap<&'static str, usize>)>,
    columns: Vec<&'static str>,
    notes: Vec<String>,
    problems: Vec<String>,
}

impl Report {
    /// Adds to one cell of the table.
    pub fn count(&mut self, row: &str, column: &'static str, number: usize) {
        if !self.columns.contains(&column) {
            self.columns.push(column);
        }
        let at = self.rows.iter().position(|(name, _)| name == row).unwrap_or_else(|| {
            self.rows.push((row.to_owned(), BTreeMap::new()));
            self.rows.len() - 1
        });
        *self.rows[at].1.entry(column).or_default() += number;
    }

    /// Adds a line below the table.
    pub fn note(&mut self, text: impl Display) {
        self.notes.push(printable(&text.to_string()));
    }

    /// Records something that keeps the command from succeeding.
    pub fn problem(&mut self, subject: impl Display, cause: impl Display) {
        self.problems.push(printable(&format!("{subject}: {cause:#}")));
    }

    /// How many problems there are.
    pub fn problems(&self) -> usize {
        self.problems.len()
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(width) = self.rows.iter().map(|(name, _)| name.len()).max() {
            writeln!(f, "{:width$}  {}", "", self.columns.join("  ").to_uppercase())?;
            for (name, cells) in &self.rows {
                write!(f, "{name:width$}")?;
                self.columns.iter().try_for_each(|column| {
                    write!(f, "  {:1$}", cells.get(column).unwrap_or(&0), column.len())
                })?;
                writeln!(f)?;
            }
        }
        self.problems.iter().try_for_each(|problem| writeln!(f, "problem: {problem}"))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))
    }
}
