//! `ferrodex models` lists the routed models, and changes what the config says about them.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::config::edit::ModelChange;
use ferrodex_core::display::counted;
use ferrodex_core::model_id::{NATIVE, is_native_id, is_pattern};
use ferrodex_core::model_list;
use ferrodex_core::model_list::{CatalogEntry, Visibility};
use ferrodex_core::price::Price;
use ferrodex_server::Discovery;

use super::output::{OutputFormat, exit_code, or_dash};
use super::{config_edit, input, provider};
use crate::home::Home;
use crate::terminal;

pub(crate) type Args = super::input::SubcommandArgs<ModelsCommand>;

#[derive(clap::Subcommand)]
pub(crate) enum ModelsCommand {
    /// List the routed models. For a slow provider, its last list is used
    List(ListArgs),
    /// List the routed models after waiting for every provider. Exits with 1 if one gave no list
    Live(ListArgs),
    /// Show a model in the picker again
    Enable {
        /// PROVIDER/MODEL, in which * stands for any text
        id: String,
    },
    /// Hide a model from the picker. It can still be called
    Disable {
        /// PROVIDER/MODEL, in which * stands for any text
        id: String,
    },
    /// Add a model that its provider does not list, or correct the details of one
    Add {
        /// The provider's name
        provider: String,
        /// The provider's own id for the model
        model: String,
        /// Its name in the picker
        #[arg(long, value_name = "NAME")]
        display_name: Option<String>,
        /// Its context window
        #[arg(long, value_name = "TOKENS")]
        context_window: Option<u64>,
        /// The kinds of input that it accepts
        #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = ["text", "image", "pdf", "audio"])]
        modalities: Option<Vec<String>>,
        /// The reasoning efforts that it accepts
        #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = ferrodex_wire::profile::EFFORTS)]
        efforts: Option<Vec<String>>,
    },
    /// Remove a model that `add` added
    Remove {
        /// PROVIDER/MODEL
        id: String,
    },
    /// Set a model's prices, in US dollars per million tokens
    SetPrice {
        /// PROVIDER/MODEL
        id: String,
        /// The price of input that was not cached
        #[arg(long, value_name = "USD", value_parser = parse_price)]
        input: f64,
        /// The price of output
        #[arg(long, value_name = "USD", value_parser = parse_price)]
        output: f64,
        /// The price of input that was read from the cache
        #[arg(long, value_name = "USD", value_parser = parse_price)]
        cache_read: Option<f64>,
        /// The price of input that was written to the cache
        #[arg(long, value_name = "USD", value_parser = parse_price)]
        cache_write: Option<f64>,
    },
}

#[derive(Default, clap::Args)]
pub(crate) struct ListArgs {
    /// List only the models of this provider or preset
    #[arg(long)]
    provider: Option<String>,

    /// Include the models that the picker leaves out
    #[arg(long)]
    all: bool,
}

fn parse_price(text: &str) -> Result<f64, &'static str> {
    let price = text.trim_start_matches('$').parse::<f64>().ok();
    price.filter(|price| price.is_finite() && *price >= 0.0).ok_or("write a number such as 0.3")
}

/// Whether a listing waits for slow providers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Freshness {
    /// A provider that is slow to answer is listed from its last known list.
    AllowCached,
    /// Every provider is waited for, and one that gives no list fails the command.
    Live,
}

/// A model, named by its provider's real name and that provider's own id for it.
struct ResolvedModel {
    provider: String,
    model: String,
}

pub(crate) async fn run(Args { format, command }: Args, home: &Home) -> Result<ExitCode> {
    match command.unwrap_or_else(|| ModelsCommand::List(ListArgs::default())) {
        ModelsCommand::List(args) => list(format, home, &args, Freshness::AllowCached).await,
        ModelsCommand::Live(args) => list(format, home, &args, Freshness::Live).await,
        ModelsCommand::Enable { id } => {
            let id = picker_id(&*home.read_config()?, &id)?;
            format
                .edit_config(home, |draft| {
                    draft.show_model(&id, true)?;
                    Ok(format!("The picker lists `{id}`."))
                })
                .await
        }
        ModelsCommand::Disable { id } => {
            let id = picker_id(&*home.read_config()?, &id)?;
            format
                .edit_config(home, |draft| {
                    draft.show_model(&id, false)?;
                    Ok(format!("The picker no longer lists `{id}`."))
                })
                .await
        }
        ModelsCommand::Add { provider, model, display_name, context_window, modalities, efforts } => {
            let ResolvedModel { provider, model } = resolve(&*home.read_config()?, &format!("{provider}/{model}"))?;
            let change = ModelChange {
                display_name,
                context_window,
                input_modalities: input::list_items(modalities),
                reasoning_efforts: input::list_items(efforts),
            };
            format
                .edit_config(home, |draft| {
                    draft.add_model(&provider, &model, &change)?;
                    Ok(format!("Added `{provider}/{model}`."))
                })
                .await
        }
        ModelsCommand::Remove { id } => {
            let ResolvedModel { provider, model } = resolve(&*home.read_config()?, &id)?;
            format
                .edit_config(home, |draft| {
                    draft.remove_model(&provider, &model)?;
                    Ok(format!("Removed `{id}`."))
                })
                .await
        }
        ModelsCommand::SetPrice { id, input, output, cache_read, cache_write } => {
            set_price(format, home, &id, Price { input, output, cache_read, cache_write, ..Price::default() }).await
        }
    }
}

