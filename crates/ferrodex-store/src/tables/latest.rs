//! The `latest` table, which holds the last send to each provider and the last report of each ChatGPT plan.

use std::collections::BTreeMap;

use ferrodex_core::log::record::{LogRecord, Outcome, SendRecord};
use ferrodex_core::log::usage::ChatGptPlan;
use ferrodex_core::time::MAX_CLOCK_SKEW;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::AnyConnection;
use sqlx::any::AnyRow;

use crate::db::batch::json_batch;
use crate::db::columns::{read_json, read_time};
use crate::db::unreadable::read_readable_rows;
use crate::db::{Database, Error};

/// The values of the `kind` column. [`super::clock`] has a third.
const SEND_KIND: &str = "send";
const PLAN_KIND: &str = "plan";

/// A value, and the time at which ferrodex saw it.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Observed<T> {
    pub seen_at: Timestamp,
    #[serde(flatten)]
    pub value: T,
}

impl Database {
    /// Returns each provider's last send that was not cancelled, the latest first.
    pub async fn last_sends(&mut self) -> Result<Vec<Observed<SendRecord>>, Error> {
        self.read_latest(SEND_KIND).await
    }

    /// Returns each ChatGPT account's last report of its usage limits, the latest first.
    pub async fn plans(&mut self) -> Result<Vec<Observed<ChatGptPlan>>, Error> {
        self.read_latest(PLAN_KIND).await
    }

    async fn read_latest<T: DeserializeOwned>(&mut self, kind: &str) -> Result<Vec<Observed<T>>, Error> {
        let sql = "SELECT seen_at, seen FROM latest WHERE kind = $1 ORDER BY seen_at DESC LIMIT 200";
        let rows = sqlx::query(sql).bind(kind).fetch_all(&mut self.connection).await?;
        let read = |row: &AnyRow| Ok(Observed { seen_at: read_time(row, "seen_at")?, value: read_json(row, "seen")? });
        Ok(read_readable_rows("latest", &rows, read))
    }
}

/// Stores the sends and plan reports in `records` that are later than the stored ones. A stored one that lies in
/// the future is always replaced.
pub(super) async fn add(connection: &mut AnyConnection, records: &[LogRecord]) -> Result<(), Error> {
    let mut sends = BTreeMap::new();
    let mut plans = BTreeMap::new();
    for record in records {
        let time_after = |elapsed_ms: u64| record.started_at.as_millisecond().saturating_add_unsigned(elapsed_ms);
        for (index, send) in record.sends.iter().enumerate() {
            if send.outcome == Outcome::Cancelled {
                continue;
            }
            // A send ends when the next one begins, or else when the request ends.
            let ended_at = time_after(record.sends.get(index + 1).map_or(record.duration_ms, |next| next.at_ms));
            keep_later(&mut sends, &send.provider, ended_at, send);
            if let Some(plan) = &send.plan {
                keep_later(&mut plans, &plan.account, ended_at, plan);
            }
        }
        if let Some(plan) = &record.plan
            && !plan.windows.is_empty()
        {
            let reported_at = time_after(record.first_output_ms.unwrap_or(record.duration_ms));
            keep_later(&mut plans, &plan.account, reported_at, plan);
        }
    }
    let mut rows = Vec::new();
    for (provider, (seen_at, send)) in sends {
        rows.push((SEND_KIND, provider, seen_at, serde_json::to_string(send)?));
    }
    for (account, (seen_at, plan)) in plans {
        rows.push((PLAN_KIND, account, seen_at, serde_json::to_string(plan)?));
    }
    let sql = "INSERT INTO latest (kind, name, seen_at, seen)
        SELECT value->>0, value->>1, CAST(value->>2 AS BIGINT), value->>3 FROM json_each($1) WHERE true
        ON CONFLICT (kind, name) DO UPDATE SET seen_at = excluded.seen_at, seen = excluded.seen
            WHERE excluded.seen_at >= latest.seen_at OR latest.seen_at > $2";
    let future = (Timestamp::now() + MAX_CLOCK_SKEW).as_millisecond();
    sqlx::query(sql).bind(json_batch(rows)?).bind(future).execute(connection).await?;
    Ok(())
}

/// Puts `value` under `name`, unless a later value is already there.
fn keep_later<'a, T>(latest: &mut BTreeMap<&'a str, (i64, T)>, name: &'a str, seen_at: i64, value: T) {
    if latest.get(name).is_none_or(|(kept_at, _)| seen_at >= *kept_at) {
        latest.insert(name, (seen_at, value));
    }
}
