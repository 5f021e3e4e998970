//! Writes the request that asks a provider how many tokens a prompt has, and reads the reply.

use bytes::Bytes;

use crate::json::{Document, Writer};
use crate::profile::{Dialect, Host, Profile};
use crate::{EncodedRequest, UpstreamProtocol};

// The fields of a turn's body that each counting route accepts. It refuses any other.
const ANTHROPIC_FIELDS: &[&str] = &["model", "messages", "system", "tools", "tool_choice", "thinking", "output_config"];
const OPENAI_FIELDS: &[&str] = &["model", "input", "instructions", "tools", "tool_choice", "reasoning", "text"];
const GEMINI_FIELDS: &[&str] = &["contents", "systemInstruction", "tools", "toolConfig"];

/// Builds the request that counts the input of the request that `turn` encodes. Returns `None` if the provider has no
/// counting route.
pub fn request(
    protocol: UpstreamProtocol,
    profile: &Profile,
    turn: impl FnOnce() -> EncodedRequest,
) -> Option<EncodedRequest> {
    let (accepted_fields, suffix) = match protocol {
        // The clouds count only for some models and in some regions.
        _ if profile.host != Host::Direct => return None,
        UpstreamProtocol::Anthropic => (ANTHROPIC_FIELDS, "/count_tokens"),
        UpstreamProtocol::Responses if profile.dialect == Dialect::OpenAi => (OPENAI_FIELDS, "/input_tokens"),
        UpstreamProtocol::Gemini => (GEMINI_FIELDS, ":countTokens"),
        _ => return None,
    };
    let turn = turn();
    let body = Document::parse_to_depth(turn.body.into_bytes(), usize::MAX).ok()?;
    let write_fields = |writer: &mut Writer| {
        for key in accepted_fields {
            writer.optional(key, &body.root().get(key).raw());
        }
    };
    let mut writer = Writer::default();
    writer.object(|writer| match protocol {
        UpstreamProtocol::Gemini => writer.key("generateContentRequest").object(|writer| {
            writer.field("model", &format!("models/{}", profile.model.trim_start_matches("models/")));
            write_fields(writer);
        }),
        _ => write_fields(writer),
    });
    // Gemini's path ends in `:method?query`, which the suffix replaces.
    let route = turn.path.split(':').next().unwrap_or_default();
    Some(EncodedRequest { path: format!("{route}{suffix}"), body: writer.finish(), ..turn })
}

/// Reads the number of tokens from a counting route's reply.
pub fn read(reply: Bytes) -> Option<u64> {
    let reply = Document::parse(reply).ok()?;
    reply.root().get("input_tokens").or(reply.root().get("totalTokens")).u64()
}
