//! The API calls behind the dashboard's forms. They edit the config file with the same code as the command line.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{self, Path};
use axum::response::{IntoResponse, Response};
use ferrodex_core::config::ConfigError;
use ferrodex_core::config::edit::{ComboChange, Draft, ProviderChange};
use ferrodex_core::display;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{StateExtractor, access};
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
    let Json(change) = body?;
    save(&state, format!("Added {name}."), move |draft| draft.add_provider(&name, &change)).await
}

pub(super) async fn edit_provider(
    state: StateExtractor,
    Path(name): Path<String>,
    body: JsonBody<ProviderChange>,
) -> DashboardApiResult {
    let Json(change) = body?;
    save(&state, format!("Saved {name}."), move |draft| draft.edit_provider(&name, &change)).await
}

pub(super) async fn remove_provider(state: StateExtractor, Path(name): Path<String>) -> DashboardApiResult {
    save(&state, format!("Removed {name}."), move |draft| draft.remove_provider(&name)).await
}

pub(super) async fn set_combo(
    state: StateExtractor,
    Path(id): Path<String>,
    body: JsonBody<ComboChange>,
) -> DashboardApiResult {
    let Json(change) = body?;
    save(&state, format!("Saved combo/{id}."), move |draft| draft.set_combo(&id, &change)).await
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
            Err(failure) => format!("{subject}: {}", failure.message),
        }
    };
    let message = probes.iter().map(line).collect::<Vec<_>>().join("\n");
    Ok(Json(json!({"ok": probes.iter().all(|probe| probe.outcome.is_ok()), "message": message})))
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
