//! Gemini's protocol as a client protocol.

use ferrodex_testkit::items::{PIXEL, with};
use ferrodex_testkit::{Answer, Caller, Frame, Part, Profile, Reply, Rig, Route, Upstream, Vendor, case};
use serde_json::{Value, json};

use crate::{idle_rig, rig};

const STREAM: &str = "streamGenerateContent?alt=sse";

fn sdk(rig: &Rig) -> Caller {
    Caller::bare(rig.origin()).header("x-goog-api-key", "AIza-unused")
}

fn cli(rig: &Rig, first_model: &str) -> Caller {
    sdk(rig).header("user-agent", &format!("GeminiCLI/0.72.0/{first_model} (linux; x64; terminal)"))
}

fn said(role: &str, text: &str) -> Value {
    json!({"role": role, "parts": [{"text": text}]})
}

fn hello(more: Value) -> Value {
    with(json!({"contents": [said("user", "Hello.")]}), more)
}

async fn call(caller: &Caller, model: &str, method: &str, body: &Value) -> Reply {
    caller.post(&format!("/v1beta/models/{model}:{method}"), body.to_string()).await
}

fn responses(reply: &Reply) -> Vec<Value> {
    assert_eq!(reply.status, 200, "{}", reply.body);
    if reply.body.starts_with("data:") { reply.events.clone() } else { vec![reply.json()] }
}

fn parts(reply: &Reply) -> Vec<Value> {
    responses(reply).iter().flat_map(|it| it["candidates"][0]["content"]["parts"].as_array().unwrap().clone()).collect()
}

fn text(reply: &Reply, is_thought: bool) -> String {
    parts(reply)
        .iter()
        .filter(|it| (it["thought"] == true) == is_thought)
        .filter_map(|it| it["text"].as_str())
        .collect()
}

#[tokio::test]
async fn a_tool_runs_on_every_route_although_thoughts_and_result_ids_are_not_replayed() {
    let rig = rig().await;
    let run = json!({"name": "run", "description": "Runs.", "parameters": {"type": "OBJECT", "propertyOrdering": ["cmd"],
        "properties": {"cmd": {"type": "STRING"}, "tags": {"type": "ARRAY", "minItems": "1", "items": {"type": "STRING"}}}}});
    for (route, method) in Route::ROUTED.into_iter().flat_map(|route| [(route, STREAM), (route, "generateContent")]) {
        case((route, method));
        let upstream = rig.upstream(route);
        let calls = ["ls", "pwd"].map(|cmd| Part::call("run", json!({"cmd": cmd})));
        upstream.script([Part::think("Look first."), Part::text("One moment."), calls[0].clone(), calls[1].clone()]);
        let mut body = hello(json!({"tools": [{"functionDeclarations": [run]}],
            "generationConfig": {"thinkingConfig": {"includeThoughts": true}}}));
        let first = call(&sdk(&rig), route.model(), method, &body).await;
        assert_eq!((text(&first, true), text(&first, false)), ("Look first.".into(), "One moment.".into()));
        let last = responses(&first).pop().unwrap();
        assert_eq!(
            (&last["candidates"][0]["finishReason"], &last["usageMetadata"]["totalTokenCount"]),
            (&json!("STOP"), &json!(107))
        );
        assert!(!first.body.contains("thoughtSignature") && !upstream.last().holds("OBJECT"));

        let replayed: Vec<Value> = parts(&first).into_iter().filter(|part| part["thought"] != true).collect();
        let result = |output: &str| json!({"functionResponse": {"name": "run", "response": {"output": output}}});
        body["contents"].as_array_mut().unwrap().extend([
            json!({"role": "model", "parts": replayed}),
            json!({"role": "user", "parts": [result("LISTED"), result("/src")]}),
        ]);
        assert_eq!(text(&call(&sdk(&rig), route.model(), method, &body).await, false), "ok");
        let sent = upstream.last();
        assert!(sent.raw.find("LISTED").unwrap() < sent.raw.find("/src").unwrap() && sent.holds("One moment."));
        match upstream.issued().iter().filter(|signature| sent.holds(signature)).count() {
            0 => assert!(route == Route::Chat && sent.holds("Look first."), "the reasoning was lost"),
            count => assert_eq!(count, 1),
        }
        upstream.assert_refused_nothing();
    }
}

