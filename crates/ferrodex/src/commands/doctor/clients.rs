//! Checks Codex and Claude Code, and their connection to a gateway.

use std::path::Path;
use std::process::Stdio;

use anyhow::Result;
use ferrodex_server::{BasePath, Wiring};
use tokio::process::Command;

use super::versions;
use crate::clients::claude::{self, ClaudeInstall};
use crate::clients::codex::config::CodexConfig;
use crate::clients::codex::daemon::{CodexDaemon, RESTART_COMMAND};
use crate::clients::codex::plan::CodexPlanner;
use crate::clients::codex::{self, CodexInstall, CodexLogin, HOW_TO_INSTALL};
use crate::clients::gateway::connection::GatewayConnection;
use crate::clients::gateway::{self, Gateway};
use crate::clients::settings::{ClientName, EditKind};
use crate::clients::wiring::{self, WiringStatus};
use crate::clients::{editor, files};
use crate::commands::codex_refresh;
use crate::commands::findings::{Finding, Severity};
use crate::daemon::api;
use crate::daemon::instance::Instance;
use crate::home::Home;

/// Checks that the gateway still accepts the key, and that each connected client's file still names the gateway.
pub(super) async fn check_connection(home: &Home, is_offline: bool) -> Vec<Finding> {
    let Some(connection) = GatewayConnection::load(home) else { return Vec::new() };
    let gateway = &connection.gateway;
    let mut findings = Vec::new();
    if !is_offline {
        findings.push(match test_key(gateway).await {
            Ok(()) => Finding::ok("gateway", format!("{} accepts your key", gateway.url)),
            Err(error) => {
                let fix = "for a new key, run `ferrodex connect --key -`";
                Finding::from_error(Severity::Fail, "gateway", &error.to_string(), fix)
            }
        });
    }
    if let Some(record) = editor::record(home, ClientName::Codex, EditKind::Gateway) {
        let config = CodexConfig::load(&record.file).unwrap_or_default();
        findings.push(check_connected_file(&record.file, config.gateway_url(), gateway));
    }
    if let Some(record) = editor::record(home, ClientName::Claude, EditKind::Gateway) {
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

pub(super) async fn check_codex(home: &Home) -> Result<Vec<Finding>> {
    let codex = CodexInstall::locate()?;
    let mut findings = vec![check_codex_version(home, &codex).await];
    let config = CodexConfig::load(&codex.config_file())?;
    // No changes are planned here, so the planner needs no proxy URL.
    let planner = CodexPlanner::new(home, &codex, &config, codex.login(&config), "");
    findings.push(match planner.login {
        CodexLogin::ChatGpt => Finding::ok("login", "Codex is logged in with ChatGPT"),
        CodexLogin::ApiKey => Finding::ok("login", "Codex is logged in with an API key"),
        CodexLogin::None => Finding::warn("login", "Codex has none, so only routed models work", "run `codex login`"),
    });
    let status = wiring::status(home, ClientName::Codex)?;
    findings.push(check_codex_wiring(home, &status, &planner));
    findings.extend(check_daemon(home, &codex, &status).await);
    // A model list in the data folder is one that ferrodex wrote, and it includes the routed models.
    if planner.users_catalog().is_some_and(|catalog| !Path::new(catalog).starts_with(home.data_dir())) {
        let fix = format!("remove it from {}", status.file.display());
        findings.push(Finding::warn("wiring", "model_catalog_json hides routed models from the picker", fix));
    }
    Ok(findings)
}

fn check_codex_wiring(home: &Home, status: &WiringStatus, planner: &CodexPlanner) -> Finding {
    let file = status.file.display();
    match (status.state, planner.conflicting_key()) {
        (Wiring::Connected, _) if planner.login_changed_since_connect() => {
            Finding::warn("wiring", "Codex's login has changed since it was connected", "run `ferrodex connect`")
        }
        (Wiring::Unwired, _) if planner.has_opencodex_settings() => {
            Finding::warn("wiring", format!("{file} still names OpenCodex"), "run `ferrodex restore --opencodex`")
        }
        (Wiring::Unwired, Some(key)) => {
            let message = format!("{file} sets {key}, so Codex goes elsewhere");
            Finding::warn("wiring", message, "remove it, or use `ferrodex start --force`")
        }
        _ => check_wiring(home, status, "wiring"),
    }
}

fn check_wiring(home: &Home, status: &WiringStatus, subject: &str) -> Finding {
    let client = status.client;
    let file = status.file.display();
    match status.state {
        Wiring::Wired => Finding::ok(subject, format!("{client} goes through ferrodex")),
        Wiring::Lost => Finding::fail(subject, format!("the wiring is gone from {file}"), "run `ferrodex restart`"),
        Wiring::Stale => {
            Finding::fail(subject, format!("{file} names a ferrodex that has exited"), "run `ferrodex restore`")
        }
        Wiring::Connected => Finding::ok(subject, format!("{client} is connected to a gateway")),
        Wiring::Unwired => match wiring::stray_model(home, client) {
            Some(model) => {
                let message = format!("{file} selects {model}, which plain {client} cannot run");
                Finding::warn(subject, message, "run `ferrodex restore`")
            }
            None => Finding::ok(subject, format!("{client} is not wired; `ferrodex start` wires it")),
        },
    }
}

/// Checks that `/model` in Codex's terminal client offers the models that it should.
async fn check_daemon(home: &Home, codex: &CodexInstall, status: &WiringStatus) -> Option<Finding> {
    let offered = CodexDaemon::find(codex)?.models().await.ok()?;
    if codex_refresh::is_waiting(home) {
        let message = "Codex's daemon has been busy since the wiring changed, so it has its old models and address";
        return Some(Finding::warn("daemon", message, "let its work end, and ferrodex restarts it"));
    }
    let problem = if status.state == Wiring::Wired {
        let proxy = Instance::first_healthy(home, None).await.ok()??;
        let url = BasePath { secret: home.owner_token().ok(), ..BasePath::default() }.url(&proxy.url());
        let model_list = api::list_models(&url).await?;
        let missing = api::routed_ids(&model_list).into_iter().find(|id| !offered.iter().any(|model| model == id));
        missing.map(|id| format!("Codex's daemon has an old model list, without {id}"))
    } else {
        let points_at_openai = CodexConfig::load(&status.file).is_ok_and(|config| config.points_at_openai());
        let routed = offered.iter().find(|id| points_at_openai && id.contains('/'));
        routed.map(|id| format!("Codex's daemon still offers {id}, which it cannot reach"))
    };
    Some(match problem {
        Some(problem) => Finding::warn("daemon", problem, format!("when Codex is idle, run `{RESTART_COMMAND}`")),
        None => Finding::ok("daemon", "Codex's daemon has the current model list"),
    })
}

pub(super) fn check_claude(home: &Home) -> Result<Vec<Finding>> {
    let claude = ClaudeInstall::locate()?;
    if !claude.is_installed() {
        return Ok(vec![Finding::ok("claude", "Claude Code is not installed")]);
    }
    let status = wiring::status(home, ClientName::Claude)?;
    if let Err(error) = claude::wiring::ensure_valid(&status.file) {
        return Ok(vec![Finding::from_error(Severity::Warn, "claude", &error.to_string(), "correct the file")]);
    }
    let other_endpoint =
        claude::plan::other_endpoint_variable(&claude, home).filter(|_| status.state == Wiring::Unwired);
    Ok(vec![match other_endpoint {
        Some(variable) => {
            Finding::ok("claude", format!("{variable} sends Claude Code elsewhere, so `start` leaves it alone"))
        }
        None => check_wiring(home, &status, "claude"),
    }])
}

async fn check_codex_version(home: &Home, codex: &CodexInstall) -> Finding {
    let Some(program) = &codex.program else {
        let fix = format!("unless you use only the app, {HOW_TO_INSTALL}");
        return Finding::warn("codex", "it is not on your PATH", fix);
    };
    let version = match codex::version(program).await {
        Ok(version) => version,
        Err(error) => return Finding::fail("codex", format!("{error:#}"), HOW_TO_INSTALL),
    };
    let tested = versions::tested(ClientName::Codex);
    if versions::numbers(&version) < versions::numbers(tested) {
        let message = format!("version {version} is older than {tested}, which ferrodex is tested with");
        return Finding::warn("codex", message, "run `npm install -g @openai/codex`");
    }
    let if_newer = versions::check_if_newer(home, ClientName::Codex, program, &version).await;
    if_newer.unwrap_or_else(|| Finding::ok("codex", format!("version {version}")))
}

pub(super) async fn check_claude_version(home: &Home) -> Option<Finding> {
    let program = ClaudeInstall::locate().ok()?.program?;
    let printed = Command::new(&program).arg("--version").stdin(Stdio::null()).output().await.ok()?.stdout;
    let version = str::from_utf8(&printed).ok()?.split_whitespace().next()?;
    versions::check_if_newer(home, ClientName::Claude, &program, version).await
}
