//! Replies that grow in one dimension, as the payloads of each upstream's protocol.

use bytes::Bytes;
use ferrodex_wire::UpstreamProtocol;
use serde_json::{Value, json};

use crate::requests::{each, token, word};

const TEXT_CALL_START: &str = "<function=f><parameter=a>";

/// Makes a reply of about this size.
pub(crate) type Shape = fn(usize) -> Vec<Piece>;

pub(crate) const SHAPES: &[(&str, Shape)] = &[
    ("text deltas", |size| each(size, |_| text())),
    ("one long delta", |size| vec![Piece::Text("a\"\n".repeat(size * 10))]),
    ("blank deltas", |size| then_text(each(size, |_| Piece::Text(" \n".into())))),
    ("tags that never close", |size| each(size, |_| Piece::Text("<think".into()))),
    ("text in think tags", |size| {
        let tag = |tag: &str| vec![Piece::Text(tag.into())];
        then_text([tag("<think>"), each(size, |_| text()), tag("</think>")].concat())
    }),
    ("calls as text", |size| each(size, |_| Piece::Text(format!("{TEXT_CALL_START}a</parameter></function>")))),
    ("a call as text that never ends", |size| each(size, |_| Piece::Text(TEXT_CALL_START.into()))),
    ("thinking deltas", |size| then_text(each(size, |_| Piece::Thinking(word(), None)))),
    ("signed thinking", |size| then_text(each(size, |_| Piece::Thinking(word(), Some(token()))))),
    ("thinking between texts", |size| each(size, |_| vec![Piece::Thinking(word(), Some(token())), text()]).concat()),
    ("calls", |size| each(size, |_| call())),
    ("calls between texts", |size| each(size, |_| vec![text(), call()]).concat()),
    ("thinking before each call", |size| each(size, |_| vec![Piece::Thinking(word(), Some(token())), call()]).concat()),
    ("argument deltas", |size| {
        vec![Piece::Call(
            [vec!["{".to_owned()], each(size, |n| format!("\"k{n}\":{{}},")), vec!["\"a\":1}".into()]].concat(),
        )]
    }),
];

#[derive(Clone)]
pub(crate) enum Piece {
    Text(String),
    /// A signature ends its block.
    Thinking(String, Option<String>),
    /// A call of the tool `f`, whose arguments arrive in these parts.
    Call(Vec<String>),
}

fn text() -> Piece {
    Piece::Text(word())
}

fn call() -> Piece {
    Piece::Call(vec![json!({"a": word()}).to_string()])
}

fn then_text(mut pieces: Vec<Piece>) -> Vec<Piece> {
    pieces.push(text());
    pieces
}

pub(crate) fn render(protocol: UpstreamProtocol, pieces: &[Piece]) -> Vec<Bytes> {
    let events = match protocol {
        UpstreamProtocol::Responses => responses(pieces),
        UpstreamProtocol::Chat => chat(pieces),
        UpstreamProtocol::Anthropic => anthropic(pieces),
        UpstreamProtocol::Gemini => gemini(pieces),
        UpstreamProtocol::Search(_) => unreachable!("a search API has no model"),
        UpstreamProtocol::Ollama => ollama(pieces),
        UpstreamProtocol::Converse => converse(pieces),
    };
    events.iter().map(|event| event.to_string().into()).collect()
}

/// Groups the pieces that make one block or item.
fn blocks(pieces: &[Piece]) -> impl Iterator<Item = (usize, &[Piece])> {
    let continues = |earlier: &Piece, later: &Piece| {
        matches!((earlier, later), (Piece::Text(_), Piece::Text(_)) | (Piece::Thinking(_, None), Piece::Thinking(..)))
    };
    pieces.chunk_by(continues).enumerate()
}

fn arguments(parts: &[String]) -> Value {
    serde_json::from_str(&parts.concat()).unwrap()
}

fn responses(pieces: &[Piece]) -> Vec<Value> {
    let mut events = vec![json!({"type": "response.created", "response": {"id": "resp_1"}})];
    for (index, block) in blocks(pieces) {
        let (kind, deltas): (_, Vec<&String>) = match &block[0] {
            Piece::Call(parts) => ("function_call_arguments", parts.iter().collect()),
            first => {
                let texts = block.iter().filter_map(|piece| match piece {
                    Piece::Text(text) | Piece::Thinking(text, _) => Some(text),
                    Piece::Call(_) => None,
                });
                (
                    if matches!(first, Piece::Text(_)) { "output_text" } else { "reasoning_summary_text" },
                    texts.collect(),
                )
            }
        };
        let whole: String = deltas.iter().copied().map(String::as_str).collect();
        let mut item = match &block[block.len() - 1] {
            Piece::Text(_) => {
                json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": whole}]})
            }
            Piece::Thinking(_, blob) => {
                json!({"type": "reasoning", "summary": [{"type": "summary_text", "text": whole}], "encrypted_content": blob})
            }
            Piece::Call(_) => json!({"type": "function_call", "call_id": word(), "name": "f", "arguments": whole}),
        };
        item["id"] = word().into();
        let opened = json!({"type": item["type"], "id": item["id"], "call_id": item["call_id"], "name": item["name"]});
        events.push(json!({"type": "response.output_item.added", "output_index": index, "item": opened}));
        events.extend(deltas.into_iter().map(|delta| {
            json!({"type": format!("response.{kind}.delta"), "output_index": index, "item_id": item["id"], "delta": delta})
        }));
        events.push(json!({"type": "response.output_item.done", "output_index": index, "item": item}));
    }
    events.push(json!({"type": "response.completed", "response": {"id": "resp_1", "status": "completed"}}));
    events
}

