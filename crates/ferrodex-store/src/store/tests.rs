use std::{fs, slice};

use ferrodex_core::custody::ledger::{Fact, Scope};
use ferrodex_testkit::eventually;
use tokio::task::JoinSet;

use super::*;
use crate::testing::*;

const ISSUED: Fact = Fact::Issued(ISSUER);

on_both!(
    what_was_recorded_is_stored_before_the_call_returns,
    a_renewed_mark_replaces_the_old_one_and_keeps_other_facts,
    a_cached_answer_hides_no_change_by_another_process,
    a_read_that_overlaps_a_write_does_not_cache_the_past,
    a_history_larger_than_the_cache_is_answered_whole,
    entries_are_pruned_unless_they_were_used,
    the_log_is_written_in_the_background_and_at_the_close,
    the_log_is_pruned_by_size_and_age,
    a_name_that_has_a_nul_costs_no_other_row,
    each_key_has_a_ledger_of_its_own,
    processes_that_start_together_migrate_once,
    a_newer_database_is_refused,
);

async fn what_was_recorded_is_stored_before_the_call_returns(home: Home) {
    let all = [
        ISSUED,
        Fact::Accepted(ISSUER),
        Fact::Written,
        refused(Scope::Everywhere, 0),
        refused(Scope::Thread("a:b\"\u{1}é".into()), 1),
        refused(Scope::Content(key(9)), 2),
    ];
    let entries = LedgerWrite { reasoning: trail(7, "sig").reasoning, ..facts(all.iter().cloned().enumerate()) };
    let store = home.store().await;
    store.record(entries.clone()).await;

    let (known, _) = home.database().await.read(&query(0..9), Timestamp::now()).await.unwrap();
    for (n, fact) in all.iter().enumerate() {
        assert_eq!(known.facts(&key(n)), slice::from_ref(fact));
    }
    assert_eq!(known.facts.len(), all.len());
    assert_eq!(known.reasoning.into_iter().collect::<Vec<_>>(), entries.reasoning);
}

async fn a_renewed_mark_replaces_the_old_one_and_keeps_other_facts(home: Home) {
    home.store().await.record(facts([(0, ISSUED), (0, refused(Scope::Everywhere, 0))])).await;
    let store = home.store().await;
    store.record(facts([(0, refused(Scope::Everywhere, 1)), (0, refused(Scope::Everywhere, 2))])).await;
    for store in [store, home.store().await] {
        assert_eq!(store.lookup(&query([0])).await.facts(&key(0)), [ISSUED, refused(Scope::Everywhere, 2)]);
    }
}

#[tokio::test]
async fn a_turn_whose_keys_were_seen_runs_no_sql() {
    let home = Home::new();
    let store = home.store().await;
    store.lookup(&query(0..300)).await;
    store.record(facts([(5, Fact::Written), (1000, ISSUED)])).await;
    store.record(trail(1001, "sig")).await;
    home.tamper("DROP TABLE facts; DROP TABLE trails").await;

    let mut next = query(0..300);
    next.values.push(key(1000));
    next.reasoning.push(key(1001));
    let known = store.lookup(&next).await;
    assert_eq!((known.facts.len(), known.reasoning.len(), store.health().error), (2, 1, None));

    store.lookup(&query([2000])).await;
    assert_eq!(store.health().error.as_deref(), Some("no such table: facts"));
}

async fn a_cached_answer_hides_no_change_by_another_process(home: Home) {
    let (here, there) = tokio::join!(home.store(), home.store());
    let asked = LedgerQuery { values: vec![key(0)], marks: vec![key(1)], reasoning: Vec::new() };
    here.record(facts([(0, ISSUED)])).await;
    assert_eq!(here.lookup(&asked).await.facts.len(), 1);

    let mark = refused(Scope::Everywhere, 0);
    there.record(facts([(0, mark.clone()), (1, mark.clone())])).await;
    // A signal of its own must not cover the other's.
    here.record(facts([(2, ISSUED)])).await;
    let known = here.lookup(&asked).await;
    assert!(known.facts(&key(0)).contains(&mark) && known.facts(&key(1)).contains(&mark));

    assert_eq!(home.database().await.forget(Some("another thread")).await.unwrap(), 0);
    assert_eq!(home.database().await.forget(Some("t")).await.unwrap(), 2);
    let known = here.lookup(&asked).await;
    assert_eq!((known.facts(&key(0)), known.facts(&key(1))), (&[ISSUED][..], &[][..]));
}

