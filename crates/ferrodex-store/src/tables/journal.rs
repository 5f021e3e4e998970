//! What the lines of the [journal](crate::db::journal) hold, and how they are moved to the tables.
//!
//! A record may be read twice, and is then recognised by its row in the log. So it counts once unless `logMaxRows` is
//! so low that its row is pruned within that moment.
//!
//! A line is a log record as JSON. Or it is a deferred ledger write: its first key, a space, and its rows as JSON.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fs, slice};

use ferrodex_core::log::record::LogRecord;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use sqlx::{AnyConnection, Connection};

use super::ledger::{KeyedLedgerWrite, fact_batch, insert_facts};
use super::log;
use crate::db::journal::or_skip;
use crate::db::unreadable::SkippedRows;
use crate::db::{Database, DatabaseLock, Error};

/// Returns the lines for a finished request. Each starts with its newline, so that a torn write spoils no later line.
pub(crate) fn lines(record: &LogRecord, deferred: &[Arc<KeyedLedgerWrite>]) -> Result<String, Error> {
    let mut lines = String::new();
    for write in deferred {
        let Some(first) = write.entries.facts.first() else { continue };
        lines.extend(["\n", &first.key.to_string(), " ", &fact_batch(slice::from_ref(write))?]);
    }
    lines.extend(["\n", &serde_json::to_string(record)?]);
    Ok(lines)
}

#[derive(Default)]
struct JournalEntries<'a> {
    records: Vec<LogRecord>,
    /// Each record as it was written.
    documents: Vec<String>,
    /// The rows of the latest write for each first key.
    facts: BTreeMap<&'a str, &'a str>,
}

impl<'a> JournalEntries<'a> {
    fn parse(files: &'a [String]) -> Self {
        let mut entries = Self::default();
        let mut skipped = SkippedRows::in_table("inbox");
        let mut facts = Vec::new();
        for line in files.iter().flat_map(|file| file.lines()) {
            if !line.starts_with('{') {
                facts.extend(line.split_once(' '));
            } else if let Some(record) = skipped.keep_readable(serde_json::from_str(line).map_err(Error::from)) {
                entries.records.push(record);
                entries.documents.push(line.to_owned());
            }
        }
        skipped.warn();
        for (key, rows) in facts.into_iter().rev() {
            if !entries.facts.contains_key(key) && serde_json::from_str::<IgnoredAny>(rows).is_ok() {
                entries.facts.insert(key, rows);
            }
        }
        entries
    }
}

impl Database {
    /// Moves all that is in the journal to the log, which keeps about `max_rows`. Returns how many records the database
    /// has refused, which are dropped.
    pub(crate) fn collect_journal(&mut self, max_rows: u64) -> BoxFuture<'_, Result<u64, Error>> {
        Box::pin(async move {
            let mut files = self.location.journal().map(|journal| journal.close_files()).unwrap_or_default();
            if files.is_empty() {
                return Ok(0);
            }
            let mut transaction = self.begin(DatabaseLock::Log).await?;
            let mut texts = Vec::new();
            files.retain(|file| {
                let Some(bytes) = or_skip(file, fs::read(file)) else { return false };
                // A torn write may end within a character.
                texts.push(String::from_utf8_lossy(&bytes).into_owned());
                true
            });
            let JournalEntries { records, documents, facts } = JournalEntries::parse(&texts);
            for rows in facts.into_values() {
                let insert = sqlx::query(insert_facts!()).bind(rows).bind(Timestamp::now().as_millisecond());
                match insert.execute(&mut *transaction).await.map_err(Error::from) {
                    Err(error) if !error.is_refused_data() => return Err(error),
                    _ => {}
                }
            }
            let mut refused_count = 0;
            if !add_unless_refused(&mut transaction, &records, &documents).await? {
                for (record, document) in records.chunks(1).zip(documents.chunks(1)) {
                    refused_count += u64::from(!add_unless_refused(&mut transaction, record, document).await?);
                }
            }
            transaction.commit().await?;
            if refused_count > 0 {
                tracing::warn!("the database refuses the log rows of {refused_count} requests, which are dropped");
            }
            for file in files {
                or_skip(&file, fs::remove_file(&file));
            }
            // Until the files are gone, their rows have to stay, or another process would take them for new ones.
            log::prune_by_size(&mut self.connection, max_rows).await?;
            Ok(refused_count)
        })
    }
}

/// Logs those of `records` that are new. Returns false, with nothing changed, if the database refuses one.
async fn add_unless_refused(
    connection: &mut AnyConnection,
    records: &[LogRecord],
    documents: &[String],
) -> Result<bool, Error> {
    let mut savepoint = connection.begin().await?;
    match log::add_new(&mut savepoint, records, documents, u64::MAX).await {
        Ok(()) => savepoint.commit().await?,
        Err(error) if error.is_refused_data() => {
            savepoint.rollback().await?;
            return Ok(false);
        }
        Err(error) => return Err(error),
    }
    Ok(true)
}
