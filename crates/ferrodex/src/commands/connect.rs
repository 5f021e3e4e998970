//! `ferrodex connect` points Codex and Claude Code at a team's gateway.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use ferrodex_core::config::file::claude_code::ClaudeCode;
use ferrodex_core::display::counted;
use ferrodex_server::config::file;
use serde_json::Value;

use super::{codex_refresh, disconnect, input};
use crate::clients::claude::ClaudeSettings;
use crate::clients::claude::plan::ClaudePlanner;
use crate::clients::claude::{self, ClaudeInstall};
use crate::clients::codex::config::CodexConfig;
use crate::clients::codex::plan::CodexPlanner;
use crate::clients::codex::{CodexInstall, CodexLogin, catalog};
use crate::clients::editor::{self, Edit, Editor};
use crate::clients::endpoint::ProxyEndpoint;
use crate::clients::files;
use crate::clients::gateway::connection::GatewayConnection;
use crate::clients::gateway::{self, Gateway, KEY_HEADER, PlainHttp};
use crate::clients::settings::{ClientName, EditKind};
use crate::daemon::api;
use crate::daemon::instance::Instance;
use crate::home::Home;
use crate::{repair, terminal};

const KEY_VARIABLE: &str = "FERRODEX_API_KEY";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The gateway, such as https://gateway.example.com. Without it, the current connection is refreshed
    url: Option<String>,

    /// Your key, or - for standard input. Default: $FERRODEX_API_KEY, else a hidden prompt or standard input
    #[arg(long, alias = "api-key", allow_hyphen_values = true)]
    key: Option<String>,

    /// Have the clients read the key from this environment variable, and write it to none of their files
    #[arg(long, value_name = "NAME")]
    key_variable: Option<String>,

    /// Connect only this client
    #[arg(long, value_name = "CLIENT")]
    only: Option<ClientName>,

    /// Accept an http:// URL for another machine, although your key and login then travel unencrypted
    #[arg(long)]
    allow_http: bool,

    /// Collects extra arguments. clap would quote them in its error, and one of them may be a key
    #[arg(hide = true)]
    stray: Vec<String>,
}

pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let connection = resolve_connection(args, home).await?;
    let gateway = &connection.gateway;
    let model_list = gateway.list_models().await?;

    let codex = CodexInstall::locate()?;
    let claude = ClaudeInstall::locate()?;
    let connects_codex = connection.only.map_or(codex.is_installed(), |only| only == ClientName::Codex);
    let connects_claude = connection.only.map_or(claude.is_installed(), |only| only == ClientName::Claude);
    ensure!(connects_codex || connects_claude, "found neither Codex nor Claude Code; install one, and run this again");

    let editor = Editor::lock(home)?;
    if connects_codex {
        ensure_codex_editable(home, &codex)?;
        ensure_key_stays_out_of_git(&codex.config_file(), gateway)?;
    }
    if connects_claude {
        ensure_claude_editable(&claude)?;
        ensure_key_stays_out_of_git(&claude.settings_file(), gateway)?;
    }

    let offered = counted(api::routed_ids(&model_list).len() as u64, "routed model");
    let mut lines = vec![format!("Connected to {}, which offers {offered}.", gateway.url)];
    // A client that is left out is disconnected first. If that fails, the other client's file is still unchanged.
    if !connects_claude {
        lines.extend(disconnect::disconnect_claude(&editor)?);
    }
    let was_codex_connected = editor::record(home, ClientName::Codex, EditKind::Gateway).is_some();
    if connects_codex {
        lines.extend(connect_codex(home, &codex, &editor, gateway).await?);
    } else if was_codex_connected {
        lines.extend(disconnect::disconnect_codex(&codex, &editor)?);
    }
    if connects_claude {
        lines.push(connect_claude(home, &editor, gateway, &model_list).await?);
    }
    if let Some(variable) = &gateway.key_variable {
        lines.push(format!("Note:        export {variable} with your key wherever a client starts."));
        if connects_claude {
            let headers = claude::wiring::HEADERS_VARIABLE;
            lines.push(format!("             For Claude Code, also export {headers}=\"{KEY_HEADER}: ${variable}\"."));
        }
    }
    connection.save(home)?;
    drop(editor);
    if connects_codex || was_codex_connected {
        lines.extend(codex_refresh::refresh(home).await.into_iter().map(|note| format!("Note:        {note}")));
    }
    lines.push(
        "Next:        restart any open client, and pick a model with /model. To undo: ferrodex disconnect".into(),
    );
    terminal::print(lines.join("\n"))?;
    Ok(ExitCode::SUCCESS)
}

