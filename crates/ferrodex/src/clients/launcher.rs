//! Runs Codex or Claude Code through a proxy for one run, and leaves its settings as they were.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use ferrodex_core::log::record::LogRecord;
use ferrodex_core::model_id::is_routed_provider;
use ferrodex_server::{BasePath, Options, Purpose};
use ferrodex_store::log::LogFilter;
use ferrodex_wire::ClientKind;
use jiff::Timestamp;

use super::editor::{self, Editor};
use super::endpoint::ProxyEndpoint;
use super::picks::Pick;
use super::settings::{ClientName, EditKind, Settings};
use super::watcher::Watcher;
use super::{no_proxy, wiring};
use crate::daemon::instance::{Instance, ProxyRole, StartMode};
use crate::daemon::{background, proxy};
use crate::home::Home;
use crate::{process, terminal};

/// What the launcher must know of a run.
pub(crate) struct Launch<'a> {
    /// See [`BasePath::closes_native_route`].
    pub(crate) closes_native_route: bool,
    /// The model that the arguments or the environment ask for.
    pub(crate) model: Option<&'a str>,
    /// The run starts a new thread, and nothing says on which model.
    pub(crate) takes_last_pick: bool,
}

/// Runs the command that `build_command` returns for a proxy's base URL and the user's last pick, and returns its exit
/// code.
///
/// A running proxy is used if it can serve this run. Otherwise a private proxy listens on a free port until the client
/// exits. A routed model that the client saves meanwhile is then taken out of its settings.
pub(crate) async fn run_with_proxy<S: Settings>(
    home: &Home,
    launch: Launch<'_>,
    build_command: impl AsyncFnOnce(&str, Option<Pick>) -> Result<Command>,
) -> Result<ExitCode> {
    let file = S::CLIENT.settings_file()?;
    let editor = Editor::lock(home)?;
    // If the client is wired, its settings have the pick already.
    let takes_pick = launch.takes_last_pick && editor::record(home, S::CLIENT, EditKind::LocalProxy).is_none();
    let pick = editor.last_pick::<S>(EditKind::Launch, &file)?.filter(|_| takes_pick);
    let has_pick = pick.is_some();
    let launch_lock = editor.begin_launch(S::CLIENT, &file)?;
    drop(editor);
    let watcher = Watcher::spawn(&format!("--after-launch={}", S::CLIENT.id()))?;

    let model = launch.model.or(pick.as_ref().map(|pick| pick.model.as_str()));
    let running = usable_proxy(home, model).await?;
    // With the token, the client goes on working if a client key is made while it runs.
    let base_path = BasePath { secret: Some(home.owner_token()?), closes_native_route: launch.closes_native_route };
    let run_client = async |instance: &Instance| {
        ensure_token_stays_private(S::CLIENT, instance)?;
        let url = base_path.url(&instance.url());
        let pick = ProxyEndpoint::OneRun(&url).offered(pick).await;
        if let Some(pick) = &pick {
            terminal::eprint(format_args!("Starting on {}, which you picked last time.", pick.model));
        }
        let mut command = build_command(&url, pick).await?;
        command.envs(no_proxy::variables());
        process::supervise(command).await
    };
    let began_at = Timestamp::now();
    let outcome = match running {
        Some(instance) => run_client(&instance).await,
        None => with_private_proxy(home, run_client).await,
    };
    match was_last_turn_routed(home, S::CLIENT, began_at).await {
        Some(true) => say_how_to_resume(home, S::CLIENT),
        // A client saves nothing when the user goes back to the model that its settings already name.
        Some(false) if has_pick => _ = Editor::lock(home).and_then(|editor| editor.forget_pick(S::CLIENT)),
        Some(false) | None => {}
    }
    drop(launch_lock);
    // The watcher undoes the launch, as it would after a crash, and this waits for it.
    drop(watcher);
    outcome
}

