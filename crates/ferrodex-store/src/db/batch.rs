//! Passes many rows to one statement.
//!
//! A batch is bound as one JSON array of rows, which the statement takes apart with `json_each`. The statement is then
//! prepared once and runs once, however many rows there are.

use std::io;

use serde::{Serialize, Serializer};
use serde_json::ser::{CharEscape, CompactFormatter, Formatter};

use super::error::Error;

/// Builds the argument of `json_each`. Each row is a tuple, whose elements the statement reads as `value->>0`,
/// `value->>1` and so on.
pub(crate) fn json_batch<Row: Serialize>(rows: impl IntoIterator<Item = Row>) -> Result<String, Error> {
    let mut json = Vec::new();
    serde_json::Serializer::with_formatter(&mut json, NulReplacingFormatter).collect_seq(rows)?;
    Ok(String::from_utf8(json).map_err(io::Error::other)?)
}

/// Writes U+FFFD in place of U+0000. PostgreSQL's text cannot hold U+0000, so one name that contained it would make
/// its whole batch fail at every retry.
struct NulReplacingFormatter;

impl Formatter for NulReplacingFormatter {
    fn write_char_escape<W: ?Sized + io::Write>(&mut self, writer: &mut W, escape: CharEscape) -> io::Result<()> {
        match escape {
            CharEscape::AsciiControl(0) => writer.write_all("\u{fffd}".as_bytes()),
            escape => CompactFormatter.write_char_escape(writer, escape),
        }
    }
}
