//! Reasoning returns to its model although the client does not send it back.

use ferrodex_testkit::items::{function, output, user, with};
use ferrodex_testkit::{Caller, Part, Profile, Rig, Route, Sent, Transport, Upstream, Vendor, case};
use serde_json::{Value, json};

use crate::idle_rig;

const THOUGHT: &str = "The forecast needs a city.";

/// A running proxy, and each model that signs or requires its reasoning, with its stand-in.
async fn rig_with_thinkers() -> (Rig, Vec<(&'static str, Upstream)>) {
    let mut rig = idle_rig().await;
    let mut thinkers = Vec::new();
    for (id, vendor) in [
        ("deep/m", Vendor::Chat(Profile::DeepSeek)),
        (Route::Claude.model(), Vendor::Anthropic),
        (Route::Gemini.model(), Vendor::Gemini),
        (Route::Gateway.model(), Vendor::Gateway),
    ] {
        let (provider, model) = id.split_once('/').unwrap();
        thinkers.push((id, rig.add_provider(provider, vendor, model).await));
    }
    rig.start().await;
    (rig, thinkers)
}

fn think_and_call(upstream: &Upstream) {
    upstream.script([Part::think(THOUGHT), Part::text("One moment."), Part::call("weather", json!({"city": "Oslo"}))]);
}

#[track_caller]
fn assert_reasoning_returned(upstream: &Upstream, model: &str) {
    let sent: Sent = upstream.last();
    upstream.assert_refused_nothing();
    // Gemini signs the call, and takes no summary of its thoughts back.
    assert_eq!(sent.raw.matches(THOUGHT).count(), usize::from(model != Route::Gemini.model()), "{}", sent.raw);
    assert!(model == "deep/m" || upstream.issued().iter().any(|signature| sent.holds(signature)), "{}", sent.raw);
}

#[tokio::test]
async fn a_chat_client_keeps_it_across_a_crash_and_the_store_cannot_read_it() {
    let (mut rig, thinkers) = rig_with_thinkers().await;
    for (model, upstream) in &thinkers {
        case(model);
        think_and_call(upstream);
        let tool = json!({"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}});
        let mut body = json!({"model": model, "reasoning_effort": "high", "tools": [tool],
            "messages": [{"role": "user", "content": "How warm is Oslo?"}]});
        let reply = Caller::bare(rig.origin()).post("/v1/chat/completions", body.to_string()).await.json();
        let message = &reply["choices"][0]["message"];
        body["messages"].as_array_mut().unwrap().extend([
            json!({"role": "assistant", "content": message["content"], "tool_calls": message["tool_calls"]}),
            json!({"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "4 °C"}),
        ]);
        rig.crash_and_restart().await;
        Caller::bare(rig.origin()).post("/v1/chat/completions", body.to_string()).await;
        assert_reasoning_returned(upstream, model);

        // It goes to no other endpoint.
        body["model"] = "chat/m".into();
        Caller::bare(rig.origin()).post("/v1/chat/completions", body.to_string()).await;
        assert!(rig.chat.last().holds("4 °C") && !rig.chat.last().holds(THOUGHT));
    }
    rig.stop().await;
    assert!(!rig.traces().contains(THOUGHT));
}

#[tokio::test]
async fn a_responses_client_keeps_it_whatever_it_drops() {
    type Replay = fn(&Value) -> Option<Value>;
    let replays: [(&str, Replay); 5] = [
        ("reasoning, and gives the message a new id", |item| match item["type"].as_str() {
            Some("reasoning") => None,
            Some("message") => Some(with(item.clone(), json!({"id": "msg_1"}))),
            _ => Some(item.clone()),
        }),
        ("nothing", |item| Some(item.clone())),
        ("reasoning", |item| (item["type"] != "reasoning").then(|| item.clone())),
        ("all but the call", |item| (item["type"] == "function_call").then(|| item.clone())),
        ("reasoning and the message's id", |item| match item["type"].as_str() {
            Some("reasoning") => None,
            Some("message") => Some(json!({"role": "assistant", "content": item["content"][0]["text"]})),
            _ => Some(item.clone()),
        }),
    ];
    let (rig, thinkers) = rig_with_thinkers().await;
    for ((model, upstream), (dropped, replay)) in thinkers.iter().flat_map(|it| replays.map(|replay| (it, replay))) {
        case((model, dropped));
        think_and_call(upstream);
        let mut body = json!({"model": model, "store": false, "reasoning": {"effort": "high"},
            "tools": [function("weather", json!({"city": {"type": "string"}}))], "input": [user("How warm is Oslo?")]});
        let first = Caller::bare(rig.origin()).send(Transport::Sse, body.clone()).await.ok();
        let input = body["input"].as_array_mut().unwrap();
        input.extend(first.items().iter().filter_map(replay));
        input.push(output(first.calls()[0]["call_id"].as_str().unwrap(), "4 °C"));
        Caller::bare(rig.origin()).send(Transport::Sse, body).await.ok();
        assert_reasoning_returned(upstream, model);
    }
}
