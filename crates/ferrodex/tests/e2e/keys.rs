//! Client keys from `ferrodex key`, on whichever store the suite runs on.

use ferrodex_testkit::items::*;
use ferrodex_testkit::{
    Caller, ClaudeCode, Codex, Part, Purpose, Reaction, Rig, Route, Transport, case, eventually, finish,
};
use serde_json::{Value, json};

use crate::{idle_rig, rig, rig_with};

/// Each turn of the stand-in is 100 tokens in and 7 out, so at this price it costs $1.
pub(crate) fn a_dollar_a_turn() -> Value {
    json!({"input": 10_000, "output": 0})
}

pub(crate) async fn issue(rig: &Rig, name: &str, flags: &[&str]) -> String {
    rig.run(&[&["key", "create", name], flags].concat()).await.ok().stdout.trim().to_owned()
}

pub(crate) fn holding(rig: &Rig, key: &str) -> Caller {
    rig.caller().header("x-ferrodex-api-key", key)
}

/// A `-c` argument for Codex.
fn team_provider(rig: &Rig, key: &str, more: &str) -> String {
    let (url, headers) = (rig.origin(), format!(r#"http_headers={{x-ferrodex-api-key="{key}"}}"#));
    format!(r#"model_providers.team={{name="team",base_url="{url}/v1",{more}{headers}}}"#)
}

async fn ask(caller: &Caller, model: &str) -> ferrodex_testkit::Reply {
    caller.turn(Transport::Sse, model, &[user("Go.")]).await
}

#[tokio::test]
async fn a_key_is_shown_once_works_at_once_and_goes_no_further() {
    let mut rig = rig().await;
    let key = issue(&rig, "ci", &[]).await;
    assert!(key.starts_with("fdx_") && key.len() == 52, "{key}");
    ask(&holding(&rig, &key).header("x-forwarded-for", "192.0.2.1"), NATIVE).await.ok();
    assert!(!format!("{:?}", rig.native.last().headers).contains(&key));
    assert_eq!(rig.native.last().header("x-forwarded-for"), "");
    let as_bearer = Caller::bare(rig.origin()).header("authorization", &format!("Bearer {key}"));
    ask(&as_bearer, "chat/m").await.ok();
    let wrong = Caller::bare(rig.origin()).header("authorization", "Bearer fdx_0000");
    assert_eq!((ask(&wrong, NATIVE).await.status, rig.native.sends().len()), (401, 1));

    let logs = rig.logs().await;
    assert!(logs.len() == 2 && logs.iter().all(|row| row["clientKey"] == "ci"), "{logs:?}");
    assert_eq!(rig.run(&["logs", "--key", "other", "--json"]).await.ok().json(), json!([]));
    let listed = rig.run(&["key", "list", "--json"]).await.ok();
    assert_eq!((&listed.json()[0]["state"], &listed.json()[0]["requestsThisMonth"]), (&json!("active"), &json!(2)));
    assert_eq!(rig.run(&["key", "list"]).await.ok().stdout.matches("$0.00 + unknown").count(), 2, "today, and month");
    assert!(!listed.stdout.contains(&key[4..]) && !rig.traces().contains(&key[4..]));
}

#[tokio::test]
async fn bad_terms_are_refused_with_the_fix_and_change_nothing() {
    let rig = idle_rig().await;
    issue(&rig, "nightly", &["--rpm", "5", "--daily-budget", "$2.50", "--expires", "90d"]).await;
    for (arguments, words) in [
        (&["create", "nightly"][..], "revoke it first"),
        (&["create", "a\u{1b}b"], "letters, digits"),
        (&["create", "b", "--daily-budget", "NaN"], "such as 20"),
        (&["create", "b", "--rpm", "0"], "from 1 up"),
        (&["create", "b", "--expires", "2020-01-01"], "has passed"),
        (&["create", "b", "--models", "combo/main"], "list the targets"),
        (&["edit", "nightly", "--models", ""], "allows nothing"),
        (&["revoke", "nightyl"], "did you mean `nightly`"),
    ] {
        case(arguments);
        rig.run(&[&["key"], arguments].concat()).await.failed_with(&[words]);
    }
    rig.run(&["key", "edit", "nightly", "--rpm", "none", "--models", "chat/*, m"]).await.ok();
    let listed = rig.run(&["key", "--json"]).await.ok().json();
    let [row] = &listed.as_array().unwrap()[..] else { panic!("{listed}") };
    let terms = ["requestsPerMinute", "dailyBudget", "allowedModels"].map(|term| &row[term]);
    assert_eq!(json!(terms), json!([null, 2.5, ["chat/*", "m"]]));
}

#[tokio::test]
async fn a_scope_holds_for_turns_and_for_the_list_of_models() {
    let rig = rig().await;
    let caller = holding(&rig, &issue(&rig, "a", &["--models", "chat/m"]).await);
    ask(&caller, "chat/m").await.ok();
    for model in [NATIVE, "backup/m"] {
        assert_eq!(ask(&caller, model).await.failed_with("only chat/m").reaction(), Reaction::Stops);
    }
    assert!(rig.native.sends().is_empty() && rig.backup.sends().is_empty());
    let listed = caller.get("/v1/models").await.body;
    assert!(listed.contains("chat/m") && !listed.contains("backup/m"), "{listed}");
}

#[tokio::test]
async fn a_scope_leaves_out_the_models_that_a_provider_would_fall_back_to() {
    let rig = rig().await;
    let claude = Route::Claude.model();
    let (scoped, open) =
        (issue(&rig, "a", &["--models", &format!("chat/m,{claude}")]).await, issue(&rig, "b", &[]).await);
    for (route, model, upstream, others) in [
        ("/v1/chat/completions", "chat/m", &rig.chat, json!({"models": ["dear"]})),
        ("/v1/messages", claude, &rig.claude, json!({"fallbacks": [{"model": "dear"}]})),
    ] {
        let body = json!({"model": model, "max_tokens": 9, "messages": [{"role": "user", "content": "Go."}]});
        for (key, is_passed_on) in [(&scoped, false), (&open, true)] {
            let sdk = Caller::bare(rig.origin()).header("authorization", &format!("Bearer {key}"));
            sdk.post(route, with(body.clone(), others.clone()).to_string()).await;
            assert_eq!(upstream.take_sends()[0].holds("dear"), is_passed_on, "{route}");
        }
    }
}

#[tokio::test]
async fn only_the_operator_sees_how_everyones_logins_fare() {
    let rig = rig_with(|config| {
        (config["publicHost"], config["apiKeys"]) = (json!("gateway.example.com"), json!([{"key": "written-key"}]));
    })
    .await;
    for (key, sees) in [("written-key", true), (&issue(&rig, "a", &[]).await, false)] {
        ask(&holding(&rig, key), NATIVE).await.ok();
        assert_eq!(holding(&rig, key).get("/healthz").await.json()["providers"].is_array(), sees);
    }
}

#[tokio::test]
async fn a_key_that_expires_or_is_revoked_stops_even_on_an_open_socket() {
    let rig = rig().await;
    for (name, state) in [("a", "revoked"), ("b", "expired")] {
        let key = issue(&rig, name, &[]).await;
        let caller = holding(&rig, &key);
        let mut socket = caller.connect().await;
        socket.exchange(caller.request("chat/m", &[user("Go.")])).await.ok();
        let end: &[&str] =
            if state == "revoked" { &["key", "revoke", &key] } else { &["key", "edit", name, "--expires", "1ms"] };
        assert!(!rig.run(end).await.ok().printed().contains(&key));
        eventually("the end of the key", async || caller.get("/v1/models").await.status == 403).await;
        assert!(ask(&caller, "chat/m").await.body.contains(state));
        let refused = socket.exchange(caller.request("chat/m", &[user("Go.")])).await.failed_with(state);
        assert_eq!(refused.reaction(), Reaction::Stops);
    }
    assert_eq!(rig.chat.sends().len(), 2);
}

#[tokio::test]
async fn a_limit_is_named_with_its_reset_and_is_not_retried() {
    let rig = rig_with(|config| config["providers"]["chat"]["modelCosts"]["m"] = a_dollar_a_turn()).await;
    for (flag, words, status) in [
        ("--rpm", "rate limit of 2 requests a minute; it resets at 20", 429),
        ("--daily-budget", "$2.00 of its daily budget of $2.00; it resets at 20", 402),
        ("--monthly-budget", "monthly budget of $2.00; it resets at 20", 402),
    ] {
        case(flag);
        let key = issue(&rig, &flag[2..], &[flag, "2"]).await;
        let caller = holding(&rig, &key);
        let mut warm_up = caller.request("chat/m", &[]);
        warm_up["generate"] = false.into();
        caller.send(Transport::Ws, warm_up).await.ok();
        for via in Transport::STREAMS {
            caller.turn(via, "chat/m", &[user("Go.")]).await.ok();
        }
        for via in Transport::STREAMS {
            assert_eq!(caller.turn(via, "chat/m", &[user("Go.")]).await.failed_with(words).reaction(), Reaction::Stops);
        }
        let body = json!({"model": "chat/m", "max_tokens": 9, "messages": [{"role": "user", "content": "Go."}]});
        for route in ["/v1/messages", "/v1/chat/completions"] {
            let sdk = Caller::bare(rig.origin()).header("authorization", &format!("Bearer {key}"));
            let reply = sdk.post(route, body.to_string()).await;
            assert!(reply.body.contains(words), "{}", reply.body);
            assert_eq!((reply.status, reply.header("x-should-retry")), (status, "false"));
        }
        assert_eq!(rig.chat.take_sends().len(), 2);
        // A person's own plan costs the team nothing.
        assert_eq!(ask(&caller, NATIVE).await.status, if flag == "--rpm" { 400 } else { 200 });
    }
    let usage = rig.run(&["usage", "--by", "key", "--json"]).await.ok().json();
    let costs: Vec<_> = usage["groups"].as_array().unwrap().iter().map(|row| [&row["key"], &row["cost"]]).collect();
    assert_eq!(json!(costs), json!([["daily-budget", 2.0], ["monthly-budget", 2.0], ["rpm", 2.0]]));
}

#[tokio::test]
async fn the_real_clients_show_a_limit_and_ask_once() {
    let mut rig = rig_with(|config| config["providers"]["chat"]["modelCosts"]["m"] = a_dollar_a_turn()).await;
    let (Some(codex), Some(claude)) = (Codex::set_up(&rig).await, ClaudeCode::find()) else { return };
    for (flag, words) in [("--rpm", "rate limit of 1 request"), ("--daily-budget", "daily budget of $1.00")] {
        case(flag);
        let key = issue(&rig, &flag[2..], &[flag, "1"]).await;
        ask(&holding(&rig, &key), "chat/m").await.ok();
        let provider = team_provider(&rig, &key, "");
        let arguments = ["-c", "model_provider=team", "-c", &provider, "Go."];
        codex.exec_unwired(&rig, "chat/m", &arguments).await.output.failed_with(&[words, "it resets at"]);
        let mut command = claude.command(&rig, "chat/m", "Go.");
        command.env("ANTHROPIC_CUSTOM_HEADERS", format!("x-ferrodex-api-key: {key}"));
        finish(&mut command).await.failed_with(&[words, "it resets at"]);
    }
    assert_eq!(rig.logs().await.len(), 6);
}

#[tokio::test]
async fn the_real_codex_shows_a_revocation_and_leaves_its_login_alone() {
    let rig = rig().await;
    let Some(codex) = Codex::set_up(&rig).await else { return };
    let key = issue(&rig, "a", &[]).await;
    let provider = team_provider(&rig, &key, "requires_openai_auth=true,stream_max_retries=0,");
    let arguments = ["-c", "model_provider=team", "-c", &provider, "Go."];
    codex.exec_unwired(&rig, NATIVE, &arguments).await.ok();
    assert!(rig.native.last().header("user-agent").contains(&format!("/{} ", rig.native.last().header("version"))));
    rig.run(&["key", "revoke", "a"]).await.ok();
    eventually("the revocation", async || holding(&rig, &key).get("/v1/models").await.status == 403).await;
    codex.exec_unwired(&rig, NATIVE, &arguments).await.output.failed_with(&["the key `a` is revoked"]);
    assert!(rig.native.requests(Purpose::Other).iter().all(|sent| !sent.path.contains("oauth")));
}

#[tokio::test]
async fn one_key_cannot_read_anothers_signatures_and_a_successor_can() {
    let rig = rig_with(|config| config["apiKeys"] = json!([{"key": "written-key"}])).await;
    let (a, b) = (issue(&rig, "a", &[]).await, issue(&rig, "b", &[]).await);
    let model = Route::Claude.model();
    rig.claude.script([Part::think("Private."), Part::call("exec_command", json!({"cmd": "ls"}))]);
    let history = ask(&holding(&rig, &a), model).await.ok().after(&[user("Go.")]);
    rig.run(&["key", "revoke", "a"]).await.ok();
    let successor = issue(&rig, "a", &[]).await;
    for (key, gets_it) in [(&*b, false), ("written-key", false), (&successor, true)] {
        holding(&rig, key).turn(Transport::Sse, model, &history).await.ok();
        assert_eq!(rig.claude.last().holds(&rig.claude.issued()[0]), gets_it);
    }

    let caller = holding(&rig, &successor);
    let earlier = caller.turn(Transport::Ws, NATIVE, &[user("Private.")]).await.ok();
    let stolen = holding(&rig, &b).send(Transport::Ws, caller.continuation(NATIVE, &earlier, &[user("Again.")])).await;
    assert_eq!(
        (&stolen.failed().error()["code"], rig.native.sends().len()),
        (&json!("previous_response_not_found"), 1)
    );
    // Its refusals are its own too.
    let poisoned = [user("Go."), reasoning(&forged()), assistant("Hm."), user("More.")];
    for (key, sends) in [(&b, 2), (&b, 1), (&successor, 2)] {
        rig.native.take_sends();
        holding(&rig, key).turn(Transport::Sse, NATIVE, &poisoned).await.ok();
        assert_eq!(rig.native.sends().len(), sends);
    }
}

#[tokio::test]
async fn the_operators_own_provider_key_is_not_relayed_to_any_route() {
    let mut rig = idle_rig().await;
    rig.config["providers"]["openai"] = with(rig.gateway.provider("sk-test-openai", "m"), json!({"authMode": "key"}));
    rig.start().await;
    let (open, budgeted) = (issue(&rig, "a", &[]).await, issue(&rig, "b", &["--daily-budget", "1"]).await);
    for (key, path, is_denied) in [
        (&open, "/v1/conversations/c", true),
        (&budgeted, "/v1/images/generations", true),
        (&open, "/v1/images/generations", false),
    ] {
        assert_eq!(holding(&rig, key).post(path, "{}").await.body.contains("own ChatGPT login"), is_denied, "{path}");
    }
}

#[tokio::test]
async fn a_public_name_is_checked_and_makes_a_key_needed() {
    let rig = rig_with(|config| config["publicHost"] = "https://Gateway.example.com/".into()).await;
    let caller = holding(&rig, &issue(&rig, "a", &[]).await);
    for (host, status) in [("gateway.example.com", 200), ("GATEWAY.example.com:8443", 200), ("other.example.com", 403)]
    {
        assert_eq!(caller.clone().header("host", host).get("/v1/models").await.status, status, "{host}");
    }
    for path in ["/v1/models", "/metrics", "/", "/keys"] {
        assert_eq!(rig.caller().get(path).await.status, 401, "{path}");
    }
    assert_eq!(caller.get("/threads").await.status, 401);
}
