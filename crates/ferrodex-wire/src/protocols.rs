//! One codec for each protocol, and the two enums that select among them.
//!
//! A protocol has two sides. In its `client` folder ferrodex reads a request and writes the reply; in its `upstream`
//! folder it writes a request and reads the reply. What both sides use lies beside those folders. To add a side, write
//! it in the protocol's module and add a variant to [`ClientProtocol`] or [`UpstreamProtocol`]. The compiler then lists
//! every `match` that needs an arm.

pub mod anthropic;
pub mod chat;
mod converse;
pub mod count;
mod decoding;
pub(crate) mod encoding;
pub mod gemini;
mod ollama;
pub mod responses;
pub mod search_api;
pub mod side_reply;
pub mod splice;
mod splicing;
mod unread;

use http::HeaderMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::client_kind::ClientKind;
use crate::event_stream::EventStreamFramer;
use crate::framer::{Framer, LineFramer};
use crate::json::{Json, Raw, Rope, Text};
use crate::model::conversation::{Conversation, Positions};
use crate::model::event::Decoder;
pub use crate::model::request::ClientProtocol;
use crate::model::request::{Request, RequestError};
use crate::profile::{Host, Profile, is_premium_tier};
use crate::reply::ReplyWriter;
use crate::{id, sse};
use search_api::SearchApi;
pub use unread::unread_fields;

impl ClientProtocol {
    /// The protocol's name in the request log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Responses => "responses",
            Self::Chat => "chat",
            Self::Anthropic => "anthropic",
            Self::Gemini => "gemini",
        }
    }

    /// Reads a request body into the neutral model. Gemini has `model` and `stream` in the URL, so the caller sets those.
    pub fn read_request(self, body: Json<'_>, headers: &HeaderMap) -> Result<Request, RequestError> {
        match self {
            Self::Responses => responses::read_request(body),
            Self::Chat => chat::read_request(body),
            Self::Anthropic => anthropic::read_request(body, headers),
            Self::Gemini => gemini::read_request(body),
        }
    }

    /// If `request` asks for a service tier that costs more than the standard one, returns the upstream protocol that
    /// the field would reach.
    pub fn premium_tier_protocol(self, request: &Request) -> Option<UpstreamProtocol> {
        let (field, upstream) = match self {
            Self::Responses => ("service_tier", UpstreamProtocol::Responses),
            Self::Chat => ("service_tier", UpstreamProtocol::Chat),
            Self::Anthropic => ("speed", UpstreamProtocol::Anthropic),
            Self::Gemini => return None,
        };
        let is_premium = |tier: &Raw| tier.reopen().root().str().is_some_and(|tier| is_premium_tier(&tier));
        request.fields_named(field).any(is_premium).then_some(upstream)
    }

    /// A new id for a search that ferrodex runs, in the form that this protocol's ids have.
    pub fn mint_search_id(self) -> Text {
        id::mint(if self == Self::Anthropic { "srvtoolu_" } else { "ws_" })
    }

    /// Creates the writer for one reply to `request`.
    pub fn reply_writer(self, request: &Request, client: ClientKind, now: Timestamp) -> Box<dyn ReplyWriter> {
        match self {
            Self::Responses => responses::reply(request, client == ClientKind::Codex, now),
            Self::Chat => chat::reply(request, now),
            Self::Anthropic => anthropic::reply(request, client),
            Self::Gemini => gemini::reply(request, client),
        }
    }
}

/// A protocol in which ferrodex can call a provider. The serialised names are part of the model cache on disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UpstreamProtocol {
    Responses,
    Chat,
    Anthropic,
    Gemini,
    /// Ollama's own `/api/chat`.
    Ollama,
    /// Bedrock's own.
    Converse,
    /// A plain search API, which has no model.
    Search(SearchApi),
}

impl UpstreamProtocol {
    /// Writes the request that sends `conversation` to a model. It always asks for a streamed reply.
    ///
    /// A longer conversation yields a request with the same prefix, which prompt caches depend on.
    pub fn encode(self, conversation: &Conversation, profile: &Profile) -> EncodedRequest {
        match self {
            Self::Responses => responses::encode(conversation, profile),
            Self::Chat => chat::encode(conversation, profile),
            Self::Anthropic => anthropic::encode(conversation, profile),
            Self::Gemini => gemini::encode(conversation, profile),
            Self::Ollama => ollama::encode(conversation, profile),
            Self::Converse => converse::encode(conversation, profile),
            Self::Search(api) => api.encode(conversation),
        }
    }

    /// Whether [`Self::encode`] passes on this extra field of a Chat client.
    fn carries_chat_field(self, name: &str) -> bool {
        match self {
            Self::Chat => true,
            Self::Ollama => ollama::CHAT_OPTIONS.contains(&name),
            Self::Responses | Self::Anthropic | Self::Gemini | Self::Converse | Self::Search(_) => false,
        }
    }

    /// Creates the framer that cuts one HTTP reply into payloads of at most `max_event_bytes` each.
    pub fn framer(self, host: Host, max_event_bytes: usize) -> Box<dyn Framer> {
        match self {
            Self::Converse => Box::new(EventStreamFramer::new(max_event_bytes)),
            Self::Anthropic if host == Host::Bedrock => Box::new(EventStreamFramer::new(max_event_bytes)),
            Self::Responses | Self::Chat | Self::Anthropic | Self::Gemini | Self::Search(_) => {
                Box::new(sse::SseFramer::new(max_event_bytes))
            }
            Self::Ollama => Box::new(LineFramer::new(max_event_bytes)),
        }
    }

    /// Creates the decoder that turns the payloads of one reply into neutral events.
    pub fn decoder(self, profile: &Profile) -> Box<dyn Decoder> {
        match self {
            Self::Responses => responses::decoder(),
            Self::Chat => chat::decoder(profile),
            Self::Anthropic => anthropic::decoder(),
            Self::Gemini => gemini::decoder(),
            Self::Ollama => ollama::decoder(),
            Self::Converse => converse::decoder(),
            Self::Search(api) => api.decoder(),
        }
    }
}

/// A request for an upstream, without the provider's address and credential.
#[derive(Clone, Default)]
pub struct EncodedRequest {
    /// The route under the provider's base URL. It may have a query.
    pub path: String,
    pub headers: Vec<(&'static str, String)>,
    /// A request with no body is a `GET`.
    pub body: Rope,
    /// Maps positions in this body back to the client's items, for errors that name a position.
    pub positions: Positions,
    /// What the protocol could not carry, as short fixed phrases for the log. Never conversation text.
    pub losses: Vec<&'static str>,
}

#[cfg(test)]
mod provider_tests;
#[cfg(test)]
mod tests;
