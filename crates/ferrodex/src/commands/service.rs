//! `ferrodex service` installs, inspects and removes the service that starts ferrodex at login.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use ferrodex_core::config::{CLIENT_KEY_VARIABLES, REPLICA_VARIABLES, Secret};
use ferrodex_core::credential::SecretSource;
use ferrodex_server::Server;
use ferrodex_server::config::file;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::output::{OutputFormat, exit_code};
use crate::clients::claude::{ClaudeInstall, plan};
use crate::clients::settings::ClientName;
use crate::daemon::background;
use crate::daemon::instance::{Instance, ProxyRole};
use crate::daemon::service::Service;
use crate::daemon::stopping::{StopReason, StopRequest};
use crate::home::{Home, folder_from_env};
use crate::{process, terminal};
use ferrodex_server::atomic::{self, Mode};

/// A service does not inherit the shell's environment, so these variables and the next ones are saved for it.
const LOCATION_VARIABLES: [&str; 7] =
    ["PATH", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "NO_PROXY", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR"];
const PROXY_VARIABLES: [&str; 6] = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];
/// The variables that say where a cloud's login or a collector of traces is. They hold no secret.
const CLOUD_VARIABLES: [&str; 19] = [
    "AWS_PROFILE",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_CLOUD_PROJECT",
    "GOOGLE_CLOUD_LOCATION",
    "CLOUDSDK_CONFIG",
    "AZURE_TENANT_ID",
    "AZURE_CLIENT_ID",
    "AZURE_AUTHORITY_HOST",
    "AZURE_CONFIG_DIR",
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_PROTOCOL",
    "OTEL_TRACES_EXPORTER",
    "OTEL_SDK_DISABLED",
];

#[derive(clap::Subcommand)]
pub(crate) enum ServiceCommand {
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
    /// The command that the service manager runs
    #[command(hide = true)]
    Run { launch_file: PathBuf },
}

#[derive(clap::Args)]
pub(crate) struct InstallArgs {
    /// The port to listen on, instead of the config's
    #[arg(long)]
    port: Option<u16>,

    /// Wire only this client
    #[arg(long, value_name = "CLIENT")]
    only: Option<ClientName>,

    /// Override another URL or provider in a client's settings, as `ferrodex start --force` does
    #[arg(long)]
    force: bool,

    /// Save this shell's values of the variables that the config names, in a file that only you can read
    #[arg(long)]
    save_keys: bool,
}

/// The stored format of `service.json`, which says how the service starts the proxy.
///
/// It may hold keys, so it is a private file of its own. Other users can read a service definition.
#[derive(Serialize, Deserialize)]
struct ServiceLaunch {
    args: Vec<String>,
    env: BTreeMap<String, String>,
    /// Where ferrodex was when the service was installed.
    #[serde(default)]
    program: Option<PathBuf>,
}

impl ServiceLaunch {
    /// The installed ferrodex. If an upgrade has moved it, that is the one on `PATH`, or else this program.
    fn command(&self) -> Result<Command> {
        let on_path = || which::which_in_global("ferrodex", self.env.get("PATH")).ok()?.next();
        let installed =
            self.program.as_ref().and_then(|program| Some(program.clone()).filter(|it| it.exists()).or_else(on_path));
        installed.map_or_else(process::ferrodex_command, |program| Ok(Command::new(program)))
    }
}

pub(crate) async fn run(command: ServiceCommand, home: &Home) -> Result<ExitCode> {
    match command {
        ServiceCommand::Install(args) => install(&args, home).await?,
        ServiceCommand::Status { json } => return status(OutputFormat { json }, home),
        ServiceCommand::Uninstall => uninstall(home).await?,
        ServiceCommand::Run { launch_file } => return start_proxy(&launch_file).await,
    }
    Ok(ExitCode::SUCCESS)
}

async fn install(args: &InstallArgs, home: &Home) -> Result<()> {
    let service = Service::locate(home)?;
    if let Some(running) = Instance::all(home)?.iter().find(|instance| instance.mode.role == ProxyRole::Start) {
        bail!(
            "ferrodex is running at {}; stop it with `ferrodex stop`, so that the service can take over",
            running.url()
        );
    }
    Server::check(&home.server_options(), &file::variable).await?;
    let config_variables = config_variables(home)?;
    let launch = build_launch(args, home, &config_variables)?;

    stop_proxy(home).await?;
    atomic::write(&service.launch_file, &serde_json::to_vec_pretty(&launch)?, Mode::Private)?;
    service.install(&*home.read_config()?)?;
    let started = service.start(home).await?;
    terminal::print(format_args!(
        "Installed {}.\nferrodex is running at {} (pid {}), and will start at every login.",
        service.definition_file.display(),
        started.url(),
        started.pid
    ))?;
    let missing: Vec<_> = config_variables.into_iter().filter(|name| !launch.env.contains_key(name)).collect();
    if !missing.is_empty() {
        terminal::eprint(format_args!(
            "warning: the service may not see {}; where that is set, run `ferrodex service install --save-keys`",
            missing.join(", ")
        ));
    }
    Ok(())
}

