//! Tests of the ledger, the log and outages, through [`Store`].

use std::time::Duration;
use std::{fs, slice};

use ferrodex_core::custody::ledger::{Fact, MarkScope};
use ferrodex_testkit::eventually;
use tokio::task::JoinSet;

use super::*;
use crate::testing::*;

const ISSUED: Fact = Fact::Issued(ISSUER);

on_both_databases!(
    what_was_recorded_is_stored_before_the_call_returns,
    a_renewed_mark_replaces_the_old_one_and_keeps_other_facts,
    a_cached_answer_hides_no_change_by_another_process,
    a_read_that_overlaps_a_write_caches_no_stale_answer,
    a_history_larger_than_the_cache_is_answered_completely,
    lookups_that_are_read_together_each_get_only_their_own_entries,
    entries_are_pruned_unless_they_were_used,
    an_entry_that_is_stored_again_is_not_pruned,
    the_log_is_written_in_the_background_and_at_the_close,
    the_log_is_pruned_by_size_and_age,
    a_nul_in_a_name_does_not_fail_the_batch,
    each_key_has_a_ledger_of_its_own,
    processes_that_start_together_migrate_once,
    a_newer_database_is_refused,
);

async fn what_was_recorded_is_stored_before_the_call_returns(home: TestHome) {
    let all = [
        ISSUED,
        Fact::Accepted(ISSUER),
        Fact::Written,
        refused(MarkScope::Everywhere, 0),
        refused(MarkScope::Thread("a:b\"\u{1}é".into()), 1),
        refused(MarkScope::Content(key(9)), 2),
    ];
    let entries = LedgerWrite { reasoning: reasoning(7, "sig").reasoning, ..facts(all.iter().cloned().enumerate()) };
    let store = home.store().await;
    store.record(entries.clone()).await;

    let view = home.database().await.read_ledger(&query(0..9), Timestamp::now()).await.unwrap().view;
    for (number, fact) in all.iter().enumerate() {
        assert_eq!(view.facts(&key(number)), slice::from_ref(fact));
    }
    assert_eq!(view.facts.len(), all.len());
    assert_eq!(view.reasoning.into_iter().collect::<Vec<_>>(), entries.reasoning);
}

async fn a_renewed_mark_replaces_the_old_one_and_keeps_other_facts(home: TestHome) {
    home.store().await.record(facts([(0, ISSUED), (0, refused(MarkScope::Everywhere, 0))])).await;
    let store = home.store().await;
    store.record(facts([(0, refused(MarkScope::Everywhere, 1)), (0, refused(MarkScope::Everywhere, 2))])).await;
    for store in [store, home.store().await] {
        assert_eq!(store.lookup(&query([0])).await.facts(&key(0)), [ISSUED, refused(MarkScope::Everywhere, 2)]);
    }
}

#[tokio::test]
async fn a_turn_whose_keys_were_seen_runs_no_sql() {
    let home = TestHome::new();
    let store = home.store().await;
    store.lookup(&query(0..300)).await;
    store.record(facts([(5, Fact::Written), (1000, ISSUED)])).await;
    store.record(reasoning(1001, "sig")).await;
    home.run_sql("DROP TABLE facts; DROP TABLE trails").await;

    let mut next = query(0..300);
    next.values.push(key(1000));
    next.reasoning.push(key(1001));
    let view = store.lookup(&next).await;
    assert_eq!((view.facts.len(), view.reasoning.len(), store.health().error), (2, 1, None));

    store.lookup(&query([2000])).await;
    assert_eq!(store.health().error.as_deref(), Some("no such table: facts"));
}

async fn a_cached_answer_hides_no_change_by_another_process(home: TestHome) {
    let (here, there) = tokio::join!(home.store(), home.store());
    let wanted = LedgerQuery { values: vec![key(0)], marks: vec![key(1)], reasoning: Vec::new() };
    here.record(facts([(0, ISSUED)])).await;
    assert_eq!(here.lookup(&wanted).await.facts.len(), 1);

    let mark = refused(MarkScope::Everywhere, 0);
    there.record(facts([(0, mark.clone()), (1, mark.clone())])).await;
    // A process that announces its own change must still notice the other's.
    here.record(facts([(2, ISSUED)])).await;
    let view = here.lookup(&wanted).await;
    assert!(view.facts(&key(0)).contains(&mark) && view.facts(&key(1)).contains(&mark));

    assert_eq!(home.database().await.delete_marks(Some("another thread")).await.unwrap(), 0);
    assert_eq!(home.database().await.delete_marks(Some("t")).await.unwrap(), 2);
    let view = here.lookup(&wanted).await;
    assert_eq!((view.facts(&key(0)), view.facts(&key(1))), (&[ISSUED][..], &[][..]));
}

