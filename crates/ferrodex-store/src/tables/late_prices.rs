//! Gives a cost to the logged requests of a model whose price was not known when they were made.

use ferrodex_core::log::record::LogRecord;
use ferrodex_core::log::usage::{self, Totals};
use ferrodex_core::model_id::FAST_SUFFIX;
use ferrodex_core::price::Price;
use serde::Deserialize;
use serde_json::Value;
use sqlx::Row;
use sqlx::any::AnyRow;

use super::{key_usage, totals};
use crate::db::batch::json_batch;
use crate::db::columns::read_json;
use crate::db::{Database, DatabaseLock, Error};

/// How many requests one transaction reads. The proxy cannot log while it runs.
const BATCH_SIZE: i64 = 500;

impl Database {
    /// Returns how many requests got a cost. Those that the log no longer has stay unpriced in the totals.
    pub async fn price_unpriced(&mut self, provider: &str, model: &str, price: &Price) -> Result<u64, Error> {
        let select = "SELECT seq, record FROM requests WHERE model = $1 AND provider || '' = $2 AND seq > $3
            ORDER BY seq LIMIT $4";
        let update = "UPDATE requests SET record = value->>1 FROM json_each($1) WHERE seq = CAST(value->>0 AS BIGINT)";
        let mut count = 0;
        let mut last_seq: i64 = 0;
        loop {
            let mut transaction = self.begin(DatabaseLock::Log).await?;
            let query = sqlx::query(select).bind(model).bind(provider).bind(last_seq).bind(BATCH_SIZE);
            let rows = query.fetch_all(&mut *transaction).await?;
            if rows.is_empty() {
                return Ok(count);
            }
            let mut records = Vec::new();
            let mut documents = Vec::new();
            for row in &rows {
                last_seq = row.try_get("seq")?;
                if let Some((record, document)) = with_cost(row, price) {
                    records.push(record);
                    documents.push((last_seq, document.to_string()));
                }
            }
            sqlx::query(update).bind(json_batch(documents)?).execute(&mut *transaction).await?;
            totals::add_late_costs(&mut transaction, &records).await?;
            key_usage::add_late_costs(&mut transaction, &records).await?;
            transaction.commit().await?;
            count += records.len() as u64;
        }
    }
}

/// The row's record with its new cost, and the JSON to store, which keeps any fields that this version does not know.
fn with_cost(row: &AnyRow, price: &Price) -> Option<(LogRecord, Value)> {
    let mut document: Value = read_json(row, "record").ok()?;
    let mut record = LogRecord::deserialize(&document).ok()?;
    // The priority tier has a price of its own.
    if Totals::of(&record).unpriced == 0 || record.requested_model.ends_with(FAST_SUFFIX) {
        return None;
    }
    record.cost = Some(usage::cost(&record.usage?, Some(price))?);
    document["cost"] = record.cost.into();
    Some((record, document))
}
