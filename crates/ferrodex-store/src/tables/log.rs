//! The `requests` table, which is the request log.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use ferrodex_core::log::record::{LogRecord, Outcome};
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::{Any, AnyConnection, Arguments, AssertSqlSafe, Encode, Row, Type};

use super::{cache_misses, key_usage, latest, threads, totals};
use crate::db::batch::json_batch;
use crate::db::columns::{millis_before, read_json};
use crate::db::unreadable::SkippedRows;
use crate::db::{Database, DatabaseLock, Error};

/// How many rows to read at least, once a page has turned out to have unreadable rows.
const REFILL_ROWS: usize = 256;

/// The condition of the index `moved_requests`: a send of the request has a reason that can change the target.
const MOVED: &str =
    r#"(record LIKE '%"next-target"%' OR record LIKE '%"cooldown-over"%' OR record LIKE '%"limit-ended"%')"#;

/// One row of the request log.
#[derive(Debug, Clone)]
pub struct LogRow {
    /// The row's sequence number. Numbers rise in the order in which requests ended, and are never reused.
    pub seq: i64,
    pub record: LogRecord,
}

/// Selects rows of the request log. The default selects all.
#[derive(Debug, Clone, Default)]
pub struct LogFilter {
    /// The start of the request's id.
    pub id: Option<String>,
    pub thread: Option<String>,
    /// The name of the client key. An empty name selects the requests that had no key.
    pub key: Option<String>,
    /// The provider of the last send.
    pub provider: Option<String>,
    /// The model of the last send, as `model` or `provider/model`.
    pub model: Option<String>,
    /// Selects only requests that failed.
    pub failed: bool,
    /// Selects only requests that took more than one send.
    pub resent: bool,
    /// Selects requests that started at or after this time.
    pub since: Option<Timestamp>,
    /// Selects requests that started before this time.
    pub until: Option<Timestamp>,
    /// Selects rows whose `seq` is greater than this.
    pub after: Option<i64>,
    /// Selects rows whose `seq` is less than this.
    pub before: Option<i64>,
}

/// Which sends the provider and the model of a [`LogFilter`] are compared with.
#[derive(Clone, Copy)]
enum Sends {
    Last,
    /// Every send of a request that may have gone to more than one target.
    OfMovedRequest,
}

impl Database {
    /// Adds those of `records` that are new to the log and to every table that summarises it, in one transaction. The
    /// log is pruned to about `max_rows`.
    pub async fn append(&mut self, records: &[LogRecord], max_rows: u64) -> Result<(), Error> {
        let mut transaction = self.begin(DatabaseLock::Log).await?;
        add_new(&mut transaction, records, &documents_of(records)?, max_rows).await?;
        Ok(transaction.commit().await?)
    }

    /// Deletes a limited number of rows that are too old or beyond `max_rows`, and returns how many.
    pub(crate) async fn prune_log(&mut self, retention: Duration, max_rows: u64, now: Timestamp) -> Result<u64, Error> {
        let sql = "DELETE FROM requests WHERE seq IN (SELECT seq FROM requests WHERE started_at < $1 LIMIT 500)";
        let by_age = sqlx::query(sql).bind(millis_before(now, retention)).execute(&mut self.connection).await?;
        Ok(by_age.rows_affected() + prune_by_size(&mut self.connection, max_rows).await?)
    }

    /// Returns the last `limit` requests that match `filter`, the latest first.
    ///
    /// Unreadable rows do not count towards `limit`, so a shorter result always means that no older request matches.
    pub async fn requests(&mut self, filter: &LogFilter, limit: u32) -> Result<Vec<LogRow>, Error> {
        let filter = self.split_provider_from_model(filter).await?;
        self.read_requests(filter, Sends::Last, limit as usize).await
    }

    /// The same as [`Self::requests`], but the filter's provider and model may be those of any send.
    pub async fn requests_by_any_send(&mut self, filter: &LogFilter, limit: u32) -> Result<Vec<LogRow>, Error> {
        let limit = limit as usize;
        let mut rows = self.read_requests(filter.clone(), Sends::Last, limit).await?;
        if filter.provider.is_none() {
            return Ok(rows);
        }
        // Once the page is full, only a later row can get onto it.
        let after = rows.last().filter(|_| rows.len() == limit).map(|oldest| oldest.seq).or(filter.after);
        rows.extend(self.read_requests(LogFilter { after, ..filter.clone() }, Sends::OfMovedRequest, limit).await?);
        rows.sort_by_key(|row| Reverse(row.seq));
        rows.dedup_by_key(|row| row.seq);
        rows.truncate(limit);
        Ok(rows)
    }

