//! Which client key a request came with, from the config or issued, and what that key may do now.

use std::sync::Arc;
use std::time::Duration;

use ferrodex_core::access::{KEY_PREFIX, KeyPolicy};
use ferrodex_core::digest::Digest;
use ferrodex_core::headers::CLIENT_KEY_HEADERS;
use ferrodex_core::routing::target::Target;
use ferrodex_wire::reply::ErrorResponse;
use http::{Extensions, HeaderValue, Request, StatusCode, header};
use jiff::Timestamp;
use tokio::time::sleep;

use crate::error_response;
use crate::state::State;

const LAPSE_CHECK: Duration = Duration::from_millis(500);

/// The hash of the client key that a request came with, if any.
#[derive(Clone, Default)]
pub(crate) struct AuthenticatedKey(Option<(Digest, Arc<State>)>);

impl AuthenticatedKey {
    pub(crate) fn of(extensions: &Extensions) -> Self {
        extensions.get().cloned().unwrap_or_default()
    }

    /// Its terms at this moment, or why it has none, so that taking a key away also ends its use on an open socket.
    pub(crate) fn grant(&self) -> Result<Option<Arc<KeyPolicy>>, String> {
        let Some((hash, state)) = &self.0 else { return Ok(None) };
        let grant = find(state, hash).ok_or("this client key was removed; ask the gateway's operator for a new one")?;
        grant.lapse(Timestamp::now()).map_or(Ok(Some(grant)), Err)
    }

    /// Whose threads and spend these are, even once the key has lapsed. The operator's have no name.
    pub(crate) fn name(&self) -> Option<String> {
        let (hash, state) = self.0.as_ref()?;
        find(state, hash).map(|grant| grant.name.clone()).filter(|name| !name.is_empty())
    }

    /// Whether a key was shown that may go anywhere, and is the operator's: from the config, and not issued.
    pub(crate) fn is_operators(&self) -> bool {
        self.0.as_ref().is_some_and(|(hash, state)| {
            state.config.load().client_key(hash).is_some_and(|key| key.policy.is_unscoped())
        })
    }

    /// Ends once the key has lapsed, for a connection that has no requests at which to check it.
    pub(crate) async fn lapsed(&self) {
        while self.grant().is_ok() {
            sleep(LAPSE_CHECK).await;
        }
    }

    pub(crate) fn may_use(&self, target: &Target) -> bool {
        self.may_see(&target.provider, &target.profile.model)
    }

    pub(crate) fn may_see(&self, provider: &str, model: &str) -> bool {
        self.grant().is_ok_and(|grant| grant.is_none_or(|grant| grant.allows(provider, model)))
    }
}

fn find(state: &State, hash: &Digest) -> Option<Arc<KeyPolicy>> {
    state.config.load().client_key(hash).map(|key| Arc::clone(&key.policy)).or_else(|| state.store.key_policy(hash))
}

/// Notes in the request which key admits it. A key that is shown must be good, even where none is needed.
pub(crate) async fn admit<B>(request: &mut Request<B>, state: &Arc<State>) -> Result<(), ErrorResponse> {
    let shown = take(request, state);
    let path = request.uri().path();
    let is_open = matches!(path, "/healthz" | "/readyz");
    // The key, or on a shared database the first of all keys, may have been issued a moment ago.
    let is_in_doubt = match shown {
        Some(hash) => find(state, &hash).is_none(),
        None => state.store.location().is_shared() && !state.needs_key(),
    };
    if is_in_doubt && !is_open {
        state.store.read_keys().await;
    }
    if !is_open && !crate::admin::dashboard::owns_path(path) {
        // At a 401 a client would refresh its own login again and again, and never show these words.
        let has_login = shown.is_some() && request.headers().contains_key(header::AUTHORIZATION);
        check(shown, if has_login { StatusCode::FORBIDDEN } else { StatusCode::UNAUTHORIZED }, state)?;
    }
    if let Some(hash) = shown {
        request.extensions_mut().insert(AuthenticatedKey(Some((hash, Arc::clone(state)))));
    }
    Ok(())
}

/// Takes every client key out of the request, so that no route can send one on, and returns the hash of the first.
fn take<B>(request: &mut Request<B>, state: &State) -> Option<Digest> {
    let path = request.uri().path();
    // As in OpenCodex, Anthropic's header admits only to the routes that Anthropic's clients call.
    let is_anthropic = path.starts_with("/v1/messages") || path.starts_with("/v1/models");
    let config = state.config.load();
    let is_ours =
        |token: &&[u8]| token.starts_with(KEY_PREFIX.as_bytes()) || config.client_key(&Digest::of(token)).is_some();
    let mut first = None;
    for name in CLIENT_KEY_HEADERS.into_iter().chain(["authorization", "x-api-key"]) {
        if let Some(hash) = request.headers().get_all(name).iter().map(token).find(is_ours).map(Digest::of) {
            request.headers_mut().remove(name);
            first = first.or(Some(hash).filter(|_| is_anthropic || name != "x-api-key"));
        }
    }
    first
}

fn check(shown: Option<Digest>, status: StatusCode, state: &State) -> Result<(), ErrorResponse> {
    let why = match shown.map(|hash| find(state, &hash)) {
        Some(Some(grant)) => grant.lapse(Timestamp::now()),
        None if !state.needs_key() => None,
        _ if !state.knows_its_keys() => {
            let message = "ferrodex cannot check keys until its database answers; try again";
            return Err(error_response::new(StatusCode::SERVICE_UNAVAILABLE, "keys_unavailable", message));
        }
        None => Some(
            "ferrodex needs a key from `ferrodex key create` or its `apiKeys`, as a bearer token or in \
             `x-ferrodex-api-key`"
                .to_owned(),
        ),
        Some(None) if state.store.health().ok => {
            Some("this client key is not known; check it, or ask for a new one".to_owned())
        }
        Some(None) => {
            Some("this client key is not known, and none can be looked up while the database is away".to_owned())
        }
    };
    why.map_or(Ok(()), |why| Err(error_response::new(status, "invalid_api_key", &why)))
}

pub(crate) fn token(value: &HeaderValue) -> &[u8] {
    match value.as_bytes().split_at_checked(7) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"bearer ") => token.trim_ascii(),
        _ => value.as_bytes(),
    }
}

/// 192 random bits, in hexadecimal.
pub fn new_secret() -> std::io::Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map_err(|error| std::io::Error::other(error.to_string()))?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}
