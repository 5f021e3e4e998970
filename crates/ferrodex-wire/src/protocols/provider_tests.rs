//! Replies in the shapes that real providers send, where those differ from their protocol's documents.

use serde_json::{Value, json};

use crate::UpstreamProtocol::{self, Anthropic, Chat, Responses};
use crate::model::event::Event;
use crate::testing::upstream::{decoded_transcript, profile};

fn read(protocol: UpstreamProtocol, payloads: &[Value]) -> String {
    decoded_transcript(protocol, &profile("m", ""), payloads)
}

fn whole(message: Value, finish: &str) -> Value {
    json!({"choices": [{"message": message, "finish_reason": finish}]})
}

#[test]
fn a_signature_of_a_whole_chat_message_goes_with_its_first_call() {
    let calls = json!([{"function": {"name": "f", "arguments": "{}"}}]);
    for (message, form) in [
        (json!({"tool_calls": calls, "extra_content": {"google": {"thought_signature": "s"}}}), "ThoughtSignature"),
        (json!({"tool_calls": calls, "reasoning_opaque": "s"}), "ReasoningOpaque"),
    ] {
        assert_eq!(read(Chat, &[whole(message, "tool_calls")]), format!("call f({{}}) {form} s | finish Done"));
    }
}

#[test]
fn reasoning_that_only_the_total_counts_is_output() {
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 42});
    assert_eq!(read(Chat, &[json!({"usage": usage})]), "usage 10/0/0 32/30");
    let usage = json!({"input_tokens": 10, "output_tokens": 2, "total_tokens": 42});
    assert_eq!(read(Responses, &[json!({"output": [], "usage": usage})]), "usage 10/0/0 32/0 | finish Done");
}

#[test]
fn an_error_after_the_answer_still_gives_its_usage() {
    let late = json!({"error": {"message": "Too long."}, "usage": {"prompt_tokens": 3, "completion_tokens": 1}});
    assert_eq!(
        read(Chat, &[whole(json!({"content": "a"}), "length"), late]),
        "text a | usage 3/0/0 1/0 | finish Length"
    );
}

#[test]
fn the_upstreams_own_reason_shows_a_call_that_was_cut_off() {
    let mut chunk = whole(json!({"tool_calls": [{"function": {"name": "f", "arguments": "{\"a"}}]}), "tool_calls");
    chunk["choices"][0]["native_finish_reason"] = "max_output_tokens".into();
    assert_eq!(read(Chat, &[chunk]), "finish Length");
}

#[test]
fn an_empty_audio_object_is_no_sound() {
    assert_eq!(read(Chat, &[whole(json!({"content": "a", "audio": {"data": ""}}), "stop")]), "text a | finish Done");
}

#[test]
fn a_message_that_is_complete_at_its_start_is_read() {
    let message = json!({"content": [{"type": "tool_use", "name": "f", "input": {"a": 1}}], "stop_reason": "tool_use"});
    let stream = [json!({"type": "message_start", "message": message}), json!({"type": "message_stop"})];
    assert_eq!(read(Anthropic, &stream), r#"call f({"a":1}) | finish Done"#);
}

#[test]
fn anthropics_other_charges_are_counted() {
    let iterations = json!([{"type": "message", "input_tokens": 5}, {"type": "advisor_message", "input_tokens": 70, "output_tokens": 8}]);
    let usage =
        json!({"input_tokens": 5, "cache_creation": {"ephemeral_1h_input_tokens": 3}, "iterations": iterations});
    let delta = json!({"type": "message_delta", "delta": {"stop_reason": "stop_sequence"}, "usage": usage});
    let (mut decoder, mut events) = (Anthropic.decoder(&profile("m", "")), Vec::new());
    decoder.decode(delta.to_string().into(), &mut events);
    let [Event::Usage(usage)] = &events[..] else { panic!("{events:?}") };
    assert_eq!((usage.input, usage.cache_write_1h, usage.side_input, usage.side_output), (5, 3, 70, 8));
    assert!(decoder.met_stop_sequence());
}

#[test]
fn an_event_that_only_its_name_calls_an_error_keeps_its_words() {
    let mut stream = "event: error\ndata: {\"code\":\"Busy\",\"message\":\"Not now.\"}\n\n".into();
    let mut events = Vec::new();
    Anthropic
        .decoder(&profile("m", ""))
        .decode(Anthropic.framer(crate::profile::Host::Direct, 1000).next(&mut stream).unwrap().unwrap(), &mut events);
    assert!(matches!(&events[..], [Event::Failure(failure)] if failure.message == "Not now."), "{events:?}");
}
