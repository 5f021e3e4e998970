//! The calls that set up, turn off and test web search and image description.

use axum::Json;
use axum::extract::{Path, Request};
use ferrodex_core::config::edit::Draft;
use ferrodex_core::config::{ConfigError, ResolvedConfig, Secret};
use ferrodex_core::display::counted;
use ferrodex_core::routing::{self, Caller};
use ferrodex_wire::failure::FailureKind;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{DashboardApiResult, JsonBody, check_version, refusal, save};
use crate::admin::dashboard::{StateExtractor, versions};
use crate::config::file;
use crate::proxy::sidecars;
use crate::state::RequestConfig;

/// The keys that are of use to one backend only.
const BACKEND_KEYS: [&str; 3] = ["model", "baseUrl", "apiKey"];

/// A sidecar, by its name in a route.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(in crate::admin::dashboard) enum Sidecar {
    Search,
    Vision,
}

/// Keys of a sidecar to write. One that is absent stays as it is.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(in crate::admin::dashboard) struct SidecarChange {
    enabled: bool,
    backend: Option<String>,
    model: Option<String>,
    base_url: Option<String>,
    api_key: Option<String>,
}

pub(in crate::admin::dashboard) async fn set(
    state: StateExtractor,
    Path(sidecar): Path<Sidecar>,
    headers: http::HeaderMap,
    body: JsonBody<SidecarChange>,
) -> DashboardApiResult {
    let Json(SidecarChange { enabled, backend, model, base_url, api_key }) = body?;
    let (key, title) = match sidecar {
        Sidecar::Search => ("webSearchSidecar", "Web search"),
        Sidecar::Vision => ("visionSidecar", "Image description"),
    };
    let known = state.discovery.known();
    save(&state, format!("{title} is {}.", if enabled { "on" } else { "off" }), move |draft| {
        check_version(&headers, &versions::of(draft, &[key]))?;
        if backend.is_some() && draft.get(&[key, "backend"]).and_then(Value::as_str) != backend.as_deref() {
            // One vendor's key must not go to the next.
            for name in BACKEND_KEYS {
                draft.unset(&[key, name]);
            }
        }
        let api_key = api_key.map(|typed| Secret::as_typed(&typed, &file::variable));
        for (name, value) in [("backend", &backend), ("model", &model), ("baseUrl", &base_url), ("apiKey", &api_key)] {
            if let Some(value) = value {
                draft.set(&[key, name], value.trim())?;
            }
        }
        draft.set(&[key, "enabled"], enabled)?;

        let config = resolve_with_sidecar(draft, key)?;
        let routed_model = model.filter(|model| model.contains('/'));
        match routed_model.map(|model| routing::route(&config, &known, model.trim(), &Caller::default())) {
            Some(Err(failure)) if failure.kind == FailureKind::UnknownModel => {
                Err(refusal(&[key, "model"], &failure.message))
            }
            _ => Ok(()),
        }
    })
    .await
}

/// The config only warns of a sidecar that is incomplete, and leaves it off. Here that is a refusal.
fn resolve_with_sidecar(draft: &Draft, key: &str) -> Result<ResolvedConfig, ConfigError> {
    let config = ResolvedConfig::parse(draft.value().to_string().as_bytes(), &file::variable);
    let config = config.map_err(|error| ConfigError { line: None, ..error })?;
    let prefix = format!("`{key}` is off: ");
    match config.warnings.iter().find_map(|warning| warning.strip_prefix(&prefix)) {
        Some(reason) => Err(refusal(&[key], reason)),
        None => Ok(config),
    }
}

/// Makes one real call of each sidecar, and adds to the results a message for the page.
pub(in crate::admin::dashboard) async fn test(
    state: StateExtractor,
    config: RequestConfig,
    request: Request,
) -> Json<Value> {
    let Json(test) = sidecars::test(state, config, request).await;
    let search = test.search.as_ref().map(|outcome| match outcome {
        Ok(count) => format!("The search found {}.", counted(*count as u64, "page")),
        Err(error) => format!("The search failed: {error}"),
    });
    let vision = test.vision.as_ref().map(|outcome| match outcome {
        Ok(description) => format!("A red square was described as: {description}"),
        Err(error) => format!("The description failed: {error}"),
    });
    let mut lines: Vec<String> = search.into_iter().chain(vision).collect();
    if lines.is_empty() {
        lines.push("Nothing was tested. What runs on a ChatGPT login works only in a turn of Codex.".to_owned());
    }
    let mut reply = json!(test);
    reply["ok"] = (!matches!(test.search, Some(Err(_))) && !matches!(test.vision, Some(Err(_)))).into();
    reply["message"] = lines.join("\n").into();
    Json(reply)
}
