//! Tests of rows that the database refuses, and of a clock that jumps.

use std::time::Duration;

use ferrodex_core::custody::ledger::Fact;

use super::*;
use crate::testing::*;

on_both_databases!(a_jump_of_the_clock_is_believed_after_a_day_of_running);

async fn a_jump_of_the_clock_is_believed_after_a_day_of_running(home: TestHome) {
    let start = Timestamp::from_second(1_800_000_000).unwrap();
    let year_later = start + 365 * DAY;
    for (now, uptime, trusted) in [
        (start, Duration::ZERO, start),
        (year_later, DAY / 2, start + DAY / 2),
        // A clock that is set right again ends the count.
        (start + DAY, Duration::ZERO, start + DAY),
        (year_later, DAY / 2, start + DAY + DAY / 2),
        (year_later, DAY / 2, year_later),
    ] {
        assert_eq!(home.database().await.trusted_time(now, uptime).await.unwrap(), trusted);
    }
}

#[tokio::test]
async fn what_the_database_refuses_is_counted_and_holds_up_nothing_else() {
    let home = TestHome::new();
    home.run_sql(
        "CREATE TRIGGER a BEFORE INSERT ON requests WHEN NEW.id = 'bad' BEGIN SELECT RAISE(ABORT, 'no'); END;
         CREATE TRIGGER b BEFORE INSERT ON facts WHEN NEW.thread = 'bad' BEGIN SELECT RAISE(ABORT, 'no'); END",
    )
    .await;
    let store = home.store().await;
    let bad = LedgerWrite { thread: "bad".into(), ..facts([(0, Fact::Written)]) };
    tokio::join!(store.record(bad), store.record(facts([(1, Fact::Written)])));
    for id in ["before", "bad", "after"] {
        store.log(record(id));
    }
    store.close().await;

    let health = store.health();
    assert_eq!((health.ok, health.dropped_entries, health.dropped_requests), (true, 1, 1));
    assert_eq!(home.logged().await, ["before", "after"]);
    assert_eq!(home.store().await.lookup(&query(0..2)).await.facts.into_keys().collect::<Vec<_>>(), [key(1)]);
}
