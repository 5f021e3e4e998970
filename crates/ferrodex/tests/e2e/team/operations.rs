//! The tasks that the manual describes for a team: restore a dump, read the dashboard, drain, and connect over TLS.

use ferrodex_testkit::{ClaudeCode, Codex};

use super::*;

/// Creates a database whose owner has no other privilege, as on a hosted server, and returns its URL.
fn hosted_database(server: &Postgres) -> String {
    let admin = server.url("postgres");
    let name = new_id("owner").to_lowercase();
    server.sql(&admin, &format!("CREATE ROLE {name} LOGIN PASSWORD '{}'", Postgres::PASSWORD));
    server.sql(&admin, &format!("CREATE DATABASE {name} OWNER {name}"));
    server.url(&name).replace("//ferrodex:", &format!("//{name}:"))
}

#[tokio::test]
async fn a_restored_dump_has_the_keys_the_marks_and_the_spend_of_its_time() {
    let Some(server) = Postgres::common() else { return };
    let mut team = team_with(&hosted_database(server), |_| {}).await;
    let key = team.issue("a", &[]).await;
    let history = [user("Go."), agent_message(&forged()), user("More.")];
    team.at(0, &key).turn(Transport::Sse, NATIVE, &history).await.ok();
    team.at(1, &key).turn(Transport::Sse, "chat/m", &[user("Go.")]).await.ok();
    assert_eq!(team.rig.native.take_sends().len(), 2);
    let run = |program: &str, arguments: &[&str]| {
        let output = server.program(program).args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    };
    run("pg_dump", &["-Fc", "-f", "ferrodex.dump", &team.url]);

    let later = team.issue("later", &[]).await;
    team.at(0, &later).turn(Transport::Sse, "chat/m", &[user("Go.")]).await.ok();
    team.rig.run(&["custody", "forget"]).await.ok();
    team.kill(0).await;
    team.kill(1).await;
    run("pg_restore", &["-d", &team.url, "--clean", "--if-exists", "ferrodex.dump"]);
    team.revive(0).await;

    team.at(0, &key).turn(Transport::Sse, NATIVE, &history).await.ok();
    assert_eq!(team.rig.native.take_sends().len(), 1);
    assert_eq!(team.at(0, &later).get("/v1/models").await.status, 403);
    let usage = usage(&team).await;
    assert_eq!(json!([usage[0]["key"], usage[0]["requests"], usage[0]["cost"], usage[1]]), json!(["a", 3, 1.0, null]));
}

#[tokio::test]
async fn every_page_shows_what_the_other_replica_served() {
    let Some(team) = team().await else { return };
    let caller = team.at(0, &team.issue("alpha", &["--daily-budget", "9"]).await).thread("the-thread");
    caller.turn(Transport::Sse, NATIVE, &[user("Go."), agent_message(&forged()), user("More.")]).await.ok();
    caller.turn(Transport::Sse, "chat/m", &[user("Go.")]).await.ok();
    team.rig.backup.script(Answer::error(401, "No such key."));
    caller.turn(Transport::Sse, "backup/m", &[user("Go.")]).await.failed();
    assert_eq!(usage(&team).await[0]["requests"], 3);

    let admin = Caller::bare(&team.origin(1)).header("authorization", &format!("Bearer {ADMIN_TOKEN}"));
    for (path, phrase) in [
        ("/", "$1.00"),
        ("/?range=30d", "No such key."),
        ("/requests?key=alpha&target=chat/m", "$1.00"),
        ("/requests?only=failed&target=backup", "/requests/3"),
        ("/requests?only=resent&thread=the-thread&before=3", "/requests/1"),
        ("/requests/1", "could not be decrypted"),
        ("/threads", "the-thread"),
        ("/threads/one?id=the-thread", "chat/m"),
        ("/keys", "alpha"),
        ("/providers", "backup"),
    ] {
        let page = admin.get(path).await;
        assert!(page.status == 200 && page.body.contains(phrase), "{path}: {}", page.body);
    }
}

