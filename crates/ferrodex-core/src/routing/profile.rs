//! Builds a target's [`Profile`], which is all that an encoder may know about the model that it writes for.

use std::collections::BTreeMap;

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::families::Traits;
use ferrodex_wire::model::signature::ReasoningFormat;
use ferrodex_wire::profile::{CacheRetention, Dialect, EFFORTS, Host, Profile};
use ferrodex_wire::quirks::{Quirks, ThinkSwitch};
use serde_json::{Map, Value};

use crate::catalog::ModelFacts;
use crate::config::file::{self, ProviderFile};
use crate::config::{Provider, ResolvedConfig};

pub(super) fn build(
    config: &ResolvedConfig,
    provider: &Provider,
    model: &str,
    protocol: UpstreamProtocol,
    dialect: Dialect,
    facts: ModelFacts,
) -> Profile {
    let settings = &provider.settings;
    let no_reasoning = facts.reasons == Some(false);
    let default_max_output =
        settings.model_max_output_tokens.get(model).copied().or(settings.default_max_output_tokens);
    let usually_takes_documents = dialect.is_openai()
        || matches!(protocol, UpstreamProtocol::Anthropic | UpstreamProtocol::Gemini | UpstreamProtocol::Converse);
    Profile {
        model: model.to_owned(),
        dialect,
        host: Host::Direct,
        quirks: quirks(provider, model, &facts),
        effort_map: if no_reasoning { BTreeMap::new() } else { effort_map(settings, model) },
        pinned_effort: pinned_effort(config, provider, model),
        effort_cap: lowest_effort([
            config.settings.effort_cap.as_deref(),
            provider.preset.and_then(|preset| preset.effort_cap),
        ]),
        efforts: facts.efforts,
        default_effort: facts.default_effort,
        thinking_types: facts.thinking_types,
        context_window: facts.context_window,
        configured_window: ModelFacts::from_config(config, provider, model).context_window,
        output_cap: facts.output_cap,
        default_max_output: default_max_output.map(u64::from),
        no_reasoning,
        no_images: facts.images == Some(false),
        image_limits: super::image_limits::of(provider, model, protocol, dialect),
        no_documents: !facts.documents.unwrap_or(usually_takes_documents),
        cache_retention: match settings.cache_retention.or(config.settings.cache_retention) {
            Some(file::CacheRetention::None) => CacheRetention::None,
            Some(file::CacheRetention::Short) | None => CacheRetention::Short,
            Some(file::CacheRetention::Long) => CacheRetention::Long,
        },
        extra_body: extra_body(settings),
        drop_params: dropped_params(settings, model),
    }
}

/// Asks for the priority tier, or removes the client's own `service_tier` where the config rules tiers out.
pub(super) fn set_service_tier(profile: &mut Profile, config: &ResolvedConfig, provider: &Provider, is_fast: bool) {
    let fast_mode = config.settings.fast_mode;
    let supports_tiers = provider.settings.supports_service_tier;
    if fast_mode == Some(false) || supports_tiers == Some(false) {
        profile.drop_params.push("service_tier".to_owned());
        return;
    }
    let wants_priority = is_fast || fast_mode == Some(true);
    if wants_priority && supports_tiers.unwrap_or(profile.dialect.is_openai()) {
        profile.extra_body.entry("service_tier").or_insert("priority".into());
    }
}

/// A Messages client must state an output limit, so the configured default would never apply. It is used as a cap
/// instead. With no limit known the cap is a third of the window, because many servers count the limit against it.
pub(super) fn cap_stated_output_limit(profile: &mut Profile) {
    let known_cap = [profile.output_cap, profile.default_max_output].into_iter().flatten().min();
    profile.output_cap = known_cap.or(profile.context_window.map(|window| window / 3));
}