/// Saves the price, and gives it to the model's logged requests that had none.
async fn set_price(format: OutputFormat, home: &Home, id: &str, price: Price) -> Result<ExitCode> {
    ensure!(!is_pattern(id), "a price belongs to one model; write its whole id");
    let ResolvedModel { provider, model } = resolve(&*home.read_config()?, id)?;
    let ((), mut warnings) = config_edit::save(home, |draft| draft.set_price(&provider, &model, &price)).await?;
    let mut message = format!("Set the prices of `{id}`.");
    match home.with_database(async |database| database.price_unpriced(&provider, &model, &price).await).await {
        Ok(0) => {}
        Ok(count) => message += &format!(" They also apply to {} that had none.", counted(count, "earlier request")),
        Err(error) => warnings.push(format!("earlier requests keep an unknown cost: {error:#}; run this again")),
    }
    format.print_done(&message, &warnings)
}

/// Resolves `provider/model`, in which either part may be an alias, or the bare id of a native model.
fn resolve(config: &ResolvedConfig, id: &str) -> Result<ResolvedModel> {
    let (provider_name, model) = match id.split_once('/') {
        Some((provider_name, model)) if !model.is_empty() => (provider_name, model),
        None if is_native_id(id) => (NATIVE, id),
        _ => bail!("write `{id}` as `provider/model`"),
    };
    let provider = provider::find(config, provider_name)?;
    let aliased = provider.settings.model_aliases.iter().find(|(_, alias)| alias.eq_ignore_ascii_case(model));
    let model = aliased.map_or(model, |(real_id, _)| real_id);
    Ok(ResolvedModel { provider: provider.name.clone(), model: model.to_owned() })
}

/// The id under which `disabledModels` names a model.
///
/// A combo, a native model and an id that is already in that list keep the spelling that the user gave.
fn picker_id(config: &ResolvedConfig, id: &str) -> Result<String> {
    let mut combos = config.settings.combos.iter();
    let is_combo =
        combos.any(|(name, combo)| id.strip_prefix("combo/") == Some(name) || combo.alias.as_deref() == Some(id));
    let is_disabled = config.settings.disabled_models.iter().any(|disabled| disabled == id);
    if is_combo || is_disabled || id.split('/').next().is_some_and(is_pattern) || id == "combo/*" || is_native_id(id) {
        return Ok(id.to_owned());
    }
    let ResolvedModel { provider, model } = resolve(config, id)?;
    Ok(format!("{provider}/{model}"))
}

async fn list(format: OutputFormat, home: &Home, args: &ListArgs, freshness: Freshness) -> Result<ExitCode> {
    let mut config = Arc::unwrap_or_clone(home.read_config()?);
    let mut only_provider = None;
    if let Some(name) = &args.provider {
        let provider = provider::find(&config, name)?;
        if config.presets.contains_key(&provider.name)
            && let Err(error) = &provider.access
        {
            bail!("{error}");
        }
        let name = provider.name.clone();
        // The catalog includes the default provider's models even if it is only a preset.
        config.default_provider = name.clone();
        only_provider = Some(name);
    }
    let is_wanted = |name: &str| only_provider.as_deref().is_none_or(|only| only == name);

    let config = Arc::new(config);
    let discovery = Discovery::standalone(config.clone(), home.data_dir());
    let known_models = match freshness {
        Freshness::AllowCached => discovery.current().await,
        Freshness::Live => discovery.wait_for_all().await,
    };
    let mut entries = model_list::entries(&config, &known_models);
    entries.retain(|entry| is_wanted(&entry.provider) && (args.all || entry.visibility == Visibility::Listed));
    let header = ["MODEL", "WINDOW", "INPUT", "EFFORTS", "USD/M IN", "OUT"];
    format.print_list(&entries, header, cells, "There are no routed models. `ferrodex init` adds a provider.")?;

    let mut missing = discovery.unanswered_sources();
    missing.retain(|(name, _)| is_wanted(name));
    for (name, reason) in &missing {
        terminal::eprint(format_args!("warning: no fresh list from {name}: {}", terminal::single_line(reason)));
    }
    Ok(exit_code(freshness == Freshness::AllowCached || missing.is_empty()))
}

fn cells(entry: &CatalogEntry) -> [String; 6] {
    let remark = match entry.visibility {
        Visibility::Listed => "",
        Visibility::Unlisted => " (unlisted)",
        Visibility::Disabled => " (disabled)",
    };
    let efforts = entry.efforts.join(",");
    [
        format!("{}{remark}", entry.id),
        entry.context_window.to_string(),
        if entry.images { "text,image" } else { "text" }.to_owned(),
        or_dash((!efforts.is_empty()).then_some(efforts)),
        or_dash(entry.price.as_ref().map(|price| price.input)),
        or_dash(entry.price.as_ref().map(|price| price.output)),
    ]
}
