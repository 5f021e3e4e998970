//! The one way to print.
//!
//! Model names, provider errors and file contents come from outside, so everything printed here has its control
//! characters spelled out: none of it can move the cursor, retitle the window or reorder a line.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use serde::Serialize;

/// Whoever read our output has gone, as `head` does. `main` ends quietly on it.
#[derive(Debug)]
pub(crate) struct Closed;

impl Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the output was closed")
    }
}

impl std::error::Error for Closed {}

/// Prints a result on stdout, and ends the line.
pub(crate) fn say(text: impl Display) -> Result<()> {
    raw((spell_out(&text.to_string(), is_layout) + "\n").as_bytes())
}

/// Prints a warning or a hint on stderr, and ends the line. There is nowhere to report a failure to.
pub(crate) fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", spell_out(&text.to_string(), is_layout));
}

/// Prints `value` as indented JSON.
pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    say(serde_json::to_string_pretty(value)?)
}

/// Prints `value` as JSON on one line.
pub(crate) fn json_line(value: &impl Serialize) -> Result<()> {
    say(serde_json::to_string(value)?)
}

/// Prints aligned columns, one line for each row.
pub(crate) fn table<Row>(header: &[&str], rows: impl IntoIterator<Item = Row>) -> Result<()>
where
    Row: IntoIterator<Item: Display>,
{
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.into_iter().map(one_line));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    say(table.trim_fmt())
}

/// Prints bytes that ferrodex itself wrote, such as a completion script, exactly.
pub(crate) fn raw(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(Closed.into()),
        written => written.context("cannot write the output"),
    }
}

/// Outside text made safe for a prompt or one field of a line: its line breaks and tabs are spelled out too.
pub(crate) fn one_line(text: impl Display) -> String {
    spell_out(&text.to_string(), |_| false)
}

static LOG_FILE: OnceLock<File> = OnceLock::new();

/// Where the log goes: stderr, until a client takes the terminal.
pub(crate) fn log() -> Box<dyn Write> {
    match LOG_FILE.get() {
        Some(file) => Box::new(file),
        None => Box::new(io::stderr()),
    }
}

/// Sends the log to `file` from now on, since a stray line would tear a client's screen.
pub(crate) fn divert_log(file: File) {
    let _ = LOG_FILE.set(file);
}

/// A percentage on stderr, if that is a terminal. Dropping it wipes the line.
pub(crate) struct Progress {
    label: &'static str,
    done: u64,
    total: u64,
    shown: Option<u64>,
}

impl Progress {
    pub(crate) fn new(label: &'static str, total: u64) -> Self {
        Self { label, done: 0, total, shown: None }
    }

    pub(crate) fn advance(&mut self, amount: usize) {
        self.done += amount as u64;
        let percent = (self.done * 100 / self.total.max(1)).min(100);
        if self.shown.replace(percent) != Some(percent) {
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

fn is_layout(c: char) -> bool {
    matches!(c, '\n' | '\t')
}

/// Writes control characters as JSON does, so that JSON stays valid and keeps its meaning.
fn spell_out(text: &str, keep: fn(char) -> bool) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (c.is_control() || reorders) && !keep(c) {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\u{1b}]0;title\u{7}\r\u{9b}2J\u{202e}\n\t";

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(one_line(HOSTILE), r"é\u001b]0;title\u0007\u000d\u009b2J\u202e\u000a\u0009");
        assert!(spell_out(HOSTILE, is_layout).ends_with("\\u202e\n\t"));
    }

    #[test]
    fn json_keeps_its_meaning() {
        let printed = spell_out(&serde_json::to_string_pretty(&[HOSTILE]).unwrap(), is_layout);
        assert_eq!(serde_json::from_str::<[String; 1]>(&printed).unwrap(), [HOSTILE]);
    }
}
