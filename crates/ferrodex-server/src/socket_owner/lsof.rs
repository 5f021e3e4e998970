//! Asks `lsof` for this user's sockets. macOS has that program, and no system call that safe Rust can use instead.

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::time::timeout;

const PROGRAM: &str = if cfg!(target_os = "macos") { "/usr/sbin/lsof" } else { "lsof" };
const TIMEOUT: Duration = Duration::from_secs(10);
/// Limits how many of the programs run at once.
static RUNNING: Semaphore = Semaphore::const_new(4);

/// Whether `lsof` runs and sees our own listener.
pub(super) async fn works(listener: SocketAddr) -> bool {
    let port_suffix = format!(":{}", listener.port());
    our_sockets(listener.port()).await.lines().any(|line| line.starts_with('n') && line.ends_with(&port_suffix))
}

pub(super) async fn is_ours(peer: SocketAddr, local: SocketAddr) -> bool {
    let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    let wanted = format!("n{}->{}", canonical(peer), canonical(local));
    our_sockets(peer.port()).await.lines().any(|line| line == wanted)
}

/// Lists this user's TCP sockets that have `port` at either end, as lines of the form `nLOCAL->REMOTE`. The list is
/// empty if the program fails.
async fn our_sockets(port: u16) -> String {
    let _permit = RUNNING.acquire().await;
    let mut command = Command::new(PROGRAM);
    command.args(["-n", "-P", "-w", "-Fn", "-a"]);
    command.arg(format!("-u{}", rustix::process::geteuid().as_raw())).arg(format!("-iTCP:{port}"));
    command.stdin(Stdio::null()).kill_on_drop(true);
    match timeout(TIMEOUT, command.output()).await {
        Ok(Ok(output)) => String::from_utf8_lossy(&output.stdout).into_owned(),
        _ => String::new(),
    }
}
