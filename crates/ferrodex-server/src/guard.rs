//! Who may call. Every request passes here before it is routed, WebSocket upgrades too.
//!
//! A web page can make a browser send to a loopback port, but it cannot hide its `Origin`. It can point its own name
//! at loopback and so become the same origin, but then that name is in `Host`.

use std::net::IpAddr;

use ferrodex_wire::reply::Refusal;
use http::uri::Authority;
use http::{HeaderMap, Request, StatusCode, header};

use crate::refusal;
use crate::state::State;

pub(crate) fn admit<B>(request: &mut Request<B>, state: &State) -> Result<(), Refusal> {
    let headers = request.headers();
    if !host(headers).is_some_and(is_loopback) {
        let message = "ferrodex answers only to a loopback name; call it at 127.0.0.1 or localhost";
        return Err(refusal::new(StatusCode::FORBIDDEN, "host_rejected", message));
    }
    if !has_welcome_origin(headers, &state.config.load().cors_allow_origins) {
        let message = "ferrodex does not answer other web pages; to allow this origin, add it to `corsAllowOrigins`";
        return Err(refusal::new(StatusCode::FORBIDDEN, "origin_rejected", message));
    }
    Ok(())
}

fn host(headers: &HeaderMap) -> Option<&str> {
    headers.get(header::HOST)?.to_str().ok()
}

pub(crate) fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

/// No origin, ferrodex's own, or one that the config names. A page on another local port is as foreign as any.
fn has_welcome_origin(headers: &HeaderMap, allowed: &[String]) -> bool {
    headers.get_all(header::ORIGIN).iter().all(|origin| {
        let origin = origin.to_str().unwrap_or_default();
        let is_own = origin.split_once("://").is_some_and(|(_, authority)| Some(authority) == host(headers));
        is_own || allowed.iter().any(|allowed| allowed.eq_ignore_ascii_case(origin))
    })
}
