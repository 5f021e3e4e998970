//! Runs Codex or Claude Code through a proxy, without editing its files.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::Result;
use ferrodex_server::{BasePath, Options, Server};

use super::codex::wiring;
use crate::daemon::instance::{Instance, ProxyRole};
use crate::daemon::{background, proxy};
use crate::home::Home;
use crate::{process, terminal};

/// What the launcher must know of a client.
pub(crate) struct Launch {
    /// See [`BasePath::closes_native_route`].
    pub(crate) closes_native_route: bool,
    /// The caller has work to do after the client has exited, unless a proxy keeps Codex wired beyond that.
    pub(crate) returns_unless_wired: bool,
}

/// Runs the command that `build_command` returns for a proxy's base URL, and returns its exit code.
///
/// A running proxy is used, unless it serves other machines. Otherwise a private proxy listens on a free port until the
/// client exits. That one is not registered, because other commands must not rely on a proxy that may end at any time.
pub(crate) async fn run_with_proxy(
    home: &Home,
    launch: Launch,
    build_command: impl AsyncFnOnce(&str) -> Result<Command>,
) -> Result<ExitCode> {
    // With the token, the client goes on working if a client key is made while it runs.
    let base_path = BasePath { secret: Some(home.owner_token()?), closes_native_route: launch.closes_native_route };
    if let Some(running) = Instance::first_healthy(home, None).await?
        && !running.is_exposed
    {
        let command = build_command(&base_path.url(&running.url())).await?;
        let must_return = launch.returns_unless_wired && running.mode.role == ProxyRole::Serve;
        return if must_return { process::supervise(command).await } else { process::exec(command).await };
    }
    let options = Options { port: Some(0), wiring: wiring::probe(home), ..home.server_options() };
    let server = Server::bind_private(options).await?;
    let url = base_path.url(&format!("http://{}", server.address()));
    terminal::redirect_log(background::open_log(home)?);
    proxy::serve_during(server, async { process::supervise(build_command(&url).await?).await }).await
}

/// Runs a client whose own settings already connect it to the gateway at `url`.
pub(crate) async fn run_connected(
    program: &Path,
    args: &[OsString],
    variables: impl Iterator<Item = (String, String)>,
    url: &str,
) -> Result<ExitCode> {
    terminal::eprint(format_args!("Using the gateway at {url}. For your own providers, run `ferrodex disconnect`."));
    let mut command = Command::new(program);
    command.args(args).envs(variables);
    process::exec(command).await
}
