//! What a command did to a cluster, as a table and a few lines.

use std::{
    collections::BTreeMap,
    fmt::{self, Display, Formatter},
};

use crate::syntax::printable;

/// What a command did, and what it did not.
#[derive(Default)]
pub struct Report {
    rows: Vec<(String, BTreeMap<&'static str, usize>)>,
    columns: Vec<&'static str>,
    notes: Vec<String>,
    errors: Vec<String>,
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

    /// Adds a line about one object.
    pub fn note_on(&mut self, subject: impl Display, text: impl Display) {
        self.note(format!("{subject}: {text}."));
    }

    /// Records something that keeps the command from succeeding.
    pub fn error(&mut self, subject: impl Display, cause: impl Display) {
        self.errors.push(printable(&format!("{subject}: {cause:#}")));
    }

    /// Fails with this message if there is any error.
    pub fn check(&self, message: &'static str) -> anyhow::Result<()> {
        anyhow::ensure!(self.errors.is_empty(), message);
        Ok(())
    }

    /// How many errors there are.
    pub fn error_count(&self) -> usize {
        self.errors.len()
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
        self.errors.iter().try_for_each(|error| writeln!(f, "problem: {error}"))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))
    }
}
