//! Combines what is known about each model. The config takes precedence over the provider's own list, which takes
//! precedence over models.dev.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::num::NonZeroU64;
use std::sync::Arc;

use ferrodex_wire::UpstreamProtocol;
use serde::{Deserialize, Serialize};

use super::fields::is_valid_id;
use crate::config::{Provider, ResolvedConfig, protocol_of};
use crate::model_id::{FAST_SUFFIX, is_pattern};
use crate::price::Price;

/// After a model's id in `modelCosts`, this names its price in the flex tier.
const FLEX_SUFFIX: &str = "--flex";

/// What a model can do, and what it costs. A field is `None` if no source gives it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModelFacts {
    pub display_name: Option<String>,
    pub context_window: Option<u64>,
    /// The most tokens that the model can write in one reply.
    pub output_cap: Option<u64>,
    /// Whether it accepts images.
    pub images: Option<bool>,
    /// Whether it accepts PDFs.
    pub documents: Option<bool>,
    /// Whether it can reason before it answers.
    pub reasons: Option<bool>,
    /// The reasoning efforts that it accepts.
    pub efforts: Option<Vec<String>>,
    pub default_effort: Option<String>,
    /// The values of Anthropic's `thinking.type` that it accepts.
    pub thinking_types: Option<Vec<String>>,
    /// Whether it accepts a temperature.
    pub sampling: Option<bool>,
    /// Whether its chat template refuses two messages of one role in a row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alternates_roles: Option<bool>,
    /// Whether it can call tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<bool>,
    /// The model's protocol, if its provider serves different models over different protocols.
    pub protocol: Option<UpstreamProtocol>,
    pub price: Option<Price>,
    /// The prices in the service tiers that cost more and less than the standard one.
    pub priority_price: Option<Price>,
    pub flex_price: Option<Price>,
}

impl ModelFacts {
    /// Fills each field that is `None` from `other`.
    pub fn or(self, other: Option<&Self>) -> Self {
        let Some(other) = other else { return self };
        Self {
            display_name: self.display_name.or_else(|| other.display_name.clone()),
            context_window: self.context_window.or(other.context_window),
            output_cap: self.output_cap.or(other.output_cap),
            images: self.images.or(other.images),
            documents: self.documents.or(other.documents),
            reasons: self.reasons.or(other.reasons),
            efforts: self.efforts.or_else(|| other.efforts.clone()),
            default_effort: self.default_effort.or_else(|| other.default_effort.clone()),
            thinking_types: self.thinking_types.or_else(|| other.thinking_types.clone()),
            sampling: self.sampling.or(other.sampling),
            alternates_roles: self.alternates_roles.or(other.alternates_roles),
            tools: self.tools.or(other.tools),
            protocol: self.protocol.or(other.protocol),
            price: self.price.or_else(|| other.price.clone()),
            priority_price: self.priority_price.or_else(|| other.priority_price.clone()),
            flex_price: self.flex_price.or_else(|| other.flex_price.clone()),
        }
    }

