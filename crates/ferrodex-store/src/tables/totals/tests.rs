//! Tests of the tables that summarise the log: totals, threads and latest.

use ferrodex_core::log::record::SendRecord;
use ferrodex_core::log::usage::{ChatGptPlan, PlanWindow};
use ferrodex_wire::model::event::Usage;

use sqlx::Connection;
use sqlx::sqlite::SqliteConnectOptions;

use super::*;
use crate::db::migrations::MIGRATIONS;
use crate::tables::log::LogFilter;
use crate::testing::*;

on_both_databases!(
    totals_add_up_across_batches_and_outlive_the_log,
    a_failed_send_counts_against_its_own_provider,
    pruning_a_thread_keeps_its_usage_in_the_daily_totals,
    a_family_is_found_from_any_of_its_threads_even_in_a_cycle,
    a_slow_request_does_not_bring_back_an_older_plan_window,
);

fn priced(thread: &str, cost: Option<f64>) -> LogRecord {
    let usage = Some(Usage { input: 100, cached: 40, cache_write: 5, output: 10, reasoning: 3, ..Usage::default() });
    LogRecord { thread: thread.into(), usage, cost, ..record(fastrand::u64(..)) }
}

/// Returns the usage grouped by one dimension, as pairs of a label and its totals.
async fn usage_by(database: &mut Database, selection: UsageFilter, by: UsageDimension) -> Vec<(String, Totals)> {
    let groups = database.usage(&selection, &[by]).await.unwrap();
    groups.into_iter().map(|group| (group.labels.concat(), group.totals)).collect()
}

async fn totals_add_up_across_batches_and_outlive_the_log(home: TestHome) {
    let mut database = home.database().await;
    database.append(&[priced("a", Some(0.25)), priced("b", None)], 1).await.unwrap();
    database.append(&[priced("a", Some(0.5))], 1).await.unwrap();
    assert_eq!(database.requests(&LogFilter::default(), 10).await.unwrap().len(), 1);

    let tokens = Totals { input: 300, cached: 120, cache_write: 15, output: 30, reasoning: 9, ..Totals::default() };
    let sum = Totals { requests: 3, sends: 3, answered: 3, first_output_ms: 900, ..tokens };
    let sum = Totals { dollars: 0.75, priced: 2, unpriced: 1, ..sum };
    assert_eq!(usage_by(&mut database, UsageFilter::default(), UsageDimension::Model).await, [("p/m".into(), sum)]);
    let threads = usage_by(&mut database, UsageFilter::default(), UsageDimension::Thread).await;
    assert_eq!(threads.iter().map(|(_, totals)| totals.cost()).collect::<Vec<_>>(), [Some(0.75), None]);
    let only_b = UsageFilter { threads: Some(vec!["b".into()]), ..UsageFilter::default() };
    assert_eq!(usage_by(&mut database, only_b, UsageDimension::Provider).await, [("p".into(), threads[1].1)]);
}

async fn a_failed_send_counts_against_its_own_provider(home: TestHome) {
    let mut database = home.database().await;
    let mut request = priced("a", Some(1.0));
    let failed = SendRecord {
        provider: "first".into(),
        key: Some("k1".into()),
        outcome: Outcome::Failed,
        ..request.sends[0].clone()
    };
    request.sends.insert(0, failed.clone());
    database.append(&[request], 10).await.unwrap();

    let keys = usage_by(&mut database, UsageFilter::default(), UsageDimension::ProviderKey).await;
    let counts: Vec<_> =
        keys.iter().map(|(key, totals)| (key.as_str(), totals.requests, totals.failed_sends)).collect();
    assert_eq!(counts, [("first/k1", 0, 1), ("p", 1, 0)]);
    assert_eq!(database.last_sends().await.unwrap()[1].value, failed);
}

