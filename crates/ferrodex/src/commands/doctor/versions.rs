//! Checks that a client which is newer than any that ferrodex was tested with still takes its wiring.
//!
//! The client is wired by `ferrodex start` in a scratch home, and asked for one turn on a provider that this module
//! plays. That provider is also the client's HTTP proxy, so a client that ignores the wiring reaches no vendor.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Result, ensure};
use ferrodex_server::atomic::create_private_dir;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::time::timeout;

use crate::clients::no_proxy::LOOPBACK_HOSTS;
use crate::clients::settings::ClientName;
use crate::commands::findings::Finding;
use crate::home::Home;
use crate::terminal::Activity;

const TRIAL_TIMEOUT: Duration = Duration::from_secs(60);
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
const MODEL: &str = "trial/model";
/// How the provider's request starts.
const REQUEST_START: &[u8] = b"POST /trial/";
/// A program needs these to run at all. The user's other variables could hold a key or an address.
const KEPT_VARIABLES: [&str; 6] = ["PATH", "PATHEXT", "SystemRoot", "ComSpec", "TEMP", "TMPDIR"];

/// The version that `scripts/test` installs.
pub(super) fn tested(client: ClientName) -> &'static str {
    if client == ClientName::Codex { "0.177.3" } else { "2.1.358" }
}

pub(super) fn numbers(version: &str) -> Vec<u32> {
    version.split(['.', '-']).map_while(|number| number.parse().ok()).collect()
}

pub(super) async fn check_if_newer(home: &Home, client: ClientName, program: &Path, version: &str) -> Option<Finding> {
    let tested = tested(client);
    if numbers(version) <= numbers(tested) {
        return None;
    }
    let _activity = Activity::show("Trying a newer client in a scratch home");
    let newer = format!("version {version} is newer than {tested}, which ferrodex is tested with");
    let fix = format!("upgrade ferrodex, or install version {tested}");
    Some(match takes_wiring(home, client, program).await {
        Ok(true) => Finding::warn(
            client.id(),
            format!("{newer}; it still takes the wiring"),
            format!("if something breaks, {fix}"),
        ),
        Ok(false) => Finding::fail(client.id(), format!("{newer}, and its turn did not come through ferrodex"), fix),
        Err(error) => Finding::warn(client.id(), format!("{newer}, and could not be tried: {error:#}"), fix),
    })
}

async fn takes_wiring(home: &Home, client: ClientName, program: &Path) -> Result<bool> {
    // Codex does not set itself up in the system's temporary folder.
    create_private_dir(home.data_dir())?;
    let scratch = tempfile::Builder::new().prefix("trial-").tempdir_in(home.data_dir())?;
    let provider = TcpListener::bind("127.0.0.1:0").await?;
    let origin = format!("http://{}", provider.local_addr()?);
    let config = json!({"port": 0, "modelFacts": false, "providers": {
        "trial": {"baseUrl": format!("{origin}/trial"), "models": ["model"], "liveModels": false},
        "openai": {"disabled": true}}});
    fs::write(scratch.path().join("config.json"), config.to_string())?;
    let command = |program: &Path, arguments: &[&str]| isolated(program, arguments, scratch.path(), &origin);

    let ferrodex = env::current_exe()?;
    let started = command(&ferrodex, &["start", "--detach", "--only", client.id()]).status().await?;
    ensure!(started.success(), "`ferrodex start` failed in a scratch home");
    let turn: &[&str] = if client == ClientName::Codex { &["exec", "--skip-git-repo-check"] } else { &["-p"] };
    let trial = async {
        let mut running = command(program, turn).args(["--model", MODEL, "Hello."]).spawn()?;
        let has_come = tokio::select! {
            biased;
            () = receive_turn(&provider) => true,
            _ = timeout(TRIAL_TIMEOUT, running.wait()) => false,
        };
        // A client that a script has started would outlive a kill of that script, so it gets time to end by itself.
        let _ = timeout(EXIT_TIMEOUT, running.wait()).await;
        anyhow::Ok(has_come)
    };
    let has_come = trial.await;
    command(&ferrodex, &["stop", "--now"]).status().await?;
    has_come
}

fn isolated(program: &Path, arguments: &[&str], scratch: &Path, proxy: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(scratch).kill_on_drop(true).env_clear();
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command.envs(KEPT_VARIABLES.into_iter().filter_map(|name| Some((name, env::var_os(name)?))));
    command.envs(["HOME", "USERPROFILE", "FERRODEX_HOME"].map(|name| (name, scratch)));
    command.env("CODEX_HOME", scratch.join(".codex")).env("CLAUDE_CONFIG_DIR", scratch.join(".claude"));
    command.envs(["HTTPS_PROXY", "HTTP_PROXY"].map(|name| (name, OsStr::new(proxy))));
    command.env("NO_PROXY", LOOPBACK_HOSTS.join(",")).env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    command
}

/// Returns once a turn has come, and has been refused in a way that no client retries. Other connections are closed.
async fn receive_turn(provider: &TcpListener) {
    loop {
        let Ok((mut connection, _)) = provider.accept().await else { continue };
        let mut start = [0; REQUEST_START.len()];
        if connection.read_exact(&mut start).await.is_ok() && start == REQUEST_START {
            let _ = connection
                .write_all(b"HTTP/1.1 402 Payment Required\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
                .await;
            // Closing with a part of the request unread would reset the connection.
            let _ = timeout(EXIT_TIMEOUT, tokio::io::copy(&mut connection, &mut tokio::io::sink())).await;
            return;
        }
    }
}
