//! Runs a proxy in this process.

use anyhow::{Result, bail};
use ferrodex_server::{Options, Server, StartError};
use tokio::sync::oneshot;

use super::instance::{Instance, Registration, StartMode};
use crate::home::Home;

/// Binds a proxy and registers it. Other commands can find it until the registration is dropped.
pub(crate) async fn bind(home: &Home, options: Options, mode: StartMode) -> Result<(Server, Registration)> {
    let server = match Server::bind(options).await {
        Err(StartError::PortInUse { port }) => match Instance::on_port(home, Some(port))?.first() {
            Some(running) => bail!(already_running_message(running)),
            None => bail!("another program uses port {port}; stop it, or choose another port with --port"),
        },
        bound => bound?,
    };
    let config = server.config();
    #[cfg(unix)]
    raise_open_file_limit(config.max_connections);
    let shutdown_timeout = config.drain_delay + config.shutdown_timeout;
    let registration = Registration::new(home, server.address(), server.is_exposed(), mode, shutdown_timeout)?;
    Ok((server, registration))
}

/// Raises the soft limit on open files, which a shell may have set as low as 256, so that `max_connections` fit.
///
/// Each turn takes two sockets. A failure is ignored, since it only means that fewer turns can run at once.
#[cfg(unix)]
fn raise_open_file_limit(max_connections: usize) {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    const OTHER_FILES: usize = 256;

    let wanted = max_connections.saturating_mul(2).saturating_add(OTHER_FILES) as u64;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = current.map(|current| current.max(wanted).min(maximum.unwrap_or(u64::MAX)));
    let _ = setrlimit(Resource::Nofile, Rlimit { current: raised, maximum });
}

pub(crate) fn already_running_message(instance: &Instance) -> String {
    format!(
        "ferrodex is already running at {} (pid {}); use `ferrodex stop` or `ferrodex restart`",
        instance.url(),
        instance.pid
    )
}

/// Returns a future that completes on Ctrl-C, SIGTERM or `ferrodex stop`.
///
/// The signal handlers are installed by this call, before the future is first polled. SIGHUP keeps its usual meaning,
/// so that `nohup` works.
pub(crate) fn stop_signal(registration: &Registration) -> Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    use tokio::signal::unix::{SignalKind, signal};

    #[cfg(unix)]
    let mut interrupt = signal(SignalKind::interrupt())?;
    #[cfg(unix)]
    let mut terminate = signal(SignalKind::terminate())?;
    #[cfg(windows)]
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_close()?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            () = registration.stop_requested() => {}
        }
    })
}

/// Serves until `work` is done, and then lets the running turns finish.
///
/// `work` is polled first, so it runs up to its first wait before any request is served.
pub(crate) async fn serve_during<T>(server: Server, work: impl Future<Output = T>) -> T {
    let (done_sender, done_receiver) = oneshot::channel::<()>();
    let work = async {
        // Dropping the sender at the end of this block stops the server.
        let _done_sender = done_sender;
        work.await
    };
    let serving = server.run(async {
        let _ = done_receiver.await;
    });
    let (outcome, ()) = tokio::join!(biased; work, serving);
    outcome
}