/// Whether the user's latest turn in `client` went to a routed model. Returns `None` if the log has none from `since` on.
async fn was_last_turn_routed(home: &Home, client: ClientName, since: Timestamp) -> Option<bool> {
    const MAX_ROWS: u32 = 50;
    let kind = match client {
        ClientName::Codex => ClientKind::Codex,
        ClientName::Claude => ClientKind::ClaudeCode,
    };
    let is_users_turn = |record: &LogRecord| {
        let is_sub_agent = record.parent_thread.is_some() || (kind == ClientKind::ClaudeCode && record.agent.is_some());
        record.client.as_deref() == Some(kind.name()) && !record.is_title && !is_sub_agent
    };
    let filter = LogFilter { since: Some(since), ..LogFilter::default() };
    let rows = home.with_database(async |database| database.requests(&filter, MAX_ROWS).await).await.ok()?;
    let provider = rows.into_iter().map(|row| row.record).find(is_users_turn)?.provider?;
    Some(is_routed_provider(&provider))
}

/// The command that the client prints at its exit would resume the thread without ferrodex.
fn say_how_to_resume(home: &Home, client: ClientName) {
    let is_wired = editor::record(home, client, EditKind::LocalProxy).is_some();
    if io::stderr().is_terminal() && !is_wired {
        let command = if client == ClientName::Codex { "ferrodex codex resume" } else { "ferrodex claude --resume" };
        terminal::eprint(format_args!("To continue on this model later, run `{command}`."));
    }
}

/// Finds a running proxy that serves only this machine, and that has this shell's key for the provider of `model`. If
/// that provider is not known, it needs the keys of all that the config names.
pub(super) async fn usable_proxy(home: &Home, model: Option<&str>) -> Result<Option<Instance>> {
    let Some(running) = Instance::first_healthy(home, None).await?.filter(|running| !running.is_exposed) else {
        return Ok(None);
    };
    let (Ok(config), Some(status)) = (home.read_config(), running.status(home).await) else { return Ok(Some(running)) };
    let needed = match model.and_then(|model| config.provider(model.split_once('/')?.0)) {
        Some(provider) => vec![provider],
        None => config.providers.values().collect(),
    };
    let mut usable_here = needed.into_iter().filter(|provider| provider.access.is_ok());
    let Some(provider) = usable_here.find(|provider| status.unusable_providers.contains_key(&provider.name)) else {
        return Ok(Some(running));
    };
    terminal::eprint(format_args!(
        "The running ferrodex lacks this shell's key for `{}`, so this run gets a proxy of its own.",
        provider.name
    ));
    Ok(None)
}

/// Runs `work` beside a proxy that listens on a free port of loopback for that long.
pub(crate) async fn with_private_proxy<T>(home: &Home, work: impl AsyncFnOnce(&Instance) -> Result<T>) -> Result<T> {
    terminal::log::redirect(background::open_log(home)?);
    let options = Options { port: Some(0), wiring: wiring::probe(home), ..home.server_options() };
    let (server, registration) =
        proxy::bind(home, options, Purpose::Private, StartMode::of(ProxyRole::Launcher)).await?;
    proxy::serve_during(server, work(&registration.instance)).await
}

/// Codex takes its base URL only in an argument, which other users can read on every system but Windows.
fn ensure_token_stays_private(client: ClientName, instance: &Instance) -> Result<()> {
    ensure!(
        client != ClientName::Codex || cfg!(windows) || !instance.token_alone_admits,
        "this system does not say who owns a socket, so other users could take the token in Codex's arguments and \
         spend your keys; install `lsof`, or run `ferrodex start` and then plain `codex`"
    );
    Ok(())
}

/// Runs a client whose own settings already connect it to the gateway at `url`.
pub(crate) async fn run_connected(
    program: &Path,
    args: &[OsString],
    variables: impl Iterator<Item = (String, String)>,
    url: &str,
) -> Result<ExitCode> {
    terminal::eprint(format_args!("Using the gateway at {url}. For your own providers, run `ferrodex disconnect`."));
    let mut command = Command::new(program);
    command.args(args).envs(variables);
    process::exec(command).await
}
