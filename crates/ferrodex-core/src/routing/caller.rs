//! What routing needs to know about a request, besides its model id.

use ferrodex_wire::{ClientKind, UpstreamProtocol};
use http::HeaderMap;

use super::{ContentSummary, RoutingMemory};
use crate::config::file::{RequestKind, Trigger};

const OPENAI_PREFIX: &str = "sk-";
/// How all of Anthropic's API keys and tokens start.
const ANTHROPIC_PREFIX: &str = "sk-ant-";
const CLAUDE_SUBSCRIPTION_PREFIX: &str = "sk-ant-oat";

#[derive(Debug, Clone, Default)]
pub struct Caller {
    /// It sent a bearer token and no `chatgpt-account-id`.
    pub has_api_key: bool,
    /// That token has the form of one of OpenAI's keys, and so is not a placeholder.
    pub has_openai_key: bool,
    pub has_chatgpt_login: bool,
    pub has_anthropic_credential: bool,
    /// That credential is the token of a Claude subscription, and not an API key.
    pub has_claude_subscription: bool,
    /// It came to `/v1/messages`.
    pub speaks_messages: bool,
    pub is_compaction: bool,
    /// What caused the compaction, if the client says.
    pub trigger: Option<Trigger>,
    pub is_subagent: bool,
    /// The program that sent it, or that it is made for. `None` if there is no request, as for a list of models.
    pub client: Option<ClientKind>,
    pub kind: RequestKind,
    /// This is measured only if the config has rules.
    pub content: ContentSummary,
    pub memory: RoutingMemory,
    /// Claude Code's id of a sub-agent, which shares its parent's thread.
    pub agent: Option<String>,
    /// It has a client key other than the operator's own token.
    pub has_named_key: bool,
    /// The client's own settings name another endpoint than its vendor's, so nothing may go to that vendor.
    pub native_route_is_closed: bool,
    /// Set for background work, such as a thread's title, of a run that is on this routed model.
    pub background_model: Option<String>,
    /// Its body asks for a tier that costs more, in a field that reaches an upstream of this protocol.
    pub premium_tier_protocol: Option<UpstreamProtocol>,
}

impl Caller {
    /// Reads which credentials the request has. The other fields come from its body and its path.
    pub fn of(headers: &HeaderMap) -> Self {
        let has_chatgpt_login = headers.contains_key("chatgpt-account-id");
        Self {
            has_api_key: headers.contains_key("authorization") && !has_chatgpt_login,
            has_openai_key: has_token(headers, OPENAI_PREFIX) && headers.contains_key("authorization"),
            has_chatgpt_login,
            has_anthropic_credential: has_token(headers, ANTHROPIC_PREFIX),
            has_claude_subscription: has_token(headers, CLAUDE_SUBSCRIPTION_PREFIX),
            ..Self::default()
        }
    }

    /// Whether its credential is, or may be, meant for Anthropic or a gateway of Anthropic's protocol. Such a credential
    /// must not be forwarded to OpenAI.
    pub(super) fn is_foreign_to_openai(&self) -> bool {
        self.has_anthropic_credential || (self.speaks_messages && !self.has_chatgpt_login)
    }
}

/// Whether the request has a credential that starts with `prefix`, with or without a scheme such as `Bearer` before it.
fn has_token(headers: &HeaderMap, prefix: &str) -> bool {
    let values = ["authorization", "x-api-key"].into_iter().flat_map(|name| headers.get_all(name));
    let mut words = values.flat_map(|value| value.as_bytes().split(|byte| *byte == b' '));
    words.any(|word| word.starts_with(prefix.as_bytes()))
}