/// The provider's quirks, with those that its settings and the catalog add for this model.
pub(crate) fn quirks(provider: &Provider, model: &str, facts: &ModelFacts) -> Quirks {
    let settings = &provider.settings;
    let is_in = |models: &[String]| models.iter().any(|id| id == model);
    let mut quirks = provider.quirks.clone();

    for (models, switch) in
        [(&settings.thinking_toggle_models, ThinkSwitch::Type), (&settings.thinking_budget_models, ThinkSwitch::Budget)]
    {
        if is_in(models) && !quirks.think.contains(&switch) {
            quirks.think.push(switch);
        }
    }
    // If a model's efforts are known, an effort is sent even where no quirk says how.
    let has_efforts = facts.efforts.as_ref().is_some_and(|efforts| !efforts.is_empty())
        || !settings.reasoning_effort_map.is_empty()
        || settings.model_reasoning_effort_map.contains_key(model);
    if facts.reasons == Some(false) {
        quirks.think.clear();
    } else if has_efforts && quirks.think.is_empty() {
        quirks.think.push(ThinkSwitch::Effort);
    }
    if is_in(&settings.preserve_reasoning_content_models) {
        quirks.replay.get_or_insert(ReasoningFormat::ReasoningContent);
    }
    if quirks.mixed_wire {
        for quirk in &Traits::of(model).vendor_quirks {
            // A test of the table checks that each is known.
            let _ = quirks.add(quirk);
        }
    }
    quirks.alternate_roles |= facts.alternates_roles == Some(true);
    quirks.no_sampling |= facts.sampling == Some(false);
    quirks.reasoning_split |= is_in(&settings.reasoning_split_models);
    quirks.no_json_schema |= is_in(&settings.no_structured_output_models);
    quirks.no_forced_tool |= is_in(&settings.auto_tool_choice_only_models);
    quirks
}

/// The provider's names for efforts. An entry for the model replaces one for the whole provider.
fn effort_map(settings: &ProviderFile, model: &str) -> BTreeMap<String, String> {
    let mut map = settings.reasoning_effort_map.clone();
    map.extend(settings.model_reasoning_effort_map.get(model).cloned().unwrap_or_default());
    map
}

/// An entry for `provider/model` wins over one for the bare model.
fn pinned_effort(config: &ResolvedConfig, provider: &Provider, model: &str) -> Option<String> {
    let pinned = &config.settings.model_pinned_efforts;
    if pinned.is_empty() {
        return None;
    }
    pinned.get(&format!("{}/{model}", provider.name)).or_else(|| pinned.get(model)).cloned()
}

pub(super) fn lower_effort_cap(profile: &mut Profile, cap: Option<&str>) {
    profile.effort_cap = lowest_effort([profile.effort_cap.as_deref(), cap]);
}

fn lowest_effort(efforts: [Option<&str>; 2]) -> Option<String> {
    // `EFFORTS` is in rising order.
    EFFORTS.into_iter().find(|effort| efforts.contains(&Some(effort))).map(str::to_owned)
}

/// `extraBody`, with `openRouterRouting` as the `provider` field that OpenRouter takes.
fn extra_body(settings: &ProviderFile) -> Map<String, Value> {
    let mut body = settings.extra_body.clone();
    if let Some(routing) = &settings.open_router_routing {
        let mut fields = Map::new();
        for (name, value) in routing {
            let name = if name == "allowFallbacks" { "allow_fallbacks" } else { name };
            fields.insert(name.to_owned(), value.clone());
        }
        body.entry("provider").or_insert(fields.into());
    }
    body
}

/// The request fields that this model refuses.
fn dropped_params(settings: &ProviderFile, model: &str) -> Vec<String> {
    let fields_by_setting: [(_, &[&str]); 4] = [
        (&settings.no_temperature_models, &["temperature"]),
        (&settings.no_top_p_models, &["top_p"]),
        (&settings.no_penalty_models, &["frequency_penalty", "presence_penalty"]),
        (&settings.no_structured_output_models, &["response_format"]),
    ];
    let mut dropped = Vec::new();
    for (models, fields) in fields_by_setting {
        if models.iter().any(|id| id == model) {
            dropped.extend(fields.iter().map(|&field| field.to_owned()));
        }
    }
    dropped.extend(settings.drop_params.iter().cloned());
    dropped
}
