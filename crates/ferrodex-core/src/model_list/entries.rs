//! Lists the routed models and combos, with an entry for each id by which a client may ask for one.

use std::collections::BTreeSet;

use ferrodex_wire::UpstreamProtocol;
use serde::Serialize;

use super::picker::{configured_position, is_disabled, refers_to};
use crate::catalog::{KnownModels, ModelFacts, listing, sorted_efforts};
use crate::config::file::{Combo, Switch, ToolMode};
use crate::config::{Provider, ResolvedConfig};
use crate::display;
use crate::model_id::{is_native_id, matches_pattern};
use crate::price::Price;
use crate::routing::{self, Caller};

/// The context window of a model for which no source gives one.
const DEFAULT_CONTEXT_WINDOW: u64 = 128_000;
/// The efforts to offer for a model for which no source lists any.
const DEFAULT_EFFORTS: [&str; 3] = ["low", "medium", "high"];

/// One model id that a client may ask for, and what the model can do.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CatalogEntry {
    /// The model id that a client sends.
    pub id: String,
    /// The provider's name, or `combo` for a combo.
    pub provider: String,
    /// The provider's own id for the model, or the name of the combo.
    pub model: String,
    pub display_name: String,
    pub visibility: Visibility,
    pub context_window: u64,
    pub output_cap: Option<u64>,
    pub images: bool,
    pub efforts: Vec<String>,
    pub default_effort: Option<String>,
    pub price: Option<Price>,
    /// The provider and the model of each target that may serve it.
    #[serde(skip)]
    pub targets: Vec<(String, String)>,
    #[serde(skip)]
    pub tool_mode: ToolMode,
    /// The id of the model that reviews its commands, if that is not the model itself.
    #[serde(skip)]
    pub review_model: Option<String>,
}

/// Whether clients are told about an entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Visibility {
    /// Shown in the client's model picker.
    Listed,
    /// Hidden from the picker, but still described to Codex, which needs the details for a thread that uses this id.
    Unlisted,
    /// Left out of the list by the config. A request for it still works.
    Disabled,
}

/// Returns every entry, in the order of the picker and with no id twice.
pub fn entries(config: &ResolvedConfig, known: &KnownModels) -> Vec<CatalogEntry> {
    let builder = EntryBuilder { config, known };
    let providers = known.providers(config);
    let mut candidates = Vec::new();
    for (name, combo) in &config.settings.combos {
        candidates.extend(builder.combo_entries(name, combo));
    }
    for provider in &providers {
        candidates.extend(builder.provider_entries(provider));
    }
    for id in &config.settings.subagent_models {
        candidates.extend(builder.entry_for_id(id, Visibility::Listed));
    }
    for provider in &providers {
        for id in builder.alternative_ids(provider) {
            candidates.extend(builder.entry_for_id(&id, Visibility::Unlisted));
        }
    }

    // The first candidate for each id wins.
    let mut seen_ids = BTreeSet::new();
    let mut entries = Vec::new();
    for entry in candidates {
        if seen_ids.insert(entry.id.clone()) {
            entries.push(entry);
        }
    }
    entries.sort_by_cached_key(|entry| configured_position(config, &entry.id).unwrap_or(usize::MAX));
    entries
}

/// Builds entries from the config and from what discovery has found.
struct EntryBuilder<'a> {
    config: &'a ResolvedConfig,
    known: &'a KnownModels,
}

