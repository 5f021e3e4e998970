//! Checks which events a Chat stream decodes to, including the irregular streams of real servers.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::UpstreamProtocol::Chat;
use crate::model::event::Event;
use crate::testing::seeded;
use crate::testing::upstream::{decode, decoded_transcript, profile, stream, transcript};

fn delta(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]})
}

fn content(text: &str) -> Value {
    delta(json!({"content": text}))
}

fn finish(reason: &str) -> Value {
    json!({"choices": [{"delta": {}, "finish_reason": reason}]})
}

/// A delta with one fragment of a call. Passing `()` writes null, which means the same as leaving the field out.
fn piece(index: impl Into<Value>, id: impl Into<Value>, name: impl Into<Value>, arguments: impl Into<Value>) -> Value {
    let function = json!({"name": name.into(), "arguments": arguments.into()});
    delta(json!({"tool_calls": [{"index": index.into(), "id": id.into(), "function": function}]}))
}

fn read(quirks: &str, payloads: &[Value]) -> String {
    decoded_transcript(Chat, &profile("m", quirks), payloads)
}

fn finished(quirks: &str, payloads: &[Value]) -> String {
    let decoded = read(quirks, &[payloads, &[finish("stop"), "[DONE]".into()]].concat());
    decoded.strip_suffix(" | finish Done").unwrap_or_else(|| panic!("unfinished: {decoded}")).to_owned()
}

const X: &str = r#"{"x":1}"#;
const Y: &str = r#"{"y":2}"#;

#[test]
fn one_call_is_assembled_however_it_was_fragmented() {
    let (head, tail) = X.split_at(4);
    for (case, pieces) in [
        ("in one piece", vec![piece(0, "a", "run", X)]),
        ("no index", vec![piece((), "a", "run", head), piece((), (), (), tail)]),
        ("no id", vec![piece(0, (), "run", head), piece(0, "", "", tail)]),
        ("name repeated", vec![piece(0, "a", "run", head), piece(0, "a", "run", tail), piece(0, "a", "run", "")]),
        ("name in pieces", vec![piece(0, "a", "r", ""), piece(0, (), "un", ()), piece(0, (), (), X)]),
        ("name growing", vec![piece(0, "a", "r", ""), piece(0, (), "run", X)]),
        ("name late", vec![piece(0, "a", (), head), piece(0, (), "run", tail)]),
        ("a new id each time", vec![piece(0, "a", "run", head), piece(0, "b", (), tail)]),
        ("a new index each time", vec![piece(0, "a", "run", head), piece(1, (), (), tail)]),
        ("an object", vec![piece(0, "a", "run", json!({"x": 1}))]),
        ("a placeholder first", vec![piece(0, "a", "run", "{}"), piece(0, (), (), head), piece(0, (), (), tail)]),
        ("repeated in full", vec![piece(0, "a", "run", head), piece(0, (), (), tail), piece(0, "a", "run", X)]),
        ("an empty object last", vec![piece(0, "a", "run", X), piece(0, (), (), "{}")]),
        (
            "padding",
            vec![piece(1, (), (), ""), delta(json!({"tool_calls": null})), "null".into(), piece(0, "a", "run", X)],
        ),
    ] {
        assert_eq!(finished("", &pieces), format!("call run({X})"), "{case}");
    }
}

#[test]
fn parallel_calls_stay_apart_whichever_ids_and_indexes_they_lack() {
    let x = X.split_at(4);
    let y = Y.split_at(4);
    let bare = |arguments| json!({"function": {"name": "run", "arguments": arguments}});
    let interleaved = |a: Value, b: Value| {
        vec![
            piece(a.clone(), "a", "run", x.0),
            piece(b.clone(), "b", "run", y.0),
            piece(a, "a", (), x.1),
            piece(b, "b", (), y.1),
        ]
    };
    for (case, pieces) in [
        ("interleaved", interleaved(0.into(), 1.into())),
        ("interleaved on one index", interleaved(0.into(), 0.into())),
        ("interleaved with no index", interleaved(Value::Null, Value::Null)),
        ("one index", vec![piece(0, "a", "run", X), piece(0, "b", "run", ""), piece(0, (), (), Y)]),
        ("one id", vec![piece(0, "a", "run", X), piece(1, "a", "run", Y)]),
        ("one id and one index", vec![piece(0, "a", "run", X), piece(0, "a", "run", Y)]),
        ("the id null", vec![piece((), "null", "run", X), piece((), "null", "run", Y)]),
        ("no id or index", vec![piece((), (), "run", X), piece((), (), "run", ""), piece((), (), (), Y)]),
        ("one delta", vec![delta(json!({"tool_calls": [bare(X), bare(Y)]}))]),
    ] {
        assert_eq!(finished("", &pieces), format!("call run({X}) | call run({Y})"), "{case}");
    }
}