#[tokio::test]
async fn a_replica_serves_turns_while_its_balancer_learns_of_the_drain() {
    let Some(server) = Postgres::common() else { return };
    let mut team = team_with(&server.database(), |rig| rig.config["drainDelayMs"] = 60_000.into()).await;
    let leaving = team.at(0, &team.issue("a", &[]).await);
    signal(team.process(0), "TERM");
    eventually("the drain", async || leaving.get("/readyz").await.status == 503).await;
    for transport in [Transport::Sse, Transport::Ws] {
        leaving.turn(transport, "chat/m", &[user("Go.")]).await.ok();
    }
}

#[tokio::test]
async fn the_real_clients_connect_over_tls_and_spend_as_their_key() {
    let Some(team) = team().await else { return };
    let Some(nginx) = team.nginx().await else { return };
    let mut laptop = idle_rig().await;
    let Some((codex, claude)) = Codex::set_up(&laptop).await.zip(ClaudeCode::find()) else { return };
    Codex::set_up(&team.rig).await;
    std::fs::create_dir(laptop.dir().join(".claude")).unwrap();
    let key = team.issue("a", &[]).await;
    let connect = ["connect", &format!("https://localhost:{}", nginx.tls_port), "--key", &key];
    laptop.run(&connect).await.failed_with(&["cannot reach", "certificate"]);

    let trust =
        ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"].map(|name| (name.into(), nginx.certificate.display().to_string()));
    laptop.env.extend(trust);
    laptop.run(&connect).await.ok();
    assert_eq!(codex.exec_unwired(&laptop, NATIVE, &["Go."]).await.ok().answer(), "ok");
    assert!(team.rig.native.last().transport == Transport::Ws);
    let mut print = laptop.program(&claude.path);
    finish(print.envs(ClaudeCode::QUIET).args(["-p", "Go.", "--no-session-persistence", "--model", "chat/m"]))
        .await
        .ok();
    let usage = usage(&team).await;
    assert_eq!(json!([usage[0]["key"], usage[0]["cost"], usage[1]]), json!(["a", 1.0, null]));
}

#[tokio::test]
async fn unreadable_log_rows_are_skipped_with_one_warning_that_does_not_quote_them() {
    let Some(server) = Postgres::common() else { return };
    let team = team_with(&server.database(), |_| {}).await;
    let caller = team.at(0, &team.issue("a", &[]).await);
    for _ in 0..3 {
        caller.turn(Transport::Sse, "chat/m", &[user("Go.")]).await.ok();
    }
    assert_eq!(usage(&team).await[0]["requests"], 3);
    server.sql(&team.url, r#"UPDATE requests SET record = '{"status": "CONTENT"}' WHERE seq > 1"#);

    let logs = team.rig.run(&["logs", "--json", "--limit", "1"]).await.ok();
    assert_eq!(logs.json().as_array().unwrap().len(), 1);
    let printed = logs.printed();
    assert!(printed.matches("skipped 2 unreadable rows").count() == 1 && !printed.contains("CONTENT"), "{printed}");

    let admin = Caller::bare(&team.origin(1)).header("authorization", &format!("Bearer {ADMIN_TOKEN}"));
    assert!(admin.get("/requests").await.body.contains("/requests/1"));
    assert_eq!(admin.get("/requests/2").await.status, 404);
    for path in ["/", "/threads", &format!("/threads/one?id={}", Rig::THREAD)] {
        assert_eq!(admin.get(path).await.status, 200, "{path}");
    }
}

#[tokio::test]
async fn client_keys_have_separate_threads_on_every_replica() {
    let Some(team) = team().await else { return };
    let admin = Caller::bare(&team.origin(1)).header("authorization", &format!("Bearer {ADMIN_TOKEN}"));
    crate::dashboard::assert_keys_have_separate_threads(&team.rig, &admin, |key| team.at(0, key)).await;
}
