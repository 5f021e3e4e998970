//! `/v1/chat/completions`.

use ferrodex_testkit::items::PIXEL;
use ferrodex_testkit::{Answer, Caller, Frame, Part, Reply, Rig, Route};
use serde_json::{Value, json};

use crate::rig;

async fn ask(rig: &Rig, model: &str, more: Value) -> Reply {
    let mut body = json!({"model": model, "messages": [{"role": "user", "content": "Hello."}]});
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    Caller::bare(rig.origin()).post("/v1/chat/completions", body.to_string()).await
}

#[tokio::test]
async fn an_image_a_schema_and_a_system_prompt_reach_every_route() {
    let rig = rig().await;
    let schema = json!({"type": "object", "properties": {"colour": {"type": "string", "description": "HUE"}},
        "required": ["colour"], "additionalProperties": false});
    let more = json!({"response_format": {"type": "json_schema", "json_schema": {"name": "seen", "schema": schema}},
        "messages": [{"role": "developer", "content": "RULE"}, {"role": "user", "content": [
            {"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": PIXEL}}]}]});
    for route in Route::ROUTED {
        let reply = ask(&rig, route.model(), more.clone()).await.json();
        assert_eq!(reply["choices"][0]["message"], json!({"role": "assistant", "content": "ok", "refusal": null}));
        let sent = rig.upstream(route).last();
        assert!(["RULE", "HUE", PIXEL.split_once(',').unwrap().1].iter().all(|it| sent.holds(it)), "{route:?}");
    }
}

#[tokio::test]
async fn members_that_only_chat_has_go_only_to_a_chat_server() {
    let rig = rig().await;
    for route in [Route::Chat, Route::Claude] {
        assert_eq!(ask(&rig, route.model(), json!({"seed": 7, "stop": "END"})).await.status, 200);
    }
    assert_eq!((&rig.chat.last().body["seed"], &rig.chat.last().body["stop"]), (&json!(7), &json!(["END"])));
    assert_eq!(rig.claude.last().body["stop_sequences"], json!(["END"]));
    rig.claude.assert_refused_nothing();
}

#[tokio::test]
async fn a_stream_ends_with_its_reason_and_has_usage_only_if_asked() {
    let rig = rig().await;
    rig.gemini.script([Part::text("cut"), Part::Capped]);
    let reply = ask(&rig, Route::Gemini.model(), json!({"stream": true})).await;
    assert_eq!(reply.events[0]["choices"][0]["delta"]["role"], "assistant");
    assert_eq!(reply.events.last().unwrap()["choices"][0]["finish_reason"], "length");
    assert!(reply.body.ends_with("data: [DONE]\n\n") && !reply.body.contains("usage"), "{}", reply.body);
}

#[tokio::test]
async fn a_failure_has_a_status_before_output_and_is_an_event_after_it() {
    let rig = rig().await;
    rig.claude.script(Answer::error(400, "prompt is too long: 9 tokens > 8 maximum"));
    let early = ask(&rig, Route::Claude.model(), json!({"stream": true})).await;
    assert_eq!((early.status, &early.json()["error"]["code"]), (400, &json!("context_length_exceeded")));
    rig.claude.script([Part::text("half"), Part::Frame(Frame::End)]);
    let late = ask(&rig, Route::Claude.model(), json!({"stream": true})).await;
    assert_eq!(late.events.last().unwrap()["error"]["type"], "server_error");
    assert!(!late.body.contains("[DONE]"));
}

#[tokio::test]
async fn what_cannot_be_served_is_refused_by_its_field() {
    let rig = rig().await;
    for (field, more) in [
        ("n", json!({"n": 2})),
        ("logprobs", json!({"logprobs": true})),
        ("messages", json!({"messages": []})),
        ("messages[0].role", json!({"messages": [{"role": "robot", "content": "Beep."}]})),
        ("tools[0].function.name", json!({"tools": [{"type": "function", "function": {}}]})),
    ] {
        let reply = ask(&rig, "chat/m", more).await;
        assert_eq!((reply.status, &reply.json()["error"]["param"]), (400, &json!(field)));
    }
    assert!(rig.chat.sends().is_empty());
}
