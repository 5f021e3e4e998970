//! Codex's other routes, such as search, images and voice, passed to the native backend and nowhere else.
//!
//! They hold no history, so nothing in them is read, and a failure goes back as it came.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use ferrodex_core::access::LimitReached;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::headers::end_to_end;
use ferrodex_core::model_id::NATIVE;
use ferrodex_core::routing;
use ferrodex_core::routing::target::Target;
use ferrodex_wire::reply::ErrorResponse;
use futures_util::stream::try_unfold;
use http::request::Parts;
use http::{HeaderMap, StatusCode, Uri, header};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::copy_bidirectional;
use tokio::time::timeout;
use url::Url;

use super::context::{ApiRoute, RequestContext};
use super::route;
use crate::error_response;
use crate::http_clients::root_cause;
use crate::listener::auth::CallerIdentity;
use crate::listener::body;
use crate::state::State;

/// What follows `/v1/` in the routes that Codex is known to call.
const KNOWN_FAMILIES: [&str; 6] = ["alpha", "audio", "images", "live", "memories", "realtime"];

/// Whether a request that no other route takes is relayed. A Codex with a ChatGPT login may also call routes that are
/// newer than ferrodex, but never one under `/responses`: that would hold a history, which custody must see.
pub(crate) fn should_relay(request: &Request) -> bool {
    let Some(family) = route_family(request.uri()) else { return false };
    let has_chatgpt_login = request.headers().contains_key("chatgpt-account-id");
    KNOWN_FAMILIES.contains(&family) || (has_chatgpt_login && family != "responses")
}

fn route_family(uri: &Uri) -> Option<&str> {
    uri.path().strip_prefix("/v1/")?.split('/').next()
}

pub(crate) async fn relay(
    state: &Arc<State>,
    config: &ResolvedConfig,
    request: Request,
) -> Result<Response, ErrorResponse> {
    let (mut head, body) = request.into_parts();
    let key = CallerIdentity::of(&head.extensions);
    let context = RequestContext::new(Arc::clone(state), ApiRoute::Responses, head.clone());
    let caller = route::relayed_caller(&context, config).await;
    let target = routing::native(config, &caller).ok_or_else(|| {
        let message = format!("only the provider `{NATIVE}` serves {}, and it is not in use", head.uri.path());
        error_response::new(StatusCode::NOT_FOUND, "not_found", &message)
    })?;
    routing::check_fences(config, &target, &caller)
        .map_err(|failure| error_response::new(StatusCode::FORBIDDEN, "fenced", &failure.message))?;
    authorize(&key, &target, &head.uri, state).await?;

    let upgrade = head.extensions.remove::<OnUpgrade>().filter(|_| wants_socket(&head.headers));
    let client = if upgrade.is_some() { state.clients.socket_client(&target) } else { state.clients.client(&target) };
    let request = client
        .request(head.method.clone(), upstream_url(&target, &head.uri)?)
        .headers(upstream_headers(&target, &head));
    let body = body::read(&head.headers, body, config, &state.memory).await?;
    let mut request = request
        .body(body.decoded.clone())
        .build()
        .map_err(|error| unreachable(StatusCode::BAD_GATEWAY, &root_cause(&error)))?;
    let body = body.decoded.into();
    let authorized = state.credentials.authorize(&mut request, &body, &target, target.first_credential()).await;
    authorized.map_err(|failure| unreachable(StatusCode::BAD_GATEWAY, &failure.message))?;
    let sending = client.execute(request);
    let reply = match timeout(config.connect_timeout, sending).await {
        Ok(Ok(reply)) => reply,
        Ok(Err(error)) => return Err(unreachable(StatusCode::BAD_GATEWAY, &root_cause(&error))),
        Err(_) => return Err(unreachable(StatusCode::GATEWAY_TIMEOUT, "no answer within `connectTimeoutMs`")),
    };

    let mut response = Response::default();
    *response.status_mut() = reply.status();
    match upgrade.filter(|_| reply.status() == StatusCode::SWITCHING_PROTOCOLS) {
        Some(upgrade) => {
            *response.headers_mut() = reply.headers().clone();
            state.tasks.spawn(state.stopping.clone().run_until_cancelled_owned(tunnel(upgrade, reply, key)));
        }
        None => {
            // The listener sets the CORS headers, so the backend's are dropped.
            let relayed = end_to_end(reply.headers()).filter(|(name, _)| !name.as_str().starts_with("access-control-"));
            *response.headers_mut() = relayed.map(|(name, value)| (name.clone(), value.clone())).collect();
            *response.body_mut() = stream_body(reply, config.stall_timeout);
        }
    }
    Ok(response)
}

