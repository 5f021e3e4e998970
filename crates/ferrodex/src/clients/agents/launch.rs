//! Runs an agent through a proxy for one run. Its settings go in variables, flags and temporary files, so none of its
//! own files is edited.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use ferrodex_core::log::record::LogRecord;
use ferrodex_server::BasePath;
use ferrodex_server::atomic::create_private_dir;
use ferrodex_store::log::LogFilter;
use ferrodex_wire::id;

use super::Agent;
use super::offer::{Offer, agent_url};
use crate::clients::endpoint::ProxyEndpoint;
use crate::clients::gateway::connection::GatewayConnection;
use crate::clients::{launcher, no_proxy};
use crate::daemon::instance::Instance;
use crate::home::Home;
use crate::{process, terminal};

/// How far back in the log the agent's last model is looked for.
const MAX_ROWS_SEARCHED: u32 = 500;

/// How to run an agent.
pub(super) struct Launcher {
    /// The command that installs it.
    pub(super) install: &'static str,
    /// The flags that choose its model.
    pub(super) model_flags: &'static [&'static str],
    /// What it needs before a model's id to send that model to ferrodex.
    pub(super) model_prefix: &'static str,
    /// What it allows after a model's id.
    pub(super) model_suffixes: &'static [&'static str],
    /// Gives the command its settings and its arguments.
    pub(super) prepare: fn(&AgentRun<'_>, &mut Command) -> Result<()>,
}

pub(super) struct AgentRun<'a> {
    pub(super) offer: &'a Offer,
    /// The user's arguments, with any model in the form that the agent needs.
    pub(super) args: &'a [OsString],
    pub(super) names_model: bool,
    /// A private folder that is removed after the run.
    pub(super) folder: &'a Path,
}

/// Runs `agent` through the team's gateway if one is connected, or else a running proxy, or else a private one.
pub(crate) async fn run(agent: &Agent, mut args: Vec<OsString>, home: &Home) -> Result<ExitCode> {
    let launcher = agent.launcher.as_ref().with_context(|| format!("{} has no launcher", agent.title))?;
    let program = which::which(agent.id)
        .ok()
        .with_context(|| format!("`{}` is not on your PATH; install it with `{}`", agent.id, launcher.install))?;
    let named_model = launcher.rewrite_model(&mut args);
    let last_model = if named_model.is_none() { last_model(agent, home).await } else { None };
    // The settings can hold a key or the owner token.
    create_private_dir(home.data_dir())?;
    let folder = tempfile::Builder::new().prefix(&format!("{}-run-", agent.id)).tempdir_in(home.data_dir())?;

    let run_through = async |endpoint: ProxyEndpoint<'_>| {
        let mut offer = match Offer::fetch(endpoint, agent, named_model.as_deref().or(last_model.as_deref())).await {
            Err(_) if last_model.is_some() => Offer::fetch(endpoint, agent, None).await?,
            offer => offer?,
        };
        if named_model.is_none() {
            terminal::eprint(format_args!("Starting on {}. `--model` chooses another.", offer.first_model().id));
        }
        let project = env::current_dir().ok();
        let project = project.as_deref().and_then(Path::to_str);
        offer.url = agent_url(agent, &offer.url, Some(&id::mint("").decode()), project);
        let mut command = Command::new(&program);
        let run = AgentRun { offer: &offer, args: &args, names_model: named_model.is_some(), folder: folder.path() };
        (launcher.prepare)(&run, &mut command)?;
        command.envs(no_proxy::variables());
        process::supervise(command).await
    };
    if let Some(GatewayConnection { gateway, .. }) = GatewayConnection::load(home) {
        let url = &gateway.url;
        terminal::eprint(format_args!(
            "Using the gateway at {url}. For your own providers, run `ferrodex disconnect`."
        ));
        return run_through(ProxyEndpoint::Gateway(&gateway)).await;
    }
    let base_path = BasePath { secret: Some(home.owner_token()?), ..BasePath::default() };
    let run_on = async |proxy: &Instance| run_through(ProxyEndpoint::OneRun(&base_path.url(&proxy.url()))).await;
    match launcher::usable_proxy(home, named_model.as_deref().or(last_model.as_deref())).await? {
        Some(running) => run_on(&running).await,
        None => launcher::with_private_proxy(home, run_on).await,
    }
}

impl Launcher {
    /// Gives each model in `args` the prefix that leads to ferrodex, and returns the id of the last.
    fn rewrite_model(&self, args: &mut [OsString]) -> Option<String> {
        let mut model = None;
        let mut follows_flag = false;
        for arg in args.iter_mut().take_while(|arg| *arg != "--") {
            let text = arg.to_str().unwrap_or_default().to_owned();
            let flag_and_value = match text.split_once('=') {
                _ if follows_flag => Some((String::new(), &*text)),
                Some((flag, value)) if self.model_flags.contains(&flag) => Some((format!("{flag}="), value)),
                _ => None,
            };
            follows_flag = !follows_flag && self.model_flags.contains(&&*text);
            if let Some((flag, value)) = flag_and_value {
                let value = value.strip_prefix(self.model_prefix).unwrap_or(value);
                *arg = format!("{flag}{}{value}", self.model_prefix).into();
                let id = self.model_suffixes.iter().find_map(|suffix| value.strip_suffix(suffix)).unwrap_or(value);
                model = Some(id.to_owned());
            }
        }
        model
    }
}

/// The model that the agent's latest thread on this machine asked for.
async fn last_model(agent: &Agent, home: &Home) -> Option<String> {
    let name = agent.kind?.name();
    let filter = LogFilter { key: Some(String::new()), ..LogFilter::default() };
    let rows = home.with_database(async |database| database.requests(&filter, MAX_ROWS_SEARCHED).await).await.ok()?;
    let is_turn = |record: &LogRecord| {
        let is_main = !record.thread.is_empty() && record.parent_thread.is_none() && record.side_call.is_none();
        record.client.as_deref() == Some(name) && is_main && record.provider.is_some()
    };
    rows.into_iter().map(|row| row.record).find(is_turn).map(|record| record.requested_model)
}
