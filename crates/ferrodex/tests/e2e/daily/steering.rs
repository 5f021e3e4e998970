//! The user can see where a thread goes and what it costs, and can change both.

use ferrodex_testkit::items::{NATIVE, user};
use ferrodex_testkit::{Answer, Caller, Part, Rig, Transport, case, finish};
use serde_json::{Value, json};

use crate::{idle_rig, rig, rig_with};

const MAIN: &str = "combo/main";
const SHORT_ID: &str = "00000001";

fn set_combo(config: &mut Value, ids: [&str; 2]) {
    let targets =
        ids.map(|id| id.split_once('/').map(|(provider, model)| json!({"provider": provider, "model": model})));
    config["combos"] = json!({"main": {"targets": targets}});
}

fn limited() -> Answer {
    Answer::error(429, "Slow down.").header("retry-after", "600")
}

#[tokio::test]
async fn a_thread_that_moves_says_so_once_and_can_be_moved_back() {
    for (second, transport) in [("backup/m", Transport::Sse), (&format!("openai/{NATIVE}"), Transport::Ws)] {
        case(second);
        let mut rig = rig_with(|config| set_combo(config, ["chat/m", second])).await;
        let mut history = vec![user("Go.")];
        let mut turn = async || {
            let reply = rig.turn_via(transport, MAIN, &history).await.ok();
            history.extend(reply.items());
            history.push(user("Again."));
            reply.text()
        };
        assert_eq!(turn().await, "ok");
        rig.chat.script(limited());
        let notice = turn().await;
        assert!(notice.contains(&format!("moved to `{second}` from `chat/m`: rate limited (429)")), "{notice}");
        assert!(notice.contains(&format!("ferrodex thread reset {SHORT_ID}")), "{notice}");
        assert!(rig.run(&["cooldown", "end", "chat"]).await.ok().stdout.contains("Ended 1 cooldown"));
        assert_eq!((turn().await.as_str(), rig.chat.sends().len()), ("ok", 2));

        rig.run(&["thread", "reset", SHORT_ID]).await.ok();
        assert!(turn().await.contains("moved to `chat/m`"));
        assert!(
            [&rig.chat, &rig.backup, &rig.native].iter().flat_map(|it| it.sends()).all(|sent| !sent.holds("Notice"))
        );
        rig.stop().await;
        assert!(rig.printed().contains(r#"a request moved from "chat/m""#));
        assert!(rig.run(&["logs"]).await.ok().stdout.contains(&format!("combo/main → {second}")));
    }
}

#[tokio::test]
async fn even_a_new_thread_is_told_when_its_plan_is_passed_over() {
    let rig = rig_with(|config| {
        set_combo(config, [&format!("openai/{NATIVE}"), "chat/m"]);
        config["providers"]["chat"]["modelCosts"]["m"] = crate::keys::a_dollar_a_turn();
    })
    .await;
    rig.native.always(limited());
    assert!(rig.turn(MAIN, &[user("Go.")]).await.ok().text().contains("billed to an API key"));
    let sdk = Caller::bare(rig.origin()).account(Rig::ACCOUNT).thread("other");
    assert_eq!(sdk.turn(Transport::Sse, MAIN, &[user("Go.")]).await.ok().text(), "ok");
}

#[tokio::test]
async fn claude_code_shows_a_notice_before_a_claude_reply_and_anthropic_never_gets_it() {
    let Some(claude) = ferrodex_testkit::ClaudeCode::find() else { return };
    let rig = rig_with(|config| set_combo(config, ["chat/m", "claude/claude-sonnet-4-5"])).await;
    let run = |command: &str| Part::call("Bash", json!({"command": command}));
    rig.chat.script([run("true")]).script(limited());
    rig.claude.script([Part::think("Multiply."), Part::text("Working."), run("echo $((1234 * 5678))")]);
    let printed =
        finish(claude.command(&rig, MAIN, "Go.").args(["--output-format", "stream-json", "--verbose"])).await.ok();
    assert!(printed.stdout.contains("This thread has moved"));
    let last = rig.claude.last();
    assert!(last.holds("7006652") && last.holds("Working.") && last.holds("Multiply.") && !last.holds("Notice from"));
    rig.claude.assert_refused_nothing();
}

#[tokio::test]
async fn an_error_gives_each_targets_cause_its_remedy_and_local_time() {
    let mut rig = idle_rig().await;
    set_combo(&mut rig.config, ["chat/m", "backup/m"]);
    rig.config["providers"]["gateway"]["models"] = json!(["large"]);
    rig.env.push(("TZ".into(), "JST-9".into()));
    rig.start().await;
    rig.chat.script(Answer::error(402, "Insufficient Balance"));
    rig.backup.script(Answer::error(503, "Overloaded"));
    let reply = rig
        .turn(MAIN, &[user("Go.")])
        .await
        .failed_with("backup: Overloaded. `chat/m` failed too: Insufficient Balance.");
    reply.failed_with("ferrodex cooldown end chat").failed_with(" JST, in 60 s");

    rig.run(&["cooldown", "end"]).await.ok();
    for upstream in [&rig.chat, &rig.backup, &rig.gateway] {
        upstream.script(Answer::error(404, "The model does not exist"));
    }
    assert!(!rig.turn(MAIN, &[user("Go.")]).await.failed_with("failed too").body.contains("cooldown"));
    rig.turn("gateway/larg", &[user("Go.")]).await.failed_with("did you mean `large`");
    rig.chat.script(Answer::error(401, "Wrong key."));
    rig.turn("chat/m", &[user("Go.")]).await.failed_with("provider edit chat --api-key");
    rig.stop().await;
    assert!(rig.run(&["logs", "-n", "1"]).await.ok().stdout.contains(" 401 "));
}

#[tokio::test]
async fn cost_sums_by_project_and_client_and_a_new_price_reaches_earlier_turns() {
    let mut rig = rig().await;
    let key = crate::keys::issue(&rig, "colleague", &[]).await;
    let in_shop = json!({"workspaces": {"/src/shop": {}}}).to_string();
    let codex = crate::keys::holding(&rig, &key).header("x-codex-turn-metadata", &in_shop);
    codex.turn(Transport::Sse, "chat/m", &[user("Go.")]).await.ok();
    rig.owner().thread("blog").turn(Transport::Sse, "chat/m", &[user("<cwd>/src/blog</cwd>")]).await.ok();
    let title = rig.owner().thread("title").header("x-codex-turn-metadata", r#"{"thread_source":"thread_title"}"#);
    title.turn(Transport::Sse, "backup/m", &[user("Name it.")]).await.ok();
    rig.stop().await;

    let table = rig.run(&["usage", "--by", "thread"]).await.ok().stdout;
    assert!(table.lines().any(|line| line.split_whitespace().take(3).eq([SHORT_ID, "/src/shop", "codex"])), "{table}");
    assert!(!table.contains("title") && table.contains("ferrodex models set-price chat/m --input"), "{table}");
    for (count, saying) in [(2, "2 earlier requests"), (2, "Set the prices")] {
        assert!(
            rig.run(&["models", "set-price", "chat/m", "--input", "10000", "--output", "0"])
                .await
                .ok()
                .stdout
                .contains(saying)
        );
        let costs: Vec<f64> = rig.logs().await.iter().filter_map(|row| row["cost"].as_f64()).collect();
        assert_eq!(costs.len(), count);
        for by in ["project", "model", "thread"] {
            let total = &rig.run(&["usage", "--by", by, "--model", "chat/m", "--json"]).await.ok().json()["total"];
            assert_eq!((&total["requests"], &total["unpricedRequests"]), (&json!(2), &json!(0)));
            assert!((total["cost"].as_f64().unwrap() - costs.iter().sum::<f64>()).abs() < 1e-6, "{by}");
        }
        assert_eq!(rig.run(&["key", "list", "--json"]).await.ok().json()[0]["spentToday"], costs[0]);
    }
    for command in [&["logs", "--thread"][..], &["usage", "--thread"], &["custody", "show"]] {
        rig.run(&[command, &[SHORT_ID]].concat()).await.ok();
        let error = rig.run(&[command, &["deadbeef", "--json"]].concat()).await.failed_with(&["no thread `deadbeef`"]);
        assert_eq!(error.json()["ok"], false);
    }
}
