//! `ferrodex doctor` checks the config, the providers, the proxy, the clients and the store.

mod clients;
mod sidecars;
mod versions;

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::config::file::MultiAgentMode;
use ferrodex_core::display::counted;
use ferrodex_core::model_id::NATIVE;
use ferrodex_server::config::file;

use super::findings::{self, Finding, Severity};
use super::output::OutputFormat;
use super::provider_check::ProviderChecker;
use crate::clients::gateway::connection::GatewayConnection;
use crate::clients::{files, no_proxy};
use crate::daemon::environment;
use crate::daemon::instance::Instance;
use crate::daemon::last_exit::LastExit;
use crate::home::Home;
use crate::repair;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Do not contact the providers or the gateway
    #[arg(long)]
    offline: bool,

    #[command(flatten)]
    format: OutputFormat,
}

pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let config_file = home.config_file();
    let mut findings = Vec::new();
    match file::read(&config_file) {
        Ok(config) => {
            findings.extend(check_config(&config, &config_file));
            let config = Arc::new(config);
            findings.extend(check_providers(Arc::clone(&config), home, &args).await);
            let sidecars = sidecars::check(&config, home, args.offline).await;
            findings.extend(or_failure(sidecars, "sidecars", "run `ferrodex restart`"));
        }
        Err(error) => findings.push(Finding::from_error(
            Severity::Fail,
            "config",
            &error.to_string(),
            "run `ferrodex config edit`",
        )),
    }
    findings.extend(or_failure(check_proxies(home).await, "proxy", "make that folder readable"));
    findings.extend(clients::check_connection(home, args.offline).await);
    findings.extend(or_failure(clients::check_codex(home).await, "codex", "correct Codex's config.toml"));
    findings.extend(or_failure(clients::check_claude(home), "claude", "correct Claude Code's settings.json"));
    findings.extend(clients::check_claude_version(home).await);
    findings.extend(check_http_proxy());
    findings.extend(check_store_and_threads(home).await);
    findings::report(&findings, args.format)
}

/// Turns the error of a check into a finding, so that the other checks still run.
fn or_failure(checked: Result<Vec<Finding>>, subject: &str, fix: &str) -> Vec<Finding> {
    checked.unwrap_or_else(|error| vec![Finding::fail(subject, format!("{error:#}"), fix)])
}

fn check_http_proxy() -> Option<Finding> {
    let variable = no_proxy::intercepting_variable()?;
    let message =
        format!("{variable} is set, so plain `codex` and `claude` may send their requests for ferrodex to that proxy");
    let hosts = no_proxy::LOOPBACK_HOSTS.join(",");
    let fix = format!("add {hosts} to NO_PROXY and no_proxy, or use `ferrodex codex` and `ferrodex claude`");
    Some(Finding::warn("network", message, fix))
}

fn check_config(config: &ResolvedConfig, file: &Path) -> Vec<Finding> {
    let mut findings = Vec::new();
    if file.exists() {
        findings.push(Finding::ok("config", format!("{} is valid", file.display())));
    } else {
        findings.push(Finding::ok("config", "there is none, so the defaults apply; `ferrodex init` adds providers"));
    }
    for warning in &config.warnings {
        // A provider that has no key is reported by `check_providers`.
        let is_missing_key = config.providers.values().any(|provider| provider.access.as_ref().err() == Some(warning));
        if !is_missing_key {
            let fix = "correct it, or remove it with `ferrodex config unset KEY`";
            findings.push(Finding::from_error(Severity::Warn, "config", warning, fix));
        }
    }
    if files::is_readable_by_others(file) && file::holds_keys(file) {
        let fix = format!("chmod 600 {}", file.display());
        findings.push(Finding::warn("config", "other users can read its keys", fix));
    }
    let has_native_and_routed =
        config.providers.get(NATIVE).is_some_and(|provider| provider.is_forward()) && config.providers.len() > 1;
    let encrypts_tasks = config.settings.multi_agent_mode.is_some_and(|mode| mode != MultiAgentMode::V1)
        && !config.plaintext_agent_messages;
    if has_native_and_routed && encrypts_tasks {
        let message = "a native parent encrypts its tasks, so a routed sub-agent cannot read them";
        findings.push(Finding::warn("config", message, "run `ferrodex config set multiAgentMode v1`"));
    }
    findings
}

