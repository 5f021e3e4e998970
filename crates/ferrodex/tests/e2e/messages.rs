//! `/v1/messages` and its token count, with requests shaped like Claude Code's.

use ferrodex_testkit::items::{NATIVE, PIXEL};
use ferrodex_testkit::{Answer, Caller, Frame, Issued, Part, Purpose, Reply, Rig, Route, chunk};
use serde_json::{Value, json};

use crate::{idle_rig, rig};

const CLAUDE: &str = "claude/claude-sonnet-4-5";
const OWN_KEY: &str = "sk-ant-api03-dummy";

fn client(rig: &Rig) -> Caller {
    Caller::bare(rig.origin()).header("anthropic-version", "2023-06-01").header("user-agent", "claude-cli/2.1.358")
}

fn said(role: &str, content: impl Into<Value>) -> Value {
    json!({"role": role, "content": content.into()})
}

fn result(id: &Value, content: impl Into<Value>) -> Value {
    said("user", json!([{"type": "tool_result", "tool_use_id": id, "content": content.into()}]))
}

fn tool(name: &str) -> Value {
    json!({"name": name, "description": "A tool.", "input_schema": {"type": "object", "properties": {}}})
}

fn request(model: &str, messages: &[Value]) -> Value {
    json!({"model": model, "max_tokens": 32_000, "messages": messages, "tools": [tool("Read")],
        "thinking": {"type": "adaptive", "display": "omitted"}, "output_config": {"effort": "high"}})
}

fn hello(model: &str) -> Value {
    request(model, &[said("user", "Hello.")])
}

async fn send(caller: &Caller, body: &Value) -> Reply {
    caller.post("/v1/messages?beta=true", body.to_string()).await
}

/// Adds a turn in which `route` thinks and calls a tool, and that tool's result.
async fn work(rig: &Rig, route: Route, history: &mut Vec<Value>) {
    let thought = Part::think(&format!("{route:?} thinks."));
    rig.upstream(route).script([thought, Part::text("Reading."), Part::call("Read", json!({}))]);
    let reply = send(&client(rig), &request(route.model(), history)).await;
    let content = reply.json()["content"].take();
    assert_eq!(content[2]["type"], "tool_use", "{}", reply.ending());
    history.extend([said("assistant", content.clone()), result(&content[2]["id"], "read")]);
}

