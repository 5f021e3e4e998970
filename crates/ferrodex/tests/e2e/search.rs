//! Web search for routed models: the rounds of one reply, and what is kept of them.

mod backends;

use ferrodex_testkit::items::*;
use ferrodex_testkit::{
    Answer, Caller, ClaudeCode, Codex, Frame, Part, Profile, Purpose, Reply, Rig, Route, Sdks, Sent, Transport,
    Upstream, Vendor, case, finish, strings,
};
use serde_json::{Value, json};

use crate::idle_rig;

const PAGE: &str = "https://tides.example/a";

fn found(snippet: &str) -> Answer {
    Answer::status(200, json!({"results": [{"title": "Tides", "url": PAGE, "content": snippet}]}))
}

fn search(query: &str) -> Part {
    Part::call("web_search", json!({"query": query}))
}

/// A running proxy whose search backend is the returned stand-in for SearXNG. `settings` are added to the sidecar's.
async fn rig_with_search(settings: Value) -> (Rig, Upstream) {
    let searxng = Upstream::start(Vendor::Chat(Profile::Plain)).await;
    searxng.set(|settings| settings.other_routes = [found("SNIPPET")].into());
    let mut rig = idle_rig().await;
    rig.config["webSearchSidecar"] = with(json!({"backend": "searxng", "baseUrl": searxng.origin()}), settings);
    rig.start().await;
    (rig, searxng)
}

/// A request that declares the hosted tool with these `options`.
fn request(rig: &Rig, model: &str, items: &[Value], options: Value) -> Value {
    let mut body = rig.caller().request(model, items);
    body["tools"].as_array_mut().unwrap().push(with(json!({"type": "web_search"}), options));
    body
}

async fn turn(rig: &Rig, model: &str, items: &[Value]) -> Reply {
    rig.caller().send(Transport::Sse, request(rig, model, items, json!({}))).await
}

fn statuses(reply: &Reply) -> Vec<Value> {
    reply.calls().iter().map(|call| call["status"].clone()).collect()
}

/// The request's history, without the markers that move to its end.
fn history(sent: &Sent) -> Vec<String> {
    let list =
        ["messages", "contents", "input"].iter().map(|key| &sent.body[key]).find(|list| list.is_array()).unwrap();
    strings(list).into_iter().map(|(_, text)| text.to_owned()).filter(|text| text != "ephemeral").collect()
}

#[tokio::test]
async fn searches_run_inside_one_response_and_the_next_turn_has_the_same_prefix_after_a_crash() {
    let (mut rig, searxng) = rig_with_search(json!({})).await;
    for (route, via) in Route::ROUTED.into_iter().flat_map(|route| Transport::ALL.map(|via| (route, via))) {
        case((route, via));
        let upstream = rig.upstream(route);
        upstream.script([Part::think("Look."), Part::text("One moment."), search("tides"), search("moon")]);
        upstream.script([Part::think("Got it."), Part::text("At noon.")]);
        let asked = [user("When is high tide?")];
        let reply = rig.caller().send(via, request(&rig, route.model(), &asked, json!({}))).await.ok();
        assert_eq!((reply.text(), statuses(&reply)), ("One moment.At noon.".into(), vec![json!("completed"); 2]));
        assert_eq!(reply.items().last().unwrap()["content"][0]["annotations"][0]["url"], PAGE);
        assert_eq!(reply.response()["usage"]["input_tokens"], 100);
        let second_round = history(&upstream.last());
        assert_eq!(second_round.concat().matches("SNIPPET").count(), 2);

        rig.crash_and_restart().await;
        turn(&rig, route.model(), &[reply.after(&asked), vec![user("Thanks.")]].concat()).await.ok();
        let upstream = rig.upstream(route);
        assert!(history(&upstream.last()).starts_with(&second_round));
        upstream.assert_refused_nothing();
        assert!(upstream.take_sends()[1].holds("Look.") || route == Route::Gemini);
    }
    assert_eq!(searxng.requests(Purpose::Other).len(), 24);
    rig.stop().await;
    assert!(!rig.traces().contains("SNIPPET") && !rig.traces().contains("tides"));
}