    async fn read_requests(&mut self, mut filter: LogFilter, sends: Sends, limit: usize) -> Result<Vec<LogRow>, Error> {
        let mut skipped = SkippedRows::in_table("requests");
        let mut requests = Vec::new();
        let mut batch_size = limit;
        while requests.len() < limit {
            let rows = self.fetch_requests(&filter, sends, batch_size).await?;
            for row in &rows {
                if requests.len() == limit {
                    break;
                }
                requests.extend(skipped.keep_readable(read_request(row)));
                filter.before = Some(row.try_get("seq")?);
            }
            if rows.len() < batch_size {
                break;
            }
            batch_size = REFILL_ROWS.max(limit - requests.len());
        }
        skipped.warn();
        Ok(requests)
    }

    /// Returns `filter` with a `provider/model` split into its two fields.
    ///
    /// A model's own id may contain a slash too. The text is therefore split only if the log has a request to that
    /// provider and model.
    async fn split_provider_from_model(&mut self, filter: &LogFilter) -> Result<LogFilter, Error> {
        let mut split = filter.clone();
        if let Some((provider, model)) = filter.model.as_deref().and_then(|model| model.split_once('/'))
            && filter.provider.as_deref().is_none_or(|wanted| wanted == provider)
        {
            let sql = "SELECT seq FROM requests WHERE model = $1 AND provider || '' = $2 LIMIT 1";
            if sqlx::query(sql).bind(model).bind(provider).fetch_optional(&mut self.connection).await?.is_some() {
                split.provider = Some(provider.to_owned());
                split.model = Some(model.to_owned());
            }
        }
        Ok(split)
    }

    async fn fetch_requests(&mut self, filter: &LogFilter, sends: Sends, limit: usize) -> Result<Vec<AnyRow>, Error> {
        let WhereClause { sql: conditions, arguments } = match sends {
            Sends::Last => WhereClause::for_filter(filter)?,
            Sends::OfMovedRequest => WhereClause::for_moved_requests(filter)?,
        };
        let sql = format!("SELECT seq, record FROM requests WHERE true{conditions} ORDER BY seq DESC LIMIT {limit}");
        Ok(sqlx::query_with(AssertSqlSafe(sql), arguments).fetch_all(&mut self.connection).await?)
    }
}

/// The conditions of a query, each starting with `AND`, and the values of their parameters.
///
/// Only the conditions that are in use are written out, so that the planner can pick an index for them.
#[derive(Default)]
struct WhereClause {
    sql: String,
    arguments: AnyArguments,
}

impl WhereClause {
    fn for_filter(filter: &LogFilter) -> Result<Self, Error> {
        // The planner has no statistics, so it cannot tell which index is the most selective. We know that a thread
        // has fewer rows than a model, and a model fewer than a provider. Writing `|| ''` after a column keeps the
        // planner from using that column's index.
        let by_thread = filter.thread.is_some();
        let by_model = filter.model.is_some();
        let provider_condition = if by_thread || by_model { "provider || '' = $" } else { "provider = $" };
        let model_condition = if by_thread { "model || '' = $" } else { "model = $" };
        let key_condition = if by_thread || filter.key.as_deref() == Some("") {
            "client || '' = $"
        } else {
            // The index on `client` leaves out the empty name, and is used only if the query does too.
            "client <> '' AND client = $"
        };

        let mut clause = Self::default();
        clause.add("substr(id, 1, length($)) = $", filter.id.as_deref())?;
        clause.add("thread = $", filter.thread.as_deref())?;
        clause.add(key_condition, filter.key.as_deref())?;
        clause.add(provider_condition, filter.provider.as_deref())?;
        clause.add(model_condition, filter.model.as_deref())?;
        clause.add("started_at >= $", filter.since.map(Timestamp::as_millisecond))?;
        clause.add("started_at < $", filter.until.map(Timestamp::as_millisecond))?;
        clause.add("seq > $", filter.after)?;
        clause.add("seq < $", filter.before)?;
        if filter.failed {
            clause.sql.push_str(" AND failed = 1");
        }
        if filter.resent {
            clause.sql.push_str(" AND resent = 1");
        }
        Ok(clause)
    }