/// Works out the gateway, key and clients from the arguments, the environment and the saved connection.
///
/// The URL is tested before the user is asked for a key. A saved key is used only with the URL that it was saved with.
async fn resolve_connection(args: Args, home: &Home) -> Result<GatewayConnection> {
    ensure!(args.stray.is_empty(), "give one URL, and the key with --key or when ferrodex asks for it");
    let mut only = args.only;
    let mut saved_key = None;
    let mut key_variable = args.key_variable;
    let url = if let Some(url) = &args.url {
        let plain_http = if args.allow_http { PlainHttp::AnyHost } else { PlainHttp::LoopbackOnly };
        gateway::normalize_url(url, plain_http)?
    } else if let Some(saved) = GatewayConnection::load(home) {
        only = only.or(saved.only);
        key_variable = key_variable.or(saved.gateway.key_variable);
        saved_key = Some(saved.gateway.key);
        saved.gateway.url
    } else {
        bail!("name the gateway, as in `ferrodex connect https://gateway.example.com`");
    };
    gateway::ensure_ferrodex(&url).await?;

    let is_name = |name: &String| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_')
    };
    ensure!(
        key_variable.as_ref().is_none_or(is_name),
        "--key-variable takes the name of a variable, such as {KEY_VARIABLE}"
    );
    let shell_key =
        file::variable(key_variable.as_deref().unwrap_or(KEY_VARIABLE)).filter(|key| !key.trim().is_empty());
    let key = match input::key_from_flag(args.key)?.or(shell_key).or(saved_key) {
        Some(key) => key,
        None => input::key_from_stdin()
            .with_context(|| format!("give your key with --key, in {KEY_VARIABLE} or on standard input"))?,
    };
    Ok(GatewayConnection { gateway: Gateway { key_variable, ..Gateway::new(url, &key)? }, only })
}

fn ensure_codex_editable(home: &Home, codex: &CodexInstall) -> Result<()> {
    const CANNOT_CONNECT: &str = "cannot connect Codex, so nothing was changed; `--only claude` leaves it out";
    let record = editor::record(home, ClientName::Codex, EditKind::LocalProxy);
    if record.is_some_and(|record| Instance::is_alive(home, &record.owner)) {
        bail!("a ferrodex on this machine has wired Codex; run `ferrodex stop`, and then this again");
    }
    let file = codex.config_file();
    CodexConfig::load(&file).context(CANNOT_CONNECT)?;
    files::ensure_writable(&file).context(CANNOT_CONNECT)
}

fn ensure_claude_editable(claude: &ClaudeInstall) -> Result<()> {
    const CANNOT_CONNECT: &str = "cannot connect Claude Code, so nothing was changed; `--only codex` leaves it out";
    let file = claude.settings_file();
    claude::wiring::ensure_valid(&file).context(CANNOT_CONNECT)?;
    files::ensure_writable(&file).context(CANNOT_CONNECT)
}

