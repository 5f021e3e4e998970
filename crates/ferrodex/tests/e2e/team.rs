//! Two replicas on a real PostgreSQL, called directly and through a real nginx.

mod jams;
mod operations;

use ferrodex_testkit::items::*;
use ferrodex_testkit::{
    Answer, Caller, DatabaseRelay, Frame, Part, Postgres, Rig, Route, Team, Transport, Upstream, case, eventually,
    finish, login, signal, within,
};
use serde_json::{Value, json};

use crate::idle_rig;
use crate::keys::a_dollar_a_turn;

const ADMIN_TOKEN: &str = "admin-token-of-the-test";

async fn team_with(url: &str, change: impl FnOnce(&mut Rig)) -> Team {
    let mut rig = idle_rig().await;
    rig.env = vec![("FERRODEX_ADMIN_TOKEN".into(), ADMIN_TOKEN.into())];
    rig.config["providers"]["chat"]["modelCosts"]["m"] = a_dollar_a_turn();
    change(&mut rig);
    Team::start(rig, url).await
}

async fn team() -> Option<Team> {
    Some(team_with(&Postgres::common()?.database(), |_| {}).await)
}

async fn store_is_ok(team: &Team, replica: usize) -> bool {
    Caller::bare(&team.origin(replica)).get("/healthz").await.json()["store"]["ok"] == true
}

async fn usage(team: &Team) -> Value {
    team.rig.run(&["usage", "--by", "key", "--json"]).await.ok().json()["groups"].take()
}

/// One thread, with a count of its turns and of what they should have cost.
struct CountedThread {
    caller: Caller,
    history: Vec<Value>,
    turns: u64,
    dollars: f64,
}

impl CountedThread {
    /// Adds `items` to the history, and sends a turn that must succeed.
    async fn send_turn(&mut self, transport: Transport, model: &str, items: &[Value]) -> ferrodex_testkit::Reply {
        self.history.extend_from_slice(items);
        let reply = self.caller.turn(transport, model, &self.history).await.ok();
        self.history = reply.after(&self.history);
        self.turns += 1;
        if model == "chat/m" {
            self.dollars += 1.0;
        }
        reply
    }

    /// Sends turns that each depend on what the one before stored. Behind nginx, they alternate between the replicas.
    async fn send_dependent_turns(&mut self, rig: &Rig, transport: Transport) {
        let bad = forged();
        let before = [rig.native.issued(), rig.claude.issued()].concat();
        let new_from =
            |upstream: &Upstream| upstream.issued().into_iter().find(|value| !before.contains(value)).unwrap();
        rig.native.take_sends();
        rig.native.script([Part::think("Hm."), Part::text("ok")]);
        self.send_turn(transport, NATIVE, &[agent_message(&bad), user("Go on.")]).await;
        self.send_turn(transport, NATIVE, &[user("More.")]).await;
        let sends = rig.native.take_sends();
        assert_eq!(sends.iter().map(|sent| sent.holds(&bad)).collect::<Vec<_>>(), [true, false, false]);
        assert!(sends[2].holds(&new_from(&rig.native)));

        rig.claude.script([Part::think("Look first."), Part::call("exec_command", json!({"cmd": "ls"}))]);
        self.send_turn(transport, Route::Claude.model(), &[user("List.")]).await;
        self.send_turn(transport, Route::Claude.model(), &[]).await;
        assert!(rig.claude.last().holds(&new_from(&rig.claude)));
        rig.claude.assert_refused_nothing();

        rig.chat.script(Answer::text("SUMMARY"));
        self.history = replayed(&self.send_turn(transport, "chat/m", &[compaction_trigger()]).await.items());
        self.send_turn(transport, NATIVE, &[user("After.")]).await;
        assert!(rig.native.last().prose().contains("SUMMARY"));
    }
}

