//! The protocols, and the way to each one's codec.

use serde::{Deserialize, Serialize};

use crate::chat;
use crate::dialogue::{Dialogue, Positions};
use crate::event::Decoder;
use crate::json::Rope;
use crate::profile::Profile;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    Responses,
    Chat,
    Anthropic,
    Gemini,
}

impl Protocol {
    /// The request, always for a stream, that puts `dialogue` to a model. A longer dialogue only appends to it.
    pub fn encode(self, dialogue: &Dialogue, profile: &Profile) -> Encoded {
        chat::encode(dialogue, profile)
    }

    /// Reads one reply to such a request.
    pub fn decoder(self, profile: &Profile) -> Box<dyn Decoder> {
        chat::decoder(profile)
    }
}

/// A request for an upstream, less its address and credential.
#[derive(Clone, Default)]
pub struct Encoded {
    /// Follows the provider's base URL.
    pub path: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: Rope,
    pub positions: Positions,
    /// What the protocol had no form for, in a few fixed words each. Never conversation text.
    pub losses: Vec<&'static str>,
}
