//! `ferrodex codex` runs Codex through the proxy, and leaves its config as it was.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::clients::codex::config::CodexConfig;
use crate::clients::codex::plan::{self, CodexPlanner};
use crate::clients::codex::{CodexInstall, CodexLogin, HOW_TO_INSTALL, catalog, opencodex};
use crate::clients::endpoint::{self, ProxyEndpoint};
use crate::clients::gateway::connection::GatewayConnection;
use crate::clients::launcher::{self, Launch};
use crate::clients::picks::Pick;
use crate::clients::settings::{ClientName, MODEL};
use crate::clients::wiring;
use crate::home::Home;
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
    if wiring::is_connected(home, ClientName::Codex)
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

    let profile_file =
        last_flag(&args, "-p", "--profile", None).map(|name| codex.home.join(format!("{name}.config.toml")));
    let profile = profile_file.and_then(|file| CodexConfig::load(&file).ok()).unwrap_or_default();
    let other_endpoint =
        [&profile, &config].into_iter().find_map(|config| plan::other_endpoint_key(home, &codex, config));
    if let Some(key) = other_endpoint {
        terminal::eprint(endpoint::closed_note("Codex", key));
    }
    let model = last_flag(&args, "-m", "--model", Some("model=")).or(profile.text(&[MODEL]));
    // A flag would also move a thread that is resumed to that model.
    let resumes_thread = args.iter().any(|arg| arg == "resume" || arg == "fork");
    let takes_last_pick = model.is_none() && !resumes_thread;
    let launch = Launch { closes_native_route: other_endpoint.is_some(), model, takes_last_pick };
    launcher::run_with_proxy::<CodexConfig>(home, launch, async |url, pick| {
        if let Some(model) = model.or(config.text(&[MODEL])) {
            catalog::announce_model(url, model).await;
        }
        let mut planner = CodexPlanner::new(home, &codex, &config, login, url);
        // A flag cannot remove OpenCodex's model list, but it can replace it with ours.
        if planner.needs_catalog() || opencodex::has_catalog(&config) {
            planner.catalog_file = catalog::write_or_warn(home, &codex, ProxyEndpoint::OneRun(url)).await;
        }
        planner.record_provider_use(home, planner.local_provider())?;
        // Our flags come first, so that they apply to every subcommand and the user's own flags override them.
        let mut command = Command::new(program);
        let mut changes = planner.local_changes();
        changes.extend(pick.iter().flat_map(Pick::changes::<CodexConfig>));
        for flag in changes.iter().filter_map(plan::to_flag) {
            command.arg("-c").arg(flag);
        }
        command.args(&args);
        Ok(command)
    })
    .await
}

/// The last value that Codex's arguments give to an option, by its `short` or `long` flag, or by `-c` and `setting`.
fn last_flag<'a>(args: &'a [OsString], short: &str, long: &str, setting: Option<&str>) -> Option<&'a str> {
    let mut value = None;
    let mut previous = "";
    for arg in args.iter().map(|arg| arg.to_str().unwrap_or_default()).take_while(|arg| *arg != "--") {
        let attached = arg.strip_prefix(long).and_then(|rest| rest.strip_prefix('=')).or(arg.strip_prefix(short));
        let named = match previous {
            "-c" | "--config" => {
                setting.and_then(|setting| arg.strip_prefix(setting)).map(|value| value.trim_matches(['"', '\'']))
            }
            _ if previous == short || previous == long => Some(arg),
            _ => attached.filter(|value| !value.is_empty()),
        };
        value = named.or(value);
        previous = arg;
    }
    value
}
