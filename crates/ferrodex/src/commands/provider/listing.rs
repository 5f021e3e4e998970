//! Prints providers and presets, and never their keys.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use ferrodex_core::config::{ConfiguredAuth, Preset, Provider, ResolvedConfig};
use ferrodex_server::config::file;
use serde::Serialize;
use serde_json::json;

use super::{find, variable_reference};
use crate::commands::output::{OutputFormat, or_dash};
use crate::commands::provider_check::ProviderChecker;
use crate::home::Home;
use crate::terminal;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ProviderRow {
    name: String,
    adapter: Option<String>,
    base_url: Option<String>,
    /// Where its credential comes from. This is never the credential itself.
    auth: Option<String>,
    is_default: bool,
    /// `ready`, `no-key` or `disabled`.
    status: &'static str,
    /// Why it is not ready.
    problem: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PresetRow {
    name: &'static str,
    title: &'static str,
    adapter: &'static str,
    base_url: &'static str,
    key_variables: Vec<&'static str>,
    /// The one of `key_variables` that is set in this shell.
    key_found_in: Option<&'static str>,
    quirks: Vec<&'static str>,
}

pub(super) async fn list(format: OutputFormat, home: &Home) -> Result<ExitCode> {
    let rows = rows(home, &home.read_config()?).await;
    let cells = |row: &ProviderRow| {
        let status = format!("{}{}", row.status, if row.is_default { ", default" } else { "" });
        [
            row.name.clone(),
            or_dash(row.adapter.as_ref()),
            or_dash(row.base_url.as_ref()),
            or_dash(row.auth.as_ref()),
            status,
        ]
    };
    let code = format.print_list(&rows, ["NAME", "ADAPTER", "URL", "KEY", "STATUS"], cells, "")?;
    for row in rows.iter().filter(|_| !format.json) {
        if let Some(problem) = &row.problem {
            terminal::print(format_args!("{}: {problem}", row.name))?;
        }
    }
    Ok(code)
}

pub(super) async fn show(format: OutputFormat, home: &Home, name: &str) -> Result<ExitCode> {
    let config = home.read_config()?;
    let name = if config.disabled.contains_key(name) { name } else { &find(&config, name)?.name };
    let row = rows(home, &config).await.into_iter().find(|row| row.name == name);
    let row = row.with_context(|| format!("`{name}` is not in the config; `ferrodex provider add {name}` adds it"))?;
    let redacted = file::draft(&home.config_file())?.redacted();
    let settings = json!(redacted.get(&["providers", name]));
    let preset = config.providers.get(name).and_then(|provider| provider.preset);
    if format.json {
        let mut output = json!(row);
        output["preset"] = json!(preset.map(|preset| preset.name));
        output["settings"] = settings;
        terminal::print_json(&output)?;
        return Ok(ExitCode::SUCCESS);
    }
    let fields = [
        ("Adapter:", row.adapter.as_deref()),
        ("URL:", row.base_url.as_deref()),
        ("Key:", row.auth.as_deref()),
        ("Preset:", preset.map(|preset| preset.title)),
        ("Quirks:", preset.map(|preset| preset.quirks).filter(|quirks| !quirks.is_empty())),
        ("Status:", row.problem.as_deref().or(Some(row.status))),
    ];
    for (label, value) in fields {
        terminal::print(format_args!("{label:9}{}", terminal::single_line(or_dash(value))))?;
    }
    if !settings.is_null() {
        terminal::print(format_args!("Config:  {settings:#}"))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn presets(format: OutputFormat) -> Result<ExitCode> {
    let row = |preset: &'static Preset| PresetRow {
        name: preset.name,
        title: preset.title,
        adapter: preset.adapter,
        base_url: preset.base_url,
        key_variables: preset.key_variables.clone(),
        key_found_in: preset.key_variable_in(&file::variable),
        quirks: preset.quirks.split_whitespace().collect(),
    };
    let cells = |row: &PresetRow| {
        let key = match row.key_found_in {
            Some(variable) => format!("{variable} (set)"),
            None => or_dash(row.key_variables.first()),
        };
        [row.name.to_owned(), row.title.to_owned(), key]
    };
    let rows: Vec<PresetRow> = Preset::all().iter().map(row).collect();
    format.print_list(&rows, ["NAME", "PROVIDER", "KEY"], cells, "")
}

/// The enabled providers, followed by the disabled ones.
async fn rows(home: &Home, config: &Arc<ResolvedConfig>) -> Vec<ProviderRow> {
    let checker = ProviderChecker::new(home, config).await;
    let enabled = config.providers.values().map(|provider| ProviderRow {
        name: provider.name.clone(),
        adapter: Some(provider.adapter.clone()),
        base_url: Some(provider.address.as_str().to_owned()),
        auth: credential_source(provider),
        is_default: provider.name == config.default_provider,
        status: if checker.problem(provider).is_none() { "ready" } else { "no-key" },
        problem: checker.problem(provider),
    });
    let disabled = config.disabled.iter().map(|(name, reason)| ProviderRow {
        name: name.clone(),
        adapter: config.settings.providers.get(name).and_then(|settings| settings.adapter.clone()),
        base_url: None,
        auth: None,
        is_default: *name == config.default_provider,
        status: "disabled",
        problem: Some(reason.clone()),
    });
    enabled.chain(disabled).collect()
}

fn credential_source(provider: &Provider) -> Option<String> {
    let variable = match &provider.settings.api_key {
        Some(key) => key.variable(),
        None => provider.preset.and_then(|preset| preset.key_variable_in(&file::variable)),
    };
    let variable = variable.map(variable_reference);
    match provider.access.as_ref().map(|access| &access.credential) {
        Ok(ConfiguredAuth::None) => None,
        Ok(ConfiguredAuth::Forward) => Some("Codex's login".to_owned()),
        Ok(ConfiguredAuth::Keys(keys)) if keys.len() > 1 => Some(format!("{} keys", keys.len())),
        Ok(ConfiguredAuth::Keys(_)) if let Some(source) = provider.secret_source(None) => Some(source.title()),
        Ok(ConfiguredAuth::Keys(_)) => variable.or(Some("saved key".to_owned())),
        Err(_) => variable,
    }
}
