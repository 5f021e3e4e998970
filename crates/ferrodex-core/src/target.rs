//! Where a send goes: the result of routing, and all that the send loop knows of the config.

use std::sync::Arc;

use ferrodex_wire::Protocol;
use ferrodex_wire::profile::Profile;
use http::{HeaderMap, HeaderName};
use secrecy::SecretString;

/// One model at one provider.
#[derive(Debug, Clone)]
pub struct Target {
    /// The provider's name in the config.
    pub provider: String,
    pub protocol: Protocol,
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
