//! The lane for a client and an upstream that speak alike: what need not change goes through as it came.

use crate::model::event::Decoder;
use crate::model::request::{Item, Request};
use crate::profile::Profile;
use crate::protocols::{anthropic, responses};
use crate::{EncodedRequest, UpstreamProtocol};

/// Whether a request in the protocol `client` is spliced for the model of `profile`, served over `upstream`.
pub fn applies(client: UpstreamProtocol, upstream: UpstreamProtocol, profile: &Profile) -> bool {
    match client {
        UpstreamProtocol::Responses => profile.dialect.is_openai(),
        UpstreamProtocol::Anthropic => upstream == client && anthropic::is_claude(profile),
        // No two Chat servers take the same members, so each gets a translation by its quirks.
        UpstreamProtocol::Chat | UpstreamProtocol::Gemini => false,
    }
}

/// Mends what the upstream is known to refuse in the items of `request`.
pub fn conform(request: &Request, items: &mut Vec<Item>, profile: &Profile) {
    match request.protocol {
        UpstreamProtocol::Anthropic => anthropic::conform(request, items, profile),
        _ => responses::conform(items, profile.dialect),
    }
}

/// How a request travels to the upstream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SpliceTransport {
    Http,
    /// A `response.create` message, which may continue the socket's last response.
    Socket {
        previous_response_id: Option<String>,
    },
}

pub struct Splice<'a> {
    pub request: &'a Request,
    /// What goes as the history.
    pub items: &'a [Item],
    pub profile: &'a Profile,
    pub carrier: &'a SpliceTransport,
    /// Has the model write its messages to other agents as text.
    pub plaintext_messages: bool,
}

impl Splice<'_> {
    pub fn encode(&self) -> EncodedRequest {
        match self.request.protocol {
            UpstreamProtocol::Anthropic => anthropic::splice(self.request, self.items, self.profile),
            _ => self.for_openai(),
        }
    }
}

/// Reads the reply to a spliced `request`, for passing on.
pub fn relay(request: &Request, profile: &Profile, plaintext_messages: bool) -> Box<dyn Decoder> {
    match request.protocol {
        UpstreamProtocol::Anthropic => anthropic::relay(),
        _ => responses::relay(responses::Relay { is_renamed: profile.model != request.model, plaintext_messages }),
    }
}
