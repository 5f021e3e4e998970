//! `ferrodex doctor` checks the config, the providers, the proxy, the clients and the store.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::config::file::MultiAgentMode;
use ferrodex_core::display::counted;
use ferrodex_core::model_id::NATIVE;
use ferrodex_server::config::file;
use ferrodex_server::{Discovery, Wiring};

use super::findings::{self, Finding, Severity};
use super::output::OutputFormat;
use super::provider_check;
use crate::clients::codex::config::CodexConfig;
use crate::clients::codex::plan::CodexPlanner;
use crate::clients::codex::wiring::WiringStatus;
use crate::clients::codex::{self, CodexInstall, CodexLogin, HOW_TO_INSTALL};
use crate::clients::gateway::connection::GatewayConnection;
use crate::clients::gateway::{self, Gateway};
use crate::clients::{claude, files};
use crate::daemon::instance::Instance;
use crate::home::Home;
use crate::repair;

/// The version of Codex that ferrodex is tested with.
const TESTED_CODEX_VERSION: [u32; 3] = [0, 177, 3];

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
            findings.extend(check_providers(Arc::new(config), home, &args).await);
        }
        Err(error) => {
            findings.push(Finding::from_error(Severity::Fail, "config", &error.to_string(), "correct the file"))
        }
    }
    findings.extend(or_failure(check_proxies(home).await, "proxy", "make that folder readable"));
    findings.extend(check_connection(home, &args).await);
    findings.extend(or_failure(check_codex(home).await, "codex", "correct Codex's config.toml"));
    findings.extend(check_store_and_threads(home).await);
    findings::report(&findings, args.format)
}

/// Turns the error of a check into a finding, so that the other checks still run.
fn or_failure(checked: Result<Vec<Finding>>, subject: &str, fix: &str) -> Vec<Finding> {
    checked.unwrap_or_else(|error| vec![Finding::fail(subject, format!("{error:#}"), fix)])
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
    let discovery = Discovery::standalone(config.clone(), home.data_dir());
    // A provider that has no key fails its check before any request, so it is checked offline too.
    let providers = config.providers.values().filter(|provider| !args.offline || provider.access.is_err());
    provider_check::check_all(&discovery, providers).await
}

async fn check_proxies(home: &Home) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for instance in Instance::all(home)? {
        findings.push(check_proxy(&instance, home).await);
    }
    if findings.is_empty() && GatewayConnection::load(home).is_none() {
        findings.push(Finding::ok("proxy", "not running; `ferrodex start` starts it"));
    }
    Ok(findings)
}