#[tokio::test]
async fn a_thread_behind_nginx_outlives_a_replica_and_the_database() {
    let Some(server) = Postgres::start("") else { return };
    let mut team = team_with(&server.database(), |rig| rig.config["publicHost"] = "gateway.example.com".into()).await;
    let Some(nginx) = team.nginx().await else { return };
    let key = team.issue("a", &["--monthly-budget", "1000", "--rpm", "1000"]).await;
    let caller = nginx.caller(&key).header("host", "gateway.example.com");
    let mut thread = CountedThread { caller, history: vec![user("Begin.")], turns: 0, dollars: 0.0 };

    case("the replicas alternate");
    thread.send_dependent_turns(&team.rig, Transport::Sse).await;
    eventually("nginx's log", async || nginx.passed_to().len() == 6).await;
    assert!(nginx.passed_to().windows(2).all(|pair| pair[0] != pair[1]), "{:?}", nginx.passed_to());
    thread.send_dependent_turns(&team.rig, Transport::Ws).await;

    case("a replica is killed in mid-answer");
    team.rig.chat.script([Part::text("Half"), Part::Frame(Frame::Stall)]);
    let request = thread.caller.request("chat/m", &thread.history);
    let mut cut = thread.caller.begin("/v1/responses", request.to_string()).await;
    // Until the reply has begun, nginx would send the request to the other replica.
    cut.until("output_text.delta").await;
    team.rig.chat.stalled().await;
    let metrics = team.at(0, &key).get("/metrics").await.body;
    let first_is_serving = metrics.lines().any(|line| line.contains("in_flight") && line.ends_with(" 1"));
    let victim = if first_is_serving { 0 } else { 1 };
    team.kill(victim).await;
    assert_eq!(within("the cut", cut.salvage()).await.endings(), 0);
    thread.send_dependent_turns(&team.rig, Transport::Sse).await;
    team.revive(victim).await;

    case("the database is down");
    let bad = forged();
    thread.send_turn(Transport::Sse, NATIVE, &[reasoning(&bad), assistant("Hm."), user("Go on.")]).await;
    server.crash();
    for route in Route::ALL.into_iter().chain(Route::ALL) {
        team.rig.upstream(route).script([Part::think("Hm."), Part::call("exec_command", json!({"cmd": "ls"}))]);
        thread.send_turn(Transport::Sse, route.model(), &[user("During.")]).await;
        thread.send_turn(Transport::Ws, route.model(), &[]).await;
    }
    let stranger = nginx.caller(&format!("fdx_{}", "0".repeat(48)));
    assert_eq!(stranger.turn(Transport::Sse, "chat/m", &[user("Hi.")]).await.status, 403);
    assert_eq!(team.at(0, &key).get("/readyz").await.status, 200);
    assert!(!store_is_ok(&team, 0).await && !store_is_ok(&team, 1).await);

    case("it is back");
    server.resume();
    eventually("both to catch up", async || store_is_ok(&team, 0).await && store_is_ok(&team, 1).await).await;
    // A replica writes its backlog before it finishes another turn, so these turns make sure that all is saved.
    thread.send_dependent_turns(&team.rig, Transport::Ws).await;
    team.kill(0).await;
    team.kill(1).await;
    let usage = usage(&team).await;
    let sums = ["key", "requests", "failed", "input", "cost"].map(|sum| &usage[0][sum]);
    assert_eq!(json!(sums), json!(["a", thread.turns, 0, thread.turns * 100, thread.dollars]));
    let listed = team.rig.run(&["key", "list", "--json"]).await.ok().json();
    assert_eq!(listed[0]["spentThisMonth"], thread.dollars);

    let dump = server.program("pg_dump").arg(&team.url).output().unwrap().stdout;
    let stored = String::from_utf8(dump).unwrap() + &team.rig.printed();
    assert!(stored.contains("req_fdx"));
    for secret in [&key[4..], &login(Rig::ACCOUNT), "sk-test-", Postgres::PASSWORD, "Look first.", "SUMMARY", &bad] {
        assert!(!stored.contains(secret), "{secret}");
    }
}