impl EntryBuilder<'_> {
    /// Returns an entry for each model of `provider`. A model that is known only because a client asked for it is
    /// unlisted. One model may get several entries, of which the first counts.
    fn provider_entries(&self, provider: &Provider) -> Vec<CatalogEntry> {
        let mut listed: Vec<&str> = self.config.offered_ids(provider).chain(self.known.ids(provider)).collect();
        // models.dev supplies the list if the provider has none, or has not returned it yet.
        let has_own_list = self.known.listed.contains_key(&provider.name) && listing::should_fetch(provider);
        let uses_published_list = !has_own_list && !provider.is_azure() && provider.settings.live_models != Some(false);
        if uses_published_list && let Some(published) = self.known.published_for(self.config, provider) {
            listed.extend(published.keys().map(String::as_str));
        }
        let listed = listed.into_iter().map(|model| self.model_entry(provider, model, Visibility::Listed));
        let requested =
            self.known.requested_ids(provider).map(|model| self.model_entry(provider, model, Visibility::Unlisted));
        listed.chain(requested).collect()
    }

    /// Returns the entry `provider/model`. It has the given `visibility`, unless the config excludes the model.
    fn model_entry(&self, provider: &Provider, model: &str, visibility: Visibility) -> CatalogEntry {
        let id = format!("{}/{model}", provider.name);
        let visibility = if !self.is_excluded(provider, model, &id) {
            visibility
        } else if self.known.was_requested(&provider.name, model) {
            // A client uses this model all the same, so Codex needs its description.
            Visibility::Unlisted
        } else {
            Visibility::Disabled
        };
        let facts = self.known.facts(self.config, provider, model);
        let mut context_window = facts.context_window.unwrap_or(DEFAULT_CONTEXT_WINDOW);
        if let Some(&cap) = self.config.settings.provider_context_caps.get(&provider.name)
            && cap > 0
        {
            context_window = context_window.min(cap);
        }
        let efforts = offered_efforts(provider, model, &facts);
        let settings = &provider.settings;
        let configured_limit =
            settings.model_max_output_tokens.get(model).copied().or(settings.default_max_output_tokens);
        CatalogEntry {
            visibility,
            display_name: facts.display_name.clone().unwrap_or_else(|| id.clone()),
            context_window,
            output_cap: facts.output_cap.into_iter().chain(configured_limit.map(u64::from)).min(),
            images: facts.images != Some(false) || self.config.sidecars.vision.is_some(),
            default_effort: default_effort(&facts, &efforts),
            price: facts.price,
            targets: vec![(provider.name.clone(), model.to_owned())],
            tool_mode: provider.settings.codex_tool_mode,
            review_model: provider.settings.auto_review_model.as_ref().map(|id| {
                let is_whole_id = is_native_id(id)
                    || id
                        .split_once('/')
                        .is_some_and(|(prefix, _)| prefix == "combo" || self.config.providers.contains_key(prefix));
                if is_whole_id { id.clone() } else { format!("{}/{id}", provider.name) }
            }),
            provider: provider.name.clone(),
            model: model.to_owned(),
            efforts,
            id,
        }
    }

    /// Whether `selectedModels`, `newModelPolicy` or `disabledModels` keeps a model out of the list.
    fn is_excluded(&self, provider: &Provider, model: &str, id: &str) -> bool {
        let settings = &self.config.settings;
        let contains_model = |models: &[String]| models.iter().any(|listed| listed == model);

        let selected = &provider.settings.selected_models;
        let is_custom =
            settings.custom_models.iter().any(|custom| custom.provider == provider.name && custom.model_id == model);
        let is_unselected =
            !is_custom && !selected.is_empty() && !selected.iter().any(|written| matches_pattern(written, model));

        let seen_before = settings.model_discovery.known_models.get(&provider.name);
        let is_new = seen_before.is_some_and(|seen| !seen.ids.is_empty() && !contains_model(&seen.ids));
        let is_hidden_as_new = is_new
            && settings.model_discovery.new_model_policy == Some(Switch::Off)
            && !self.config.offered_ids(provider).any(|offered| offered == model);

        is_unselected || is_hidden_as_new || is_disabled(self.config, id)
    }

    /// Returns a combo's entry under its alias, if it has one, and then an unlisted one under `combo/NAME`. A combo
    /// with no usable target has no entries.
    fn combo_entries(&self, name: &str, combo: &Combo) -> Vec<CatalogEntry> {
        let full_id = format!("combo/{name}");
        let mut targets = self.target_entries(&full_id).into_iter();
        let Some(mut merged) = targets.next() else { return Vec::new() };
        for target in targets {
            merged.merge_target(target);
        }
        let id = combo.alias.clone().unwrap_or_else(|| full_id.clone());
        let is_excluded = is_disabled(self.config, &id) || is_disabled(self.config, &full_id);
        let entry = CatalogEntry {
            provider: "combo".to_owned(),
            model: name.to_owned(),
            display_name: combo.display_name.clone().unwrap_or_else(|| id.clone()),
            visibility: if is_excluded { Visibility::Disabled } else { Visibility::Listed },
            efforts: sorted_efforts(merged.efforts.into_iter().chain(combo.default_effort.clone()).collect()),
            default_effort: combo.default_effort.clone().or(merged.default_effort),
            price: None,
            id,
            ..merged
        };
        vec![entry.clone(), entry.with_id(&full_id, Visibility::Unlisted)]
    }

    /// Returns the other ids by which a client may ask for the models of `provider`. They use the provider's alias, a
    /// model's alias, or OpenCodex's form of a model id, which has `-` for each `/`.
    fn alternative_ids(&self, provider: &Provider) -> Vec<String> {
        let settings = &provider.settings;
        let seen_before = self.config.settings.model_discovery.known_models.get(&provider.name);
        let seen_ids = seen_before.into_iter().flat_map(|seen| &seen.ids).map(String::as_str);
        let own_ids = self.config.offered_ids(provider).chain(seen_ids).chain(self.known.requested_ids(provider));
        let mut model_names: Vec<String> = own_ids.map(|model| model.replace('/', "-")).collect();
        model_names.extend(settings.model_aliases.values().cloned());

        let mut ids = Vec::new();
        for prefix in [&provider.name].into_iter().chain(&settings.alias) {
            ids.extend(model_names.iter().map(|model| format!("{prefix}/{model}")));
        }
        ids.extend(settings.model_aliases.values().cloned());
        ids
    }

    /// Returns an entry under `id` for the one routed model that it leads to. Returns `None` if it leads to no target,
    /// to several or to a native model, or if the entry would put one model in the picker twice.
    fn entry_for_id(&self, id: &str, visibility: Visibility) -> Option<CatalogEntry> {
        let [entry] = <[CatalogEntry; 1]>::try_from(self.target_entries(id)).ok()?;
        let is_native = self.config.provider(&entry.provider).is_some_and(Provider::uses_chatgpt_login);
        let is_duplicate = visibility == Visibility::Listed && id != entry.id && refers_to(id, &entry.id);
        if is_native || is_duplicate {
            return None;
        }
        Some(entry.with_id(id, visibility))
    }

    /// Returns the entry of each target to which the router would send a request for `id`.
    fn target_entries(&self, id: &str) -> Vec<CatalogEntry> {
        let Ok(route) = routing::route(self.config, self.known, id, &Caller::default()) else { return Vec::new() };
        let mut entries = Vec::new();
        for target in route.targets() {
            if let Some(provider) = self.config.provider(&target.provider) {
                entries.push(self.model_entry(provider, &target.profile.model, Visibility::Listed));
            }
        }
        entries
    }
}

