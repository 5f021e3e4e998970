//! Tests that a row which cannot be read, because it is damaged or comes from a later version, hides no other row.

use ferrodex_core::custody::ledger::{Fact, MarkScope};
use ferrodex_core::log::usage::{ChatGptPlan, PlanWindow};
use serde_json::json;

use super::*;
use crate::log::LogFilter;
use crate::testing::*;
use crate::totals::{UsageDimension, UsageFilter};

on_both_databases!(
    unreadable_log_rows_neither_shorten_a_page_nor_end_the_paging,
    unreadable_inbox_rows_are_left_for_a_newer_replica_and_block_nothing,
    unreadable_inbox_rows_are_limited_by_count_and_by_age,
    collecting_keeps_the_fields_of_a_later_version,
    an_unreadable_health_update_hides_no_other,
    unreadable_ledger_entries_hide_no_other,
    a_scope_from_a_later_version_is_not_taken_for_a_known_one,
    an_unreadable_key_admits_nobody_and_hides_no_other,
    a_store_whose_only_key_is_unreadable_still_has_keys,
    an_unreadable_latest_row_hides_no_other,
);

async fn inbox_seqs(database: &mut Database) -> Vec<i64> {
    sqlx::query_scalar("SELECT seq FROM inbox ORDER BY seq").fetch_all(&mut database.connection).await.unwrap()
}

/// Returns SQL that adds `count` unreadable rows to the inbox, for requests that started at `started_at`.
fn fill_inbox(count: usize, started_at: Timestamp) -> String {
    format!(
        "WITH RECURSIVE numbers (number) AS (SELECT 1 UNION ALL SELECT number + 1 FROM numbers WHERE number < {count})
        INSERT INTO inbox (client, day, dollars, record) SELECT '', {}, 0, '{{}}' FROM numbers;",
        started_at.as_millisecond()
    )
}

fn named(name: &str) -> KeyPolicy {
    KeyPolicy { name: name.into(), ..KeyPolicy::default() }
}

async fn unreadable_log_rows_neither_shorten_a_page_nor_end_the_paging(home: TestHome) {
    let records: Vec<_> = (1..=700).map(record).collect();
    home.database().await.append(&records, 1000).await.unwrap();
    let mut database = home.run_sql("UPDATE requests SET record = '{' WHERE seq NOT IN (2, 3, 4, 698, 699)").await;

    let mut pages = Vec::new();
    let mut filter = LogFilter::default();
    for _ in 0..4 {
        let page = database.requests(&filter, 2).await.unwrap();
        filter.before = page.last().map(|row| row.seq);
        pages.push(page.iter().map(|row| row.seq).collect::<Vec<_>>());
    }
    assert_eq!(pages, [vec![699, 698], vec![4, 3], vec![2], vec![]]);
    let only_unreadable = LogFilter { after: Some(4), before: Some(6), ..LogFilter::default() };
    assert!(database.requests(&only_unreadable, 1).await.unwrap().is_empty());
    assert_eq!(database.requests(&LogFilter::default(), u32::MAX).await.unwrap().len(), 5);
}

async fn unreadable_inbox_rows_are_left_for_a_newer_replica_and_block_nothing(home: TestHome) {
    // There are more unreadable rows than one batch holds.
    let mut database = home.run_sql(&fill_inbox(2500, Timestamp::now())).await;
    database.add_to_inbox(&[record("a"), record("b")], &[]).await.unwrap();
    database.collect_inbox(1000).await.unwrap();
    assert_eq!(home.logged().await, ["a", "b"]);
    assert_eq!(inbox_seqs(&mut database).await, (1..=2500).collect::<Vec<_>>());

    // Making a row readable has the same effect as upgrading the replica.
    let readable = serde_json::to_string(&record("later")).unwrap();
    home.run_sql(&format!("UPDATE inbox SET record = '{readable}' WHERE seq = 7")).await;
    database.collect_inbox(1000).await.unwrap();
    assert_eq!(home.logged().await, ["a", "b", "later"]);
}

async fn unreadable_inbox_rows_are_limited_by_count_and_by_age(home: TestHome) {
    let now = Timestamp::now();
    let mut database = home.run_sql(&(fill_inbox(10_005, now) + &fill_inbox(1, now - 70 * DAY))).await;
    database.add_to_inbox(&[LogRecord { started_at: now - 70 * DAY, ..record("old") }], &[]).await.unwrap();
    database.collect_inbox(1000).await.unwrap();
    assert_eq!(inbox_seqs(&mut database).await, (6..=10_005).collect::<Vec<_>>());
    assert_eq!(home.logged().await, ["old"]);
}

async fn collecting_keeps_the_fields_of_a_later_version(home: TestHome) {
    let mut later = json!(record("a"));
    later["aLaterField"] = 1.into();
    let mut database =
        home.run_sql(&format!("INSERT INTO inbox (client, day, dollars, record) VALUES ('', 0, 0, '{later}')")).await;
    database.collect_inbox(1000).await.unwrap();
    let logged = sqlx::query_scalar::<_, String>("SELECT record FROM requests").fetch_one(&mut database.connection);
    assert_eq!(logged.await.unwrap(), later.to_string());
}

async fn an_unreadable_health_update_hides_no_other(home: TestHome) {
    let updates = [1, 2].map(|topic| -> HealthUpdate {
        let what = json!({"rests": {"provider": "p", "key": null, "rests": []}});
        serde_json::from_value(json!({"topic": topic, "changedAt": Timestamp::now(), "what": what})).unwrap()
    });
    let by_key = updates.iter().map(|update| (update.topic, update.clone())).collect();
    home.database().await.write_health_updates(&by_key).await.unwrap();
    let mut database = home.run_sql("UPDATE roster SET news = replace(news, 'rests', 'later') WHERE topic = 1").await;
    assert_eq!(database.read_health_updates(&[updates[0].topic, updates[1].topic]).await.unwrap(), updates[1..]);
    assert_eq!(database.latest_cooldowns().await.unwrap(), updates[1..]);
}

