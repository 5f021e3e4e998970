//! `ferrodex start`.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use ferrodex_core::config::ResolvedConfig;

use super::restore;
use crate::clients::codex::plan::{Change, Situation};
use crate::clients::codex::settings::Settings;
use crate::clients::codex::watcher::Watcher;
use crate::clients::codex::wiring::Wiring;
use crate::clients::codex::{Codex, HOW_TO_INSTALL, Login, catalog, wiring};
use crate::daemon::instance::{Instance, Role};
use crate::daemon::{instance, proxy};
use crate::home::Home;
use crate::terminal;

const WITHOUT_WIRING: &str = "`ferrodex codex` runs Codex through ferrodex with no edit to that file";

const CONNECTED: &str =
    "Codex stays connected to a gateway. To wire it here, run `ferrodex disconnect`, then `ferrodex restart`.";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The port to listen on, instead of the config's; 0 picks a free one
    #[arg(long)]
    port: Option<u16>,

    /// Take over, until ferrodex stops, from another URL or provider that Codex's config names
    #[arg(long)]
    force: bool,

    /// Says that a service manager runs this process
    #[arg(long, hide = true)]
    service: bool,
}

pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let codex = Codex::locate()?;
    mend(home, &codex).await?;
    let role = if args.service { Role::Service } else { Role::Start };
    let (server, registration) = proxy::bind(home, args.port, role, args.force).await?;
    let (instance, config) = (&registration.instance, server.config());
    let stop = proxy::stop_signal(&registration)?;
    let watcher = Watcher::spawn(&instance.id)?;

    // The proxy serves while Codex is wired, and Codex is unwired before the proxy stops taking requests.
    let outcome = proxy::serve_during(server, async {
        let report = wire(home, &codex, instance, args.force).await?;
        // A proxy keeps serving when nobody reads its output.
        let _ = terminal::say(format_args!(
            "ferrodex is listening on {}\n{}\n{report}",
            instance.url(),
            providers(&config)
        ));
        stop.await;
        restore::undo_for(home, &instance.id)
    })
    .await;
    drop(watcher);
    let restored = outcome?.map(|file| format!(" {} is restored.", file.display()));
    terminal::say(format_args!("ferrodex has stopped.{}", restored.unwrap_or_default()))?;
    Ok(ExitCode::SUCCESS)
}

/// Clears away the wiring of a proxy that has ended, and refuses to take over from one that has not.
async fn mend(home: &Home, codex: &Codex) -> Result<()> {
    if let Some(running) = Instance::all(home)?.iter().find(|instance| instance.role != Role::Serve) {
        bail!(proxy::already_running(running));
    }
    let file = codex.config_file();
    if let Some(url) = wiring::marked_url(&file)?
        && let Ok(address) = url.trim_start_matches("http://").trim_end_matches("/v1").parse()
        && Wiring::lock(home)?.journal().is_none()
        && instance::ask(address, "healthz").await.is_some()
    {
        bail!("{} is wired to a ferrodex with another home, at {url}; stop that one first", file.display());
    }
    let wiring = Wiring::lock(home)?;
    if wiring.journal().is_none_or(|journal| !Instance::is_alive(home, &journal.owner)) {
        for file in restore::undo_all(home, codex, &wiring)? {
            terminal::note(format_args!("An earlier ferrodex left its settings in {}; removed them.", file.display()));
        }
    }
    Ok(())
}

/// Wires Codex, and returns the lines that tell the user so.
async fn wire(home: &Home, codex: &Codex, instance: &Instance, force: bool) -> Result<String> {
    if !codex.is_installed() {
        return Ok(format!("Codex was not found, so nothing is wired: {HOW_TO_INSTALL}, then run `ferrodex restart`."));
    }
    if wiring::is_connected(home, codex) {
        return Ok(CONNECTED.into());
    }
    if instance.needs_key {
        return Ok("Every client needs a key here, so Codex is not wired. Run `ferrodex connect` with one.".into());
    }
    let (file, url) = (codex.config_file(), instance.url());
    let settings = Settings::load(&file)?;
    let mut situation = Situation::new(home, codex, &settings, codex.login(&settings), &url);
    if let Some(key) = situation.conflict().filter(|_| !force) {
        bail!(
            "{} sets {key}, so Codex already goes elsewhere; \
             `ferrodex start --force` takes over until it stops, and {WITHOUT_WIRING}",
            file.display()
        );
    }
    if situation.needs_catalog() {
        situation.catalog = catalog::snapshot(home, codex, &url).await;
    }

    let changes = situation.changes();
    let wiring = Wiring::lock(home)?;
    if wiring.journal().is_some() {
        bail!("another `ferrodex start` has just wired Codex; see `ferrodex status`");
    }
    if wiring::is_connected(home, codex) {
        return Ok(CONNECTED.into());
    }
    situation.remember_provider(home)?;
    wiring.apply(&instance.id, &file, &changes).with_context(|| format!("cannot wire Codex; {WITHOUT_WIRING}"))?;

    let mut lines = vec![format!("Codex:     {} in {}, until ferrodex stops", describe(&changes), file.display())];
    lines.extend(caveats(&situation).into_iter().map(|caveat| format!("Note:      {caveat}")));
    lines.push("Next:      run `codex`, or restart the Codex app, and pick a model with /model. Ctrl-C stops.".into());
    Ok(lines.join("\n"))
}

fn providers(config: &ResolvedConfig) -> String {
    let names: Vec<&str> = config.providers.keys().map(|name| &**name).collect();
    let hint = if names.iter().all(|name| *name == "openai") { " (add more with `ferrodex init`)" } else { "" };
    format!("Providers: {}{hint}", if names.is_empty() { "none".to_owned() } else { names.join(", ") })
}

fn describe(changes: &[Change]) -> String {
    let keys =
        |set: bool| changes.iter().filter(|c| c.value.is_some() == set).map(Change::key).collect::<Vec<_>>().join(", ");
    match keys(false) {
        removed if removed.is_empty() => format!("set {}", keys(true)),
        removed => format!("set {} and removed {removed}", keys(true)),
    }
}

fn caveats(situation: &Situation) -> Vec<String> {
    let mut caveats = Vec::new();
    if situation.provider() != situation.current_provider() {
        let why = if situation.login == Login::None { "Codex has no login, so it" } else { "Codex" };
        let (now, before) = (situation.provider(), situation.current_provider());
        caveats.push(format!(
            "{why} uses the provider `{now}`. Threads made with `{before}` are listed again after a stop."
        ));
    }
    if situation.catalog.is_some() {
        caveats.push(
            "With an API key, Codex lists the models of this moment. After adding one, run `ferrodex restart`.".into(),
        );
    }
    if situation.users_catalog().is_some() {
        caveats.push("Your model_catalog_json hides routed models from Codex's picker. Remove it to list them.".into());
    }
    if situation.has_opencodex_wiring() {
        caveats.push(
            "OpenCodex's settings come back after a stop. `ferrodex restore --opencodex` removes them for good.".into(),
        );
    }
    caveats
}
