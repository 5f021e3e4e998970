//! The route to Anthropic with the caller's own credential, which no other route gets.

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::profile::Profile;
use http::HeaderMap;

use super::{BaseUrl, Caller};
use crate::config::{ResolvedConfig, SendPolicy};
use crate::credential::{Billing, Credential};
use crate::model_id::{CLAUDE_LOGIN, is_anthropic_id};
use crate::price::TierPrices;
use crate::routing::target::Target;

/// `None` unless `model` is one of Anthropic's own ids, and the caller sent an Anthropic credential.
pub(super) fn target(config: &ResolvedConfig, model: &str, caller: &Caller) -> Option<Target> {
    let base_url = config.claude_login_url.as_deref()?;
    let has_own_credential = caller.speaks_messages && caller.has_anthropic_credential && !caller.has_chatgpt_login;
    if !has_own_credential || !is_anthropic_id(model) || caller.native_route_is_closed {
        return None;
    }
    let billing = if caller.has_claude_subscription { Billing::Plan } else { Billing::Metered };
    Some(Target {
        provider: CLAUDE_LOGIN.to_owned(),
        protocol: UpstreamProtocol::Anthropic,
        base_url: BaseUrl::new(base_url, None).ok()?,
        path: None,
        credentials: [Credential::from_caller(billing)].into(),
        is_free: true,
        is_premium_tier: false,
        send_policy: SendPolicy::default(),
        headers: HeaderMap::new(),
        proxy: None,
        websockets: false,
        profile: Profile { model: model.to_owned(), ..Profile::default() },
        weight: 1,
        price: None,
        prices: TierPrices::default(),
        listed_models: None,
    })
}