async fn check_proxy(instance: &Instance, home: &Home) -> Finding {
    const RESTART: &str = "run `ferrodex restart`";
    let url = instance.url();
    let Some(health) = instance.health(home.owner_token().ok().as_deref()).await else {
        return Finding::fail("proxy", format!("pid {} does not answer at {url}", instance.pid), RESTART);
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

/// Checks that the gateway still accepts the key, and that each connected client's file still names the gateway.
async fn check_connection(home: &Home, args: &Args) -> Vec<Finding> {
    let Some(connection) = GatewayConnection::load(home) else { return Vec::new() };
    let gateway = &connection.gateway;
    let mut findings = Vec::new();
    if !args.offline {
        findings.push(match test_key(gateway).await {
            Ok(()) => Finding::ok("gateway", format!("{} accepts your key", gateway.url)),
            Err(error) => {
                let fix = "for a new key, run `ferrodex connect --key -`";
                Finding::from_error(Severity::Fail, "gateway", &error.to_string(), fix)
            }
        });
    }
    if let Some(record) = codex::wiring::gateway_record(home) {
        let config = CodexConfig::load(&record.file).unwrap_or_default();
        findings.push(check_connected_file(&record.file, config.gateway_url(), gateway));
    }
    if let Some(record) = claude::wiring::gateway_record(home) {
        let url_in_file = claude::wiring::connected_url(&record.file, Some(&connection));
        findings.push(check_connected_file(&record.file, url_in_file.as_deref(), gateway));
    }
    findings
}

async fn test_key(gateway: &Gateway) -> Result<()> {
    gateway::ensure_ferrodex(&gateway.url).await?;
    gateway.list_models().await?;
    Ok(())
}

fn check_connected_file(path: &Path, url_in_file: Option<&str>, gateway: &Gateway) -> Finding {
    let file = path.display();
    let url = &gateway.url;
    if url_in_file != Some(url) {
        Finding::fail("gateway", format!("{file} no longer names {url}"), "run `ferrodex connect`")
    } else if files::is_readable_by_others(path) {
        Finding::warn("gateway", format!("other users can read your key in {file}"), format!("chmod 600 {file}"))
    } else {
        Finding::ok("gateway", format!("{file} names {url}"))
    }
}

async fn check_codex(home: &Home) -> Result<Vec<Finding>> {
    let codex = CodexInstall::locate()?;
    let mut findings = vec![check_codex_version(&codex).await];
    let config = CodexConfig::load(&codex.config_file())?;
    // No changes are planned here, so the planner needs no proxy URL.
    let planner = CodexPlanner::new(home, &codex, &config, codex.login(&config), "");
    findings.push(match planner.login {
        CodexLogin::ChatGpt => Finding::ok("login", "Codex is logged in with ChatGPT"),
        CodexLogin::ApiKey => Finding::ok("login", "Codex is logged in with an API key"),
        CodexLogin::None => Finding::warn("login", "Codex has none, so only routed models work", "run `codex login`"),
    });
    let status = codex::wiring::status(home, &codex)?;
    findings.push(check_wiring(&status, &planner));
    // A model list in the data folder is one that ferrodex wrote, and it includes the routed models.
    if planner.users_catalog().is_some_and(|catalog| !Path::new(catalog).starts_with(home.data_dir())) {
        let fix = format!("remove it from {}", status.file.display());
        findings.push(Finding::warn("wiring", "model_catalog_json hides routed models from the picker", fix));
    }
    Ok(findings)
}

fn check_wiring(status: &WiringStatus, planner: &CodexPlanner) -> Finding {
    let file = status.file.display();
    match status.state {
        Wiring::Wired => Finding::ok("wiring", "Codex goes through ferrodex"),
        Wiring::Stale => {
            Finding::fail("wiring", format!("{file} names a ferrodex that has exited"), "run `ferrodex restore`")
        }
        Wiring::Connected if planner.login_changed_since_connect() => {
            Finding::warn("wiring", "Codex's login has changed since it was connected", "run `ferrodex connect`")
        }
        Wiring::Connected => Finding::ok("wiring", "Codex is connected to a gateway"),
        Wiring::Unwired if planner.has_opencodex_settings() => {
            Finding::warn("wiring", format!("{file} still names OpenCodex"), "run `ferrodex restore --opencodex`")
        }
        Wiring::Unwired => match planner.conflicting_key() {
            Some(key) => {
                let message = format!("{file} sets {key}, so Codex goes elsewhere");
                Finding::warn("wiring", message, "remove it, or use `ferrodex start --force`")
            }
            None => Finding::ok("wiring", "Codex is not wired; `ferrodex start` wires it"),
        },
    }
}

async fn check_codex_version(codex: &CodexInstall) -> Finding {
    let Some(program) = &codex.program else {
        let fix = format!("unless you use only the app, {HOW_TO_INSTALL}");
        return Finding::warn("codex", "it is not on your PATH", fix);
    };
    let version = match codex::version(program).await {
        Ok(version) => version,
        Err(error) => return Finding::fail("codex", format!("{error:#}"), HOW_TO_INSTALL),
    };
    let numbers: Vec<u32> = version.split(['.', '-']).map_while(|number| number.parse().ok()).collect();
    if numbers.as_slice() < TESTED_CODEX_VERSION.as_slice() {
        let tested = TESTED_CODEX_VERSION.map(|number| number.to_string()).join(".");
        let message = format!("version {version} is older than {tested}, which ferrodex is tested with");
        return Finding::warn("codex", message, "run `npm install -g @openai/codex`");
    }
    Finding::ok("codex", format!("version {version}"))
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
        Err(error) => Finding::fail("threads", format!("{error:#}"), "make Codex's sessions folder readable"),
    }
}
