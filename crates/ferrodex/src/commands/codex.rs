//! `ferrodex codex` runs Codex through the proxy, without editing its config.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::clients::codex::config::{CodexConfig, MODEL};
use crate::clients::codex::plan::{self, CodexPlanner, SettingChange};
use crate::clients::codex::{CodexInstall, CodexLogin, HOW_TO_INSTALL, catalog, opencodex, wiring};
use crate::clients::endpoint::{self, ProxyEndpoint};
use crate::clients::gateway::connection::GatewayConnection;
use crate::clients::launcher::{self, Launch};
use crate::home::Home;
use crate::repair::envelopes;
use crate::terminal;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Args {
    /// Arguments that are passed to Codex unchanged
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

pub(crate) async fn run(Args { args }: Args, home: &Home) -> Result<ExitCode> {
    let codex = CodexInstall::locate()?;
    let program = codex.program.as_ref().with_context(|| format!("`codex` is not on your PATH; {HOW_TO_INSTALL}"))?;
    // An invalid config is left for Codex to report, and the user may be running one of its commands to fix it.
    let config = CodexConfig::load(&codex.config_file()).unwrap_or_default();
    if wiring::is_connected(home, &codex)
        && let Some(url) = config.gateway_url()
    {
        let gateway = GatewayConnection::load(home).map(|connection| connection.gateway);
        let variables = gateway.and_then(|gateway| Some((gateway.key_variable?, gateway.key)));
        return launcher::run_connected(program, &args, variables.into_iter(), url).await;
    }
    let login = match codex.login(&config) {
        CodexLogin::None if std::env::var_os("CODEX_API_KEY").is_some_and(|key| !key.is_empty()) => CodexLogin::ApiKey,
        stored => stored,
    };

    let other_endpoint = plan::other_endpoint_key(home, &codex, &config);
    if let Some(key) = other_endpoint {
        terminal::eprint(endpoint::closed_note("Codex", key));
    }
    let launch = Launch { closes_native_route: other_endpoint.is_some(), returns_unless_wired: true };
    let outcome = launcher::run_with_proxy(home, launch, async |url| {
        if let Some(model) = model_flag(&args).or(config.text(&[MODEL])) {
            catalog::announce_model(url, model).await;
        }
        let mut planner = CodexPlanner::new(home, &codex, &config, login, url);
        // A flag cannot remove OpenCodex's model list, but it can replace it with ours.
        if planner.needs_catalog() || opencodex::has_catalog(&config) {
            planner.catalog_file = catalog::write_or_warn(home, &codex, ProxyEndpoint::Local(url)).await;
        }
        planner.record_provider_use(home, planner.local_provider())?;
        // Our flags come first, so that they apply to every subcommand and the user's own flags override them.
        let mut command = Command::new(program);
        for flag in planner.local_changes().iter().filter_map(SettingChange::to_flag) {
            command.arg("-c").arg(flag);
        }
        command.args(args);
        Ok(command)
    })
    .await;
    envelopes::open_and_report(home).await;
    outcome
}

/// The last model that Codex's arguments name, with `-m`, `--model` or `-c model=`.
fn model_flag(args: &[OsString]) -> Option<&str> {
    let mut model = None;
    let mut previous = "";
    for arg in args.iter().map(|arg| arg.to_str().unwrap_or_default()).take_while(|arg| *arg != "--") {
        let named = match previous {
            "-m" | "--model" => Some(arg),
            "-c" | "--config" => arg.strip_prefix("model=").map(|value| value.trim_matches(['"', '\''])),
            _ => arg.strip_prefix("--model=").or(arg.strip_prefix("-m")).filter(|value| !value.is_empty()),
        };
        model = named.or(model);
        previous = arg;
    }
    model
}
