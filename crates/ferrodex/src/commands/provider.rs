//! `ferrodex provider` adds, changes, tests and removes providers. [`listing`] prints them, [`keys`] manages
//! their keys, [`selection`] asks which of their models to show, and [`full_test`] runs a thread on one.

mod balance;
mod full_test;
mod keys;
mod listing;
pub(super) mod selection;

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ferrodex_core::config::edit::{Draft, ProviderChange};
use ferrodex_core::config::{
    ADAPTERS, ConfigError, KEYCHAIN_PREFIX, Preset, Provider, ResolvedConfig, Secret, protocol_of, suggestion,
};
use ferrodex_server::config::file;
use ferrodex_server::store_in_keychain;
use secrecy::ExposeSecret;
use serde_json::json;

use super::output::OutputFormat;
use super::provider_check::ProviderChecker;
use super::{clouds, config_edit, findings, input};
use crate::home::Home;

pub(crate) type Args = super::input::SubcommandArgs<ProviderCommand>;

#[derive(clap::Subcommand)]
pub(crate) enum ProviderCommand {
    /// List the configured providers
    List,
    /// Show one provider, with its keys hidden
    Show {
        /// The provider's name
        name: String,
    },
    /// Add a provider. One that is named after a preset needs no flags
    Add {
        /// A name of your own, or one of `ferrodex provider presets`
        name: String,
        #[command(flatten)]
        settings: ProviderArgs,
        /// Make it the provider for model ids that name none
        #[arg(long)]
        set_default: bool,
        /// Replace a provider of this name
        #[arg(long)]
        force: bool,
    },
    /// Change a provider. An empty value removes a setting
    Edit {
        /// The provider's name
        name: String,
        #[command(flatten)]
        settings: ProviderArgs,
    },
    /// Remove a provider
    Remove {
        /// The provider's name
        name: String,
    },
    /// Check that a provider, or each of them, can be reached and accepts its keys
    Test {
        /// The provider's name
        name: Option<String>,
        /// Also run a short thread with tools, an image, a schema, a compaction and the cache. This costs tokens
        #[arg(long, requires = "name")]
        full: bool,
        /// The model for --full [default: the provider's default or first model]
        #[arg(long, requires = "full")]
        model: Option<String>,
    },
    /// Ask a provider, or each that can tell, how much credit is left
    Balance {
        /// The provider's name
        name: Option<String>,
    },
    /// Choose the provider for model ids that name none
    SetDefault {
        /// The provider's name
        name: String,
    },
    /// Show or choose the only models of a provider that the picker lists
    Selected {
        /// The provider's name
        name: String,
        /// The models to list, in whose ids * stands for any text
        #[arg(long, value_name = "A,B", value_delimiter = ',')]
        set: Option<Vec<String>>,
        /// List all its models again
        #[arg(long, conflicts_with = "set")]
        clear: bool,
    },
    /// Add a key from standard input to a provider's pool
    AddKey {
        /// The provider's name
        name: String,
        /// A name for the key
        #[arg(long)]
        label: Option<String>,
    },
    /// List a provider's keys, without their values
    Keys {
        /// The provider's name
        name: String,
    },
    /// Replace one of a provider's keys with one from standard input
    ReplaceKey {
        /// The provider's name
        name: String,
        /// The key's id or label, as `provider keys` shows it
        key: String,
    },
    /// Remove one of a provider's keys
    RemoveKey {
        /// The provider's name
        name: String,
        /// The key's id or label, as `provider keys` shows it
        key: String,
    },
    /// List the providers that ferrodex knows by name
    Presets,
}

/// The flags that `add` and `edit` share.
#[derive(clap::Args)]
pub(crate) struct ProviderArgs {
    /// The protocol that it speaks [default: the preset's, else openai-chat]
    #[arg(long, value_parser = parse_adapter)]
    adapter: Option<String>,
    /// Its address, such as https://host/v1
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The key, '${NAME}' for an environment variable, or - to read it from standard input
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
    /// Store the key in the OS keychain, and only its name in the config
    #[arg(long)]
    keychain: bool,
    /// Bedrock's region [default: that of the AWS CLI]
    #[arg(long)]
    region: Option<String>,
    /// The AWS profile for Bedrock
    #[arg(long)]
    profile: Option<String>,
    /// Vertex's project [default: that of your Google Cloud login]
    #[arg(long)]
    project: Option<String>,
    /// Vertex's location [default: global]
    #[arg(long)]
    location: Option<String>,
    /// How it is logged in to: with a key, with none, with Microsoft Entra, or with Codex's ChatGPT login
    #[arg(long, value_name = "MODE", value_parser = ["key", "local", "entra", "forward"])]
    auth_mode: Option<String>,
    /// A model id that goes to this provider even without the PROVIDER/ prefix
    #[arg(long, value_name = "MODEL")]
    default_model: Option<String>,
    /// Headers to add to every request, as a JSON object
    #[arg(long, value_name = "JSON")]
    headers: Option<String>,
    /// Quirks to add to the preset's
    #[arg(long, value_name = "A,B", value_delimiter = ',', allow_hyphen_values = true)]
    quirks: Option<Vec<String>>,
    /// Whether the provider is enabled
    #[arg(long, value_name = "on|off", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    enabled: Option<bool>,
    /// Whether ferrodex fetches its list of models
    #[arg(long, value_name = "on|off", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    live_models: Option<bool>,
    /// Accepted for compatibility with OpenCodex. ferrodex always does what these flags ask for
    #[arg(long = "sync", alias = "allow-private-network", hide = true, action = clap::ArgAction::Count)]
    _ignored: u8,
}

