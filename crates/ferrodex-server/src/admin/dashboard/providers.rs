//! The page that edits providers and combos. The template never receives an API key, only where it comes from.

use std::path::Path;

use askama::Template;
use axum::extract;
use ferrodex_core::catalog::KnownModels;
use ferrodex_core::catalog::balance::BalanceRoute;
use ferrodex_core::config::file::{Combo, ComboTarget, PoolKey};
use ferrodex_core::config::{ADAPTERS, ConfiguredAuth, Preset, Provider, ResolvedConfig};
use ferrodex_core::model_id::NATIVE;
use jiff::Timestamp;

use super::StateExtractor;
use super::banners::Banners;
use super::page::{PageResult, render};
use super::provider_status::{self, ProviderStatus};
use super::versions::VersionedConfig;
use crate::LoginHome;

/// The strategies of a combo, each with its name in the config and its label on the page.
const STRATEGIES: [(&str, &str); 7] = [
    ("failover", "In order, until one works"),
    ("round-robin", "In rotation"),
    ("random", "At random, by weight"),
    ("least-used", "The least used first"),
    ("reset-window", "By the next reset"),
    ("cheapest", "The cheapest first"),
    ("fastest", "The fastest first"),
];

/// The card of one provider.
struct ProviderCard {
    status: ProviderStatus,
    /// `None` if the provider is disabled.
    details: Option<ProviderDetails>,
    /// Whether the config file has an entry to edit. A preset can be used without one, if its key's variable is set.
    is_in_config: bool,
    version: String,
    /// Set for a ChatGPT login, once there is more than one to choose from.
    login: Option<Login>,
}

struct Login {
    /// Whether `ferrodex account add` made it.
    is_named: bool,
    /// Whether new threads use it.
    is_default: bool,
    email: Option<String>,
}

/// The settings that the card of an enabled provider shows.
struct ProviderDetails {
    adapter: String,
    /// The base URL without its query, which may contain a secret.
    base_url: String,
    /// A name for each key in the pool.
    pool_keys: Vec<String>,
    key_source: String,
    uses_chatgpt_login: bool,
    /// False if a command gives the key. The config allows no key beside that.
    takes_key: bool,
    has_balance: bool,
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
    banners: Banners,
    /// Whether the database is shared, so that the config cannot be changed from here.
    is_replica: bool,
    cards: Vec<ProviderCard>,
    /// The presets that are not yet in the config.
    presets: Vec<&'static Preset>,
    combos: Vec<ComboForm>,
}

pub(super) async fn page(extract::State(state): StateExtractor) -> PageResult {
    let known = state.discovery.current().await;
    let file = VersionedConfig::read(&state).await;
    let config = &file.config;
    let mut database = state.store.database().await?;
    let mut cards = Vec::new();
    for status in provider_status::load_all(&state, config, &mut database, Timestamp::now()).await? {
        let provider = config.provider(&status.name);
        cards.push(ProviderCard {
            details: provider.map(|provider| ProviderDetails::of(provider, config, &known)),
            is_in_config: status.name == NATIVE || config.settings.providers.contains_key(&status.name),
            version: file.version(&["providers", &status.name]),
            login: Login::of(provider, config, &state.options.data_dir).await,
            status,
        });
    }
    let mut presets: Vec<&Preset> = Preset::all().iter().collect();
    presets.retain(|preset| preset.name != NATIVE && !config.settings.providers.contains_key(preset.name));
    presets.sort_by_key(|preset| preset.title.to_lowercase());
    let combos = config.settings.combos.iter().map(|(id, combo)| ComboForm::of(id, combo, &file)).collect();
    let is_replica = state.store.location().is_shared();
    render(&ProvidersPage { banners: Banners::of(&state), is_replica, cards, presets, combos })
}

impl Login {
    async fn of(provider: Option<&Provider>, config: &ResolvedConfig, data_dir: &Path) -> Option<Self> {
        let has_choice = config.providers.values().any(Provider::is_named_login);
        let provider = provider.filter(|provider| has_choice && provider.uses_chatgpt_login())?;
        let home = LoginHome::new(data_dir, &provider.name);
        Some(Self {
            is_named: provider.is_named_login(),
            is_default: config.settings.chatgpt_login.as_deref().unwrap_or(NATIVE) == provider.name,
            email: tokio::task::spawn_blocking(move || home.owner()?.email).await.ok().flatten(),
        })
    }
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
            uses_chatgpt_login: provider.uses_chatgpt_login(),
            takes_key: settings.api_key_command.is_empty(),
            has_balance: BalanceRoute::of(provider).is_some(),
            models: models.into_iter().map(model).collect(),
        }
    }
}

fn pool_key_name((index, key): (usize, &PoolKey)) -> String {
    key.label.clone().or_else(|| key.id.clone()).unwrap_or_else(|| format!("number {}", index + 1))
}

impl ComboForm {
    fn of(id: &str, combo: &Combo, file: &VersionedConfig) -> Self {
        let targets = combo.targets.iter().map(ComboTarget::written).collect::<Vec<_>>().join("\n");
        let version = file.version(&["combos", id]);
        Self { id: id.to_owned(), targets, version, strategy: serde_json::json!(combo.strategy) }
    }
}
