//! Checks what must hold for the encoder and decoder of every upstream protocol.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::UpstreamProtocol::{self, Anthropic, Chat, Gemini, Responses};
use crate::json::Text;
use crate::model::conversation::{Block, Conversation};
use crate::model::event::Event;
use crate::model::request::{MediaKind, RequestOptions};
use crate::model::signature::{ReasoningFormat, ReasoningSignature};
use crate::profile::{CacheRetention, Dialect, Profile};
use crate::testing::seeded;
use crate::testing::upstream::*;

/// A name, protocol and profile for each protocol and notable set of quirks, with the signature of its own reasoning.
fn targets() -> Vec<(&'static str, UpstreamProtocol, Profile, ReasoningSignature)> {
    let signed = |form| ReasoningSignature { form, value: Some("SIGNED".into()), id: Some("rs_1".into()) };
    let deepseek = "replay=reasoning_content replay-required think=type+effort no-json-schema";
    let mistral = "replay=thinking-chunk think=effort no-stream-options id9 no-user-after-tool cache-key";
    vec![
        ("chat", Chat, profile("m", ""), ReasoningSignature::unsigned(ReasoningFormat::Reasoning)),
        (
            "chat_deepseek",
            Chat,
            profile("m", deepseek),
            ReasoningSignature::unsigned(ReasoningFormat::ReasoningContent),
        ),
        ("chat_mistral", Chat, profile("m", mistral), ReasoningSignature::unsigned(ReasoningFormat::ThinkingChunk)),
        ("anthropic", Anthropic, profile("claude-opus-5-5", ""), signed(ReasoningFormat::Thinking)),
        ("gemini", Gemini, profile("gemini-3-pro", ""), signed(ReasoningFormat::ThoughtSignature)),
        ("responses", Responses, profile("m", ""), signed(ReasoningFormat::Summary)),
        (
            "chatgpt",
            Responses,
            Profile { dialect: Dialect::ChatGpt, ..profile("gpt-5.5", "") },
            signed(ReasoningFormat::Summary),
        ),
    ]
}

/// A conversation that uses every feature: options, media, a failed call, reasoning and parallel calls.
fn rich(signature: &ReasoningSignature) -> Conversation {
    let options = RequestOptions {
        parallel_tool_calls: Some(false),
        effort: Some("high".into()),
        max_output_tokens: Some(20_000),
        temperature: Some(0.5),
        stop: vec!["END".into()],
        format: schema_format(json!({"type": "object", "properties": {}, "additionalProperties": false})),
        cache_key: Some("thread-1".into()),
        ..RequestOptions::default()
    };
    let call_signature =
        Some(signature.clone()).filter(|signature| signature.form == ReasoningFormat::ThoughtSignature);
    let pdf = media(MediaKind::Document, "data:application/pdf;base64,JVBE");
    Conversation { system: vec!["Be brief.".into(), "Use \"tools\".".into()], options, ..Conversation::opening() }
        .answered([call("foreign", None)], &[user_text("denied")], true)
        .user([user_text("See these."), image(), media(MediaKind::Image, "https://example.com/a.png"), pdf])
        .answered(
            [
                reasoning_block("Look.", signature.clone()),
                text("On it."),
                call("own_1", call_signature),
                call("own_2", None),
            ],
            &[user_text("shot"), image()],
            false,
        )
        .model([text("Done.")])
        .user([user_text("Thanks."), user_text("Go on.")])
}

fn history(body: &Value) -> &Vec<Value> {
    ["messages", "contents", "input"].iter().find_map(|key| body[key].as_array()).unwrap()
}

#[test]
fn a_rich_conversation_has_its_reviewed_form_in_each_protocol() {
    for (name, protocol, profile, signature) in targets() {
        let encoded = protocol.encode(&rich(&signature), &profile);
        let body = rich(&signature).body(protocol, &profile);
        let mut page = format!("POST {}\nheaders: {:?}\nlosses: {:?}\n", encoded.path, encoded.headers, encoded.losses);
        for (key, value) in body.as_object().unwrap() {
            page += &match value.as_array() {
                Some(elements) => elements.iter().map(|element| format!("\n{key}[]: {element}")).collect(),
                None => format!("\n{key}: {value}"),
            };
        }
        insta::assert_snapshot!(name, page);
    }
}

#[test]
fn a_position_that_an_upstream_names_leads_back_to_the_clients_item() {
    for (name, protocol, profile, signature) in targets() {
        let encoded = protocol.encode(&rich(&signature), &profile);
        let body = rich(&signature).body(protocol, &profile);
        for (mark, item) in [("denied", 150), ("See these.", 200), ("On it.", 301), ("Thanks.", 500)] {
            let entry = history(&body).iter().position(|entry| entry.to_string().contains(mark)).unwrap();
            let positions = encoded.positions.resolve(entry, None);
            assert!(positions.iter().any(|position| position.item == item), "{name}: {mark} in {positions:?}");
        }
        let holds_image = |entry: &Value| entry.to_string().contains("See these.");
        let entry = history(&body).iter().position(holds_image).unwrap();
        assert_eq!(
            encoded.positions.resolve(entry, Some(1)).iter().map(|position| position.item).collect::<Vec<_>>(),
            [201],
            "{name}"
        );
    }
}

