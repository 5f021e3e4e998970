//! Which HTTP headers ferrodex may pass on.

use http::header::{AUTHORIZATION, CONNECTION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue};

/// The headers that hold nothing but a client key.
pub const CLIENT_KEY_HEADERS: [&str; 2] = ["x-ferrodex-api-key", "x-opencodex-api-key"];

/// The headers of a request or reply, without the hop-by-hop ones, which describe only the connection that it came on.
pub fn end_to_end(headers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    let listed = headers.get_all(CONNECTION).iter().flat_map(|value| value.to_str().unwrap_or_default().split(','));
    let listed: Vec<&str> = listed.map(str::trim).collect();
    headers.iter().filter(move |(name, _)| {
        let name = name.as_str();
        let is_hop_by_hop =
            matches!(name, "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding" | "upgrade")
                || name.starts_with("proxy-")
                || listed.iter().any(|hop| hop.eq_ignore_ascii_case(name));
        !is_hop_by_hop
    })
}

/// The caller's request headers, as they go to the upstream that the caller is logged in to.
pub(crate) fn forwarded(caller: &HeaderMap) -> HeaderMap {
    let mut headers = HeaderMap::with_capacity(caller.len());
    for (name, value) in end_to_end(caller).filter(|(name, _)| !is_for_ferrodex(name)) {
        let mut value = value.clone();
        value.set_sensitive(name == AUTHORIZATION);
        headers.append(name, value);
    }
    if let Some(version) = codex_version(caller) {
        headers.entry("version").or_insert(version);
    }
    headers
}

/// Whether a request header is about reaching ferrodex, or about a body that ferrodex decodes and encodes again.
fn is_for_ferrodex(name: &HeaderName) -> bool {
    let name = name.as_str();
    matches!(name, "host" | "content-length" | "content-encoding" | "accept-encoding" | "expect")
        || name.starts_with("sec-websocket-")
        || name.starts_with("x-forwarded-")
        || matches!(name, "forwarded" | "x-real-ip")
        || name.starts_with("x-ferrodex-")
        || CLIENT_KEY_HEADERS.contains(&name)
}

/// Reads Codex's version from a `User-Agent` of the form `ORIGINATOR/VERSION …`.
///
/// The ChatGPT backend expects a `version` header, but Codex sends one only through its built-in provider, which a
/// Codex that is connected to a gateway does not use.
fn codex_version(caller: &HeaderMap) -> Option<HeaderValue> {
    let user_agent = caller.get(USER_AGENT)?.as_bytes();
    let originator = caller.get("originator")?.as_bytes();
    let after_originator = user_agent.strip_prefix(originator)?.strip_prefix(b"/")?;
    let version = after_originator.split(|byte| *byte == b' ').next()?;
    HeaderValue::from_bytes(version).ok()
}
