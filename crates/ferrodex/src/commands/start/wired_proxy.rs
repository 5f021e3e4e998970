//! Wires the clients to a running proxy, keeps that wiring current, and undoes it when the proxy stops.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use ferrodex_core::config::ResolvedConfig;
use ferrodex_server::{BasePath, ServerHandle};
use tokio::time::sleep;

use super::claude::{self, ClaudeShell};
use super::codex;
use crate::clients::codex::CodexInstall;
use crate::clients::codex::daemon::Activity;
use crate::clients::editor::{self, Edit, Editor, Restored};
use crate::clients::picks::Pick;
use crate::clients::settings::{ClientName, EditKind, SettingChange, Settings};
use crate::clients::wiring;
use crate::commands::codex_refresh;
use crate::daemon::instance::{Instance, WAIT_POLL_INTERVAL};
use crate::daemon::proxy;
use crate::daemon::registration::Registration;
use crate::daemon::stopping::{Stop, StopReason};
use crate::home::Home;
use crate::terminal;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The running proxy that the clients are wired to.
pub(super) struct WiredProxy<'a> {
    pub(super) home: &'a Home,
    pub(super) instance: &'a Instance,
    pub(super) handle: ServerHandle,
    pub(super) claude_shell: Option<ClaudeShell>,
}

/// What the wiring depends on that can change while the proxy runs.
pub(super) struct WiredWith {
    needs_token: bool,
    model_ids: Vec<String>,
}

/// The outcome of wiring one client.
pub(super) struct Report {
    pub(super) is_wired: bool,
    pub(super) lines: Vec<String>,
}

impl Report {
    pub(super) fn not_wired(reason: impl Into<String>) -> Self {
        Self { is_wired: false, lines: vec![reason.into()] }
    }
}

