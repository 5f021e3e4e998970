//! Tests of client keys and their limits.

use std::num::NonZeroU32;

use ferrodex_testkit::eventually;
use tokio::task::JoinSet;

use super::*;
use crate::tables::totals::{UsageDimension, UsageFilter};
use crate::testing::*;

on_both_databases!(
    a_new_key_is_found_at_once_and_a_revocation_is_picked_up,
    a_rate_holds_across_processes,
    requests_that_are_counted_together_each_get_their_own_answer,
    a_budget_counts_each_request_that_has_ended_anywhere,
);

fn named(name: &str) -> KeyPolicy {
    KeyPolicy { name: name.into(), ..KeyPolicy::default() }
}

async fn a_new_key_is_found_at_once_and_a_revocation_is_picked_up(home: TestHome) {
    let store = home.store().await;
    let mut database = home.database().await;
    assert!(database.create_key(key(1), &named("a")).await.unwrap());
    assert!(!database.create_key(key(2), &named("a")).await.unwrap());
    store.read_keys().await;
    assert_eq!((store.key_policy(&key(1)).as_deref(), store.key_policy(&key(2))), (Some(&named("a")), None));

    database.change_key("a", |policy| policy.revoked_at = Some(Timestamp::now())).await.unwrap().unwrap();
    assert!(database.create_key(key(2), &named("a")).await.unwrap());
    eventually("the new key", async || store.key_policy(&key(2)).is_some()).await;
    assert_eq!(store.key_policy(&key(1)).unwrap().state(Timestamp::now()), "revoked");

    // Restoring a backup removes the latest revision like this.
    home.run_sql("DELETE FROM client_keys WHERE revoked = 0").await;
    store.read_keys().await;
    assert_eq!(store.key_policy(&key(2)), None);
}

async fn a_rate_holds_across_processes(home: TestHome) {
    let stores = [home.store().await, home.store().await];
    let policy = KeyPolicy { requests_per_minute: NonZeroU32::new(3), ..named("a") };
    let mut refused = Vec::new();
    for store in stores.iter().cycle().take(5) {
        refused.push(store.count_request(&policy).await.is_some());
    }
    assert_eq!(refused, [false, false, false, true, true]);
    assert!(stores[0].count_request(&KeyPolicy { name: "b".into(), ..policy.clone() }).await.is_none());
    home.run_sql("UPDATE rates SET began_at = began_at - 60000").await;
    assert!(stores[0].count_request(&policy).await.is_none());
}

async fn requests_that_are_counted_together_each_get_their_own_answer(home: TestHome) {
    let store = home.store().await;
    store.log(LogRecord { client_key: Some("spent".into()), cost: Some(2.0), ..record(0) });
    store.wait_for_log().await;
    let mut turns = JoinSet::new();
    for (name, rate) in [("a", 3), ("b", 7), ("spent", 4)].repeat(10) {
        let policy = KeyPolicy { requests_per_minute: NonZeroU32::new(rate), daily_budget: Some(1.0), ..named(name) };
        let store = store.clone();
        turns.spawn(async move { store.count_request(&policy).await.is_none().then_some(name) });
    }
    let mut admitted: Vec<_> = turns.join_all().await.into_iter().flatten().collect();
    admitted.sort();
    assert_eq!(admitted.concat(), "aaabbbbbbb");
}

#[tokio::test]
async fn a_budget_holds_while_the_database_can_only_be_read() {
    let home = TestHome::new();
    let policy = KeyPolicy { daily_budget: Some(1.0), ..named("a") };
    home.database().await.create_key(key(1), &policy).await.unwrap();
    let store = home.store().await;
    let _lock = home.run_sql("BEGIN IMMEDIATE").await;
    for id in 0..2 {
        assert!(store.count_request(&policy).await.is_none());
        store.log(LogRecord { client_key: Some("a".into()), cost: Some(0.5), ..record(id) });
        store.wait_for_log().await;
    }
    assert!(matches!(store.count_request(&policy).await, Some(LimitReached::Budget(_))));
}

async fn a_budget_counts_each_request_that_has_ended_anywhere(home: TestHome) {
    let policy = KeyPolicy { daily_budget: Some(1.0), ..named("a") };
    home.database().await.create_key(key(1), &policy).await.unwrap();
    let here = home.store().await;
    let there = home.store().await;
    let costing = |id, name: &str, cost| LogRecord { client_key: Some(name.into()), cost, ..record(id) };
    let earlier = LogRecord { started_at: Timestamp::now() - 40 * DAY, ..costing(0, "a", Some(9.0)) };
    for (record, is_spent) in [
        (earlier, false),
        (costing(1, "b", Some(5.0)), false),
        (costing(2, "a", Some(0.75)), false),
        (costing(3, "a", None), false),
        (costing(4, "a", Some(0.25)), true),
    ] {
        there.log(record);
        there.wait_for_log().await;
        assert_eq!(matches!(here.count_request(&policy).await, Some(LimitReached::Budget(_))), is_spent);
    }
    let mut database = home.database().await;
    let [(_, spent)] = &database.keys(10, Timestamp::now()).await.unwrap()[..] else { panic!("not one key") };
    assert_eq!((spent.spent_today, spent.requests_this_month, spent.unpriced_this_month), (1.0, 3, 1));
    let groups = database.usage(&UsageFilter::default(), &[UsageDimension::Key]).await.unwrap();
    let by_key: Vec<_> = groups.iter().map(|group| (group.labels.concat(), group.totals.dollars)).collect();
    assert_eq!(by_key, [("a".into(), 10.0), ("b".into(), 5.0)]);
}
