//! What the commands write and ask. Brokers' and users' text passes through here, and stays text.

use std::io::{self, Write};

use anyhow::ensure;
use comfy_table::{ColumnConstraint, ContentArrangement, Width, presets::NOTHING};
use serde::Serialize;

use crate::syntax::{json, printable, shortened};

const USUAL_WIDTH: u16 = 80;
/// The most bytes in a table's cell. JSON output has all.
const MAX_CELL: usize = 1000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Output {
    /// Form of the output
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "text")]
    format: Format,
}

impl Output {
    pub fn print<T: Serialize>(
        &self,
        value: &T,
        as_text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        match self.format {
            Format::Text => print(&as_text(value)),
            Format::Json => print_json(value)?,
        }
        Ok(())
    }
}

/// Writes text that is safe already. A closed pipe ends no command halfway.
pub fn print(text: &str) {
    drop(io::stdout().write_all(text.as_bytes()));
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(&(json::printable(value)? + "\n"));
    Ok(())
}

/// Text on one line, with nothing that a terminal would obey.
pub fn line(text: &str) -> String {
    printable(&text.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// Writes a result to standard output.
pub fn say(text: &str) {
    print(&(line(text) + "\n"));
}

/// Writes to standard error.
pub fn remark(text: &str) {
    drop(writeln!(io::stderr(), "{}", line(text)));
}

/// Fails unless the user answers yes.
pub fn confirm(question: &str) -> anyhow::Result<()> {
    drop(write!(io::stderr(), "{question} [y/N] "));
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer)? == 0 {
        remark("");
    }
    ensure!(
        ["y", "yes"].contains(&&*answer.trim().to_lowercase()),
        "nothing was deleted; answer y, or pass --yes"
    );
    Ok(())
}

/// Rows in columns, wrapped to the terminal's width. A column with a title and no content is left out.
pub struct Table<const N: usize> {
    titles: Option<[&'static str; N]>,
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(titles: [&'static str; N]) -> Self {
        Self { titles: Some(titles), rows: Vec::new() }
    }

    pub fn untitled() -> Self {
        Self { titles: None, rows: Vec::new() }
    }

    pub fn add(&mut self, cells: [&str; N]) {
        self.rows.push(cells.map(|cell| line(&shortened(cell, MAX_CELL))));
    }

    /// Adds a paragraph to the last cell, unless it is empty.
    pub fn add_below(&mut self, text: &str) {
        if let Some(cell) =
            self.rows.last_mut().and_then(|row| row.last_mut()).filter(|_| !text.is_empty())
        {
            *cell =
                [cell.as_str(), &line(&shortened(text, MAX_CELL))].join("\n").trim_start().into();
        }
    }

    pub fn render(&self) -> String {
        let width =
            terminal_size::terminal_size_of(io::stdout()).map_or(USUAL_WIDTH, |(width, _)| width.0);
        let used: Vec<_> =
            (0..N).filter(|&at| self.rows.iter().any(|row| !row[at].is_empty())).collect();
        let mut table = comfy_table::Table::new();
        table
            .load_style(NOTHING)
            .set_content_arrangement(ContentArrangement::Dynamic)
            .set_width(width);
        if let Some(titles) = self.titles {
            table.add_row(used.iter().map(|&at| titles[at]));
        }
        table.add_rows(self.rows.iter().map(|row| used.iter().map(|&at| &row[at])));
        for (at, column) in table.column_iter_mut().enumerate() {
            let is_last = at + 1 == used.len();
            column.set_padding((0, if is_last { 0 } else { 2 }));
            if !is_last {
                column.set_constraint(ColumnConstraint::UpperBoundary(Width::Percentage(40)));
            }
        }
        table.trim_fmt() + "\n"
    }
}

/// Text that is wrapped as a table is.
pub fn paragraph(text: &str) -> String {
    let mut table = Table::untitled();
    table.add([text]);
    table.render()
}
