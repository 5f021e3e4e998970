//! All printing goes through this module.
//!
//! Model names, provider errors and file contents come from outside. Their control characters are escaped here, so
//! that they cannot move the cursor, retitle the window or reorder a line.

pub(crate) mod log;

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use dialoguer::console::Style;
use ferrodex_core::display::escape_controls;
use serde::Serialize;

/// The reader of stdout has closed it, as `head` does. `main` treats this error as a success.
#[derive(Debug)]
pub(crate) struct OutputClosed;

impl Display for OutputClosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the output was closed")
    }
}

impl std::error::Error for OutputClosed {}

/// Prints a result on stdout, and ends the line.
pub(crate) fn print(text: impl Display) -> Result<()> {
    print_raw((escape_controls(&text.to_string(), is_newline_or_tab) + "\n").as_bytes())
}

/// Prints a warning or a hint on stderr, and ends the line. A failure is ignored, as it cannot be reported.
pub(crate) fn eprint(text: impl Display) {
    let _ = io::stderr().write_all(stderr_line(text).as_bytes());
}

fn stderr_line(text: impl Display) -> String {
    let text = escape_controls(&text.to_string(), is_newline_or_tab);
    colour_labels(&text, &Style::new().for_stderr()) + "\n"
}

/// Prints lines that start with `ok`, `warn` or `FAIL`, which are coloured on a terminal.
pub(crate) fn print_labelled(text: impl Display) -> Result<()> {
    let text = escape_controls(&text.to_string(), is_newline_or_tab);
    print_raw((colour_labels(&text, &Style::new()) + "\n").as_bytes())
}

/// A [`Style`] has no effect unless its stream is a terminal and `NO_COLOR` is unset.
fn colour_labels(text: &str, style: &Style) -> String {
    let colour_line = |line: &str| {
        let (label, rest) = line.split_at(line.find(' ').unwrap_or(0));
        let style = match label {
            "ok" => style.clone().green(),
            "warn" | "warning:" => style.clone().yellow(),
            "FAIL" | "error:" => style.clone().red().bold(),
            _ => return line.to_owned(),
        };
        format!("{}{rest}", style.apply_to(label))
    };
    text.split_inclusive('\n').map(colour_line).collect()
}

/// Prints `value` as indented JSON.
pub(crate) fn print_json(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

/// Prints `value` as JSON on one line.
pub(crate) fn print_json_line(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string(value)?)
}

/// Prints aligned columns, one line for each row.
pub(crate) fn print_table<Row>(header: &[&str], rows: impl IntoIterator<Item = Row>) -> Result<()>
where
    Row: IntoIterator<Item: Display>,
{
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.into_iter().map(single_line));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    let table = table.trim_fmt();
    let (header, rows) = table.split_at(table.find('\n').unwrap_or(table.len()));
    print_raw(format!("{}{rows}\n", Style::new().bold().apply_to(header)).as_bytes())
}

/// Prints bytes without escaping them. Use it only for what ferrodex itself wrote, such as a completion script.
pub(crate) fn print_raw(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(OutputClosed.into()),
        written => written.context("cannot write the output"),
    }
}

/// Makes outside text escaped for a prompt or a table cell, by escaping its line breaks and tabs as well.
pub(crate) fn single_line(text: impl Display) -> String {
    escape_controls(&text.to_string(), |_| false)
}

/// Shows a percentage on stderr, if that is a terminal. Dropping it clears the line.
pub(crate) struct Progress {
    label: &'static str,
    done: u64,
    total: u64,
    shown_percent: Option<u64>,
}

impl Progress {
    pub(crate) fn new(label: &'static str, total: u64) -> Self {
        Self { label, done: 0, total, shown_percent: None }
    }

    pub(crate) fn advance(&mut self, amount: usize) {
        self.done += amount as u64;
        let percent = (self.done * 100 / self.total.max(1)).min(100);
        if self.shown_percent != Some(percent) {
            self.shown_percent = Some(percent);
            Self::overwrite(format_args!("{}: {percent}%", self.label));
        }
    }

    fn overwrite(line: impl Display) {
        if io::stderr().is_terminal() {
            let _ = write!(io::stderr(), "{line}\r");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        Self::overwrite(" ".repeat(self.label.len() + ": 100%".len()));
    }
}

/// Says on stderr, if that is a terminal, what a command is waiting for. Dropping it clears the line.
pub(crate) struct Activity(&'static str);

impl Activity {
    pub(crate) fn show(label: &'static str) -> Self {
        Progress::overwrite(format_args!("{label}…"));
        Self(label)
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        Progress::overwrite(" ".repeat(self.0.len() + 1));
    }
}

fn is_newline_or_tab(character: char) -> bool {
    matches!(character, '\n' | '\t')
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\u{1b}]0;title\u{7}\r\u{9b}2J\u{202e}\n\t";

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(single_line(HOSTILE), r"é\u001b]0;title\u0007\u000d\u009b2J\u202e\u000a\u0009");
        assert!(escape_controls(HOSTILE, is_newline_or_tab).ends_with("\\u202e\n\t"));
    }

    #[test]
    fn json_keeps_its_meaning() {
        let printed = escape_controls(&serde_json::to_string_pretty(&[HOSTILE]).unwrap(), is_newline_or_tab);
        assert_eq!(serde_json::from_str::<[String; 1]>(&printed).unwrap(), [HOSTILE]);
    }
}