#[test]
fn brackets_inside_a_string_do_not_split_a_call() {
    let pieces = [piece(0, "a", "run", r#"{"x":"\"}"#), piece(0, (), (), r#"{b}"}"#)];
    assert_eq!(finished("", &pieces), r#"call run({"x":"\"}{b}"})"#);
}

#[test]
fn only_an_answer_known_to_be_complete_is_finished() {
    let complete = piece(0, "a", "run", X);
    let half = piece(1, "b", "run", "{\"y");
    let done = Value::from("[DONE]");
    for (quirks, payloads, expected) in [
        ("", vec![content("a"), finish("stop")], "text a | finish Done"),
        ("", vec![content("a"), done.clone(), content("b")], "text a | finish Done"),
        ("", vec![content("a")], "text a"),
        ("eof-ok", vec![content("a")], "text a | finish Done"),
        ("eof-ok", vec![], ""),
        ("", vec![done.clone()], "failure Cut"),
        ("", vec![complete.clone()], r#"call run({"x":1}) | finish Done"#),
        ("eof-ok", vec![complete.clone(), half.clone()], ""),
        ("", vec![piece(0, "a", "run", "")], ""),
        ("", vec![half.clone(), done], "failure Cut"),
        ("", vec![complete.clone(), half, finish("length"), finish("stop")], r#"call run({"x":1}) | finish Length"#),
        ("", vec![complete, finish("content_filter")], "finish Filtered"),
        ("", vec![piece(0, "a", "run", ""), finish("tool_calls")], "call run() | finish Done"),
        ("", vec![piece(0, "a", (), X), finish("tool_calls")], "failure Server"),
        ("", vec![content("a"), finish("")], "text a"),
        ("", vec![finish("sensitive")], "finish Filtered"),
        ("", vec![finish("error")], "failure Server"),
        ("", vec![finish("aborted")], "failure Server"),
        ("", vec![finish("insufficient_system_resource")], "failure Server"),
        ("", vec![finish("model_context_window_exceeded")], "failure Overflow"),
    ] {
        assert_eq!(read(quirks, &payloads), expected, "{payloads:?}");
    }
}

#[test]
fn a_broken_connection_costs_the_answer_only_before_its_finish_reason() {
    let broken = |payloads| transcript(&decode(Chat, &profile("m", "eof-ok"), [&stream(payloads)[..]], false));
    let payloads = [piece(0, "a", "run", X), finish("tool_calls")];
    assert_eq!(broken(&payloads[..1]), "");
    assert_eq!(broken(&payloads), format!("call run({X}) | finish Done"));
}

#[test]
fn an_error_inside_the_stream_fails_it_unless_the_answer_was_complete() {
    for (error, kind) in [
        (json!({"error": {"code": 429, "message": "slow"}}), "RateLimited"),
        (json!({"choices": [{"error": {"message": "boom"}, "finish_reason": "error"}]}), "Server"),
        (json!({"base_resp": {"status_code": 1008, "status_msg": "no balance"}}), "Quota"),
        (json!({"x_groq": {"error": "over capacity"}}), "Server"),
        ("upstream timed out".into(), "Server"),
    ] {
        assert_eq!(read("", &[content("a"), error.clone(), finish("stop")]), format!("text a | failure {kind}"));
        assert_eq!(read("", &[content("a"), finish("stop"), error]), "text a | finish Done");
    }
}

#[test]
fn half_an_event_is_not_quoted_in_the_failure() {
    let events = decode(Chat, &profile("m", ""), [&br#"data: {"choices":[{"delta":{"content":"private"#[..]], true);
    assert!(matches!(&events[..], [Event::Failure(failure)] if !failure.message.contains("private")), "{events:?}");
}

#[test]
fn usage_is_read_wherever_it_stands() {
    let usage = |more: Value| {
        let mut usage =
            json!({"prompt_tokens": 100, "completion_tokens": 7, "completion_tokens_details": {"reasoning_tokens": 3}});
        usage.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        usage
    };
    let details = json!({"prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 9}, "cost": 0.25});
    for (quirks, chunk, expected) in [
        ("", json!({"choices": [], "usage": usage(details)}), "100/60/9 7/3 $0.25"),
        ("", json!({"usage": usage(json!({"prompt_cache_hit_tokens": 60}))}), "100/60/0 7/3"),
        ("", json!({"choices": [{"usage": usage(json!({"cached_tokens": 60}))}]}), "100/60/0 7/3"),
        ("cached=hits", json!({"x_groq": {"usage": usage(json!({"hits": 60}))}}), "100/60/0 7/3"),
        ("reasoning-extra", json!({"usage": usage(json!({}))}), "100/0/0 10/3"),
        ("", json!({"usage": usage(json!({"total_tokens": 110}))}), "100/0/0 10/3"),
    ] {
        assert_eq!(read(quirks, &[finish("stop"), chunk]), format!("usage {expected} | finish Done"));
    }
}

#[test]
fn a_reasoning_signature_records_the_field_that_the_text_came_in() {
    let chunk = json!([{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]);
    for (fields, form) in [
        (json!({"reasoning_content": "hm", "content": ""}), "ReasoningContent"),
        (json!({"reasoning": "hm", "reasoning_content": null}), "Reasoning"),
        (json!({"reasoning": "hm", "reasoning_content": "hm"}), "ReasoningContent"),
        (json!({"content": chunk}), "ThinkingChunk"),
    ] {
        let decoded = finished("", &[delta(fields.clone()), delta(fields), content("a")]);
        assert_eq!(decoded, format!("reasoning hmhm | reasoning-end {form} | text a"));
    }
}

fn detail(entry: Value) -> Value {
    delta(json!({"reasoning": entry["text"], "reasoning_details": [entry]}))
}

#[test]
fn reasoning_details_are_stored_without_their_text_and_with_a_late_signature() {
    let text = |text| detail(json!({"type": "reasoning.text", "index": 0, "text": text, "signature": ""}));
    let signature = detail(json!({"type": "reasoning.text", "index": 0, "signature": "S"}));
    let stored = |signature| {
        format!(r#"ReasoningDetails [{{"type":"reasoning.text","index":0,"text":3,"signature":"{signature}"}}]"#)
    };
    let decoded = finished("", &[text("h"), text("é"), signature.clone(), content("a")]);
    assert_eq!(decoded, format!("reasoning hé | reasoning-end {} | text a", stored("S")));
    let decoded = finished("", &[text("hé"), content("a"), signature]);
    assert_eq!(decoded, format!("reasoning hé | reasoning-end {} | text a | signed {}", stored(""), stored("S")));
}

#[test]
fn details_that_repeat_all_text_so_far_are_read_once() {
    let decoded = |quirks, texts: [&str; 3]| finished(quirks, &texts.map(|text| detail(json!({"text": text}))));
    assert_eq!(
        decoded("reasoning-split", ["a", "ab", "abc"]),
        r#"reasoning abc | reasoning-end ReasoningDetails [{"text":3}]"#
    );
    assert!(decoded("reasoning-split", ["a", "b", "ab"]).starts_with("reasoning abab |"));
    assert!(decoded("", ["a", "ab", "abc"]).starts_with("reasoning aababc |"));
}

#[test]
fn a_gemini_signature_stays_with_its_call() {
    let mut signed = piece((), "a", "run", X);
    signed["choices"][0]["delta"]["tool_calls"][0]["extra_content"] = json!({"google": {"thought_signature": "S"}});
    let decoded = finished("", &[signed, piece((), "b", "run", Y)]);
    assert_eq!(decoded, format!("call run({X}) ThoughtSignature S | call run({Y})"));
}

#[test]
fn a_surrogate_pair_may_be_split_between_deltas() {
    let raw = |text| Value::from(format!(r#"{{"choices":[{{"delta":{{"content":"{text}"}}}}]}}"#));
    assert_eq!(finished("", &[raw(r"a\ud83d"), raw(r"\ude00b")]), "text a😀b");
}

#[test]
fn a_body_that_is_not_a_stream_reads_like_one() {
    let calls = [X, Y].map(|arguments| json!({"id": "a", "function": {"name": "run", "arguments": arguments}}));
    let body = json!({"choices": [{"message": {"reasoning": "hm", "content": "a", "tool_calls": calls}}]});
    let events = decode(Chat, &profile("m", ""), [format!("{body:#}").as_bytes()], true);
    let expected =
        format!("reasoning hm | reasoning-end Reasoning | text a | call run({X}) | call run({Y}) | finish Done");
    assert_eq!(transcript(&events), expected);
}

#[test]
fn too_many_calls_fail_the_reply() {
    let calls: Vec<_> = (0..1025).map(|index| piece(index, (), "run", X)).collect();
    assert_eq!(read("", &calls), "failure Invalid");
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn think_tags_read_alike_wherever_the_deltas_end(cuts in prop::collection::vec(any::<bool>(), 64)) {
        for (complete, expected) in [
            ("\n<think>\na < b </thi é</think>\n\nyes <think>", "reasoning a < b </thi é | reasoning-end ThinkTags | text yes <think>"),
            ("<think>\n\n</think>\n\nyes", "text yes"),
            ("<think>never closed </th", "reasoning never closed </th | reasoning-end ThinkTags"),
            (" <thing>", "text  <thing>"),
            ("<thi", "text <thi"),
        ] {
            let mut cuts = cuts.iter();
            let deltas: Vec<_> = complete.split_inclusive(|_| *cuts.next().unwrap()).map(content).collect();
            prop_assert_eq!(finished("", &deltas), expected);
        }
    }
}
