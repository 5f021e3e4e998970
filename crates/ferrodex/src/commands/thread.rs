//! `ferrodex thread` acts on one thread. Other commands find the thread that the user means with [`find`].

use std::process::ExitCode;

use anyhow::{Context, Result};
use ferrodex_core::thread::short_id;
use ferrodex_store::threads::StoredThread;

use super::cooldown;
use super::output::OutputFormat;
use crate::home::Home;

#[derive(clap::Subcommand)]
pub(crate) enum ThreadCommand {
    /// Let a combo choose the thread's target afresh, so that a thread that failed over goes back to the first
    Reset {
        /// The thread's id, or its last 8 characters
        thread: String,

        #[command(flatten)]
        format: OutputFormat,
    },
}

pub(crate) async fn run(ThreadCommand::Reset { thread, format }: ThreadCommand, home: &Home) -> Result<ExitCode> {
    let StoredThread { id, key, .. } = find(home, &thread, None).await?;
    let mut route = vec!["threads", &id, "affinity"];
    route.extend((!key.is_empty()).then_some(key.as_str()));
    cooldown::delete_on_each_proxy(home, &route).await?;
    let message = format!(
        "The next turn of {} goes where a new thread would. That skips a target on cooldown, which `ferrodex cooldown \
         end` ends.",
        short_id(&id)
    );
    format.print_done(&message, &[])
}

/// Finds the thread whose id is `typed` or ends with it. With a key name, only that key's threads are searched.
pub(super) async fn find(home: &Home, typed: &str, key: Option<&str>) -> Result<StoredThread> {
    let found = home.with_database(async |database| match database.complete_thread_id(typed.trim(), key).await? {
        Some(id) => database.find_thread(&id, key).await,
        None => Ok(None),
    });
    let found = found.await?;
    found.with_context(|| format!("there is no thread `{typed}`; `ferrodex usage --by thread` lists them"))
}

/// The whole id of the thread that an optional argument names.
pub(super) async fn whole_id(home: &Home, typed: Option<&str>, key: Option<&str>) -> Result<Option<String>> {
    match typed {
        Some(typed) => Ok(Some(find(home, typed, key).await?.id)),
        None => Ok(None),
    }
}
