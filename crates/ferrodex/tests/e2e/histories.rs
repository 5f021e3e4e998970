//! Codex histories on their way to every kind of upstream, and replies on their way back. These drive a turn with no
//! sockets, so that thousands of histories stay quick.

mod random;

use std::sync::Arc;

use ferrodex_core::catalog::KnownModels;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::health::HealthTable;
use ferrodex_core::memory::MemoryLimit;
use ferrodex_core::routing::{self, Caller};
use ferrodex_core::turn::{Action, AdmittedRequest, Client, Input, SocketStatus, Turn, TurnEnvironment, UpstreamEvent};
use ferrodex_testkit::{Context, Issued, Profile, Vendor, items};
use ferrodex_wire::ClientKind;
use ferrodex_wire::json::Document;
use ferrodex_wire::protocols::responses;
use ferrodex_wire::reply::ReplyFormat;
use jiff::Timestamp;
use serde_json::{Value, json};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

/// Each model id, with the stand-in that judges what is sent for it.
fn targets() -> (Arc<ResolvedConfig>, Vec<(String, Vendor)>) {
    let mut providers = json!({});
    let mut targets = vec![("gpt-5.5".to_owned(), Vendor::ChatGpt)];
    let mut add = |name: &str, model: &str, vendor, mut settings: Value| {
        (settings["baseUrl"], settings["apiKey"]) = ("http://127.0.0.1:9".into(), "dummy".into());
        providers[name] = settings;
        targets.push((format!("{name}/{model}"), vendor));
    };
    add("api", "m", Vendor::OpenAi, json!({"adapter": "openai-responses", "quirks": ["openai-backed"]}));
    add("gateway", "m", Vendor::Gateway, json!({"adapter": "openai-responses"}));
    add("claude", "claude-sonnet-4-5", Vendor::Anthropic, json!({"adapter": "anthropic"}));
    add("gem", "gemini-3-pro", Vendor::Gemini, json!({"adapter": "google"}));
    add("chat", "m", Vendor::Chat(Profile::Plain), json!({"adapter": "openai-chat"}));
    for (preset, profile) in Profile::PRESETS {
        add(preset, "m", Vendor::Chat(profile), json!({"adapter": "openai-chat"}));
    }
    (
        Arc::new(ResolvedConfig::parse(json!({"providers": providers}).to_string().as_bytes(), &|_| None).unwrap()),
        targets,
    )
}

/// A turn that has been sent, and the body that it sent.
fn sent(config: &Arc<ResolvedConfig>, model: &str, input: &[Value], tools: &[Value]) -> (Turn, Value) {
    let body = json!({"model": model, "input": input, "tools": tools, "tool_choice": "auto", "stream": true,
                      "store": false, "parallel_tool_calls": true, "reasoning": {"effort": "medium"}});
    // `serde_json` cannot hold a lone surrogate, so one is spelled in afterwards.
    let body = body.to_string().replace(
        random::LONE_SURROGATE,
        if model.starts_with("gpt") || model.starts_with("api") { "" } else { "\\ud83d" },
    );
    let request = responses::read_request(Document::parse(body.into()).unwrap().root()).unwrap();
    let route = routing::route(config, &KnownModels::default(), model, &Caller::default());
    let client = Client { kind: ClientKind::Codex, ..Client::default() };
    let admitted = AdmittedRequest::new(request, client, route, ReplyFormat::Socket, NOW);
    let health = Arc::new(HealthTable::new(0));
    let environment = TurnEnvironment { config: Arc::clone(config), health, memory: MemoryLimit::default() };
    let mut turn = Turn::new(admitted, environment, NOW);
    loop {
        match turn.poll(NOW) {
            Action::Lookup(_) => turn.handle(Input::LookupDone(Box::default()), NOW),
            Action::Compute { .. } => turn.handle(Input::Compute(SocketStatus::default()), NOW),
            Action::Send(request) => return (turn, serde_json::from_slice(&request.body.into_bytes()).unwrap()),
            _ => panic!("the turn for {model} made no send"),
        }
    }
}

/// The upstream's history as one flat list, since a server may join neighbouring messages of one role. Cache marks
/// move with the end of the history, and are no part of what is cached.
fn flat_history(body: &Value) -> Vec<Value> {
    let history = ["messages", "input", "contents"].iter().find_map(|key| body[key].as_array()).unwrap();
    let blocks = history.iter().flat_map(|entry| match entry.get("content").or(entry.get("parts")) {
        Some(Value::Array(blocks)) => blocks.iter().map(|block| json!([entry["role"], block])).collect(),
        _ => vec![json!([entry["role"], entry])],
    });
    let unmarked = |mut block: Value| {
        block[1].as_object_mut().map(|block| block.shift_remove("cache_control"));
        block
    };
    blocks.map(unmarked).collect()
}

