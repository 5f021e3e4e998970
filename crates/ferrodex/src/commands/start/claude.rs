//! Wires Claude Code, and with it its IDE extensions, to the proxy that `ferrodex start` runs.

use anyhow::Result;

use super::wired_proxy::{Report, WiredProxy};
use crate::clients::claude::ClaudeSettings;
use crate::clients::claude::plan::{self, ClaudePlanner};
use crate::clients::claude::{ClaudeInstall, wiring};
use crate::clients::endpoint::{self, ProxyEndpoint};
use crate::clients::settings::ClientName;
use crate::daemon::api;

/// What a service must be told about the shell that installed it, since it has none of that shell's variables.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum ClaudeShell {
    /// Claude Code had a login or an Anthropic key there.
    Login,
    NoLogin,
}

/// A failure does not stop the proxy, which Codex may be using.
pub(super) async fn wire(proxy: &WiredProxy<'_>) -> Report {
    try_to_wire(proxy).await.unwrap_or_else(|error| Report::not_wired(format!("Claude Code is not wired: {error:#}")))
}

async fn try_to_wire(proxy: &WiredProxy<'_>) -> Result<Report> {
    let home = proxy.home;
    let config = proxy.handle.config();
    let config = &config.settings.claude_code;
    let file = ClientName::Claude.settings_file()?;
    if !ClaudeInstall::locate()?.is_installed() || config.enabled == Some(false) {
        return Ok(Report { is_wired: false, lines: Vec::new() });
    }
    if let Some(reason) = proxy.why_not_to_wire(ClientName::Claude) {
        return Ok(Report::not_wired(reason));
    }
    wiring::ensure_valid(&file)?;
    let (text, pick) = proxy.users_settings::<ClaudeSettings>(&file)?;
    let mut claude = ClaudeInstall::locate()?.with_user_settings(&text);
    claude.has_login |= proxy.claude_shell == Some(ClaudeShell::Login);
    let other_endpoint = plan::other_endpoint_variable(&claude, home);
    if let Some(variable) = other_endpoint.filter(|_| !proxy.instance.mode.force) {
        return Ok(Report::not_wired(format!(
            "Claude Code is not wired, since its {variable} names another endpoint. `--force` overrides that."
        )));
    }

    let url = proxy.base_url(other_endpoint.is_some())?;
    let endpoint = ProxyEndpoint::Wired(&url);
    let model_list = api::list_models(&url).await.unwrap_or_default();
    let mut planner = ClaudePlanner::new(&claude, config, endpoint, &model_list);
    if other_endpoint.is_some() {
        planner = planner.without_native_route();
    }
    if !planner.keeps_login && planner.routed_model_count() == 0 {
        return Ok(Report::not_wired("Claude Code is not wired, since it has no login and no provider lists a model."));
    }
    planner.pick = endpoint.offered(pick).await;
    let variables = planner.variables(None).await;
    proxy.apply::<ClaudeSettings>(&file, &wiring::changes(&variables, planner.picker()), planner.pick.as_ref())?;

    let login = if planner.keeps_login { "keeps its own login" } else { "has no login, so it uses only routed models" };
    let mut lines = vec![format!("Claude:    set in {}, until ferrodex stops; it {login}", file.display())];
    if let Some(pick) = &planner.pick {
        lines.push(format!("           It starts on {}, which you picked last time.", pick.model));
    }
    lines.extend(
        other_endpoint.map(|variable| format!("Note:      {}", endpoint::closed_note("Claude Code", variable))),
    );
    Ok(Report { is_wired: true, lines })
}
