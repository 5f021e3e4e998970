//! The table of what was last seen of each provider and each ChatGPT plan: `latest`.

use std::collections::BTreeMap;

use ferrodex_core::log::record::{LogRecord, Outcome, SendRecord};
use ferrodex_core::log::usage::Plan;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use crate::db::Database;
use crate::db::Error;
use crate::db::batch;
use crate::db::time;

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Seen<T> {
    pub seen_at: Timestamp,
    #[serde(flatten)]
    pub what: T,
}

impl Database {
    /// For each provider, the last send that it answered or failed.
    pub async fn last_sends(&mut self) -> Result<Vec<Seen<SendRecord>>, Error> {
        self.latest("send").await
    }

    /// For each ChatGPT account, the last report of its windows. The latest comes first.
    pub async fn plans(&mut self) -> Result<Vec<Seen<Plan>>, Error> {
        self.latest("plan").await
    }

    async fn latest<T: DeserializeOwned>(&mut self, kind: &str) -> Result<Vec<Seen<T>>, Error> {
        let sql = "SELECT seen_at, seen FROM latest WHERE kind = $1 ORDER BY seen_at DESC LIMIT 200";
        let rows = sqlx::query(sql).bind(kind).fetch_all(&mut self.connection).await?;
        let seen =
            |row: &AnyRow| Ok(Seen { seen_at: time(row.try_get(0)?), what: serde_json::from_str(row.try_get(1)?)? });
        rows.iter().map(seen).collect()
    }
}

pub(crate) async fn add(connection: &mut AnyConnection, records: &[LogRecord]) -> Result<(), Error> {
    let (mut sends, mut plans) = (BTreeMap::new(), BTreeMap::new());
    for record in records {
        let at = |elapsed_ms: u64| record.started_at.as_millisecond().saturating_add_unsigned(elapsed_ms);
        // A send lasts until the next one, or the end of the request.
        let ends = record.sends.iter().skip(1).map(|next| next.at_ms).chain([record.duration_ms]);
        for (send, end) in record.sends.iter().zip(ends).filter(|(send, _)| send.outcome != Outcome::Cancelled) {
            keep_later(&mut sends, &send.provider, at(end), send);
            send.plan.iter().for_each(|plan| keep_later(&mut plans, &plan.account, at(end), plan));
        }
        if let Some(plan) = record.plan.as_ref().filter(|plan| !plan.windows.is_empty()) {
            keep_later(&mut plans, &plan.account, at(record.first_output_ms.unwrap_or(record.duration_ms)), plan);
        }
    }
    let sends = sends.into_iter().map(|(name, (at, send))| Ok(("send", name, at, serde_json::to_string(send)?)));
    let plans = plans.into_iter().map(|(name, (at, plan))| Ok(("plan", name, at, serde_json::to_string(plan)?)));
    let rows: Vec<_> = sends.chain(plans).collect::<Result<_, Error>>()?;
    let sql = "INSERT INTO latest (kind, name, seen_at, seen)
        SELECT value->>0, value->>1, CAST(value->>2 AS BIGINT), value->>3 FROM json_each($1) WHERE true
        ON CONFLICT (kind, name) DO UPDATE SET seen_at = excluded.seen_at, seen = excluded.seen
            WHERE excluded.seen_at >= latest.seen_at";
    sqlx::query(sql).bind(batch(rows)?).execute(connection).await?;
    Ok(())
}

fn keep_later<'a, T: Copy>(latest: &mut BTreeMap<&'a str, (i64, T)>, name: &'a str, at: i64, what: T) {
    let kept = latest.entry(name).or_insert((at, what));
    if at >= kept.0 {
        *kept = (at, what);
    }
}