#[tokio::test]
async fn a_request_is_read_in_snake_case_and_with_single_objects_for_lists() {
    let rig = rig().await;
    let pixel = PIXEL.split_once(',').unwrap().1;
    let url_safe = pixel.replace('+', "-").replace('/', "_");
    let body = json!({"system_instruction": {"parts": {"text": "RULE"}},
        "contents": {"parts": [{"text": "What is this?"}, {"inline_data": {"mime_type": "image/png", "data": url_safe}}]},
        "generation_config": {"max_output_tokens": 500, "stop_sequences": ["END"], "response_mime_type": "application/json",
            "response_schema": {"type": "OBJECT", "properties": {"hue": {"type": "STRING", "nullable": true}}}}});
    assert_eq!(text(&call(&sdk(&rig), "chat/m", "generateContent", &body).await, false), "ok");
    let sent = rig.chat.last();
    assert!(sent.holds("RULE") && sent.holds(pixel), "{}", sent.raw);
    assert_eq!((&sent.body["max_tokens"], &sent.body["stop"]), (&json!(500), &json!(["END"])));
    let schema = json!({"type": "object", "properties": {"hue": {"type": ["string", "null"]}}});
    assert_eq!(sent.body["response_format"]["json_schema"]["schema"], schema);
}

#[tokio::test]
async fn an_answer_that_was_replayed_in_chunks_is_joined_again() {
    let rig = rig().await;
    let contents = [said("user", "Hi."), said("model", "Good mor"), said("model", "ning."), said("user", "More.")];
    call(&sdk(&rig), "chat/m", STREAM, &json!({"contents": contents})).await;
    assert_eq!(rig.chat.last().body["messages"][1], json!({"role": "assistant", "content": "Good morning."}));
}

#[tokio::test]
async fn thoughts_are_shown_only_if_asked_for_and_a_cut_answer_says_so() {
    let rig = rig().await;
    for (ending, reason) in [(Part::Capped, "MAX_TOKENS"), (Part::Filtered, "SAFETY")] {
        rig.chat.script([Part::think("Hmm."), Part::text("Half"), ending]);
        let list = call(&sdk(&rig), "chat/m", "streamGenerateContent", &hello(json!({}))).await.json();
        let expected =
            json!([{"content": {"role": "model", "parts": [{"text": "Half"}]}, "index": 0, "finishReason": reason}]);
        assert_eq!(list[0]["candidates"], expected);
    }
}

#[tokio::test]
async fn models_are_listed_described_and_counted() {
    let rig = rig().await;
    let list = sdk(&rig).get("/v1beta/models").await.json();
    let listed = list["models"].as_array().unwrap().iter().find(|model| model["name"] == "models/chat/m").unwrap();
    assert_eq!(listed["inputTokenLimit"], 128_000);
    assert_eq!(&sdk(&rig).get("/v1beta/models/chat/m").await.json(), listed);
    // Google's SDK for Python calls the same routes as OpenAI's.
    assert_eq!(sdk(&rig).get("/v1/models").await.json(), list);
    assert_eq!(sdk(&rig).get("/v1/models/nowhere/m").await.json()["error"]["status"], "NOT_FOUND");

    let wrapped = json!({"generateContentRequest": hello(json!({"model": "models/chat/m"}))});
    assert_eq!(call(&sdk(&rig), Route::Gemini.model(), "countTokens", &wrapped).await.json()["totalTokens"], 100);
    let estimate = sdk(&rig).post("/v1/models/chat%2Fm:8b:countTokens", hello(json!({})).to_string()).await.json();
    assert!((1..20).contains(&estimate["totalTokens"].as_u64().unwrap()) && rig.chat.sends().is_empty());
}

