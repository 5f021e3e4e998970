//! The route to Anthropic with the caller's own credential, which no other route gets.

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::profile::Profile;
use http::HeaderMap;

use super::{BaseUrl, Caller};
use crate::config::{ResolvedConfig, SendPolicy};
use crate::credential::{Billing, Credential};
use crate::routing::target::Target;

/// Its name in the log and in a client key's scope.
const PROVIDER: &str = "claude-login";

/// How all of Anthropic's API keys and tokens start.
pub(super) const ANY_TOKEN: &str = "sk-ant-";
pub(super) const SUBSCRIPTION_TOKEN: &str = "sk-ant-oat";

/// Whether the request has a credential that starts with `prefix`.
pub(super) fn has_token(headers: &HeaderMap, prefix: &str) -> bool {
    let mut shown = ["authorization", "x-api-key"].into_iter().flat_map(|name| headers.get_all(name));
    shown.any(|value| value.as_bytes().split(|byte| *byte == b' ').any(|word| word.starts_with(prefix.as_bytes())))
}

/// `None` unless `model` is one of Anthropic's own ids, and the caller brought what it needs.
pub(super) fn target(config: &ResolvedConfig, model: &str, caller: &Caller) -> Option<Target> {
    let settings = &config.settings.claude_code;
    let is_callers = caller.speaks_messages && caller.has_anthropic_credential && !caller.has_chatgpt_login;
    if !is_callers || !model.starts_with("claude") || model.contains('/') || settings.native_passthrough == Some(false)
    {
        return None;
    }
    let billing = if caller.has_claude_subscription { Billing::Plan } else { Billing::Metered };
    Some(Target {
        provider: PROVIDER.to_owned(),
        protocol: UpstreamProtocol::Anthropic,
        base_url: BaseUrl::new(&settings.anthropic_url().ok()?, None).ok()?,
        path: None,
        credentials: [Credential::from_caller(billing)].into(),
        is_local: false,
        send_policy: SendPolicy::default(),
        headers: HeaderMap::new(),
        proxy: None,
        websockets: false,
        profile: Profile { model: model.to_owned(), ..Profile::default() },
        weight: 1,
        price: None,
    })
}