#[tokio::test]
async fn nginx_streams_events_and_terminates_tls() {
    let Some(team) = team().await else { return };
    let Some(nginx) = team.nginx().await else { return };
    let key = team.issue("a", &[]).await;
    let caller = nginx.caller(&key);
    team.rig.chat.script([Part::text("EARLY"), Part::Frame(Frame::Hold), Part::text(" and late")]);
    let large = caller.request("chat/m", &[user(&"word ".repeat(400_000))]);
    let mut streaming = caller.begin("/v1/responses", large.to_string()).await;
    streaming.until("output_text.delta").await;
    team.rig.chat.release();
    assert_eq!(streaming.finish().await.ok().text(), "EARLY and late");

    let mut curl = team.rig.program("curl");
    curl.args(["--silent", "--show-error", "--noproxy", "*", "--cacert"]).arg(&nginx.certificate);
    let over_tls = finish(curl.arg(format!("https://localhost:{}/readyz", nginx.tls_port))).await;
    assert_eq!(over_tls.ok().json()["status"], "ready");

    // One token opens the dashboard on either replica, but the dashboard refuses to change one replica's config.
    let admin = Caller::bare(&nginx.origin).header("origin", &nginx.origin);
    for _ in 0..2 {
        let session = admin.post("/api/session", json!({"ticket": ADMIN_TOKEN}).to_string()).await.json();
        let admin = admin.clone().header("authorization", &format!("Bearer {}", session["token"].as_str().unwrap()));
        eventually("the spend", async || admin.get("/keys").await.body.contains("$1.00")).await;
        assert_eq!(admin.post("/api/providers/groq", "{}").await.status, 409);
    }
    assert_eq!((admin.get("/keys").await.status, caller.get("/metrics").await.status), (401, 404));
}

#[tokio::test]
async fn what_one_replica_learns_overrules_what_another_has_cached() {
    let Some(team) = team().await else { return };
    let rig = &team.rig;
    let key = team.issue("a", &[]).await;
    let here = team.at(0, &key);
    let there = team.at(1, &key);

    case("a refusal of a value that was accepted before");
    rig.native.script([Part::think("Hm."), Part::text("ok")]);
    let history = here.turn(Transport::Sse, NATIVE, &[user("Go.")]).await.ok().after(&[user("Go.")]);
    here.turn(Transport::Sse, NATIVE, &history).await.ok();
    assert_eq!(rig.native.last().blobs().len(), 1);
    let issued = rig.native.swap_issued(Default::default());
    there.turn(Transport::Sse, NATIVE, &history).await.ok();
    rig.native.take_sends();
    here.turn(Transport::Sse, NATIVE, &history).await.ok();
    assert_eq!(rig.native.take_sends().iter().map(|sent| sent.blobs().len()).collect::<Vec<_>>(), [0]);

    case("the removal of that mark");
    rig.native.swap_issued(issued);
    rig.run(&["custody", "forget"]).await.ok();
    here.turn(Transport::Sse, NATIVE, &history).await.ok();
    assert_eq!(rig.native.last().blobs().len(), 1);

    case("text that looks like a token");
    let text = forged();
    let history = [user("Go."), agent_item("MESSAGE", &[sealed_part(&text)]), user("Well?")];
    here.turn(Transport::Sse, "chat/m", &history).await.ok();
    assert!(!rig.chat.last().holds(&text));
    rig.chat.script([Part::call("spawn_agent", json!({"message": text}))]);
    there.turn(Transport::Sse, "chat/m", &[user("Delegate.")]).await.ok();
    here.turn(Transport::Sse, "chat/m", &history).await.ok();
    assert!(rig.chat.last().prose().contains(&text));

    case("a socket that reconnects elsewhere");
    let earlier = here.turn(Transport::Ws, "chat/m", &[user("FIRST")]).await.ok();
    let mut socket = there.connect().await;
    let lost = socket.exchange(there.continuation("chat/m", &earlier, &[user("SECOND")])).await.failed();
    assert_eq!(lost.error()["code"], "previous_response_not_found");
    socket
        .exchange(there.request("chat/m", &[earlier.after(&[user("FIRST")]), vec![user("SECOND")]].concat()))
        .await
        .ok();
    assert!(rig.chat.last().holds("FIRST") && rig.chat.last().holds("SECOND"));
}

