//! `ferrodex account` manages named ChatGPT logins. Codex makes each in a home of its own, and none is ever copied.

use std::fs::{self, DirBuilder};
use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result, bail, ensure};
use ferrodex_core::config::edit::{Draft, ProviderChange};
use ferrodex_core::config::{Provider, ResolvedConfig};
use ferrodex_core::log::usage::PlanWindow;
use ferrodex_core::model_id::NATIVE;
use ferrodex_server::config::file;
use ferrodex_server::{Discovery, LoginHome};
use futures_util::future::join_all;
use jiff::Timestamp;
use serde::Serialize;
use tokio::process::Command;

use super::config_edit;
use super::output::{OutputFormat, or_dash};
use crate::clients::codex::{CodexInstall, HOW_TO_INSTALL};
use crate::home::Home;

pub(crate) type Args = super::input::SubcommandArgs<AccountCommand>;

#[derive(clap::Subcommand)]
pub(crate) enum AccountCommand {
    /// List the logins, with how much of each plan is used
    List,
    /// Log in to a ChatGPT account under a name, or log in again. NAME/gpt-5.5 then uses it
    Add {
        /// A name of your own, such as work
        name: String,
        /// Arguments for `codex login`, such as --device-auth
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        login_args: Vec<String>,
    },
    /// Choose the login for new threads. Running threads stay on theirs
    Use {
        /// A login's name, or openai for Codex's own
        name: String,
    },
    /// Log out of a named login, and forget it
    Remove {
        /// The login's name
        name: String,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct LoginRow {
    name: String,
    email: Option<String>,
    is_default: bool,
    windows: Vec<PlanWindow>,
    error: Option<String>,
}

pub(crate) async fn run(Args { format, command }: Args, home: &Home) -> Result<ExitCode> {
    match command.unwrap_or(AccountCommand::List) {
        AccountCommand::List => list(format, home).await,
        AccountCommand::Add { name, login_args } => add(format, home, &name, &login_args).await,
        AccountCommand::Use { name } => format.edit_config(home, |draft| draft.set_default_login(&name)).await,
        AccountCommand::Remove { name } => remove(format, home, &name).await,
    }
}

async fn add(format: OutputFormat, home: &Home, name: &str, login_args: &[String]) -> Result<ExitCode> {
    let config = home.read_config()?;
    let is_new = !is_login(&config, name);
    if is_new && (config.provider(name).is_some() || config.disabled.contains_key(name)) {
        bail!("`{name}` is the name of a provider; choose another");
    }
    let add_provider = |draft: &mut Draft| match is_new {
        true => draft
            .add_provider(name, &ProviderChange { auth_mode: Some("chatgpt".to_owned()), ..ProviderChange::default() }),
        false => Ok(()),
    };
    // The name becomes a folder's, so the config checks it first.
    let mut preview = file::draft(&home.config_file())?;
    add_provider(&mut preview)?;
    preview.finish(&file::variable)?;

    let login = LoginHome::new(home.data_dir(), name);
    create_codex_home(&login).with_context(|| format!("cannot create {}", login.path().display()))?;
    let status = codex(&login)?.arg("login").args(login_args).stdout(std::io::stderr()).status().await?;
    let owner = login.owner().filter(|_| status.success());
    let owner =
        owner.with_context(|| format!("Codex did not log in to ChatGPT; run `ferrodex account add {name}` again"))?;
    let save = |draft: &mut Draft| {
        add_provider(draft)?;
        draft.set(&["providers", name, "chatgptAccountId"], owner.account_id)?;
        Ok(format!("Added the login `{name}`. Pick `{name}/MODEL` in Codex, or run `ferrodex account use {name}`."))
    };
    format.edit_config(home, save).await
}

fn create_codex_home(login: &LoginHome) -> std::io::Result<()> {
    let mut folder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
    folder.recursive(true).create(login.path())?;
    let settings = login.path().join("config.toml");
    if settings.exists() { Ok(()) } else { fs::write(settings, "cli_auth_credentials_store = \"file\"\n") }
}

async fn remove(format: OutputFormat, home: &Home, name: &str) -> Result<ExitCode> {
    let config = home.read_config()?;
    ensure!(is_login(&config, name), "there is no login `{name}`; `ferrodex account list` shows them");
    let forget = |draft: &mut Draft| {
        if config.settings.chatgpt_login.as_deref() == Some(name) {
            draft.set_default_login(NATIVE)?;
        }
        draft.remove_provider(name)
    };
    let ((), mut warnings) = config_edit::save(home, forget).await?;
    let login = LoginHome::new(home.data_dir(), name);
    if login.path().exists() {
        let log_out = async { anyhow::Ok(codex(&login)?.arg("logout").stdin(Stdio::null()).output().await?.status) };
        if !log_out.await.is_ok_and(|status| status.success()) {
            warnings.push("Codex could not revoke the login; end its session in ChatGPT's settings".to_owned());
        }
        fs::remove_dir_all(login.path()).with_context(|| format!("cannot delete {}", login.path().display()))?;
    }
    format.print_done(&format!("Removed the login `{name}`."), &warnings)
}

async fn list(format: OutputFormat, home: &Home) -> Result<ExitCode> {
    let config = home.read_config()?;
    let discovery = Discovery::standalone(config.clone(), home.data_dir());
    let default_login = config.settings.chatgpt_login.as_deref().unwrap_or(NATIVE);
    let row = async |login: &Provider| {
        let windows = match login.is_named_login() {
            true => discovery.plan_windows(login).await,
            false => Err("Codex's own login; `ferrodex usage` has its last report".to_owned()),
        };
        LoginRow {
            email: LoginHome::new(home.data_dir(), &login.name).owner().and_then(|owner| owner.email),
            is_default: login.name == default_login,
            error: windows.as_ref().err().cloned(),
            windows: windows.unwrap_or_default(),
            name: login.name.clone(),
        }
    };
    let rows = join_all(config.providers.values().filter(|provider| provider.uses_chatgpt_login()).map(row)).await;
    let cells = |row: &LoginRow| {
        let windows =
            row.windows.iter().map(|window| format!("{}: {}", window.name(), window.description(Timestamp::now())));
        let usage = windows.chain(row.error.clone()).collect::<Vec<_>>().join("; ");
        [format!("{}{}", row.name, if row.is_default { " (default)" } else { "" }), or_dash(row.email.as_ref()), usage]
    };
    format.print_list(
        &rows,
        ["LOGIN", "EMAIL", "USAGE"],
        cells,
        "There is no login. `ferrodex account add NAME` adds one.",
    )
}

fn is_login(config: &ResolvedConfig, name: &str) -> bool {
    config.settings.providers.get(name).is_some_and(|provider| provider.auth_mode.as_deref() == Some("chatgpt"))
}

fn codex(login: &LoginHome) -> Result<Command> {
    let program = CodexInstall::locate()?.program.with_context(|| format!("Codex is not on PATH; {HOW_TO_INSTALL}"))?;
    let mut command = Command::new(program);
    command.env("CODEX_HOME", login.path());
    Ok(command)
}
