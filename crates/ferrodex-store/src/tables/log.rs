//! The table of the request log: `requests`.

use std::time::Duration;

use ferrodex_core::log::record::{LogRecord, Outcome};
use jiff::Timestamp;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use crate::db::Database;
use crate::db::Error;
use crate::db::Lock;
use crate::db::batch;
use crate::db::before;
use crate::tables::key_usage;
use crate::tables::latest;
use crate::tables::threads;
use crate::tables::totals;

/// A record and its place in the log. Places rise in the order that requests ended, and are never reused.
#[derive(Debug, Clone)]
pub struct Logged {
    pub seq: i64,
    pub record: LogRecord,
}

/// Which requests are wanted. The default is all.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// The start of the request's id.
    pub id: Option<String>,
    pub thread: Option<String>,
    /// The name of the client key.
    pub key: Option<String>,
    /// The provider of the last send.
    pub provider: Option<String>,
    /// The model of the last send, as `model` or `provider/model`.
    pub model: Option<String>,
    pub failed: bool,
    /// Only those that took more than one send.
    pub resent: bool,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Only those whose `seq` is above, or below, this one.
    pub after: Option<i64>,
    pub before: Option<i64>,
}

impl Database {
    /// Logs `records` and adds them to every sum, all or nothing, keeping about `max_rows` in the log.
    pub async fn append(&mut self, records: &[LogRecord], max_rows: u64) -> Result<(), Error> {
        let mut transaction = self.begin(Lock::Log).await?;
        add(&mut transaction, records, max_rows).await?;
        Ok(transaction.commit().await?)
    }

    /// Deletes some of the rows that are too old or too many, and counts them.
    pub(crate) async fn prune_log(&mut self, retention: Duration, max_rows: u64, now: Timestamp) -> Result<u64, Error> {
        let sql = "DELETE FROM requests WHERE seq IN (SELECT seq FROM requests WHERE started_at < $1 LIMIT 500)";
        let old = sqlx::query(sql).bind(before(now, retention)).execute(&mut self.connection).await?;
        Ok(old.rows_affected() + prune_by_size(&mut self.connection, max_rows).await?)
    }

    /// The last `limit` requests that pass `filter`, the latest first.
    pub async fn requests(&mut self, filter: &Filter, limit: u32) -> Result<Vec<Logged>, Error> {
        let (mut provider, mut model) = (filter.provider.clone(), filter.model.clone());
        // A model's own name may have a slash too, so the log says which reading is meant.
        if let Some((prefix, rest)) = filter.model.as_deref().and_then(|model| model.split_once('/')) {
            let sql = "SELECT seq FROM requests WHERE model = $1 AND provider || '' = $2 LIMIT 1";
            let found = sqlx::query(sql).bind(rest).bind(prefix).fetch_optional(&mut self.connection).await?;
            if found.is_some() && provider.as_deref().is_none_or(|provider| provider == prefix) {
                (provider, model) = (Some(prefix.to_owned()), Some(rest.to_owned()));
            }
        }
        // The planner has no statistics. The `|| ''` keeps it off an index when another is sure to be narrower.
        let by_thread = filter.thread.is_some();
        let texts = [
            ("substr(id, 1, length($)) = $", &filter.id),
            ("thread = $", &filter.thread),
            ("client <> '' AND client = $", &filter.key),
            (if by_thread || model.is_some() { "provider || '' = $" } else { "provider = $" }, &provider),
            (if by_thread { "model || '' = $" } else { "model = $" }, &model),
        ];
        let numbers = [
            ("started_at >= $", filter.since.map(Timestamp::as_millisecond)),
            ("started_at < $", filter.until.map(Timestamp::as_millisecond)),
            ("seq > $", filter.after),
            ("seq < $", filter.before),
        ];
        let texts = texts.into_iter().filter_map(|(test, value)| Some((test, value.as_deref()?)));
        let numbers = numbers.into_iter().filter_map(|(test, value)| Some((test, value?)));
        let flags = [("failed = 1", filter.failed), ("resent = 1", filter.resent)];
        // Only the tests in use are written, so that the planner can pick an index for them.
        let tests = texts.clone().map(|(test, _)| test).chain(numbers.clone().map(|(test, _)| test));
        let tests = tests.chain(flags.into_iter().filter_map(|(test, wanted)| wanted.then_some(test)));
        let tests: String =
            tests.zip(1..).map(|(test, n)| format!(" AND {}", test.replace('$', &format!("${n}")))).collect();
        let sql = format!("SELECT seq, record FROM requests WHERE true{tests} ORDER BY seq DESC LIMIT {limit}");
        let query = texts.fold(sqlx::query(AssertSqlSafe(sql)), |query, (_, text)| query.bind(text));
        let query = numbers.fold(query, |query, (_, number)| query.bind(number));
        let rows = query.fetch_all(&mut self.connection).await?;
        rows.iter()
            .map(|row| Ok(Logged { seq: row.try_get(0)?, record: serde_json::from_str(row.try_get(1)?)? }))
            .collect()
    }
}

/// The caller holds [`Lock::Log`].
pub(crate) async fn add(connection: &mut AnyConnection, records: &[LogRecord], max_rows: u64) -> Result<(), Error> {
    let mut rows = Vec::with_capacity(records.len());
    for record in records {
        rows.push((
            &record.id,
            record.started_at.as_millisecond(),
            &record.thread,
            record.provider.as_deref().unwrap_or_default(),
            record.model.as_ref().unwrap_or(&record.requested_model),
            u8::from(record.outcome == Outcome::Failed),
            u8::from(record.send_count > 1),
            record.client_key.as_deref().unwrap_or_default(),
            serde_json::to_string(record)?,
        ));
    }
    let sql = "INSERT INTO requests (id, started_at, thread, provider, model, failed, resent, client, record)
        SELECT value->>0, CAST(value->>1 AS BIGINT), value->>2, value->>3, value->>4, CAST(value->>5 AS BIGINT),
            CAST(value->>6 AS BIGINT), value->>7, value->>8
        FROM json_each($1)";
    sqlx::query(sql).bind(batch(rows)?).execute(&mut *connection).await?;
    totals::add(connection, records).await?;
    key_usage::add(connection, records).await?;
    threads::add(connection, records).await?;
    latest::add(connection, records).await?;
    prune_by_size(connection, max_rows).await.map(drop)
}

async fn prune_by_size(connection: &mut AnyConnection, max_rows: u64) -> Result<u64, Error> {
    let sql = "DELETE FROM requests WHERE seq IN
        (SELECT seq FROM requests WHERE seq <= (SELECT max(seq) FROM requests) - $1 ORDER BY seq LIMIT 500)";
    let max_rows = i64::try_from(max_rows).unwrap_or(i64::MAX);
    Ok(sqlx::query(sql).bind(max_rows).execute(connection).await?.rows_affected())
}
