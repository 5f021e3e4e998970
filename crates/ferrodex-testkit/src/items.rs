//! Responses items and tools as Codex sends them.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use serde_json::{Value, json};

use crate::json::Fields;

/// A model of the ChatGPT backend.
pub const NATIVE: &str = "gpt-5.6-sol";
/// The first developer message of every request that [`crate::Caller`] builds.
pub const PROMPT: &str = "You are a coding agent.";
/// One transparent pixel, as a data URL.
pub const PIXEL: &str = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg==";

/// 195 letters that begin like ciphertext and are none.
pub fn lookalike() -> String {
    format!("gAAAAA{}", "A".repeat(189))
}

/// A fresh, canonical Fernet token that no upstream issued.
pub fn forged() -> String {
    let mut bytes = vec![0x80];
    bytes.extend(1_798_000_000_u64.to_be_bytes());
    // An IV, two blocks and a MAC. The 89 bytes make the token end in padding.
    bytes.extend(std::iter::repeat_with(|| fastrand::u8(..)).take(16 + 32 + 32));
    URL_SAFE.encode(bytes)
}

pub fn new_id(prefix: &str) -> String {
    format!("{prefix}_{:024x}", fastrand::u128(..) >> 32)
}

pub fn said(role: &str, text: &str) -> Value {
    let kind = if role == "assistant" { "output_text" } else { "input_text" };
    json!({"type": "message", "role": role, "content": [{"type": kind, "text": text}]})
}

pub fn user(text: &str) -> Value {
    said("user", text)
}

pub fn assistant(text: &str) -> Value {
    said("assistant", text)
}

pub fn text_part(text: &str) -> Value {
    json!({"type": "input_text", "text": text})
}

pub fn image_part(url: &str) -> Value {
    json!({"type": "input_image", "image_url": url, "detail": "auto"})
}

pub fn sealed_part(value: &str) -> Value {
    json!({"type": "encrypted_content", "encrypted_content": value})
}

/// A user message with these parts.
pub fn shown(parts: impl Into<Vec<Value>>) -> Value {
    json!({"type": "message", "role": "user", "content": parts.into()})
}

/// An agent message of this kind (`MESSAGE`, `NEW_TASK`): Codex's header, then `parts`.
pub fn agent_item(kind: &str, parts: &[Value]) -> Value {
    let header = text_part(&format!("Message Type: {kind}\nTask name: /root\nSender: /root/worker\nPayload:\n"));
    let content = [&[header], parts].concat();
    json!({"type": "agent_message", "id": new_id("amsg"), "author": "/root/worker", "recipient": "/root",
           "content": content})
}

/// A message from a sub-agent, labelled as ciphertext whatever it holds.
pub fn agent_message(payload: &str) -> Value {
    agent_item("MESSAGE", &[sealed_part(payload)])
}

pub fn reasoning(blob: &str) -> Value {
    json!({"type": "reasoning", "id": new_id("rs"), "summary": [], "content": null, "encrypted_content": blob})
}

pub fn compaction(blob: &str) -> Value {
    json!({"type": "compaction", "encrypted_content": blob})
}

pub fn compaction_trigger() -> Value {
    json!({"type": "compaction_trigger"})
}

pub fn call(call_id: &str) -> Value {
    call_of(call_id, "exec_command", r#"{"cmd":"ls"}"#)
}

pub fn call_of(call_id: &str, name: &str, arguments: &str) -> Value {
    json!({"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments})
}

/// The result of a call: a string, or a list of parts.
pub fn output(call_id: &str, value: impl Into<Value>) -> Value {
    json!({"type": "function_call_output", "call_id": call_id, "output": value.into()})
}

/// A function tool. Its description holds `<name>`, by which a script finds it under any wire name.
pub fn function(name: &str, properties: Value) -> Value {
    json!({"type": "function", "name": name, "description": format!("The tool <{name}>."), "strict": false,
           "parameters": {"type": "object", "properties": properties, "additionalProperties": false}})
}

pub fn namespace(name: &str, tools: &[Value]) -> Value {
    json!({"type": "namespace", "name": name, "description": format!("Tools of {name}."), "tools": tools})
}

/// A function, a freeform tool, and the namespace whose messages the backend encrypts.
pub fn tools() -> Vec<Value> {
    let (string, sealed) = (json!({"type": "string"}), json!({"type": "string", "encrypted": true}));
    vec![
        function("exec_command", json!({"cmd": string, "yield_time_ms": {"type": "number"}})),
        json!({"type": "custom", "name": "apply_patch", "description": "The tool <apply_patch>.",
               "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/s"}}),
        namespace(
            "collaboration",
            &[
                function("spawn_agent", json!({"task_name": string, "message": sealed})),
                function("send_message", json!({"target": string, "message": sealed})),
            ],
        ),
    ]
}

/// `value` with these fields added or replaced.
pub fn with(mut value: Value, fields: Value) -> Value {
    value.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    value
}

/// What Codex sends on later turns for these output items, with a result for each call.
pub fn replayed(items: &[Value]) -> Vec<Value> {
    let (mut kept, mut results) = (Vec::new(), Vec::new());
    for item in items {
        let mut fields = item.as_object().unwrap().clone();
        fields.shift_remove("status");
        if !item.text("id").contains('_') {
            fields.shift_remove("id");
        }
        match item.text("type") {
            "reasoning" => {
                fields.entry("content").or_insert(Value::Null);
                fields.entry("encrypted_content").or_insert(Value::Null);
            }
            kind @ ("function_call" | "custom_tool_call") => {
                results.push(json!({"type": format!("{kind}_output"), "call_id": item["call_id"], "output": "ok"}));
            }
            _ => {}
        }
        kept.push(fields.into());
    }
    [kept, results].concat()
}
