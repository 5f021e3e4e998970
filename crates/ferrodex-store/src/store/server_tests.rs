//! Tests of the failures that only PostgreSQL can have.

use std::num::NonZeroU32;
use std::time::Duration;

use ferrodex_core::custody::ledger::{Fact, MarkScope};
use ferrodex_testkit::{DatabaseRelay, Postgres, certify};

use super::tests::survives_an_outage;
use super::*;
use crate::testing::*;

#[tokio::test]
async fn limits_hold_while_the_server_is_down_and_the_backlog_is_saved_afterwards() {
    let Some(server) = Postgres::start("fsync = off") else { return };
    let home = TestHome::at(&server.database());
    let store = home.store().await;
    let policy = |name: &str, rate| KeyPolicy {
        name: name.into(),
        requests_per_minute: NonZeroU32::new(rate),
        daily_budget: Some(1.0),
        ..KeyPolicy::default()
    };
    assert!(store.count_request(&policy("a", 2)).await.is_none());
    server.crash();
    survives_an_outage(&home, store.clone(), "refused", async {
        assert!(store.count_request(&policy("a", 2)).await.is_none());
        assert!(matches!(store.count_request(&policy("a", 2)).await, Some(LimitReached::Rate(_))));
        server.resume();
    })
    .await;

    server.crash();
    assert!(store.count_request(&policy("b", 9)).await.is_none());
    store.log(LogRecord { client_key: Some("b".into()), cost: Some(1.0), ..record("expensive") });
    assert!(matches!(store.count_request(&policy("b", 9)).await, Some(LimitReached::Budget(_))));
}

#[tokio::test]
async fn a_lookup_reconnects_after_the_server_drops_its_connection() {
    let Some(server) = Postgres::common() else { return };
    let url = server.database();
    let home = TestHome::at(&url);
    let here = home.store().await;
    let there = home.store().await;
    here.lookup(&query([0])).await;
    let others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
    server.sql(&url, &format!("SELECT pg_terminate_backend(pid, 10000) FROM {others}"));

    let mark = refused(MarkScope::Everywhere, 0);
    there.record(facts([(0, mark.clone())])).await;
    assert_eq!(here.lookup(&query([0])).await.facts(&key(0)), [mark]);
}

#[tokio::test]
async fn a_request_whose_answer_was_lost_counts_once() {
    let Some(server) = Postgres::common() else { return };
    let relay = DatabaseRelay::to(server, &server.database()).await;
    let home = TestHome::at(&relay.url);
    let store = home.store().await;
    relay.lose_answer_to("INSERT INTO inbox");
    let row = record("once");
    store.log(row.clone());
    store.wait_for_log().await;
    assert_eq!(relay.take_statements().iter().filter(|sql| sql.contains("INSERT INTO inbox")).count(), 2);
    assert_eq!(home.logged().await, ["once"]);
    // The request also counts once if its first copy has reached the log before the second arrives.
    home.database().await.add_to_inbox(&[row], &[]).await.unwrap();
    assert_eq!(home.database().await.usage(&Default::default(), &[]).await.unwrap()[0].totals.requests, 1);
}

#[tokio::test]
async fn a_server_that_goes_silent_holds_up_one_turn() {
    let Some(server) = Postgres::common() else { return };
    let relay = DatabaseRelay::to(server, &server.database()).await;
    relay.silence(true);
    let store = Store::start(StoreState::new(TestHome::at(&relay.url).settings, Duration::from_millis(300)), None);
    let wanted = query(0..2);
    tokio::join!(store.lookup(&wanted), store.record(facts([(0, Fact::Written)])));
    assert!(!store.health().ok);
    let next = timeout(Duration::ZERO, async {
        store.record(facts([(1, Fact::Written)])).await;
        store.lookup(&wanted).await.facts.len()
    });
    assert_eq!(next.await, Ok(2));
}

#[tokio::test]
async fn a_lookup_is_two_statements_however_long_the_history() {
    let Some(server) = Postgres::common() else { return };
    let relay = DatabaseRelay::to(server, &server.database()).await;
    let store = TestHome::at(&relay.url).store().await;
    for keys in [1, 5000] {
        relay.take_statements();
        store.lookup(&query(0..keys)).await;
        let is_lookup = |sql: &&String| sql.starts_with("SELECT key, ");
        assert_eq!(relay.take_statements().iter().filter(is_lookup).count(), 2);
    }
}

#[tokio::test]
async fn a_command_leaves_an_upgrade_to_the_replicas() {
    let Some(server) = Postgres::common() else { return };
    let home = TestHome::at(&server.database());
    home.run_sql("DELETE FROM ferrodex_format WHERE version = (SELECT max(version) FROM ferrodex_format)")
        .await
        .close()
        .await;
    let refusal = Database::open_for_command(&home.settings.location).await.err().unwrap().to_string();
    assert!(refusal.contains("upgrade the replicas first"), "{refusal}");
}