/// Connects Codex, replacing any earlier connection, and returns the lines to print.
async fn connect_codex(home: &Home, codex: &CodexInstall, editor: &Editor, gateway: &Gateway) -> Result<Vec<String>> {
    let file = codex.config_file();
    let endpoint = ProxyEndpoint::Gateway(gateway);
    editor.undo_all(ClientName::Codex, EditKind::LocalProxy, &file)?;
    let previous_config = CodexConfig::load(&file)?;
    editor.undo_all(ClientName::Codex, EditKind::Gateway, &file)?;
    let pick = endpoint.offered(editor.last_pick::<CodexConfig>(EditKind::Gateway, &file)?).await;
    let config = CodexConfig::load(&file)?;
    let mut planner = CodexPlanner::new(home, codex, &config, codex.login(&config), &gateway.url);
    planner.replace_connection(&previous_config);
    if planner.needs_catalog() && gateway.key_variable.is_none() {
        planner.catalog_file = catalog::write_or_warn(home, codex, endpoint).await;
    }
    planner.record_provider_use(home, planner.gateway_provider(gateway))?;
    editor.apply(&Edit::<CodexConfig> {
        kind: EditKind::Gateway,
        owner: &gateway.url,
        file: &file,
        changes: &planner.gateway_changes(gateway),
        pick: pick.as_ref(),
        is_secret: true,
    })?;

    let login = match planner.login {
        CodexLogin::ChatGpt => "it keeps its own ChatGPT login",
        CodexLogin::ApiKey => "it keeps its own API key",
        CodexLogin::None => "it has no login, so run `ferrodex connect` again after a `codex login`",
    };
    let mut lines = vec![format!("Codex:       set in {}; {login}", file.display())];
    if planner.current_provider() != planner.gateway_provider(gateway)
        && let Some(hidden) = repair::threads::pinned_to(codex, planner.current_provider())
    {
        lines.push(format!(
            "Note:        Codex lists your {} again after a disconnect. To continue one now: codex fork {}",
            counted(hidden.count, "earlier thread"),
            hidden.latest_id
        ));
    }
    if planner.users_catalog().is_some() {
        lines.push("Note:        Your model_catalog_json hides the gateway's models. Remove it to list them.".into());
    }
    Ok(lines)
}

/// Connects Claude Code, replacing any earlier connection, and returns the line to print.
async fn connect_claude(home: &Home, editor: &Editor, gateway: &Gateway, model_list: &Value) -> Result<String> {
    let file = ClientName::Claude.settings_file()?;
    let endpoint = ProxyEndpoint::Gateway(gateway);
    editor.undo(ClientName::Claude, EditKind::LocalProxy)?;
    editor.undo(ClientName::Claude, EditKind::Gateway)?;
    let pick = editor.last_pick::<ClaudeSettings>(EditKind::Gateway, &file)?;
    let claude = ClaudeInstall::locate()?;
    // Only `authMode` is taken from this machine's config, because the models there are not the gateway's.
    let auth_mode = file::read(&home.config_file()).ok().and_then(|config| config.settings.claude_code.auth_mode);
    let config = ClaudeCode { auth_mode, ..ClaudeCode::default() };
    let mut planner = ClaudePlanner::new(&claude, &config, endpoint, model_list);
    planner.pick = endpoint.offered(pick).await;
    let mut changes = claude::wiring::changes(&planner.variables(None).await, planner.picker());
    changes.extend(claude::wiring::key_change(&file, gateway)?);
    editor.apply(&Edit::<ClaudeSettings> {
        kind: EditKind::Gateway,
        owner: &gateway.url,
        file: &file,
        changes: &changes,
        pick: planner.pick.as_ref(),
        is_secret: true,
    })?;
    let login = if planner.keeps_login { "keeps its own login" } else { "uses only the gateway's models" };
    Ok(format!("Claude Code: set in {}; it {login}", file.display()))
}

/// Refuses to write the key to a file that would be committed, as in a repository of dotfiles.
fn ensure_key_stays_out_of_git(file: &Path, gateway: &Gateway) -> Result<()> {
    if gateway.key_variable.is_none()
        && let Some(real_file) = files::in_git(file)
    {
        bail!(
            "{} is in a Git repository, and would hold your key, so nothing was changed; to keep the key in an \
             environment variable, add `--key-variable {KEY_VARIABLE}`",
            real_file.display()
        );
    }
    Ok(())
}