#[tokio::test]
async fn a_search_beside_a_clients_call_ends_the_response_and_keeps_its_signatures() {
    let (rig, _searxng) = rig_with_search(json!({})).await;
    for route in [Route::Claude, Route::Gemini] {
        case(route);
        let upstream = rig.upstream(route);
        upstream.script([Part::think("Both."), search("tides"), Part::call("exec_command", json!({"cmd": "date"}))]);
        let reply = turn(&rig, route.model(), &[user("Go.")]).await.ok();
        let kinds: Vec<Value> = reply.calls().iter().map(|call| call["type"].clone()).collect();
        assert_eq!((kinds, upstream.sends().len()), (vec![json!("web_search_call"), json!("function_call")], 1));
        turn(&rig, route.model(), &reply.after(&[user("Go.")])).await.ok();
        assert!(upstream.last().holds("SNIPPET") && upstream.issued().iter().all(|seal| upstream.last().holds(seal)));
        upstream.assert_refused_nothing();
    }
}

#[tokio::test]
async fn a_socket_continues_after_a_search_and_a_native_model_gets_the_results() {
    let (rig, _searxng) = rig_with_search(json!({})).await;
    rig.chat.script([search("tides")]).script([Part::text("At noon.")]);
    let mut socket = rig.caller().connect().await;
    let first = socket.exchange(request(&rig, "chat/m", &[user("When?")], json!({}))).await.ok();
    socket.exchange(rig.caller().continuation(NATIVE, &first, &[user("Sure?")])).await.ok();
    assert_eq!(rig.native.last().raw.matches("SNIPPET").count(), 1);
    rig.native.assert_refused_nothing();
}

#[tokio::test]
async fn text_streams_before_the_search_and_a_hang_up_cancels_it() {
    let (mut rig, searxng) = rig_with_search(json!({})).await;
    searxng.set(|settings| settings.other_routes = [Answer::Silence].into());
    rig.chat.script([Part::text("One moment."), Part::Frame(Frame::Hold), search("tides")]);
    let body = with(request(&rig, "chat/m", &[user("When?")], json!({})), json!({"stream": true}));
    let mut stream = rig.caller().begin("/v1/responses", body.to_string()).await;
    stream.until("response.output_text.delta").await;
    rig.chat.release();
    stream.until("web_search_call").await;
    searxng.stalled().await;
    drop(stream);
    searxng.hung_up().await;
    assert!(rig.logs().await.iter().all(|row| row["outcome"] == "cancelled") && rig.chat.sends().len() == 1);
}

#[tokio::test]
async fn a_search_that_fails_or_is_late_is_a_result() {
    let (rig, searxng) = rig_with_search(json!({"timeoutMs": 300})).await;
    for (answer, words) in [
        (Answer::Silence, "webSearchSidecar.timeoutMs"),
        (Answer::status(403, "Forbidden"), "search.formats"),
        (Answer::status(200, json!({"other": 1})), "not a list of results"),
        (Answer::status(302, "").header("location", rig.backup.origin()), "redirect"),
    ] {
        case(words);
        searxng.set(|settings| settings.other_routes = [answer].into());
        rig.chat.script([search("tides")]);
        let reply = turn(&rig, "chat/m", &[user("When?")]).await.ok();
        assert_eq!((reply.text(), statuses(&reply)), ("ok".into(), vec![json!("failed")]));
        assert!(rig.chat.last().holds(words), "{}", rig.chat.last().raw);
    }
    assert!(rig.backup.requests(Purpose::Other).is_empty());
}

#[tokio::test]
async fn at_the_limit_the_model_is_made_to_answer_and_an_empty_answer_fails() {
    let (rig, searxng) = rig_with_search(json!({"maxSearchesPerTurn": 2})).await;
    let has_tool = |sent: &Sent| sent.body["tools"].to_string().contains("web_search");
    rig.chat.answer_with(move |sent| if has_tool(sent) { [search("more")].into() } else { Answer::text("Done.") });
    let reply = turn(&rig, "chat/m", &[user("Go.")]).await.ok();
    assert_eq!(statuses(&reply), ["completed", "completed", "failed"]);
    assert_eq!((reply.text(), searxng.requests(Purpose::Other).len()), ("Done.".into(), 2));

    let call = json!({"tool_calls": [{"index": 0, "id": "c", "function": {"name": "web_search", "arguments": "{}"}}]});
    rig.chat.always([Part::Verbatim(call)]);
    turn(&rig, "chat/m", &[user("Go.")]).await.failed_with("no text and no tool call");
}