#[tokio::test]
async fn limits_revocations_and_cooldowns_hold_on_the_other_replica() {
    let Some(server) = Postgres::common() else { return };
    let targets = json!([{"provider": "backup", "model": "m"}, {"provider": "chat", "model": "m"}]);
    let team = team_with(&server.database(), |rig| rig.config["combos"] = json!({"main": {"targets": targets}})).await;
    let ask = async |replica, key: &str, model| {
        team.at(replica, key).new_thread().turn(Transport::Sse, model, &[user("Go.")]).await
    };
    for (flag, message) in [("--daily-budget", "daily budget"), ("--rpm", "rate limit")] {
        let key = team.issue(&flag[2..], &[flag, "3"]).await;
        for replica in [0, 1, 0] {
            ask(replica, &key, "chat/m").await.ok();
        }
        ask(1, &key, "chat/m").await.failed_with(message);
    }
    // Once any key has been issued, a caller without one is refused.
    assert_eq!(Caller::bare(&team.origin(0)).get("/v1/models").await.status, 401);

    let key = team.issue("a", &[]).await;
    let headers = vec![("retry-after".into(), "600".into())];
    team.rig.backup.script(Answer::Status { code: 429, body: "Slow down.".into(), headers });
    ask(0, &key, "combo/main").await.ok();
    ask(1, &key, "combo/main").await.ok();
    assert_eq!(team.rig.backup.sends().len(), 1);
    // A successful send ends the cooldown on both replicas.
    ask(1, &key, "backup/m").await.ok();
    ask(0, &key, "combo/main").await.ok();
    assert_eq!(team.rig.backup.sends().len(), 3);

    team.rig.run(&["key", "revoke", "a"]).await.ok();
    for replica in [0, 1] {
        eventually("the revocation", async || team.at(replica, &key).get("/v1/models").await.status == 403).await;
    }
}

#[tokio::test]
async fn a_thread_keeps_its_target_and_its_key_whichever_replica_it_meets() {
    let Some(server) = Postgres::common() else { return };
    let team = team_with(&server.database(), |rig| {
        let targets = json!([{"provider": "chat", "model": "m"}, {"provider": "backup", "model": "m"}]);
        rig.config["combos"] = json!({"main": {"strategy": "round-robin", "targets": targets}});
        let pool = json!({"apiKeyPool": [{"key": "sk-test-spare"}], "apiKeyPoolStrategy": "round-robin"});
        rig.config["providers"]["gateway"] = with(rig.config["providers"]["gateway"].take(), pool);
    })
    .await;
    let key = team.issue("a", &[]).await;
    for model in ["combo/main", "gateway/m"] {
        // The first thread puts the two replicas' rotations out of step.
        for (replica, thread) in [(0, "first"), (0, "second"), (1, "second"), (1, "first")] {
            team.at(replica, &key).thread(thread).turn(Transport::Sse, model, &[user(thread)]).await.ok();
        }
    }
    let is_first = |upstream: &Upstream| upstream.sends().iter().map(|sent| sent.holds("first")).collect::<Vec<_>>();
    assert_eq!([&team.rig.chat, &team.rig.backup].map(is_first), [[true, true], [false, false]]);
    let keys: Vec<String> =
        team.rig.gateway.sends().iter().map(|sent| sent.header("authorization").to_owned()).collect();
    assert!(keys[0] == keys[3] && keys[1] == keys[2] && keys[0] != keys[1], "{keys:?}");
}

#[tokio::test]
async fn a_draining_replica_reports_it_finishes_its_turns_and_loses_no_request() {
    let Some(server) = Postgres::common() else { return };
    let mut team = team_with(&server.database(), |rig| {
        rig.config["shutdownTimeoutMs"] = 60_000.into();
        rig.env.push(("FERRODEX_LOG_FORMAT".into(), "json".into()));
    })
    .await;
    let Some(nginx) = team.nginx().await else { return };
    let key = team.issue("a", &[]).await;
    let leaving = team.at(0, &key);
    team.rig.chat.script([Part::text("EARLY"), Part::Frame(Frame::Hold), Part::text(" and late")]);
    let mut running = leaving.begin("/v1/responses", leaving.request("chat/m", &[user("Go.")]).to_string()).await;
    running.until("output_text.delta").await;

    signal(team.process(0), "TERM");
    eventually("the drain", async || team.at(0, &key).get("/readyz").await.status == 503).await;
    assert_eq!(team.at(0, &key).get("/readyz").await.json()["status"], "draining");
    assert_eq!(team.at(0, &key).get("/healthz").await.status, 200);
    for transport in [Transport::Sse, Transport::Sse, Transport::Ws, Transport::Ws] {
        nginx.caller(&key).turn(transport, "backup/m", &[user("Go.")]).await.ok();
    }
    team.rig.chat.release();
    assert_eq!(running.finish().await.ok().text(), "EARLY and late");
    assert_eq!(within("the end", team.process(0).wait()).await.unwrap().code(), Some(0));
    assert_eq!(usage(&team).await[0]["requests"], 5);

    let lines: Vec<Value> = team.rig.printed().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let ended: Vec<&Value> = lines.iter().filter(|line| line["key"] == "a" && line["status"] == 200).collect();
    assert!(ended.len() == 5 && ended.iter().all(|line| line["timestamp"].is_string() && line["level"] == "INFO"));
}

