//! Splicing: when client and upstream speak the same protocol, the client's bytes are edited in place and not
//! translated. Whatever need not change, unknown fields included, goes through as it came.

pub use super::splicing::{Splice, SpliceTransport};
use super::{ClientProtocol, EncodedRequest, UpstreamProtocol, anthropic, responses};
use crate::model::event::Decoder;
use crate::model::request::{Item, Request};
use crate::profile::Profile;

/// A protocol in which requests can be spliced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SplicedProtocol {
    Responses,
    Anthropic,
}

impl SplicedProtocol {
    /// Returns `None` if a request from `client` has to be translated for the model that `profile` describes.
    pub fn between(client: ClientProtocol, upstream: UpstreamProtocol, profile: &Profile) -> Option<Self> {
        match client {
            ClientProtocol::Responses => profile.dialect.is_openai().then_some(Self::Responses),
            ClientProtocol::Anthropic => {
                let is_claude = upstream == UpstreamProtocol::Anthropic && anthropic::is_claude(profile);
                is_claude.then_some(Self::Anthropic)
            }
            // No two Chat servers accept the same fields, so each gets a translation that follows its quirks.
            ClientProtocol::Chat => None,
            // A relayed reply would hand the client Google's signatures, which it would replay to any other model.
            ClientProtocol::Gemini => None,
        }
    }

    /// Fixes what the upstream is known to refuse in `items`, which come from `request`.
    pub fn conform(self, request: &Request, items: &mut Vec<Item>, profile: &Profile) {
        match self {
            Self::Responses => responses::conform(items, profile.dialect),
            Self::Anthropic => anthropic::conform(request, items, profile),
        }
    }

    /// Writes the upstream's copy of the request.
    pub fn encode(self, splice: &Splice<'_>) -> EncodedRequest {
        match self {
            Self::Responses => splice.for_openai(),
            Self::Anthropic => anthropic::splice(splice),
        }
    }

    /// Creates the decoder for the reply to a spliced `request`. Its events are passed on to the client as they are.
    pub fn decoder(self, request: &Request, profile: &Profile, plaintext_messages: bool) -> Box<dyn Decoder> {
        match self {
            Self::Responses => {
                let is_renamed = profile.model != request.model;
                responses::relay(responses::RelayOptions { is_renamed, plaintext_messages })
            }
            Self::Anthropic => anthropic::relay(),
        }
    }
}
