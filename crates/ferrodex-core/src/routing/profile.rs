//! From a provider and a model to the target: its address, its credential, and all that an encoder may know.

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::model::signature::ReasoningFormat;
use ferrodex_wire::profile::{CacheRetention, Dialect, Profile};
use ferrodex_wire::quirks::{Quirks, ThinkSwitch};
use http::HeaderName;
use http::header::AUTHORIZATION;

use super::{BaseUrl, Router};
use crate::catalog::ModelFacts;
use crate::config::file::{self, KeyTransport};
use crate::config::{Access, CHATGPT_URL, ConfiguredAuth, OPENAI_URL, Provider};
use crate::credential::{Billing, Credential};
use crate::routing::target::Target;

impl Router<'_> {
    pub(super) fn target(&self, provider: &Provider, model: &str) -> Result<Target, Failure> {
        if provider.is_forward() && self.caller.is_foreign_to_openai() {
            let words = format!(
                "`{model}` would go to OpenAI, and this client has no ChatGPT login; name a model as PROVIDER/MODEL \
                 (`ferrodex models list` shows them), or map this id in `claudeCode.modelMap`"
            );
            return Err(Failure::new(FailureKind::UnknownModel, words));
        }
        let Access { credential, headers, proxy } =
            provider.access.clone().map_err(|fault| Failure::new(FailureKind::Auth, fault))?;
        let facts = self.known.facts(self.config, provider, model);
        let protocol = facts.protocol.filter(|_| !provider.is_forward()).unwrap_or(provider.protocol);
        let elsewhere = provider.preset_at_home().filter(|_| protocol != provider.protocol).and_then(|preset| {
            preset.other_urls.iter().find(|(adapter, _)| crate::config::protocol_of(adapter) == Some(protocol))
        });
        let base_url = elsewhere.map_or(provider.address.base_for(protocol), |(_, url)| url);
        let (base_url, dialect) = match protocol {
            _ if provider.is_forward() && self.caller.has_api_key && base_url == CHATGPT_URL => {
                (OPENAI_URL, Dialect::OpenAi)
            }
            _ if provider.is_forward() => (base_url, Dialect::ChatGpt),
            UpstreamProtocol::Responses if provider.is_azure() => (base_url, Dialect::Azure),
            UpstreamProtocol::Responses if provider.address.is_openai() || provider.quirks.openai_backed => {
                (base_url, Dialect::OpenAi)
            }
            _ => (base_url, Dialect::Portable),
        };
        let base_url = BaseUrl::new(base_url, provider.address.query.as_deref()).map_err(|error| {
            Failure::new(FailureKind::Invalid, format!("the `baseUrl` of `{}` is not a URL: {error}", provider.name))
        })?;
        let has_sockets = provider.is_forward() || provider.address.is_openai() || provider.is_azure();
        Ok(Target {
            provider: provider.name.clone(),
            protocol,
            base_url,
            path: custom_path(provider, protocol),
            credentials: match credential {
                ConfiguredAuth::None => [Credential::anonymous()].into(),
                ConfiguredAuth::Forward if dialect == Dialect::ChatGpt => {
                    [Credential::from_caller(Billing::Plan)].into()
                }
                ConfiguredAuth::Forward => [Credential::from_caller(Billing::Metered)].into(),
                ConfiguredAuth::Keys(keys) => {
                    let header = key_header(provider, protocol);
                    keys.iter().map(|key| Credential::api_key(key, header.clone())).collect()
                }
            },
            is_local: provider.address.is_local(),
            send_policy: provider.send_policy,
            headers,
            proxy,
            weight: 1,
            websockets: protocol == UpstreamProtocol::Responses && provider.settings.websockets.unwrap_or(has_sockets),
            price: match dialect {
                Dialect::ChatGpt => provider.settings.model_costs.get(model).copied(),
                _ => facts.price,
            },
            profile: self.profile(provider, model, protocol, dialect, facts),
        })
    }

    fn profile(
        &self,
        provider: &Provider,
        model: &str,
        protocol: UpstreamProtocol,
        dialect: Dialect,
        facts: ModelFacts,
    ) -> Profile {
        let (top, file) = (&self.config.settings, &provider.settings);
        let mut effort_map = file.reasoning_effort_map.clone();
        effort_map.extend(file.model_reasoning_effort_map.get(model).cloned().unwrap_or_default());
        if facts.reasons == Some(false) {
            effort_map.clear();
        }
        let mut pins = top.model_pinned_efforts.iter();
        let pinned = pins.find(|(id, _)| id.split_once('/') == Some((&provider.name, model))).map(|(_, effort)| effort);
        let default_max_output = file.model_max_output_tokens.get(model).copied().or(file.default_max_output_tokens);
        let caps = [top.effort_cap.as_deref(), provider.preset.and_then(|preset| preset.effort_cap)];
        let usually_takes_documents =
            dialect.is_openai() || matches!(protocol, UpstreamProtocol::Anthropic | UpstreamProtocol::Gemini);
        let mut profile = Profile {
            model: model.to_owned(),
            dialect,
            quirks: quirks(provider, model, &facts),
            effort_map,
            pinned_effort: pinned.or(top.model_pinned_efforts.get(model)).cloned(),
            effort_cap: (ferrodex_wire::profile::EFFORTS.into_iter())
                .find(|effort| caps.contains(&Some(effort)))
                .map(str::to_owned),
            efforts: facts.efforts,
            default_effort: facts.default_effort,
            thinking_types: facts.thinking_types,
            context_window: facts.context_window,
            output_cap: facts.output_cap,
            default_max_output: default_max_output.map(u64::from),
            no_reasoning: facts.reasons == Some(false),
            no_images: facts.images == Some(false),
            no_documents: !facts.documents.unwrap_or(usually_takes_documents),
            cache_retention: match file.cache_retention.or(top.cache_retention) {
                Some(file::CacheRetention::None) => CacheRetention::None,
                Some(file::CacheRetention::Short) | None => CacheRetention::Short,
                Some(file::CacheRetention::Long) => CacheRetention::Long,
            },
            extra_body: file.extra_body.clone(),
            drop_params: dropped(provider, model),
        };
        // Such a client must state a limit, so the configured one would never apply; and many servers count the limit
        // against the window.
        if self.caller.speaks_messages {
            let cap = profile.output_cap.into_iter().chain(profile.default_max_output).min();
            profile.output_cap = cap.or(profile.context_window.map(|window| window / 3));
        }
        if let Some(routing) = &file.open_router_routing {
            let snake = |key: &str| if key == "allowFallbacks" { "allow_fallbacks" } else { key }.to_owned();
            let routing = || routing.iter().map(|(key, value)| (snake(key), value.clone())).collect();
            profile.extra_body.entry("provider").or_insert_with(routing);
        }
        let has_tiers = file.supports_service_tier.unwrap_or(dialect.is_openai());
        if top.fast_mode == Some(false) || file.supports_service_tier == Some(false) {
            profile.drop_params.push("service_tier".to_owned());
        } else if has_tiers && (self.is_fast || top.fast_mode == Some(true)) {
            profile.extra_body.entry("service_tier").or_insert("priority".into());
        }
        profile
    }
}