async fn a_read_that_overlaps_a_write_does_not_cache_the_past(home: Home) {
    let store = home.store().await;
    let mut turns = JoinSet::new();
    for n in 0..200 {
        let store = store.clone();
        turns.spawn(async move {
            let asked = query([n]);
            tokio::join!(store.lookup(&asked), store.record(facts([(n, Fact::Written)])));
            assert_eq!(store.lookup(&asked).await.facts(&key(n)), [Fact::Written]);
        });
    }
    turns.join_all().await;
    assert_eq!(home.store().await.lookup(&query(0..200)).await.facts.len(), 200);
}

async fn a_history_larger_than_the_cache_is_answered_whole(home: Home) {
    let store = home.store().await;
    for n in 0..20 {
        store.record(trail(n, &"s".repeat(1 << 19))).await;
    }
    for _ in 0..2 {
        assert_eq!(store.lookup(&query(0..20)).await.reasoning.len(), 20);
    }
}

/// Sends a turn through `store` while its database is away, lets `mend` bring it back, and finds the turn saved.
pub(super) async fn survives_an_outage(home: &Home, store: Store, words: &str, mend: impl Future<Output = ()>) {
    store.record(facts((0..300).map(|n| (n, Fact::Written)))).await;
    store.log(record("during"));
    assert!(store.health().error.is_some_and(|error| error.contains(words)), "{:?}", store.health());
    let at_once = timeout(Duration::ZERO, store.record(trail(1, "sig"))).await;
    assert!(at_once.is_ok(), "a later turn waited");
    let known = store.lookup(&query(0..2)).await;
    assert_eq!((known.facts.len(), known.reasoning.len(), store.health().unsaved_entries), (2, 1, 301));

    mend.await;
    eventually("the database", async || store.health().ok).await;
    assert_eq!((store.health().unsaved_entries, store.health().unsaved_requests), (0, 0));
    let known = home.store().await.lookup(&query(0..300)).await;
    assert_eq!((known.facts.len(), known.reasoning.len()), (300, 1));
    assert_eq!(home.logged().await, ["during"]);
}

#[tokio::test]
async fn a_locked_database_is_caught_up_with() {
    let home = Home::new();
    let lock = home.tamper("BEGIN IMMEDIATE").await;
    survives_an_outage(&home, home.store().await, "locked", lock.close()).await;
}

#[tokio::test]
async fn a_corrupt_database_is_left_alone_until_it_is_moved_away() {
    let home = Home::new();
    let (file, garbage) = (&home.file, "not a database ".repeat(1000));
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, &garbage).unwrap();
    let move_away = async {
        assert_eq!(fs::read_to_string(file).unwrap(), garbage);
        fs::rename(file, file.with_extension("broken")).unwrap();
    };
    survives_an_outage(&home, home.store().await, "not a database", move_away).await;
}

/// File modes do not bind root and a test cannot fill a disk, so these two set SQLite's own limits on the connection.
#[tokio::test]
async fn a_full_or_read_only_database_is_caught_up_with() {
    for (limit, words) in [("PRAGMA max_page_count = 1", "full"), ("PRAGMA query_only = ON", "readonly")] {
        let home = Home::new();
        let store = Store::start(Shared::new(home.settings.clone(), PATIENCE), Some(home.tamper(limit).await));
        survives_an_outage(&home, store, words, async {}).await;
    }
}

#[tokio::test]
async fn a_long_outage_drops_the_oldest_and_says_so() {
    let home = Home::new();
    fs::create_dir_all(&home.file).unwrap();
    let store = home.store().await;
    for n in 0..20 {
        store.record(trail(n, &"s".repeat(1 << 20))).await;
    }
    let row = record("r");
    (0..10_005).for_each(|_| store.log(row.clone()));
    let StoreHealth { ok, unsaved_entries, dropped_entries, unsaved_requests, dropped_requests, .. } = store.health();
    assert_eq!((ok, unsaved_entries, dropped_entries, unsaved_requests, dropped_requests), (false, 15, 5, 10_000, 5));
    assert_eq!(store.lookup(&query(5..20)).await.reasoning.len(), 15);
}

