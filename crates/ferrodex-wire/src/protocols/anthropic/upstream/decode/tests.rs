//! Checks which events a Messages stream decodes to.

use serde_json::{Value, json};

use crate::UpstreamProtocol::Anthropic;
use crate::testing::upstream::{decoded_transcript, profile};

fn block(index: u64, block: Value, deltas: &[(&str, &str, &str)]) -> Vec<Value> {
    let delta = |(kind, field, text): &(&str, &str, &str)| json!({"type": "content_block_delta", "index": index, "delta": {"type": kind, *field: text}});
    let start = json!({"type": "content_block_start", "index": index, "content_block": block});
    [start]
        .into_iter()
        .chain(deltas.iter().map(delta))
        .chain([json!({"type": "content_block_stop", "index": index})])
        .collect()
}

fn tool(index: u64, pieces: &[&str]) -> Vec<Value> {
    let deltas: Vec<_> = pieces.iter().map(|piece| ("input_json_delta", "partial_json", *piece)).collect();
    block(index, json!({"type": "tool_use", "id": "", "name": "run", "input": {}}), &deltas)
}

fn stop(reason: &str) -> Vec<Value> {
    vec![json!({"type": "message_delta", "delta": {"stop_reason": reason}})]
}

fn read(parts: &[Vec<Value>]) -> String {
    decoded_transcript(Anthropic, &profile("m", ""), &parts.concat())
}

#[test]
fn every_thinking_block_ends_with_its_signature_even_with_no_text() {
    let thinking = || json!({"type": "thinking", "thinking": "", "signature": ""});
    let decoded = read(&[
        block(0, thinking(), &[("thinking_delta", "thinking", "hm"), ("signature_delta", "signature", "S1")]),
        block(1, thinking(), &[("signature_delta", "signature", "S2")]),
        block(2, json!({"type": "redacted_thinking", "data": "D"}), &[]),
        block(3, json!({"type": "text", "text": ""}), &[("text_delta", "text", "a"), ("citations_delta", "text", "b")]),
        stop("end_turn"),
    ]);
    let expected = "reasoning hm | reasoning-end Thinking S1 | reasoning-end Thinking S2 | \
                    reasoning-end RedactedThinking D | text a | finish Done";
    assert_eq!(decoded, expected);
}

#[test]
fn the_stop_reason_decides_which_calls_go_on() {
    let complete = tool(0, &["{\"x\"", ":1}"]);
    let end = vec![json!({"type": "message_stop"})];
    let overloaded = vec![json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})];
    for (parts, expected) in [
        (vec![complete.clone(), tool(1, &[]), stop("tool_use")], r#"call run({"x":1}) | call run() | finish Done"#),
        (vec![complete.clone(), tool(1, &["{\"y"]), stop("max_tokens")], r#"call run({"x":1}) | finish Length"#),
        (vec![tool(0, &[]), stop("max_tokens")], "finish Length"),
        (vec![complete.clone(), stop("refusal")], "finish Filtered"),
        (vec![complete.clone(), end.clone()], r#"call run({"x":1}) | finish Done"#),
        (vec![tool(0, &["{\"y"]), end], ""),
        (vec![complete.clone()], ""),
        (vec![complete, overloaded], "failure Server"),
        (vec![stop("model_context_window_exceeded")], "failure Overflow"),
    ] {
        assert_eq!(read(&parts), expected);
    }
}

#[test]
fn input_is_the_sum_of_three_counts_and_later_counts_overwrite() {
    let usage = json!({"input_tokens": 30, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 10, "output_tokens": 1});
    let later = json!({"input_tokens": 0, "output_tokens": 7, "output_tokens_details": {"thinking_tokens": 3}});
    let decoded = read(&[vec![
        json!({"type": "message_start", "message": {"usage": usage}}),
        json!({"type": "ping"}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": later}),
    ]]);
    assert_eq!(decoded, "usage 100/60/10 7/3 | finish Done");
}

#[test]
fn a_body_that_is_not_a_stream_reads_like_one() {
    let content = json!([{"type": "thinking", "thinking": "hm", "signature": "S"}, {"type": "text", "text": "a"},
                         {"type": "tool_use", "name": "run", "input": {"x": 1}}]);
    let decoded = read(&[vec![json!({"type": "message", "content": content, "stop_reason": "tool_use"})]]);
    assert_eq!(decoded, r#"reasoning hm | reasoning-end Thinking S | text a | call run({"x":1}) | finish Done"#);
}
