//! What is known of a model: from the config, else its provider's list, else models.dev.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroU64;
use std::sync::Arc;

use ferrodex_wire::UpstreamProtocol;
use serde::{Deserialize, Serialize};

use crate::config::file::Price;
use crate::config::{Provider, ResolvedConfig, protocol_of};

/// `None` means that the source did not say.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModelFacts {
    pub display_name: Option<String>,
    pub context_window: Option<u64>,
    pub output_cap: Option<u64>,
    pub images: Option<bool>,
    pub documents: Option<bool>,
    /// Whether it can think before it answers.
    pub reasons: Option<bool>,
    pub efforts: Option<Vec<String>>,
    pub default_effort: Option<String>,
    /// Anthropic's `thinking.type` values.
    pub thinking_types: Option<Vec<String>>,
    /// Whether it takes a temperature.
    pub sampling: Option<bool>,
    /// Where a provider serves its models over different protocols.
    pub protocol: Option<UpstreamProtocol>,
    pub price: Option<Price>,
}

impl ModelFacts {
    /// Fills each gap from `other`.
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
            protocol: self.protocol.or(other.protocol),
            price: self.price.or(other.price),
        }
    }

    /// What the config says of one model.
    fn written(config: &ResolvedConfig, provider: &Provider, model: &str) -> Self {
        let file = &provider.settings;
        let custom = config.settings.custom_models.iter().find(|c| c.provider == provider.name && c.model_id == model);
        let is_in = |models: &[String]| models.iter().any(|id| id == model);
        let modalities = (file.model_capabilities.get(model).and_then(|model| model.input_modalities.as_ref()))
            .or(custom.and_then(|custom| custom.input_modalities.as_ref()))
            .or(file.model_input_modalities.get(model));
        let takes = |kind: &str| modalities.map(|kinds| kinds.iter().any(|taken| taken == kind));
        let images = if is_in(&file.no_vision_models) { Some(false) } else { takes("image") };
        let efforts = (custom.and_then(|custom| custom.reasoning_efforts.as_ref()))
            .or(file.model_reasoning_efforts.get(model))
            .or(file.reasoning_efforts.as_ref());
        let efforts = if is_in(&file.no_reasoning_models) { Some(Vec::new()) } else { efforts.cloned() };
        Self {
            display_name: (custom.and_then(|custom| custom.display_name.as_ref()))
                .or(file.model_display_names.get(model))
                .cloned(),
            context_window: (custom.and_then(|custom| custom.context_window))
                .or(file.model_context_windows.get(model).copied())
                .or(file.context_window)
                .map(NonZeroU64::get),
            images,
            // A list of modalities seldom names PDFs, so only a text-only model is taken to refuse them.
            documents: takes("pdf").filter(|&takes| takes).or(images.filter(|&images| !images)),
            reasons: match &efforts {
                _ if is_in(&file.no_reasoning_models) => Some(false),
                Some(efforts) if !efforts.is_empty() => Some(true),
                _ => None,
            },
            efforts,
            default_effort: (custom.and_then(|custom| custom.default_reasoning_effort.as_ref()))
                .or(file.model_default_reasoning_efforts.get(model))
                .cloned(),
            protocol: file.model_adapters.get(model).and_then(|adapter| protocol_of(adapter)),
            price: file.model_costs.get(model).copied(),
            ..Self::default()
        }
    }
}

/// By the id that their provider knows them by.
pub type Models = BTreeMap<String, ModelFacts>;

/// What discovery has found. Cheap to clone.
#[derive(Debug, Clone, Default)]
pub struct KnownModels {
    /// From each provider's own list, by its name.
    pub listed: BTreeMap<String, Arc<Models>>,
    /// From models.dev, by its id for the provider.
    pub published: Arc<BTreeMap<String, Models>>,
    /// The providers and models that clients have named, the latest last. For a preset, that is consent to ask it.
    pub named: VecDeque<(String, String)>,
}

/// Past this many named models, the oldest is forgotten.
const MAX_NAMED: usize = 64;

impl KnownModels {
    pub fn is_named(&self, provider: &str, model: &str) -> bool {
        self.named.iter().any(|named| named.0 == provider && named.1 == model)
    }

    pub fn name(&mut self, provider: &str, model: &str) {
        if super::listing::is_plain_id(model) && !self.is_named(provider, model) {
            self.named.drain(..self.named.len().saturating_sub(MAX_NAMED - 1));
            self.named.push_back((provider.to_owned(), model.to_owned()));
        }
    }

    /// The providers whose models are on offer: the configured ones, then the presets that have been named.
    pub fn providers<'a>(&self, config: &'a ResolvedConfig) -> Vec<&'a Provider> {
        let combos = config.settings.combos.values().flat_map(|combo| &combo.targets).map(|target| &target.provider);
        let named: Vec<_> = self.named.iter().map(|(provider, _)| provider).chain(combos).collect();
        let is_named = |preset: &&Provider| preset.name == config.default_provider || named.contains(&&preset.name);
        let mut providers: Vec<_> = config.providers.values().chain(config.presets.values().filter(is_named)).collect();
        providers.retain(|provider| !provider.is_forward());
        providers.sort_by_key(|provider| provider.name != config.default_provider);
        providers
    }

    pub fn facts(&self, config: &ResolvedConfig, provider: &Provider, model: &str) -> ModelFacts {
        let listed = self.listed.get(&provider.name).and_then(|models| models.get(model));
        let published = self.published_for(config, provider).and_then(|models| models.get(model));
        let mut facts = ModelFacts::written(config, provider, model);
        let written_protocol = facts.protocol;
        facts = facts.or(listed).or(published);
        if !provider.quirks.mixed_wire {
            facts.protocol = written_protocol;
        }
        if facts.reasons == Some(false) {
            facts.efforts = Some(Vec::new());
        }
        facts
    }

    pub(crate) fn published_for(&self, config: &ResolvedConfig, provider: &Provider) -> Option<&Models> {
        self.published.get(config.models_dev_id(provider)?)
    }

    /// The ids that the provider's own list holds.
    pub fn ids<'a>(&'a self, provider: &Provider) -> impl Iterator<Item = &'a str> + use<'a> {
        self.listed.get(&provider.name).into_iter().flat_map(|models| models.keys()).map(String::as_str)
    }
}

impl ResolvedConfig {
    /// The provider's id at models.dev, if that may be asked about it.
    pub fn models_dev_id(&self, provider: &Provider) -> Option<&'static str> {
        // A mirror is the user's own choice, and may describe local servers too.
        let is_private = provider.address.is_local() && self.settings.model_facts_url.is_none();
        let may_ask = self.settings.model_facts != Some(false) && !is_private;
        provider.preset.filter(|_| may_ask)?.models_dev
    }

    /// The ids that the config itself gives the provider to offer.
    pub fn offered_ids<'a>(&'a self, provider: &'a Provider) -> impl Iterator<Item = &'a str> {
        let file = &provider.settings;
        let custom = self.settings.custom_models.iter().filter(|custom| custom.provider == provider.name);
        (file.default_model.iter().chain(&file.models).chain(&file.selected_models))
            .chain(custom.map(|custom| &custom.model_id))
            .chain(file.model_aliases.keys())
            .map(String::as_str)
    }
}