fn build_launch(args: &InstallArgs, home: &Home, config_variables: &BTreeSet<String>) -> Result<ServiceLaunch> {
    let program = env::current_exe().ok();
    let mut launch = ServiceLaunch { args: vec!["start".into(), "--service".into()], env: BTreeMap::new(), program };
    if let Some(port) = args.port {
        launch.args.push(format!("--port={port}"));
    }
    if args.force {
        launch.args.push("--force".into());
    }
    launch.args.extend(args.only.map(|client| format!("--only={}", client.id())));
    let claude = ClaudeInstall::locate()?;
    if plan::other_endpoint_variable(&claude, home).is_none() {
        launch.args.push(format!("--claude-shell={}", if claude.has_login { "login" } else { "no-login" }));
    }

    let mut names: Vec<&str> = LOCATION_VARIABLES.into_iter().chain(PROXY_VARIABLES).chain(CLOUD_VARIABLES).collect();
    if args.save_keys {
        names.extend(config_variables.iter().map(String::as_str));
    }
    for name in names {
        if let Ok(value) = env::var(name) {
            launch.env.insert(name.to_owned(), value);
        }
    }
    // These are saved as absolute paths, because the service starts in another folder.
    for name in ["FERRODEX_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR"] {
        if let Some(folder) = folder_from_env(name)? {
            launch.env.insert(name.to_owned(), folder.to_string_lossy().into_owned());
        }
    }
    Ok(launch)
}

/// The environment variables that the config depends on.
///
/// These are the ones that it names as `${NAME}`, and the ones that ferrodex reads by default, if they are set.
fn config_variables(home: &Home) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    collect_references(file::draft(&home.config_file())?.value(), &mut names);

    let mut implicit_names: Vec<&str> = CLIENT_KEY_VARIABLES.into_iter().chain(REPLICA_VARIABLES).collect();
    for provider in home.read_config()?.providers.values() {
        // A preset that has no `apiKey` reads its key from one of its usual variables.
        if provider.settings.api_key.is_none()
            && let Some(preset) = provider.preset
        {
            implicit_names.extend(&preset.key_variables);
        }
        match provider.secret_source(None) {
            Some(SecretSource::Aws { profile: None, .. }) => {
                implicit_names.extend(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"])
            }
            Some(SecretSource::Entra { .. }) => implicit_names.push("AZURE_CLIENT_SECRET"),
            _ => {}
        }
    }
    names.extend(implicit_names.into_iter().filter(|name| env::var_os(name).is_some()).map(str::to_owned));
    Ok(names)
}

/// Adds the name in every `${NAME}` under `value`.
fn collect_references(value: &Value, names: &mut BTreeSet<String>) {
    match value {
        Value::String(text) => names.extend(Secret::new(text).variables()),
        Value::Array(items) => {
            for item in items {
                collect_references(item, names);
            }
        }
        Value::Object(fields) => {
            for field in fields.values() {
                collect_references(field, names);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// Exits with 0 only if the service is running.
fn status(format: OutputFormat, home: &Home) -> Result<ExitCode> {
    let service = Service::locate(home)?;
    let running = service_instance(home)?;
    let installed = service.is_installed();
    let file = service.definition_file.to_string_lossy();
    if format.json {
        terminal::print_json(&json!({
            "installed": installed,
            "running": running.is_some(),
            "pid": running.as_ref().map(|instance| instance.pid),
            "port": running.as_ref().map(|instance| instance.address.port()),
            "file": file,
        }))?;
    } else {
        terminal::print(match &running {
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
    Ok(exit_code(running.is_some()))
}

async fn uninstall(home: &Home) -> Result<()> {
    let service = Service::locate(home)?;
    stop_proxy(home).await?;
    if !service.is_installed() {
        return terminal::print("The service is not installed.");
    }
    service.uninstall()?;
    terminal::print(format_args!("Stopped the service and removed {}.", service.definition_file.display()))
}

fn service_instance(home: &Home) -> Result<Option<Instance>> {
    Ok(Instance::all(home)?.into_iter().find(|instance| instance.mode.role == ProxyRole::Service))
}

/// Stops the service's proxy as `ferrodex stop` does. Unlike a stop by the service manager, that lets the running turns
/// finish on every platform.
async fn stop_proxy(home: &Home) -> Result<()> {
    match service_instance(home)? {
        Some(instance) => instance.stop(home, StopRequest { reason: StopReason::Stop, now: false }).await,
        None => Ok(()),
    }
}

/// Starts the proxy as the launch file says, with its output in the log file.
async fn start_proxy(launch_file: &Path) -> Result<ExitCode> {
    let unreadable = || format!("cannot read {}; run `ferrodex service install` again", launch_file.display());
    let bytes = fs::read(launch_file).with_context(unreadable)?;
    let launch: ServiceLaunch = serde_json::from_slice(&bytes).with_context(unreadable)?;
    // This process lacks the saved environment, so it finds the data folder from the launch file, which is in it.
    let data_dir = launch_file.parent().with_context(unreadable)?;
    let log = background::open_log(&Home::at(data_dir))?;
    let mut command = launch.command()?;
    command.args(launch.args).envs(launch.env).stdout(log.try_clone()?).stderr(log);
    if cfg!(windows) {
        // A logon task opens a console window, which would stay for as long as this process does.
        process::detach(&mut command).spawn().context("cannot start ferrodex")?;
        return Ok(ExitCode::SUCCESS);
    }
    process::exec(command).await
}