#[tokio::test]
async fn a_wrong_url_is_refused_without_its_password() {
    let Some(server) = Postgres::common() else { return };
    let good = server.database();
    server.sql(&good, "CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0");
    for (url, message) in [
        (good.replace(Postgres::PASSWORD, "wrong-password"), "authentication failed"),
        (server.url("absent"), "does not exist"),
        (server.url("latin"), "needs UTF8"),
        (format!("{good}?sslmode=require"), "TLS"),
        (format!("{good}?sslmode=always"), "ssl_mode"),
    ] {
        let refusal = Store::open(TestHome::at(&url).settings).await.err().expect(message).to_string();
        assert!(refusal.contains(message) && !refusal.contains("-password"), "{refusal}");
    }
}

#[tokio::test]
async fn tls_is_used_and_verified_if_the_url_asks() {
    let Some(server) = Postgres::start("fsync = off") else { return };
    let folder = tempfile::tempdir().unwrap();
    let [ours, other] = ["ours", "other"].map(|name| certify(&folder.path().join(name)));
    server.put("data/server.crt", &std::fs::read(&ours).unwrap());
    server.put("data/server.key", &std::fs::read(ours.with_file_name("privkey.pem")).unwrap());
    let plain = server.database();
    server.sql(&plain, "ALTER SYSTEM SET ssl = on");
    server.put("data/pg_hba.conf", b"hostssl all all 127.0.0.1/32 md5\n");
    server.crash();
    server.resume();

    let url = plain.replace("127.0.0.1", "localhost");
    let trusting = |file: &std::path::Path| format!("{url}?sslmode=verify-full&sslrootcert={}", file.display());
    for (url, opens) in [
        (trusting(&ours), true),
        (format!("{url}?sslmode=require"), true),
        (trusting(&other), false),
        (trusting(&ours).replace("verify-full", "require"), true),
        (trusting(&other).replace("verify-full", "require"), false),
        (format!("{url}?sslmode=require&channel_binding=require"), false),
        (format!("{url}?sslmode=disable"), false),
    ] {
        let opened = Store::open(TestHome::at(&url).settings).await.map(|store| store.health().error);
        assert_eq!(opened.as_ref().ok(), opens.then_some(&None), "{url}: {opened:?}");
    }
}

#[tokio::test]
async fn a_turn_that_has_waited_for_a_stopped_server_does_not_wait_again_to_write() {
    // The server's stop waits for a connection that was begun while it was paused.
    let Some(server) = Postgres::start("fsync = off\nauthentication_timeout = 2") else { return };
    let url = server.database();
    let store = Store::start(StoreState::new(TestHome::at(&url).settings, Duration::from_millis(500)), None);
    let processes = server.sql(&url, "SELECT string_agg(CAST(pid AS TEXT), ' ') FROM pg_stat_activity");
    let signal_all = |name: &str| {
        // The process that listed the others has ended, so `kill` reports a failure.
        let script = format!("kill -{name} {} {processes} 2>/dev/null", server.pid());
        std::process::Command::new("sh").args(["-c", &script]).status().unwrap();
    };
    signal_all("STOP");
    store.lookup(&query([0])).await;
    let has_failed = !store.health().ok;
    let written = timeout(Duration::ZERO, store.record(facts([(0, Fact::Written)]))).await;
    signal_all("CONT");
    assert!(has_failed && written.is_ok());
}

#[tokio::test]
async fn a_history_is_read_again_only_after_another_replica_has_added_to_what_is_known_of_it() {
    let Some(server) = Postgres::common() else { return };
    let home = TestHome::at(&server.database());
    let (ours, theirs) = (home.store().await.for_client_key("a"), home.store().await.for_client_key("a"));
    let mut known = vec![Fact::Issued(ISSUER)];
    theirs.record(facts([(0, known[0].clone()), (1, Fact::Written)])).await;
    assert_eq!(ours.lookup(&query(0..2)).await.facts.len(), 2);

    // This row could be seen to be gone only by reading it. Another key's marks do not cause that.
    home.run_sql("DELETE FROM facts WHERE kind = 'written'").await;
    theirs.for_client_key("b").record(facts([(0, refused(MarkScope::Everywhere, 0))])).await;
    assert_eq!(ours.lookup(&query(0..2)).await.facts.len(), 2);

    for fact in [Fact::Accepted(ISSUER), refused(MarkScope::Everywhere, 0)] {
        theirs.record(facts([(0, fact.clone())])).await;
        known.push(fact);
        let view = ours.lookup(&query(0..2)).await;
        assert!(view.facts.len() == 1 && known.iter().all(|fact| view.facts(&key(0)).contains(fact)));
    }
    home.database().await.delete_marks(None).await.unwrap();
    assert_eq!(ours.lookup(&query(0..2)).await.facts(&key(0)).len(), 2);
}
