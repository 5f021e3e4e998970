//! Where a send goes: the result of routing, and all that the send loop knows of the config.

use std::sync::Arc;

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::profile::Profile;
use http::header::{AUTHORIZATION, CONNECTION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};

use crate::config::file::Price;

/// The headers that hold nothing but a key to ferrodex itself.
pub const CLIENT_KEY_HEADERS: [&str; 2] = ["x-ferrodex-api-key", "x-opencodex-api-key"];

/// One model at one provider.
#[derive(Debug, Clone)]
pub struct Target {
    /// The provider's name in the config.
    pub provider: String,
    pub protocol: UpstreamProtocol,
    /// With no trailing slash.
    pub base_url: String,
    /// Replaces the protocol's own path: `responsesPath` or `chatCompletionsPath`.
    pub path: Option<String>,
    pub auth: Auth,
    /// The provider's extra headers, marked sensitive.
    pub headers: HeaderMap,
    /// The provider's own outbound proxy.
    pub proxy: Option<SecretString>,
    /// Whether the upstream is tried over a WebSocket when the client uses one.
    pub websockets: bool,
    pub profile: Profile,
    /// Its share of a combo's new threads. With 0 it serves only when the others cannot.
    pub weight: u32,
    /// `None` if it is not known, or if a ChatGPT plan pays and the config names none.
    pub price: Option<Price>,
}

impl Target {
    pub(crate) fn has_pool(&self) -> bool {
        matches!(&self.auth, Auth::Keys { keys, .. } if keys.len() > 1)
    }

    /// The headers of a send with `key`. Only [`Auth::Forward`] gets any of the caller's.
    pub fn headers_for(&self, key: Option<&ApiKey>, caller: &HeaderMap) -> HeaderMap {
        let mut headers = HeaderMap::new();
        match (&self.auth, key) {
            (Auth::Forward, _) => {
                headers.reserve(caller.len());
                for (name, value) in end_to_end(caller).filter(|(name, _)| !ends_at_ferrodex(name)) {
                    let mut value = value.clone();
                    value.set_sensitive(name == AUTHORIZATION);
                    headers.append(name, value);
                }
                if let Some(version) = codex_version(caller) {
                    headers.entry("version").or_insert(version);
                }
            }
            (Auth::Keys { header, .. }, Some(key)) => {
                let scheme = if header == AUTHORIZATION { "Bearer " } else { "" };
                if let Ok(mut value) = HeaderValue::try_from([scheme, key.secret.expose_secret()].concat()) {
                    value.set_sensitive(true);
                    headers.insert(header, value);
                }
            }
            (Auth::Keys { .. } | Auth::None, _) => {}
        }
        headers.extend(self.headers.clone());
        headers
    }
}

/// Codex states its version to its built-in provider alone, so one that is connected to a gateway leaves it out.
fn codex_version(caller: &HeaderMap) -> Option<HeaderValue> {
    let agent = caller.get(USER_AGENT)?.as_bytes().strip_prefix(caller.get("originator")?.as_bytes())?;
    HeaderValue::from_bytes(agent.strip_prefix(b"/")?.split(|byte| *byte == b' ').next()?).ok()
}

/// The headers of a request or reply that are not about the one connection that it came over.
pub fn end_to_end(headers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    let listed = headers.get_all(CONNECTION).iter().flat_map(|value| value.to_str().unwrap_or_default().split(','));
    let listed: Vec<&str> = listed.map(str::trim).collect();
    headers.iter().filter(move |(name, _)| {
        let name = name.as_str();
        !(matches!(name, "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding" | "upgrade")
            || name.starts_with("proxy-")
            || listed.iter().any(|hop| hop.eq_ignore_ascii_case(name)))
    })
}

/// Whether a request header describes the way to ferrodex, or a body that ferrodex decodes and frames anew.
fn ends_at_ferrodex(name: &HeaderName) -> bool {
    let name = name.as_str();
    matches!(name, "host" | "content-length" | "content-encoding" | "accept-encoding" | "expect")
        || name.starts_with("sec-websocket-")
        || name.starts_with("x-forwarded-")
        || matches!(name, "forwarded" | "x-real-ip")
        || CLIENT_KEY_HEADERS.contains(&name)
}

#[derive(Debug, Clone)]
pub enum Auth {
    None,
    /// The caller's own headers, its login among them.
    Forward,
    /// The provider's keys, the active one first; never empty. In `Authorization` a key goes as a bearer token.
    Keys {
        header: HeaderName,
        keys: Arc<[ApiKey]>,
    },
}

#[derive(Debug, Clone)]
pub struct ApiKey {
    /// Its id in the pool, safe to show.
    pub id: Option<String>,
    pub secret: SecretString,
}
