//! Finds the fields of a client's request that a translation does not carry, so that the log can name them.

use super::{ClientProtocol, UpstreamProtocol, gemini};
use crate::id;
use crate::model::request::Request;

/// A client chooses its field names, so only this many are reported.
const MAX_FIELDS: usize = 16;
const MAX_NAME_LENGTH: usize = 40;

/// The fields that are read, and those that cannot change the answer, such as what the provider is to store.
const RESPONSES: &[&str] = &[
    "model",
    "input",
    "instructions",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "reasoning",
    "max_output_tokens",
    "temperature",
    "top_p",
    "text",
    "prompt_cache_key",
    "stream",
    "stream_options",
    "store",
    "include",
    "type",
    "generate",
    "previous_response_id",
    "client_metadata",
];
const ANTHROPIC: &[&str] = &[
    "model",
    "messages",
    "system",
    "tools",
    "tool_choice",
    "thinking",
    "output_config",
    "output_format",
    "max_tokens",
    "temperature",
    "top_p",
    "stop_sequences",
    "stream",
    "metadata",
    "cache_control",
];

/// The names of the fields of `request` that have no effect once it is translated for `upstream`.
pub fn unread_fields(request: &Request, upstream: UpstreamProtocol) -> Vec<String> {
    let name = |key: &str| id::fit(&key.into(), MAX_NAME_LENGTH).to_string();
    let known = match request.protocol {
        ClientProtocol::Gemini => {
            return gemini::unread_fields(request).iter().take(MAX_FIELDS).map(|key| name(key)).collect();
        }
        ClientProtocol::Responses => RESPONSES,
        ClientProtocol::Anthropic => ANTHROPIC,
        ClientProtocol::Chat => {
            let extra = request.options.chat_fields.keys().filter(|key| !upstream.carries_chat_field(key));
            return extra.take(MAX_FIELDS).map(|key| name(key)).collect();
        }
    };
    let is_set = request.fields.iter().filter(|(_, value)| value.as_bytes() != "null");
    let unknown = is_set.filter(|(key, _)| !known.iter().any(|known| key == known));
    let mut names: Vec<String> = unknown.take(MAX_FIELDS).map(|(key, _)| name(&key.decode())).collect();
    if request.field("text").is_some_and(|text| text.reopen().root().get("verbosity").is_set()) {
        names.push("text.verbosity".to_owned());
    }
    names
}
