//! The page that edits providers and combos. The template never receives an API key, only where it comes from.

use std::sync::Arc;

use askama::Template;
use axum::extract;
use ferrodex_core::catalog::KnownModels;
use ferrodex_core::config::edit::Draft;
use ferrodex_core::config::file::{Combo, ComboTarget, PoolKey};
use ferrodex_core::config::{ADAPTERS, ConfiguredAuth, Preset, Provider, ResolvedConfig};
use ferrodex_core::model_id::NATIVE;
use jiff::Timestamp;

use super::page::{PageResult, render};
use super::provider_status::{self, ProviderStatus};
use super::{StateExtractor, versions};
use crate::config::file;

/// The strategies of a combo, each with its name in the config and its label on the page.
const STRATEGIES: [(&str, &str); 5] = [
    ("failover", "In order, until one works"),
    ("round-robin", "In rotation"),
    ("random", "At random, by weight"),
    ("least-used", "The least used first"),
    ("reset-window", "By the next reset"),
];

/// The card of one provider.
struct ProviderCard {
    status: ProviderStatus,
    /// `None` if the provider is disabled.
    details: Option<ProviderDetails>,
    /// Whether the config file has an entry to edit. A preset can be used without one, if its key's variable is set.
    is_in_config: bool,
    version: String,
}

/// The settings that the card of an enabled provider shows.
struct ProviderDetails {
    adapter: String,
    /// The base URL without its query, which may contain a secret.
    base_url: String,
    /// A name for each key in the pool.
    pool_keys: Vec<String>,
    key_source: String,
    /// Whether the provider is sent the caller's own login.
    is_forward: bool,
    models: Vec<ModelCheckbox>,
}

/// One model in the form that sets `selectedModels`.
struct ModelCheckbox {
    id: String,
    is_selected: bool,
}

/// The values of the form that edits one combo.
struct ComboForm {
    id: String,
    /// The targets, one on each line.
    targets: String,
    strategy: serde_json::Value,
    version: String,
}

#[derive(Template)]
#[template(path = "providers.html")]
struct ProvidersPage {
    config_error: Option<String>,
    cards: Vec<ProviderCard>,
    /// The presets that are not yet in the config.
    presets: Vec<&'static Preset>,
    combos: Vec<ComboForm>,
}

pub(super) async fn page(extract::State(state): StateExtractor) -> PageResult {
    let known = state.discovery.current().await;
    // The forms and their versions must come from the same reading of the file, which a reload may not have seen yet.
    let config_file = state.options.config_file.clone();
    let (draft, config) = match tokio::task::spawn_blocking(move || file::draft_and_config(&config_file)).await {
        Ok(Ok((draft, config))) => (Some(draft), Arc::new(config)),
        _ => (None, state.config.load_full()),
    };
    let mut database = state.store.database().await?;
    let statuses = provider_status::load_all(&state, &config, &mut database, Timestamp::now()).await?;
    let card = |status: ProviderStatus| ProviderCard {
        details: config.provider(&status.name).map(|provider| ProviderDetails::of(provider, &config, &known)),
        is_in_config: status.name == NATIVE || config.settings.providers.contains_key(&status.name),
        version: draft.as_ref().map(|draft| versions::of_provider(draft, &status.name)).unwrap_or_default(),
        status,
    };
    let mut presets: Vec<&Preset> = Preset::all().iter().collect();
    presets.retain(|preset| preset.name != NATIVE && !config.settings.providers.contains_key(preset.name));
    presets.sort_by_key(|preset| preset.title.to_lowercase());
    let combos = config.settings.combos.iter().map(|(id, combo)| ComboForm::of(id, combo, draft.as_ref())).collect();
    let config_error = state.config_error.load().as_deref().cloned();
    render(&ProvidersPage { config_error, cards: statuses.into_iter().map(card).collect(), presets, combos })
}

impl ProviderDetails {
    fn of(provider: &Provider, config: &ResolvedConfig, known: &KnownModels) -> Self {
        let settings = &provider.settings;
        let variable = settings.api_key.as_ref().and_then(|key| key.variable());
        let key_source = match (provider.access.as_ref().map(|access| &access.credential), variable) {
            (Ok(ConfiguredAuth::Forward), _) => "your ChatGPT login".to_owned(),
            (Ok(ConfiguredAuth::Keys(keys)), _) if keys.len() > 1 => format!("{} keys", keys.len()),
            _ if let Some(source) = provider.secret_source(None) => source.title(),
            (_, Some(variable)) => format!("key from ${variable}"),
            (Ok(ConfiguredAuth::Keys(_)), _) => "key is set".to_owned(),
            (Ok(ConfiguredAuth::None) | Err(_), _) => "no key".to_owned(),
        };
        let mut models: Vec<&str> = known.ids(provider).chain(config.offered_ids(provider)).collect();
        models.sort_unstable();
        models.dedup();
        let model = |id: &str| ModelCheckbox {
            id: id.to_owned(),
            is_selected: settings.selected_models.iter().any(|selected| selected == id)
                && !config.settings.disabled_models.contains(&format!("{}/{id}", provider.name)),
        };
        Self {
            adapter: provider.adapter.clone(),
            base_url: provider.address.as_str().to_owned(),
            pool_keys: settings.api_key_pool.iter().enumerate().map(pool_key_name).collect(),
            key_source,
            is_forward: provider.is_forward(),
            models: models.into_iter().map(model).collect(),
        }
    }
}

fn pool_key_name((index, key): (usize, &PoolKey)) -> String {
    key.label.clone().or_else(|| key.id.clone()).unwrap_or_else(|| format!("number {}", index + 1))
}

impl ComboForm {
    fn of(id: &str, combo: &Combo, draft: Option<&Draft>) -> Self {
        let targets = combo.targets.iter().map(ComboTarget::written).collect::<Vec<_>>().join("\n");
        let version = draft.map(|draft| versions::of_combo(draft, id)).unwrap_or_default();
        Self { id: id.to_owned(), targets, version, strategy: serde_json::json!(combo.strategy) }
    }
}