    /// Returns the facts that the config gives for one model. A setting for the model overrides one for its provider.
    pub(crate) fn from_config(config: &ResolvedConfig, provider: &Provider, model: &str) -> Self {
        let settings = &provider.settings;
        let custom_models = &config.settings.custom_models;
        let custom = custom_models.iter().find(|custom| custom.provider == provider.name && custom.model_id == model);
        let is_listed_in = |models: &[String]| models.iter().any(|id| id == model);

        let modalities = (settings.model_capabilities.get(model).and_then(|model| model.input_modalities.as_ref()))
            .or(custom.and_then(|custom| custom.input_modalities.as_ref()))
            .or(settings.model_input_modalities.get(model));
        let accepts = |wanted: &str| modalities.map(|modalities| modalities.iter().any(|modality| modality == wanted));
        let images = if is_listed_in(&settings.no_vision_models) { Some(false) } else { accepts("image") };
        // Lists of modalities seldom mention PDFs, so only a model that takes no images is assumed to take no PDFs.
        let documents = match (accepts("pdf"), images) {
            (Some(true), _) => Some(true),
            (_, Some(false)) => Some(false),
            _ => None,
        };

        let cannot_reason = is_listed_in(&settings.no_reasoning_models);
        let configured_efforts = (custom.and_then(|custom| custom.reasoning_efforts.as_ref()))
            .or(settings.model_reasoning_efforts.get(model))
            .or(settings.reasoning_efforts.as_ref());
        let efforts = if cannot_reason { Some(Vec::new()) } else { configured_efforts.cloned() };
        let reasons = match &efforts {
            _ if cannot_reason => Some(false),
            Some(efforts) if !efforts.is_empty() => Some(true),
            Some(_) | None => None,
        };
        Self {
            display_name: (custom.and_then(|custom| custom.display_name.as_ref()))
                .or(settings.model_display_names.get(model))
                .cloned(),
            context_window: (custom.and_then(|custom| custom.context_window))
                .or(settings.model_context_windows.get(model).copied())
                .or(settings.context_window)
                .map(NonZeroU64::get),
            images,
            documents,
            reasons,
            efforts,
            default_effort: (custom.and_then(|custom| custom.default_reasoning_effort.as_ref()))
                .or(settings.model_default_reasoning_efforts.get(model))
                .cloned(),
            protocol: settings.model_adapters.get(model).and_then(|adapter| protocol_of(adapter)),
            price: settings.model_costs.get(model).cloned(),
            priority_price: settings.model_costs.get(&format!("{model}{FAST_SUFFIX}")).cloned(),
            flex_price: settings.model_costs.get(&format!("{model}{FLEX_SUFFIX}")).cloned(),
            ..Self::default()
        }
    }
}

/// The models of one provider, by that provider's ids for them.
pub type Models = BTreeMap<String, ModelFacts>;

/// The models that discovery has found and that clients have asked for. It is cheap to clone.
#[derive(Debug, Clone, Default)]
pub struct KnownModels {
    /// Each provider's own list, by the name of the provider.
    pub listed: BTreeMap<String, Arc<Models>>,
    /// The lists from models.dev, by models.dev's id for the provider.
    pub published: Arc<BTreeMap<String, Models>>,
    /// The provider and the model of each target that a client has asked for, oldest first. A preset that is not in
    /// the config is asked for its list only once the user has shown in this way that they use it.
    pub requested: VecDeque<(String, String)>,
    /// The ids in the ChatGPT backend's latest list. They are native whatever their form.
    pub native_ids: Arc<BTreeSet<String>>,
}

/// The most requested models that are remembered. Past it, the oldest is forgotten.
const MAX_REQUESTED_MODELS: usize = 64;

impl KnownModels {
    /// Whether a client has asked for this model.
    pub fn was_requested(&self, provider: &str, model: &str) -> bool {
        self.requested.iter().any(|(named_provider, named_model)| named_provider == provider && named_model == model)
    }

    /// Remembers that a client has asked for this model.
    pub fn record_request(&mut self, provider: &str, model: &str) {
        if is_valid_id(model) && !self.was_requested(provider, model) {
            self.requested.drain(..self.requested.len().saturating_sub(MAX_REQUESTED_MODELS - 1));
            self.requested.push_back((provider.to_owned(), model.to_owned()));
        }
    }

