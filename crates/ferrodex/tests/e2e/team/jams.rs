//! Rows and locks that must not jam a team's log, or keep a key from being revoked.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::*;

async fn logged_models(team: &Team) -> Vec<Value> {
    let rows = team.rig.run(&["logs", "--json"]).await.ok().json();
    rows.as_array().unwrap().iter().map(|row| row["model"].clone()).collect()
}

#[tokio::test]
async fn names_that_postgres_would_store_alike_are_both_logged() {
    let Some(team) = team().await else { return };
    let caller = team.at(0, &team.issue("ci", &[]).await);
    for model in ["chat/m\0", "chat/m\u{fffd}"] {
        caller.turn(Transport::Sse, model, &[user("Go.")]).await.ok();
    }
    assert_eq!(logged_models(&team).await, ["m\\u0000", "m\u{fffd}"]);
}

#[tokio::test]
async fn a_row_that_the_log_refuses_is_set_aside_and_still_counts_toward_its_budget() {
    let Some(team) = team().await else { return };
    let server = Postgres::common().unwrap();
    server.sql(&team.url, "ALTER TABLE requests ADD CHECK (model <> 'm')");
    let caller = team.at(0, &team.issue("ci", &["--daily-budget", "1"]).await);
    let turn = async |model| caller.turn(Transport::Sse, model, &[user("Go.")]).await;
    turn("chat/m").await.ok();
    team.at(0, &team.issue("other", &[]).await).turn(Transport::Sse, "chat/later", &[user("Go.")]).await.ok();
    assert_eq!(logged_models(&team).await, ["later"]);
    assert_eq!(server.sql(&team.url, "SELECT count(*) FROM inbox"), "1");
    turn("chat/m").await.failed_with("budget");
    assert!(store_is_ok(&team, 0).await);
}

#[tokio::test]
async fn a_key_is_revoked_while_the_log_is_locked_and_health_shows_the_lock() {
    let Some(team) = team().await else { return };
    let caller = team.at(0, &team.issue("ci", &[]).await);
    let mut psql = tokio::process::Command::from(Postgres::common().unwrap().program("psql"));
    psql.args(["-XAtq", &team.url]).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut psql = psql.spawn().unwrap();
    psql.stdin.as_mut().unwrap().write_all(b"BEGIN; LOCK requests; SELECT 1;\n").await.unwrap();
    BufReader::new(psql.stdout.as_mut().unwrap()).read_line(&mut String::new()).await.unwrap();

    let turn = async || caller.turn(Transport::Sse, "chat/m", &[user("Go.")]).await;
    turn().await.ok();
    team.rig.run(&["key", "revoke", "ci"]).await.ok();
    eventually("the revocation", async || turn().await.effective_status() == 403).await;
    eventually("the stuck inbox to show", async || !store_is_ok(&team, 0).await).await;
    drop(psql);
    eventually("the inbox to be collected", async || store_is_ok(&team, 0).await).await;
}