#[tokio::test]
async fn every_error_has_googles_form_and_names_its_cause() {
    let rig = rig().await;
    let config = |settings: Value| hello(json!({"generationConfig": settings}));
    for (model, method, body, code, status, words) in [
        ("chat/m", STREAM, json!([]), 400, "INVALID_ARGUMENT", "`body`"),
        ("chat/m", STREAM, json!({"contents": []}), 400, "INVALID_ARGUMENT", "`contents`"),
        ("chat/m", STREAM, json!({"contents": [said("robot", "Beep.")]}), 400, "INVALID_ARGUMENT", "contents[0].role"),
        ("chat/m", STREAM, config(json!({"candidateCount": 2})), 400, "INVALID_ARGUMENT", "candidateCount"),
        ("chat/m", STREAM, config(json!({"responseModalities": ["IMAGE"]})), 400, "INVALID_ARGUMENT", "TEXT"),
        ("chat/m", STREAM, hello(json!({"cachedContent": "c"})), 400, "INVALID_ARGUMENT", "cachedContent"),
        ("chat/m", STREAM, hello(json!({"tools": [{"urlContext": {}}]})), 400, "INVALID_ARGUMENT", "urlContext"),
        (
            "chat/m",
            STREAM,
            hello(json!({"tools": [{"googleSearch": {}}]})),
            400,
            "INVALID_ARGUMENT",
            "webSearchSidecar",
        ),
        ("chat/m", "embedContent", hello(json!({})), 404, "NOT_FOUND", ":generateContent"),
        ("nowhere/m", "countTokens", hello(json!({})), 404, "NOT_FOUND", "no provider `nowhere`"),
    ] {
        case((method, &body));
        let reply = call(&sdk(&rig), model, method, &body).await;
        let error = &reply.json()["error"];
        assert_eq!((reply.status, &error["code"], &error["status"]), (code, &json!(code), &json!(status)));
        assert!(error["message"].as_str().unwrap().contains(words), "{error}");
    }
    assert!(rig.chat.sends().is_empty());
}

#[tokio::test]
async fn gemini_cli_is_made_to_retry_only_what_may_pass() {
    let rig = rig().await;
    rig.chat.script(Answer::error(429, "Slow down.").header("retry-after", "30"));
    let short = call(&cli(&rig, "chat/m"), "chat/m", STREAM, &hello(json!({}))).await;
    assert_eq!((short.status, &short.json()["error"]["details"][0]["retryDelay"]), (429, &json!("30s")));
    rig.backup.always(Answer::error(429, "Come back tomorrow.").header("retry-after", "80000"));
    let long = call(&cli(&rig, "chat/m"), "backup/m", STREAM, &hello(json!({}))).await;
    assert!(long.status == 400 && long.body.contains("Come back tomorrow."), "{}", long.body);
    assert_eq!(call(&sdk(&rig), "backup/m", STREAM, &hello(json!({}))).await.status, 429);

    rig.claude.script([Part::text("Half"), Part::Frame(Frame::End)]);
    let cut = call(&cli(&rig, "chat/m"), Route::Claude.model(), STREAM, &hello(json!({}))).await;
    let ending: Value = serde_json::from_str(cut.body.rsplit("\n\n").next().unwrap()).unwrap();
    assert!(ending["error"]["status"] == "UNAVAILABLE" && !cut.body.contains("finishReason"), "{}", cut.body);
}

