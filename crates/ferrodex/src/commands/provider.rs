//! `ferrodex provider`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use ferrodex_core::config::edit::{Draft, ProviderChange};
use ferrodex_core::config::{ADAPTERS, ConfigError, ConfiguredAuth, Preset, Provider, ResolvedConfig, suggestion};
use ferrodex_server::Discovery;
use ferrodex_server::config::file;
use futures_util::future::join_all;
use serde::Serialize;
use serde_json::json;

use crate::commands::output::{Format, items, or_dash};
use crate::commands::{output, provider_check};
use crate::home::Home;
use crate::terminal;

pub(crate) type Args = output::Verbs<Verb>;

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// List the configured providers
    List,
    /// Show one provider, with its keys hidden
    Show { name: String },
    /// Add a provider. One that is named after a preset needs no flags
    Add {
        name: String,
        #[command(flatten)]
        keys: Keys,
        /// Send it the model ids that name no provider
        #[arg(long)]
        set_default: bool,
        /// Replace a provider of this name
        #[arg(long)]
        force: bool,
    },
    /// Change a provider. An empty value removes a setting
    Edit {
        name: String,
        #[command(flatten)]
        keys: Keys,
    },
    /// Remove a provider
    Remove { name: String },
    /// Check that a provider, or each of them, can be reached and takes its keys
    Test { name: Option<String> },
    /// Choose the provider for model ids that name none
    SetDefault { name: String },
    /// Show or choose the only models of a provider that the picker lists
    Selected {
        name: String,
        /// The models to list
        #[arg(long, value_name = "A,B", value_delimiter = ',')]
        set: Option<Vec<String>>,
        /// List all its models again
        #[arg(long, conflicts_with = "set")]
        clear: bool,
    },
    /// Add a key from standard input to a provider's pool
    AddKey {
        name: String,
        /// A name for the key
        #[arg(long)]
        label: Option<String>,
    },
    /// List the providers that ferrodex knows by name
    Presets,
}

#[derive(clap::Args)]
pub(crate) struct Keys {
    /// The protocol that it speaks [default: the preset's, else openai-chat]
    #[arg(long, value_parser = adapter)]
    adapter: Option<String>,
    /// Its address, such as https://host/v1
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The key, '${NAME}' for an environment variable, or - to read it from standard input
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
    /// The model that a bare id of this name goes to
    #[arg(long, value_name = "MODEL")]
    default_model: Option<String>,
    /// Headers to add to every request, as a JSON object
    #[arg(long, value_name = "JSON")]
    headers: Option<String>,
    /// Quirks to add to the preset's
    #[arg(long, value_name = "A,B", value_delimiter = ',', allow_hyphen_values = true)]
    quirks: Option<Vec<String>>,
    /// Whether it is used
    #[arg(long, value_name = "on|off", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    enabled: Option<bool>,
    /// Whether it is asked for its models
    #[arg(long, value_name = "on|off", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    live_models: Option<bool>,
    /// OpenCodex's flags for what ferrodex always does
    #[arg(long = "sync", alias = "allow-private-network", hide = true, action = clap::ArgAction::Count)]
    _needless: u8,
}

fn adapter(name: &str) -> Result<String, String> {
    let is_known = name.is_empty() || ferrodex_core::config::protocol_of(name).is_some();
    is_known.then(|| name.to_owned()).ok_or_else(|| format!("use one of {}", ADAPTERS.join(", ")))
}

