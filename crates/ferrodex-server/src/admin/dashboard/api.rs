//! The API calls behind the dashboard's forms. They edit the config file with the same code as the command line.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{self, Path};
use axum::response::{IntoResponse, Response};
use ferrodex_core::config::edit::{ComboChange, Draft, ProviderChange};
use ferrodex_core::config::{ConfigError, Secret};
use ferrodex_core::display;
use ferrodex_core::model_id::NATIVE;
use ferrodex_wire::failure::FailureKind;
use http::header::IF_MATCH;
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::{StateExtractor, access, versions};
use crate::config::{file, reload};
use crate::state::State;
use crate::{Probe, error_response};

type DashboardApiResult = Result<Json<Value>, DashboardApiError>;
type JsonBody<T> = Result<Json<T>, JsonRejection>;

/// The error response of an API call.
pub(super) struct DashboardApiError {
    status: StatusCode,
    code: &'static str,
    message: String,
}

impl DashboardApiError {
    fn new(status: StatusCode, code: &'static str, message: String) -> Self {
        Self { status, code, message }
    }
}

impl IntoResponse for DashboardApiError {
    fn into_response(self) -> Response {
        error_response::respond(error_response::new(self.status, self.code, &self.message))
    }
}

/// The parser's message is left out, because it may quote an API key.
impl From<JsonRejection> for DashboardApiError {
    fn from(rejection: JsonRejection) -> Self {
        Self::new(rejection.status(), "invalid_body", "send a JSON object with this route's fields".to_owned())
    }
}

/// The body of `POST /api/session`.
#[derive(Deserialize)]
pub(super) struct SignInRequest {
    ticket: String,
}

/// Exchanges a ticket for the admin token.
pub(super) async fn sign_in(
    extract::State(state): StateExtractor,
    body: JsonBody<SignInRequest>,
) -> DashboardApiResult {
    let token = access::redeem(&state.options.data_dir, &body?.ticket).await.ok_or_else(|| {
        let message =
            "This token is wrong, or this link was used already or is too old. `ferrodex dashboard` makes a new link.";
        DashboardApiError::new(StatusCode::UNAUTHORIZED, "invalid_ticket", message.to_owned())
    })?;
    Ok(Json(json!({"token": token})))
}

pub(super) async fn add_provider(
    state: StateExtractor,
    Path(name): Path<String>,
    body: JsonBody<ProviderChange>,
) -> DashboardApiResult {
    let change = with_key_as_typed(body?.0);
    save(&state, format!("Added {name}."), move |draft| {
        if name.eq_ignore_ascii_case(NATIVE) {
            return Err(refusal("this name is in use for Codex's own login; choose another"));
        }
        draft.add_provider(&name, &change)
    })
    .await
}

pub(super) async fn edit_provider(
    state: StateExtractor,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: JsonBody<ProviderChange>,
) -> DashboardApiResult {
    let mut change = with_key_as_typed(body?.0);
    save(&state, format!("Saved {name}."), move |draft| {
        check_version(&headers, &versions::of_provider(draft, &name))?;
        keep_hidden_query(&mut change, draft.get(&["providers", &name, "baseUrl"]));
        draft.edit_provider(&name, &change)
    })
    .await
}

/// The body of `PUT /api/providers/NAME/keys/INDEX`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct KeyChange {
    api_key: String,
}

pub(super) async fn replace_key(
    state: StateExtractor,
    Path((name, index)): Path<(String, usize)>,
    headers: HeaderMap,
    body: JsonBody<KeyChange>,
) -> DashboardApiResult {
    let key = Secret::as_typed(&body?.api_key, &file::variable);
    save(&state, format!("Replaced a key of {name}."), move |draft| {
        check_version(&headers, &versions::of_provider(draft, &name))?;
        draft.replace_pool_key(&name, index, &key)
    })
    .await
}

