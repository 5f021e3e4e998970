//! `ferrodex start` runs the proxy, and points Codex at it until the proxy stops.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ferrodex_core::config::ResolvedConfig;
use ferrodex_server::{BasePath, Options, OwnerAccess};

use crate::clients::codex::config::CodexConfig;
use crate::clients::codex::plan::{self, CodexPlanner, SettingChange};
use crate::clients::codex::watcher::Watcher;
use crate::clients::codex::wiring::{self, ConfigEditor};
use crate::clients::codex::{CodexInstall, CodexLogin, HOW_TO_INSTALL, catalog, restore};
use crate::clients::endpoint::{self, ProxyEndpoint};
use crate::daemon::api::{self, HealthRoute};
use crate::daemon::instance::{Instance, ProxyRole, StartMode};
use crate::daemon::proxy;
use crate::home::Home;
use crate::repair::envelopes;
use crate::terminal;

const KEY_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const LAUNCHER_HINT: &str = "`ferrodex codex` runs Codex through ferrodex with no edit to that file";
const STAYS_CONNECTED: &str =
    "Codex stays connected to a gateway. To wire it here, run `ferrodex disconnect`, then `ferrodex restart`.";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The port to listen on, instead of the config's; 0 picks a free one
    #[arg(long)]
    port: Option<u16>,

    /// Override another URL or provider in Codex's config, until ferrodex stops
    #[arg(long)]
    force: bool,

    /// Marks this process as run by a service manager
    #[arg(long, hide = true)]
    service: bool,
}

pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let codex = CodexInstall::locate()?;
    ensure_no_other_proxy_wires_codex(home, &codex).await?;
    undo_stale_wiring(home, &codex)?;

    let role = if args.service { ProxyRole::Service } else { ProxyRole::Start };
    let options = Options { port: args.port, wiring: wiring::probe(home), ..home.server_options() };
    let (server, registration) = proxy::bind(home, options, StartMode { role, force: args.force }).await?;
    let instance = &registration.instance;
    let providers = providers_line(&server.config());
    let stop = proxy::stop_signal(&registration)?;
    let watcher = Watcher::spawn(&instance.id)?;

    let access = server.owner_access();

    // The proxy serves for the whole time that Codex is wired, so Codex never points at a closed port.
    let outcome = proxy::serve_during(server, async {
        let (report, base_path) = wire_codex(home, &codex, instance, &access).await?;
        // The proxy keeps serving even if its output is closed.
        let _ = terminal::print(format_args!("ferrodex is listening on {}\n{providers}\n{report}", instance.url()));
        let upkeep = async {
            // An earlier version, or a thread that was in use at the last stop, may have left envelopes.
            tokio::join!(envelopes::open_and_report(home), add_token_when_needed(home, instance, &access, base_path));
            std::future::pending().await
        };
        tokio::select! {
            () = stop => {}
            () = upkeep => {}
        }
        restore::undo_for_owner(home, &instance.id)
    })
    .await;
    envelopes::open_and_report(home).await;
    drop(watcher);
    match outcome? {
        Some(file) => terminal::print(format_args!("ferrodex has stopped. {} is restored.", file.display()))?,
        None => terminal::print("ferrodex has stopped.")?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn ensure_no_other_proxy_wires_codex(home: &Home, codex: &CodexInstall) -> Result<()> {
    if let Some(running) = Instance::all(home)?.iter().find(|instance| instance.mode.role != ProxyRole::Serve) {
        bail!(proxy::already_running_message(running));
    }
    // A marked URL that this home has no record of was written from another home, whose proxy may still be running.
    let file = codex.config_file();
    if let Some(url) = wiring::marked_url(&file)?
        && let Ok(address) = url.trim_start_matches("http://").split('/').next().unwrap_or_default().parse()
        && ConfigEditor::lock(home)?.record().is_none()
        && api::health(address, HealthRoute::Healthz, None).await.is_some()
    {
        bail!("{} is wired to a ferrodex with another home, at {address}; stop that one first", file.display());
    }
    Ok(())
}

/// Undoes the wiring that an earlier proxy left behind, as after a power cut.
fn undo_stale_wiring(home: &Home, codex: &CodexInstall) -> Result<()> {
    let editor = ConfigEditor::lock(home)?;
    if editor.record().is_some_and(|record| Instance::is_alive(home, &record.owner)) {
        return Ok(());
    }
    for file in restore::undo_all(home, codex, &editor)? {
        terminal::eprint(format_args!("An earlier ferrodex left its settings in {}; removed them.", file.display()));
    }
    Ok(())
}

/// Once a client key exists, the proxy admits its own user's Codex only with the owner token. This adds it then.
async fn add_token_when_needed(home: &Home, instance: &Instance, access: &OwnerAccess, wired_with: Option<BasePath>) {
    let Some(old) = wired_with.filter(|base_path| base_path.secret.is_none()) else { return };
    while !access.needs_token() {
        tokio::time::sleep(KEY_CHECK_INTERVAL).await;
    }
    let rewire = || {
        let new = BasePath { secret: Some(home.owner_token()?), ..old.clone() };
        ConfigEditor::lock(home)?.change_url(&instance.id, &old.url(&instance.url()), &new.url(&instance.url()))
    };
    match rewire() {
        Ok(()) => terminal::eprint("A client key exists now, so Codex was wired again. Restart Codex if it is open."),
        Err(error) => terminal::eprint(format_args!("warning: cannot wire Codex again: {error:#}")),
    }
}

/// Points Codex at `instance` if that is possible. Returns the text to print, and the base path if Codex was wired.
async fn wire_codex(
    home: &Home,
    codex: &CodexInstall,
    instance: &Instance,
    access: &OwnerAccess,
) -> Result<(String, Option<BasePath>)> {
    let not_wired = |reason: &str| Ok((reason.to_owned(), None));
    if !codex.is_installed() {
        return not_wired(&format!(
            "Codex was not found, so nothing is wired: {HOW_TO_INSTALL}, then run `ferrodex restart`."
        ));
    }
    if wiring::is_connected(home, codex) {
        return not_wired(STAYS_CONNECTED);
    }
    if instance.is_exposed {
        return not_wired("Every client needs a key here, so Codex is not wired. Run `ferrodex connect` with one.");
    }
    let file = codex.config_file();
    let config = CodexConfig::load(&file)?;
    let other_endpoint = plan::other_endpoint_key(home, codex, &config);
    if let Some(key) = other_endpoint.filter(|_| !instance.mode.force) {
        bail!(
            "{} sets {key}, so Codex already goes elsewhere; \
             `ferrodex start --force` overrides that until it stops, and {LAUNCHER_HINT}",
            file.display()
        );
    }
    let secret = if access.needs_token() { Some(home.owner_token()?) } else { None };
    let base_path = BasePath { secret, closes_native_route: other_endpoint.is_some() };
    let url = base_path.url(&instance.url());
    let mut planner = CodexPlanner::new(home, codex, &config, codex.login(&config), &url);
    if planner.needs_catalog() {
        planner.catalog_file = catalog::write_or_warn(home, codex, ProxyEndpoint::Local(&url)).await;
    }
    let changes = planner.local_changes();

    // Another command may have edited the config since the checks above, so they are repeated under the lock.
    let editor = ConfigEditor::lock(home)?.writing_secret(access.token_alone_admits());
    if editor.record().is_some() {
        bail!("another `ferrodex start` has just wired Codex; see `ferrodex status`");
    }
    if wiring::is_connected(home, codex) {
        return not_wired(STAYS_CONNECTED);
    }
    planner.record_provider_use(home, planner.local_provider())?;
    editor.apply(&instance.id, &file, &changes).with_context(|| format!("cannot wire Codex; {LAUNCHER_HINT}"))?;

    let mut lines =
        vec![format!("Codex:     {} in {}, until ferrodex stops", describe_changes(&changes), file.display())];
    lines.extend(caveats(&planner).into_iter().map(|caveat| format!("Note:      {caveat}")));
    lines.push("Next:      run `codex`, or restart the Codex app, and pick a model with /model. Ctrl-C stops.".into());
    Ok((lines.join("\n"), Some(base_path)))
}

fn providers_line(config: &ResolvedConfig) -> String {
    let names: Vec<&str> = config.providers.keys().map(String::as_str).collect();
    let hint = if names.iter().all(|name| *name == "openai") { " (add more with `ferrodex init`)" } else { "" };
    let list = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
    format!("Providers: {list}{hint}")
}

fn describe_changes(changes: &[SettingChange]) -> String {
    let mut set_keys = Vec::new();
    let mut removed_keys = Vec::new();
    for change in changes {
        match change.value {
            Some(_) => set_keys.push(change.dotted_key()),
            None => removed_keys.push(change.dotted_key()),
        }
    }
    if removed_keys.is_empty() {
        format!("set {}", set_keys.join(", "))
    } else {
        format!("set {} and removed {}", set_keys.join(", "), removed_keys.join(", "))
    }
}

/// The effects of the wiring that may surprise the user.
fn caveats(planner: &CodexPlanner) -> Vec<String> {
    let mut caveats = Vec::new();
    let old_provider = planner.current_provider();
    let new_provider = planner.local_provider();
    if new_provider != old_provider {
        let subject = if planner.login == CodexLogin::None { "Codex has no login, so it" } else { "Codex" };
        caveats.push(format!(
            "{subject} uses the provider `{new_provider}`. Threads made with `{old_provider}` are listed again after a stop."
        ));
    }
    caveats.extend(planner.conflicting_key().map(|key| endpoint::closed_note("Codex", key)));
    if planner.catalog_file.is_some() {
        caveats
            .push("With an API key, Codex's model list is fixed. After adding a model, run `ferrodex restart`.".into());
    }
    if planner.users_catalog().is_some() {
        caveats.push("Your model_catalog_json hides routed models from Codex's picker. Remove it to list them.".into());
    }
    if planner.has_opencodex_settings() {
        caveats.push(
            "OpenCodex's settings come back after a stop. `ferrodex restore --opencodex` removes them permanently."
                .into(),
        );
    }
    caveats
}
