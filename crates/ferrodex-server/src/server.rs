//! The life of the listener: bind, accept, stop.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ferrodex_core::config::ResolvedConfig;
use ferrodex_store::{Database, DatabaseLocation, OpenError, Store, StoreSettings};
use jiff::Timestamp;
use tokio::net::{TcpListener, lookup_host};
use tokio::time::{sleep, timeout};

use crate::admin::dashboard;
use crate::admin::dashboard::WiringProbe;
use crate::config::{file, reload};
use crate::listener::connection::Connections;
use crate::state::State;

/// How long to wait after a failed accept, which mostly means that the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);
/// How long the turns that a stop cuts off have to leave their rows for the log.
const LAST_WORDS: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub struct Options {
    /// It need not exist.
    pub config_file: PathBuf,
    pub data_dir: PathBuf,
    /// Overrides the config's port; 0 picks a free one.
    pub port: Option<u16>,
    /// For the dashboard.
    pub wiring: WiringProbe,
}

impl Options {
    pub fn store_settings(&self, config: &ResolvedConfig) -> StoreSettings {
        let ResolvedConfig { ledger_retention, log_retention, log_max_rows, .. } = *config;
        let file = || DatabaseLocation::File(self.data_dir.join("ferrodex.db"));
        let location = config.database_url.clone().map_or_else(file, DatabaseLocation::Postgres);
        StoreSettings { location, ledger_retention, log_retention, log_max_rows }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] file::Error),
    #[error(
        "`hostname` is {host}, which other machines can reach; run `ferrodex key create`, add a key to `apiKeys`, or remove `hostname`"
    )]
    NoClientKey { host: String },
    #[error("port {port} is in use")]
    PortInUse { port: u16 },
    #[error("cannot listen on port {port} of {host}; check `hostname` and `port`")]
    Listen { host: String, port: u16, source: io::Error },
    #[error(transparent)]
    Store(#[from] OpenError),
}

/// A proxy that holds its port. Connections wait until it runs.
pub struct Server {
    listener: TcpListener,
    state: Arc<State>,
    /// The config file as it was read.
    written: Vec<u8>,
}

impl Server {
    pub async fn bind(options: Options) -> Result<Self, StartError> {
        Self::bind_to(None, options).await
    }

    /// Binds to loopback whatever `hostname` says, for a client that this process starts.
    pub async fn bind_private(options: Options) -> Result<Self, StartError> {
        Self::bind_to(Some("localhost"), options).await
    }

    /// Whether a start would get as far as asking for its port.
    pub async fn check(options: &Options) -> Result<(), StartError> {
        listen(&file::read(&options.config_file)?, options, 0).await.map(drop)
    }

    async fn bind_to(hostname: Option<&str>, options: Options) -> Result<Self, StartError> {
        let written = file::bytes(&options.config_file)?;
        let mut config = file::parse(&options.config_file, &written)?;
        config.hostname = hostname.map_or(config.hostname, str::to_owned);
        for warning in config.warnings.iter().chain(&dashboard::token_warning()) {
            tracing::warn!("{warning}");
        }
        let (listener, address) = listen(&config, &options, options.port.unwrap_or(config.port)).await?;
        let store = Store::open(options.store_settings(&config)).await?;
        Ok(Self { listener, written, state: Arc::new(State::new(config, store, options, address)) })
    }

    pub fn address(&self) -> SocketAddr {
        self.state.address
    }

    pub fn needs_key(&self) -> bool {
        self.state.needs_key()
    }

    pub fn config(&self) -> Arc<ResolvedConfig> {
        self.state.config.load_full()
    }

    /// Serves until `shutdown` ends, then lets running turns finish, up to the shutdown timeout. The port stays open
    /// meanwhile, so that a balancer can ask `/readyz`.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let Self { listener, state, written } = self;
        state.discovery.refresh();
        tokio::select! {
            () = async { shutdown.await; drain(&state).await } => {}
            () = reload::follow(&state, written) => {}
            () = accept(listener, &state) => {}
        }
        state.store.close().await;
    }
}

async fn drain(state: &State) {
    let config = state.config.load_full();
    state.draining.cancel();
    if !config.drain_delay.is_zero() {
        sleep(config.drain_delay).await;
    }
    state.stopping.cancel();
    state.tasks.close();
    if timeout(config.shutdown_timeout, state.tasks.wait()).await.is_err() {
        tracing::warn!("some turns were still running after `shutdownTimeoutMs`, and were cut off");
        state.overdue.cancel();
        let _ = timeout(LAST_WORDS, state.tasks.wait()).await;
    }
}

async fn listen(
    config: &ResolvedConfig,
    options: &Options,
    port: u16,
) -> Result<(TcpListener, SocketAddr), StartError> {
    let host = match config.hostname.trim_matches(['[', ']']) {
        // Clients are given an address, not a name, and all of them reach this one.
        "localhost" => "127.0.0.1",
        host => host,
    };
    let failed = |source: io::Error| match source.kind() {
        ErrorKind::AddrInUse => StartError::PortInUse { port },
        _ => StartError::Listen { host: host.to_owned(), port, source },
    };
    let addresses: Vec<SocketAddr> = lookup_host((host, port)).await.map_err(failed)?.collect();
    if !addresses.iter().all(|address| address.ip().is_loopback()) && admits_nobody(config, options).await {
        return Err(StartError::NoClientKey { host: host.to_owned() });
    }
    let listener = TcpListener::bind(&*addresses).await.map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    Ok((listener, address))
}

/// Replicas may start before their first key is issued.
async fn admits_nobody(config: &ResolvedConfig, options: &Options) -> bool {
    let location = options.store_settings(config).location;
    let issued = async { Database::open(&location).await?.keys(1, Timestamp::now()).await };
    config.client_keys.is_empty()
        && !location.is_shared()
        && !(location.may_exist() && issued.await.is_ok_and(|keys| !keys.is_empty()))
}

async fn accept(listener: TcpListener, state: &Arc<State>) {
    let connections = Connections::new(state);
    loop {
        match listener.accept().await {
            Ok((stream, _)) => connections.take(stream),
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
