//! The calls about named ChatGPT logins. Logging in and out runs Codex, so only `ferrodex account` does that.

use axum::Json;
use axum::extract::Path;
use jiff::Timestamp;
use serde_json::json;

use super::{DashboardApiResult, done, edit, providers};
use crate::admin::dashboard::StateExtractor;

/// Makes new threads use this login.
pub(in crate::admin::dashboard) async fn choose(state: StateExtractor, Path(name): Path<String>) -> DashboardApiResult {
    done(&edit(&state, move |draft| draft.set_default_login(&name)).await?)
}

/// Asks ChatGPT how much of the login's plan is used.
pub(in crate::admin::dashboard) async fn limits(state: StateExtractor, Path(name): Path<String>) -> DashboardApiResult {
    let config = state.config.load_full();
    let login = providers::find(&config, &name)?;
    let windows = match login.is_named_login() {
        true => state.discovery.plan_windows(login).await,
        false => Err("it is not a named login".to_owned()),
    };
    let now = Timestamp::now();
    let lines: Vec<String> = match &windows {
        Ok(windows) if windows.is_empty() => vec!["ChatGPT reported no limits".to_owned()],
        Ok(windows) => windows.iter().map(|window| format!("{}: {}", window.name(), window.description(now))).collect(),
        Err(reason) => vec![reason.clone()],
    };
    let message = format!("{name}: {}", lines.join("; "));
    Ok(Json(json!({"ok": windows.is_ok(), "message": message, "windows": windows.unwrap_or_default()})))
}
