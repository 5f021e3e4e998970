//! The routed models, each under every id that a client may know it by.

use std::collections::BTreeSet;

use ferrodex_wire::UpstreamProtocol;
use serde::Serialize;

use super::listing::{is_asked, ladder};
use super::{KnownModels, ModelFacts};
use crate::config::file::{Combo, Price, Switch, ToolMode};
use crate::config::{Provider, ResolvedConfig};
use crate::routing::{self, Caller, flattens_to};

/// For a model of which no source tells.
const USUAL_WINDOW: u64 = 128_000;
const USUAL_EFFORTS: [&str; 3] = ["low", "medium", "high"];

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CatalogEntry {
    /// What a client asks for.
    pub id: String,
    /// `combo` for a combo.
    pub provider: String,
    /// The provider's own id for it, or the combo's.
    pub model: String,
    pub display_name: String,
    pub visibility: Visibility,
    pub context_window: u64,
    pub output_cap: Option<u64>,
    pub images: bool,
    pub efforts: Vec<String>,
    pub default_effort: Option<String>,
    pub price: Option<Price>,
    /// The providers and models that may serve it.
    #[serde(skip)]
    pub members: Vec<(String, String)>,
    #[serde(skip)]
    pub tool_mode: ToolMode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Visibility {
    Listed,
    /// Described to Codex, for a thread that uses this id, but kept out of its picker.
    Unlisted,
    /// Left out by the config. It can still be called.
    Disabled,
}

/// In the order of the picker, and with no id twice.
pub fn entries(config: &ResolvedConfig, known: &KnownModels) -> Vec<CatalogEntry> {
    let catalog = Catalog { config, known };
    let mut entries: Vec<_> = config.settings.combos.iter().flat_map(|(id, combo)| catalog.combo(id, combo)).collect();
    let providers = known.providers(config);
    entries.extend(providers.iter().flat_map(|provider| catalog.models(provider)));
    entries.extend(config.settings.subagent_models.iter().filter_map(|id| catalog.spelled(id, Visibility::Listed)));
    let spellings = providers.iter().flat_map(|provider| catalog.spellings(provider));
    entries.extend(spellings.filter_map(|id| catalog.spelled(&id, Visibility::Unlisted)));

    let mut ids = BTreeSet::new();
    entries.retain(|entry| ids.insert(entry.id.clone()));
    entries.sort_by_cached_key(|entry| place(config, &entry.id).unwrap_or(usize::MAX));
    entries
}

/// The place at the top of the picker that the config gives to `id`.
pub(super) fn place(config: &ResolvedConfig, id: &str) -> Option<usize> {
    let file = &config.settings;
    file.subagent_models.iter().chain(&file.model_picker_order).position(|written| names(written, id))
}

pub(super) fn is_disabled(config: &ResolvedConfig, id: &str) -> bool {
    config.settings.disabled_models.iter().any(|written| names(written, id))
}

/// OpenCodex writes each `/` of a model's own id as `-`.
fn names(written: &str, id: &str) -> bool {
    match (written.split_once('/'), id.split_once('/')) {
        (Some((provider, flat)), Some((same, model))) => {
            provider == same && (flat == model || flattens_to(model, flat))
        }
        _ => written == id,
    }
}

struct Catalog<'a> {
    config: &'a ResolvedConfig,
    known: &'a KnownModels,
}

