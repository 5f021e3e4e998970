//! Tests that the threads of different client keys stay apart, both when they are written and when they are migrated.

use ferrodex_core::custody::ledger::MarkScope;
use ferrodex_core::log::record::Loss;
use serde_json::json;
use sqlx::{Connection, Executor};

use super::*;
use crate::DatabaseLocation;
use crate::db::migrations;
use crate::testing::*;

on_both_databases!(
    one_key_cannot_change_the_thread_of_another,
    pruning_a_thread_leaves_another_keys_thread_with_the_same_id,
    a_mark_belongs_to_the_thread_of_the_key_that_made_it,
    threads_are_found_by_any_part_of_a_name_and_in_pages,
    the_losses_of_every_turn_are_summed,
    migration_5_keeps_every_thread_and_splits_shared_ids,
);

fn request(key: &str, thread: &str, parent: Option<&str>) -> LogRecord {
    let agent = parent.map(|_| format!("{key}-agent"));
    let parent_thread = parent.map(str::to_owned);
    LogRecord { client_key: Some(key.into()), thread: thread.into(), parent_thread, agent, ..record(fastrand::u64(..)) }
}

async fn find(database: &mut Database, id: &str, key: &str) -> StoredThread {
    database.find_thread(id, Some(key)).await.unwrap().unwrap()
}

async fn one_key_cannot_change_the_thread_of_another(home: TestHome) {
    let mut database = home.database().await;
    database.append(&[request("a", "root", None), request("a", "t", Some("root"))], 10).await.unwrap();
    database.append(&[request("b", "t", Some("other")), request("b", "child", Some("root"))], 10).await.unwrap();

    let thread = find(&mut database, "t", "a").await;
    assert_eq!((thread.parent.as_deref(), thread.agent.as_deref()), (Some("root"), Some("a-agent")));
    let family = database.family(&thread).await.unwrap();
    assert!(family.len() == 2 && family.iter().all(|relative| relative.key == "a"), "{family:?}");
    assert_eq!(database.search_threads("", None, 0, 10).await.unwrap().len(), 4);
    assert_eq!(database.complete_thread_id("t", None).await.unwrap().as_deref(), Some("t"));
    assert_eq!(database.complete_thread_id("ild", Some("a")).await.unwrap(), None);
}

async fn threads_are_found_by_any_part_of_a_name_and_in_pages(home: TestHome) {
    let mut database = home.database().await;
    let records = [request("a", "Root", None), request("a", "kid", Some("Root")), request("b", "100%", None)];
    database.append(&records, 10).await.unwrap();
    let mut found = async |text, key, skip| -> Vec<String> {
        database.search_threads(text, key, skip, 2).await.unwrap().into_iter().map(|thread| thread.id).collect()
    };
    assert_eq!(found("rOO", None, 0).await, ["Root"]);
    assert_eq!(found("a-agent", None, 0).await, ["kid"]);
    assert_eq!(found("%", None, 0).await, ["100%"]);
    assert_eq!(found("", Some("b"), 0).await, ["100%"]);
    let mut pages = [found("", None, 0).await, found("", None, 2).await].concat();
    pages.sort();
    assert_eq!(pages, ["100%", "Root", "kid"]);
    let kid = find(&mut database, "kid", "a").await;
    assert_eq!(database.families(&[kid]).await.unwrap().len(), 2);
}

async fn the_losses_of_every_turn_are_summed(home: TestHome) {
    let mut database = home.database().await;
    let with_losses = |key, names: &[&str]| LogRecord {
        losses: names.iter().map(|name| Loss { what: (*name).to_owned(), count: 2 }).collect(),
        ..request(key, "t", None)
    };
    let turns = [&["early", "often"][..], &["often"], &["often"], &[]].map(|names| with_losses("a", names));
    database.append(&turns, 10).await.unwrap();
    database.append(&[with_losses("b", &["another key's"])], 10).await.unwrap();
    let thread = find(&mut database, "t", "a").await;
    let losses = database.thread_losses(&thread).await.unwrap();
    let summed: Vec<_> = losses.iter().map(|loss| (&*loss.what, loss.turn_count, loss.last_seq)).collect();
    assert_eq!(summed, [("often", 3, 3), ("early", 1, 1)]);
}

async fn pruning_a_thread_leaves_another_keys_thread_with_the_same_id(home: TestHome) {
    let mut database = home.database().await;
    let now = Timestamp::now();
    let old = LogRecord { started_at: now - 200 * DAY, ..request("a", "t", None) };
    database.append(&[old, request("b", "t", None)], 10).await.unwrap();
    database.prune_threads(180 * DAY, now).await.unwrap();
    assert!(database.search_threads("", None, 0, 10).await.unwrap().iter().map(|thread| &thread.key).eq(["b"]));
}

