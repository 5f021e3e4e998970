//! Who may call. Every request passes here before it is routed, WebSocket upgrades too.
//!
//! A web page can make a browser send to a loopback port, but it cannot hide its `Origin`. It can point its own name
//! at loopback and so become the same origin, but then that name is in `Host`. Beyond loopback any name may be ours,
//! and a client key is the proof instead.

use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use axum::response::Response;
use ferrodex_core::config::{ClientKey, Config};
use ferrodex_core::target::{CLIENT_KEY_HEADERS, Target};
use ferrodex_wire::reply::Refusal;
use http::uri::Authority;
use http::{Extensions, HeaderMap, HeaderValue, Method, Request, StatusCode, header};
use secrecy::{ExposeSecret, SecretString};

use crate::refusal;
use crate::state::State;

/// The client key that a request came with, if any. It limits where the request may go.
#[derive(Clone, Default)]
pub(crate) struct Admitted(Option<(SecretString, Arc<ArcSwap<Config>>)>);

impl Admitted {
    pub(crate) fn of(extensions: &Extensions) -> Self {
        extensions.get().cloned().unwrap_or_default()
    }

    /// Whether a key was shown that may go anywhere.
    pub(crate) fn is_unscoped(&self) -> bool {
        self.0.is_some() && self.holds(ClientKey::is_unscoped)
    }

    /// By the config of this moment, so that taking a key away also ends its use on a socket that is open.
    pub(crate) fn may_use(&self, target: &Target) -> bool {
        self.may_see(&target.provider, &target.profile.model)
    }

    pub(crate) fn may_see(&self, provider: &str, model: &str) -> bool {
        self.holds(|key| key.allows(provider, model))
    }

    fn holds(&self, test: impl FnOnce(&ClientKey) -> bool) -> bool {
        self.0.as_ref().is_none_or(|(secret, config)| {
            let config = config.load();
            let key = config.client_keys.iter().find(|key| key.is(secret.expose_secret().as_bytes()));
            key.is_some_and(test)
        })
    }
}

/// What the guard makes of a request.
pub(crate) struct Verdict {
    /// The answer, if the request goes no further.
    pub(crate) answer: Option<Response>,
    /// The origin of a page that `corsAllowOrigins` lets read the answer.
    pub(crate) reader: Option<HeaderValue>,
}

/// Also takes every client key out of the request, so that no route can send one on.
pub(crate) fn judge<B>(request: &mut Request<B>, state: &State) -> Verdict {
    let config = state.config.load();
    let headers = request.headers();
    let is_listed = |origin: &&HeaderValue| {
        config.cors_allow_origins.iter().any(|listed| listed.as_bytes().eq_ignore_ascii_case(origin.as_bytes()))
    };
    let reader = headers.get(header::ORIGIN).filter(is_listed).cloned();
    let answer = if !state.needs_key() && !host(headers).is_some_and(is_loopback) {
        let message = "ferrodex answers only to a loopback name; call it at 127.0.0.1 or localhost";
        Some(refusal::respond(refusal::new(StatusCode::FORBIDDEN, "host_rejected", message)))
    } else if reader.is_none() && has_foreign_origin(headers) {
        let message = "ferrodex does not answer other web pages; to allow this origin, add it to `corsAllowOrigins`";
        Some(refusal::respond(refusal::new(StatusCode::FORBIDDEN, "origin_rejected", message)))
    } else if reader.is_some() && request.method() == Method::OPTIONS {
        Some(preflight(headers))
    } else {
        take_key(request, &config.client_keys, state).err().map(refusal::respond)
    };
    Verdict { answer, reader }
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

fn take_key<B>(request: &mut Request<B>, keys: &[ClientKey], state: &State) -> Result<(), Refusal> {
    let is_needed = state.needs_key();
    if keys.is_empty() && !is_needed {
        return Ok(());
    }
    let path = request.uri().path();
    let is_open = matches!(path, "/healthz" | "/readyz") || crate::dashboard::has(path);
    // As in OpenCodex, Anthropic's header admits only to the routes that Anthropic's clients call.
    let is_anthropic = path.starts_with("/v1/messages") || path.starts_with("/v1/models");
    let mut admitted = None;
    for name in CLIENT_KEY_HEADERS.into_iter().chain(["authorization", "x-api-key"]) {
        let mut shown = request.headers().get_all(name).iter().map(token);
        if let Some(key) = shown.find_map(|shown| keys.iter().find(|key| key.is(shown))) {
            request.headers_mut().remove(name);
            admitted = admitted.or(Some(key).filter(|_| is_anthropic || name != "x-api-key"));
        }
    }
    match admitted {
        Some(key) => {
            _ = request.extensions_mut().insert(Admitted(Some((key.secret.clone(), Arc::clone(&state.config)))))
        }
        None if is_needed && !is_open => {
            let message = "ferrodex needs a key from its `apiKeys`, as a bearer token or in `x-ferrodex-api-key`";
            return Err(refusal::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message));
        }
        None => {}
    }
    Ok(())
}

pub(crate) fn token(value: &HeaderValue) -> &[u8] {
    match value.as_bytes().split_at_checked(7) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"bearer ") => token.trim_ascii(),
        _ => value.as_bytes(),
    }
}
