//! `ferrodex service`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use ferrodex_core::config::{CLIENT_KEY_VARIABLES, REPLICA_VARIABLES, Secret};
use ferrodex_server::Server;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::atomic::{self, Mode};
use crate::daemon::background;
use crate::daemon::instance::{Instance, Role};
use crate::daemon::service::Service;
use crate::home::{Home, folder_from_env};
use crate::{process, terminal};

/// A service does not inherit the shell's environment, so the variables that say where things are travel with it.
const PLACES: [&str; 7] =
    ["PATH", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "NO_PROXY", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR"];
const PROXIES: [&str; 6] = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Start ferrodex now and at every login; run it again to update the service
    Install(InstallArgs),
    /// Say whether the service is installed and running
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Stop the service and remove it
    Uninstall,
    /// What the service manager runs
    #[command(hide = true)]
    Run { launch_file: PathBuf },
}

#[derive(clap::Args)]
pub(crate) struct InstallArgs {
    /// The port to listen on, instead of the config's
    #[arg(long)]
    port: Option<u16>,

    /// As for `ferrodex start`
    #[arg(long)]
    force: bool,

    /// Save this shell's values of the variables that the config names, in a file that only you can read
    #[arg(long)]
    save_keys: bool,
}

/// How the service starts the proxy. It is a file of ours, since service definitions are readable by others.
#[derive(Serialize, Deserialize)]
struct Launch {
    args: Vec<String>,
    env: BTreeMap<String, String>,
}

pub(crate) async fn run(command: Command, home: &Home) -> Result<ExitCode> {
    match command {
        Command::Install(args) => install(&args, home).await?,
        Command::Status { json } => return status(json, home),
        Command::Uninstall => uninstall(home).await?,
        Command::Run { launch_file } => return start_proxy(&launch_file).await,
    }
    Ok(ExitCode::SUCCESS)
}

async fn install(args: &InstallArgs, home: &Home) -> Result<()> {
    let service = Service::locate(home)?;
    if let Some(running) = Instance::all(home)?.iter().find(|instance| instance.role == Role::Start) {
        bail!(
            "ferrodex is running at {}; stop it with `ferrodex stop`, so that the service can take over",
            running.url()
        );
    }
    Server::check(&crate::daemon::proxy::options(home, None)).await?;
    let keys = named_variables(home)?;
    let mut launch = Launch { args: vec!["start".into(), "--service".into()], env: BTreeMap::new() };
    launch.args.extend(args.port.map(|port| format!("--port={port}")));
    launch.args.extend(args.force.then(|| "--force".into()));
    let saved_keys = keys.iter().map(String::as_str).filter(|_| args.save_keys);
    for name in PLACES.into_iter().chain(PROXIES).chain(saved_keys) {
        launch.env.extend(env::var(name).map(|value| (name.to_owned(), value)));
    }
    for name in ["FERRODEX_HOME", "CODEX_HOME"] {
        launch
            .env
            .extend(folder_from_env(name)?.map(|folder| (name.to_owned(), folder.to_string_lossy().into_owned())));
    }

    stop_proxy(home).await?;
    atomic::write(&service.launch_file, &serde_json::to_vec_pretty(&launch)?, Mode::Private)?;
    service.install()?;
    let started = service.start(home).await?;
    terminal::say(format_args!(
        "Installed {}.\nferrodex is running at {} (pid {}), and will start at every login.",
        service.definition_file.display(),
        started.url(),
        started.pid
    ))?;
    let missing: Vec<_> = keys.into_iter().filter(|name| !launch.env.contains_key(name)).collect();
    if !missing.is_empty() {
        terminal::note(format_args!(
            "warning: the service may not see {}; where that is set, run `ferrodex service install --save-keys`",
            missing.join(", ")
        ));
    }
    Ok(())
}

/// The environment variables that the config refers to, and those that are set and stand in for a part of it.
fn named_variables(home: &Home) -> Result<BTreeSet<String>> {
    fn find(value: &Value, names: &mut BTreeSet<String>) {
        match value {
            Value::String(text) => names.extend(Secret::new(text).variable().map(str::to_owned)),
            Value::Array(values) => values.iter().for_each(|value| find(value, names)),
            Value::Object(members) => members.values().for_each(|value| find(value, names)),
            _ => {}
        }
    }
    let mut names = BTreeSet::new();
    find(ferrodex_server::config::file::draft(&home.config_file())?.value(), &mut names);
    // A preset in the config finds its key in a variable that the file need not name.
    let config = ferrodex_server::config::file::read(&home.config_file())?;
    let presets = config.providers.values().filter(|it| it.settings.api_key.is_none()).filter_map(|it| it.preset);
    let implied = presets
        .flat_map(|preset| preset.key_variables.iter().copied())
        .chain(CLIENT_KEY_VARIABLES)
        .chain(REPLICA_VARIABLES);
    names.extend(implied.filter(|name| env::var_os(name).is_some()).map(str::to_owned));
    Ok(names)
}

/// Exits with 0 only if the service is running.
fn status(json: bool, home: &Home) -> Result<ExitCode> {
    let (service, running) = (Service::locate(home)?, service_instance(home)?);
    let (installed, file) = (service.is_installed(), service.definition_file.to_string_lossy());
    let (pid, port) = running.as_ref().map(|instance| (instance.pid, instance.address.port())).unzip();
    if json {
        terminal::json(
            &json!({"installed": installed, "running": running.is_some(), "pid": pid, "port": port, "file": file}),
        )?;
    } else {
        terminal::say(match &running {
            Some(instance) => {
                format!("The service is running at {} (pid {}), from {file}.", instance.url(), instance.pid)
            }
            None if installed => format!(
                "The service is installed but not running; see {}. `ferrodex restart` starts it.",
                background::log_file(home).display()
            ),
            None => "The service is not installed. Install it with `ferrodex service install`.".to_owned(),
        })?;
    }
    Ok(if running.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn uninstall(home: &Home) -> Result<()> {
    let service = Service::locate(home)?;
    stop_proxy(home).await?;
    if !service.is_installed() {
        return terminal::say("The service is not installed.");
    }
    service.uninstall()?;
    terminal::say(format_args!("Stopped the service and removed {}.", service.definition_file.display()))
}

fn service_instance(home: &Home) -> Result<Option<Instance>> {
    Ok(Instance::all(home)?.into_iter().find(|instance| instance.role == Role::Service))
}

/// Stops the proxy in our own way, which lets running turns finish on every platform.
async fn stop_proxy(home: &Home) -> Result<()> {
    match service_instance(home)? {
        Some(instance) => instance.stop(home).await,
        None => Ok(()),
    }
}

async fn start_proxy(launch_file: &std::path::Path) -> Result<ExitCode> {
    let unreadable = || format!("cannot read {}; run `ferrodex service install` again", launch_file.display());
    let launch: Launch =
        serde_json::from_slice(&fs::read(launch_file).with_context(unreadable)?).with_context(unreadable)?;
    let log = background::open_log(&Home::at(launch_file.parent().with_context(unreadable)?))?;
    let mut command = process::ferrodex()?;
    command.args(launch.args).envs(launch.env).stdout(log.try_clone()?).stderr(log);
    if cfg!(windows) {
        // A logon task opens a console window, which would stay for as long as this process does.
        process::detach(&mut command).spawn().context("cannot start ferrodex")?;
        return Ok(ExitCode::SUCCESS);
    }
    process::hand_over(command).await
}
