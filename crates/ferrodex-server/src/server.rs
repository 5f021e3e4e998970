//! Binds the port, accepts connections, and shuts down without cutting off running turns.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread::available_parallelism;
use std::time::Duration;

use ferrodex_core::config::{Env, ResolvedConfig};
use ferrodex_store::{Database, OpenError, Store};
use jiff::Timestamp;
use tokio::net::{TcpListener, TcpSocket, lookup_host};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::admin::dashboard;
use crate::config::{file, reload};
use crate::discovery::Occasion;
use crate::handle::ServerHandle;
use crate::listener::connection::Connections;
use crate::open_files::ConnectionLimits;
use crate::open_turns::OpenTurn;
use crate::options::Options;
use crate::socket_owner::OwnerLookup;
use crate::state::{State, is_exposed};
use crate::traces::Traces;
use crate::workers::Workers;
use crate::{budgets, latencies, routes, warm_connections};

/// How long to wait after a failed accept, which mostly means that the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);
/// How many connections may wait to be accepted. With the usual 128, the system resets some connections of a burst.
const BACKLOG: u32 = 4096;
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
    #[error("cannot start {count} threads; lower `workers`")]
    Workers { count: NonZeroUsize, source: io::Error },
}

/// A proxy that has bound its port. Connections wait until [`Self::run`] is called.
pub struct Server {
    listener: TcpListener,
    state: Arc<State>,
    workers: Workers,
    limits: ConnectionLimits,
    purpose: Purpose,
}

/// What a server is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It listens where the config says.
    Shared,
    /// It listens on loopback whatever `hostname` says, for a client that this process starts.
    Private,
    /// Like `Private`, but it starts with the defaults if the config is invalid, so that the log can still be read.
    Dashboard,
}

impl Server {
    /// Checks the config and the host name as a start would, without taking the configured port.
    pub async fn check(options: &Options, env: Env<'_>) -> Result<ResolvedConfig, StartError> {
        let config = file::parse_with(&options.config_file, &file::bytes(&options.config_file)?, env)?;
        listen(&config, options, 0).await?;
        Ok(config)
    }

    pub async fn bind(options: Options, purpose: Purpose) -> Result<Self, StartError> {
        let config_bytes = file::bytes(&options.config_file)?;
        let (mut config, config_error) = match file::parse(&options.config_file, &config_bytes) {
            Ok(config) => (config, None),
            Err(error) if purpose == Purpose::Dashboard => (file::parse(&options.config_file, b"")?, Some(error)),
            Err(error) => return Err(error.into()),
        };
        file::keep_keys_private(&options.config_file)?;
        if purpose != Purpose::Shared {
            "localhost".clone_into(&mut config.hostname);
        }
        for warning in config.warnings.iter().chain(&dashboard::token_warning()) {
            tracing::warn!("{warning}");
        }
        let (listener, address) = listen(&config, &options, options.port.unwrap_or(config.port)).await?;
        let store = Store::open(options.store_settings(&config)).await?;
        let count = worker_count(&config, address, &store, purpose);
        // The limit on open files is raised before the workers need any.
        let limits = ConnectionLimits::for_config(config.max_connections, count);
        let workers = Workers::start(count).await.map_err(|source| StartError::Workers { count, source })?;
        let mut state = State::new(config, store, options, address, OwnerLookup::detect(address).await, count);
        state.traces = Traces::from_environment(&state.clients);
        state.config_error.store(config_error.map(|error| Arc::new(error.to_string())));
        *state.last_config_read.lock().await = Ok(config_bytes);
        Ok(Self { listener, state: Arc::new(state), workers, limits, purpose })
    }

    pub fn address(&self) -> SocketAddr {
        self.state.address
    }

    pub fn handle(&self) -> ServerHandle {
        ServerHandle(Arc::clone(&self.state))
    }

    /// Serves until `shutdown` ends, and then lets running turns finish until `overdue` ends. Returns the turns that it
    /// cut off. The port stays open meanwhile, so that a balancer can ask `/readyz`.
    pub async fn run(self, shutdown: impl Future<Output = ()>, overdue: impl Future<Output = ()>) -> Vec<OpenTurn> {
        let Self { listener, state, workers, limits, purpose } = self;
        state.discovery.load_native_ids().await;
        state.discovery.refresh_for(Occasion::ConfigLoaded);
        tokio::spawn(budgets::warn_of_unpriced_models(Arc::clone(&state)));
        let captures = state.captures.clone();
        spawn_blocking(move || captures.keep_newest(usize::MAX));
        tokio::spawn(latencies::load(Arc::clone(&state)));
        if purpose == Purpose::Private {
            tokio::spawn(warm_connections::connect_to_recent(Arc::clone(&state)));
        }
        let cut_turns = tokio::select! {
            cut_turns = async { shutdown.await; drain(&state, overdue).await } => cut_turns,
            () = reload::follow(&state) => Vec::new(),
            () = state.freed_memory.release_periodically() => Vec::new(),
            () = accept(listener, &state, &workers, limits) => Vec::new(),
        };
        state.store.close().await;
        if let Some(traces) = &state.traces {
            traces.flush().await;
        }
        cut_turns
    }
}

/// One person's proxy needs one worker, and each further one would cost memory.
fn worker_count(config: &ResolvedConfig, address: SocketAddr, store: &Store, purpose: Purpose) -> NonZeroUsize {
    let is_gateway = is_exposed(address, config) || store.location().is_shared();
    match config.settings.workers {
        _ if purpose != Purpose::Shared => NonZeroUsize::MIN,
        Some(count) => count.into(),
        None if is_gateway => available_parallelism().unwrap_or(NonZeroUsize::MIN),
        None => NonZeroUsize::MIN,
    }
}

async fn drain(state: &State, overdue: impl Future<Output = ()>) -> Vec<OpenTurn> {
    let drain_delay = state.config.load().drain_delay;
    let finished = async {
        state.draining.cancel();
        if !drain_delay.is_zero() {
            sleep(drain_delay).await;
        }
        state.stopping.cancel();
        state.tasks.close();
        state.tasks.wait().await;
    };
    tokio::select! {
        biased;
        () = finished => return Vec::new(),
        () = overdue => {}
    }
    let cut_turns = state.open_turns.list();
    state.stopping.cancel();
    state.tasks.close();
    state.overdue.cancel();
    let _ = timeout(CANCEL_TIMEOUT, state.tasks.wait()).await;
    cut_turns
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
    let listener = listen_at_first(&addresses).map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    Ok((listener, address))
}

/// If none of `addresses` can be bound, the error is that of the last.
fn listen_at_first(addresses: &[SocketAddr]) -> io::Result<TcpListener> {
    let mut last_error = ErrorKind::AddrNotAvailable.into();
    for address in addresses {
        match listen_at(*address) {
            Ok(listener) => return Ok(listener),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

fn listen_at(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A restart needs this on Unix. On Windows it would let a second program take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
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

async fn accept(listener: TcpListener, state: &Arc<State>, workers: &Workers, limits: ConnectionLimits) {
    let mut connections = Connections::new(state, routes::router(state), limits);
    loop {
        connections.wait_for_room().await;
        match listener.accept().await {
            Ok((stream, peer)) => connections.accept(stream, peer, workers.least_busy()),
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
