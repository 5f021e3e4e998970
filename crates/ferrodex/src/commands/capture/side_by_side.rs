//! Prints two JSON values in two columns, with their equal lines beside each other.

use std::time::Duration;

use anyhow::Result;
use comfy_table::{ColumnConstraint, ContentArrangement, Table, Width, presets};
use dialoguer::console::Term;
use serde_json::Value;
use similar::{DiffTag, TextDiff};

use crate::terminal::{self, single_line};

/// For output that does not go to a terminal.
const DEFAULT_WIDTH: u16 = 160;
/// After this long, the rest is aligned only roughly.
const ALIGNMENT_TIMEOUT: Duration = Duration::from_secs(2);

/// Each side has a title. A `≠` between the columns marks where they differ.
pub(super) fn print((left_title, left): (&str, &Value), (right_title, right): (&str, &Value)) -> Result<()> {
    let texts = [left, right].map(|value| format!("{value:#}"));
    let [left, right] = texts.each_ref().map(|text| text.lines().collect::<Vec<_>>());
    let cell = |line: Option<&&str>| line.map(single_line).unwrap_or_default();

    let mut table = Table::new();
    let width = Term::stdout().size_checked().map_or(DEFAULT_WIDTH, |(_, columns)| columns);
    table.load_style(presets::NOTHING).set_width(width).set_content_arrangement(ContentArrangement::Dynamic);
    table.set_header([single_line(left_title), String::new(), single_line(right_title)]);
    for operation in TextDiff::configure().timeout(ALIGNMENT_TIMEOUT).diff_slices(&left, &right).ops() {
        let (left, right) = (&left[operation.old_range()], &right[operation.new_range()]);
        let mark = if operation.tag() == DiffTag::Equal { "" } else { "≠" };
        for index in 0..left.len().max(right.len()) {
            table.add_row([cell(left.get(index)), mark.to_owned(), cell(right.get(index))]);
        }
    }
    let half = ColumnConstraint::Absolute(Width::Percentage(48));
    table.set_constraints([half, ColumnConstraint::ContentWidth, half]);
    terminal::print(format_args!("\n{}", table.trim_fmt()))
}
