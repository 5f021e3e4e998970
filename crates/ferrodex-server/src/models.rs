//! `GET /v1/models` and `GET /v1/models/{id}`, and the same under `/v1beta`, in the shape that the caller reads.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{self, Path};
use axum::response::{IntoResponse, Response};
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::model_id::{NATIVE, is_native_id};
use ferrodex_core::model_list;
use ferrodex_core::model_list::CatalogEntry;
use ferrodex_core::model_list::shapes::{self, NativeModels};
use ferrodex_core::routing::{self, Caller};
use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::{ClientKind, ClientProtocol};
use http::request::Parts;
use http::{HeaderMap, StatusCode, header};
use serde_json::Value;
use tokio::time::timeout;

use crate::api_style::ApiStyle;
use crate::discovery::{Cache, NATIVE_CACHE, digest, requests};
use crate::error_response;
use crate::http_clients::read_reply;
use crate::listener::auth::CallerIdentity;
use crate::state::{RequestConfig, State};

/// Codex gives up on the list after 5 seconds, and would then show no routed model.
const NATIVE_WAIT: Duration = Duration::from_secs(3);

pub(crate) async fn list(
    extract::State(state): extract::State<Arc<State>>,
    Extension(config): RequestConfig,
    head: Parts,
) -> Response {
    let query = head.uri.query().unwrap_or_default();
    let is_codex = query.split('&').any(|pair| pair.starts_with("client_version="));
    let native = async {
        if is_codex {
            fetch_native(&state, &config, &head).await
        } else {
            Ok(cached_native(&state, &head.headers).await.unwrap_or_default())
        }
    };
    let (entries, mut native) = tokio::join!(entries(&state, &config, &head), native);
    if let Ok(native) = &mut native {
        native.retain(|slug| CallerIdentity::of(&head.extensions).allows(NATIVE, slug));
    }
    let agent = head.headers.get(header::USER_AGENT).map_or(&[][..], |agent| agent.as_bytes());
    let is_claude_code = agent.starts_with(b"claude-code/") || agent.starts_with(b"claude-cli/");
    let list = match native {
        // On an error Codex falls back to its own list, and on a 401 it renews its login.
        Err(failure) if entries.is_empty() || failure.status == Some(401) => {
            let status = if failure.status == Some(401) { StatusCode::UNAUTHORIZED } else { StatusCode::BAD_GATEWAY };
            let message = format!("cannot get the models of the ChatGPT backend: {}", failure.message);
            return error_response::respond(error_response::new(status, "models_unavailable", &message));
        }
        _ if is_gemini(&head) => shapes::gemini(&entries),
        native if is_codex => shapes::codex(&config, &entries, native.unwrap_or_default()),
        _ if is_claude_code || is_anthropic(&head) => shapes::anthropic(&entries, is_claude_code),
        native => shapes::openai(&config, &entries, &native.unwrap_or_default()),
    };
    with_etag(&head.headers, &list)
}

/// Any id that can be routed is found, since a provider may serve more than it lists. It is then added to the list.
pub(crate) async fn one(
    extract::State(state): extract::State<Arc<State>>,
    Path(id): Path<String>,
    Extension(config): RequestConfig,
    head: Parts,
) -> Response {
    let not_found = |why: &str| {
        error_response::respond_in(
            ApiStyle::of(&head.extensions),
            error_response::new(StatusCode::NOT_FOUND, "model_not_found", why),
        )
    };
    state.discovery.wait_for_first_answers().await;
    let key = CallerIdentity::of(&head.extensions);
    // An agent that may not use the ChatGPT plan is told why.
    let agent = Some(ClientKind::of(ClientProtocol::Chat, &head.headers, None)).filter(|kind| kind.is_other_agent());
    let caller = Caller { client: agent, ..key.for_routing(&head.headers) };
    let route = match state.discovery.route(&config, &id, &caller) {
        Ok(route) => route,
        Err(failure) => return not_found(&failure.message),
    };
    let Some(target) = route.targets().iter().find(|target| key.may_use(target)) else {
        return not_found("this client key may not use the model");
    };
    let (provider, model) = match &route.combo {
        Some(combo) => ("combo", &combo.id),
        None if target.uses_callers_credential() => {
            let is_listed = cached_native(&state, &head.headers).await.is_some_and(|native| native.has(&id));
            if is_gemini(&head) || (!is_listed && !is_native_id(&id)) {
                return not_found("no provider has this model; `ferrodex models list` shows them");
            }
            return with_etag(&head.headers, &shapes::openai_native_model(&id));
        }
        None => {
            state.discovery.record_request(target);
            (&*target.provider, &target.profile.model)
        }
    };
    let entries = entries(&state, &config, &head).await;
    match entries.into_iter().find(|entry| entry.provider == provider && entry.model == *model) {
        Some(entry) if is_gemini(&head) => with_etag(&head.headers, &shapes::gemini_model(&id, &entry)),
        Some(entry) if is_anthropic(&head) => with_etag(&head.headers, &shapes::anthropic_model(&id, &entry)),
        Some(entry) => with_etag(&head.headers, &shapes::openai_model(&CatalogEntry { id, ..entry })),
        None => not_found("this is not the id of a model"),
    }
}