#[tokio::test]
async fn a_replica_that_starts_in_an_outage_admits_nobody_until_it_has_the_keys() {
    let Some(server) = Postgres::start("fsync = off") else { return };
    let mut team = team_with(&server.database(), |_| {}).await;
    let key = team.issue("a", &[]).await;
    server.crash();
    team.kill(0).await;
    team.revive(0).await;
    for (caller, path) in
        [(team.at(0, &key), "/readyz"), (team.at(0, &key), "/v1/models"), (Caller::bare(&team.origin(0)), "/v1/models")]
    {
        assert_eq!(caller.get(path).await.status, 503, "{path}");
    }
    let failed = team.rig.run(&["usage"]).await.failed_with(&["cannot use PostgreSQL at 127.0.0.1"]);
    assert!(!failed.printed().contains(Postgres::PASSWORD));
    server.resume();
    eventually("the keys", async || team.at(0, &key).get("/readyz").await.status == 200).await;
    team.at(0, &key).turn(Transport::Sse, "chat/m", &[user("Go.")]).await.ok();
}

#[tokio::test]
async fn a_turn_runs_the_same_number_of_statements_however_long_its_history() {
    let Some(server) = Postgres::common() else { return };
    let relay = DatabaseRelay::to(server, &server.database()).await;
    let team = team_with(&relay.url, |_| {}).await;
    let caller = team.at(0, &team.issue("a", &["--rpm", "99", "--daily-budget", "9"]).await);
    let mut counts = Vec::new();
    for steps in [1, 1, 500] {
        let step = |_| [reasoning(&team.rig.native.mint(Rig::ACCOUNT)), assistant("Hm."), user("More.")];
        let history: Vec<Value> = (0..steps).flat_map(step).collect();
        team.rig.native.script([Part::think("Hm."), Part::text("ok")]);
        relay.take_statements();
        caller.turn(Transport::Sse, NATIVE, &history).await.ok();
        counts.push(relay.take_statements().iter().filter(|sql| DatabaseRelay::holds_up_a_turn(sql)).count());
    }
    // A turn reads the facts, and then the rate with the budget. It writes the issued facts, the accepted facts and
    // its log record. The two writes of facts may be combined into one.
    assert!(counts.iter().all(|count| (4..=5).contains(count)), "{counts:?}");
}

#[tokio::test]
async fn a_thread_id_that_is_too_long_to_index_or_has_a_nul_still_works() {
    let Some(team) = team().await else { return };
    let long: String = (0..200).map(|_| new_id("t")).collect();
    for id in [long, "a\0b".to_owned()] {
        let history = [user("Go."), agent_message(&forged()), user("More.")];
        for replica in [0, 1] {
            let caller = Caller::bare(&team.origin(replica)).account(Rig::ACCOUNT);
            let request = with(caller.request(NATIVE, &history), json!({"prompt_cache_key": id}));
            caller.send(Transport::Sse, request).await.ok();
            assert!(store_is_ok(&team, replica).await);
        }
        assert_eq!(team.rig.native.take_sends().len(), 3);
    }
}

#[tokio::test]
async fn one_replica_rescues_a_thread_with_the_checkpoint_and_the_changes_of_another() {
    let Some(team) = team().await else { return };
    let (key, chat) = (team.issue("member", &[]).await, &team.rig.chat);
    chat.answer_with(|sent| if sent.holds("UNWANTED") { Answer::error(400, "E17") } else { Answer::text("ok") });
    let mut history = vec![user("Go."), call("c1"), output("c1", "FIRST")];
    team.at(0, &key).turn(Transport::Sse, "chat/m", &history).await.ok();

    // Only the checkpoint shows that the second output is new, since the model has answered since then.
    history.extend([call("c2"), output("c2", "UNWANTED"), assistant("Done."), user("Go on.")]);
    team.at(1, &key).turn(Transport::Sse, "chat/m", &history).await.ok();
    assert!(chat.take_sends().iter().all(|sent| sent.holds("FIRST")));
    team.at(0, &key).turn(Transport::Sse, "chat/m", &history).await.ok();
    assert_eq!(chat.sends().len(), 1);
}
