//! `ferrodex claude` runs Claude Code through the proxy, and leaves its settings as they were.

use std::ffi::OsString;
use std::fs;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use ferrodex_server::atomic::create_private_dir;
use ferrodex_server::config::file;

use crate::clients::claude::ClaudeSettings;
use crate::clients::claude::plan::{self, ClaudePlanner};
use crate::clients::claude::{ClaudeInstall, wiring};
use crate::clients::editor;
use crate::clients::endpoint::{self, ProxyEndpoint};
use crate::clients::gateway::connection::GatewayConnection;
use crate::clients::launcher::{self, Launch};
use crate::clients::settings::{ClientName, EditKind};
use crate::daemon::api;
use crate::home::Home;
use crate::terminal;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Args {
    /// Arguments that are passed to Claude Code unchanged
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

pub(crate) async fn run(Args { args }: Args, home: &Home) -> Result<ExitCode> {
    let (settings_flag, other_args) = take_flag(&args, "--settings");
    let (model_flag, _) = take_flag(&args, "--model");
    let locate = || ClaudeInstall::locate()?.with_project_settings().with_flag_settings(settings_flag);
    let claude = locate()?;
    let not_installed = "`claude` is not on your PATH; install it with `npm install -g @anthropic-ai/claude-code`";
    let program = claude.program.as_ref().context(not_installed)?;
    let connection = GatewayConnection::load(home);
    if editor::record(home, ClientName::Claude, EditKind::Gateway).is_some()
        && let Some(url) = wiring::connected_url(&claude.settings_file(), connection.as_ref())
    {
        let variables = connection.iter().filter_map(|connection| wiring::key_as_variable(&connection.gateway));
        return launcher::run_connected(program, &args, variables, &url).await;
    }
    let config = file::read(&home.config_file())?.settings.claude_code;
    ensure!(config.enabled != Some(false), "`claudeCode.enabled` is false in the config; set it to true");

    let other_endpoint = plan::other_endpoint_variable(&claude, home);
    if let Some(variable) = other_endpoint {
        terminal::eprint(endpoint::closed_note("Claude Code", variable));
    }
    let shell_model = file::variable("ANTHROPIC_MODEL");
    let model = model_flag.or(shell_model.as_deref()).or(config.model.as_deref());
    let launch = Launch { closes_native_route: other_endpoint.is_some(), model, takes_last_pick: model.is_none() };
    // The settings can hold the owner token, so they go in a private file and not in an argument.
    create_private_dir(home.data_dir())?;
    let settings_file = tempfile::Builder::new().prefix("claude-run-").suffix(".json").tempfile_in(home.data_dir())?;
    launcher::run_with_proxy::<ClaudeSettings>(home, launch, async |url, pick| {
        // The launcher may just have taken a pick out of the settings.
        let claude = locate()?;
        let model_list = api::list_models(url).await.unwrap_or_default();
        let mut planner = ClaudePlanner::new(&claude, &config, ProxyEndpoint::OneRun(url), &model_list);
        if other_endpoint.is_some() {
            planner = planner.without_native_route();
        }
        planner.pick = pick;
        let variables = planner.variables(model_flag).await;
        fs::write(settings_file.path(), planner.settings_for_run(&variables))?;
        let mut command = Command::new(program);
        command.arg("--settings").arg(settings_file.path());
        command.envs(variables).args(&other_args);
        Ok(command)
    })
    .await
}

/// Returns the last value of `flag` in Claude Code's arguments, and the arguments without that flag.
fn take_flag<'a>(args: &'a [OsString], flag: &str) -> (Option<&'a str>, Vec<&'a OsString>) {
    let mut value = None;
    let mut others = Vec::new();
    let mut args = args.iter();
    while let Some(arg) = args.next() {
        match arg.to_str().and_then(|arg| arg.strip_prefix(flag)) {
            Some("") => value = args.next().and_then(|next| next.to_str()),
            Some(rest) if rest.starts_with('=') => value = Some(&rest[1..]),
            _ => others.push(arg),
        }
        if arg == "--" {
            others.extend(args.by_ref());
        }
    }
    (value, others)
}