    fn for_moved_requests(filter: &LogFilter) -> Result<Self, Error> {
        let columns = LogFilter { provider: None, model: None, failed: false, resent: false, ..filter.clone() };
        let mut clause = Self::for_filter(&columns)?;
        clause.sql += &format!(" AND {MOVED}");
        // Each `+ 0` keeps the planner from an index that has more rows.
        if filter.resent {
            clause.sql.push_str(" AND resent + 0 = 1");
        }
        if filter.failed {
            clause.sql.push_str(" AND failed + 0 = 1");
        }
        // A send is stored with these two fields side by side.
        let provider = serde_json::to_string(&filter.provider)?;
        let model = filter.model.as_ref().map(serde_json::to_string).transpose()?.unwrap_or_default();
        clause.add("replace(record, $, '') <> record", Some(format!(r#""provider":{provider},"model":{model}"#)))?;
        Ok(clause)
    }

    /// Adds `condition` if there is a value. Each `$` in the condition stands for that value.
    fn add<'a>(&mut self, condition: &str, value: Option<impl Encode<'a, Any> + Type<Any>>) -> Result<(), Error> {
        let Some(value) = value else { return Ok(()) };
        self.arguments.add(value).map_err(sqlx::Error::Encode)?;
        let parameter = format!("${}", self.arguments.len());
        self.sql.push_str(" AND ");
        self.sql.push_str(&condition.replace('$', &parameter));
        Ok(())
    }
}

fn documents_of(records: &[LogRecord]) -> serde_json::Result<Vec<String>> {
    records.iter().map(serde_json::to_string).collect()
}

fn read_request(row: &AnyRow) -> Result<LogRow, Error> {
    Ok(LogRow { seq: row.try_get("seq")?, record: read_json(row, "record")? })
}

/// The same as [`add`], but it leaves out a record that is in the log already, or earlier in `records`.
pub(super) async fn add_new(
    connection: &mut AnyConnection,
    records: &[LogRecord],
    documents: &[String],
    max_rows: u64,
) -> Result<(), Error> {
    // The log has no index on ids, so the rows are found by their start times.
    let sql = "SELECT id FROM requests WHERE started_at IN (SELECT CAST(value->>0 AS BIGINT) FROM json_each($1))";
    let start_times = json_batch(records.iter().map(|record| (record.started_at.as_millisecond(),)))?;
    let logged_ids: Vec<String> = sqlx::query_scalar(sql).bind(start_times).fetch_all(&mut *connection).await?;
    let mut ids: HashSet<&String> = logged_ids.iter().collect();
    let is_new: Vec<bool> = records.iter().map(|record| ids.insert(&record.id)).collect();
    if !is_new.contains(&false) {
        return add(connection, records, documents, max_rows).await;
    }
    let new = records.iter().zip(documents).zip(is_new).filter(|(_, is_new)| *is_new);
    let (records, documents): (Vec<_>, Vec<_>) =
        new.map(|((record, document), _)| (record.clone(), document.clone())).unzip();
    add(connection, &records, &documents, max_rows).await
}

/// Does the work of [`Database::append`] inside the caller's transaction, which must hold [`DatabaseLock::Log`].
///
/// `documents` has the JSON to store for each record. It may have fields that this version does not know.
fn add<'a>(
    connection: &'a mut AnyConnection,
    records: &'a [LogRecord],
    documents: &'a [String],
    max_rows: u64,
) -> BoxFuture<'a, Result<(), Error>> {
    Box::pin(async move {
        let mut rows = Vec::with_capacity(records.len());
        for (record, document) in records.iter().zip(documents) {
            rows.push((
                &record.id,
                record.started_at.as_millisecond(),
                &record.thread,
                record.provider.as_deref().unwrap_or_default(),
                record.model.as_ref().unwrap_or(&record.requested_model),
                u8::from(record.outcome == Outcome::Failed),
                u8::from(record.send_count > 1),
                record.client_key.as_deref().unwrap_or_default(),
                document,
            ));
        }
        let sql = "INSERT INTO requests (id, started_at, thread, provider, model, failed, resent, client, record)
        SELECT value->>0, CAST(value->>1 AS BIGINT), value->>2, value->>3, value->>4, CAST(value->>5 AS BIGINT),
            CAST(value->>6 AS BIGINT), value->>7, value->>8
        FROM json_each($1)";
        sqlx::query(sql).bind(json_batch(rows)?).execute(&mut *connection).await?;
        totals::add(connection, records).await?;
        cache_misses::add(connection, records).await?;
        key_usage::add(connection, records).await?;
        threads::add(connection, records).await?;
        latest::add(connection, records).await?;
        prune_by_size(connection, max_rows).await?;
        Ok(())
    })
}

/// Deletes a limited number of the oldest rows beyond `max_rows`, and returns how many.
pub(super) async fn prune_by_size(connection: &mut AnyConnection, max_rows: u64) -> Result<u64, Error> {
    let sql = "DELETE FROM requests WHERE seq IN
        (SELECT seq FROM requests WHERE seq <= (SELECT max(seq) FROM requests) - $1 ORDER BY seq LIMIT 500)";
    let max_rows = i64::try_from(max_rows).unwrap_or(i64::MAX);
    Ok(sqlx::query(sql).bind(max_rows).execute(connection).await?.rows_affected())
}