async fn unreadable_ledger_entries_hide_no_other(home: TestHome) {
    let mark = refused(MarkScope::Everywhere, 0);
    let writer = home.store().await;
    writer.record(facts([(0, Fact::Written), (0, Fact::Issued(ISSUER)), (1, mark.clone())])).await;
    let elsewhere = facts([(2, Fact::Accepted(ISSUER)), (2, mark.clone())]);
    writer.record(LedgerWrite { provider: "other".into(), ..elsewhere }).await;
    writer.record(reasoning(0, "damaged")).await;
    writer.record(reasoning(1, "intact")).await;
    let damage = "UPDATE facts SET kind = 'later' WHERE kind = 'written';
        UPDATE facts SET slot = 'later' WHERE provider = 'other';
        UPDATE trails SET trail = '[]' WHERE trail LIKE '%damaged%'";
    let mut database = home.run_sql(damage).await;

    let store = home.store().await;
    let view = store.lookup(&query(0..2)).await;
    assert_eq!(store.health().error, None);
    assert_eq!(view.facts(&key(0)), [Fact::Issued(ISSUER)]);
    assert_eq!(view.facts(&key(1)), [mark]);
    assert!(view.reasoning.keys().eq([&key(1)]));
    assert!(database.marks(None).await.unwrap().iter().map(|stored| stored.key).eq([key(1)]));
    let counts = database.ledger_counts(None).await.unwrap();
    assert_eq!(counts.iter().map(|count| &*count.fact).collect::<Vec<_>>(), ["issued", "later", "kept"]);
}

async fn a_scope_from_a_later_version_is_not_taken_for_a_known_one(home: TestHome) {
    home.store().await.record(facts([(0, refused(MarkScope::Everywhere, 0))])).await;
    for scope in ["account".to_owned(), format!("model:{}", key(9))] {
        let mut database = home.run_sql(&format!("UPDATE facts SET scope = '{scope}'")).await;
        let read = database.read_ledger(&query([0]), Timestamp::now()).await.unwrap();
        assert_eq!(read.view.facts(&key(0)), [], "{scope}");
    }
}

async fn an_unreadable_key_admits_nobody_and_hides_no_other(home: TestHome) {
    let mut database = home.database().await;
    database.create_key(key(1), &named("a")).await.unwrap();
    let running = home.store().await;
    assert!(running.key_policy(&key(1)).is_some());
    home.run_sql(r#"UPDATE client_keys SET terms = '{"name": "a", "dailyBudget": "later"}', revision = 2"#).await;
    database.create_key(key(2), &named("b")).await.unwrap();

    running.read_keys().await;
    for store in [running, home.store().await] {
        assert_eq!(store.key_policy(&key(1)), None);
        assert_eq!(store.key_policy(&key(2)).as_deref(), Some(&named("b")));
        assert_eq!(store.health().error, None);
    }
    let listed = database.keys(1, Timestamp::now()).await.unwrap();
    assert!(listed.iter().map(|(policy, _)| policy).eq([&named("b")]));
    assert!(!database.create_key(key(3), &named("a")).await.unwrap());
    let error = database.change_key("a", |_| {}).await.unwrap_err().to_string();
    assert!(error.contains("`a`") && error.contains("newer ferrodex"), "{error}");
}

/// A gateway that has no keys admits every caller, so an unreadable key must still count.
async fn a_store_whose_only_key_is_unreadable_still_has_keys(home: TestHome) {
    home.database().await.create_key(key(1), &named("a")).await.unwrap();
    home.run_sql("UPDATE client_keys SET terms = '{', hash = unhex('00')").await;
    assert_eq!(home.store().await.has_keys(), Some(true));
}

async fn an_unreadable_latest_row_hides_no_other(home: TestHome) {
    let records = ["damaged", "intact"].map(|name| {
        let windows = vec![PlanWindow { minutes: 300, used_percent: 1.0, resets_at: None }];
        let mut record = LogRecord { plan: Some(ChatGptPlan { account: name.into(), windows }), ..record(name) };
        record.sends[0].provider = name.into();
        record
    });
    home.database().await.append(&records, 10).await.unwrap();
    let mut database = home.run_sql("UPDATE latest SET seen = '7' WHERE name = 'damaged'").await;
    assert!(database.last_sends().await.unwrap().iter().map(|seen| &seen.value.provider).eq(["intact"]));
    assert!(database.plans().await.unwrap().iter().map(|seen| &seen.value.account).eq(["intact"]));
}

/// Only SQLite lets a column hold a value of the wrong type.
#[tokio::test]
async fn a_value_of_the_wrong_type_hides_no_other_thread_or_total() {
    let home = TestHome::new();
    let records = ["damaged", "intact"].map(|thread| LogRecord { thread: thread.into(), ..record(thread) });
    home.database().await.append(&records, 10).await.unwrap();
    let damage = "UPDATE threads SET first_at = 'x' WHERE id = 'damaged';
        UPDATE totals SET first_at = 'x' WHERE thread = 'damaged'";
    let mut database = home.run_sql(damage).await;
    assert!(database.search_threads("", None, 0, 10).await.unwrap().iter().map(|thread| &thread.id).eq(["intact"]));
    let groups = database.usage(&UsageFilter::default(), &[UsageDimension::Thread]).await.unwrap();
    assert!(groups.iter().map(|group| group.labels.concat()).eq(["intact"]));
}