impl Keys {
    fn change(self) -> Result<ProviderChange> {
        // The parser's own words would quote a header's value.
        let headers = self.headers.map(|json| {
            let headers = serde_json::from_str(if json.is_empty() { "{}" } else { &json }).ok();
            headers.context(r#"--headers takes a JSON object of strings, such as '{"X-Title": "codex"}'"#)
        });
        Ok(ProviderChange {
            adapter: self.adapter,
            base_url: self.base_url,
            api_key: output::key_from_flag(self.api_key)?,
            default_model: self.default_model,
            headers: headers.transpose()?,
            quirks: items(self.quirks),
            live_models: self.live_models,
            disabled: self.enabled.map(|enabled| !enabled),
            ..ProviderChange::default()
        })
    }
}

pub(crate) async fn run(Args { format, verb }: Args, home: &Home) -> Result<ExitCode> {
    match verb.unwrap_or(Verb::List) {
        Verb::List => list(format, &*output::read(home)?),
        Verb::Show { name } => show(format, home, &name),
        Verb::Add { name, keys, set_default, force } => {
            let change = keys.change()?;
            format.edit(home, |draft| {
                add(draft, &name, change, force)?;
                if set_default {
                    draft.set_default_provider(&name)?;
                }
                Ok(format!("Added the provider `{name}`. `ferrodex provider test {name}` checks it."))
            })
        }
        Verb::Edit { name, keys } => {
            let change = keys.change()?;
            anyhow::ensure!(
                json!(change) != json!(ProviderChange::default()),
                "name what to change; --help lists the flags"
            );
            format.edit(home, |draft| {
                draft.edit_provider(&name, &change).map(|()| format!("Changed the provider `{name}`."))
            })
        }
        Verb::Remove { name } => {
            format.edit(home, |draft| draft.remove_provider(&name).map(|()| format!("Removed the provider `{name}`.")))
        }
        Verb::Test { name } => test(format, home, name.as_deref()).await,
        Verb::SetDefault { name } => format.edit(home, |draft| {
            draft.set_default_provider(&name).map(|()| format!("The default provider is `{name}`."))
        }),
        Verb::Selected { name, set: None, clear: false } => {
            let selected = find(&*output::read(home)?, &name)?.settings.selected_models.clone();
            format.list(&selected, ["MODEL"], |model| [model.clone()], &format!("Every model of `{name}` is listed."))
        }
        Verb::Selected { name, set, .. } => {
            let models = items(set).unwrap_or_default();
            let which = if models.is_empty() { "every model".to_owned() } else { models.join(", ") };
            let change = ProviderChange { selected_models: Some(models), ..ProviderChange::default() };
            format.edit(home, |draft| {
                draft.edit_provider(&name, &change).map(|()| format!("Of `{name}`, the picker lists {which}."))
            })
        }
        Verb::AddKey { name, label } => {
            let key = output::key_from_stdin()?;
            format.edit(home, |draft| {
                draft.add_key(&name, &key, label.as_deref()).map(|id| format!("Added the key {id} to `{name}`."))
            })
        }
        Verb::Presets => presets(format),
    }
}

/// Writes down which variable a preset's key comes from, so that the file shows it.
pub(super) fn add(draft: &mut Draft, name: &str, mut change: ProviderChange, replace: bool) -> Result<(), ConfigError> {
    if let Some(preset) = Preset::named(name).filter(|_| change.api_key.is_none() && change.auth_mode.is_none()) {
        let usual = preset.key_variables.first().copied().filter(|_| preset.needs_key());
        change.api_key = preset.key_variable_in(&file::variable).or(usual).map(|name| format!("${{{name}}}"));
    }
    if replace {
        draft.unset(&["providers", name]);
    }
    draft.add_provider(name, &change)
}

/// The provider or preset of this name or alias.
pub(super) fn find<'a>(config: &'a ResolvedConfig, name: &str) -> Result<&'a Provider> {
    let has_alias =
        |provider: &&Provider| provider.settings.alias.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(name));
    config.providers.values().find(has_alias).or(config.provider(name)).with_context(|| {
        config.disabled.get(name).cloned().unwrap_or_else(|| {
            let hint = suggestion(name, config.providers.keys().map(String::as_str));
            format!("there is no provider `{name}`{hint}; `ferrodex provider list` shows them")
        })
    })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    adapter: Option<String>,
    base_url: Option<String>,
    /// Where its credential comes from, never the credential.
    auth: Option<String>,
    is_default: bool,
    /// `ready`, `no-key` or `disabled`.
    status: &'static str,
    problem: Option<String>,
}

fn rows(config: &ResolvedConfig) -> Vec<Row> {
    let usable = config.providers.values().map(|provider| Row {
        name: provider.name.clone(),
        adapter: Some(provider.adapter.clone()),
        base_url: Some(provider.address.as_str().to_owned()),
        auth: auth(provider),
        is_default: provider.name == config.default_provider,
        status: if provider.access.is_ok() { "ready" } else { "no-key" },
        problem: provider.access.as_ref().err().cloned(),
    });
    let disabled = config.disabled.iter().map(|(name, why)| Row {
        name: name.clone(),
        adapter: config.settings.providers.get(name).and_then(|file| file.adapter.clone()),
        base_url: None,
        auth: None,
        is_default: *name == config.default_provider,
        status: "disabled",
        problem: Some(why.clone()),
    });
    usable.chain(disabled).collect()
}