pub(super) async fn remove_key(
    state: StateExtractor,
    Path((name, index)): Path<(String, usize)>,
    headers: HeaderMap,
) -> DashboardApiResult {
    save(&state, format!("Removed a key of {name}."), move |draft| {
        check_version(&headers, &versions::of_provider(draft, &name))?;
        draft.remove_pool_key(&name, index)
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

/// Refuses a change from a page that showed an older version of the entry, which the change would overwrite.
fn check_version(headers: &HeaderMap, current: &str) -> Result<(), ConfigError> {
    match headers.get(IF_MATCH) {
        Some(shown) if shown != current => {
            Err(refusal("this was changed elsewhere since the page was loaded; reload the page"))
        }
        _ => Ok(()),
    }
}

fn refusal(message: &str) -> ConfigError {
    ConfigError { line: None, path: Vec::new(), message: message.to_owned() }
}

pub(super) async fn remove_provider(state: StateExtractor, Path(name): Path<String>) -> DashboardApiResult {
    save(&state, format!("Removed {name}."), move |draft| draft.remove_provider(&name)).await
}

pub(super) async fn add_combo(
    state: StateExtractor,
    Path(id): Path<String>,
    body: JsonBody<ComboChange>,
) -> DashboardApiResult {
    let Json(change) = body?;
    save(&state, format!("Added combo/{id}."), move |draft| {
        if draft.get(&["combos", &id]).is_some() {
            return Err(refusal(&format!("combo/{id} exists; edit it, or choose another name")));
        }
        draft.set_combo(&id, &change)
    })
    .await
}

pub(super) async fn set_combo(
    state: StateExtractor,
    Path(id): Path<String>,
    headers: HeaderMap,
    body: JsonBody<ComboChange>,
) -> DashboardApiResult {
    let Json(change) = body?;
    save(&state, format!("Saved combo/{id}."), move |draft| {
        check_version(&headers, &versions::of_combo(draft, &id))?;
        draft.set_combo(&id, &change)
    })
    .await
}

pub(super) async fn remove_combo(state: StateExtractor, Path(id): Path<String>) -> DashboardApiResult {
    save(&state, format!("Removed combo/{id}."), move |draft| draft.remove_combo(&id)).await
}

/// Tests each key of a provider by asking for the list of models, which costs nothing.
pub(super) async fn test_provider(state: StateExtractor, Path(name): Path<String>) -> DashboardApiResult {
    let config = state.config.load_full();
    let provider = config.provider(&name).ok_or_else(|| {
        let reason = config.disabled.get(&name).cloned().unwrap_or_else(|| format!("there is no provider `{name}`"));
        DashboardApiError::new(StatusCode::NOT_FOUND, "unknown_provider", reason)
    })?;
    let probes = state.discovery.probe(provider).await;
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

pub(super) async fn provider_balance(state: StateExtractor, Path(name): Path<String>) -> DashboardApiResult {
    let config = state.config.load_full();
    let unknown =
        || DashboardApiError::new(StatusCode::NOT_FOUND, "unknown_provider", format!("there is no provider `{name}`"));
    let balances = state.discovery.balances(config.provider(&name).ok_or_else(unknown)?).await;
    let lines: Vec<String> =
        balances.iter().map(|row| format!("{}: {}", row.key.as_ref().unwrap_or(&name), row.text())).collect();
    Ok(Json(
        json!({"ok": balances.iter().all(|row| row.error.is_none()), "message": lines.join("\n"), "balances": balances}),
    ))
}

/// Applies `change` to the config file, and replies with `message`. The proxy loads the new config at once, so that the
/// next page shows it.
async fn save(
    state: &Arc<State>,
    message: String,
    change: impl FnOnce(&mut Draft) -> Result<(), ConfigError> + Send + 'static,
) -> DashboardApiResult {
    if state.store.location().is_shared() {
        let reason =
            "This would change one replica only. Edit the config.json that all the replicas are deployed with.";
        return Err(DashboardApiError::new(StatusCode::CONFLICT, "config_is_per_replica", reason.to_owned()));
    }
    let file = state.options.config_file.clone();
    let failed = |reason: String| DashboardApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "config_not_saved", reason);
    match tokio::task::spawn_blocking(move || file::edit(&file, change)).await {
        Ok(Ok(((), config))) => reload::apply(state, config),
        Ok(Err(error @ file::Error::Refused(_))) => {
            return Err(DashboardApiError::new(StatusCode::BAD_REQUEST, "invalid_config", error.to_string()));
        }
        Ok(Err(error)) => return Err(failed(error.to_string())),
        Err(panic) => return Err(failed(panic.to_string())),
    }
    Ok(Json(json!({"ok": true, "message": message})))
}
