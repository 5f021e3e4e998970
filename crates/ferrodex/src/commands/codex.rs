//! `ferrodex codex`.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::clients::codex::plan::{Change, Situation};
use crate::clients::codex::settings::Settings;
use crate::clients::codex::{Codex, HOW_TO_INSTALL, Login, catalog, plan, wiring};
use crate::daemon::proxy;
use crate::home::Home;
use crate::process;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Args {
    /// Passed to Codex as they are
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

pub(crate) async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let codex = Codex::locate()?;
    let program = codex.program.as_ref().with_context(|| format!("`codex` is not on your PATH; {HOW_TO_INSTALL}"))?;
    // Codex reports a fault in its own config best, and some of its commands are there to mend one.
    let settings = Settings::load(&codex.config_file()).unwrap_or_default();
    if let Some(url) = plan::gateway(&settings).filter(|_| wiring::is_connected(home, &codex)) {
        return process::connected(program, &args.args, url).await;
    }
    let login = match codex.login(&settings) {
        Login::None if std::env::var_os("CODEX_API_KEY").is_some_and(|key| !key.is_empty()) => Login::ApiKey,
        stored => stored,
    };

    proxy::run_client(home, async |url| {
        if let Some(model) = chosen_model(&args.args).or(settings.text(&["model"])) {
            catalog::announce(url, model).await;
        }
        let mut situation = Situation::new(home, &codex, &settings, login, url);
        // A flag cannot remove OpenCodex's model list, but it can name another.
        if situation.needs_catalog() || situation.has_opencodex_catalog() {
            situation.catalog = catalog::snapshot(home, &codex, url).await;
        }
        situation.remember_provider(home)?;
        // Ours come first: there they hold for every subcommand, and the user's own flags can overrule them.
        let mut command = Command::new(program);
        for flag in situation.changes().iter().filter_map(Change::flag) {
            command.arg("-c").arg(flag);
        }
        command.args(args.args);
        Ok(command)
    })
    .await
}

/// The model that Codex's own flags choose.
fn chosen_model(args: &[OsString]) -> Option<&str> {
    let args: Vec<&str> =
        args.iter().map(|arg| arg.to_str().unwrap_or_default()).take_while(|arg| *arg != "--").collect();
    let before = [""].iter().chain(&args);
    let chosen = before.zip(&args).filter_map(|(&flag, &arg)| match flag {
        "-m" | "--model" => Some(arg),
        "-c" | "--config" => Some(arg.strip_prefix("model=")?.trim_matches(['"', '\''])),
        _ => arg.strip_prefix("--model=").or(arg.strip_prefix("-m")).filter(|model| !model.is_empty()),
    });
    chosen.last()
}