impl Catalog<'_> {
    fn models(&self, provider: &Provider) -> Vec<CatalogEntry> {
        // models.dev stands in for a list that the provider lacks, or has not given yet.
        let has_own = self.known.listed.contains_key(&provider.name) && is_asked(provider);
        let stands_in = !has_own && !provider.is_azure() && provider.settings.live_models != Some(false);
        let published = self.known.published_for(self.config, provider).filter(|_| stands_in);
        let published = published.into_iter().flat_map(|models| models.keys()).map(String::as_str);
        let found = self.config.offered_ids(provider).chain(self.known.ids(provider)).chain(published);
        let named = self.known.named.iter().filter(|(name, _)| *name == provider.name).map(|(_, model)| &**model);
        let found =
            found.map(|model| (model, Visibility::Listed)).chain(named.map(|model| (model, Visibility::Unlisted)));
        found.map(|(model, visibility)| self.model(provider, model, visibility)).collect()
    }

    fn model(&self, provider: &Provider, model: &str, visibility: Visibility) -> CatalogEntry {
        let id = format!("{}/{model}", provider.name);
        let facts = self.known.facts(self.config, provider, model);
        let cap = self.config.settings.provider_context_caps.get(&provider.name).filter(|cap| **cap > 0);
        let efforts = efforts(provider, model, &facts);
        // An effort that nobody chose goes only to a model that is known to take one.
        let usual = ["medium", "high"].into_iter().filter(|_| facts.efforts.is_some() || facts.reasons == Some(true));
        let mut defaults = facts.default_effort.as_deref().into_iter().chain(usual);
        CatalogEntry {
            visibility: match self.is_left_out(provider, model, &id) {
                true if self.known.is_named(&provider.name, model) => Visibility::Unlisted,
                true => Visibility::Disabled,
                false => visibility,
            },
            display_name: facts.display_name.clone().unwrap_or_else(|| id.clone()),
            context_window: facts.context_window.unwrap_or(USUAL_WINDOW).min(cap.map_or(u64::MAX, |cap| *cap)),
            output_cap: facts.output_cap,
            images: facts.images != Some(false),
            default_effort: defaults.find(|effort| efforts.iter().any(|it| it == effort)).map(str::to_owned),
            price: facts.price,
            members: vec![(provider.name.clone(), model.to_owned())],
            tool_mode: provider.settings.codex_tool_mode,
            provider: provider.name.clone(),
            model: model.to_owned(),
            efforts,
            id,
        }
    }

    fn is_left_out(&self, provider: &Provider, model: &str, id: &str) -> bool {
        let (file, selected) = (&self.config.settings, &provider.settings.selected_models);
        let is_custom = file.custom_models.iter().any(|it| it.provider == provider.name && it.model_id == model);
        let is_unselected = !is_custom && !selected.is_empty() && !selected.iter().any(|it| it == model);
        let seen = file.model_discovery.known_models.get(&provider.name).filter(|seen| !seen.ids.is_empty());
        let is_new = file.model_discovery.new_model_policy == Some(Switch::Off)
            && seen.is_some_and(|seen| !seen.ids.iter().any(|it| it == model))
            && !self.config.offered_ids(provider).any(|it| it == model);
        is_unselected || is_new || is_disabled(self.config, id)
    }

    /// A combo promises only what each of its targets can do.
    fn combo(&self, name: &str, combo: &Combo) -> Vec<CatalogEntry> {
        let plain = format!("combo/{name}");
        let mut members = self.targets(&plain).into_iter();
        let Some(mut entry) = members.next() else { return Vec::new() };
        for other in members {
            entry.context_window = entry.context_window.min(other.context_window);
            entry.output_cap = entry.output_cap.into_iter().chain(other.output_cap).min();
            entry.images &= other.images;
            // Each target moves an effort to the nearest that it takes.
            entry.efforts = ladder([entry.efforts, other.efforts].concat());
            entry.members.extend(other.members);
            entry.tool_mode = if entry.tool_mode == other.tool_mode { entry.tool_mode } else { ToolMode::Shell };
        }
        entry.efforts = ladder(entry.efforts.into_iter().chain(combo.default_effort.clone()).collect());
        let id = combo.alias.clone().unwrap_or_else(|| plain.clone());
        let is_left_out = is_disabled(self.config, &id) || is_disabled(self.config, &plain);
        let entry = CatalogEntry {
            provider: "combo".to_owned(),
            model: name.to_owned(),
            display_name: combo.display_name.clone().unwrap_or_else(|| id.clone()),
            visibility: if is_left_out { Visibility::Disabled } else { Visibility::Listed },
            default_effort: combo.default_effort.clone().or(entry.default_effort),
            price: None,
            id,
            ..entry
        };
        vec![entry.clone(), entry.respelled(&plain, Visibility::Unlisted)]
    }

    /// The aliases and OpenCodex's spellings of the models that the config names.
    fn spellings(&self, provider: &Provider) -> Vec<String> {
        let (file, seen) = (&provider.settings, self.config.settings.model_discovery.known_models.get(&provider.name));
        let seen = seen.into_iter().flat_map(|seen| &seen.ids).map(String::as_str);
        let named = self.known.named.iter().filter(|(name, _)| *name == provider.name).map(|(_, model)| &**model);
        let own = self.config.offered_ids(provider).chain(seen).chain(named).map(|model| model.replace('/', "-"));
        let models: Vec<_> = own.chain(file.model_aliases.values().cloned()).collect();
        let prefixes = [&provider.name].into_iter().chain(&file.alias);
        let prefixed = prefixes.flat_map(|prefix| models.iter().map(move |model| format!("{prefix}/{model}")));
        prefixed.chain(file.model_aliases.values().cloned()).collect()
    }

    fn spelled(&self, id: &str, visibility: Visibility) -> Option<CatalogEntry> {
        let [entry] = <[CatalogEntry; 1]>::try_from(self.targets(id)).ok()?;
        let is_native = self.config.provider(&entry.provider).is_some_and(Provider::is_forward);
        let is_listed_already = names(id, &entry.id) && id != entry.id && visibility == Visibility::Listed;
        (!is_native && !is_listed_already).then(|| entry.respelled(id, visibility))
    }

    fn targets(&self, id: &str) -> Vec<CatalogEntry> {
        let route = routing::route(self.config, self.known, id, &Caller::default());
        let targets = route.into_iter().flat_map(|route| route.targets);
        let entry =
            |provider, model: &str| Some(self.model(self.config.provider(provider)?, model, Visibility::Listed));
        targets.collect::<Vec<_>>().iter().filter_map(|target| entry(&target.provider, &target.profile.model)).collect()
    }
}

impl CatalogEntry {
    fn respelled(self, id: &str, visibility: Visibility) -> Self {
        let visibility = if self.visibility == Visibility::Listed { visibility } else { self.visibility };
        Self { id: id.to_owned(), visibility, ..self }
    }
}

/// The efforts to offer: those that the model is known to take, else the usual ones if its provider has a switch.
fn efforts(provider: &Provider, model: &str, facts: &ModelFacts) -> Vec<String> {
    let has_switch = facts.protocol.unwrap_or(provider.protocol) != UpstreamProtocol::Chat
        || !routing::quirks(provider, model, facts).think.is_empty();
    ladder(
        facts
            .efforts
            .clone()
            .unwrap_or_else(|| USUAL_EFFORTS.iter().filter(|_| has_switch).map(|&it| it.into()).collect()),
    )
}
