//! Scratch homes and sample entries for the tests of this crate.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ferrodex_core::custody::ledger::{
    Digest, Fact, Issuer, LedgerEntry, LedgerQuery, LedgerWrite, Mark, Scope, Slot, StoredReasoning,
};
use ferrodex_core::log::record::LogRecord;
use ferrodex_wire::model::signature::{ReasoningFormat, ReasoningSignature};
use jiff::Timestamp;
use serde_json::json;
use sqlx::{AssertSqlSafe, Executor};
use tempfile::TempDir;

use crate::tables::log::Filter;
use crate::{Database, Location, Store, StoreSettings};

pub(crate) const DAY: Duration = Duration::from_hours(24);
pub(crate) const ISSUER: Issuer = Issuer { endpoint: i64::MIN + 1, account: i64::MAX - 1 };

/// Makes a test on each database of every function named, which takes a [`Home`].
macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $test() {
                super::$test(crate::testing::Home::new()).await;
            })+
        }
        #[cfg(unix)]
        mod postgres {
            $(#[tokio::test]
            async fn $test() {
                let Some(server) = ferrodex_testkit::Postgres::common() else { return };
                super::$test(crate::testing::Home::at(&server.database())).await;
            })+
        }
    };
}
pub(crate) use on_both;

pub(crate) struct Home {
    _folder: TempDir,
    /// It is the database, unless the home is [`Home::at`] a URL.
    pub(crate) file: PathBuf,
    pub(crate) settings: StoreSettings,
}

impl Home {
    pub(crate) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("my hömé #1 100%").join("ferrodex.db");
        let location = Location::File(file.clone());
        let settings =
            StoreSettings { location, ledger_retention: 180 * DAY, log_retention: 30 * DAY, log_max_rows: 1000 };
        Self { _folder: folder, file, settings }
    }

    pub(crate) fn at(url: &str) -> Self {
        let mut home = Self::new();
        home.settings.location = Location::Postgres(url.into());
        home
    }

    pub(crate) async fn store(&self) -> Store {
        Store::open(self.settings.clone()).await.unwrap()
    }

    pub(crate) async fn database(&self) -> Database {
        Database::open_up_to_date(&self.settings.location).await.unwrap()
    }

    /// The ids in the log, oldest first.
    pub(crate) async fn logged(&self) -> Vec<String> {
        let rows = self.database().await.requests(&Filter::default(), 100_000).await.unwrap();
        rows.into_iter().rev().map(|row| row.record.id).collect()
    }

    /// Runs `sql` as a program that knows nothing of the beacon, and returns its connection.
    pub(crate) async fn tamper(&self, sql: &str) -> Database {
        let mut database = self.database().await;
        database.connection.execute(AssertSqlSafe(sql)).await.unwrap();
        database
    }
}

pub(crate) fn key(n: usize) -> Digest {
    Digest::of(&n.to_le_bytes())
}

pub(crate) fn refused(scope: Scope, renewals: u32) -> Fact {
    Fact::Refused(Mark { issuer: ISSUER, scope, expires_at: Timestamp::from_second(2_000_000_000).ok(), renewals })
}

pub(crate) fn facts(facts: impl IntoIterator<Item = (usize, Fact)>) -> LedgerWrite {
    let facts = facts.into_iter().map(|(n, fact)| LedgerEntry { key: key(n), slot: Slot::Reasoning, fact }).collect();
    LedgerWrite { thread: "t".into(), provider: "openai".into(), facts, reasoning: Vec::new() }
}

pub(crate) fn trail(n: usize, signature: &str) -> LedgerWrite {
    let signature = Some(ReasoningSignature::signed(ReasoningFormat::ThoughtSignature, signature.to_owned()));
    let trail = StoredReasoning { issuer: ISSUER, model: "m".into(), blocks: Vec::new(), signature };
    LedgerWrite { reasoning: vec![(key(n), Arc::new(trail))], ..facts([]) }
}

/// Asks for both the facts and the trails of these keys.
pub(crate) fn query(keys: impl IntoIterator<Item = usize>) -> LedgerQuery {
    let values: Vec<Digest> = keys.into_iter().map(key).collect();
    LedgerQuery { reasoning: values.clone(), values, marks: Vec::new() }
}

pub(crate) fn record(id: impl ToString) -> LogRecord {
    serde_json::from_value(json!({
        "id": id.to_string(), "startedAt": Timestamp::now(), "thread": "t", "protocol": ferrodex_wire::UpstreamProtocol::Responses,
        "transport": "http", "requestedModel": "p/m", "provider": "p", "model": "m", "outcome": "completed",
        "status": 200, "durationMs": 900, "firstOutputMs": 300, "addedMicros": 80, "sendCount": 1,
        "recoveryKinds": [], "losses": [], "sends": [{
            "reason": "first", "provider": "p", "model": "m", "transport": "http", "atMs": 0, "outcome": "completed",
            "marked": 0,
        }],
    }))
    .unwrap()
}
