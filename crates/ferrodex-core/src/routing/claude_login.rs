//! The route to Anthropic with the caller's own credential, which no other route gets.

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::profile::Profile;
use http::HeaderMap;

use super::Caller;
use crate::config::ResolvedConfig;
use crate::routing::target::{Auth, Target};

/// Its name in the log and in a client key's scope.
const PROVIDER: &str = "claude-login";

/// Whether the request has an Anthropic API key or subscription token.
pub(super) fn has_credential(headers: &HeaderMap) -> bool {
    let mut shown = ["authorization", "x-api-key"].into_iter().flat_map(|name| headers.get_all(name));
    shown.any(|value| value.as_bytes().split(|byte| *byte == b' ').any(|word| word.starts_with(b"sk-ant-")))
}

/// `None` unless `model` is one of Anthropic's own ids, and the caller brought what it needs.
pub(super) fn target(config: &ResolvedConfig, model: &str, caller: &Caller) -> Option<Target> {
    let settings = &config.settings.claude_code;
    let is_callers = caller.speaks_messages && caller.has_anthropic_credential && !caller.has_chatgpt_login;
    if !is_callers || !model.starts_with("claude") || model.contains('/') || settings.native_passthrough == Some(false)
    {
        return None;
    }
    Some(Target {
        provider: PROVIDER.to_owned(),
        protocol: UpstreamProtocol::Anthropic,
        base_url: settings.anthropic_url().ok()?,
        path: None,
        auth: Auth::Forward,
        headers: HeaderMap::new(),
        proxy: None,
        websockets: false,
        profile: Profile { model: model.to_owned(), ..Profile::default() },
        weight: 1,
        price: None,
    })
}