async fn check_providers(config: Arc<ResolvedConfig>, home: &Home, args: &Args) -> Vec<Finding> {
    let checker = ProviderChecker::new(home, &config).await;
    // A provider that has no key fails its check before any request, so it is checked offline too.
    let providers = config.providers.values().filter(|provider| !args.offline || checker.problem(provider).is_some());
    let mut findings = checker.check_all(providers).await;
    let warnings =
        checker.check_references(&config, &config.model_references()).into_iter().chain(config.lost_models());
    findings.extend(warnings.map(|warning| Finding::from_error(Severity::Warn, "config", &warning, "correct it")));
    findings
}

async fn check_proxies(home: &Home) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for instance in Instance::serving(home)? {
        findings.push(check_proxy(&instance, home).await);
        findings.extend(check_proxy_settings(&instance, home).await);
    }
    if findings.is_empty() {
        if let Some(death) = LastExit::death(home) {
            findings.push(Finding::warn(
                "proxy",
                format!("not running; {}", death.describe(home)),
                "run `ferrodex start`",
            ));
        } else if GatewayConnection::load(home).is_none() {
            findings.push(Finding::ok("proxy", "not running; `ferrodex start` starts it"));
        }
    }
    Ok(findings)
}

/// Checks that the proxy uses the config and the variables that this command sees.
async fn check_proxy_settings(instance: &Instance, home: &Home) -> Vec<Finding> {
    let Some(status) = instance.status(home).await else { return Vec::new() };
    let mut findings = Vec::new();
    if let Some(error) = &status.config_error {
        findings.push(Finding::fail(
            "proxy",
            format!("it keeps its last good config: {error}"),
            "run `ferrodex config edit`",
        ));
    }
    for key in status.needs_restart.iter().filter(|_| !instance.mode.role.is_private()) {
        findings.push(Finding::warn("proxy", format!("it has not taken up the new `{key}`"), "run `ferrodex restart`"));
    }
    for name in environment::differing_variables(home, &status) {
        let message = format!("its {name} has another value than this shell's");
        findings.push(Finding::warn("proxy", message, environment::how_to_pass_variables(instance)));
    }
    findings
}

async fn check_proxy(instance: &Instance, home: &Home) -> Finding {
    const RESTART: &str = "run `ferrodex restart`";
    let url = instance.url();
    let Some(health) = instance.health(home.owner_token().ok().as_deref()).await else {
        return Finding::from_error(Severity::Fail, "proxy", &instance.describe_silence().await, RESTART);
    };
    if health.version != env!("CARGO_PKG_VERSION") {
        return Finding::warn("proxy", format!("the one at {url} is version {}", health.version), RESTART);
    }
    if let Some(store) = health.store
        && !store.ok
    {
        let message = format!("it cannot save to its store: {}", store.error.unwrap_or_default());
        return Finding::fail("proxy", message, "free some disk space, and make the data folder writable");
    }
    Finding::ok("proxy", format!("running at {url}"))
}

/// The check of the threads reads the ledger, so it runs only if the store opens.
async fn check_store_and_threads(home: &Home) -> Vec<Finding> {
    // This fails only for an invalid config, which already has its finding.
    let Ok(settings) = home.store_settings() else { return Vec::new() };
    let location = settings.location;
    // With no database yet, `with_database` returns the default, which is `false`.
    let exists = match home.with_database(async |_| Ok(true)).await {
        Ok(exists) => exists,
        Err(error) => {
            let fix = if location.is_shared() {
                "start PostgreSQL, or correct its URL"
            } else {
                "make the file writable, or stop ferrodex and move it away"
            };
            return vec![Finding::fail("store", format!("{error:#}"), fix)];
        }
    };
    let message = if exists { format!("{location} opens") } else { "empty so far".to_owned() };
    vec![Finding::ok("store", message), check_threads(home).await]
}

async fn check_threads(home: &Home) -> Finding {
    match repair::count_damaged(home).await {
        Ok(0) => Finding::ok("threads", "none needs repair"),
        Ok(count) => Finding::warn(
            "threads",
            format!("{} would not resume in plain Codex", counted(count as u64, "thread")),
            "`ferrodex repair --all` lists them, and --write repairs them",
        ),
        Err(error) => {
            Finding::from_error(Severity::Fail, "threads", &format!("{error:#}"), "run `ferrodex repair` to see more")
        }
    }
}
