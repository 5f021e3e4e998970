//! The route to Anthropic with the caller's own credential, which no other route gets.

use ferrodex_wire::UpstreamProtocol;

use super::{BaseUrl, Caller};
use crate::config::ResolvedConfig;
use crate::credential::{Billing, Credential};
use crate::model_id::{CLAUDE_LOGIN, is_anthropic_id};
use crate::routing::target::Target;

/// `None` unless `model` is one of Anthropic's own ids, and the caller sent an Anthropic credential.
pub(super) fn target(config: &ResolvedConfig, model: &str, caller: &Caller) -> Option<Target> {
    let base_url = config.claude_login_url.as_deref()?;
    let has_own_credential = caller.speaks_messages && caller.has_anthropic_credential && !caller.has_chatgpt_login;
    if !has_own_credential || !is_anthropic_id(model) || caller.native_route_is_closed {
        return None;
    }
    let billing = if caller.has_claude_subscription { Billing::Plan } else { Billing::Metered };
    let base_url = BaseUrl::new(base_url, None).ok()?;
    let credential = Credential::from_caller(billing);
    let target = Target::unconfigured(CLAUDE_LOGIN, model, UpstreamProtocol::Anthropic, base_url, credential);
    Some(Target { is_free: true, ..target })
}
