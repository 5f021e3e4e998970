//! Converts between columns and Rust values. Time columns hold milliseconds since 1970.

use std::time::Duration;

use ferrodex_core::digest::Digest;
use jiff::Timestamp;
use serde::de::{DeserializeOwned, Error as _};
use sqlx::Row;
use sqlx::any::AnyRow;

use super::error::Error;

/// Converts the value of a time column. A value that is out of range becomes the latest possible time.
pub(crate) fn timestamp(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX)
}

/// Returns the value that a time column would hold for the moment `age` before `now`.
pub(crate) fn millis_before(now: Timestamp, age: Duration) -> i64 {
    now.as_millisecond().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX))
}

pub(crate) fn read_time(row: &AnyRow, column: &str) -> Result<Timestamp, Error> {
    Ok(timestamp(row.try_get(column)?))
}

pub(crate) fn read_count(row: &AnyRow, column: &str) -> Result<u64, Error> {
    Ok(row.try_get::<i64, _>(column)?.unsigned_abs())
}

pub(crate) fn read_json<T: DeserializeOwned>(row: &AnyRow, column: &str) -> Result<T, Error> {
    Ok(serde_json::from_str(row.try_get(column)?)?)
}

pub(crate) fn read_digest(row: &AnyRow, column: &str) -> Result<Digest, Error> {
    let bytes: &[u8] = row.try_get(column)?;
    bytes.try_into().map(Digest).map_err(|_| invalid_column(column))
}

/// Returns the error for a column that has the right SQL type but a value that we cannot use.
pub(crate) fn invalid_column(column: &str) -> Error {
    serde_json::Error::custom(format_args!("its {column} is not valid")).into()
}