fn chat(pieces: &[Piece]) -> Vec<Value> {
    let mut deltas = Vec::new();
    for (index, block) in blocks(pieces) {
        for piece in block {
            match piece {
                Piece::Text(text) => deltas.push(json!({"content": text})),
                Piece::Thinking(text, signature) => {
                    let detail = json!({"type": "reasoning.text", "text": text, "signature": signature});
                    deltas.push(json!({"reasoning_details": [detail]}));
                }
                Piece::Call(parts) => {
                    deltas.push(json!({"tool_calls": [{"index": index, "id": word(), "function": {"name": "f"}}]}));
                    let delta = |part| json!({"tool_calls": [{"index": index, "function": {"arguments": part}}]});
                    deltas.extend(parts.iter().map(delta));
                }
            }
        }
    }
    let last = json!({"choices": [{"delta": {}, "finish_reason": "stop"}]});
    deltas.into_iter().map(|delta| json!({"choices": [{"delta": delta}]})).chain([last]).collect()
}

fn anthropic(pieces: &[Piece]) -> Vec<Value> {
    let mut events = vec![json!({"type": "message_start", "message": {"id": "msg_1", "content": []}})];
    for (index, block) in blocks(pieces) {
        let opened = match &block[0] {
            Piece::Text(_) => json!({"type": "text", "text": ""}),
            Piece::Thinking(..) => json!({"type": "thinking", "thinking": ""}),
            Piece::Call(_) => json!({"type": "tool_use", "id": word(), "name": "f", "input": {}}),
        };
        let mut deltas = Vec::new();
        for piece in block {
            match piece {
                Piece::Text(text) => deltas.push(json!({"type": "text_delta", "text": text})),
                Piece::Thinking(text, signature) => {
                    deltas.push(json!({"type": "thinking_delta", "thinking": text}));
                    deltas.extend(signature.iter().map(|it| json!({"type": "signature_delta", "signature": it})));
                }
                Piece::Call(parts) => {
                    deltas.extend(parts.iter().map(|part| json!({"type": "input_json_delta", "partial_json": part})));
                }
            }
        }
        events.push(json!({"type": "content_block_start", "index": index, "content_block": opened}));
        events
            .extend(deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}));
    events.push(json!({"type": "message_stop"}));
    events
}

fn gemini(pieces: &[Piece]) -> Vec<Value> {
    let part = |piece: &Piece| match piece {
        Piece::Text(text) => json!({"text": text}),
        Piece::Thinking(text, signature) => json!({"text": text, "thought": true, "thoughtSignature": signature}),
        Piece::Call(parts) => json!({"functionCall": {"name": "f", "args": arguments(parts)}}),
    };
    let last = json!({"candidates": [{"finishReason": "STOP"}]});
    pieces.iter().map(|piece| json!({"candidates": [{"content": {"parts": [part(piece)]}}]})).chain([last]).collect()
}

fn ollama(pieces: &[Piece]) -> Vec<Value> {
    let message = |piece: &Piece| match piece {
        Piece::Text(text) => json!({"content": text}),
        Piece::Thinking(text, _) => json!({"thinking": text}),
        Piece::Call(parts) => json!({"tool_calls": [{"function": {"name": "f", "arguments": arguments(parts)}}]}),
    };
    let last = json!({"message": {}, "done": true, "done_reason": "stop"});
    pieces.iter().map(|piece| json!({"message": message(piece), "done": false})).chain([last]).collect()
}

fn converse(pieces: &[Piece]) -> Vec<Value> {
    let mut events = Vec::new();
    for (index, block) in blocks(pieces) {
        let delta = |delta: Value| json!({"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}});
        for piece in block {
            match piece {
                Piece::Text(text) => events.push(delta(json!({"text": text}))),
                Piece::Thinking(text, signature) => {
                    events.push(delta(json!({"reasoningContent": {"text": text, "signature": signature}})));
                }
                Piece::Call(parts) => {
                    let start = json!({"toolUse": {"toolUseId": word(), "name": "f"}});
                    events.push(json!({"contentBlockStart": {"contentBlockIndex": index, "start": start}}));
                    events.extend(parts.iter().map(|part| delta(json!({"toolUse": {"input": part}}))));
                }
            }
        }
        events.push(json!({"contentBlockStop": {"contentBlockIndex": index}}));
    }
    events.extend([json!({"messageStop": {"stopReason": "end_turn"}}), json!({"metadata": {}})]);
    events
}
