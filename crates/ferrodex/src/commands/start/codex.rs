//! Wires Codex to the proxy that `ferrodex start` runs.

use anyhow::{Context, Result, bail};

use super::wired_proxy::{Report, WiredProxy};
use crate::clients::codex::config::CodexConfig;
use crate::clients::codex::plan::{self, CodexChange, CodexPlanner};
use crate::clients::codex::{CodexInstall, CodexLogin, HOW_TO_INSTALL, catalog};
use crate::clients::endpoint::{self, ProxyEndpoint};
use crate::clients::settings::ClientName;

const LAUNCHER_HINT: &str = "`ferrodex codex` runs Codex through ferrodex with no edit to that file";

pub(super) async fn wire(proxy: &WiredProxy<'_>) -> Result<Report> {
    let home = proxy.home;
    let codex = CodexInstall::locate()?;
    if !codex.is_installed() {
        let reason = format!("Codex was not found, so it is not wired: {HOW_TO_INSTALL}, then run `ferrodex restart`.");
        return Ok(Report::not_wired(reason));
    }
    if let Some(reason) = proxy.why_not_to_wire(ClientName::Codex) {
        return Ok(Report::not_wired(reason));
    }
    let file = codex.config_file();
    let (text, pick) = proxy.users_settings::<CodexConfig>(&file)?;
    let config = CodexConfig::parse_file(&file, &text)?;
    let other_endpoint = plan::other_endpoint_key(home, &codex, &config);
    if let Some(key) = other_endpoint.filter(|_| !proxy.instance.mode.force) {
        bail!(
            "{} sets {key}, so Codex already goes elsewhere; `ferrodex start --force` overrides that until it stops, \
             `--only claude` leaves Codex out, and {LAUNCHER_HINT}",
            file.display()
        );
    }
    let url = proxy.base_url(other_endpoint.is_some())?;
    let endpoint = ProxyEndpoint::Wired(&url);
    let pick = endpoint.offered(pick).await;
    let mut planner = CodexPlanner::new(home, &codex, &config, codex.login(&config), &url);
    if planner.needs_catalog() {
        planner.catalog_file = catalog::write_or_warn(home, &codex, endpoint).await;
    }
    let changes = planner.local_changes();
    planner.record_provider_use(home, planner.local_provider())?;
    proxy
        .apply::<CodexConfig>(&file, &changes, pick.as_ref())
        .with_context(|| format!("cannot wire Codex; {LAUNCHER_HINT}"))?;

    let mut lines =
        vec![format!("Codex:     {} in {}, until ferrodex stops", describe_changes(&changes), file.display())];
    lines.extend(pick.map(|pick| format!("           It starts on {}, which you picked last time.", pick.model)));
    lines.extend(caveats(&planner).into_iter().map(|caveat| format!("Note:      {caveat}")));
    Ok(Report { is_wired: true, lines })
}

fn describe_changes(changes: &[CodexChange]) -> String {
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
