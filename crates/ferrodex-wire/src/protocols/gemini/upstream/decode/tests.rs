//! Checks which events a Gemini stream decodes to.

use serde_json::{Value, json};

use crate::UpstreamProtocol::Gemini;
use crate::testing::upstream::{decoded_transcript, profile};

fn parts(parts: Value) -> Value {
    json!({"candidates": [{"content": {"role": "model", "parts": parts}}]})
}

fn finish(reason: &str) -> Value {
    json!({"candidates": [{"finishReason": reason}]})
}

fn read(chunks: &[Value]) -> String {
    decoded_transcript(Gemini, &profile("m", ""), chunks)
}

#[test]
fn each_signature_stays_with_its_part() {
    let chunks = [
        parts(json!([{"text": "hm", "thought": true, "thoughtSignature": "S1"}, {"text": "a"}])),
        parts(json!([{"text": "", "thoughtSignature": "S2"}])),
        parts(json!([{"functionCall": {"name": "run", "args": {"x": 1}}, "thoughtSignature": "S3"},
                     {"functionCall": {"name": "run", "id": "g1"}}, {"functionCall": {"name": "run", "args": {}}}])),
        finish("STOP"),
    ];
    let expected = "reasoning hm | reasoning-end ThoughtSignature S1 | text a | signed ThoughtSignature S2 | \
                    call run({\"x\":1}) ThoughtSignature S3 | call run() ThoughtSignature g1 | \
                    call run({}) | finish Done";
    assert_eq!(read(&chunks), expected);
    assert_eq!(read(&[json!(chunks)]), expected, "as one array");
}

#[test]
fn each_way_to_end_has_its_outcome() {
    for (last, expected) in [
        (finish("MAX_TOKENS"), " | finish Length"),
        (finish("SAFETY"), " | finish Filtered"),
        (finish("IMAGE_PROHIBITED_CONTENT"), " | finish Filtered"),
        (finish("MALFORMED_FUNCTION_CALL"), " | failure Server"),
        (finish("MISSING_THOUGHT_SIGNATURE"), " | failure Invalid"),
        (finish("FINISH_REASON_UNSPECIFIED"), ""),
        (json!({"promptFeedback": {"blockReason": "OTHER"}}), " | failure Policy"),
        (json!([{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED"}}]), " | failure RateLimited"),
    ] {
        assert_eq!(read(&[parts(json!([{"text": "a"}])), last]), format!("text a{expected}"));
    }
}

#[test]
fn reasoning_tokens_count_as_output_even_after_the_finish() {
    let counts = json!({"promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 4, "thoughtsTokenCount": 3});
    let decoded = read(&[finish("STOP"), json!({"usageMetadata": counts}), json!({"usageMetadata": {}})]);
    assert_eq!(decoded, "usage 100/60/0 7/3 | finish Done");
}
