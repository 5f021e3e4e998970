//! The API calls behind the dashboard's forms. They edit the config file with the same code as the command line.
//!
//! This file has what they share. No call takes a path into the config, so none can set a key that runs a program.

pub(super) mod caps;
pub(super) mod combos;
pub(super) mod lists;
pub(super) mod logins;
pub(super) mod providers;
pub(super) mod sidecars;
pub(super) mod undo;

use std::sync::Arc;

use axum::Json;
use axum::extract;
use axum::extract::rejection::JsonRejection;
use axum::response::{IntoResponse, Response};
use ferrodex_core::config::ConfigError;
use ferrodex_core::config::edit::Draft;
use http::header::IF_MATCH;
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{StateExtractor, access};
use crate::config::{file, reload};
use crate::error_response;
use crate::state::State;

type DashboardApiResult = Result<Json<Value>, DashboardApiError>;
type JsonBody<T> = Result<Json<T>, JsonRejection>;

/// The error response of an API call.
pub(super) struct DashboardApiError {
    status: StatusCode,
    code: &'static str,
    message: String,
    /// Set if the config refused the change.
    cause: Option<ConfigError>,
}

impl DashboardApiError {
    fn new(status: StatusCode, code: &'static str, message: String) -> Self {
        Self { status, code, message, cause: None }
    }
}

/// A refused change also gets `param`, the field at fault, and `reason`, the message without its path in the config.
impl IntoResponse for DashboardApiError {
    fn into_response(self) -> Response {
        let mut response = error_response::new(self.status, self.code, &self.message);
        if let Some(cause) = self.cause
            && let Ok(mut body) = serde_json::from_slice::<Value>(&response.body)
        {
            body["error"]["param"] = json!(field_at(&cause.path));
            body["error"]["reason"] = cause.message.into();
            response.body = body.to_string().into();
        }
        error_response::respond(response)
    }
}

/// The field of a request that stands for `path` in the config. The name of an entry is the field `name`.
fn field_at(path: &[String]) -> Option<String> {
    match path {
        [] | [_] => None,
        [section, .., field] if section == "spend" || section.ends_with("Sidecar") => Some(field.clone()),
        [_, _] => Some("name".to_owned()),
        [_, _, fields @ ..] => Some(fields.join(".")),
    }
}

impl From<ferrodex_store::Error> for DashboardApiError {
    fn from(error: ferrodex_store::Error) -> Self {
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "store_unavailable",
            format!("The database cannot be used: {error}."),
        )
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

/// Refuses a change from a page that showed an older version of the entry, which the change would overwrite.
fn check_version(headers: &HeaderMap, current: &str) -> Result<(), ConfigError> {
    match headers.get(IF_MATCH) {
        Some(shown) if shown != current => {
            Err(refusal(&[], "this was changed elsewhere meanwhile; discard any edit, and look at it again"))
        }
        _ => Ok(()),
    }
}

fn refusal(path: &[&str], message: &str) -> ConfigError {
    ConfigError { line: None, path: path.iter().map(|&key| key.to_owned()).collect(), message: message.to_owned() }
}

fn done(message: &str) -> DashboardApiResult {
    Ok(Json(json!({"ok": true, "message": message})))
}

/// Applies `change` to the config file, and replies with `message`.
async fn save(
    state: &Arc<State>,
    message: String,
    change: impl FnOnce(&mut Draft) -> Result<(), ConfigError> + Send + 'static,
) -> DashboardApiResult {
    edit(state, change).await?;
    done(&message)
}

/// Applies `change` to the config file. The proxy loads the new config at once, so that the next page shows it.
async fn edit<T: Send + 'static>(
    state: &Arc<State>,
    change: impl FnOnce(&mut Draft) -> Result<T, ConfigError> + Send + 'static,
) -> Result<T, DashboardApiError> {
    if state.store.location().is_shared() {
        let reason =
            "This would change one replica only. Edit the config.json that all the replicas are deployed with.";
        return Err(DashboardApiError::new(StatusCode::CONFLICT, "config_is_per_replica", reason.to_owned()));
    }
    let file = state.options.config_file.clone();
    let failed = |reason: String| DashboardApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "config_not_saved", reason);
    match tokio::task::spawn_blocking(move || file::edit(&file, change)).await {
        Ok(Ok((outcome, config))) => {
            reload::apply(state, config);
            Ok(outcome)
        }
        Ok(Err(file::Error::Refused(cause))) => {
            let message = file::Error::Refused(cause.clone()).to_string();
            let error = DashboardApiError::new(StatusCode::BAD_REQUEST, "invalid_config", message);
            Err(DashboardApiError { cause: Some(cause), ..error })
        }
        Ok(Err(error)) => Err(failed(error.to_string())),
        Err(panic) => Err(failed(panic.to_string())),
    }
}
