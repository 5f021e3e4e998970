//! Builds the target for a provider and a model: where requests go, in which protocol and with which credentials.

use std::sync::Arc;

use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::profile::{Dialect, Host, Profile, is_premium_tier};
use ferrodex_wire::{ClientKind, UpstreamProtocol};
use http::HeaderName;
use http::header::AUTHORIZATION;

use super::target::Target;
use super::{BaseUrl, Caller, profile};
use crate::catalog::{KnownModels, ModelFacts};
use crate::config::file::{KeyTransport, RequestKind};
use crate::config::{Access, CHATGPT_URL, Cloud, ConfiguredAuth, OPENAI_URL, Provider, ResolvedConfig, protocol_of};
use crate::credential::{ApiKey, Billing, Credential, KeyValue, SecretSource};
use crate::model_id::{NATIVE, is_native_id};
use crate::price::TierPrices;

pub(super) struct TargetBuilder<'a> {
    pub(super) config: &'a ResolvedConfig,
    pub(super) known: &'a KnownModels,
    pub(super) caller: &'a Caller,
    /// The model id asked for the priority tier.
    pub(super) is_fast: bool,
}

impl TargetBuilder<'_> {
    pub(super) fn build(&self, provider: &Provider, model: &str) -> Result<Target, Failure> {
        if self.caller.native_route_is_closed && provider.name == NATIVE {
            return Err(super::native_route_closed(model));
        }
        let is_side_call = self.caller.kind == RequestKind::SideCall;
        let is_for_codex_alone = provider.is_named_login() || (provider.is_forward() && is_side_call);
        if is_for_codex_alone && self.caller.client.is_some_and(|client| client != ClientKind::Codex) {
            return Err(only_for_codex(model));
        }
        if provider.is_named_login() && self.caller.has_named_key {
            let message =
                format!("`{}` is the operator's own ChatGPT login, which no client key may use", provider.name);
            return Err(Failure::new(FailureKind::Auth, message));
        }
        if provider.is_forward() && self.caller.is_foreign_to_openai() {
            let message = format!(
                "`{model}` would go to OpenAI, and this client has no ChatGPT login; name a model as PROVIDER/MODEL \
                 (`ferrodex models list` shows them), or map this id in `claudeCode.modelMap`. {}",
                how_to_use_a_key(model)
            );
            return Err(Failure::new(FailureKind::UnknownModel, message));
        }
        if provider.is_forward() && !self.may_forward_credential(provider) {
            return Err(only_for_codex(model));
        }
        let Access { mut credential, headers, proxy } =
            provider.access.clone().map_err(|message| Failure::new(FailureKind::Auth, message))?;
        if let (None, Err(message)) = (&proxy, &self.config.proxy) {
            return Err(Failure::new(FailureKind::Auth, message));
        }

        let facts = self.known.facts(self.config, provider, model);
        let protocol = match facts.protocol {
            Some(models_own) if !provider.uses_chatgpt_login() => models_own,
            _ => provider.protocol_for(model),
        };
        let (mut base_url, dialect) = self.endpoint(provider, protocol);
        let mut host = Host::Direct;
        if let Some(cloud) = &provider.cloud {
            let has_key = provider.secret_source(None).is_none_or(SecretSource::yields_api_key);
            // A command gives Vertex an access token, and not an express key.
            let is_token = !provider.settings.api_key_command.is_empty() || matches!(credential, ConfiguredAuth::None);
            let endpoint = cloud.endpoint(model, protocol, &provider.address, has_key && !is_token);
            if endpoint.needs_login && has_key && !is_token {
                credential = cloud_login(provider, cloud, model)?;
            }
            (base_url, host) = (endpoint.base_url, endpoint.host);
        }
        let base_url = BaseUrl::new(&base_url, provider.address.query.as_deref()).map_err(|error| {
            Failure::new(FailureKind::Invalid, format!("the `baseUrl` of `{}` is not a URL: {error}", provider.name))
        })?;
        let takes_images = facts.images == Some(true) || dialect.is_openai();
        let takes_tools = facts.tools != Some(false);
        let prices = self.prices(provider, model, dialect, &facts);
        let mut profile = profile::build(self.config, provider, model, protocol, dialect, facts);
        profile.host = host;
        if self.caller.kind == RequestKind::Subagent {
            profile::lower_effort_cap(&mut profile, self.config.settings.subagent_effort_cap.as_deref());
        }
        profile::set_service_tier(&mut profile, self.config, provider, self.is_fast);
        if self.caller.speaks_messages {
            profile::cap_stated_output_limit(&mut profile);
        }
        let is_premium_tier = self.uses_premium_tier(&profile, protocol);
        let price = if is_premium_tier { prices.priority.clone() } else { prices.standard.clone() };
        let is_paid_by_others = provider.uses_chatgpt_login() || provider.address.is_local();
        let usually_has_websockets =
            provider.uses_chatgpt_login() || provider.address.is_openai() || provider.is_azure();
        let has_websockets = provider.settings.websockets.unwrap_or(usually_has_websockets);
        Ok(Target {
            provider: provider.name.clone(),
            protocol,
            base_url,
            path: custom_path(provider, protocol),
            credentials: credentials(&credential, provider, protocol, dialect),
            is_free: is_paid_by_others && prices.standard.is_none() && price.is_none(),
            is_premium_tier,
            takes_images,
            takes_tools,
            send_policy: provider.send_policy,
            headers,
            proxy,
            weight: 1,
            websockets: protocol == UpstreamProtocol::Responses && has_websockets,
            price,
            prices,
            listed_models: self.known.listed.get(&provider.name).cloned(),
            profile,
        })
    }

    /// Whether the caller's own credential may go to OpenAI. A placeholder never does, since the conversation would go
    /// with it. Another agent may send only an API key, and only to OpenAI's API.
    fn may_forward_credential(&self, provider: &Provider) -> bool {
        let Caller { client, has_openai_key, has_chatgpt_login, .. } = *self.caller;
        match client {
            None | Some(ClientKind::Codex) => true,
            Some(client) if client.is_other_agent() => {
                has_openai_key && self.endpoint(provider, provider.protocol).1 != Dialect::ChatGpt
            }
            Some(_) => has_openai_key || has_chatgpt_login,
        }
    }

    fn prices(&self, provider: &Provider, model: &str, dialect: Dialect, facts: &ModelFacts) -> TierPrices {
        // The plan pays, so the model's list price does not apply.
        let configured = (dialect == Dialect::ChatGpt).then(|| ModelFacts::from_config(self.config, provider, model));
        let facts = configured.as_ref().unwrap_or(facts);
        let flex_by_preset = || Some(facts.price.as_ref()?.scaled(provider.preset?.flex_factor?));
        TierPrices {
            standard: facts.price.clone(),
            priority: facts.priority_price.clone(),
            flex: facts.flex_price.clone().or_else(flex_by_preset),
        }
    }

    /// Whether sends ask for a service tier that costs more, because of the config, the model id or the request.
    fn uses_premium_tier(&self, profile: &Profile, protocol: UpstreamProtocol) -> bool {
        if let Some(tier) = profile.extra_body.get("service_tier") {
            return tier.as_str().is_some_and(is_premium_tier);
        }
        // A Responses request keeps its own `service_tier` only if it is spliced.
        let is_passed_on = protocol != UpstreamProtocol::Responses || profile.dialect.is_openai();
        let is_dropped =
            protocol != UpstreamProtocol::Anthropic && profile.drop_params.iter().any(|field| field == "service_tier");
        self.caller.premium_tier_protocol == Some(protocol) && is_passed_on && !is_dropped
    }

    /// The base URL at which the provider serves `protocol`, and the dialect that is spoken there.
    fn endpoint(&self, provider: &Provider, protocol: UpstreamProtocol) -> (String, Dialect) {
        let address = &provider.address;
        let base_url = match other_protocols_url(provider, protocol) {
            Some(url) => url.to_owned(),
            None if address.is_foundry() && protocol == UpstreamProtocol::Anthropic => {
                format!("{}/anthropic", address.origin())
            }
            None => address.base_for(protocol).to_owned(),
        };
        if provider.uses_chatgpt_login() {
            // Codex has an API key in place of a ChatGPT login, and such a key works only at OpenAI's API.
            let needs_api = provider.is_forward() && self.caller.has_api_key && base_url == CHATGPT_URL;
            return if needs_api { (OPENAI_URL.to_owned(), Dialect::OpenAi) } else { (base_url, Dialect::ChatGpt) };
        }
        let is_openai = provider.address.is_openai() || provider.quirks.openai_backed;
        let dialect = match protocol {
            UpstreamProtocol::Responses if provider.is_azure() => Dialect::Azure,
            UpstreamProtocol::Responses if is_openai => Dialect::OpenAi,
            _ => Dialect::Portable,
        };
        (base_url, dialect)
    }
}