#[tokio::test]
async fn side_requests_for_googles_models_follow_their_own_run() {
    let mut rig = rig().await;
    let body = hello(json!({}));
    call(&cli(&rig, "chat/m"), "backup/m", STREAM, &body).await;
    call(&cli(&rig, "gateway/m"), "gateway/m", STREAM, &body).await;
    call(&cli(&rig, "chat/m"), "gemini-3-pro", "generateContent", &body).await;
    call(&cli(&rig, "chat/m"), "gemini-3-flash-preview", STREAM, &body).await;
    assert_eq!([&rig.backup, &rig.gateway, &rig.gemini].map(|it| it.take_sends().len()), [3, 1, 0]);

    rig.crash_and_restart().await;
    call(&cli(&rig, "chat/m"), "gemini-3-pro", "generateContent", &body).await;
    assert_eq!((rig.chat.sends().len(), rig.gemini.sends().len()), (1, 0));
    // A run that is on Google's model itself, and an SDK, get the model that they name.
    call(&cli(&rig, "gemini-3-pro"), "gemini-3-pro", STREAM, &body).await;
    call(&sdk(&rig), "gemini-3-pro", "generateContent", &body).await;
    assert_eq!(rig.gemini.sends().len(), 2);
}

#[tokio::test]
async fn a_search_goes_to_the_sidecar_or_else_to_the_models_own_vendor() {
    const PAGE: &str = "https://tides.example/a";
    let body = hello(json!({"tools": [{"googleSearch": {}}]}));
    let source = |reply: &Reply| {
        responses(reply).pop().unwrap()["candidates"][0]["groundingMetadata"]["groundingChunks"][0].clone()
    };
    let expected = json!({"web": {"uri": PAGE, "title": "Tides"}});
    let mut rig = rig().await;
    let grounded = json!({"candidates": [{"content": {"parts": [{"text": "At noon."}]}, "finishReason": "STOP",
        "groundingMetadata": {"groundingChunks": [expected]}}]});
    rig.gemini.script(Answer::events([grounded]));
    assert_eq!(source(&call(&sdk(&rig), Route::Gemini.model(), STREAM, &body).await), expected);
    assert_eq!(rig.gemini.last().body["tools"], body["tools"]);

    let searxng = Upstream::start(Vendor::Chat(Profile::Plain)).await;
    let found = Answer::status(200, json!({"results": [{"title": "Tides", "url": PAGE, "content": "SNIPPET"}]}));
    searxng.set(|settings| settings.other_routes = [found].into());
    rig.config["webSearchSidecar"] = json!({"backend": "searxng", "baseUrl": searxng.origin()});
    rig.crash_and_restart().await;
    let results = call(&cli(&rig, "chat/m"), "gemini-3-flash-preview", "generateContent", &body).await;
    assert!(text(&results, false).contains("SNIPPET") && source(&results) == expected && rig.chat.sends().is_empty());

    rig.chat.script([Part::call("web_search", json!({"query": "tides"}))]).script(Answer::text("At noon."));
    let answer = call(&sdk(&rig), "chat/m", STREAM, &body).await;
    assert_eq!((text(&answer, false), source(&answer)), ("At noon.".into(), expected));
    assert!(rig.chat.last().holds("SNIPPET"));
}

#[tokio::test]
async fn a_client_key_is_taken_from_googles_header_or_query_and_goes_no_further() {
    let mut rig = idle_rig().await;
    let key = rig.run(&["key", "create", "ana", "--json"]).await.ok().json()["key"].as_str().unwrap().to_owned();
    rig.start().await;
    let (bare, model, body) = (Caller::bare(rig.origin()), Route::Gemini.model(), hello(json!({})));
    let refused = call(&sdk(&rig), model, STREAM, &body).await;
    assert_eq!((refused.status, &refused.json()["error"]["status"]), (401, &json!("UNAUTHENTICATED")));
    assert_eq!(call(&bare.clone().header("x-goog-api-key", &key), model, STREAM, &body).await.status, 200);
    assert_eq!(call(&bare, model, &format!("generateContent?key={key}"), &body).await.status, 200);
    assert!(
        rig.gemini
            .sends()
            .iter()
            .all(|sent| sent.header("x-goog-api-key") == "sk-test-gem" && !sent.path.contains(&key))
    );
    assert!(rig.logs().await.iter().all(|row| row["clientKey"] == "ana" && row["protocol"] == "gemini"));
    assert!(!rig.traces().contains(&key));
}
