//! The checks that every request passes before it is routed, WebSocket upgrades included.
//!
//! A web page can make a browser send requests to a loopback port, but it cannot hide its `Origin` header. It can also
//! point its own domain at loopback and so become the same origin (DNS rebinding), but then that domain is in `Host`.
//! On any other address the `Host` is checked only if `publicHost` is set, and callers need a client key instead.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::response::Response;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_wire::reply::ErrorResponse;
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, header};

use super::auth::{self, Endpoints};
use crate::api_style::ApiStyle;
use crate::base_path::BasePath;
use crate::host::is_loopback;
use crate::state::State;
use crate::{agent_path, error_response, paths};

/// Returns the response for a request that must not be routed: an error, or the answer to a CORS preflight.
///
/// It also removes every client key from the request, so that no route can send one upstream.
pub(super) async fn intercept<B>(
    request: &mut Request<B>,
    endpoints: &Endpoints,
    state: &Arc<State>,
    config: &ResolvedConfig,
) -> Option<Response> {
    let base_path = BasePath::take_from(request.uri_mut());
    agent_path::move_to_headers(request);
    let style = ApiStyle::detect(request);
    request.extensions_mut().insert(style);
    if let Err(error) = check_host(request, state, config).and_then(|()| check_origin(request.headers(), config)) {
        return Some(error_response::respond_in(style, error));
    }
    if request.method() == Method::OPTIONS && cors_origin(request.headers(), config).is_some() {
        return Some(preflight(request.headers()));
    }
    if let Err(error) = auth::authenticate(request, base_path, endpoints, state, config).await {
        return Some(error_response::respond_in(style, error));
    }
    state.last_request_secs.store(state.started.elapsed().as_secs(), Ordering::Relaxed);
    // A turn that began now might be cut off, so the client or its load balancer is told to try elsewhere.
    if state.stopping.is_cancelled() && !paths::is_monitoring(request.uri().path()) {
        let message = "this ferrodex is stopping; try again";
        return Some(error_response::respond_in(
            style,
            error_response::new(StatusCode::SERVICE_UNAVAILABLE, "draining", message),
        ));
    }
    None
}

fn check_host<B>(request: &Request<B>, state: &State, config: &ResolvedConfig) -> Result<(), ErrorResponse> {
    let public_hosts = &config.public_hosts;
    let host = host(request.headers()).unwrap_or_default();
    let is_public = |host: Authority| public_hosts.iter().any(|name| name.eq_ignore_ascii_case(host.host()));
    let accepts_any_host =
        !state.address.ip().is_loopback() && (public_hosts.is_empty() || paths::is_monitoring(request.uri().path()));
    if accepts_any_host || is_loopback(host) || host.parse().is_ok_and(is_public) {
        return Ok(());
    }
    let message = if public_hosts.is_empty() {
        "ferrodex answers only to a loopback name; call it at 127.0.0.1 or localhost, or set `publicHost`"
    } else {
        "ferrodex does not answer to this name; call it by one that is in its `publicHost`"
    };
    Err(error_response::new(StatusCode::FORBIDDEN, "host_rejected", message))
}

fn check_origin(headers: &HeaderMap, config: &ResolvedConfig) -> Result<(), ErrorResponse> {
    if !has_foreign_origin(headers) || cors_origin(headers, config).is_some() {
        return Ok(());
    }
    let message = "ferrodex does not answer other web pages; to allow this origin, add it to `corsAllowOrigins`";
    Err(error_response::new(StatusCode::FORBIDDEN, "origin_rejected", message))
}

/// The request's origin, if `corsAllowOrigins` lists it.
pub(super) fn cors_origin(headers: &HeaderMap, config: &ResolvedConfig) -> Option<HeaderValue> {
    let origin = headers.get(header::ORIGIN)?;
    let mut allowed = config.cors_allow_origins.iter();
    allowed.any(|allowed| allowed.as_bytes().eq_ignore_ascii_case(origin.as_bytes())).then(|| origin.clone())
}

/// Lets a page of `origin` read the response.
pub(super) fn allow_origin(origin: HeaderValue, response: &mut Response) {
    response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response.headers_mut().append(header::VARY, HeaderValue::from_static("origin"));
}

fn host(headers: &HeaderMap) -> Option<&str> {
    headers.get(header::HOST)?.to_str().ok()
}

/// Whether the request comes from a page that this server did not serve. A page on another local port counts as foreign.
pub(crate) fn has_foreign_origin(headers: &HeaderMap) -> bool {
    headers.get_all(header::ORIGIN).iter().any(|origin| {
        let scheme_and_host = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        scheme_and_host.is_none_or(|(_, origin_host)| Some(origin_host) != host(headers))
    })
}

/// Allows the method and the headers that a CORS preflight asks about.
fn preflight(request: &HeaderMap) -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    for (requested, allowed) in [
        (header::ACCESS_CONTROL_REQUEST_METHOD, header::ACCESS_CONTROL_ALLOW_METHODS),
        (header::ACCESS_CONTROL_REQUEST_HEADERS, header::ACCESS_CONTROL_ALLOW_HEADERS),
    ] {
        if let Some(value) = request.get(requested) {
            response.headers_mut().insert(allowed, value.clone());
        }
    }
    response
}
