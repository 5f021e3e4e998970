//! `ferrodex dashboard`: opens the running proxy's pages, signed in.

use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result};

use crate::daemon::instance::Instance;
use crate::home::Home;
use crate::{process, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Which proxy, when several run from this home
    #[arg(long)]
    port: Option<u16>,

    /// Only print the link
    #[arg(long)]
    no_open: bool,
}

pub(crate) async fn run(args: &Args, home: &Home) -> Result<ExitCode> {
    let (instance, _) = Instance::healthy(home, args.port)
        .await?
        .context("ferrodex is not running; start it with `ferrodex start` or `ferrodex serve`")?;
    let ticket = ferrodex_server::issue_ticket(home.data_dir()).context("cannot make a sign-in link")?;
    let link = format!("{}/#ticket={ticket}", instance.url());
    terminal::say(&link)?;
    let is_opened = !args.no_open && {
        let mut browser = browser();
        browser.arg(link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        process::detach(&mut browser).spawn().is_ok()
    };
    let lead = if is_opened { "If no browser opens, use this link" } else { "Open this link in a browser" };
    terminal::note(format_args!("{lead}. It signs in once, within ten minutes."));
    Ok(ExitCode::SUCCESS)
}

/// A command that takes a URL as its last argument, with no shell between.
fn browser() -> Command {
    match std::env::var_os("BROWSER").filter(|browser| !browser.is_empty()) {
        Some(browser) => Command::new(browser),
        None if cfg!(target_os = "macos") => Command::new("open"),
        None if cfg!(windows) => Command::new("explorer"),
        None => Command::new("xdg-open"),
    }
}