fn is_gemini(head: &Parts) -> bool {
    ApiStyle::of(&head.extensions) == ApiStyle::Gemini
}

fn is_anthropic(head: &Parts) -> bool {
    head.headers.contains_key("anthropic-version")
}

async fn entries(state: &State, config: &ResolvedConfig, head: &Parts) -> Vec<CatalogEntry> {
    let key = CallerIdentity::of(&head.extensions);
    let mut entries = model_list::entries(config, &*state.discovery.current().await);
    let is_offered = |provider: &str| key.name().is_none() || !config.is_unmentioned_preset(provider);
    entries.retain(|entry| {
        entry.targets.iter().any(|(provider, model)| is_offered(provider) && key.allows(provider, model))
    });
    entries
}

/// Fetches the ChatGPT backend's list for the caller's login. If that fails, the account's cached list is used. A
/// caller with no login gets an empty list.
async fn fetch_native(state: &Arc<State>, config: &ResolvedConfig, head: &Parts) -> Result<NativeModels, Failure> {
    let target = routing::native(config, &CallerIdentity::of(&head.extensions).for_routing(&head.headers));
    let target = target.filter(|target| target.uses_callers_credential());
    let Some((target, cache)) = target.zip(native_cache(state, &head.headers)) else {
        return Ok(NativeModels::default());
    };
    let mut headers = target.headers_for(target.first_credential(), &head.headers);
    headers.remove(header::IF_NONE_MATCH);
    let url = target.base_url.join(&format!("/models?{}", head.uri.query().unwrap_or_default()));
    let request = state.clients.client(&target).get(url).headers(headers);
    let discovery = Arc::clone(&state.discovery);
    // In a task, so that an answer that comes too late for this caller is still kept for the next.
    let fetching = tokio::spawn(async move {
        let body = requests::with_timeout(read_reply(request)).await?;
        let native = NativeModels::read(&body).ok_or_else(requests::not_a_list)?;
        discovery.set_native_ids(&native);
        cache.write(&native).await;
        Ok(native)
    });
    let outcome = match timeout(NATIVE_WAIT, fetching).await {
        Ok(Ok(outcome)) => outcome,
        _ => Err(Failure::new(FailureKind::Stalled, "it did not answer in time")),
    };
    match outcome {
        Ok(native) => Ok(native),
        Err(failure) => {
            tracing::info!("cannot get the models of the ChatGPT backend: {:?}", failure.message);
            cached_native(state, &head.headers).await.ok_or(failure)
        }
    }
}

async fn cached_native(state: &State, headers: &HeaderMap) -> Option<NativeModels> {
    let cached = native_cache(state, headers)?.read().await?;
    cached.is_for_this_source.then_some(cached.answer)
}

fn native_cache(state: &State, headers: &HeaderMap) -> Option<Cache> {
    let account = headers.get("chatgpt-account-id")?.to_str().ok()?;
    Some(state.discovery.cache(NATIVE_CACHE, &digest([account])))
}

fn with_etag(request: &HeaderMap, body: &Value) -> Response {
    let body = body.to_string();
    let tag = format!("\"{}\"", digest([&*body]));
    let known = request.get(header::IF_NONE_MATCH).and_then(|tags| tags.to_str().ok());
    if known.is_some_and(|tags| tags.contains(&tag)) {
        return (StatusCode::NOT_MODIFIED, [(header::ETAG, tag)]).into_response();
    }
    ([(header::ETAG, tag), (header::CONTENT_TYPE, "application/json".to_owned())], body).into_response()
}
