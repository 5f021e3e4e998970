//! The calls that add, change, remove and test a provider.

use std::sync::Arc;

use axum::Json;
use axum::extract::Path;
use ferrodex_core::config::edit::{Draft, ProviderChange};
use ferrodex_core::config::{ConfigError, Provider, ResolvedConfig, Secret};
use ferrodex_core::display;
use ferrodex_core::model_id::NATIVE;
use ferrodex_wire::failure::FailureKind;
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::{DashboardApiError, DashboardApiResult, JsonBody, check_version, done, edit, refusal, save};
use crate::Probe;
use crate::admin::dashboard::{StateExtractor, versions};
use crate::config::file;
use crate::state::State;

pub(in crate::admin::dashboard) async fn add_provider(
    state: StateExtractor,
    Path(name): Path<String>,
    body: JsonBody<ProviderChange>,
) -> DashboardApiResult {
    let change = with_key_as_typed(body?.0);
    save_provider(&state, "Added", name, move |draft, name| {
        if name.eq_ignore_ascii_case(NATIVE) {
            return Err(refusal(&["providers", name], "this name is in use for Codex's own login; choose another"));
        }
        draft.add_provider(name, &change)
    })
    .await
}

pub(in crate::admin::dashboard) async fn edit_provider(
    state: StateExtractor,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: JsonBody<ProviderChange>,
) -> DashboardApiResult {
    let mut change = with_key_as_typed(body?.0);
    save_provider(&state, "Saved", name, move |draft, name| {
        check_version(&headers, &versions::of(draft, &["providers", name]))?;
        keep_hidden_query(&mut change, draft.get(&["providers", name, "baseUrl"]));
        draft.edit_provider(name, &change)
    })
    .await
}

/// The body of `PUT /api/providers/NAME/keys/INDEX`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::admin::dashboard) struct KeyChange {
    api_key: String,
}

pub(in crate::admin::dashboard) async fn replace_key(
    state: StateExtractor,
    Path((name, index)): Path<(String, usize)>,
    headers: HeaderMap,
    body: JsonBody<KeyChange>,
) -> DashboardApiResult {
    let key = Secret::as_typed(&body?.api_key, &file::variable);
    save_provider(&state, "Replaced a key of", name, move |draft, name| {
        check_version(&headers, &versions::of(draft, &["providers", name]))?;
        draft.replace_pool_key(name, index, &key)
    })
    .await
}

pub(in crate::admin::dashboard) async fn remove_key(
    state: StateExtractor,
    Path((name, index)): Path<(String, usize)>,
    headers: HeaderMap,
) -> DashboardApiResult {
    save_provider(&state, "Removed a key of", name, move |draft, name| {
        check_version(&headers, &versions::of(draft, &["providers", name]))?;
        draft.remove_pool_key(name, index)
    })
    .await
}

fn with_key_as_typed(change: ProviderChange) -> ProviderChange {
    ProviderChange { api_key: change.api_key.map(|key| Secret::as_typed(&key, &file::variable)), ..change }
}

/// The page does not show a URL's query, which may hold a secret. So it stays if only the path is changed.
fn keep_hidden_query(change: &mut ProviderChange, old_url: Option<&Value>) {
    let parse = |url: &str| Url::parse(url.trim()).ok();
    if let Some(old) = old_url.and_then(Value::as_str).and_then(parse)
        && let Some(mut new) = change.base_url.as_deref().and_then(parse)
        && old.query().is_some()
        && new.query().is_none()
        && new.origin() == old.origin()
    {
        new.set_query(old.query());
        change.base_url = Some(new.into());
    }
}

/// Saves a change to one provider. The reply starts with `verb`, and says so if the provider now lacks something.
async fn save_provider(
    state: &Arc<State>,
    verb: &str,
    name: String,
    change: impl FnOnce(&mut Draft, &str) -> Result<(), ConfigError> + Send + 'static,
) -> DashboardApiResult {
    let name = edit(state, move |draft| change(draft, &name).map(|()| name)).await?;
    match state.config.load().provider(&name).and_then(|provider| provider.access.as_ref().err()) {
        Some(reason) => done(&format!("{verb} {name}. It cannot be used yet: {reason}.")),
        None => done(&format!("{verb} {name}.")),
    }
}

pub(in crate::admin::dashboard) async fn remove_provider(
    state: StateExtractor,
    Path(name): Path<String>,
) -> DashboardApiResult {
    save(&state, format!("Removed {name}."), move |draft| {
        // Its tokens would stay on the disk, and valid.
        if draft.get(&["providers", &name, "authMode"]).is_some_and(|mode| mode == "chatgpt") {
            return Err(refusal(&[], &format!("this is a login; `ferrodex account remove {name}` logs it out")));
        }
        draft.remove_provider(&name)
    })
    .await
}

pub(super) fn find<'a>(config: &'a ResolvedConfig, name: &str) -> Result<&'a Provider, DashboardApiError> {
    config.provider(name).ok_or_else(|| {
        let reason = config.disabled.get(name).cloned().unwrap_or_else(|| format!("there is no provider `{name}`"));
        DashboardApiError::new(StatusCode::NOT_FOUND, "unknown_provider", reason)
    })
}

/// Tests each key of a provider by asking for the list of models, which costs nothing.
pub(in crate::admin::dashboard) async fn test_provider(
    state: StateExtractor,
    Path(name): Path<String>,
) -> DashboardApiResult {
    let config = state.config.load_full();
    let probes = state.discovery.probe(find(&config, &name)?).await;
    let line = |Probe { key, outcome }: &Probe| {
        let subject = key.as_ref().map_or_else(|| name.clone(), |key| format!("{name}, key {key}"));
        match outcome {
            Ok(models) => {
                format!("{subject}: connected, and it lists {}.", display::counted(models.len() as u64, "model"))
            }
            Err(failure) if matches!(failure.kind, FailureKind::UnknownModel | FailureKind::Invalid) => {
                format!(
                    "{subject}: {}. Check the base URL, which often ends in /v1.",
                    failure.message.trim_end_matches('.')
                )
            }
            Err(failure) => format!("{subject}: {}", failure.message),
        }
    };
    let message = probes.iter().map(line).collect::<Vec<_>>().join("\n");
    Ok(Json(json!({"ok": probes.iter().all(|probe| probe.outcome.is_ok()), "message": message, "probes": probes})))
}

pub(in crate::admin::dashboard) async fn provider_balance(
    state: StateExtractor,
    Path(name): Path<String>,
) -> DashboardApiResult {
    let config = state.config.load_full();
    let balances = state.discovery.balances(find(&config, &name)?).await;
    let lines: Vec<String> =
        balances.iter().map(|row| format!("{}: {}", row.key.as_ref().unwrap_or(&name), row.text())).collect();
    Ok(Json(
        json!({"ok": balances.iter().all(|row| row.error.is_none()), "message": lines.join("\n"), "balances": balances}),
    ))
}
