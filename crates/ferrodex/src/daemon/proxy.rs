//! The proxy, run in this process: for its own sake, or for the length of a client's run.

use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use ferrodex_server::{Options, Server, StartError, WiringProbe};
use tokio::sync::oneshot;

use crate::clients::codex::{Codex, wiring};
use crate::daemon::background;
use crate::daemon::instance::{Instance, Registration, Role, local_client};
use crate::home::Home;
use crate::{process, terminal};

/// How long the proxy may take to list its models.
pub(crate) const FETCH_TIMEOUT: Duration = Duration::from_secs(15);

/// Binds a proxy that other commands can find for as long as the registration lives.
pub(crate) async fn bind(home: &Home, port: Option<u16>, role: Role, force: bool) -> Result<(Server, Registration)> {
    let server = match Server::bind(options(home, port)).await {
        Err(StartError::PortInUse { port }) => match Instance::on(home, Some(port))?.first() {
            Some(running) => bail!(already_running(running)),
            None => bail!("another program uses port {port}; stop it, or choose another port with --port"),
        },
        bound => bound?,
    };
    #[cfg(unix)]
    allow_open_files(server.config().max_connections.saturating_mul(2).saturating_add(256));
    let longest_stop = server.config().drain_delay + server.config().shutdown_timeout;
    let registration = Registration::new(home, server.address(), server.needs_key(), role, force, longest_stop)?;
    Ok((server, registration))
}

pub(crate) fn options(home: &Home, port: Option<u16>) -> Options {
    let own = home.clone();
    let wiring = WiringProbe(Arc::new(move || Some(wiring::state(&own, &Codex::locate().ok()?).ok()?.0)));
    Options { config_file: home.config_file(), data_dir: home.data_dir().to_owned(), port, wiring }
}

/// Each turn takes two sockets, and a shell may start us with room for only 256. Failing that, fewer turns fit.
#[cfg(unix)]
fn allow_open_files(wanted: usize) {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|now| now.max(wanted as u64).min(maximum.unwrap_or(u64::MAX)));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

pub(crate) fn already_running(instance: &Instance) -> String {
    let (url, pid) = (instance.url(), instance.pid);
    format!("ferrodex is already running at {url} (pid {pid}); use `ferrodex stop` or `ferrodex restart`")
}

/// Ends on Ctrl-C, SIGTERM or `ferrodex stop`. The signals are caught from this call on, not from the first poll.
///
/// SIGHUP keeps its usual meaning, so that `nohup` works.
pub(crate) fn stop_signal(registration: &Registration) -> Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    #[cfg(windows)]
    let (mut interrupt, mut terminate) = (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_close()?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            () = registration.stop_requested() => {}
        }
    })
}

/// Runs the client that `prepare` makes for a proxy's URL, and returns its exit code.
///
/// A running proxy is used, unless it needs a client key. Otherwise a private one listens on a free port until the
/// client ends; no other command can find that one, since it may vanish at any moment.
pub(crate) async fn run_client(home: &Home, prepare: impl AsyncFnOnce(&str) -> Result<Command>) -> Result<ExitCode> {
    if let Some((running, _)) = Instance::healthy(home, None).await?.filter(|(running, _)| !running.needs_key) {
        return process::hand_over(prepare(&running.url()).await?).await;
    }
    let server = Server::bind_private(options(home, Some(0))).await?;
    let url = format!("http://{}", server.address());
    terminal::divert_log(background::open_log(home)?);
    serve_during(server, async { process::supervise(prepare(&url).await?).await }).await
}

/// What the proxy at `url` says of one model, or its list of them all.
pub(crate) async fn describe(url: &str, model: Option<&str>) -> Option<serde_json::Value> {
    let mut url = reqwest::Url::parse(&format!("{url}/v1/models")).ok()?;
    url.path_segments_mut().ok()?.extend(model);
    let reply = local_client().ok()?.get(url).timeout(FETCH_TIMEOUT).send().await.ok()?;
    serde_json::from_slice(&reply.error_for_status().ok()?.bytes().await.ok()?).ok()
}

/// Serves until `work` is done, then lets running turns finish. `work` runs up to its first wait before any request.
pub(crate) async fn serve_during<T>(server: Server, work: impl Future<Output = T>) -> T {
    let (working, done) = oneshot::channel::<()>();
    let work = async {
        let _working = working;
        work.await
    };
    tokio::join!(biased; work, server.run(async { _ = done.await })).0
}
