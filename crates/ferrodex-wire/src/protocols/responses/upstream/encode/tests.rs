//! Checks how a translated Responses request is adapted to each server.

use serde_json::{Value, json};

use crate::UpstreamProtocol::Responses;
use crate::model::conversation::{Conversation, Positioned};
use crate::model::request::ItemPosition;
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::profile::{Dialect, Profile};
use crate::testing::upstream::{call, profile, reasoning_block};

#[test]
fn reasoning_returns_in_the_form_that_its_server_wants() {
    let first = |signature, quirks| {
        let mut body = Conversation::opening()
            .model([reasoning_block("hm", signature), call("c", None)])
            .body(Responses, &profile("m", quirks));
        Some(body["input"][1].take()).filter(|item| item["type"] == "reasoning")
    };
    let content =
        |text| json!({"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": text}]});
    let echo =
        json!({"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}], "encrypted_content": "hm"});
    assert_eq!(
        first(
            ReasoningSignature {
                id: Some("rs_1".into()),
                ..ReasoningSignature::unsigned(ReasoningFormat::ReasoningText)
            },
            ""
        ),
        Some(content("hm"))
    );
    assert_eq!(first(ReasoningSignature::unsigned(ReasoningFormat::Echo), ""), Some(echo));
    assert_eq!(first(ReasoningSignature::unsigned(ReasoningFormat::Summary), ""), None);
    assert_eq!(first(ReasoningSignature::unsigned(ReasoningFormat::Summary), "replay-required"), Some(content(" ")));
}

#[test]
fn each_dialect_gets_only_the_options_that_it_takes() {
    let mut conversation = Conversation::opening();
    conversation.options.max_output_tokens = Some(1);
    conversation.options.temperature = Some(0.5);
    conversation.options.cache_key = Some("k".into());
    for (dialect, expected) in [
        (Dialect::Portable, json!([16, 0.5, null, null])),
        (Dialect::Azure, json!([16, null, "k", null])),
        (Dialect::ChatGpt, json!([null, null, "k", "Help the user."])),
    ] {
        let body = conversation.body(Responses, &Profile { dialect, ..profile("m", "") });
        let sent =
            ["max_output_tokens", "temperature", "prompt_cache_key", "instructions"].map(|key| body[key].clone());
        assert_eq!(Value::from(sent), expected, "{dialect:?}");
    }
}

#[test]
fn a_compaction_keeps_its_place_among_the_entries() {
    let mut conversation = Conversation::opening().model([call("c", None)]);
    conversation.compactions =
        [1, 2].map(|entry| (entry, Positioned { value: "B".into(), position: ItemPosition::default() })).into();
    let body = conversation.body(Responses, &profile("m", ""));
    let kinds: Value = body["input"].as_array().unwrap().iter().map(|item| item["type"].clone()).collect();
    assert_eq!(kinds, json!(["message", "compaction", "function_call", "function_call_output", "compaction"]));
}