#[test]
fn every_damaged_history_becomes_one_that_each_provider_takes() {
    let (config, targets) = targets();
    for seed in 0..120 {
        let mut issued = Issued::default();
        let history = random::history(&mut fastrand::Rng::with_seed(seed), &mut issued);
        for (model, vendor) in &targets {
            let (_, body) = sent(&config, model, &history, &random::tools());
            let context = Context { issued: &issued, account: "", socket: true, lite: false };
            assert_eq!(vendor.check_in(&body, context), Ok(()), "seed {seed}, {model}: {body}");

            let body = body.to_string();
            for (_, said) in
                ferrodex_testkit::strings(&json!(history)).into_iter().filter(|it| it.1.starts_with(random::SAID))
            {
                assert!(body.contains(said), "seed {seed}, {model}: `{said}` was lost");
            }
            let is_openai = matches!(vendor, Vendor::ChatGpt | Vendor::OpenAi);
            assert!(is_openai || !body.contains("gAAAA"), "seed {seed}, {model}: ciphertext went: {body}");
        }
    }
}

#[test]
fn a_longer_history_keeps_the_upstreams_prefix() {
    let (config, targets) = targets();
    for seed in 0..60 {
        let (mut rng, mut issued) = (fastrand::Rng::with_seed(seed), Issued::default());
        let shorter = [random::history(&mut rng, &mut issued), vec![items::user("Go on.")]].concat();
        let more = [vec![items::assistant("Done.")], random::history(&mut rng, &mut issued)].concat();
        for (model, vendor) in &targets {
            // OpenAI takes an output however late it comes, and a history that is valid as a whole goes unchanged.
            let takes_late_outputs = matches!(vendor, Vendor::ChatGpt | Vendor::OpenAi);
            let is_late = |item: &Value| {
                item.get("output").is_some() && shorter.iter().any(|it| it["call_id"] == item["call_id"])
            };
            let more = more.iter().filter(|item| !(takes_late_outputs && is_late(item)));
            let longer: Vec<Value> = shorter.iter().chain(more).cloned().collect();
            let [before, after] =
                [&shorter, &longer].map(|it| flat_history(&sent(&config, model, it, &random::tools()).1));
            assert!(after.starts_with(&before), "seed {seed}, {model}:\n{}\n{}", json!(before), json!(after));
        }
    }
}

#[test]
fn a_codex_history_translates_as_reviewed() {
    let request: Value = serde_json::from_str(include_str!("histories/request.json")).unwrap();
    let (config, _) = targets();
    let list = |key: &str| request[key].as_array().unwrap();
    for (name, model) in [("chat", "chat/m"), ("anthropic", "claude/claude-sonnet-4-5"), ("native", "gpt-5.5")] {
        insta::assert_json_snapshot!(name, sent(&config, model, list("input"), list("tools")).1);
    }
}

#[test]
fn a_chat_stream_translates_as_reviewed() {
    let (mut turn, _) = sent(&targets().0, "chat/m", &[items::user("Go.")], &items::tools());
    let call = |index: u8, name: &str, arguments: Value| json!({"tool_calls": [{"index": index, "id": index.to_string(), "function": {"name": name, "arguments": arguments.to_string()}}]});
    let deltas = [
        json!({"reasoning_content": "Look first."}),
        json!({"content": "On "}),
        json!({"content": "it."}),
        call(0, "exec_command", json!({"cmd": "ls", "yield_time_ms": 5000.0})),
        call(1, "apply_patch", json!({"input": "*** Begin Patch\n*** End Patch"})),
        call(2, "collaboration__send_message", json!({"target": "/root", "message": "Hello."})),
    ];
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 60}});
    let last = json!({"choices": [{"delta": {}, "finish_reason": "tool_calls"}], "usage": usage});
    for chunk in deltas.map(|delta| json!({"choices": [{"delta": delta}]})).into_iter().chain([last]) {
        turn.handle(Input::Upstream(UpstreamEvent::Payload(chunk.to_string().into())), NOW);
    }
    turn.handle(Input::Upstream(UpstreamEvent::Closed), NOW);
    let frames = loop {
        if let Action::Write(output) = turn.poll(NOW) {
            break output.frames;
        }
    };
    let events: Vec<&str> = frames.iter().map(|frame| str::from_utf8(frame).unwrap()).collect();
    insta::with_settings!({filters => vec![("fdx[0-9a-f]{28}", "ID")]}, { insta::assert_snapshot!("reply", events.join("\n")) });
}
