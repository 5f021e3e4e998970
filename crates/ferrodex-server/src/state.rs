//! What every request shares.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use arc_swap::{ArcSwap, ArcSwapOption};
use axum::Extension;
use ferrodex_core::config::{ListenSettings, ResolvedConfig};
use ferrodex_core::health::HealthTable;
use ferrodex_core::memory::MemoryLimit;
use ferrodex_core::turn::TurnEnvironment;
use ferrodex_store::Store;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::base_path;
use crate::capture::{CaptureFolder, CapturedReplies};
use crate::concurrency::ConcurrencyLimit;
use crate::credentials::Credentials;
use crate::discovery::Discovery;
use crate::expired_logins::ExpiredLogins;
use crate::freed_memory::FreedMemory;
use crate::http_clients::HttpClients;
use crate::metrics::Metrics;
use crate::open_turns::OpenTurns;
use crate::options::Options;
use crate::provider_changes::ProviderChanges;
use crate::run_models::RunModels;
use crate::saved_responses::SavedResponses;
use crate::socket_owner::OwnerLookup;
use crate::traces::Traces;

pub(crate) struct State {
    /// The last valid config. A reload can replace it at any time, so the listener loads it once for each request.
    /// Handlers get that copy from [`RequestConfig`].
    pub(crate) config: Arc<ArcSwap<ResolvedConfig>>,
    /// The contents of the config file when it was last read, against which a change is noticed.
    pub(crate) last_config_read: Mutex<Result<Vec<u8>, String>>,
    /// Why the config file, as it is now, is not in use.
    pub(crate) config_error: ArcSwapOption<String>,
    /// What the config said at the start, which a reload does not change.
    pub(crate) listen_settings: ListenSettings,
    pub(crate) discovery: Arc<Discovery>,
    pub(crate) clients: Arc<HttpClients>,
    pub(crate) credentials: Arc<Credentials>,
    pub(crate) store: Store,
    pub(crate) metrics: Metrics,
    /// Set by a server whose environment names a collector.
    pub(crate) traces: Option<Traces>,
    pub(crate) captures: CaptureFolder,
    /// Set for a replay. No turn reaches the network then.
    pub(crate) captured_replies: Option<CapturedReplies>,
    /// The cooldowns, rate limits and affinities of all targets and keys.
    pub(crate) health: Arc<HealthTable>,
    /// The bytes held for requests in flight.
    pub(crate) memory: MemoryLimit,
    pub(crate) concurrency: ConcurrencyLimit,
    pub(crate) expired_logins: ExpiredLogins,
    pub(crate) run_models: RunModels,
    pub(crate) saved_responses: SavedResponses,
    pub(crate) open_turns: OpenTurns,
    pub(crate) freed_memory: FreedMemory,
    pub(crate) provider_changes: ProviderChanges,
    pub(crate) options: Options,
    /// `None` if the data folder cannot be written.
    pub(crate) owner_token: Option<String>,
    pub(crate) owner_lookup: OwnerLookup,
    /// Where the listener is bound. A reload does not change it.
    pub(crate) address: SocketAddr,
    pub(crate) started: Instant,
    /// How long after the start the latest request was admitted.
    pub(crate) last_request_secs: AtomicU64,
    /// The work that a stop waits for, up to the shutdown timeout.
    pub(crate) tasks: TaskTracker,
    /// Fires when a stop is asked for, which `/readyz` then shows.
    pub(crate) draining: CancellationToken,
    /// Fires after `drainDelayMs`, when new requests are refused. Idle connections close then.
    pub(crate) stopping: CancellationToken,
    /// Fires at the shutdown timeout. Running turns are cancelled then, while the store can still log them.
    pub(crate) overdue: CancellationToken,
}

impl State {
    pub(crate) fn new(
        config: ResolvedConfig,
        store: Store,
        options: Options,
        address: SocketAddr,
        owner_lookup: OwnerLookup,
        worker_count: NonZeroUsize,
    ) -> Self {
        let listen_settings = config.listen_settings();
        let config = Arc::new(ArcSwap::from_pointee(config));
        let clients = Arc::new(HttpClients::new(Arc::clone(&config)));
        let credentials = Credentials::new(Arc::clone(&clients), &options.data_dir);
        Self {
            freed_memory: FreedMemory::new(options.release_memory),
            discovery: Discovery::new(
                Arc::clone(&config),
                Arc::clone(&clients),
                Arc::clone(&credentials),
                &options.data_dir,
            ),
            credentials,
            clients,
            config,
            last_config_read: Mutex::new(Ok(Vec::new())),
            config_error: ArcSwapOption::empty(),
            listen_settings,
            health: Arc::new(HealthTable::new(fastrand::u64(..))),
            store,
            metrics: Metrics::default(),
            traces: None,
            captures: CaptureFolder::new(&options.data_dir),
            captured_replies: None,
            memory: MemoryLimit::default(),
            concurrency: ConcurrencyLimit::for_workers(worker_count),
            expired_logins: ExpiredLogins::default(),
            run_models: RunModels::default(),
            saved_responses: SavedResponses::default(),
            open_turns: OpenTurns::default(),
            provider_changes: ProviderChanges::default(),
            last_request_secs: AtomicU64::new(0),
            owner_token: base_path::owner_token(&options.data_dir).ok(),
            owner_lookup,
            options,
            address,
            started: Instant::now(),
            tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
            stopping: CancellationToken::new(),
            overdue: CancellationToken::new(),
        }
    }

    pub(crate) fn turn_environment(&self, config: Arc<ResolvedConfig>) -> TurnEnvironment {
        TurnEnvironment { config, health: Arc::clone(&self.health), memory: self.memory.clone() }
    }

    pub(crate) fn is_exposed(&self, config: &ResolvedConfig) -> bool {
        is_exposed(self.address, config)
    }

    /// Whether even the proxy's own user must show a client key or the owner token.
    pub(crate) fn needs_key(&self, config: &ResolvedConfig) -> bool {
        // If a SQLite file cannot be read, its user's turns go on. A shared database is likely to have keys.
        let has_issued_keys = self.store.has_keys().unwrap_or(self.store.location().is_shared());
        self.is_exposed(config) || config.has_client_keys() || has_issued_keys
    }

    pub(crate) fn needs_owner_token(&self, config: &ResolvedConfig) -> bool {
        !self.owner_lookup.is_cheap() || self.needs_key(config)
    }

    /// False while a shared database has been unavailable since the start.
    pub(crate) fn has_loaded_keys(&self) -> bool {
        !self.store.location().is_shared() || self.store.has_keys().is_some()
    }
}

/// Whether other machines can call a proxy that listens at `address`, directly or through a reverse proxy.
pub(crate) fn is_exposed(address: SocketAddr, config: &ResolvedConfig) -> bool {
    !address.ip().is_loopback() || !config.public_hosts.is_empty()
}

/// Extracts the config that was current when the request arrived, so that a reload cannot change its rules halfway.
pub(crate) type RequestConfig = Extension<Arc<ResolvedConfig>>;
