//! The protocols, and the way to each one's codec.

use serde::{Deserialize, Serialize};

use crate::dialogue::Positions;
use crate::json::Rope;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    Responses,
    Chat,
    Anthropic,
    Gemini,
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
