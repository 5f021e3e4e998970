//! `ferrodex models`.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use ferrodex_core::catalog::{self, CatalogEntry, Visibility};
use ferrodex_core::config::edit::ModelChange;
use ferrodex_core::config::file::Price;
use ferrodex_core::config::{NATIVE, ResolvedConfig};
use ferrodex_core::routing::is_native_id;
use ferrodex_server::Discovery;

use super::provider;
use crate::commands::output;
use crate::commands::output::{Format, items, or_dash};
use crate::home::Home;
use crate::terminal;

pub(crate) type Args = output::Verbs<Verb>;

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// List the routed models. For a slow provider, its last list is used
    List(Filter),
    /// The same, after waiting for every provider. Exits with 1 if one gave no list
    Live(Filter),
    /// Show a model in the picker again
    Enable { id: String },
    /// Hide a model from the picker. It can still be called
    Disable { id: String },
    /// Add a model that its provider does not list, or correct what is known of one
    Add {
        provider: String,
        model: String,
        /// Its name in the picker
        #[arg(long, value_name = "NAME")]
        display_name: Option<String>,
        /// How many tokens it takes in
        #[arg(long, value_name = "TOKENS")]
        context_window: Option<u64>,
        /// What it reads
        #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = ["text", "image", "pdf", "audio"])]
        modalities: Option<Vec<String>>,
        /// The reasoning efforts that it takes
        #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = ferrodex_wire::profile::EFFORTS)]
        efforts: Option<Vec<String>>,
    },
    /// Remove a model that `add` added
    Remove { id: String },
    /// Set a model's prices, in US dollars per million tokens
    SetPrice {
        id: String,
        /// For input that was not cached
        #[arg(long, value_name = "USD", value_parser = dollars)]
        input: f64,
        /// For output
        #[arg(long, value_name = "USD", value_parser = dollars)]
        output: f64,
        /// For input that was read from the cache
        #[arg(long, value_name = "USD", value_parser = dollars)]
        cache_read: Option<f64>,
        /// For input that was written to the cache
        #[arg(long, value_name = "USD", value_parser = dollars)]
        cache_write: Option<f64>,
    },
}

#[derive(Default, clap::Args)]
pub(crate) struct Filter {
    /// Only this provider's, or this preset's
    #[arg(long)]
    provider: Option<String>,

    /// Also those that the picker leaves out
    #[arg(long)]
    all: bool,
}

fn dollars(written: &str) -> Result<f64, &'static str> {
    let price = written.trim_start_matches('$').parse::<f64>().ok();
    price.filter(|price| price.is_finite() && *price >= 0.0).ok_or("write a number such as 0.3")
}

pub(crate) async fn run(Args { format, verb }: Args, home: &Home) -> Result<ExitCode> {
    match verb.unwrap_or_else(|| Verb::List(Filter::default())) {
        Verb::List(filter) => list(format, home, &filter, false).await,
        Verb::Live(filter) => list(format, home, &filter, true).await,
        Verb::Enable { id } => show(format, home, &id, true),
        Verb::Disable { id } => show(format, home, &id, false),
        Verb::Add { provider, model, display_name, context_window, modalities, efforts } => {
            let (provider, model) = split(&*output::read(home)?, &format!("{provider}/{model}"))?;
            let (input_modalities, reasoning_efforts) = (items(modalities), items(efforts));
            let change = ModelChange { display_name, context_window, input_modalities, reasoning_efforts };
            format.edit(home, |draft| {
                draft.add_model(&provider, &model, &change).map(|()| format!("Added `{provider}/{model}`."))
            })
        }
        Verb::Remove { id } => {
            let (provider, model) = split(&*output::read(home)?, &id)?;
            format.edit(home, |draft| draft.remove_model(&provider, &model).map(|()| format!("Removed `{id}`.")))
        }
        Verb::SetPrice { id, input, output, cache_read, cache_write } => {
            let (provider, model) = split(&*output::read(home)?, &id)?;
            let price = Price { input, output, cache_read, cache_write };
            format.edit(home, |draft| {
                draft.set_price(&provider, &model, price).map(|()| format!("Set the prices of `{id}`."))
            })
        }
    }
}

