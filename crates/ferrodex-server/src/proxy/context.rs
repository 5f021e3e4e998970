//! What is known of a request apart from its body.

use std::sync::Arc;

use ferrodex_store::Store;
use ferrodex_wire::ClientProtocol;
use http::request::Parts;
use http::{HeaderMap, HeaderValue};

use crate::listener::auth::CallerIdentity;
use crate::state::State;

/// The route that a request came to, which says how to read it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ApiRoute {
    Responses,
    ResponsesCompact,
    Messages,
    ChatCompletions,
    Gemini(GeminiReply),
}

/// The form of reply that the URL of a Gemini request asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GeminiReply {
    Whole,
    Events,
    /// A stream as a JSON list, which ferrodex sends all at once.
    List,
}

/// The model that a request's URL names.
#[derive(Clone)]
pub(super) struct PathModel(pub(super) String);

impl ApiRoute {
    pub(super) fn protocol(self) -> ClientProtocol {
        match self {
            Self::Responses | Self::ResponsesCompact => ClientProtocol::Responses,
            Self::Messages => ClientProtocol::Anthropic,
            Self::ChatCompletions => ClientProtocol::Chat,
            Self::Gemini(_) => ClientProtocol::Gemini,
        }
    }
}

/// All the requests on one WebSocket share the context of its upgrade.
pub(super) struct RequestContext {
    pub(super) state: Arc<State>,
    pub(super) route: ApiRoute,
    pub(super) path_model: Option<PathModel>,
    pub(super) headers: HeaderMap,
    pub(super) key: CallerIdentity,
    /// The store, with the ledger of that client key.
    pub(super) store: Store,
}

impl RequestContext {
    pub(super) fn new(state: Arc<State>, route: ApiRoute, head: Parts) -> Arc<Self> {
        let key = CallerIdentity::of(&head.extensions);
        let store = match key.name() {
            Some(name) => state.store.for_client_key(&name),
            None => state.store.clone(),
        };
        Arc::new(Self {
            state,
            route,
            path_model: head.extensions.get().cloned(),
            headers: detached(head.headers),
            key,
            store,
        })
    }

    /// Returns `None` if the header is missing, empty or not text.
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).and_then(|value| value.to_str().ok()).filter(|value| !value.is_empty())
    }
}

/// Copies the values, which as slices would keep the connection's read buffer for the length of the turn.
fn detached(mut headers: HeaderMap) -> HeaderMap {
    for value in headers.values_mut() {
        if let Ok(mut copy) = HeaderValue::from_bytes(value.as_bytes()) {
            copy.set_sensitive(value.is_sensitive());
            *value = copy;
        }
    }
    headers
}
