//! Runs Codex or Claude Code through a proxy, without editing its files.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::Result;
use ferrodex_server::{Options, Server};

use super::codex::wiring;
use crate::daemon::instance::Instance;
use crate::daemon::{background, proxy};
use crate::home::Home;
use crate::{process, terminal};

/// Runs the command that `build_command` returns for a proxy's URL, and returns its exit code.
///
/// A running proxy is used, unless it needs a client key. Otherwise a private proxy listens on a free port until the
/// client exits. That one is not registered, because other commands must not rely on a proxy that may end at any time.
pub(crate) async fn run_with_proxy(
    home: &Home,
    build_command: impl AsyncFnOnce(&str) -> Result<Command>,
) -> Result<ExitCode> {
    if let Some(running) = Instance::first_healthy(home, None).await?
        && !running.needs_key
    {
        return process::exec(build_command(&running.url()).await?).await;
    }
    let options = Options { port: Some(0), wiring: wiring::probe(home), ..home.server_options() };
    let server = Server::bind_private(options).await?;
    let url = format!("http://{}", server.address());
    terminal::redirect_log(background::open_log(home)?);
    proxy::serve_during(server, async { process::supervise(build_command(&url).await?).await }).await
}

/// Runs a client whose own settings already connect it to the gateway at `url`.
pub(crate) async fn run_connected(program: &Path, args: &[OsString], url: &str) -> Result<ExitCode> {
    terminal::eprint(format_args!("Using the gateway at {url}. For your own providers, run `ferrodex disconnect`."));
    let mut command = Command::new(program);
    command.args(args);
    process::exec(command).await
}