/// The route that the config gives in place of the protocol's usual one.
fn custom_path(provider: &Provider, protocol: UpstreamProtocol) -> Option<String> {
    match protocol {
        UpstreamProtocol::Responses => provider.settings.responses_path.clone(),
        UpstreamProtocol::Chat => provider.settings.chat_completions_path.clone(),
        UpstreamProtocol::Anthropic | UpstreamProtocol::Gemini => None,
    }
}

fn key_header(provider: &Provider, protocol: UpstreamProtocol) -> HeaderName {
    provider.key_header.clone().unwrap_or_else(|| match protocol {
        UpstreamProtocol::Anthropic if provider.settings.api_key_transport == Some(KeyTransport::Bearer) => {
            AUTHORIZATION
        }
        UpstreamProtocol::Anthropic => HeaderName::from_static("x-api-key"),
        UpstreamProtocol::Gemini => HeaderName::from_static("x-goog-api-key"),
        UpstreamProtocol::Responses | UpstreamProtocol::Chat if provider.is_azure() => {
            HeaderName::from_static("api-key")
        }
        UpstreamProtocol::Responses | UpstreamProtocol::Chat => AUTHORIZATION,
    })
}

pub(crate) fn quirks(provider: &Provider, model: &str, facts: &ModelFacts) -> Quirks {
    let file = &provider.settings;
    let is_in = |models: &[String]| models.iter().any(|id| id == model);
    let mut quirks = provider.quirks.clone();
    // Whoever writes down a model's efforts means them to be sent.
    let has_ladder = facts.efforts.as_ref().is_some_and(|efforts| !efforts.is_empty())
        || !file.reasoning_effort_map.is_empty()
        || file.model_reasoning_effort_map.contains_key(model);
    for (applies, switch) in [
        (is_in(&file.thinking_toggle_models), ThinkSwitch::Type),
        (is_in(&file.thinking_budget_models), ThinkSwitch::Budget),
    ] {
        if applies && !quirks.think.contains(&switch) {
            quirks.think.push(switch);
        }
    }
    if facts.reasons == Some(false) {
        quirks.think.clear();
    } else if has_ladder && quirks.think.is_empty() {
        quirks.think.push(ThinkSwitch::Effort);
    }
    if is_in(&file.preserve_reasoning_content_models) {
        quirks.replay.get_or_insert(ReasoningFormat::ReasoningContent);
    }
    // A gateway that passes requests on as they are leaves these vendors' rules in force.
    if quirks.mixed_wire && ["deepseek", "kimi"].iter().any(|vendor| model.contains(vendor)) {
        (quirks.replay_required, quirks.no_forced_tool) = (true, true);
        quirks.no_json_schema |= model.contains("deepseek");
        quirks.ref_alone |= model.contains("kimi");
    }
    quirks.no_sampling |= facts.sampling == Some(false);
    quirks.reasoning_split |= is_in(&file.reasoning_split_models);
    quirks.no_json_schema |= is_in(&file.no_structured_output_models);
    quirks.no_forced_tool |= is_in(&file.auto_tool_choice_only_models);
    quirks
}

fn dropped(provider: &Provider, model: &str) -> Vec<String> {
    let file = &provider.settings;
    let lists: [(_, &[&str]); 4] = [
        (&file.no_temperature_models, &["temperature"]),
        (&file.no_top_p_models, &["top_p"]),
        (&file.no_penalty_models, &["frequency_penalty", "presence_penalty"]),
        (&file.no_structured_output_models, &["response_format"]),
    ];
    let refused = lists.into_iter().filter(|(models, _)| models.iter().any(|id| id == model));
    refused.flat_map(|(_, members)| members).map(|&member| member.to_owned()).chain(file.drop_params.clone()).collect()
}