/// The provider's name and its own id for the model, through any alias.
pub(super) fn split(config: &ResolvedConfig, id: &str) -> Result<(String, String)> {
    let parts = id.split_once('/').or(is_native_id(id).then_some((NATIVE, id))).filter(|(_, model)| !model.is_empty());
    let (prefix, model) = parts.with_context(|| format!("write `{id}` as `provider/model`"))?;
    let provider = provider::find(config, prefix)?;
    let aliased = provider.settings.model_aliases.iter().find(|(_, alias)| alias.eq_ignore_ascii_case(model));
    Ok((provider.name.clone(), aliased.map_or(model, |(model, _)| model).to_owned()))
}

fn show(format: Format, home: &Home, id: &str, is_shown: bool) -> Result<ExitCode> {
    let config = output::read(home)?;
    let mut combos = config.settings.combos.iter();
    let is_combo =
        combos.any(|(name, combo)| id.strip_prefix("combo/") == Some(name) || combo.alias.as_deref() == Some(id));
    let is_hidden_so = config.settings.disabled_models.iter().any(|hidden| hidden == id);
    let id = match is_combo || is_hidden_so || is_native_id(id) {
        true => id.to_owned(),
        false => split(&config, id).map(|(provider, model)| format!("{provider}/{model}"))?,
    };
    let verb = if is_shown { "lists" } else { "no longer lists" };
    format.edit(home, |draft| draft.show_model(&id, is_shown).map(|()| format!("The picker {verb} `{id}`.")))
}

async fn list(format: Format, home: &Home, filter: &Filter, waits: bool) -> Result<ExitCode> {
    let mut config = ResolvedConfig::clone(&*output::read(home)?);
    let only = filter.provider.as_ref().map(|name| provider::find(&config, name).cloned()).transpose()?;
    if let Some(provider) = &only {
        if let (Err(fault), true) = (&provider.access, config.presets.contains_key(&provider.name)) {
            bail!("{fault}");
        }
        // This puts a preset on offer too.
        config.default_provider = provider.name.clone();
    }
    let config = std::sync::Arc::new(config);
    let discovery = Discovery::alone(config.clone(), home.data_dir());
    let known = if waits { discovery.settled().await } else { discovery.current().await };
    let is_wanted = |name: &str| only.as_ref().is_none_or(|provider| provider.name == name);
    let mut entries = catalog::entries(&config, &known);
    entries.retain(|entry| is_wanted(&entry.provider) && (filter.all || entry.visibility == Visibility::Listed));

    let header = ["MODEL", "WINDOW", "INPUT", "EFFORTS", "USD/M IN", "OUT"];
    format.list(&entries, header, cells, "There are no routed models. `ferrodex init` adds a provider.")?;
    let mut missing = discovery.missing();
    missing.retain(|(name, _)| is_wanted(name));
    for (name, why) in &missing {
        terminal::note(format_args!("warning: no fresh list from {name}: {}", terminal::one_line(why)));
    }
    Ok(if waits && !missing.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn cells(entry: &CatalogEntry) -> [String; 6] {
    let remark = match entry.visibility {
        Visibility::Listed => "",
        Visibility::Unlisted => " (unlisted)",
        Visibility::Disabled => " (disabled)",
    };
    [
        format!("{}{remark}", entry.id),
        entry.context_window.to_string(),
        if entry.images { "text,image" } else { "text" }.to_owned(),
        or_dash(Some(entry.efforts.join(",")).filter(|efforts| !efforts.is_empty())),
        or_dash(entry.price.map(|price| price.input)),
        or_dash(entry.price.map(|price| price.output)),
    ]
}