fn only_for_codex(model: &str) -> Failure {
    let message = format!(
        "`{model}` would use a ChatGPT login, which only Codex may; name another model as PROVIDER/MODEL \
         (`ferrodex models list` shows them). {}",
        how_to_use_a_key(model)
    );
    Failure::new(FailureKind::Auth, message)
}

fn how_to_use_a_key(model: &str) -> String {
    format!(
        "To use OpenAI's models with an API key, run `ferrodex provider add openai-apikey` and name \
         `openai-apikey/{}`",
        if is_native_id(model) { model } else { "MODEL" }
    )
}

/// The cloud's own login, for a model that the provider's key does not serve.
fn cloud_login(provider: &Provider, cloud: &Cloud, model: &str) -> Result<ConfiguredAuth, Failure> {
    let source = cloud.login(&provider.settings).map_err(|key| {
        let name = &provider.name;
        let message = format!("the key of `{name}` serves only Gemini; for `{model}`, set `providers.{name}.{key}`");
        Failure::new(FailureKind::Auth, message)
    })?;
    Ok(ConfiguredAuth::Keys([ApiKey { id: None, value: KeyValue::Fetched(source) }].into()))
}

/// Some presets serve a second protocol at another URL than their usual one.
fn other_protocols_url(provider: &Provider, protocol: UpstreamProtocol) -> Option<&'static str> {
    if protocol == provider.protocol {
        return None;
    }
    let other_urls = &provider.hosted_preset()?.other_urls;
    let (_, url) = other_urls.iter().find(|(adapter, _)| protocol_of(adapter) == Some(protocol))?;
    Some(url)
}

