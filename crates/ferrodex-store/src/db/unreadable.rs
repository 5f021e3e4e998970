//! Skips rows that cannot be read, so that they hide no others.
//!
//! A row may be damaged. It may also have been written by a later version, because replicas are upgraded one at a time.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use sqlx::any::AnyRow;

use super::error::Error;

/// Turns, pages and `logs --follow` read the same rows again and again, so each table is reported at most this often.
const WARNING_INTERVAL: Duration = Duration::from_mins(10);

/// When each table was last reported. It has at most one entry for each table.
static LAST_WARNINGS: Mutex<BTreeMap<&str, Instant>> = Mutex::new(BTreeMap::new());

/// Counts the rows that one read of a table skips.
#[must_use = "call `warn` after the read"]
pub(crate) struct SkippedRows {
    table: &'static str,
    count: usize,
}

impl SkippedRows {
    pub(crate) fn in_table(table: &'static str) -> Self {
        Self { table, count: 0 }
    }

    /// Returns what was read from a row, or counts the row if that failed.
    ///
    /// The error is discarded, because its message may quote the row.
    pub(crate) fn keep_readable<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        if result.is_err() {
            self.count += 1;
        }
        result.ok()
    }

    /// Logs one warning with the count, unless no row was skipped or the table was reported recently.
    pub(crate) fn warn(self) {
        let Self { table, count } = self;
        if count == 0 {
            return;
        }
        let mut last_warnings = LAST_WARNINGS.lock().unwrap_or_else(PoisonError::into_inner);
        if last_warnings.get(table).is_some_and(|time| time.elapsed() < WARNING_INTERVAL) {
            return;
        }
        last_warnings.insert(table, Instant::now());
        drop(last_warnings);
        let rows = if count == 1 { "row" } else { "rows" };
        tracing::warn!(
            "skipped {count} unreadable {rows} in the table `{table}`; if a newer ferrodex uses this database, \
             upgrade this one"
        );
    }
}

/// Converts `rows` with `read`, and leaves out those for which it fails.
pub(crate) fn read_readable_rows<T>(
    table: &'static str,
    rows: &[AnyRow],
    read: impl Fn(&AnyRow) -> Result<T, Error>,
) -> Vec<T> {
    let mut skipped = SkippedRows::in_table(table);
    let mut values = Vec::with_capacity(rows.len());
    for row in rows {
        values.extend(skipped.keep_readable(read(row)));
    }
    skipped.warn();
    values
}
