//! Who may call. Every request passes here before it is routed, WebSocket upgrades too.
//!
//! A web page can make a browser send to a loopback port, but it cannot hide its `Origin`. It can point its own name
//! at loopback and so become the same origin, but then that name is in `Host`. Beyond loopback any name may be ours,
//! unless `publicHost` says which, and a client key is the proof instead.

use std::net::IpAddr;
use std::sync::Arc;

use axum::response::Response;
use ferrodex_wire::reply::ErrorResponse;
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, header};

use crate::error_response;
use crate::listener::auth;
use crate::state::State;

/// What the guard makes of a request.
pub(crate) struct Verdict {
    /// The answer, if the request goes no further.
    pub(crate) answer: Option<Response>,
    /// The origin of a page that `corsAllowOrigins` lets read the answer.
    pub(crate) reader: Option<HeaderValue>,
}

/// Also takes every client key out of the request, so that no route can send one on.
pub(crate) async fn judge<B>(request: &mut Request<B>, state: &Arc<State>) -> Verdict {
    let config = state.config.load_full();
    let headers = request.headers();
    let is_listed = |origin: &&HeaderValue| {
        config.cors_allow_origins.iter().any(|listed| listed.as_bytes().eq_ignore_ascii_case(origin.as_bytes()))
    };
    let reader = headers.get(header::ORIGIN).filter(is_listed).cloned();
    let answer = if !names_us(request, &config.public_hosts, state) {
        let message = match config.public_hosts.is_empty() {
            true => "ferrodex answers only to a loopback name; call it at 127.0.0.1 or localhost, or set `publicHost`",
            false => "ferrodex does not answer to this name; call it by one that is in its `publicHost`",
        };
        Some(error_response::respond(error_response::new(StatusCode::FORBIDDEN, "host_rejected", message)))
    } else if reader.is_none() && has_foreign_origin(headers) {
        let message = "ferrodex does not answer other web pages; to allow this origin, add it to `corsAllowOrigins`";
        Some(error_response::respond(error_response::new(StatusCode::FORBIDDEN, "origin_rejected", message)))
    } else if reader.is_some() && request.method() == Method::OPTIONS {
        Some(preflight(headers))
    } else {
        auth::admit(request, state).await.and_then(|()| takes_work(request, state)).err().map(error_response::respond)
    };
    Verdict { answer, reader }
}

fn names_us<B>(request: &Request<B>, public_hosts: &[String], state: &State) -> bool {
    let host = host(request.headers()).unwrap_or_default();
    let is_public = |host: Authority| public_hosts.iter().any(|name| name.eq_ignore_ascii_case(host.host()));
    let takes_any = !state.address.ip().is_loopback() && (public_hosts.is_empty() || is_probe(request));
    takes_any || is_loopback(host) || host.parse().is_ok_and(is_public)
}

/// These are asked of each replica by its own address.
fn is_probe<B>(request: &Request<B>) -> bool {
    matches!(request.uri().path(), "/healthz" | "/readyz" | "/metrics")
}

/// A turn that began now might be cut off, so the client or its balancer is sent elsewhere.
fn takes_work<B>(request: &Request<B>, state: &State) -> Result<(), ErrorResponse> {
    match state.stopping.is_cancelled() && !is_probe(request) {
        true => Err(error_response::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "draining",
            "this ferrodex is stopping; try again",
        )),
        false => Ok(()),
    }
}

pub(crate) fn show_to(reader: Option<HeaderValue>, mut response: Response) -> Response {
    if let Some(origin) = reader {
        response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        response.headers_mut().append(header::VARY, HeaderValue::from_static("origin"));
    }
    response
}

fn host(headers: &HeaderMap) -> Option<&str> {
    headers.get(header::HOST)?.to_str().ok()
}

/// `host` may have a port.
pub(crate) fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

/// A page on another local port is as foreign as any.
pub(crate) fn has_foreign_origin(headers: &HeaderMap) -> bool {
    headers.get_all(header::ORIGIN).iter().any(|origin| {
        let authority = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        authority.is_none_or(|(_, authority)| Some(authority) != host(headers))
    })
}

fn preflight(asked: &HeaderMap) -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    for (question, answer) in [
        (header::ACCESS_CONTROL_REQUEST_METHOD, header::ACCESS_CONTROL_ALLOW_METHODS),
        (header::ACCESS_CONTROL_REQUEST_HEADERS, header::ACCESS_CONTROL_ALLOW_HEADERS),
    ] {
        response.headers_mut().extend(asked.get(question).map(|value| (answer, value.clone())));
    }
    response
}