async fn a_read_that_overlaps_a_write_caches_no_stale_answer(home: TestHome) {
    let store = home.store().await;
    let mut turns = JoinSet::new();
    for number in 0..200 {
        let store = store.clone();
        turns.spawn(async move {
            let wanted = query([number]);
            tokio::join!(store.lookup(&wanted), store.record(facts([(number, Fact::Written)])));
            assert_eq!(store.lookup(&wanted).await.facts(&key(number)), [Fact::Written]);
        });
    }
    turns.join_all().await;
    assert_eq!(home.store().await.lookup(&query(0..200)).await.facts.len(), 200);
}

async fn lookups_that_are_read_together_each_get_only_their_own_entries(home: TestHome) {
    let writer = home.store().await;
    for number in 0..20 {
        let reasoning = reasoning(number, "sig").reasoning;
        writer.record(LedgerWrite { reasoning, ..facts([(number, ISSUED)]) }).await;
    }
    let store = home.store().await;
    let mut turns = JoinSet::new();
    for number in 0..20 {
        let store = store.clone();
        turns.spawn(async move {
            let view = store.lookup(&query([number, 99])).await;
            assert!(view.facts.keys().eq([&key(number)]) && view.reasoning.keys().eq([&key(number)]), "{view:?}");
        });
    }
    turns.join_all().await;
}

async fn a_history_larger_than_the_cache_is_answered_completely(home: TestHome) {
    let store = home.store().await;
    for number in 0..20 {
        store.record(reasoning(number, &"s".repeat(1 << 19))).await;
    }
    for _ in 0..2 {
        assert_eq!(store.lookup(&query(0..20)).await.reasoning.len(), 20);
    }
}

/// Writes through `store` while its database fails with `message`, awaits `repair`, and checks that all was saved.
pub(super) async fn survives_an_outage(home: &TestHome, store: Store, message: &str, repair: impl Future<Output = ()>) {
    store.record(facts((0..300).map(|number| (number, Fact::Written)))).await;
    store.log(record("during"));
    assert!(store.health().error.is_some_and(|error| error.contains(message)), "{:?}", store.health());
    let at_once = timeout(Duration::ZERO, store.record(reasoning(1, "sig"))).await;
    assert!(at_once.is_ok(), "a later turn waited");
    let view = store.lookup(&query(0..2)).await;
    assert_eq!((view.facts.len(), view.reasoning.len(), store.health().unsaved_entries), (2, 1, 301));

    repair.await;
    eventually("the database", async || store.health().ok).await;
    assert_eq!((store.health().unsaved_entries, store.health().unsaved_requests), (0, 0));
    let view = home.store().await.lookup(&query(0..300)).await;
    assert_eq!((view.facts.len(), view.reasoning.len()), (300, 1));
    assert_eq!(home.logged().await, ["during"]);
}

#[tokio::test]
async fn the_backlog_is_saved_once_a_locked_database_is_free() {
    let home = TestHome::new();
    let lock = home.run_sql("BEGIN IMMEDIATE").await;
    survives_an_outage(&home, home.store().await, "locked", lock.close()).await;
}

#[tokio::test]
async fn a_corrupt_database_is_left_alone_until_it_is_moved_away() {
    let home = TestHome::new();
    let file = &home.file;
    let garbage = "not a database ".repeat(1000);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, &garbage).unwrap();
    let move_away = async {
        assert_eq!(fs::read_to_string(file).unwrap(), garbage);
        // On Windows this fails for as long as an attempt to open the file lasts.
        eventually("the file to be moved", async || fs::rename(file, file.with_extension("broken")).is_ok()).await;
    };
    survives_an_outage(&home, home.store().await, "not a database", move_away).await;
}

/// Root ignores file permissions and a test cannot fill a disk, so this test sets SQLite's own limits instead.
#[tokio::test]
async fn the_backlog_is_saved_once_a_full_or_read_only_database_is_writable() {
    for (limit, message) in [("PRAGMA max_page_count = 1", "full"), ("PRAGMA query_only = ON", "readonly")] {
        let home = TestHome::new();
        let store =
            Store::start(StoreState::new(home.settings.clone(), DATABASE_TIMEOUT), Some(home.run_sql(limit).await));
        survives_an_outage(&home, store, message, async {}).await;
    }
}

#[tokio::test]
async fn a_long_outage_drops_and_counts_the_oldest_writes() {
    let home = TestHome::new();
    fs::create_dir_all(&home.file).unwrap();
    let store = home.store().await;
    for number in 0..20 {
        store.record(reasoning(number, &"s".repeat(1 << 20))).await;
    }
    let row = record("r");
    for _ in 0..10_005 {
        store.log(row.clone());
    }
    let StoreHealth { ok, unsaved_entries, dropped_entries, unsaved_requests, dropped_requests, .. } = store.health();
    assert_eq!((ok, unsaved_entries, dropped_entries, unsaved_requests, dropped_requests), (false, 15, 5, 10_000, 5));
    assert_eq!(store.lookup(&query(5..20)).await.reasoning.len(), 15);
}

