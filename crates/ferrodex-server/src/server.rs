//! Binds the port, accepts connections, and shuts down without cutting off running turns.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ferrodex_core::config::ResolvedConfig;
use ferrodex_store::{Database, OpenError, Store};
use jiff::Timestamp;
use tokio::net::{TcpListener, lookup_host};
use tokio::time::{sleep, timeout};

use crate::admin::dashboard;
use crate::config::{file, reload};
use crate::listener::connection::Connections;
use crate::options::Options;
use crate::state::State;
use crate::{budgets, routes};

/// How long to wait after a failed accept, which mostly means that the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);
/// How long the turns that a shutdown cancels get to hand their records to the log.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(1);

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

/// A proxy that has bound its port. Connections wait until [`Self::run`] is called.
pub struct Server {
    listener: TcpListener,
    state: Arc<State>,
    /// The contents of the config file at the start, against which a change is noticed.
    config_bytes: Vec<u8>,
}

/// Says what the clients of a running proxy's own user must show.
pub struct OwnerAccess(Arc<State>);

impl OwnerAccess {
    /// Whether they need the owner token now. This becomes true when the first client key is made.
    pub fn needs_token(&self) -> bool {
        self.token_alone_admits() || self.0.needs_key(&self.0.config.load())
    }

    /// Whether any user of this machine who learns the token could use it.
    pub fn token_alone_admits(&self) -> bool {
        !self.0.knows_socket_owners
    }
}

impl Server {
    pub async fn bind(options: Options) -> Result<Self, StartError> {
        Self::bind_to(None, options).await
    }

    /// Binds to loopback whatever `hostname` says, for a client that this process starts.
    pub async fn bind_private(options: Options) -> Result<Self, StartError> {
        Self::bind_to(Some("localhost"), options).await
    }

    /// Checks the config and the host name as a start would, without taking the configured port.
    pub async fn check(options: &Options) -> Result<(), StartError> {
        listen(&file::read(&options.config_file)?, options, 0).await.map(drop)
    }

    async fn bind_to(hostname: Option<&str>, options: Options) -> Result<Self, StartError> {
        let config_bytes = file::bytes(&options.config_file)?;
        let mut config = file::parse(&options.config_file, &config_bytes)?;
        file::keep_keys_private(&options.config_file)?;
        if let Some(hostname) = hostname {
            hostname.clone_into(&mut config.hostname);
        }
        for warning in config.warnings.iter().chain(&dashboard::token_warning()) {
            tracing::warn!("{warning}");
        }
        let (listener, address) = listen(&config, &options, options.port.unwrap_or(config.port)).await?;
        let store = Store::open(options.store_settings(&config)).await?;
        Ok(Self { listener, config_bytes, state: Arc::new(State::new(config, store, options, address)) })
    }

    pub fn address(&self) -> SocketAddr {
        self.state.address
    }

    /// Whether other machines can call this proxy.
    pub fn is_exposed(&self) -> bool {
        self.state.is_exposed(&self.config())
    }

    pub fn owner_access(&self) -> OwnerAccess {
        OwnerAccess(Arc::clone(&self.state))
    }

    pub fn config(&self) -> Arc<ResolvedConfig> {
        self.state.config.load_full()
    }

    /// Serves until `shutdown` ends, then lets running turns finish, up to the shutdown timeout. The port stays open
    /// meanwhile, so that a balancer can ask `/readyz`.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let Self { listener, state, config_bytes } = self;
        state.discovery.load_native_ids().await;
        state.discovery.refresh();
        tokio::spawn(budgets::warn_of_unpriced_models(Arc::clone(&state)));
        tokio::select! {
            () = async { shutdown.await; drain(&state).await } => {}
            () = reload::follow(&state, config_bytes) => {}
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
        let _ = timeout(CANCEL_TIMEOUT, state.tasks.wait()).await;
    }
}

async fn listen(
    config: &ResolvedConfig,
    options: &Options,
    port: u16,
) -> Result<(TcpListener, SocketAddr), StartError> {
    let host = match config.hostname.trim_matches(['[', ']']) {
        // `localhost` may resolve to IPv6 too, but clients are wired to the IPv4 address.
        "localhost" => "127.0.0.1",
        host => host,
    };
    let failed = |source: io::Error| match source.kind() {
        ErrorKind::AddrInUse => StartError::PortInUse { port },
        _ => StartError::Listen { host: host.to_owned(), port, source },
    };
    let addresses: Vec<SocketAddr> = lookup_host((host, port)).await.map_err(failed)?.collect();
    if !addresses.iter().all(|address| address.ip().is_loopback()) && !can_authenticate(config, options).await {
        return Err(StartError::NoClientKey { host: host.to_owned() });
    }
    let listener = TcpListener::bind(&*addresses).await.map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    Ok((listener, address))
}

/// Whether any caller could show a valid client key.
async fn can_authenticate(config: &ResolvedConfig, options: &Options) -> bool {
    let location = options.store_settings(config).location;
    // Replicas may start before their first key is issued.
    if !config.client_keys.is_empty() || location.is_shared() {
        return true;
    }
    if !location.may_exist() {
        return false;
    }
    let Ok(mut database) = Database::open(&location).await else { return false };
    database.keys(1, Timestamp::now()).await.is_ok_and(|keys| !keys.is_empty())
}

async fn accept(listener: TcpListener, state: &Arc<State>) {
    let connections = Connections::new(state, routes::router(state));
    loop {
        match listener.accept().await {
            Ok((stream, _)) => connections.accept(stream),
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
