//! `ferrodex dashboard` opens a running proxy's dashboard in a browser, with a link that signs the user in.

use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result};
use ferrodex_server::atomic::{self, Mode};

use crate::daemon::instance::Instance;
use crate::home::Home;
use crate::{process, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The port of the proxy to use, when several are running
    #[arg(long)]
    port: Option<u16>,

    /// Only print the link
    #[arg(long)]
    no_open: bool,
}

pub(crate) async fn run(args: &Args, home: &Home) -> Result<ExitCode> {
    let instance = Instance::first_healthy(home, args.port)
        .await?
        .context("ferrodex is not running; start it with `ferrodex start` or `ferrodex serve`")?;
    let ticket = ferrodex_server::issue_ticket(home.data_dir()).context("cannot make a sign-in link")?;
    let link = format!("{}/#ticket={ticket}", instance.url());
    terminal::print(&link)?;
    let opened = !args.no_open && open_in_browser(&link, home).is_ok();
    let instruction = if opened { "If no browser opens, use this link" } else { "Open this link in a browser" };
    terminal::eprint(format_args!("{instruction}. It signs in once, within ten minutes."));
    Ok(ExitCode::SUCCESS)
}

/// Other users can see a program's arguments, and could redeem the ticket first. So the browser is given a private
/// file, which redirects to the link.
fn open_in_browser(link: &str, home: &Home) -> std::io::Result<()> {
    let file = home.data_dir().join("open-dashboard.html");
    let page =
        format!(r#"<!doctype html><meta http-equiv="refresh" content="0;url={link}"><a href="{link}">ferrodex</a>"#);
    atomic::write(&file, page.as_bytes(), Mode::Private)?;
    let mut command = browser_command();
    command.arg(file).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    process::detach(&mut command).spawn()?;
    Ok(())
}

/// A command that opens the file in its last argument. No shell is involved, so the path needs no quoting.
fn browser_command() -> Command {
    match std::env::var_os("BROWSER").filter(|browser| !browser.is_empty()) {
        Some(browser) => Command::new(browser),
        None if cfg!(target_os = "macos") => Command::new("open"),
        None if cfg!(windows) => Command::new("explorer"),
        None => Command::new("xdg-open"),
    }
}