fn credentials(
    auth: &ConfiguredAuth,
    provider: &Provider,
    protocol: UpstreamProtocol,
    dialect: Dialect,
) -> Arc<[Credential]> {
    match auth {
        ConfiguredAuth::None => [Credential::anonymous()].into(),
        ConfiguredAuth::Forward if dialect == Dialect::ChatGpt => [Credential::from_caller(Billing::Plan)].into(),
        ConfiguredAuth::Forward => [Credential::from_caller(Billing::Metered)].into(),
        ConfiguredAuth::Keys(keys) => {
            let is_claude_on_foundry = provider.address.is_foundry() && protocol == UpstreamProtocol::Anthropic;
            let named_header = provider.key_header.clone().filter(|_| !is_claude_on_foundry);
            let header = named_header.unwrap_or_else(|| usual_key_header(provider, protocol));
            keys.iter().map(|key| Credential::api_key(key, header.clone())).collect()
        }
    }
}

fn usual_key_header(provider: &Provider, protocol: UpstreamProtocol) -> HeaderName {
    let wants_bearer = provider.settings.api_key_transport == Some(KeyTransport::Bearer);
    let is_express_key = protocol == UpstreamProtocol::Gemini && provider.settings.api_key_command.is_empty();
    match protocol {
        _ if provider.cloud.is_some() && !is_express_key => AUTHORIZATION,
        UpstreamProtocol::Anthropic if wants_bearer => AUTHORIZATION,
        UpstreamProtocol::Anthropic => HeaderName::from_static("x-api-key"),
        UpstreamProtocol::Gemini => HeaderName::from_static("x-goog-api-key"),
        UpstreamProtocol::Responses | UpstreamProtocol::Chat if provider.is_azure() => {
            HeaderName::from_static("api-key")
        }
        _ => AUTHORIZATION,
    }
}

/// The route that the config gives in place of the protocol's usual one.
fn custom_path(provider: &Provider, protocol: UpstreamProtocol) -> Option<String> {
    match protocol {
        UpstreamProtocol::Responses => provider.settings.responses_path.clone(),
        UpstreamProtocol::Chat => provider.settings.chat_completions_path.clone(),
        _ => None,
    }
}
