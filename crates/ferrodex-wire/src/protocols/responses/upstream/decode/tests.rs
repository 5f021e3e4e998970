//! Checks which events a Responses stream decodes to.

use serde_json::{Value, json};

use crate::UpstreamProtocol::Responses;
use crate::testing::upstream::{decoded_transcript, profile};

fn delta(kind: &str, text: &str) -> Value {
    json!({"type": format!("response.{kind}.delta"), "delta": text})
}

fn item(stage: &str, item: &Value) -> Value {
    json!({"type": format!("response.output_item.{stage}"), "item": item})
}

fn end(status: &str, output: &[&Value]) -> Value {
    json!({"type": format!("response.{status}"), "response": {"status": status, "output": output}})
}

fn call(id: &str, arguments: &str) -> Value {
    json!({"type": "function_call", "call_id": id, "name": "run", "arguments": arguments})
}

fn read(events: &[Value]) -> String {
    decoded_transcript(Responses, &profile("m", ""), events)
}

#[test]
fn output_is_read_once_from_wherever_it_first_appears() {
    let reasoning = json!({"type": "reasoning", "id": "rs_1", "summary": [{"text": "hm"}], "encrypted_content": "B"});
    let message = json!({"type": "message", "content": [{"text": "a"}]});
    let new_call = call("c", "{}");
    let all = [&reasoning, &message, &new_call];
    let done = all.map(|finished| item("done", finished));
    let thinking = delta("reasoning_summary_text", "hm");
    let text = delta("output_text", "a");
    let opened = item("added", &call("c", ""));
    let arguments = delta("function_call_arguments", "{}");
    let [reasoning_done, message_done, call_done] = done.clone();
    for (case, events) in [
        (
            "streamed",
            vec![
                thinking.clone(),
                reasoning_done.clone(),
                text.clone(),
                message_done,
                opened.clone(),
                arguments.clone(),
                call_done,
                end("completed", &all),
            ],
        ),
        ("only finished items", [&done[..], &[end("completed", &[])]].concat()),
        (
            "only deltas",
            vec![thinking, reasoning_done.clone(), text.clone(), opened.clone(), arguments, end("completed", &[])],
        ),
        ("arguments only at the end", vec![reasoning_done, text, opened, end("completed", &all)]),
        ("only the final response", vec![end("completed", &all)]),
        ("no stream", vec![json!({"object": "response", "status": "completed", "error": null, "output": all})]),
    ] {
        assert_eq!(
            read(&events),
            "reasoning hm | reasoning-end Summary B rs_1 | text a | call run({}) | finish Done",
            "{case}"
        );
    }
}

#[test]
fn a_reasoning_signature_records_where_the_text_was() {
    for (reasoning, form) in [
        (json!({"type": "reasoning", "id": "r", "content": [{"text": "hm"}]}), "ReasoningText"),
        (json!({"type": "reasoning", "id": "r", "summary": [{"text": "hm"}], "encrypted_content": "hm"}), "Echo"),
        (json!({"type": "reasoning", "id": "r", "summary": [{"text": "hm"}]}), "Summary"),
    ] {
        assert_eq!(read(&[item("done", &reasoning)]), format!("reasoning hm | reasoning-end {form}"));
    }
}

#[test]
fn parts_of_a_summary_and_messages_do_not_run_together() {
    let part = |index| json!({"type": "response.reasoning_summary_text.delta", "summary_index": index, "delta": "p"});
    let done = item("done", &json!({"type": "message"}));
    let decoded = read(&[part(0), part(0), part(1), delta("output_text", "a"), done, delta("output_text", "b")]);
    assert_eq!(decoded, "reasoning pp\n\np | text a\n\nb");
}

#[test]
fn each_way_to_end_has_its_outcome() {
    let done = |response| json!({"type": "response.done", "response": response});
    let usage = json!({"input_tokens": 100, "output_tokens": 7});
    for (last, expected) in [
        (end("incomplete", &[]), "call run({}) | finish Length"),
        (done(json!({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}})), "finish Filtered"),
        (done(json!({"status": "cancelled", "usage": usage})), "usage 100/0/0 7/0 | failure Server"),
        (
            json!({"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}}),
            "failure Overflow",
        ),
        ("[DONE]".into(), "failure Cut"),
    ] {
        assert_eq!(read(&[item("done", &call("a", "{}")), item("done", &call("b", "{\"x")), last]), expected);
    }
}