    /// Returns the routed providers whose models are offered: the configured ones, and the presets that a client, a
    /// combo or `defaultProvider` uses. The default provider comes first.
    pub fn providers<'a>(&self, config: &'a ResolvedConfig) -> Vec<&'a Provider> {
        let requested = self.requested.iter().map(|(provider, _)| provider);
        let in_combos = config.settings.combos.values().flat_map(|combo| &combo.targets).map(|target| &target.provider);
        let names_in_use: Vec<&String> = requested.chain(in_combos).chain([&config.default_provider]).collect();
        let presets_in_use = config.presets.values().filter(|preset| names_in_use.contains(&&preset.name));
        let mut providers: Vec<_> = config.providers.values().chain(presets_in_use).collect();
        providers.retain(|provider| !provider.uses_chatgpt_login());
        providers.sort_by_key(|provider| provider.name != config.default_provider);
        providers
    }

    /// Returns the facts about one model, from all sources.
    pub fn facts(&self, config: &ResolvedConfig, provider: &Provider, model: &str) -> ModelFacts {
        let listed = self.listed.get(&provider.name).and_then(|models| models.get(model));
        let published = self.published_for(config, provider).and_then(|models| models.get(model));
        let mut facts = ModelFacts::from_config(config, provider, model);
        let configured_protocol = facts.protocol;
        facts = facts.or(listed);
        let unpublished_prices = (facts.price.clone(), facts.priority_price.clone(), facts.flex_price.clone());
        facts = facts.or(published);
        if published.is_some_and(|published| !is_published_price_valid(provider, published)) {
            (facts.price, facts.priority_price, facts.flex_price) = unpublished_prices;
        }
        // A discovered protocol counts only for a provider that is known to serve several, or that discovery has found
        // to be an Ollama server.
        if !provider.quirks.mixed_wire && facts.protocol != Some(UpstreamProtocol::Ollama) {
            facts.protocol = configured_protocol;
        }
        if facts.reasons == Some(false) {
            facts.efforts = Some(Vec::new());
        }
        facts
    }

    /// Returns the models that models.dev lists for the provider.
    pub(crate) fn published_for(&self, config: &ResolvedConfig, provider: &Provider) -> Option<&Models> {
        self.published.get(config.models_dev_id(provider)?)
    }

    /// Returns the ids of the provider's models that clients have asked for.
    pub(crate) fn requested_ids<'a>(&'a self, provider: &'a Provider) -> impl Iterator<Item = &'a str> {
        self.requested.iter().filter(|(name, _)| *name == provider.name).map(|(_, model)| model.as_str())
    }

    /// Returns the ids in the provider's own list.
    pub fn ids<'a>(&'a self, provider: &Provider) -> impl Iterator<Item = &'a str> + use<'a> {
        self.listed.get(&provider.name).into_iter().flat_map(|models| models.keys()).map(String::as_str)
    }
}

/// A vendor's other addresses have other prices: its plan's address may cost nothing while its metered one does.
fn is_published_price_valid(provider: &Provider, published: &ModelFacts) -> bool {
    let Some(preset) = provider.preset else { return false };
    // A local address is taken to forward to the preset's own, but that does not make it free.
    let is_paid = published.price.as_ref().is_some_and(|price| price.output > 0.0);
    preset.needs_url()
        || preset.is_cloud()
        || preset.is_at(&provider.address)
        || (provider.address.is_local() && is_paid)
}

impl ResolvedConfig {
    /// Returns models.dev's id for the provider, or `None` if it has none or models.dev must not be asked about it.
    pub fn models_dev_id(&self, provider: &Provider) -> Option<&'static str> {
        // A local server is no reason to contact models.dev. A mirror that the user configured may describe one.
        let is_private = provider.address.is_local() && self.settings.model_facts_url.is_none();
        let may_ask = self.settings.model_facts != Some(false) && !is_private;
        if !may_ask {
            return None;
        }
        provider.preset?.models_dev
    }

    /// Returns the ids of the provider's models that the config mentions. An id may appear more than once.
    pub fn offered_ids<'a>(&'a self, provider: &'a Provider) -> impl Iterator<Item = &'a str> {
        let settings = &provider.settings;
        let custom = self.settings.custom_models.iter().filter(|custom| custom.provider == provider.name);
        let selected = settings.selected_models.iter().filter(|model| !is_pattern(model));
        (settings.default_model.iter().chain(&settings.models).chain(selected))
            .chain(custom.map(|custom| &custom.model_id))
            .chain(settings.model_aliases.keys())
            .map(String::as_str)
    }
}
