//! What every request shares.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::health::HealthTable;
use ferrodex_core::turn::TurnEnvironment;
use ferrodex_store::Store;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Options;
use crate::concurrency::ConcurrencyLimit;
use crate::discovery::Discovery;
use crate::expired_logins::ExpiredLogins;
use crate::metrics::Metrics;
use crate::upstream::clients::HttpClients;
use ferrodex_core::memory::MemoryLimit;

pub(crate) struct State {
    /// The last valid config. A reload replaces it at any time, so a turn takes one copy with [`Self::turn_environment`].
    pub(crate) config: Arc<ArcSwap<ResolvedConfig>>,
    pub(crate) discovery: Arc<Discovery>,
    pub(crate) clients: Arc<HttpClients>,
    pub(crate) store: Store,
    pub(crate) metrics: Metrics,
    /// How each target and key has fared.
    pub(crate) health: Arc<HealthTable>,
    /// The bytes held for requests in flight.
    pub(crate) memory: MemoryLimit,
    pub(crate) concurrency: ConcurrencyLimit,
    pub(crate) expired_logins: ExpiredLogins,
    pub(crate) options: Options,
    /// Where the listener is bound, whatever the config says by now.
    pub(crate) address: SocketAddr,
    pub(crate) started: Instant,
    /// The work that a stop waits for, up to the shutdown timeout.
    pub(crate) tasks: TaskTracker,
    /// Fires when a stop is asked for, which `/readyz` then shows.
    pub(crate) draining: CancellationToken,
    /// Fires when no more work is taken. Whatever is idle should end then.
    pub(crate) stopping: CancellationToken,
    /// Fires at the shutdown timeout. Whatever still runs is dropped then, while the store can still log it.
    pub(crate) overdue: CancellationToken,
}

impl State {
    pub(crate) fn new(config: ResolvedConfig, store: Store, options: Options, address: SocketAddr) -> Self {
        let config = Arc::new(ArcSwap::from_pointee(config));
        let outbound = Arc::new(HttpClients::new(Arc::clone(&config)));
        Self {
            discovery: Discovery::new(Arc::clone(&config), Arc::clone(&outbound), &options.data_dir),
            clients: outbound,
            config,
            health: Arc::new(HealthTable::new(fastrand::u64(..))),
            store,
            metrics: Metrics::default(),
            memory: MemoryLimit::default(),
            concurrency: ConcurrencyLimit::default(),
            expired_logins: ExpiredLogins::default(),
            options,
            address,
            started: Instant::now(),
            tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
            stopping: CancellationToken::new(),
            overdue: CancellationToken::new(),
        }
    }

    /// Loads the current config for a turn. A request does this once, so that a reload cannot change its rules halfway.
    pub(crate) fn turn_environment(&self) -> TurnEnvironment {
        TurnEnvironment {
            config: self.config.load_full(),
            health: Arc::clone(&self.health),
            memory: self.memory.clone(),
        }
    }

    /// Whether other machines can call, straight or through a proxy on this one.
    pub(crate) fn is_exposed(&self) -> bool {
        !self.address.ip().is_loopback() || !self.config.load().public_hosts.is_empty()
    }

    /// Local callers then need a key too, as they may be passing on another's request. So it is with a shared
    /// database from its first key on, even if nobody said what stands in front of the replicas.
    pub(crate) fn needs_key(&self) -> bool {
        self.is_exposed() || (self.store.location().is_shared() && self.store.has_keys() != Some(false))
    }

    /// False while a shared database has been away since the start.
    pub(crate) fn knows_its_keys(&self) -> bool {
        !self.store.location().is_shared() || self.store.has_keys().is_some()
    }
}