#[cfg(unix)]
#[tokio::test]
async fn every_file_is_private() {
    use std::os::unix::fs::PermissionsExt;
    let home = TestHome::new();
    let store = home.store().await;
    store.record(facts([(0, ISSUED)])).await;
    let files = fs::read_dir(home.file.parent().unwrap()).unwrap();
    let modes: Vec<u32> = files.map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777).collect();
    assert_eq!(modes, [0o600; 4]);
}

async fn entries_are_pruned_unless_they_were_used(home: TestHome) {
    let entries = [facts([(0, ISSUED), (1, ISSUED)]), reasoning(0, "a"), reasoning(1, "b")]
        .map(|entries| Arc::new(KeyedLedgerWrite { client_key: None, entries }));
    home.database().await.write_ledger(&entries, Timestamp::now() - 100 * DAY).await.unwrap();
    let store = home.store().await;
    store.lookup(&query([0])).await;
    store.close().await;

    Store::open(StoreSettings { ledger_retention: 50 * DAY, ..home.settings.clone() }).await.unwrap().close().await;
    let view = home.store().await.lookup(&query(0..2)).await;
    assert!(view.facts.keys().eq([&key(0)]) && view.reasoning.keys().eq([&key(0)]), "{view:?}");
}

async fn an_entry_that_is_stored_again_is_not_pruned(home: TestHome) {
    let entries = [Arc::new(KeyedLedgerWrite { client_key: None, entries: facts([(0, ISSUED)]) })];
    let mut database = home.database().await;
    let now = Timestamp::now();
    database.write_ledger(&entries, now - 100 * DAY).await.unwrap();
    database.write_ledger(&entries, now).await.unwrap();
    assert_eq!(database.prune_ledger(50 * DAY, now).await.unwrap(), 0);
    assert_eq!(database.prune_ledger(50 * DAY, now + 100 * DAY).await.unwrap(), 1);
}

async fn the_log_is_written_in_the_background_and_at_the_close(home: TestHome) {
    let store = home.store().await;
    store.log(record("a"));
    eventually("the row", async || home.logged().await == ["a"]).await;
    store.log(record("b"));
    store.close().await;
    assert_eq!(home.logged().await, ["a", "b"]);
}

async fn the_log_is_pruned_by_size_and_age(home: TestHome) {
    let store = home.store().await;
    for number in 0..1600 {
        store.log(record(number));
    }
    store.log(LogRecord { started_at: Timestamp::now() - 31 * DAY, ..record("old") });
    for number in 1600..1700 {
        store.log(record(number));
    }
    store.close().await;
    assert_eq!(home.logged().await, (701..1700).map(|number| number.to_string()).collect::<Vec<_>>());
}

async fn a_nul_in_a_name_does_not_fail_the_batch(home: TestHome) {
    let store = home.store().await;
    let odd = LogRecord { thread: "t\0".into(), agent: Some("\0".into()), model: Some("m\0".into()), ..record("odd") };
    store.log(odd.clone());
    store.log(record("plain"));
    store.record(LedgerWrite { thread: "t\0".into(), ..facts([(0, ISSUED)]) }).await;
    store.close().await;
    assert_eq!((store.health().error, home.logged().await), (None, vec!["odd".to_owned(), "plain".to_owned()]));
    assert_eq!(home.database().await.requests(&Default::default(), 2).await.unwrap()[1].record, odd);
}

async fn each_key_has_a_ledger_of_its_own(home: TestHome) {
    let store = home.store().await;
    store
        .for_client_key("a")
        .record(LedgerWrite { reasoning: reasoning(0, "sig").reasoning, ..facts([(0, ISSUED)]) })
        .await;
    for store in [store, home.store().await] {
        for (store, count) in [(store.for_client_key("a"), 1), (store.for_client_key("b"), 0), (store, 0)] {
            let view = store.lookup(&query([0])).await;
            assert_eq!(
                (view.facts(&key(0)).len(), view.reasoning.keys().filter(|found| **found == key(0)).count()),
                (count, count)
            );
        }
    }
}

async fn processes_that_start_together_migrate_once(home: TestHome) {
    let starts: JoinSet<_> = (0..4).map(|_| Store::open(home.settings.clone())).collect();
    for store in starts.join_all().await {
        assert_eq!(store.unwrap().has_keys(), Some(false));
    }
}

async fn a_newer_database_is_refused(home: TestHome) {
    let is_shared = home.settings.location.is_shared();
    let newer = if is_shared { "INSERT INTO ferrodex_format VALUES (99)" } else { "PRAGMA user_version = 99" };
    home.run_sql(newer).await.close().await;
    let before = fs::read(&home.file).ok();
    let refusal = Store::open(home.settings.clone()).await.err().unwrap().to_string();
    assert!(refusal.contains("written by a newer ferrodex") && refusal.contains("upgrade"), "{refusal}");
    assert_eq!(fs::read(&home.file).ok(), before);
}
