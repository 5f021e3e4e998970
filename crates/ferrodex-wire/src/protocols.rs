//! The protocols, and the way to each one's codec.

pub mod anthropic;
pub mod chat;
pub mod count;
mod decoding;
pub(crate) mod encoding;
mod gemini;
pub mod responses;
pub mod splice;

use serde::{Deserialize, Serialize};

use crate::json::Rope;
use crate::model::conversation::{Conversation, Positions};
use crate::model::event::Decoder;
use crate::profile::Profile;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UpstreamProtocol {
    Responses,
    Chat,
    Anthropic,
    Gemini,
}

impl UpstreamProtocol {
    /// The request, always for a stream, that puts `dialogue` to a model. A longer dialogue only appends to it.
    pub fn encode(self, dialogue: &Conversation, profile: &Profile) -> EncodedRequest {
        let mut encoded = match self {
            Self::Responses => responses::encode(dialogue, profile),
            Self::Chat => chat::encode(dialogue, profile),
            Self::Anthropic => anthropic::encode(dialogue, profile),
            Self::Gemini => gemini::encode(dialogue, profile),
        };
        if self != Self::Chat && !dialogue.options.chat_members.is_empty() {
            encoded.losses.push("unsupported parameter left out");
        }
        encoded
    }

    /// Reads one reply to such a request.
    pub fn decoder(self, profile: &Profile) -> Box<dyn Decoder> {
        match self {
            Self::Responses => responses::decoder(),
            Self::Chat => chat::decoder(profile),
            Self::Anthropic => anthropic::decoder(),
            Self::Gemini => gemini::decoder(),
        }
    }
}

/// A request for an upstream, less its address and credential.
#[derive(Clone, Default)]
pub struct EncodedRequest {
    /// Follows the provider's base URL.
    pub path: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: Rope,
    pub positions: Positions,
    /// What the protocol had no form for, in a few fixed words each. Never conversation text.
    pub losses: Vec<&'static str>,
}

#[cfg(test)]
mod tests;