impl CatalogEntry {
    /// What a picker shows beside the id, as in `128k context · $0.27 in, $1.10 out per 1M tokens`.
    pub(super) fn description(&self) -> String {
        let mut parts = vec![format!("{} context", display::brief(self.context_window).replace(".0", ""))];
        if let Some(Price { input, output, .. }) = self.price {
            parts.push(format!("{} in, {} out per 1M tokens", display::dollars(input), display::dollars(output)));
        }
        let targets: Vec<String> = self.targets.iter().map(|(provider, model)| format!("{provider}/{model}")).collect();
        if targets != [self.display_name.as_str()] {
            parts.push(targets.join(", "));
        }
        parts.join(" · ")
    }

    /// Returns this entry under another id. It takes the given `visibility` only if it was listed.
    fn with_id(self, id: &str, visibility: Visibility) -> Self {
        let visibility = if self.visibility == Visibility::Listed { visibility } else { self.visibility };
        Self { id: id.to_owned(), visibility, ..self }
    }

    /// Adds one more target to a combo's entry. Any target may serve a request, so the entry keeps only what all of
    /// them can do.
    fn merge_target(&mut self, target: Self) {
        self.context_window = self.context_window.min(target.context_window);
        self.output_cap = self.output_cap.into_iter().chain(target.output_cap).min();
        // Images are an exception, because a request with one prefers a target that takes it.
        self.images |= target.images;
        // Efforts are another, because each target changes an effort to the nearest one that it accepts.
        self.efforts.extend(target.efforts);
        self.targets.extend(target.targets);
        if self.tool_mode != target.tool_mode {
            self.tool_mode = ToolMode::Shell;
        }
    }
}

/// Returns the efforts that the model is known to accept. If they are unknown, it returns the default ones, provided
/// that there is a way to send an effort to this provider.
fn offered_efforts(provider: &Provider, model: &str, facts: &ModelFacts) -> Vec<String> {
    if let Some(efforts) = &facts.efforts {
        return sorted_efforts(efforts.clone());
    }
    let can_send_effort = facts.protocol.unwrap_or(provider.protocol_for(model)) != UpstreamProtocol::Chat
        || !routing::quirks(provider, model, facts).think.is_empty();
    if can_send_effort { DEFAULT_EFFORTS.map(str::to_owned).into() } else { Vec::new() }
}

/// Returns the model's own default if it is offered, else `medium`, else `high`, else the middle one. With no default,
/// Codex's picker would select the lowest.
fn default_effort(facts: &ModelFacts, offered: &[String]) -> Option<String> {
    let mut preferred = facts.default_effort.as_deref().into_iter().chain(["medium", "high"]);
    let effort = preferred.find_map(|effort| offered.iter().find(|offered| *offered == effort));
    effort.or(offered.get(offered.len() / 2)).cloned()
}
