//! `ferrodex doctor`.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use ferrodex_core::config::file::MultiAgentMode;
use ferrodex_core::config::{NATIVE, ResolvedConfig};
use ferrodex_core::log::display::counted;
use ferrodex_server::Discovery;
use ferrodex_server::config::file;
use futures_util::future::join_all;

use crate::clients::codex::plan::Situation;
use crate::clients::codex::settings::Settings;
use crate::clients::codex::wiring::State;
use crate::clients::codex::{Codex, HOW_TO_INSTALL, Login, catalog, plan, wiring};
use crate::clients::gateway::Connection;
use crate::clients::{claude, edit_record, gateway};
use crate::commands::output::Format;
use crate::commands::provider_check;
use crate::commands::provider_check::{Finding, Level};
use crate::daemon::instance::Instance;
use crate::home::Home;
use crate::repair;

/// The version of Codex that the tests run.
const TESTED_CODEX: [u32; 3] = [0, 177, 3];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Do not contact the providers or the gateway
    #[arg(long)]
    offline: bool,

    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let file = home.config_file();
    let mut findings = Vec::new();
    match file::read(&file) {
        Ok(config) => {
            findings.extend(config_findings(&config, &file));
            findings.extend(providers(Arc::new(config), home, args.offline).await);
        }
        Err(error) => findings.push(Finding::of(Level::Fail, "config", &error.to_string(), "correct the file")),
    }
    // One part that cannot be looked at must not hide the others.
    let or_fail = |subject, fix, found: Result<Vec<_>>| {
        found.unwrap_or_else(|error| vec![Finding::fail(subject, format!("{error:#}"), fix)])
    };
    findings.extend(or_fail("proxy", "make that folder readable", proxies(home).await));
    findings.extend(connection(home, args.offline).await);
    findings.extend(or_fail("codex", "correct Codex's config.toml", codex(home).await));
    let Ok(ferrodex_store::StoreSettings { location, .. }) = home.store_settings() else {
        return provider_check::report(&findings, args.format);
    };
    let store = home.with_database(async |_| Ok(true)).await.map(|exists| {
        vec![Finding::ok("store", if exists { format!("{location} opens") } else { "empty so far".into() })]
    });
    let is_usable = store.is_ok();
    let fix = match location.is_shared() {
        true => "start PostgreSQL, or correct its URL",
        false => "make the file writable, or stop ferrodex and move it away",
    };
    findings.extend(or_fail("store", fix, store));
    if is_usable {
        findings.extend(or_fail("threads", "make Codex's sessions folder readable", threads(home).await));
    }
    provider_check::report(&findings, args.format)
}

fn config_findings(config: &ResolvedConfig, file: &Path) -> Vec<Finding> {
    let mut findings = vec![match file.exists() {
        true => Finding::ok("config", format!("{} is valid", file.display())),
        false => Finding::ok("config", "there is none, so the defaults hold; `ferrodex init` adds providers"),
    }];
    // A provider that has no key gets a finding of its own.
    let is_own = |warning: &&String| !config.providers.values().any(|it| it.access.as_ref().err() == Some(warning));
    let warnings = config.warnings.iter().filter(is_own);
    findings.extend(warnings.map(|warning| {
        Finding::of(Level::Warn, "config", warning, "correct it, or remove it with `ferrodex config unset KEY`")
    }));
    if is_exposed(file) {
        findings.push(Finding::warn(
            "config",
            "other users can read its keys",
            format!("chmod 600 {}", file.display()),
        ));
    }
    let has_both = config.providers.get(NATIVE).is_some_and(|it| it.is_forward()) && config.providers.len() > 1;
    if has_both && config.settings.multi_agent_mode != Some(MultiAgentMode::V1) && !config.plaintext_agent_messages {
        let trap = "a native parent encrypts its tasks, so a routed sub-agent cannot read them";
        findings.push(Finding::warn("config", trap, "run `ferrodex config set multiAgentMode v1`"));
    }
    findings
}

fn is_exposed(file: &Path) -> bool {
    let has_keys = || file::draft(file).is_ok_and(|draft| draft.value().clone() != *draft.redacted().value());
    edit_record::is_shared(file) && has_keys()
}

/// Whether the gateway still takes the key, and each client's file still names the gateway.
async fn connection(home: &Home, offline: bool) -> Vec<Finding> {
    let Some(Connection { gateway, .. }) = Connection::load(home) else { return Vec::new() };
    let (url, mut findings) = (&gateway.url, Vec::new());
    if !offline {
        let answer = async {
            gateway::ensure_ferrodex(url).await?;
            gateway.models().await
        };
        findings.push(match answer.await {
            Ok(_) => Finding::ok("gateway", format!("{url} takes your key")),
            Err(error) => {
                Finding::of(Level::Fail, "gateway", &error.to_string(), "for a new key, run `ferrodex connect --key -`")
            }
        });
    }
    let in_codex: fn(&Path) -> Option<String> = |file| Some(plan::gateway(&Settings::load(file).ok()?)?.to_owned());
    let clients = [(wiring::connection(home), in_codex), (claude::wiring::journal(home), claude::wiring::gateway)];
    for (journal, gateway_in) in clients {
        let Some(path) = journal.map(|journal| journal.file) else { continue };
        let file = path.display();
        findings.push(if gateway_in(&path).as_ref() != Some(url) {
            Finding::fail("gateway", format!("{file} no longer names {url}"), "run `ferrodex connect`")
        } else if edit_record::is_shared(&path) {
            Finding::warn("gateway", format!("other users can read your key in {file}"), format!("chmod 600 {file}"))
        } else {
            Finding::ok("gateway", format!("{file} names {url}"))
        });
    }
    findings
}