impl WiredProxy<'_> {
    /// Returns the clients that could not be wired.
    pub(super) async fn wire_and_announce(
        &self,
        clients: &[ClientName],
        registration: &Registration,
    ) -> Result<Vec<ClientName>> {
        let config = self.handle.config();
        let mut lines = vec![providers_line(&config)];
        let mut unwired_clients = Vec::new();
        let mut programs = Vec::new();
        for &client in clients {
            let report = self.wire(client).await?;
            lines.extend(report.lines);
            if report.is_wired {
                programs.push(format!("`{}`", client.id()));
            } else {
                unwired_clients.push(client);
            }
        }
        if !programs.is_empty() {
            let how_to_stop = if io::stdout().is_terminal() { "Ctrl-C" } else { "`ferrodex stop`" };
            lines.push(format!(
                "Next:      run {}, or restart the app or IDE, and pick a model with /model. {how_to_stop} stops.",
                programs.join(" or ")
            ));
        }
        registration.announce(&lines, &config.warnings);
        Ok(unwired_clients)
    }

    async fn wire(&self, client: ClientName) -> Result<Report> {
        if client == ClientName::Claude {
            return Ok(claude::wire(self).await);
        }
        let mut report = codex::wire(self).await?;
        if report.is_wired {
            let notes = codex_refresh::refresh(self.home).await;
            report.lines.extend(notes.into_iter().map(|note| format!("Note:      {note}")));
        }
        Ok(report)
    }

    pub(super) fn why_not_to_wire(&self, client: ClientName) -> Option<String> {
        if wiring::is_connected(self.home, client) {
            return Some(format!(
                "{client} stays connected to a gateway. To wire it here, run `ferrodex disconnect`, then `ferrodex restart`."
            ));
        }
        let needs_key =
            || format!("Every client needs a key here, so {client} is not wired. Run `ferrodex connect` with one.");
        self.instance.is_exposed.then(needs_key)
    }

    pub(super) fn base_url(&self, closes_native_route: bool) -> Result<String> {
        let secret = if self.handle.needs_token() { Some(self.home.owner_token()?) } else { None };
        Ok(BasePath { secret, closes_native_route }.url(&self.instance.url()))
    }

    /// The text of a client's settings without this proxy's wiring, and the routed model to select again.
    pub(super) fn users_settings<S: Settings>(&self, file: &Path) -> Result<(String, Option<Pick>)> {
        let editor = Editor::lock(self.home)?;
        let pick = editor.last_pick::<S>(EditKind::LocalProxy, file)?;
        Ok((editor.users_text::<S>(EditKind::LocalProxy, file)?.unwrap_or_default(), pick))
    }

    /// Whether this proxy has wired the client. Returns `None` if no proxy has.
    fn has_wired(&self, client: ClientName) -> Option<bool> {
        editor::record(self.home, client, EditKind::LocalProxy).map(|record| record.owner == self.instance.id)
    }

    pub(super) fn apply<S: Settings>(
        &self,
        file: &Path,
        changes: &[SettingChange<S::Value>],
        pick: Option<&Pick>,
    ) -> Result<()> {
        // Another command may have edited the file since it was checked, so the checks are repeated under the lock.
        let editor = Editor::lock(self.home)?;
        if self.has_wired(S::CLIENT) == Some(false) || wiring::is_connected(self.home, S::CLIENT) {
            bail!("another command has just pointed {} elsewhere; see `ferrodex status`", S::CLIENT);
        }
        let is_secret = self.handle.token_alone_admits();
        editor.apply(&Edit::<S> {
            kind: EditKind::LocalProxy,
            owner: &self.instance.id,
            file,
            changes,
            pick,
            is_secret,
        })
    }

    /// Wires the clients again when the models change, or when a first client key makes them need the owner token.
    /// It never returns.
    pub(super) async fn keep_wiring_current(
        &self,
        clients: &[ClientName],
        mut never_wired: Vec<ClientName>,
        mut wired_with: WiredWith,
    ) {
        let mut model_sources = None;
        loop {
            sleep(POLL_INTERVAL).await;
            let is_token_new = !wired_with.needs_token && self.handle.needs_token();
            let earlier_sources = model_sources.replace(self.handle.model_sources());
            if !is_token_new && earlier_sources == model_sources {
                continue;
            }
            let earlier = std::mem::replace(&mut wired_with, self.wiring_inputs().await);
            if !is_token_new && earlier.model_ids == wired_with.model_ids {
                continue;
            }
            let change = if is_token_new { "A client key exists now" } else { "The models have changed" };
            for &client in clients {
                // A client that the user has unwired with `ferrodex restore` stays so.
                if self.has_wired(client) != Some(true) && !never_wired.contains(&client) {
                    continue;
                }
                match self.wire(client).await {
                    Ok(Report { is_wired: false, .. }) => {}
                    Ok(_) => {
                        never_wired.retain(|unwired| *unwired != client);
                        terminal::eprint(format_args!(
                            "{change}, so {client} was wired again. Restart it if it is open."
                        ));
                    }
                    Err(error) => terminal::eprint(format_args!("warning: cannot wire {client} again: {error:#}")),
                }
            }
        }
    }

    pub(super) async fn wiring_inputs(&self) -> WiredWith {
        let needs_token = self.handle.needs_token();
        WiredWith { needs_token, model_ids: self.handle.listed_models().await }
    }

    /// Undoes the wiring, and keeps serving until the work that depends on this proxy has ended.
    pub(super) async fn unwire(
        &self,
        reason: StopReason,
        stop: &Stop,
        registration: &Registration,
    ) -> Result<Vec<Restored>> {
        let undo = || Editor::lock(self.home)?.undo_wiring(|owner| owner == self.instance.id);
        // A client that starts during a restart should find the next proxy, so then the wiring stays until the end.
        let restored = if reason == StopReason::Restart { None } else { Some(undo()) };
        let has_unwired_codex =
            restored.iter().flatten().flatten().any(|restored| restored.client == ClientName::Codex);
        let work_ended = async {
            proxy::say_what_runs(registration, &self.handle.open_turns());
            if has_unwired_codex {
                wait_for_codex_turns(registration, self.handle.open_turns().is_empty()).await;
            }
            while !self.handle.open_turns().is_empty() {
                sleep(WAIT_POLL_INTERVAL).await;
            }
        };
        tokio::select! {
            () = work_ended => {}
            () = stop.overdue() => {}
        }
        restored.unwrap_or_else(undo)
    }
}

/// One turn of Codex is many requests, with commands between them, and all go to the address that it began with.
async fn wait_for_codex_turns(registration: &Registration, mut should_say_so: bool) {
    let Ok(codex) = CodexInstall::locate() else { return };
    while let Some((_, Activity::Turn)) = codex_refresh::daemon_activity(&codex).await {
        if std::mem::take(&mut should_say_so) {
            registration.say(&format!("Waiting for the turn that Codex is running. {}", proxy::HOW_NOT_TO_WAIT));
        }
        sleep(POLL_INTERVAL).await;
    }
}

fn providers_line(config: &ResolvedConfig) -> String {
    let names: Vec<&str> = config.providers.keys().map(String::as_str).collect();
    let hint = if names.iter().all(|name| *name == "openai") { " (add more with `ferrodex init`)" } else { "" };
    let list = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
    format!("Providers: {list}{hint}")
}