#[tokio::test]
async fn all_that_claude_code_sends_reaches_every_route_in_a_form_that_it_takes() {
    let rig = rig().await;
    let (mark, pixel) = (json!({"type": "ephemeral"}), PIXEL.split_once(',').unwrap().1);
    let call = |id: &str| said("assistant", json!([{"type": "tool_use", "id": id, "name": "Read", "input": {}}]));
    let image = json!([{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": pixel}}]);
    let history = [
        said("user", "Look."),
        said("system", "MIDWAY"),
        call("call:1.x"),
        result(&json!("call:1.x"), json!([{"type": "tool_reference", "tool_name": "Found"}])),
        call("two"),
        result(&json!("two"), image),
        said("system", json!([{"type": "text", "text": "LAST", "cache_control": mark}])),
    ];
    for route in Route::ROUTED {
        let mut body = request(route.model(), &history);
        body["system"] =
            json!([{"type": "text", "text": "x-anthropic-billing-header: 1"}, {"type": "text", "text": "PROMPT"}]);
        body["tools"] = json!([tool("Read"), tool("Found"), tool("DeferredToolPlaceholder")]);
        (body["tools"][1]["defer_loading"], body["tools"][2]["defer_loading"]) = (true.into(), true.into());
        let reply = send(&client(&rig), &body).await;
        assert_eq!(reply.json()["content"][0]["text"], "ok", "{route:?}: {}", reply.ending());
        rig.upstream(route).assert_refused_nothing();
        let sent = rig.upstream(route).last();
        assert!(["PROMPT", "MIDWAY", "LAST", "Found", pixel].iter().all(|text| sent.holds(text)), "{route:?}");
        for only_anthropics in ["billing-header", "DeferredToolPlaceholder", "tool_reference"] {
            assert_eq!(sent.holds(only_anthropics), route == Route::Claude, "{route:?}: {only_anthropics}");
        }
    }
}

#[tokio::test]
async fn a_moving_cache_mark_leaves_the_translated_prefix_as_it_was() {
    let rig = rig().await;
    let marked = json!([{"type": "text", "text": "Rules.", "cache_control": {"type": "ephemeral"}}]);
    send(&client(&rig), &request("chat/m", &[said("user", "Go."), said("system", marked)])).await;
    let later = [said("user", "Go."), said("system", "Rules."), said("assistant", "ok"), said("user", "More.")];
    send(&client(&rig), &request("chat/m", &later)).await;
    let [first, second] = [0, 1].map(|at| rig.chat.sends()[at].body["messages"].as_array().unwrap().clone());
    assert!(second.len() > first.len() && second.starts_with(&first));
}

#[tokio::test]
async fn a_claude_model_gets_unknown_fields_and_betas_and_its_events_come_back_whole() {
    let rig = rig().await;
    rig.claude.set(|settings| settings.strict = false);
    let novel = json!({"type": "novel_block", "detail": [1]});
    rig.claude.always([Part::Verbatim(novel.clone()), Part::text("ok")]);
    let message = r#"{ "role":"user", "new":1.0, "content":[{"type":"novel", "text":"\u00e9\/"}] }"#;
    let body = |stream| {
        format!(r#"{{"model":"{CLAUDE}","max_tokens":9,"novel":1.50,"stream":{stream},"messages":[{message}]}}"#)
    };
    let caller = client(&rig).header("anthropic-beta", "one,two").header("x-api-key", OWN_KEY);
    rig.claude.script(Answer::status(200, json!({"type": "message", "content": [novel], "stop_reason": "end_turn"})));
    let streamed = caller.post("/v1/messages", body(true)).await;
    let sent = rig.claude.last();
    assert!(sent.raw.contains(message) && sent.raw.contains(r#""novel":1.50"#), "{}", sent.raw);
    assert_eq!((sent.header("anthropic-beta"), sent.header("x-api-key")), ("one,two", "sk-test-claude"));
    assert_eq!(streamed.of("content_block_start")[0]["content_block"], novel);
    assert_eq!(streamed.events.last().unwrap()["type"], "message_stop");
    let whole = caller.post("/v1/messages", body(false)).await.json();
    assert_eq!(whole["content"], json!([novel, {"type": "text", "text": "ok"}]));
}

#[tokio::test]
async fn the_callers_anthropic_credential_goes_to_anthropic_alone() {
    let mut rig = idle_rig().await;
    rig.config["claudeCode"] =
        json!({"anthropicBaseUrl": rig.claude.origin(), "modelMap": {"claude-haiku-4-5": "chat/m"}});
    rig.start().await;
    let bearer = "Bearer sk-ant-oat01-dummy";
    for (name, value) in [("x-api-key", OWN_KEY), ("authorization", bearer)] {
        let caller = client(&rig).header(name, value);
        assert_eq!(send(&caller, &hello("claude-opus-5-6")).await.status, 200);
        assert_eq!(rig.claude.last().header(name), value);
        assert_eq!(send(&caller, &hello("claude-haiku-4-5-20251001")).await.status, 200);
        assert!(!format!("{:?}", rig.chat.last().headers).contains("sk-ant-"));
        assert!(send(&caller, &hello(NATIVE)).await.body.contains("no ChatGPT login"));
        assert_eq!(caller.post("/v1/chat/completions", hello(NATIVE).to_string()).await.status, 404);
    }
    // A credential of unknown make goes nowhere.
    let stranger = client(&rig).header("authorization", "Bearer gateway-token");
    assert_eq!(send(&stranger, &hello("claude-opus-5-6")).await.status, 400);
    assert_eq!((rig.native.sends().len(), rig.claude.sends().len()), (0, 2));

    let denied = json!({"type": "error", "error": {"type": "authentication_error", "message": "Token expired."}});
    rig.claude.script(Answer::status(401, &denied).header("anthropic-ratelimit-unified-status", "allowed"));
    let reply = send(&client(&rig).header("authorization", bearer), &hello("claude-opus-5-6")).await;
    assert_eq!(
        (reply.status, reply.json(), reply.header("anthropic-ratelimit-unified-status")),
        (401, denied, "allowed")
    );
}

#[tokio::test]
async fn no_config_can_send_the_callers_credential_elsewhere() {
    let mut rig = idle_rig().await;
    rig.config["claudeCode"] = json!({"anthropicBaseUrl": "https://gateway.invalid"});
    rig.write_config();
    rig.run(&["serve", "--port", "0"]).await.failed_with(&["anthropicBaseUrl", "only to Anthropic"]);
}

#[tokio::test]
async fn each_model_gets_back_its_own_thinking_and_nobody_elses() {
    let (mut rig, mut history) = (rig().await, vec![said("user", "Go.")]);
    for route in Route::ROUTED {
        work(&rig, route, &mut history).await;
    }
    rig.crash_and_restart().await;
    let held = Value::from(history.clone()).to_string();
    for route in Route::ROUTED {
        assert_eq!(send(&client(&rig), &request(route.model(), &history)).await.status, 200);
        rig.upstream(route).assert_refused_nothing();
        let sent = rig.upstream(route).last();
        for issuer in Route::ROUTED {
            for signature in rig.upstream(issuer).issued() {
                assert_eq!(sent.holds(&signature), issuer == route, "{issuer:?} to {route:?}");
                assert_eq!(held.contains(&signature), issuer == Route::Claude, "the client holds {issuer:?}'s");
            }
        }
        assert_eq!(sent.holds("Chat thinks."), route == Route::Chat, "{route:?}");
    }
}

#[tokio::test]
async fn a_refused_signature_is_dropped_and_never_sent_again() {
    let (rig, mut history) = (rig().await, vec![said("user", "Go.")]);
    work(&rig, Route::Claude, &mut history).await;
    rig.claude.swap_issued(Issued::default());
    for _ in 0..2 {
        assert_eq!(send(&client(&rig), &request(CLAUDE, &history)).await.status, 200);
    }
    assert_eq!(rig.claude.refusals().len(), 1);
}

#[tokio::test]
async fn a_damaged_history_is_mended_for_claude() {
    let rig = rig().await;
    let call = |id: &str| json!({"type": "tool_use", "id": id, "name": "Read", "input": {}});
    let history = [
        said("user", "Go."),
        said("assistant", json!([{"type": "thinking", "thinking": "Alone.", "signature": "ocxr1:e30="}])),
        result(&json!("orphan"), "ORPHAN"),
        said("assistant", json!([{"type": "text", "text": " "}, call("a"), call("lost"), call("b")])),
        said("user", json!([result(&json!("a"), "A")["content"][0], result(&json!("b"), "B")["content"][0]])),
    ];
    assert_eq!(send(&client(&rig), &request(CLAUDE, &history)).await.status, 200);
    rig.claude.assert_refused_nothing();
    assert!(rig.claude.last().holds("ORPHAN"));
}

#[tokio::test]
async fn max_tokens_comes_down_to_what_the_model_takes() {
    let mut rig = idle_rig().await;
    rig.config["providers"]["backup"]["modelMaxOutputTokens"] = json!({"m": 4096});
    rig.start().await;
    rig.chat.script(Answer::error(400, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"));
    for (model, upstream, cap) in
        [("backup/m", &rig.backup, 4096), ("chat/m", &rig.chat, 8192), (CLAUDE, &rig.claude, 64_000)]
    {
        let mut body = hello(model);
        (body["max_tokens"], body["thinking"]) = (128_000.into(), json!({"type": "enabled", "budget_tokens": 127_999}));
        assert_eq!(send(&client(&rig), &body).await.status, 200, "{model}");
        assert_eq!(upstream.last().body["max_tokens"], cap, "{model}");
    }
}

#[tokio::test]
async fn failures_are_worded_for_what_claude_code_should_do() {
    let rig = rig().await;
    for (answer, status, kind, retry, words) in [
        (
            Answer::error(400, "Range of input length should be [1, 9]"),
            400,
            "invalid_request_error",
            "false",
            "prompt is too long",
        ),
        (Answer::error(401, "Bad key."), 403, "permission_error", "false", "chat: Bad key."),
        (Answer::error(404, "No such model."), 400, "invalid_request_error", "false", "No such model."),
        (Answer::error(429, "Slow down.").header("retry-after", "2"), 429, "rate_limit_error", "true", "Slow down."),
        (Answer::error(503, "Busy."), 503, "overloaded_error", "true", "Busy."),
    ] {
        rig.chat.script(answer);
        let reply = send(&client(&rig), &hello("chat/m")).await;
        assert_eq!(
            (reply.status, &reply.json()["error"]["type"], reply.header("x-should-retry")),
            (status, &json!(kind), retry)
        );
        assert!(reply.body.contains(words), "{}", reply.body);
    }
    for route in [Route::Chat, Route::Claude] {
        rig.upstream(route).script([Part::text("half"), Part::Frame(Frame::End)]);
        let mut body = hello(route.model());
        body["stream"] = true.into();
        let reply = send(&client(&rig), &body).await;
        assert_eq!(reply.events.last().unwrap()["error"]["type"], "overloaded_error", "{}", reply.ending());
    }
}

#[tokio::test]
async fn what_cannot_be_served_is_refused_by_its_field() {
    let rig = rig().await;
    for (key, value, field) in [
        ("messages", json!("Hello."), "`messages`"),
        ("messages", json!([said("user", 5)]), "`messages.0.content`"),
        ("max_tokens", json!("many"), "`max_tokens`"),
        ("tools", json!([{"type": "web_search_20250305", "name": "web_search"}]), "`tools.0`"),
    ] {
        let mut body = hello("chat/m");
        body[key] = value;
        let reply = send(&client(&rig), &body).await;
        assert_eq!((reply.status, &reply.json()["type"]), (400, &json!("error")));
        assert!(reply.body.contains(field), "{}", reply.body);
    }
    assert!(rig.chat.sends().is_empty());
}

#[tokio::test]
async fn tokens_are_counted_by_the_provider_if_it_can_and_else_estimated() {
    let mut rig = rig().await;
    let history = [said("user", "word ".repeat(1000))];
    let count = async |model: &str| {
        let body = json!({"model": model, "messages": history}).to_string();
        client(&rig).post("/v1/messages/count_tokens?beta=true", body).await.json()["input_tokens"].as_u64()
    };
    assert_eq!((count(CLAUDE).await, count(Route::Gemini.model()).await), (Some(100), Some(100)));
    assert_eq!(rig.claude.requests(Purpose::Other)[0].body, json!({"model": "claude-sonnet-4-5", "messages": history}));
    assert!(matches!(count("chat/m").await, Some(1000..1020)));
    assert_eq!(count("nobody/m").await, None);

    // With no usage at all, Claude Code would never compact.
    rig.chat.script([chunk(json!({"content": "ok"}), Some("stop")).into(), Frame::done()]);
    let reply = send(&client(&rig), &request("chat/m", &history)).await;
    assert!(matches!(reply.json()["usage"]["input_tokens"].as_u64(), Some(1000..1050)), "{}", reply.body);
    assert_eq!(rig.logs().await.len(), 1);
}
