//! Scratch homes and sample entries for the tests of this crate.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ferrodex_core::custody::ledger::{
    Fact, LedgerEntry, LedgerQuery, LedgerWrite, Mark, MarkScope, Slot, StoredReasoning,
};
use ferrodex_core::digest::Digest;
use ferrodex_core::issuer::Issuer;
use ferrodex_core::log::record::LogRecord;
use ferrodex_wire::model::signature::{ReasoningFormat, ReasoningSignature};
use jiff::Timestamp;
use serde_json::json;
use sqlx::{AssertSqlSafe, Executor};
use tempfile::TempDir;

use crate::tables::log::LogFilter;
use crate::{Database, DatabaseLocation, Store, StoreSettings};

pub(crate) const DAY: Duration = Duration::from_hours(24);
pub(crate) const ISSUER: Issuer = Issuer { endpoint: i64::MIN + 1, account: i64::MAX - 1 };

/// Declares one SQLite test and one PostgreSQL test for each named function, which must take a [`TestHome`].
macro_rules! on_both_databases {
    ($($test:ident),+ $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $test() {
                super::$test(crate::testing::TestHome::new()).await;
            })+
        }
        #[cfg(unix)]
        mod postgres {
            $(#[tokio::test]
            async fn $test() {
                let Some(server) = ferrodex_testkit::Postgres::common() else { return };
                super::$test(crate::testing::TestHome::at(&server.database())).await;
            })+
        }
    };
}
pub(crate) use on_both_databases;

/// A scratch folder and the settings of a store. The folder's name has characters that are special in a URL.
pub(crate) struct TestHome {
    _folder: TempDir,
    /// The SQLite file. A home that was made with [`TestHome::at`] does not use it.
    pub(crate) file: PathBuf,
    pub(crate) settings: StoreSettings,
}

impl TestHome {
    pub(crate) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        // Windows allows no `?` in a name.
        let name = if cfg!(windows) { "my hömé #1 100%41" } else { "my hömé #1 100%41?mode=ro" };
        let file = folder.path().join(name).join("ferrodex.db");
        let location = DatabaseLocation::File(file.clone());
        let settings = StoreSettings {
            log_max_rows: 1000,
            ..StoreSettings::new(location, &ferrodex_core::config::ResolvedConfig::default())
        };
        Self { _folder: folder, file, settings }
    }

    /// Returns a home whose database is the PostgreSQL one at `url`.
    #[cfg(unix)]
    pub(crate) fn at(url: &str) -> Self {
        let mut home = Self::new();
        home.settings.location = DatabaseLocation::Postgres(url.into());
        home
    }

    pub(crate) async fn store(&self) -> Store {
        Store::open(self.settings.clone()).await.unwrap()
    }

    pub(crate) async fn database(&self) -> Database {
        let mut database = Database::open_for_command(&self.settings.location).await.unwrap();
        database.catch_up().await.unwrap();
        database
    }

    /// Returns the request ids in the log, oldest first.
    pub(crate) async fn logged(&self) -> Vec<String> {
        let rows = self.database().await.requests(&LogFilter::default(), 100_000).await.unwrap();
        rows.into_iter().rev().map(|row| row.record.id).collect()
    }

    /// Runs `sql` as an outside program would, without touching the change file. Returns the open connection.
    pub(crate) async fn run_sql(&self, sql: &str) -> Database {
        let mut database = self.database().await;
        database.connection.execute(AssertSqlSafe(sql)).await.unwrap();
        database
    }
}

/// Returns a ledger key that is different for each number.
pub(crate) fn key(number: usize) -> Digest {
    Digest::of(&number.to_le_bytes())
}

pub(crate) fn refused(scope: MarkScope, renewals: u32) -> Fact {
    Fact::Refused(Mark { issuer: ISSUER, scope, expires_at: Timestamp::from_second(2_000_000_000).ok(), renewals })
}

/// Returns a write of facts, each under the [`key`] of its number.
pub(crate) fn facts(facts: impl IntoIterator<Item = (usize, Fact)>) -> LedgerWrite {
    let facts =
        facts.into_iter().map(|(number, fact)| LedgerEntry { key: key(number), slot: Slot::Reasoning, fact }).collect();
    LedgerWrite { thread: "t".into(), provider: "openai".into(), facts, reasoning: Vec::new() }
}

/// Returns a write of stored reasoning under the [`key`] of `number`.
pub(crate) fn reasoning(number: usize, signature: &str) -> LedgerWrite {
    let signature = Some(ReasoningSignature::signed(ReasoningFormat::ThoughtSignature, signature.to_owned()));
    let reasoning = StoredReasoning {
        issuer: ISSUER,
        model: "m".into(),
        blocks: Vec::new(),
        message_blocks: Vec::new(),
        signature,
    };
    LedgerWrite { reasoning: vec![(key(number), Arc::new(reasoning))], ..facts([]) }
}

/// Returns a query for both the facts and the stored reasoning of these keys.
pub(crate) fn query(keys: impl IntoIterator<Item = usize>) -> LedgerQuery {
    let values: Vec<Digest> = keys.into_iter().map(key).collect();
    LedgerQuery { reasoning: values.clone(), values, marks: Vec::new() }
}

/// Returns the record of a request in the thread `t` that completed with one send.
pub(crate) fn record(id: impl ToString) -> LogRecord {
    serde_json::from_value(json!({
        "id": id.to_string(), "startedAt": Timestamp::now(), "thread": "t",
        "protocol": ferrodex_wire::UpstreamProtocol::Responses,
        "transport": "http", "requestedModel": "p/m", "provider": "p", "model": "m", "outcome": "completed",
        "status": 200, "durationMs": 900, "firstOutputMs": 300, "addedMicros": 80, "sendCount": 1,
        "recoveryKinds": [], "losses": [], "sends": [{
            "reason": "first", "provider": "p", "model": "m", "transport": "http", "atMs": 0, "outcome": "completed",
            "marked": 0,
        }],
    }))
    .unwrap()
}
