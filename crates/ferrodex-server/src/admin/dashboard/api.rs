//! The calls behind the dashboard's forms. Each change is the command line's own edit of the config file.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{self, Path};
use axum::response::{IntoResponse, Response};
use ferrodex_core::config::ConfigError;
use ferrodex_core::config::edit::{ComboChange, Draft, ProviderChange};
use ferrodex_core::log::display;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Shared, access};
use crate::config::{file, reload};
use crate::state::State;
use crate::{Probe, error_response};

type Answer = Result<Json<Value>, Refused>;
type Sent<T> = Result<Json<T>, JsonRejection>;

pub(super) struct Refused(StatusCode, &'static str, String);

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        error_response::respond(error_response::new(self.0, self.1, &self.2))
    }
}

/// The parser's own words are left out, since they may quote a key.
impl From<JsonRejection> for Refused {
    fn from(rejection: JsonRejection) -> Self {
        Self(rejection.status(), "invalid_body", "send a JSON object with this route's members".to_owned())
    }
}

#[derive(Deserialize)]
pub(super) struct SignIn {
    ticket: String,
}

pub(super) async fn sign_in(extract::State(state): Shared, sent: Sent<SignIn>) -> Answer {
    let token = access::redeem(&state.options.data_dir, &sent?.ticket).await.ok_or_else(|| {
        let message =
            "This token is wrong, or this link was used already or is too old. `ferrodex dashboard` makes a new link.";
        Refused(StatusCode::UNAUTHORIZED, "invalid_ticket", message.to_owned())
    })?;
    Ok(Json(json!({"token": token})))
}

pub(super) async fn add_provider(state: Shared, Path(name): Path<String>, sent: Sent<ProviderChange>) -> Answer {
    let Json(change) = sent?;
    save(&state, format!("Added {name}."), move |draft| draft.add_provider(&name, &change)).await
}

pub(super) async fn edit_provider(state: Shared, Path(name): Path<String>, sent: Sent<ProviderChange>) -> Answer {
    let Json(change) = sent?;
    save(&state, format!("Saved {name}."), move |draft| draft.edit_provider(&name, &change)).await
}

pub(super) async fn remove_provider(state: Shared, Path(name): Path<String>) -> Answer {
    save(&state, format!("Removed {name}."), move |draft| draft.remove_provider(&name)).await
}

pub(super) async fn set_combo(state: Shared, Path(id): Path<String>, sent: Sent<ComboChange>) -> Answer {
    let Json(change) = sent?;
    save(&state, format!("Saved combo/{id}."), move |draft| draft.set_combo(&id, &change)).await
}

pub(super) async fn remove_combo(state: Shared, Path(id): Path<String>) -> Answer {
    save(&state, format!("Removed combo/{id}."), move |draft| draft.remove_combo(&id)).await
}

/// Asks the provider for its models with each of its keys, which costs nothing.
pub(super) async fn test_provider(state: Shared, Path(name): Path<String>) -> Answer {
    let config = state.config.load_full();
    let provider = config.provider(&name).ok_or_else(|| {
        let why = config.disabled.get(&name).cloned().unwrap_or_else(|| format!("there is no provider `{name}`"));
        Refused(StatusCode::NOT_FOUND, "unknown_provider", why)
    })?;
    let probes = state.discovery.probe(provider).await;
    let line = |Probe { key, outcome }: &Probe| {
        let who = key.as_ref().map_or_else(|| name.clone(), |key| format!("{name}, key {key}"));
        match outcome {
            Ok(models) => format!("{who}: connected, and it lists {}.", display::counted(models.len() as u64, "model")),
            Err(failure) => format!("{who}: {}", failure.message),
        }
    };
    let message = probes.iter().map(line).collect::<Vec<_>>().join("\n");
    Ok(Json(json!({"ok": probes.iter().all(|probe| probe.outcome.is_ok()), "message": message})))
}

/// The proxy takes the new config at once, so that the next page shows it.
async fn save(
    state: &Arc<State>,
    message: String,
    change: impl FnOnce(&mut Draft) -> Result<(), ConfigError> + Send + 'static,
) -> Answer {
    if state.store.location().is_shared() {
        let why = "This would change one replica only. Edit config.json where all of them get it from.";
        return Err(Refused(StatusCode::CONFLICT, "config_is_per_replica", why.to_owned()));
    }
    let file = state.options.config_file.clone();
    let failed = |why: String| Refused(StatusCode::INTERNAL_SERVER_ERROR, "config_not_saved", why);
    match tokio::task::spawn_blocking(move || file::edit(&file, change)).await {
        Ok(Ok(((), config))) => reload::adopt(state, config),
        Ok(Err(error @ file::Error::Refused(_))) => {
            return Err(Refused(StatusCode::BAD_REQUEST, "invalid_config", error.to_string()));
        }
        Ok(Err(error)) => return Err(failed(error.to_string())),
        Err(panic) => return Err(failed(panic.to_string())),
    }
    Ok(Json(json!({"ok": true, "message": message})))
}