#[tokio::test]
async fn each_round_has_its_own_budget_and_the_log_sums_them() {
    let (mut rig, _searxng) = rig_with_search(json!({"costPerSearch": 0.005})).await;
    rig.config["sendBudget"] = 2.into();
    rig.config["combos"] =
        json!({"both": {"targets": [{"provider": "chat", "model": "m"}, {"provider": "backup", "model": "m"}]}});
    rig.crash_and_restart().await;
    rig.chat.script([Part::text("Looking."), search("tides")]).script(Answer::error(503, "Down."));
    let forced =
        with(request(&rig, "combo/both", &[user("Go.")], json!({})), json!({"tool_choice": {"type": "web_search"}}));
    let reply = rig.caller().send(Transport::Json, forced).await.ok();
    assert!(reply.text().starts_with("Looking.") && reply.calls().len() == 1 && rig.backup.last().holds("SNIPPET"));
    assert!(rig.chat.sends()[0].body["tool_choice"].is_object() && rig.backup.last().body["tool_choice"].is_null());

    let [main, side] = &rig.logs().await[..] else { panic!("not two rows") };
    assert_eq!(
        (&main["usage"]["input"], &main["recoveryKinds"]),
        (&json!(200), &json!(["after-search", "next-target"]))
    );
    assert_eq!(side["sideCall"], json!({"kind": "search", "forRequest": main["id"]}));
    assert_eq!(
        (&side["provider"], &side["cost"], &side["parentThread"]),
        (&json!("searxng"), &json!(0.005), &main["thread"])
    );
}

#[tokio::test]
async fn results_that_the_provider_refuses_do_not_kill_the_thread() {
    let (rig, _searxng) = rig_with_search(json!({})).await;
    rig.chat.script([search("tides")]);
    rig.chat.answer_with(|sent| if sent.holds("SNIPPET") { Answer::error(400, "Non.") } else { Answer::text("ok") });
    let reply = turn(&rig, "chat/m", &[user("Go.")]).await.ok();
    turn(&rig, "chat/m", &[reply.after(&[user("Go.")]), vec![user("Again.")]].concat()).await.ok();
    assert!(rig.chat.last().holds("Again.") && !rig.chat.last().holds("SNIPPET"));
}

#[tokio::test]
async fn the_store_keeps_only_the_newest_results() {
    let (mut rig, _searxng) = rig_with_search(json!({})).await;
    rig.config["sidecarMaxRows"] = 1.into();
    let mut items = vec![user("Go.")];
    for _ in 0..2 {
        rig.chat.script([search("tides")]);
        items = [turn(&rig, "chat/m", &items).await.ok().after(&items), vec![user("More.")]].concat();
    }
    // A proxy prunes when it stops.
    for _ in 0..2 {
        rig.stop().await;
        rig.start().await;
    }
    turn(&rig, "chat/m", &items).await.ok();
    let sent = rig.chat.last().raw;
    assert!(
        sent.matches("SNIPPET").count() == 1 && sent.find("no longer stored").unwrap() < sent.find("SNIPPET").unwrap()
    );
}

#[tokio::test]
async fn codexs_search_route_gets_only_the_queries_and_a_native_model_keeps_openais() {
    let (rig, searxng) = rig_with_search(json!({})).await;
    let commands = json!({"search_query": [{"q": "tides", "recency": 5}], "open": [{"ref_id": "search0"}]});
    let body = |model: &str| json!({"model": model, "input": [user("PRIVATE")], "commands": commands}).to_string();
    let reply = rig.caller().post("/v1/alpha/search", body("chat/m")).await.json();
    let output = reply["output"].as_str().unwrap();
    assert!(
        output.contains("SNIPPET") && output.contains("no page can be opened") && reply["results"][0]["url"] == PAGE
    );
    assert_eq!(rig.caller().post("/v1/alpha/search", body(NATIVE)).await.json()["output"], "relayed");
    let paths: Vec<String> = searxng.requests(Purpose::Other).into_iter().map(|sent| sent.path).collect();
    assert_eq!(paths, ["/search?time_range=week&q=tides&format=json"]);
}

