//! Tests of the journal, which keeps finished requests through a crash.

use std::fs;
use std::path::PathBuf;

use ferrodex_core::custody::ledger::{DocumentKind, Fact};
use tokio::task::JoinSet;

use crate::tables::totals::UsageFilter;
use crate::testing::*;

fn journal_files(home: &TestHome) -> Vec<PathBuf> {
    let entries = fs::read_dir(home.file.with_file_name("ferrodex-inbox")).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

async fn counted_requests(home: &TestHome) -> u64 {
    let groups = home.database().await.usage(&UsageFilter::default(), &[]).await.unwrap();
    groups.iter().map(|group| group.totals.requests).sum()
}

#[tokio::test]
async fn what_a_crashed_process_left_is_stored_once_even_around_a_torn_write() {
    let checkpoint = |text: &str| Fact::Document(DocumentKind::Checkpoint, text.into());
    let crashed = TestHome::new();
    let store = crashed.store().await;
    for id in ["a", "b"] {
        store.record_with_log(facts([(0, checkpoint(id))]));
        store.log(record(id));
    }
    let [file] = &journal_files(&crashed)[..] else { panic!() };
    let written = fs::read(file).unwrap();

    let home = TestHome::new();
    let journal = home.settings.location.journal().unwrap().new_file();
    for length in [100, written.len() - 1, written.len(), 100] {
        journal.append(&written[..length]).unwrap();
    }
    let restarted = home.store().await;
    assert_eq!(restarted.lookup(&query([0])).await.facts(&key(0)), [checkpoint("b")]);
    journal.append(&written).unwrap();
    assert_eq!(home.logged().await, ["a", "b"]);
    assert_eq!((counted_requests(&home).await, journal_files(&home).len()), (2, 0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn each_request_counts_once_while_processes_write_and_collect() {
    let home = TestHome::new();
    let mut processes = JoinSet::new();
    for process in 0..3 {
        let store = home.store().await;
        processes.spawn(async move {
            for number in 0..100 {
                store.log(record(format!("{process}-{number}")));
                if number % 10 == 0 {
                    store.database().await.unwrap();
                }
            }
            store.close().await;
        });
    }
    processes.join_all().await;
    assert_eq!(counted_requests(&home).await, 300);
}

#[tokio::test]
async fn a_file_that_cannot_be_read_holds_up_no_request() {
    let home = TestHome::new();
    let store = home.store().await;
    fs::create_dir_all(home.file.with_file_name("ferrodex-inbox").join("0.closed")).unwrap();
    store.log(record("a"));
    store.close().await;
    assert_eq!((store.health().error, home.logged().await), (None, vec!["a".to_owned()]));
}
