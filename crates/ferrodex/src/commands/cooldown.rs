//! `ferrodex cooldown` ends cooldowns early, for example once a balance has been topped up.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use ferrodex_core::display::counted;
use reqwest::Method;
use serde_json::Value;

use super::output::OutputFormat;
use super::provider;
use crate::daemon::instance::Instance;
use crate::home::Home;

#[derive(clap::Subcommand)]
pub(crate) enum CooldownCommand {
    /// End the cooldowns that `status` shows, so that those providers are tried again
    End {
        /// Only the cooldowns of this provider
        provider: Option<String>,

        #[command(flatten)]
        format: OutputFormat,
    },
}

pub(crate) async fn run(CooldownCommand::End { provider, format }: CooldownCommand, home: &Home) -> Result<ExitCode> {
    let config = home.read_config()?;
    let mut route = vec!["cooldowns"];
    if let Some(name) = &provider {
        route.push(&provider::find(&config, name)?.name);
    }
    let replies = delete_on_each_proxy(home, &route).await?;
    let message = match replies.iter().filter_map(|reply| reply["ended"].as_u64()).sum() {
        0 => "There was no cooldown to end.".to_owned(),
        count => format!(
            "Ended {}. A thread that has moved stays where it is until `ferrodex thread reset THREAD`.",
            counted(count, "cooldown")
        ),
    };
    format.print_done(&message, &[])
}

/// Each running proxy has its own cooldowns and affinities, so each gets the request.
pub(super) async fn delete_on_each_proxy(home: &Home, route: &[&str]) -> Result<Vec<Value>> {
    let running = Instance::serving(home)?;
    ensure!(
        !running.is_empty(),
        "ferrodex is not running here, and only a running proxy avoids a target or keeps a thread on one; on a team's \
         gateway, run this beside one of the replicas"
    );
    let mut replies = Vec::new();
    for instance in running {
        replies.push(instance.call(home, Method::DELETE, route).await?);
    }
    Ok(replies)
}