async fn providers(config: Arc<ResolvedConfig>, home: &Home, offline: bool) -> Vec<Finding> {
    let discovery = Discovery::alone(config.clone(), home.data_dir());
    let checked = config.providers.values().filter(|provider| !offline || provider.access.is_err());
    join_all(checked.map(|provider| provider_check::provider(&discovery, provider)))
        .await
        .into_iter()
        .flatten()
        .collect()
}

async fn proxies(home: &Home) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for instance in Instance::all(home)? {
        let (url, restart) = (instance.url(), "run `ferrodex restart`");
        findings.push(match instance.ask("healthz").await {
            None => Finding::fail("proxy", format!("pid {} does not answer at {url}", instance.pid), restart),
            Some(health) if health.version != env!("CARGO_PKG_VERSION") => {
                Finding::warn("proxy", format!("the one at {url} is version {}", health.version), restart)
            }
            Some(health) => match health.store.filter(|store| !store.ok) {
                Some(store) => {
                    let words = format!("it cannot save to its store: {}", store.error.unwrap_or_default());
                    Finding::fail("proxy", words, "free some disk space, and make the data folder writable")
                }
                None => Finding::ok("proxy", format!("running at {url}")),
            },
        });
    }
    if findings.is_empty() && Connection::load(home).is_none() {
        findings.push(Finding::ok("proxy", "not running; `ferrodex start` starts it"));
    }
    Ok(findings)
}

async fn codex(home: &Home) -> Result<Vec<Finding>> {
    let codex = Codex::locate()?;
    let mut findings = vec![version(&codex).await];
    let settings = Settings::load(&codex.config_file())?;
    let situation = Situation::new(home, &codex, &settings, codex.login(&settings), "");
    findings.push(match situation.login {
        Login::ChatGpt => Finding::ok("login", "Codex is logged in with ChatGPT"),
        Login::ApiKey => Finding::ok("login", "Codex is logged in with an API key"),
        Login::None => Finding::warn("login", "Codex has none, so only routed models work", "run `codex login`"),
    });
    let (state, file) = wiring::state(home, &codex)?;
    let file = file.display();
    findings.push(match (state, situation.conflict()) {
        (State::Wired, _) => Finding::ok("wiring", "Codex goes through ferrodex"),
        (State::Stale, _) => {
            Finding::fail("wiring", format!("{file} names a ferrodex that has ended"), "run `ferrodex restore`")
        }
        (State::Connected, _) if situation.has_outdated_login() => {
            Finding::warn("wiring", "Codex's login has changed since it was connected", "run `ferrodex connect`")
        }
        (State::Connected, _) => Finding::ok("wiring", "Codex is connected to a gateway"),
        (State::Unwired, _) if situation.has_opencodex_wiring() => {
            Finding::warn("wiring", format!("{file} still names OpenCodex"), "run `ferrodex restore --opencodex`")
        }
        (State::Unwired, Some(key)) => Finding::warn(
            "wiring",
            format!("{file} sets {key}, so Codex goes elsewhere"),
            "remove it, or use `ferrodex start --force`",
        ),
        (State::Unwired, None) => Finding::ok("wiring", "Codex is not wired; `ferrodex start` wires it"),
    });
    if situation.users_catalog().is_some_and(|catalog| !Path::new(catalog).starts_with(home.data_dir())) {
        findings.push(Finding::warn(
            "wiring",
            "model_catalog_json hides routed models from the picker",
            format!("remove it from {file}"),
        ));
    }
    Ok(findings)
}

async fn version(codex: &Codex) -> Finding {
    let Some(program) = &codex.program else {
        return Finding::warn(
            "codex",
            "it is not on your PATH",
            format!("unless you use only the app, {HOW_TO_INSTALL}"),
        );
    };
    let version = match catalog::version(program).await {
        Ok(version) => version,
        Err(error) => return Finding::fail("codex", format!("{error:#}"), HOW_TO_INSTALL),
    };
    let numbers: Vec<u32> = version.split(['.', '-']).map_while(|number| number.parse().ok()).collect();
    if numbers.as_slice() < TESTED_CODEX.as_slice() {
        let tested = TESTED_CODEX.map(|number| number.to_string()).join(".");
        let words = format!("version {version} is older than {tested}, which ferrodex is tested with");
        return Finding::warn("codex", words, "run `npm install -g @openai/codex`");
    }
    Finding::ok("codex", format!("version {version}"))
}

async fn threads(home: &Home) -> Result<Vec<Finding>> {
    Ok(vec![match repair::count_in_need(home).await? {
        0 => Finding::ok("threads", "none needs repair"),
        count => Finding::warn(
            "threads",
            format!("{} would not resume in plain Codex", counted(count as u64, "thread")),
            "`ferrodex repair --all` lists them, and --write heals them",
        ),
    }])
}
