//! Checks how a Messages request is adapted to each model.

use serde_json::{Value, json};

use crate::UpstreamProtocol::Anthropic;
use crate::model::conversation::Conversation;
use crate::model::request::{MediaKind, ToolChoice};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::profile::{CacheRetention, Profile};
use crate::testing::upstream::{
    call, function, image, media, profile, reasoning_block, schema_format, text, user_text,
};

fn body(conversation: &Conversation, model: &str) -> Value {
    conversation.body(Anthropic, &profile(model, ""))
}

fn thinking(body: &Value) -> String {
    let setting = [&body["thinking"]["type"], &body["thinking"]["budget_tokens"], &body["output_config"]["effort"]];
    setting
        .iter()
        .filter(|setting| !setting.is_null())
        .map(|setting| setting.to_string().replace('"', ""))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn effort_takes_each_models_form_of_thinking() {
    for (model, effort, expected) in [
        ("claude-3-5-haiku-20241022", "high", ""),
        ("claude-3-7-sonnet-latest", "max", "enabled 24000"),
        ("claude-sonnet-4-20250514", "minimal", "enabled 1024"),
        ("claude-sonnet-4-5", "high", "enabled 16384"),
        ("claude-sonnet-4-5", "none", "disabled"),
        ("anthropic/claude-opus-4.6", "minimal", "adaptive low"),
        ("claude-sonnet-4-6", "xhigh", "adaptive high"),
        ("claude-opus-4-7", "xhigh", "adaptive xhigh"),
        ("claude-opus-5", "ultra", "adaptive max"),
        ("claude-opus-5", "none", "disabled"),
        ("claude-opus-5-5", "none", "adaptive low"),
        ("claude-fable-5", "none", "adaptive low"),
        ("claude-sonnet-5-5", "none", "between_tools"),
        ("glm-5.3", "low", "enabled 4096"),
    ] {
        assert_eq!(thinking(&body(&Conversation::opening().effort(effort), model)), expected, "{model} {effort}");
    }
}

#[test]
fn what_is_known_of_a_model_wins_over_its_name() {
    let asked = |profile: Profile| thinking(&Conversation::opening().effort("high").body(Anthropic, &profile));
    let sonnet = || profile("claude-sonnet-4-5", "");
    assert_eq!(asked(Profile { thinking_types: Some(vec!["adaptive".into()]), ..sonnet() }), "adaptive high");
    assert_eq!(asked(Profile { efforts: Some(Vec::new()), ..sonnet() }), "enabled 16384");
    assert_eq!(asked(Profile { no_reasoning: true, ..sonnet() }), "");
    assert_eq!(asked(Profile { output_cap: Some(2000), ..sonnet() }), "enabled 1500");
    assert_eq!(asked(Profile { output_cap: Some(1024), ..sonnet() }), "disabled");
}

#[test]
fn a_loop_with_no_thinking_block_goes_on_without_a_budget_until_the_user_speaks() {
    let asked = |conversation: &Conversation| thinking(&body(conversation, "claude-sonnet-4-5"));
    let foreign = Conversation::opening().effort("low").model([call("a", None)]);
    assert_eq!(asked(&foreign), "disabled");
    assert_eq!(asked(&foreign.user([user_text("More.")])), "enabled 4096");
    let signed = reasoning_block("hm", ReasoningSignature::signed(ReasoningFormat::Thinking, "S".into()));
    let own = Conversation::opening().effort("low").model([signed, call("a", None)]).model([call("b", None)]);
    assert_eq!(asked(&own), "enabled 4096");
}

#[test]
fn a_forced_tool_stops_thinking_or_yields_to_it() {
    let conversation = Conversation { choice: ToolChoice::Required, ..Conversation::opening().effort("high") };
    let sent = |model| (thinking(&body(&conversation, model)), body(&conversation, model)["tool_choice"].take());
    assert_eq!(sent("claude-opus-4-7"), ("disabled".into(), json!({"type": "any"})));
    assert_eq!(sent("claude-opus-5-5"), ("adaptive high".into(), Value::Null));
}

#[test]
fn thinking_is_never_last_unsigned_or_after_a_call() {
    let signed = || reasoning_block("", ReasoningSignature::signed(ReasoningFormat::Thinking, "S".into()));
    let kinds = |blocks: Vec<_>, model| {
        let body = body(&Conversation::opening().model(blocks), model);
        body["messages"][1]["content"].as_array().unwrap().iter().map(|block| block["type"].clone()).collect::<Value>()
    };
    assert_eq!(kinds(vec![text("a"), signed()], "claude-opus-5"), json!(["text"]));
    assert_eq!(
        kinds(vec![call("a", None), signed(), text("a")], "claude-opus-5"),
        json!(["thinking", "text", "tool_use"])
    );
    let unsigned = || vec![reasoning_block("hm", ReasoningSignature::unsigned(ReasoningFormat::Thinking)), text("a")];
    assert_eq!(kinds(unsigned(), "claude-opus-5"), json!(["text"]));
    assert_eq!(kinds(unsigned(), "deepseek-chat"), json!(["thinking", "text"]));
}

#[test]
fn each_request_has_a_breakpoint_where_the_one_before_ended() {
    let marked = |conversation: &Conversation, cache_retention| {
        let body = conversation.body(Anthropic, &Profile { cache_retention, ..profile("claude-opus-5", "") });
        let messages = body["messages"].as_array().unwrap().iter().enumerate();
        let markers = messages
            .map(|(index, message)| (index, &message["content"].as_array().unwrap().last().unwrap()["cache_control"]));
        markers
            .filter(|(_, marker)| marker.is_object())
            .map(|(index, marker)| json!([index, marker["ttl"]]))
            .collect::<Value>()
    };
    let first = Conversation::opening().model([call("a", None)]);
    let second =
        first.clone().model((0..30).map(|number| call(&format!("b{number}"), None))).user([user_text("More.")]);
    assert_eq!(marked(&first, CacheRetention::Short), json!([[0, null], [2, null]]));
    assert_eq!(marked(&second, CacheRetention::Long), json!([[2, "1h"], [5, "1h"]]));
    assert_eq!(marked(&second, CacheRetention::None), json!([]));
}

#[test]
fn an_image_of_a_type_that_would_be_refused_becomes_a_note() {
    let kinds = |parts: Vec<_>| {
        let body = body(&Conversation::opening().user(parts), "m");
        body["messages"][1]["content"]
            .as_array()
            .unwrap()
            .iter()
            .map(|block| block["type"] == "image")
            .collect::<Vec<_>>()
    };
    assert_eq!(kinds(vec![media(MediaKind::Image, "data:image/bmp;base64,Qk"), image()]), [false, true]);
}

#[test]
fn a_property_with_a_refused_name_moves_into_the_description() {
    let schema =
        json!({"type": "object", "properties": {"$top": {"type": "integer"}, "q": {}}, "additionalProperties": false});
    let conversation = Conversation { functions: vec![function("find", schema)], ..Conversation::opening() };
    let description = r#"It also takes these properties: {"$top":{"type":"integer"}}"#;
    let expected = json!({"type": "object", "properties": {"q": {}}, "description": description});
    assert_eq!(body(&conversation, "m")["tools"][0]["input_schema"], expected);
}

#[test]
fn a_schema_that_cannot_be_enforced_is_asked_for_in_the_prompt() {
    let closed = |property| json!({"type": "object", "properties": {"n": property}, "additionalProperties": false});
    for (model, schema, is_enforced) in [
        ("claude-opus-5", closed(json!({"type": "integer"})), true),
        ("claude-opus-5", closed(json!({"type": "integer", "minimum": 1})), false),
        ("claude-opus-5", closed(json!({"type": "object"})), false),
        ("glm-5.3", closed(json!({"type": "integer"})), false),
    ] {
        let mut conversation = Conversation::opening();
        conversation.options.format = schema_format(schema);
        let body = body(&conversation, model);
        assert_eq!((body["output_config"]["format"].is_object(), body["system"].is_null()), (is_enforced, is_enforced));
    }
}