/// Accepts the name of an adapter, or an empty value, which removes the setting.
fn parse_adapter(name: &str) -> Result<String, String> {
    if name.is_empty() || protocol_of(name).is_some() {
        Ok(name.to_owned())
    } else {
        Err(format!("use one of {}", ADAPTERS.join(", ")))
    }
}

impl ProviderArgs {
    /// With `--keychain`, this stores the key.
    async fn into_change(self, name: &str) -> Result<ProviderChange> {
        let mut api_key = input::key_from_flag(self.api_key)?;
        if self.keychain {
            let key = api_key.map_or_else(input::key_from_stdin, Ok)?;
            let key = Secret::new(key).resolve(&file::variable)?;
            store_in_keychain(name, key.expose_secret()).await.map_err(|cause| {
                anyhow!("cannot store the key in the keychain: {cause}; start or unlock it, or leave out --keychain")
            })?;
            api_key = Some(format!("{KEYCHAIN_PREFIX}{name}"));
        }
        let mut change = ProviderChange {
            adapter: self.adapter,
            base_url: self.base_url,
            auth_mode: self.auth_mode,
            api_key,
            region: self.region,
            profile: self.profile,
            project: self.project,
            location: self.location,
            default_model: self.default_model,
            quirks: input::list_items(self.quirks),
            live_models: self.live_models,
            disabled: self.enabled.map(|enabled| !enabled),
            ..ProviderChange::default()
        };
        if let Some(json) = &self.headers {
            // The parser's error is dropped, because it could quote a header's value, which may be a secret.
            let headers = serde_json::from_str(if json.is_empty() { "{}" } else { json }).ok();
            change.headers =
                Some(headers.context(r#"--headers takes a JSON object of strings, such as '{"X-Title": "codex"}'"#)?);
        }
        Ok(change)
    }
}

pub(crate) async fn run(Args { format, command }: Args, home: &Home) -> Result<ExitCode> {
    match command.unwrap_or(ProviderCommand::List) {
        ProviderCommand::List => listing::list(format, home).await,
        ProviderCommand::Show { name } => listing::show(format, home, &name).await,
        ProviderCommand::Add { name, settings, set_default, force } => {
            // A stored key would take the place of the one that the existing provider uses.
            let is_taken = home.read_config().is_ok_and(|config| config.providers.contains_key(&name));
            ensure!(
                !(settings.keychain && is_taken && !force),
                "`{name}` exists; use `ferrodex provider edit {name} --keychain`"
            );
            let mut change = settings.into_change(&name).await?;
            clouds::complete(&name, &mut change).await;
            let mut warnings = save(home, &name, &change, |draft| {
                if force {
                    draft.unset(&["providers", &name]);
                }
                add_to_draft(draft, &name, change.clone())?;
                if set_default { draft.set_default_provider(&name) } else { Ok(()) }
            })
            .await?;
            if !format.json && input::is_interactive() {
                warnings.extend(selection::ask_if_many(home, &name).await.err().map(|error| format!("{error:#}")));
            }
            format.print_done(
                &format!("Added the provider `{name}`. `ferrodex provider test {name}` checks it."),
                &warnings,
            )
        }
        ProviderCommand::Edit { name, settings } => {
            let change = settings.into_change(&name).await?;
            let is_empty = json!(change) == json!(ProviderChange::default());
            ensure!(!is_empty, "name what to change; --help lists the flags");
            let warnings = save(home, &name, &change, |draft| draft.edit_provider(&name, &change)).await?;
            format.print_done(&format!("Changed the provider `{name}`."), &warnings)
        }
        ProviderCommand::Remove { name } => {
            format
                .edit_config(home, |draft| {
                    draft.remove_provider(&name)?;
                    Ok(format!("Removed the provider `{name}`."))
                })
                .await
        }
        ProviderCommand::Test { name: Some(name), full: true, model } => {
            full_test::run(format, home, &name, model).await
        }
        ProviderCommand::Test { name, .. } => test(format, home, name.as_deref()).await,
        ProviderCommand::Balance { name } => balance::run(format, home, name.as_deref()).await,
        ProviderCommand::SetDefault { name } => {
            format
                .edit_config(home, |draft| {
                    draft.set_default_provider(&name)?;
                    Ok(format!("The default provider is `{name}`."))
                })
                .await
        }
        ProviderCommand::Selected { name, set: None, clear: false } => {
            let config = home.read_config()?;
            let selected = &find(&config, &name)?.settings.selected_models;
            let empty_message = format!("Every model of `{name}` is listed.");
            format.print_list(selected, ["MODEL"], |model| [model.clone()], &empty_message)
        }
        ProviderCommand::Selected { name, set, .. } => {
            select_models(format, home, &name, input::list_items(set).unwrap_or_default()).await
        }
        ProviderCommand::AddKey { name, label } => {
            let key = input::key_from_stdin()?;
            format
                .edit_config(home, |draft| {
                    let id = draft.add_key(&name, &key, label.as_deref())?;
                    Ok(format!("Added the key {id} to `{name}`."))
                })
                .await
        }
        ProviderCommand::Keys { name } => keys::list(format, home, &name),
        ProviderCommand::ReplaceKey { name, key } => keys::replace(format, home, &name, &key).await,
        ProviderCommand::RemoveKey { name, key } => keys::remove(format, home, &name, &key).await,
        ProviderCommand::Presets => listing::presets(format),
    }
}

/// Saves an edit that makes `change` to a provider. The warnings say if it does less than the user would expect.
async fn save(
    home: &Home,
    name: &str,
    change: &ProviderChange,
    edit: impl FnOnce(&mut Draft) -> Result<(), ConfigError>,
) -> Result<Vec<String>> {
    let ((), mut warnings) = config_edit::save(home, edit).await?;
    let config = home.read_config()?;
    if let Some(reason) =
        config.disabled.get(name).filter(|reason| change.disabled != Some(true) && !warnings.contains(reason))
    {
        warnings.push(reason.clone());
    }
    match change.api_key.as_deref() {
        Some("") => {
            warnings.push("--api-key is empty, as it is from an unset variable, so no key was saved".to_owned())
        }
        Some(_) if config.providers.get(name).is_some_and(Provider::is_forward) => {
            warnings
                .push(format!("`{name}` uses Codex's login and not this key; add `--auth-mode key` to use the key"));
        }
        Some(_) | None => {}
    }
    Ok(warnings)
}

/// Adds a provider. A preset that is given no key gets `${VARIABLE}`, so that the file shows where its key comes from.
pub(super) fn add_to_draft(draft: &mut Draft, name: &str, mut change: ProviderChange) -> Result<(), ConfigError> {
    if change.api_key.is_none()
        && change.auth_mode.is_none()
        && change.profile.is_none()
        && let Some(preset) = Preset::named(name)
    {
        let default_variable =
            if preset.needs_key() && !preset.is_cloud() { preset.key_variables.first().copied() } else { None };
        let variable = preset.key_variable_in(&file::variable).or(default_variable);
        change.api_key = variable.map(variable_reference);
    }
    draft.add_provider(name, &change)
}

/// Writes an environment variable as the config refers to it.
fn variable_reference(name: &str) -> String {
    format!("${{{name}}}")
}

/// Finds the provider or preset with this name or alias.
pub(super) fn find<'a>(config: &'a ResolvedConfig, name: &str) -> Result<&'a Provider> {
    let has_alias =
        |provider: &&Provider| provider.settings.alias.as_ref().is_some_and(|alias| alias.eq_ignore_ascii_case(name));
    if let Some(provider) = config.providers.values().find(has_alias).or(config.provider(name)) {
        return Ok(provider);
    }
    if let Some(reason) = config.disabled.get(name) {
        bail!("{reason}");
    }
    let hint = suggestion(name, config.providers.keys().map(String::as_str));
    bail!("there is no provider `{name}`{hint}; `ferrodex provider list` shows them")
}

/// Limits the provider's models in the picker to `models`. An empty list removes the limit.
async fn select_models(format: OutputFormat, home: &Home, name: &str, models: Vec<String>) -> Result<ExitCode> {
    let listed = if models.is_empty() { "every model".to_owned() } else { models.join(", ") };
    let change = ProviderChange { selected_models: Some(models), ..ProviderChange::default() };
    format
        .edit_config(home, |draft| {
            draft.edit_provider(name, &change)?;
            Ok(format!("Of `{name}`, the picker lists {listed}."))
        })
        .await
}

async fn test(format: OutputFormat, home: &Home, name: Option<&str>) -> Result<ExitCode> {
    let config = home.read_config()?;
    let providers = match name {
        Some(name) => vec![find(&config, name)?],
        None => config.providers.values().collect(),
    };
    findings::report(&ProviderChecker::new(home, &config).await.check_all(providers).await, format)
}
