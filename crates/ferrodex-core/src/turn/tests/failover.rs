//! What is done for one target, or one conversation, must not reach another.

use ferrodex_wire::ClientProtocol;
use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::reply::ReplyFormat;
use serde_json::{Value, json};

use super::driver::{Proxy, TestTurn};
use crate::log::record::{NoRetryReason, Outcome, SendReason, Transport};
use crate::turn::UpstreamEvent;

/// `a` has two keys.
fn proxy() -> Proxy {
    Proxy::new(|config| {
        config["providers"]["a"]["apiKeyPool"] = json!([{"key": "first-key"}, {"key": "second-key"}]);
        for provider in ["a", "b"] {
            config["providers"][provider]["quirks"] = json!(["think=effort"]);
        }
    })
}

fn message(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

/// After `error` has caused an adjustment, the target's next key must get the adjusted body, and the next target the
/// original one.
fn assert_adjustment_stays_with_its_target(mut turn: TestTurn, error: &str) {
    turn.refuse(400, error);
    turn.refuse(429, "Slow down.");
    turn.refuse(503, "Down.");
    let peers: Vec<_> = turn.sends.iter().map(|send| (send.provider.as_str(), send.key.as_str())).collect();
    assert_eq!(peers, [("a", "first-key"), ("a", "first-key"), ("a", "second-key"), ("b", "first-key")]);
    let [original, adjusted, next_key, next_target] = [0, 1, 2, 3].map(|index| &turn.sends[index].body);
    assert_ne!(adjusted, original);
    assert_eq!(next_key, adjusted);
    assert_eq!(next_target, original);
}

#[test]
fn a_shortened_compaction_stays_with_its_target() {
    let input = json!([message("user", &"word ".repeat(5000)), {"type": "compaction_trigger"}]);
    let turn =
        proxy().start(ClientProtocol::Responses, ReplyFormat::Sse, &json!({"model": "combo/main", "input": input}));
    assert_adjustment_stays_with_its_target(turn, "This model's maximum context length is 8192 tokens.");
}

#[test]
fn a_lowered_output_limit_stays_with_its_target() {
    let body = json!({"model": "combo/main", "max_tokens": 32_000, "messages": [message("user", "Hello.")]});
    let turn = proxy().start(ClientProtocol::Anthropic, ReplyFormat::Sse, &body);
    assert_adjustment_stays_with_its_target(turn, "max_tokens must be less than or equal to 4096");
}

#[test]
fn an_omitted_effort_stays_with_its_target() {
    let body = json!({"model": "combo/main", "input": "Hello.", "reasoning": {"effort": "high"}});
    let turn = proxy().start(ClientProtocol::Responses, ReplyFormat::Sse, &body);
    assert_adjustment_stays_with_its_target(turn, "This model does not support thinking");
}

fn cut() -> UpstreamEvent {
    UpstreamEvent::from(Failure::new(FailureKind::Cut, "the connection broke"))
}

fn with_responses_providers(config: &mut Value) {
    for provider in ["a", "b"] {
        let provider = &mut config["providers"][provider];
        provider["adapter"] = "openai-responses".into();
        provider["quirks"] = json!(["openai-backed"]);
        provider["websockets"] = true.into();
    }
}

#[test]
fn a_fallback_to_http_stays_with_its_target() {
    let body = json!({"model": "combo/main", "input": "Hello."});
    let mut turn = Proxy::new(with_responses_providers).start(ClientProtocol::Responses, ReplyFormat::Socket, &body);
    turn.upstream(cut());
    turn.refuse(503, "Down.");
    let sends: Vec<_> = turn.sends.iter().map(|send| (send.provider.as_str(), send.transport)).collect();
    assert_eq!(sends, [("a", Transport::Websocket), ("a", Transport::Http), ("b", Transport::Websocket)]);
}

#[test]
fn a_reply_that_is_not_streamed_fails_over_with_nothing_left_of_the_first_answer() {
    for (protocol, history) in [
        (ClientProtocol::Responses, "input"),
        (ClientProtocol::Chat, "messages"),
        (ClientProtocol::Anthropic, "messages"),
    ] {
        let body = json!({"model": "combo/main", "max_tokens": 100, history: [message("user", "Hello.")]});
        let mut turn = Proxy::new(|_| {}).start(protocol, ReplyFormat::Json, &body);
        turn.text("FIRST");
        turn.upstream(cut());
        turn.answer("SECOND");
        let [reply] = &turn.events[..] else { panic!("{:?}", turn.events) };
        assert!(reply.to_string().contains("SECOND") && !reply.to_string().contains("FIRST"), "{reply}");
    }
}

#[test]
fn a_streamed_reply_fails_over_only_while_the_client_has_none_of_it() {
    let mut turn = Proxy::new(|_| {}).ask("combo/main");
    let half_a_call = json!({"index": 0, "id": "c", "function": {"name": "shell", "arguments": "{\"cmd"}});
    turn.payload(&json!({"choices": [{"delta": {"tool_calls": [half_a_call]}}]}));
    assert!(turn.events.is_empty());
    turn.upstream(cut());
    assert_eq!(turn.providers(), ["a", "b"]);

    let mut turn = Proxy::new(|_| {}).ask("combo/main");
    turn.text("Half");
    turn.upstream(cut());
    assert_eq!((turn.providers(), turn.record().withheld), (vec!["a"], Some(NoRetryReason::OutputSent)));
}

#[test]
fn only_a_reply_with_no_output_counts_as_empty() {
    let proxy = Proxy::new(|config| config["emptyCompletionRetry"] = true.into());
    let mut turn = proxy.ask("a/m");
    turn.answer(" ");
    turn.answer("ok");
    assert_eq!((&turn.record().recovery_kinds[..], proxy.cooldown_count()), (&[SendReason::EmptyCompletion][..], 0));

    let mut turn = proxy.ask("a/m");
    turn.upstream(UpstreamEvent::from(Failure::new(FailureKind::Server, "the model's reply was empty")));
    assert_eq!((turn.record().send_count, proxy.cooldown_count()), (1, 1));
}

#[test]
fn a_request_with_no_thread_leaves_no_marks_for_others() {
    let input = json!([message("user", "MARK"), message("assistant", "Two."), message("user", "Three.")]);
    let body = json!({"model": "a/m", "input": input});
    for has_thread in [true, false] {
        let mut proxy = Proxy::new(|_| {});
        proxy.thread = proxy.thread.filter(|_| has_thread);
        let mut first = proxy.start(ClientProtocol::Responses, ReplyFormat::Sse, &body);
        first.refuse(400, "messages[0].content[0]: not allowed here");
        first.answer("ok");
        assert_eq!(first.record().recovery_kinds, [SendReason::HistoryItemRejection]);
        assert_eq!(first.ledger.facts.is_empty(), !has_thread);

        proxy.ledger = first.ledger;
        let second = proxy.start(ClientProtocol::Responses, ReplyFormat::Sse, &body);
        assert_eq!(second.sends[0].body.to_string().contains("MARK"), !has_thread);
    }
}

#[test]
fn an_answer_that_is_held_whole_is_capped_and_blames_no_peer() {
    let item = json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "x".repeat(40_000)}]});
    for limit in ["maxEventBytes", "maxInFlightBytes"] {
        let proxy = Proxy::new(|config| {
            with_responses_providers(config);
            config["maxBodyBytes"] = 1000.into();
            config[limit] = 100_000.into();
        });
        let body = json!({"model": "combo/main", "input": "Hello."});
        let mut turn = proxy.start(ClientProtocol::Responses, ReplyFormat::Json, &body);
        for _ in 0..3 {
            assert!(turn.record.is_none());
            turn.payload(&json!({"type": "response.output_item.done", "item": item}));
        }
        assert_eq!((turn.record().outcome, turn.sends.len(), proxy.cooldown_count()), (Outcome::Failed, 1, 0));
        assert!(turn.events[0].to_string().contains(limit), "{:?}", turn.events);
    }
}
