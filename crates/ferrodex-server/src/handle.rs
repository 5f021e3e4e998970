//! What the process that runs a proxy can see of it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrodex_core::catalog::KnownModels;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::model_list::{self, Visibility};

use crate::open_turns::OpenTurn;
use crate::socket_owner::OwnerLookup;
use crate::state::State;

#[derive(Clone)]
pub struct ServerHandle(pub(crate) Arc<State>);

impl ServerHandle {
    /// Whether the clients of the proxy's own user need the owner token. This becomes true when the first client key is
    /// made.
    pub fn needs_token(&self) -> bool {
        self.0.needs_owner_token(&self.0.config.load())
    }

    /// Whether any user of this machine who learns the token could use it.
    pub fn token_alone_admits(&self) -> bool {
        self.0.owner_lookup == OwnerLookup::Unavailable
    }

    /// Whether other machines can call this proxy.
    pub fn is_exposed(&self) -> bool {
        self.0.is_exposed(&self.config())
    }

    pub fn config(&self) -> Arc<ResolvedConfig> {
        self.0.config.load_full()
    }

    /// The ids of the routed models that a picker shows, after a short wait for the providers that are being asked.
    pub async fn listed_models(&self) -> Vec<String> {
        let known = self.0.discovery.current().await;
        let entries = model_list::entries(&self.config(), &known).into_iter();
        entries.filter(|entry| entry.visibility == Visibility::Listed).map(|entry| entry.id).collect()
    }

    pub fn model_sources(&self) -> ModelSources {
        ModelSources(self.config(), self.0.discovery.known())
    }

    pub fn open_turns(&self) -> Vec<OpenTurn> {
        self.0.open_turns.list()
    }

    pub fn time_since_last_request(&self) -> Duration {
        let last_request = Duration::from_secs(self.0.last_request_secs.load(Ordering::Relaxed));
        self.0.started.elapsed().saturating_sub(last_request)
    }
}

/// What the list of models is made from. While two of these are equal, so are their lists.
pub struct ModelSources(Arc<ResolvedConfig>, Arc<KnownModels>);

impl PartialEq for ModelSources {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) && Arc::ptr_eq(&self.1, &other.1)
    }
}
