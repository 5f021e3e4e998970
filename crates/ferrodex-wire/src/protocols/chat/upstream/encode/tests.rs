//! Checks how a Chat request is adapted to each quirk.

use serde_json::{Value, json};

use crate::UpstreamProtocol::Chat;
use crate::model::conversation::{Block, Conversation};
use crate::model::request::ToolChoice;
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::profile::Profile;
use crate::testing::upstream::{call, function, profile, reasoning_block, schema_format, text};

/// The fields that `conversation` gets besides those that every request has.
fn extras(conversation: &Conversation, profile: &Profile) -> Value {
    let mut body = conversation.body(Chat, profile);
    let usual = ["model", "messages", "tools", "stream", "stream_options"];
    body.as_object_mut().unwrap().retain(|key, _| !usual.contains(&key.as_str()));
    body
}

fn assistant(blocks: Vec<Block>, profile: &Profile) -> Value {
    Conversation::opening().model(blocks).body(Chat, profile)["messages"][1].take()
}

#[test]
fn each_switch_sends_the_effort_in_its_own_field() {
    for (quirks, effort, expected) in [
        ("", "high", json!({})),
        ("think=effort", "xhigh", json!({"reasoning_effort": "high"})),
        ("think=effort", "none", json!({"reasoning_effort": "none"})),
        ("think=type+effort", "low", json!({"thinking": {"type": "enabled"}, "reasoning_effort": "low"})),
        ("think=type+effort", "none", json!({"thinking": {"type": "disabled"}})),
        ("think=adaptive reasoning-split", "low", json!({"thinking": {"type": "adaptive"}, "reasoning_split": true})),
        ("think=enable+budget", "low", json!({"enable_thinking": true, "thinking_budget": 4096})),
        ("think=enable+budget", "none", json!({"enable_thinking": false})),
        ("think=object", "medium", json!({"reasoning": {"effort": "medium"}})),
        ("think=object", "none", json!({"reasoning": {"enabled": false}})),
        ("think=kwargs", "none", json!({"chat_template_kwargs": {"enable_thinking": false, "thinking": false}})),
    ] {
        assert_eq!(extras(&Conversation::opening().effort(effort), &profile("m", quirks)), expected, "{quirks}");
    }
}

#[test]
fn a_model_with_no_levels_is_only_switched() {
    let toggled = Profile { efforts: Some(Vec::new()), ..profile("m", "think=type+effort") };
    assert_eq!(extras(&Conversation::opening().effort("high"), &toggled), json!({"thinking": {"type": "enabled"}}));
    assert_eq!(extras(&Conversation::opening(), &toggled), json!({}));
}

#[test]
fn gpt_is_not_asked_to_reason_while_it_has_tools() {
    let efforts = Some(vec!["none".into(), "high".into()]);
    let gpt = Profile { efforts, ..profile("gpt-5.5", "max-completion-tokens think=effort") };
    let mut conversation = Conversation::opening().effort("high");
    conversation.options.max_output_tokens = Some(9);
    assert_eq!(extras(&conversation, &gpt), json!({"max_completion_tokens": 9, "reasoning_effort": "none"}));
    conversation.functions.clear();
    assert_eq!(extras(&conversation, &gpt)["reasoning_effort"], "high");
}

#[test]
fn a_named_choice_is_adapted_to_the_providers_limits() {
    let mut conversation = Conversation::opening();
    conversation.functions.push(function("last", json!({})));
    conversation.choice = ToolChoice::Named("last".into());
    for (quirks, choice, tools, losses) in [
        ("", json!({"type": "function", "function": {"name": "last"}}), &["shell", "last"][..], 0),
        ("string-tool-choice", json!("required"), &["last"], 0),
        ("no-forced-tool", Value::Null, &["shell", "last"], 1),
    ] {
        let body = conversation.body(Chat, &profile("m", quirks));
        let names: Vec<_> =
            body["tools"].as_array().unwrap().iter().map(|tool| tool["function"]["name"].clone()).collect();
        assert_eq!((&body["tool_choice"], json!(names)), (&choice, json!(tools)), "{quirks}");
        assert_eq!(Chat.encode(&conversation, &profile("m", quirks)).losses.len(), losses, "{quirks}");
    }
}

#[test]
fn refused_options_are_left_out_and_a_refused_schema_is_asked_for_in_the_prompt() {
    let mut conversation = Conversation::opening();
    conversation.options.format = schema_format(json!({"title": "Mark"}));
    conversation.options.temperature = Some(0.2);
    conversation.options.parallel_tool_calls = Some(true);
    let strict = profile("m", "no-json-schema no-sampling no-parallel");
    assert_eq!(extras(&conversation, &strict), json!({"response_format": {"type": "json_object"}}));
    assert!(
        conversation.body(Chat, &strict)["messages"][0]["content"].as_str().unwrap().ends_with(r#"{"title":"Mark"}"#)
    );
}

#[test]
fn reasoning_returns_in_the_field_that_it_came_in() {
    let plain = json!([{"type": "reasoning.text", "text": "hm"}]);
    for (form, quirks, field, expected) in [
        (ReasoningFormat::ReasoningContent, "replay=reasoning", "reasoning_content", json!("hm")),
        (ReasoningFormat::Reasoning, "", "reasoning", json!("hm")),
        (ReasoningFormat::ThinkTags, "", "content", json!("<think>\nhm</think>\n\na")),
        (ReasoningFormat::Thinking, "replay=reasoning_details", "reasoning_details", plain),
        (ReasoningFormat::Thinking, "", "content", json!("a")),
        (ReasoningFormat::Reasoning, "replay-required", "reasoning_content", json!("hm")),
    ] {
        let message = assistant(
            vec![reasoning_block("hm", ReasoningSignature::unsigned(form)), text("a"), call("c", None)],
            &profile("m", quirks),
        );
        assert_eq!(message[field], expected, "{form:?}");
        assert_eq!(message.as_object().unwrap().len(), if field == "content" { 3 } else { 4 }, "{message}");
    }
}

#[test]
fn the_latest_details_get_their_texts_back() {
    let signature = |stored: Value| ReasoningSignature::signed(ReasoningFormat::ReasoningDetails, stored.to_string());
    let early = reasoning_block("é\nb", signature(json!([{"summary": 3}, {"text": 1}])));
    let late = call("c", Some(signature(json!([{"summary": 3}, {"text": 1, "signature": "S"}, {"data": "D"}]))));
    let expected = json!([{"summary": "é\n"}, {"text": "b", "signature": "S"}, {"data": "D"}]);
    assert_eq!(assistant(vec![early, late], &profile("m", ""))["reasoning_details"], expected);
}

#[test]
fn gemini_over_chat_gets_its_signature_or_the_placeholder() {
    let signatures = |first: Option<ReasoningSignature>, model| {
        let message = assistant(vec![call("a", first), call("b", None)], &profile(model, ""));
        json!([0, 1].map(|index| &message["tool_calls"][index]["extra_content"]["google"]["thought_signature"]))
    };
    assert_eq!(
        signatures(Some(ReasoningSignature::signed(ReasoningFormat::ThoughtSignature, "S".into())), "m"),
        json!(["S", null])
    );
    assert_eq!(signatures(None, "gemini-3-pro"), json!(["skip_thought_signature_validator", null]));
    assert_eq!(signatures(None, "m"), json!([null, null]));
}