fn auth(provider: &Provider) -> Option<String> {
    let written = provider.settings.api_key.as_ref();
    let inherited = || provider.preset.filter(|_| written.is_none())?.key_variable_in(&file::variable);
    let variable = written.and_then(|key| key.variable()).or_else(inherited).map(|name| format!("${{{name}}}"));
    match provider.access.as_ref().map(|access| &access.credential) {
        Ok(ConfiguredAuth::None) => None,
        Ok(ConfiguredAuth::Forward) => Some("Codex's login".to_owned()),
        Ok(ConfiguredAuth::Keys(keys)) if keys.len() > 1 => Some(format!("{} keys", keys.len())),
        Ok(ConfiguredAuth::Keys(_)) => variable.or(Some("saved key".to_owned())),
        Err(_) => variable,
    }
}

fn list(format: Format, config: &ResolvedConfig) -> Result<ExitCode> {
    let cells = |row: &Row| {
        let status = format!("{}{}", row.status, if row.is_default { ", default" } else { "" });
        [
            row.name.clone(),
            or_dash(row.adapter.as_ref()),
            or_dash(row.base_url.as_ref()),
            or_dash(row.auth.as_ref()),
            status,
        ]
    };
    format.list(&rows(config), ["NAME", "ADAPTER", "URL", "KEY", "STATUS"], cells, "")
}

fn show(format: Format, home: &Home, name: &str) -> Result<ExitCode> {
    let config = output::read(home)?;
    let name = if config.disabled.contains_key(name) { name } else { &find(&config, name)?.name };
    let row = rows(&config).into_iter().find(|row| row.name == name);
    let row = row.with_context(|| format!("`{name}` is not in the config; `ferrodex provider add {name}` adds it"))?;
    let file = file::draft(&home.config_file())?.redacted();
    let preset = config.providers.get(name).and_then(|provider| provider.preset);
    let mut shown = json!(row);
    (shown["preset"], shown["settings"]) =
        (json!(preset.map(|preset| preset.name)), json!(file.get(&["providers", name])));
    if format.json {
        return terminal::json(&shown).map(|()| ExitCode::SUCCESS);
    }
    let (preset, quirks) =
        (preset.map(|it| it.title.to_owned()), preset.map(|it| it.quirks.to_owned()).filter(|it| !it.is_empty()));
    let status = row.problem.unwrap_or_else(|| row.status.to_owned());
    let lines = [
        ("Adapter", row.adapter),
        ("URL", row.base_url),
        ("Key", row.auth),
        ("Preset", preset),
        ("Quirks", quirks),
        ("Status", Some(status)),
    ];
    for (label, value) in lines {
        terminal::say(format_args!("{:9}{}", format!("{label}:"), terminal::one_line(or_dash(value))))?;
    }
    if !shown["settings"].is_null() {
        terminal::say(format_args!("Config:  {:#}", shown["settings"]))?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn test(format: Format, home: &Home, name: Option<&str>) -> Result<ExitCode> {
    let config = output::read(home)?;
    let providers = match name {
        Some(name) => vec![find(&config, name)?],
        None => config.providers.values().collect(),
    };
    let discovery = Discovery::alone(config.clone(), home.data_dir());
    let findings = join_all(providers.into_iter().map(|provider| provider_check::provider(&discovery, provider))).await;
    provider_check::report(&findings.into_iter().flatten().collect::<Vec<_>>(), format)
}

fn presets(format: Format) -> Result<ExitCode> {
    let row = |preset: &Preset| {
        json!({"name": preset.name, "title": preset.title, "adapter": preset.adapter, "baseUrl": preset.base_url,
            "keyVariables": preset.key_variables, "keyFoundIn": preset.key_variable_in(&file::variable),
            "quirks": preset.quirks.split_whitespace().collect::<Vec<_>>()})
    };
    let cells = |row: &serde_json::Value| {
        let found = row["keyFoundIn"].as_str().map(|name| format!("{name} (set)"));
        let key = found.as_deref().or(row["keyVariables"][0].as_str());
        [row["name"].as_str(), row["title"].as_str(), key].map(or_dash)
    };
    format.list(&Preset::all().iter().map(row).collect::<Vec<_>>(), ["NAME", "PROVIDER", "KEY"], cells, "")
}
