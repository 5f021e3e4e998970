//! Asks a provider how many tokens a request has.

use bytes::Bytes;

use crate::json::{Document, Writer};
use crate::profile::{Dialect, Profile};
use crate::{EncodedRequest, UpstreamProtocol};

/// The members of a turn's body that each counting route takes. It refuses the others.
const ANTHROPIC: &[&str] = &["model", "messages", "system", "tools", "tool_choice", "thinking", "output_config"];
const OPENAI: &[&str] = &["model", "input", "instructions", "tools", "tool_choice", "reasoning", "text"];
const GEMINI: &[&str] = &["contents", "systemInstruction", "tools", "toolConfig"];

/// The request that counts the input of `turn`. `None` if the provider has no such route.
pub fn request(
    protocol: UpstreamProtocol,
    profile: &Profile,
    turn: impl FnOnce() -> EncodedRequest,
) -> Option<EncodedRequest> {
    let (kept, suffix) = match protocol {
        UpstreamProtocol::Anthropic => (ANTHROPIC, "/count_tokens"),
        UpstreamProtocol::Responses if profile.dialect == Dialect::OpenAi => (OPENAI, "/input_tokens"),
        UpstreamProtocol::Gemini => (GEMINI, ":countTokens"),
        UpstreamProtocol::Responses | UpstreamProtocol::Chat => return None,
    };
    let turn = turn();
    let body = Document::parse_to_depth(turn.body.into_bytes(), usize::MAX).ok()?;
    let members = |writer: &mut Writer| kept.iter().for_each(|key| writer.optional(key, &body.root().get(key).raw()));
    let mut writer = Writer::default();
    writer.object(|writer| match protocol {
        UpstreamProtocol::Gemini => writer.key("generateContentRequest").object(|writer| {
            writer.field("model", &format!("models/{}", profile.model.trim_start_matches("models/")));
            members(writer);
        }),
        _ => members(writer),
    });
    let route = turn.path.split(':').next().unwrap_or_default();
    Some(EncodedRequest { path: format!("{route}{suffix}"), body: writer.finish(), ..turn })
}

/// The count in such a route's reply.
pub fn read(reply: Bytes) -> Option<u64> {
    let reply = Document::parse(reply).ok()?;
    reply.root().get("input_tokens").or(reply.root().get("totalTokens")).u64()
}