#[test]
fn long_text_goes_upstream_without_a_copy() {
    let long = Text::from("line\n".repeat(20_000));
    for (name, protocol, profile, signature) in targets() {
        let content = [crate::model::conversation::UserContent::Text(long.clone())];
        let blocks = [
            Block::Reasoning { text: long.clone(), signature },
            Block::Text { text: long.clone(), signature: None },
            call("c", None),
        ];
        let conversation = Conversation { system: vec![long.clone()], ..Conversation::opening() }
            .user(content.clone())
            .answered(blocks, &content, false);
        let chunks = protocol.encode(&conversation, &profile).body.into_chunks();
        assert_eq!(chunks.filter(|chunk| chunk.as_ptr() == long.escaped().as_ptr()).count(), 5, "{name}");
    }
}

/// The same reply in each protocol.
fn replies() -> [(UpstreamProtocol, Vec<u8>); 4] {
    let answer = "é😀\n";
    let arguments = r#"{"x":"\"é"}"#;
    let chat = |delta| json!({"choices": [{"delta": delta}]});
    let block = |block| json!({"type": "content_block_start", "index": 0, "content_block": block});
    let delta = |delta| json!({"type": "content_block_delta", "index": 0, "delta": delta});
    let parts = json!([{"text": answer}, {"functionCall": {"name": "run", "args": {"x": "\"é"}}}]);
    let new_call = json!({"type": "function_call", "call_id": "c", "name": "run", "arguments": arguments});
    [
        (
            Chat,
            vec![
                chat(json!({"content": answer})),
                chat(json!({"tool_calls": [{"function": {"name": "run", "arguments": arguments}}]})),
                json!({"choices": [{"finish_reason": "tool_calls"}]}),
            ],
        ),
        (
            Anthropic,
            vec![
                delta(json!({"type": "text_delta", "text": answer})),
                block(json!({"type": "tool_use", "name": "run"})),
                delta(json!({"type": "input_json_delta", "partial_json": arguments})),
                json!({"type": "message_stop"}),
            ],
        ),
        (
            Gemini,
            vec![
                json!({"candidates": [{"content": {"parts": parts}}]}),
                json!({"candidates": [{"finishReason": "STOP"}]}),
            ],
        ),
        (
            Responses,
            vec![
                json!({"type": "response.output_text.delta", "delta": answer}),
                json!({"type": "response.output_item.done", "item": new_call}),
                json!({"type": "response.completed"}),
            ],
        ),
    ]
    .map(|(protocol, payloads)| (protocol, stream(&payloads)))
}

#[test]
fn a_reply_that_breaks_off_anywhere_yields_no_call_and_no_finish() {
    for (protocol, stream) in replies() {
        for cut in 0..stream.len() {
            let events = decode(protocol, &Profile::default(), [&stream[..cut]], false);
            assert!(
                !events.iter().any(|event| matches!(event, Event::Call(_) | Event::Finish(_))),
                "{protocol:?} {cut}"
            );
        }
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn any_split_of_a_stream_decodes_alike(cuts in prop::collection::vec(prop::bool::weighted(0.2), 1..200)) {
        for (protocol, stream) in replies() {
            let mut cuts = cuts.iter().cycle();
            let events = decode(protocol, &Profile::default(), stream.split_inclusive(|_| *cuts.next().unwrap()), true);
            prop_assert_eq!(transcript(&events), "text é😀\n | call run({\"x\":\"\\\"é\"}) | finish Done");
        }
    }

    #[test]
    fn nothing_follows_the_end_of_a_damaged_stream(damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        for (protocol, mut stream) in replies() {
            for (index, byte) in &damage {
                *index.get_mut(&mut stream) = *byte;
            }
            let events = decode(protocol, &Profile::default(), [&stream[..]], true);
            prop_assert!(!events.iter().rev().skip(1).any(|event| matches!(event, Event::Finish(_) | Event::Failure(_))));
        }
    }

    #[test]
    fn a_longer_conversation_only_appends(steps in prop::collection::vec(0..5, 1..8)) {
        for (name, protocol, profile, signature) in targets() {
            // Cache breakpoints move between requests, but they are not part of what is cached or signed.
            let profile = Profile { cache_retention: CacheRetention::None, ..profile };
            let mut conversation = Conversation::opening();
            for (index, step) in steps.iter().enumerate() {
                let before = conversation.body(protocol, &profile);
                let new_call = call(&format!("c{index}"), None);
                conversation = match step {
                    0 => conversation.user([user_text("More."), image()]),
                    1 => conversation.model([new_call]),
                    2 => conversation.model([reasoning_block("hm", signature.clone()), text("a"), new_call]),
                    3 => conversation.answered([new_call], &[image()], false),
                    _ => conversation.model([reasoning_block("hm", signature.clone()), text("a")]).user([user_text("More.")]),
                };
                prop_assert!(history(&conversation.body(protocol, &profile)).starts_with(history(&before)), "{}", name);
            }
        }
    }
}
