//! A scripted reply, as the events of each protocol.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use serde_json::{Value, json};

use crate::workload::Script;

const ARGUMENTS: &str = r#"{"cmd":"cargo test --workspace"}"#;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Responses,
    Chat,
    Anthropic,
    Gemini,
}

/// One event: its name, which may be empty, and its data.
pub type Event = (String, String);

pub fn sse(events: &[Event]) -> String {
    let framed = |(name, data): &Event| match name.as_str() {
        "" => format!("data: {data}\n\n"),
        name => format!("event: {name}\ndata: {data}\n\n"),
    };
    events.iter().map(framed).collect()
}

pub struct Wire {
    protocol: Protocol,
    script: Script,
    sequence: usize,
}

impl Wire {
    pub fn new(protocol: Protocol, script: &Script) -> Self {
        Self { protocol, script: script.clone(), sequence: 0 }
    }

    pub fn start(&mut self) -> Vec<Event> {
        match self.protocol {
            Protocol::Chat => vec![self.choice(json!({"role": "assistant", "content": ""}), None)],
            Protocol::Gemini => Vec::new(),
            Protocol::Anthropic => vec![
                named(
                    "message_start",
                    json!({"message": {"id": "msg_1", "content": [], "usage": {"input_tokens": 1000}}}),
                ),
                named("content_block_start", json!({"index": 0, "content_block": {"type": "text", "text": ""}})),
            ],
            Protocol::Responses => {
                let response = json!({"response": self.response("in_progress", json!([]), Value::Null)});
                vec![
                    self.event("created", response.clone()),
                    self.event("in_progress", response),
                    self.event(
                        "output_item.added",
                        json!({"output_index": 0, "item": self.message("in_progress", json!([]))}),
                    ),
                    self.event("content_part.added", self.at("part", part(""))),
                ]
            }
        }
    }

    pub fn delta(&mut self, text: &str) -> Event {
        match self.protocol {
            Protocol::Chat => self.choice(json!({"content": text}), None),
            Protocol::Gemini => candidate(json!([{"text": text}]), None),
            Protocol::Anthropic => {
                named("content_block_delta", json!({"index": 0, "delta": {"type": "text_delta", "text": text}}))
            }
            Protocol::Responses => self.event("output_text.delta", self.at("delta", json!(text))),
        }
    }

    /// Only Chat Completions and Responses play `calls`, and only Responses plays `new_blobs`.
    pub fn finish(&mut self) -> Vec<Event> {
        match self.protocol {
            Protocol::Chat => {
                let function = json!({"name": "exec_command", "arguments": ARGUMENTS});
                let call = |index| json!({"tool_calls": [{"index": index, "id": format!("call_{index}"), "function": function}]});
                let usage = json!({"prompt_tokens": 1000, "completion_tokens": 20, "total_tokens": 1020});
                let end = [
                    self.choice(json!({}), Some("stop")),
                    self.chunk(json!([]), usage),
                    (String::new(), "[DONE]".into()),
                ];
                (0..self.script.calls).map(|index| self.choice(call(index), None)).chain(end).collect()
            }
            Protocol::Gemini => vec![candidate(json!([{"text": ""}]), Some("STOP"))],
            Protocol::Anthropic => vec![
                named("content_block_stop", json!({"index": 0})),
                named("message_delta", json!({"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 20}})),
                named("message_stop", json!({"index": 0})),
            ],
            Protocol::Responses => self.finish_response(),
        }
    }

    fn finish_response(&mut self) -> Vec<Event> {
        let (text, serial) = (self.script.reply().collect::<String>(), self.script.serial);
        let mut items = vec![self.message("completed", json!([part(&text)]))];
        items.extend((0..self.script.new_blobs).map(|n| {
            let blob: Vec<u8> = [0x80].into_iter().chain(std::iter::repeat_with(|| fastrand::u8(..)).take(56 + 16 * 60)).collect();
            json!({"type": "reasoning", "id": format!("rs_{serial}_{n}"), "summary": [], "encrypted_content": URL_SAFE.encode(blob)})
        }));
        items.extend((0..self.script.calls).map(|n| {
            json!({"type": "function_call", "call_id": format!("call_{serial}_{n}"), "name": "exec_command", "arguments": ARGUMENTS})
        }));
        let usage = json!({"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 0}, "output_tokens": 20,
            "output_tokens_details": {"reasoning_tokens": 0}, "total_tokens": 1020});
        let mut events = vec![
            self.event("output_text.done", self.at("text", json!(text))),
            self.event("content_part.done", self.at("part", part(&text))),
        ];
        for (index, item) in items.iter().enumerate() {
            events.push(self.event("output_item.done", json!({"output_index": index, "item": item})));
        }
        events.push(self.event("completed", json!({"response": self.response("completed", json!(items), usage)})));
        events
    }

    fn choice(&self, delta: Value, finish: Option<&str>) -> Event {
        self.chunk(json!([{"index": 0, "delta": delta, "finish_reason": finish}]), Value::Null)
    }

    fn chunk(&self, choices: Value, usage: Value) -> Event {
        let chunk = json!({"id": format!("chatcmpl-{:024}", self.script.serial), "object": "chat.completion.chunk",
            "created": 1_800_000_000, "model": "m", "choices": choices, "usage": usage});
        (String::new(), chunk.to_string())
    }

    fn event(&mut self, kind: &str, mut fields: Value) -> Event {
        fields["sequence_number"] = self.sequence.into();
        self.sequence += 1;
        named(&format!("response.{kind}"), fields)
    }

    fn at(&self, key: &str, value: Value) -> Value {
        json!({"item_id": format!("msg_{:032}", self.script.serial), "output_index": 0, "content_index": 0, key: value})
    }

    fn message(&self, status: &str, content: Value) -> Value {
        json!({"id": format!("msg_{:032}", self.script.serial), "type": "message", "role": "assistant",
            "status": status, "content": content})
    }

    fn response(&self, status: &str, output: Value, usage: Value) -> Value {
        json!({"id": format!("resp_{:032}", self.script.serial), "object": "response", "created_at": 1_800_000_000,
            "model": "m", "status": status, "output": output, "usage": usage,
            "parallel_tool_calls": true, "tool_choice": "auto", "tools": []})
    }
}

/// `fields` must have a field.
fn named(name: &str, fields: Value) -> Event {
    (name.to_owned(), format!(r#"{{"type":"{name}",{}"#, &fields.to_string()[1..]))
}

fn candidate(parts: Value, finish: Option<&str>) -> Event {
    let candidate = json!({"content": {"role": "model", "parts": parts}, "finishReason": finish, "index": 0});
    let usage = json!({"promptTokenCount": 1000, "candidatesTokenCount": 20, "totalTokenCount": 1020});
    (String::new(), json!({"candidates": [candidate], "usageMetadata": usage, "modelVersion": "m"}).to_string())
}

fn part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": []})
}
