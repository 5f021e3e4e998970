//! The routes of a search: to a plain search API, or to a model whose vendor searches for it.

use std::sync::Arc;

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::families::family_of;
use ferrodex_wire::model::search::SearchOptions;
use http::HeaderName;
use http::header::AUTHORIZATION;
use serde_json::{Value, json};

use super::target::Target;
use super::{BaseUrl, Route};
use crate::config::{Provider, ResolvedConfig, SearchApiAccess};
use crate::credential::Credential;
use crate::price::Price;

/// What the log has in place of a model's name.
const SEARCH_MODEL: &str = "search";
/// How often a vendor's model may search for one query.
const MAX_VENDOR_SEARCHES: usize = 3;
/// xAI refuses a longer list of domains.
const MAX_XAI_DOMAINS: usize = 5;

/// `is_priced` says that the config gives the cost of one search.
pub(crate) fn search_api_route(
    config: &ResolvedConfig,
    access: &SearchApiAccess,
    is_priced: bool,
) -> Result<Route, Failure> {
    let SearchApiAccess { api, address, key } = access;
    config.proxy.as_ref().map_err(|message| Failure::new(FailureKind::Auth, message))?;
    let facts = api.facts();
    let base = address.as_str().strip_suffix(&facts.path).unwrap_or(address.as_str());
    let base_url = BaseUrl::new(base, address.query.as_deref())
        .map_err(|error| Failure::new(FailureKind::Invalid, format!("`webSearchSidecar.baseUrl`: {error}")))?;
    let header = facts.key_header.as_ref().and_then(|name| HeaderName::try_from(name).ok()).unwrap_or(AUTHORIZATION);
    let credential = key.as_ref().map_or_else(Credential::anonymous, |key| Credential::api_key(key, header));
    let target = Target::unconfigured(api.name(), SEARCH_MODEL, UpstreamProtocol::Search(*api), base_url, credential);
    let has_known_cost = is_priced || facts.key_variables.is_empty();
    Ok(Route::single(Target { price: has_known_cost.then(Price::default), ..target }))
}

/// The vendors that run a search for their models. No other server is sent a hosted tool, since it might take the
/// tool for a function, or ignore it and let the model make the results up.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SearchVendor {
    OpenAi,
    Anthropic,
    Google,
    Xai,
    OpenRouter,
}

impl SearchVendor {
    fn of(provider: &Provider, protocol: UpstreamProtocol, model: &str) -> Option<Self> {
        let is_openai = provider.uses_chatgpt_login() || provider.address.is_openai() || provider.quirks.openai_backed;
        match (provider.preset.map(|preset| preset.name), protocol) {
            (Some("xai"), _) => Some(Self::Xai),
            (Some("openrouter"), _) => Some(Self::OpenRouter),
            (_, UpstreamProtocol::Responses) if is_openai || provider.is_azure() => Some(Self::OpenAi),
            (Some("bedrock"), _) => None,
            (_, UpstreamProtocol::Anthropic) if family_of(model) == Some("claude") => Some(Self::Anthropic),
            (_, UpstreamProtocol::Gemini) => Some(Self::Google),
            _ => None,
        }
    }

    fn tool(self, options: &SearchOptions) -> Value {
        let allowed = Some(&options.allowed_domains).filter(|domains| !domains.is_empty());
        // Vendors take only one of the two lists.
        let blocked = Some(&options.blocked_domains).filter(|domains| !domains.is_empty() && allowed.is_none());
        let few = |domains: &&Vec<String>| domains.len() <= MAX_XAI_DOMAINS;
        let mut tool = match self {
            Self::OpenAi => json!({"type": "web_search", "external_web_access": !options.is_index_only,
                "filters": allowed.map(|domains| json!({"allowed_domains": domains})), "user_location": options.location}),
            Self::Anthropic => {
                json!({"type": "web_search_20250305", "name": "web_search", "max_uses": MAX_VENDOR_SEARCHES,
                "allowed_domains": allowed, "blocked_domains": blocked, "user_location": options.location})
            }
            Self::Google => json!({"googleSearch": {}}),
            Self::Xai => {
                json!({"type": "web_search", "allowed_domains": allowed.filter(few), "excluded_domains": blocked.filter(few)})
            }
            Self::OpenRouter => json!({"type": "openrouter:web_search",
                "parameters": {"max_uses": MAX_VENDOR_SEARCHES, "allowed_domains": allowed}}),
        };
        remove_nulls(&mut tool);
        tool
    }
}

fn remove_nulls(value: &mut Value) {
    if let Value::Object(members) = value {
        members.retain(|_, member| !member.is_null());
        members.values_mut().for_each(remove_nulls);
    }
}

/// Whether `model` can be the `routed` backend.
pub fn vendor_searches(provider: &Provider, model: &str) -> bool {
    SearchVendor::of(provider, provider.protocol, model).is_some()
}

impl Route {
    /// Gives each model its vendor's search tool, and leaves out those whose vendor has none.
    pub(crate) fn with_search_tool(
        mut self,
        config: &ResolvedConfig,
        options: &SearchOptions,
    ) -> Result<Self, Failure> {
        let first_label = self.targets[0].label();
        self.targets.retain_mut(|target| {
            let Some(provider) = config.provider(&target.provider).filter(|_| !target.is_search_api()) else {
                return target.is_search_api();
            };
            let Some(vendor) = SearchVendor::of(provider, target.protocol, &target.profile.model) else { return false };
            let target = Arc::make_mut(target);
            target.profile.extra_body.insert("tools".to_owned(), json!([vendor.tool(options)]));
            if vendor == SearchVendor::Xai && target.protocol == UpstreamProtocol::Chat {
                target.protocol = UpstreamProtocol::Responses;
                target.path = provider.settings.responses_path.clone();
            }
            true
        });
        if self.targets.is_empty() {
            let message = format!(
                "the provider of `{first_label}` is not known to search; set `webSearchSidecar.model` to a model of \
                 Anthropic, Google, OpenAI, xAI or OpenRouter"
            );
            return Err(Failure::new(FailureKind::Invalid, message));
        }
        Ok(self)
    }
}