/// Checks that the client key may use this route, and counts the request against its rate limit.
///
/// With the caller's own login these routes cost the operator nothing. With the operator's key, their cost is not
/// reported, so a budget could not limit them, and an unknown route might read what that key has stored for others.
async fn authorize(key: &CallerIdentity, target: &Target, uri: &Uri, state: &State) -> Result<(), ErrorResponse> {
    let denied = |message: &str| Err(error_response::new(StatusCode::FORBIDDEN, "scope_denied", message));
    let policy = match key.policy() {
        Ok(Some(policy)) => policy,
        Ok(None) => return Ok(()),
        Err(reason) => return denied(&reason),
    };
    if !key.may_use(target) {
        return denied(&format!("this client key may not use every model of `{NATIVE}`, which this route needs"));
    }
    let is_known = route_family(uri).is_some_and(|family| KNOWN_FAMILIES.contains(&family));
    let spends_operators_key = !target.uses_callers_credential() && !policy.name.is_empty();
    if spends_operators_key && (policy.has_budget() || !is_known) {
        return denied("this client key may use this route only on its holder's own ChatGPT login");
    }
    match state.store.count_request(&policy).await {
        Some(LimitReached::Rate(failure)) => Err(ErrorResponse {
            retry_after: failure.retry_after,
            ..error_response::new(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", &failure.message)
        }),
        Some(LimitReached::Budget(_)) | None => Ok(()),
    }
}

/// Refuses a path that the URL parser rewrites, such as one with `..`, because it could lead out of the base URL.
fn upstream_url(target: &Target, uri: &Uri) -> Result<Url, ErrorResponse> {
    let route = uri.path().strip_prefix("/v1").unwrap_or_default();
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let url = target.base_url.join(&[route, &query].concat());
    if !url.path().ends_with(route) {
        return Err(error_response::new(StatusCode::BAD_REQUEST, "invalid_path", "the path is not plain"));
    }
    Ok(url)
}

fn wants_socket(headers: &HeaderMap) -> bool {
    headers.get(header::UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// The headers of any send to `target`, and the client's own that describe the body or the WebSocket.
fn upstream_headers(target: &Target, head: &Parts) -> HeaderMap {
    let mut headers = target.headers_for(target.first_credential(), &head.headers);
    let is_socket = wants_socket(&head.headers);
    let describes = |name: &str| match name {
        "content-type" | "accept" => true,
        "connection" | "upgrade" => is_socket,
        _ => is_socket && name.starts_with("sec-websocket-"),
    };
    let described = head.headers.iter().filter(|(name, _)| describes(name.as_str()));
    headers.extend(described.map(|(name, value)| (name.clone(), value.clone())).collect::<HeaderMap>());
    headers
}

/// Reads from the backend only as fast as the client reads.
fn stream_body(reply: reqwest::Response, stall: Duration) -> Body {
    Body::from_stream(try_unfold(reply, move |mut reply| async move {
        let chunk = timeout(stall, reply.chunk()).await?.map_err(io::Error::other)?;
        io::Result::Ok(chunk.map(|chunk| (chunk, reply)))
    }))
}

async fn tunnel(client: OnUpgrade, backend: reqwest::Response, key: CallerIdentity) {
    if let (Ok(client), Ok(mut backend)) = tokio::join!(client, backend.upgrade()) {
        let mut client = TokioIo::new(client);
        tokio::select! {
            _ = copy_bidirectional(&mut client, &mut backend) => {}
            () = key.deactivated() => {}
        }
    }
}

fn unreachable(status: StatusCode, cause: &str) -> ErrorResponse {
    error_response::new(
        status,
        "upstream_unreachable",
        &format!("ferrodex could not reach the provider `{NATIVE}`: {cause}"),
    )
}
