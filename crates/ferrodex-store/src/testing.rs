//! Scratch homes and sample entries for the tests of this crate.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrodex_core::custody::ledger::{Entries, Entry, Fact, Issuer, Key, Mark, Query, Scope, Slot, Trail};
use ferrodex_core::record::Record;
use ferrodex_wire::seal::{Form, Seal};
use jiff::Timestamp;
use serde_json::json;
use sqlx::{AssertSqlSafe, Executor};
use tempfile::TempDir;

use crate::{Database, Settings, Store};

pub(crate) const DAY: Duration = Duration::from_hours(24);
pub(crate) const ISSUER: Issuer = Issuer { endpoint: i64::MIN + 1, account: i64::MAX - 1 };

pub(crate) struct Home {
    _folder: TempDir,
    pub(crate) settings: Settings,
}

impl Home {
    pub(crate) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("my hömé #1 100%").join("ferrodex.db");
        let settings = Settings { file, ledger_retention: 180 * DAY, log_retention: 30 * DAY, log_max_rows: 1000 };
        Self { _folder: folder, settings }
    }

    pub(crate) async fn store(&self) -> Store {
        Store::open(self.settings.clone()).await.unwrap()
    }

    pub(crate) async fn database(&self) -> Database {
        Database::open(&self.settings.file).await.unwrap()
    }

    /// Runs `sql` as a program that knows nothing of the beacon, and returns its connection.
    pub(crate) async fn tamper(&self, sql: &str) -> Database {
        let mut database = self.database().await;
        database.connection.execute(AssertSqlSafe(sql)).await.unwrap();
        database
    }
}

pub(crate) fn key(n: usize) -> Key {
    Key::of(&n.to_le_bytes())
}

pub(crate) fn refused(scope: Scope, renewals: u32) -> Fact {
    Fact::Refused(Mark { issuer: ISSUER, scope, lapses: Timestamp::from_second(2_000_000_000).ok(), renewals })
}

pub(crate) fn facts(facts: impl IntoIterator<Item = (usize, Fact)>) -> Entries {
    let facts = facts.into_iter().map(|(n, fact)| Entry { key: key(n), slot: Slot::Reasoning, fact }).collect();
    Entries { thread: "t".into(), provider: "openai".into(), facts, trails: Vec::new() }
}

pub(crate) fn trail(n: usize, signature: &str) -> Entries {
    let signature = Some(Seal::signed(Form::ThoughtSignature, signature.to_owned()));
    let trail = Trail { issuer: ISSUER, model: "m".into(), thoughts: Vec::new(), signature };
    Entries { trails: vec![(key(n), Arc::new(trail))], ..facts([]) }
}

/// Asks for both the facts and the trails of these keys.
pub(crate) fn query(keys: impl IntoIterator<Item = usize>) -> Query {
    let values: Vec<Key> = keys.into_iter().map(key).collect();
    Query { anchors: values.clone(), values, marks: Vec::new() }
}

pub(crate) fn record(id: impl ToString) -> Record {
    serde_json::from_value(json!({
        "id": id.to_string(), "startedAt": Timestamp::now(), "thread": "t", "protocol": ferrodex_wire::Protocol::Responses,
        "transport": "http", "requestedModel": "p/m", "provider": "p", "model": "m", "outcome": "completed",
        "status": 200, "durationMs": 900, "firstOutputMs": 300, "addedMicros": 80, "sendCount": 1,
        "recoveryKinds": [], "losses": [], "sends": [{
            "reason": "first", "provider": "p", "model": "m", "transport": "http", "atMs": 0, "outcome": "completed",
            "marked": 0,
        }],
    }))
    .unwrap()
}

/// Waits for what the writer does in its own time.
pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < Duration::from_secs(30), "it never happened");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
