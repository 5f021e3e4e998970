//! The page that edits providers and combos. Of a key it is told only where it comes from.

use askama::Template;
use axum::extract;
use ferrodex_core::config::file::{Combo, ComboTarget};
use ferrodex_core::config::{ADAPTERS, ConfiguredAuth, NATIVE, Preset, Provider, ResolvedConfig};
use ferrodex_core::routing::KnownModels;
use jiff::Timestamp;

use super::standing::{self, ProviderStatus};
use super::{Page, Shared, show};

/// The strategies of a combo, as the config names them and as the page does.
const STRATEGIES: [(&str, &str); 5] = [
    ("failover", "In order, until one works"),
    ("round-robin", "In turn"),
    ("random", "At random, by weight"),
    ("least-used", "The least used first"),
    ("reset-window", "By the next reset"),
];

struct Card {
    standing: ProviderStatus,
    /// `None` if it is disabled.
    serving: Option<Serving>,
    /// Whether the config file names it. A preset also serves from its key's variable alone.
    is_written: bool,
}

struct Serving {
    adapter: String,
    /// Without the path and query, which may hold a secret.
    origin: String,
    key: String,
    is_forward: bool,
    /// Each with whether `selectedModels` names it.
    models: Vec<(String, bool)>,
}

struct ComboForm {
    id: String,
    /// One on each line.
    targets: String,
    strategy: serde_json::Value,
}

#[derive(Template)]
#[template(path = "providers.html")]
struct Providers {
    cards: Vec<Card>,
    presets: Vec<&'static Preset>,
    combos: Vec<ComboForm>,
}

pub(super) async fn page(extract::State(state): Shared) -> Page {
    let (config, known) = (state.config.load_full(), state.discovery.current().await);
    let standings = standing::of_all(&state, &config, &mut state.store.database().await?, Timestamp::now()).await?;
    let card = |standing: ProviderStatus| Card {
        serving: config.provider(&standing.name).map(|provider| Serving::of(provider, &config, &known)),
        is_written: standing.name == NATIVE || config.settings.providers.contains_key(&standing.name),
        standing,
    };
    let mut presets: Vec<&Preset> = Preset::all().iter().collect();
    presets.retain(|preset| !config.settings.providers.contains_key(preset.name));
    presets.sort_by_key(|preset| preset.title.to_lowercase());
    let combos = config.settings.combos.iter().map(|(id, combo)| ComboForm::of(id, combo)).collect();
    show(&Providers { cards: standings.into_iter().map(card).collect(), presets, combos })
}

impl Serving {
    fn of(provider: &Provider, config: &ResolvedConfig, known: &KnownModels) -> Self {
        let settings = &provider.settings;
        let variable = settings.api_key.as_ref().and_then(|key| key.variable());
        let key = match (provider.access.as_ref().map(|access| &access.credential), variable) {
            (Ok(ConfiguredAuth::Forward), _) => "your ChatGPT login".to_owned(),
            (Ok(ConfiguredAuth::Keys(keys)), _) if keys.len() > 1 => format!("{} keys", keys.len()),
            (_, Some(variable)) => format!("key from ${variable}"),
            (Ok(ConfiguredAuth::Keys(_)), _) => "key is set".to_owned(),
            (Ok(ConfiguredAuth::None) | Err(_), _) => "no key".to_owned(),
        };
        let mut models: Vec<&str> = known.ids(provider).chain(config.offered_ids(provider)).collect();
        models.sort_unstable();
        models.dedup();
        let model = |id: &str| (id.to_owned(), settings.selected_models.iter().any(|selected| selected == id));
        Self {
            adapter: provider.adapter.clone(),
            origin: provider.address.origin().to_owned(),
            key,
            is_forward: provider.is_forward(),
            models: models.into_iter().map(model).collect(),
        }
    }
}

impl ComboForm {
    fn of(id: &str, combo: &Combo) -> Self {
        let targets = combo.targets.iter().map(ComboTarget::written).collect::<Vec<_>>().join("\n");
        Self { id: id.to_owned(), targets, strategy: serde_json::json!(combo.strategy) }
    }
}