async fn a_mark_belongs_to_the_thread_of_the_key_that_made_it(home: TestHome) {
    let mut database = home.database().await;
    database.append(&[request("a", "t", None)], 10).await.unwrap();
    let thread = find(&mut database, "t", "a").await;
    let store = home.store().await;
    for store in [store.for_client_key("a"), store.for_client_key("b"), store] {
        store.record(facts([(0, refused(MarkScope::Everywhere, 0))])).await;
    }
    assert_eq!(database.marks_of_thread(&thread).await.unwrap().len(), 1);

    // An older replica writes marks with no client. Such a mark is shown only while one key has the thread's id.
    home.run_sql("UPDATE facts SET client = NULL WHERE client = 'a'").await;
    assert_eq!(database.marks_of_thread(&thread).await.unwrap().len(), 1);
    database.append(&[request("b", "t", None)], 10).await.unwrap();
    assert_eq!(database.marks_of_thread(&thread).await.unwrap().len(), 0);
}

/// Creates a database of schema version 4, and runs `sql` in it.
async fn create_version_4(home: &TestHome, sql: &str) {
    crate::db::install_drivers();
    let mut connection = match &home.settings.location {
        DatabaseLocation::File(file) => crate::db::sqlite::connect(file).await.unwrap(),
        DatabaseLocation::Postgres(url) => crate::db::postgres::connect(url).await.unwrap(),
    };
    let schema = migrations::script(&home.settings.location, 0, 4);
    connection.execute(AssertSqlSafe(format!("{schema}; {sql}"))).await.unwrap();
    connection.close().await.unwrap();
}

async fn migration_5_keeps_every_thread_and_splits_shared_ids(home: TestHome) {
    let mut sql = "INSERT INTO threads VALUES ('own', 'p', 'worker', 10, 19), ('keyless', NULL, NULL, 20, 29),
        ('only-in-log', 'p', NULL, 30, 39), ('nowhere', NULL, NULL, 40, 49), ('shared', 'of-b', 'b-agent', 50, 69);"
        .to_owned();
    for (key, thread, first_at) in
        [("a", "own", 11), ("", "keyless", 20), ("a", "shared", 50), ("b", "shared", 60), ("c", "shared", 65)]
    {
        let zeros = ", 0".repeat(15);
        sql += &format!("INSERT INTO totals VALUES (1, 0, '{key}', '{thread}', 'p', 'm', '', {first_at}{zeros});");
    }
    for (key, thread, started_at, record) in [
        ("b", "only-in-log", 30, json!({}).to_string()),
        ("a", "shared", 50, json!({"parentThread": "of-a", "agent": "nul\0"}).to_string()),
        ("a", "shared", 55, json!({"parentThread": null}).to_string()),
        ("a", "shared", 56, "{".to_owned()),
        ("b", "shared", 69, json!({"parentThread": "of-b", "agent": "b-agent"}).to_string()),
    ] {
        sql += &format!(
            "INSERT INTO requests (id, started_at, thread, provider, model, failed, resent, client, record)
            VALUES ('r', {started_at}, '{thread}', 'p', 'm', 0, 0, '{key}', '{record}');"
        );
    }
    for (number, thread) in ["own", "shared"].into_iter().enumerate() {
        let key = key(number);
        sql += &format!(
            "INSERT INTO facts VALUES (unhex('{key}'), 'refused', 0, 0, '', NULL, 0, 'part', '{thread}', 'p', 0, 0);"
        );
    }
    create_version_4(&home, &sql).await;

    let mut database = Database::open(&home.settings.location).await.unwrap();
    let mut migrated = Vec::new();
    for thread in database.search_threads("", None, 0, 10).await.unwrap() {
        let times = [thread.first_at, thread.last_at].map(Timestamp::as_millisecond);
        migrated.push(json!([thread.id, thread.key, thread.parent, thread.agent, times]));
    }
    assert_eq!(
        migrated,
        [
            json!(["shared", "b", "of-b", "b-agent", [60, 69]]),
            json!(["shared", "c", null, null, [65, 65]]),
            json!(["shared", "a", "of-a", "nul\u{fffd}", [50, 55]]),
            json!(["nowhere", "", null, null, [40, 49]]),
            json!(["only-in-log", "b", "p", null, [30, 39]]),
            json!(["keyless", "", null, null, [20, 29]]),
            json!(["own", "a", "p", "worker", [10, 19]]),
        ]
    );

    // The mark stays with its thread even after another key takes the same id.
    database.append(&[request("b", "own", None)], 10).await.unwrap();
    for (id, key, marks) in [("own", "a", 1), ("own", "b", 0), ("shared", "a", 0), ("shared", "b", 0)] {
        let thread = find(&mut database, id, key).await;
        assert_eq!(database.marks_of_thread(&thread).await.unwrap().len(), marks, "{id} of {key}");
    }
    assert_eq!(database.marks(None).await.unwrap().len(), 2);
}
