//! `ferrodex connect`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use ferrodex_core::config::claude_code::ClaudeCode;
use ferrodex_core::log::display::counted;
use ferrodex_server::config::file;

use super::{disconnect, restore};
use crate::clients::claude::Claude;
use crate::clients::claude::plan::{Launch, Proxy};
use crate::clients::codex::plan::Situation;
use crate::clients::codex::settings::Settings;
use crate::clients::codex::wiring::Wiring;
use crate::clients::codex::{Codex, Login};
use crate::clients::gateway::{ClientName, Connection, Gateway};
use crate::clients::{claude, edit_record, gateway};
use crate::commands::output;
use crate::daemon::instance::Instance;
use crate::home::Home;
use crate::{repair, terminal};

const KEY_VARIABLE: &str = "FERRODEX_API_KEY";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The gateway, such as https://gateway.example.com. Without it, the present connection is brought up to date
    url: Option<String>,

    /// Your key, or - for standard input. Default: $FERRODEX_API_KEY, else standard input, where a terminal hides it
    #[arg(long, alias = "api-key", allow_hyphen_values = true)]
    key: Option<String>,

    /// Connect this client alone
    #[arg(long, value_name = "CLIENT")]
    only: Option<ClientName>,

    /// Accept an http:// URL beyond this machine, though your key and login then travel unencrypted
    #[arg(long)]
    allow_http: bool,

    /// Caught here, because the parser would print a key that is put after the URL
    #[arg(hide = true)]
    stray: Vec<String>,
}

pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let connection = resolve(args, home).await?;
    let gateway = &connection.gateway;
    let models = gateway.models().await?;

    let (codex, claude) = (Codex::locate()?, Claude::locate()?);
    let wants = |client, is_installed| connection.only.map_or(is_installed, |only| only == client);
    let with_codex = wants(ClientName::Codex, codex.is_installed());
    let with_claude = wants(ClientName::Claude, claude.is_installed());
    ensure!(with_codex || with_claude, "found neither Codex nor Claude Code; install one, and run this again");
    // The models in this machine's config are not the gateway's.
    let auth_mode = file::read(&home.config_file()).ok().and_then(|it| it.settings.claude_code.auth_mode);
    let settings = ClaudeCode { auth_mode, ..ClaudeCode::default() };
    let launch = Launch::new(&claude, &settings, Proxy::Team(gateway), &models);
    let variables = if with_claude { Some(launch.variables(None).await) } else { None };

    let wiring = Wiring::lock(home)?;
    if with_codex && wiring.journal().is_some_and(|journal| Instance::is_alive(home, &journal.owner)) {
        bail!("a ferrodex on this machine has wired Codex; run `ferrodex stop`, and then this again");
    }
    if with_codex {
        let file = codex.config_file();
        let usable = Settings::load(&file).and_then(|_| Ok(edit_record::ensure_writable(&file)?));
        usable.context("cannot connect Codex, so nothing was changed; `--only claude` leaves it out")?;
    }
    if with_claude {
        let file = claude.settings_file();
        let usable = claude::wiring::ensure_valid(&file).and_then(|()| Ok(edit_record::ensure_writable(&file)?));
        usable.context("cannot connect Claude Code, so nothing was changed; `--only codex` leaves it out")?;
    }

    let mut lines = vec![format!("Connected to {}, which offers {}.", gateway.url, launch.count_routed())];
    // A client that is left out goes first, so that a fault in its file changes nothing in the other's.
    if !with_claude {
        lines.extend(disconnect::claude(home)?);
    }
    if with_codex {
        restore::undo_all(home, &codex, &wiring)?;
    }
    let wiring = wiring.of_connection();
    if with_codex {
        lines.extend(connect_codex(home, &codex, &wiring, gateway)?);
    } else if wiring.journal().is_some() {
        lines.extend(disconnect::codex(&codex, &wiring)?);
    }
    if let Some(variables) = variables {
        let file = claude.settings_file();
        claude::wiring::connect(home, &file, gateway, variables, launch.picker())?;
        let login = if launch.keeps_login { "keeps its own login" } else { "uses the gateway's models alone" };
        lines.push(format!("Claude Code: set in {}; it {login}", file.display()));
        lines.extend(link_warning(&file));
    }
    connection.save(home)?;
    lines.push(
        "Next:        restart any open client, and pick a model with /model. To undo: ferrodex disconnect".into(),
    );
    terminal::say(lines.join("\n"))?;
    Ok(ExitCode::SUCCESS)
}

/// The URL is tested before the key is asked for. A saved key goes only to the URL that it was saved with.
async fn resolve(args: Args, home: &Home) -> Result<Connection> {
    ensure!(args.stray.is_empty(), "give one URL, and the key with --key or when ferrodex asks for it");
    let (url, saved_key, only) = match (&args.url, Connection::load(home)) {
        (Some(url), _) => (gateway::address(url, args.allow_http)?, None, args.only),
        (None, Some(saved)) => (saved.gateway.url, Some(saved.gateway.key), args.only.or(saved.only)),
        (None, None) => bail!("name the gateway, as in `ferrodex connect https://gateway.example.com`"),
    };
    gateway::ensure_ferrodex(&url).await?;
    let from_shell = file::variable(KEY_VARIABLE).filter(|key| !key.trim().is_empty());
    let key = match output::key_from_flag(args.key)?.or(from_shell).or(saved_key) {
        Some(key) => key,
        None => output::key_from_stdin()
            .with_context(|| format!("give your key with --key, in {KEY_VARIABLE} or on standard input"))?,
    };
    Ok(Connection { gateway: Gateway::new(url, &key)?, only })
}

/// Replaces any earlier connection, and returns the lines that tell the user so.
fn connect_codex(home: &Home, codex: &Codex, wiring: &Wiring, gateway: &Gateway) -> Result<Vec<String>> {
    let file = codex.config_file();
    let before = Settings::load(&file)?;
    wiring.disconnect(codex)?;
    let settings = Settings::load(&file)?;
    let situation = Situation::new(home, codex, &settings, codex.login(&settings), &gateway.url);
    let changes = situation.gateway_changes(&gateway.key, before.text(&["model"]));
    situation.remember_gateway_provider(home)?;
    wiring.apply(&gateway.url, &file, &changes)?;

    let login = match situation.login {
        Login::ChatGpt => "it keeps its own ChatGPT login",
        Login::ApiKey => "it keeps its own API key",
        Login::None => "it has no login, so run `ferrodex connect` again after a `codex login`",
    };
    let mut lines = vec![format!("Codex:       set in {}; {login}", file.display())];
    let earlier = situation.current_provider();
    if earlier != situation.gateway_provider()
        && let Some((count, latest)) = repair::threads::made_with(codex, earlier)
    {
        lines.push(format!(
            "Note:        Codex lists your {} again after a disconnect. To go on with one now: codex fork {latest}",
            counted(count, "earlier thread")
        ));
    }
    if situation.users_catalog().is_some() {
        lines.push("Note:        Your model_catalog_json hides the gateway's models. Remove it to list them.".into());
    }
    lines.extend(link_warning(&file));
    Ok(lines)
}

/// A link usually leads into a repository of dotfiles.
fn link_warning(file: &Path) -> Option<String> {
    let is_linked = file.is_symlink() || file.parent().is_some_and(Path::is_symlink);
    let target = file.canonicalize().ok().filter(|_| is_linked)?;
    Some(format!("Note:        {} now holds your key. Do not commit or share it.", target.display()))
}
