//! Each vendor's own rules, met by its preset or by what the model's name says.

use ferrodex_testkit::items::{assistant, call, image_part, output, said, text_part, user};
use ferrodex_testkit::{Part, Profile, Reply, Rig, Transport, Vendor};
use serde_json::{Value, json};

use crate::idle_rig;

/// A thread that another model began, with an image among its results.
fn begun_elsewhere() -> Vec<Value> {
    let shot = json!([text_part("shot"), image_part("data:image/png;base64,iVBORw0KGgo=")]);
    vec![user("Look."), assistant("Looking."), said("developer", "New rules."), call("run:0"), output("run:0", shot)]
}

/// A turn with every option that some vendor refuses, and a schema likewise.
async fn demanding_turn(rig: &Rig, model: &str, history: &[Value], choice: Value) -> Reply {
    let mut body = rig.caller().request(model, history);
    let branch = json!({"properties": {"$top": {"$ref": "#/$defs/pair", "type": "array"}}});
    let schema = json!({"oneOf": [branch], "$defs": {"pair": {"type": "array", "items": [{"type": "string"}]}}});
    body["tools"].as_array_mut().unwrap().push(json!({"type": "function", "name": "9_awkward", "parameters": schema}));
    let format = json!({"type": "json_schema", "name": "answer", "schema": {"type": "object"}});
    let options = json!({"reasoning": {"effort": "xhigh"}, "temperature": 0.2, "parallel_tool_calls": true,
                         "max_output_tokens": 9000, "tool_choice": choice, "text": {"format": format}});
    body.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
    rig.caller().send(Transport::Sse, body).await.ok()
}

#[tokio::test]
async fn every_strict_vendor_takes_a_demanding_thread_and_gets_its_reasoning_back() {
    let chat = Profile::PRESETS.map(|(preset, profile)| (preset, Vendor::Chat(profile), "m"));
    let others = [
        ("anthropic-apikey", Vendor::Anthropic, "claude-sonnet-4-5"),
        ("either", Vendor::Anthropic, "claude-opus-4-6"),
        ("adaptive", Vendor::Anthropic, "claude-sonnet-5"),
        ("bound", Vendor::Anthropic, "claude-opus-5-5"),
        ("google", Vendor::Gemini, "gemini-3.1-pro"),
        ("portable", Vendor::Gateway, "m"),
    ];
    let (mut rig, mut upstreams) = (idle_rig().await, Vec::new());
    for (name, vendor, model) in chat.into_iter().chain(others) {
        upstreams.push((format!("{name}/{model}"), vendor, rig.add_provider(name, vendor, model).await));
    }
    rig.start().await;
    for (model, vendor, upstream) in upstreams {
        upstream.script([Part::think("look first"), Part::call("exec_command", json!({"cmd": "ls"}))]);
        let forced = json!({"type": "function", "name": "exec_command"});
        let reply = demanding_turn(&rig, &model, &begun_elsewhere(), forced).await;
        let usage = &reply.response()["usage"];
        let counts =
            json!([usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"], usage["output_tokens"]]);
        assert_eq!((reply.reasoning().as_str(), counts), ("look first", json!([100, 60, 7])), "{model}");

        demanding_turn(&rig, &model, &reply.after(&begun_elsewhere()), "auto".into()).await;
        assert_eq!(upstream.refusals(), [""; 0], "{model}");
        assert!(upstream.issued().iter().all(|signature| upstream.last().holds(signature)), "{model}");
        // Gemini's summary is only for the user: its signature stands for the reasoning.
        assert_eq!(upstream.last().holds("look first"), vendor != Vendor::Gemini, "{model}");
    }
}

#[tokio::test]
async fn a_model_that_cannot_reason_is_asked_again_with_no_effort() {
    for (preset, profile) in [("ollama", Profile::Ollama), ("xai", Profile::Xai)] {
        let mut rig = idle_rig().await;
        let upstream = rig.add_provider(preset, Vendor::Chat(profile), "non-reasoning").await;
        rig.start().await;
        demanding_turn(&rig, &format!("{preset}/non-reasoning"), &[user("Hello.")], "auto".into()).await;
        let efforts: Value = upstream.sends().iter().map(|send| send.body["reasoning_effort"].clone()).collect();
        assert_eq!(efforts, json!(["high", null]), "{preset}");
    }
}
