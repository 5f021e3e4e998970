//! Checks how a Gemini request is adapted to each model.

use serde_json::{Value, json};

use crate::UpstreamProtocol::Gemini;
use crate::model::conversation::Conversation;
use crate::testing::upstream::{call, function, image, profile, user_text};

#[test]
fn effort_takes_each_models_form_of_thinking() {
    let level = |level| json!({"includeThoughts": true, "thinkingLevel": level});
    for (model, effort, expected) in [
        ("gemini-3-pro", "medium", level("HIGH")),
        ("gemini-3.1-pro-preview", "none", level("LOW")),
        ("gemini-3-flash", "none", level("MINIMAL")),
        ("gemini-3.7-flash", "minimal", level("LOW")),
        ("gemini-flash-latest", "max", level("HIGH")),
        ("gemini-2.5-pro", "none", json!({"includeThoughts": true, "thinkingBudget": 128})),
        ("gemini-2.5-flash", "none", json!({"includeThoughts": false, "thinkingBudget": 0})),
        ("gemini-2.5-flash", "max", json!({"includeThoughts": true, "thinkingBudget": 24576})),
        ("gemini-2.0-flash", "high", Value::Null),
        ("gemma-3-27b-it", "high", Value::Null),
    ] {
        let body = Conversation::opening().effort(effort).body(Gemini, &profile(model, ""));
        assert_eq!(body["generationConfig"]["thinkingConfig"], expected, "{model} {effort}");
    }
}

#[test]
fn a_models_name_cannot_change_the_route() {
    let path = Gemini.encode(&Conversation::opening(), &profile("models/../files?x#", "")).path;
    assert_eq!(path, "/v1beta/models/..%2Ffiles%3Fx%23:streamGenerateContent?alt=sse");
}

#[test]
fn only_unreserved_characters_and_the_at_sign_stay_unescaped_in_the_route() {
    let path = Gemini.encode(&Conversation::opening(), &profile("aZ9-._~@ %:+é", "")).path;
    assert_eq!(path, "/v1beta/models/aZ9-._~@%20%25%3A%2B%C3%A9:streamGenerateContent?alt=sse");
}

#[test]
fn a_tuple_becomes_a_choice_and_a_property_named_items_stays() {
    let schema = |items| json!({"type": "object", "properties": {"items": {"type": "array", "items": items}}});
    let tuple = json!([{"type": "string"}, {"type": "integer"}]);
    let conversation =
        Conversation { functions: vec![function("plot", schema(tuple.clone()))], ..Conversation::opening() };
    let body = conversation.body(Gemini, &profile("gemini-3-pro", ""));
    assert_eq!(body["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"], schema(json!({"anyOf": tuple})));
}

#[test]
fn an_older_model_gets_a_results_image_after_the_results() {
    let conversation = Conversation::opening().answered([call("a", None)], &[user_text("see"), image()], false);
    let contents = conversation.body(Gemini, &profile("gemini-2.5-flash", ""))["contents"].take();
    assert_eq!(contents[2]["parts"], json!([{"functionResponse": {"name": "shell", "response": {"output": "see"}}}]));
    assert_eq!(contents[3]["parts"][1], json!({"inlineData": {"mimeType": "image/png", "data": "iVBO"}}));
}