#[cfg(unix)]
#[tokio::test]
async fn every_file_is_private() {
    use std::os::unix::fs::PermissionsExt;
    let home = Home::new();
    let store = home.store().await;
    store.record(facts([(0, ISSUED)])).await;
    let files = fs::read_dir(home.file.parent().unwrap()).unwrap();
    let modes: Vec<u32> = files.map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777).collect();
    assert_eq!(modes, [0o600; 4]);
}

async fn entries_are_pruned_unless_they_were_used(home: Home) {
    let entries = [facts([(0, ISSUED), (1, ISSUED)]), trail(0, "a"), trail(1, "b")].map(Arc::new);
    home.database().await.write(&entries, Timestamp::now() - 100 * DAY).await.unwrap();
    let store = home.store().await;
    store.lookup(&query([0])).await;
    store.close().await;

    Store::open(StoreSettings { ledger_retention: 50 * DAY, ..home.settings.clone() }).await.unwrap().close().await;
    let known = home.store().await.lookup(&query(0..2)).await;
    assert!(known.facts.keys().eq([&key(0)]) && known.reasoning.keys().eq([&key(0)]), "{known:?}");
}

async fn the_log_is_written_in_the_background_and_at_the_close(home: Home) {
    let store = home.store().await;
    store.log(record("a"));
    eventually("the row", async || home.logged().await == ["a"]).await;
    store.log(record("b"));
    store.close().await;
    assert_eq!(home.logged().await, ["a", "b"]);
}

async fn the_log_is_pruned_by_size_and_age(home: Home) {
    let store = home.store().await;
    (0..1600).for_each(|n| store.log(record(n)));
    store.log(LogRecord { started_at: Timestamp::now() - 31 * DAY, ..record("old") });
    (1600..1700).for_each(|n| store.log(record(n)));
    store.close().await;
    assert_eq!(home.logged().await, (701..1700).map(|n| n.to_string()).collect::<Vec<_>>());
}

async fn a_name_that_has_a_nul_costs_no_other_row(home: Home) {
    let store = home.store().await;
    let odd = LogRecord { thread: "t\0".into(), agent: Some("\0".into()), model: Some("m\0".into()), ..record("odd") };
    [odd.clone(), record("plain")].into_iter().for_each(|record| store.log(record));
    store.record(LedgerWrite { thread: "t\0".into(), ..facts([(0, ISSUED)]) }).await;
    store.close().await;
    assert_eq!((store.health().error, home.logged().await), (None, vec!["odd".to_owned(), "plain".to_owned()]));
    assert_eq!(home.database().await.requests(&Default::default(), 2).await.unwrap()[1].record, odd);
}

async fn each_key_has_a_ledger_of_its_own(home: Home) {
    let store = home.store().await;
    store
        .for_client_key("a")
        .record(LedgerWrite { reasoning: trail(0, "sig").reasoning, ..facts([(0, ISSUED)]) })
        .await;
    for store in [store, home.store().await] {
        for (store, count) in [(store.for_client_key("a"), 1), (store.for_client_key("b"), 0), (store, 0)] {
            let known = store.lookup(&query([0])).await;
            assert_eq!(
                (known.facts(&key(0)).len(), known.reasoning.keys().filter(|it| **it == key(0)).count()),
                (count, count)
            );
        }
    }
}

async fn processes_that_start_together_migrate_once(home: Home) {
    let starts: JoinSet<_> = (0..4).map(|_| Store::open(home.settings.clone())).collect();
    for store in starts.join_all().await {
        assert_eq!(store.unwrap().has_keys(), Some(false));
    }
}

async fn a_newer_database_is_refused(home: Home) {
    let is_shared = home.settings.location.is_shared();
    let newer = if is_shared { "INSERT INTO ferrodex_format VALUES (99)" } else { "PRAGMA user_version = 99" };
    home.tamper(newer).await.close().await;
    let before = fs::read(&home.file).ok();
    let refusal = Store::open(home.settings.clone()).await.err().unwrap().to_string();
    assert!(refusal.contains("written by a newer ferrodex") && refusal.contains("upgrade"), "{refusal}");
    assert_eq!(fs::read(&home.file).ok(), before);
}