async fn pruning_a_thread_keeps_its_usage_in_the_daily_totals(home: TestHome) {
    let mut database = home.database().await;
    let now = Timestamp::now();
    database
        .append(&[LogRecord { started_at: now - 200 * DAY, ..priced("old", None) }, priced("new", None)], 10)
        .await
        .unwrap();
    database.prune_threads(180 * DAY, now).await.unwrap();

    assert_eq!(usage_by(&mut database, UsageFilter::default(), UsageDimension::Thread).await.len(), 1);
    assert_eq!(database.search_threads("", None, 0, 10).await.unwrap().len(), 1);
    assert_eq!(usage_by(&mut database, UsageFilter::default(), UsageDimension::Day).await.len(), 2);
    let recent = UsageFilter { since: Some(now), ..UsageFilter::default() };
    assert_eq!(usage_by(&mut database, recent, UsageDimension::Day).await.len(), 1);
}

async fn a_family_is_found_from_any_of_its_threads_even_in_a_cycle(home: TestHome) {
    let mut database = home.database().await;
    let child = |id: &str, parent: &str| LogRecord { parent_thread: Some(parent.into()), ..priced(id, None) };
    let threads = [priced("root", None), child("a", "root"), child("b", "root"), child("x", "y"), child("y", "x")];
    database.append(&threads, 10).await.unwrap();
    for (id, size) in [("a", 3), ("x", 2)] {
        let thread = database.find_thread(id, None).await.unwrap().unwrap();
        assert_eq!(database.family(&thread).await.unwrap().len(), size);
    }
    assert_eq!(database.complete_thread_id("oot", None).await.unwrap().as_deref(), Some("root"));
    assert_eq!(database.complete_thread_id("roo", None).await.unwrap(), None);
}

async fn a_slow_request_does_not_bring_back_an_older_plan_window(home: TestHome) {
    let mut database = home.database().await;
    for (age, used_percent) in [(Some(0), 40.0), (Some(1), 10.0), (None, 0.0)] {
        let windows = age.iter().map(|_| PlanWindow { minutes: 300, used_percent, resets_at: None }).collect();
        let started_at = Timestamp::now() - age.unwrap_or(0) * DAY;
        let plan = Some(ChatGptPlan { account: "a".into(), windows });
        database.append(&[LogRecord { started_at, plan, ..record(used_percent) }], 10).await.unwrap();
    }
    assert_eq!(database.plans().await.unwrap()[0].value.windows[0].used_percent, 40.0);
}

#[tokio::test]
async fn totals_from_before_client_keys_survive_the_migration() {
    let home = TestHome::new();
    std::fs::create_dir_all(home.file.parent().unwrap()).unwrap();
    let mut old =
        sqlx::SqliteConnection::connect_with(&SqliteConnectOptions::new().filename(&home.file).create_if_missing(true))
            .await
            .unwrap();
    let row = |by_thread, thread| {
        format!("({by_thread}, 0, '{thread}', 'p', 'm', '', 0, 1.5, 2, 0, 2, 0, 9, 0, 0, 0, 0, 2, 0, 0, 0, 0)")
    };
    let script = format!(
        "{} INSERT INTO totals VALUES {}, {}; PRAGMA user_version = 3",
        MIGRATIONS[..3].concat(),
        row(0, ""),
        row(1, "t")
    );
    sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut old).await.unwrap();
    old.close().await.unwrap();

    let sum = Totals { dollars: 1.5, requests: 2, sends: 2, input: 9, priced: 2, ..Totals::default() };
    for (by, label) in [(UsageDimension::Model, "p/m"), (UsageDimension::Thread, "t"), (UsageDimension::Key, "")] {
        assert_eq!(usage_by(&mut home.database().await, UsageFilter::default(), by).await, [(label.into(), sum)]);
    }
}

#[test]
fn hours_begin_on_the_local_clock() {
    let india = TimeZone::fixed(jiff::tz::Offset::from_seconds(19_800).unwrap());
    let hour = start_of_hour("2026-03-31T00:10+05:30".parse().unwrap(), &india);
    assert_eq!(timestamp(hour), "2026-03-31T00:00+05:30".parse().unwrap());
}
