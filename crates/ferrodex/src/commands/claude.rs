//! `ferrodex claude`.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use ferrodex_server::config::file;

use crate::clients::claude::plan::{Launch, Proxy};
use crate::clients::claude::{Claude, wiring};
use crate::daemon::proxy;
use crate::home::Home;
use crate::process;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Args {
    /// Passed to Claude Code as they are
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let claude = Claude::locate()?.in_project();
    let missing = "`claude` is not on your PATH; install it with `npm install -g @anthropic-ai/claude-code`";
    let program = claude.program.as_ref().context(missing)?;
    if let Some(url) = wiring::journal(home).and_then(|_| wiring::gateway(&claude.settings_file())) {
        return process::connected(program, &args.args, &url).await;
    }
    let settings = file::read(&home.config_file())?.settings.claude_code;
    ensure!(settings.enabled != Some(false), "`claudeCode.enabled` is false in the config; set it to true");
    proxy::run_client(home, async |url| {
        let list = proxy::describe(url, None).await.unwrap_or_default();
        let launch = Launch::new(&claude, &settings, Proxy::Local(url), &list);
        let variables = launch.variables(chosen_model(&args.args)).await;
        let mut command = Command::new(program);
        if let Some(overlay) = launch.overlay(&variables) {
            command.arg("--settings").arg(overlay.to_string());
        }
        command.envs(variables).args(args.args);
        Ok(command)
    })
    .await
}

/// The model that Claude Code's own flag chooses.
fn chosen_model(args: &[OsString]) -> Option<&str> {
    let args = args.iter().map(|arg| arg.to_str().unwrap_or_default()).take_while(|arg| *arg != "--");
    let flagged = [""].into_iter().chain(args.clone()).zip(args);
    flagged.filter_map(|(flag, arg)| if flag == "--model" { Some(arg) } else { arg.strip_prefix("--model=") }).last()
}