#[tokio::test]
async fn the_real_codex_searches_and_resumes_without_the_proxy() {
    let (mut rig, _searxng) = rig_with_search(json!({})).await;
    let Some(codex) = Codex::set_up(&rig).await else { return };
    rig.claude.script([Part::think("Look."), search("tides")]).script([Part::text("At noon.")]);
    let run = codex.exec(&rig, Route::Claude.model(), &["When is high tide?"]).await.ok();
    assert_eq!((run.answer(), &run.items("web_search")[0]["query"]), ("At noon.", &json!("tides")));
    rig.crash_and_restart().await;
    codex.exec(&rig, Route::Claude.model(), &["resume", run.thread(), "Sure?"]).await.ok();
    assert!(history(&rig.claude.last()).starts_with(&history(&rig.claude.sends()[1])));
    rig.kill().await;
    codex.exec_unwired(&rig, NATIVE, &["resume", run.thread(), "Again."]).await.ok();
    rig.native.assert_refused_nothing();
    rig.claude.assert_refused_nothing();
}

#[tokio::test]
async fn the_real_claude_code_searches_with_no_model() {
    let Some(claude) = ClaudeCode::find() else { return };
    let (rig, searxng) = rig_with_search(json!({})).await;
    rig.chat.script([Part::call("ToolSearch", json!({"query": "select:WebSearch"}))]);
    rig.chat.script([Part::call("WebSearch", json!({"query": "tides", "blocked_domains": ["spam.example"]}))]);
    finish(claude.command(&rig, "chat/m", "When is high tide?").args(["--allowedTools", "WebSearch"])).await.ok();
    assert!(rig.chat.last().holds("SNIPPET") && rig.chat.last().holds(PAGE));
    assert!(rig.chat.sends().iter().all(|sent| !sent.holds("Perform a web search")));
    assert!(searxng.requests(Purpose::Other)[0].path.contains("%2Dsite%3Aspam%2Eexample"));
}

#[tokio::test]
async fn the_sdks_search_and_replay_it_to_another_model() {
    let Some(sdks) = Sdks::find() else { return };
    let (rig, _searxng) = rig_with_search(json!({})).await;
    let script = r#"(async () => {
        const anthropic = new (require("@anthropic-ai/sdk"))().messages;
        const asked = {max_tokens: 99, tools: [{type: "web_search_20250305", name: "web_search", max_uses: 1}]};
        const messages = [{role: "user", content: "When?"}];
        const {content} = await anthropic.stream({...asked, model: "chat/m", messages}).finalMessage();
        messages.push({role: "assistant", content}, {role: "user", content: "Sure?"});
        await anthropic.create({...asked, model: "backup/m", messages});
        await anthropic.create({max_tokens: 99, model: "claude/claude-sonnet-4-5", messages});
        const responses = new (require("openai"))().responses;
        const {output} = await responses.stream({model: "chat/m", input: "When?", tools: [{type: "web_search_preview"}]}).finalResponse();
        console.log(JSON.stringify([content.map(b => b.content?.error_code ?? b.type), output.map(item => item.type)]));
    })()"#;
    rig.chat.script([search("tides"), search("moon")]).script([Part::text("At noon.")]).script([search("tides")]);
    let blocks = ["server_tool_use", "web_search_tool_result", "server_tool_use", "max_uses_exceeded", "text"];
    assert_eq!(sdks.run(&rig, script, &[]).await.ok().json(), json!([blocks, ["web_search_call", "message"]]));
    assert!(rig.backup.last().holds("SNIPPET") && rig.claude.last().holds("SNIPPET"));
    assert!(!rig.claude.last().holds("web_search_tool_result"));
    rig.claude.assert_refused_nothing();
}

#[tokio::test]
async fn only_codex_searches_on_the_chatgpt_login() {
    let mut rig = idle_rig().await;
    rig.config["webSearchSidecar"] = json!({});
    rig.start().await;
    let body = request(&rig, "chat/m", &[user("PRIVATE")], json!({"external_web_access": false}));
    Caller::bare(rig.origin()).account(Rig::ACCOUNT).send(Transport::Sse, body.clone()).await.ok();
    assert!(!rig.chat.last().body["tools"].to_string().contains("web_search"));

    rig.chat.script([search("tides")]);
    let part = json!({"type": "output_text", "text": "REPORT", "annotations": [{"type": "url_citation", "url": PAGE}]});
    rig.native.script([Part::Verbatim(json!({"type": "message", "role": "assistant", "content": [part]}))]);
    rig.caller().send(Transport::Ws, body).await.ok();
    assert_eq!(rig.native.last().body["tools"], json!([{"type": "web_search", "external_web_access": false}]));
    assert!(!rig.native.last().holds("PRIVATE") && rig.chat.last().holds("REPORT") && rig.chat.last().holds(PAGE));
}
