//! `ferrodex dashboard` opens the dashboard in a browser, with a link that signs the user in.
//!
//! If no proxy is running, it starts a private one in the background, which ends once its pages are closed.

use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ferrodex_server::atomic::{self, Mode};
use ferrodex_server::{Options, Purpose};
use tokio::time::sleep;

use crate::clients::wiring;
use crate::daemon::instance::{Instance, ProxyRole, StartMode};
use crate::daemon::{background, proxy};
use crate::home::Home;
use crate::{process, terminal};

/// An open page fetches itself again every few seconds, so this long without a request means that none is open.
const IDLE_TIMEOUT: Duration = Duration::from_mins(15);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The port of the proxy to use, when several are running
    #[arg(long)]
    port: Option<u16>,

    /// Only print the link
    #[arg(long)]
    no_open: bool,

    /// Act as the private proxy
    #[arg(long, hide = true)]
    serve: bool,
}

pub(crate) async fn run(args: &Args, home: &Home) -> Result<ExitCode> {
    if args.serve {
        return serve(home).await;
    }
    let instance = find_or_start_proxy(home, args.port).await?;
    let ticket = ferrodex_server::issue_ticket(home.data_dir()).context("cannot make a sign-in link")?;
    let link = format!("{}/#ticket={ticket}", instance.url());
    terminal::print(&link)?;
    let opened = !args.no_open && open_in_browser(&link, home).is_ok();
    let instruction = if opened { "If no browser opens, use this link" } else { "Open this link in a browser" };
    terminal::eprint(format_args!("{instruction}. It signs in once, within ten minutes."));
    Ok(ExitCode::SUCCESS)
}

async fn find_or_start_proxy(home: &Home, port: Option<u16>) -> Result<Instance> {
    for instance in Instance::including_private(home)? {
        let is_wanted = port.is_none_or(|port| port == instance.address.port());
        if is_wanted && instance.health(None).await.is_some_and(|health| health.status == "ok") {
            return Ok(instance);
        }
    }
    ensure!(port.is_none(), "ferrodex is not running on that port; leave --port out");
    let mut command = process::ferrodex_command()?;
    command.args(["dashboard", "--serve"]);
    let instance = background::spawn(home, command).await?;
    terminal::eprint(
        "No proxy is running, so the dashboard runs by itself, until its pages have been closed for a while.",
    );
    Ok(instance)
}

async fn serve(home: &Home) -> Result<ExitCode> {
    let options = Options { port: Some(0), wiring: wiring::probe(home), ..home.server_options() };
    let (server, registration) =
        proxy::bind(home, options, Purpose::Dashboard, StartMode::of(ProxyRole::Dashboard)).await?;
    let handle = server.handle();
    let idle = async {
        while let Some(time_left) = IDLE_TIMEOUT.checked_sub(handle.time_since_last_request()) {
            sleep(time_left).await;
        }
    };
    proxy::serve_until_stopped(server, &registration, async |stop| {
        registration.announce(&[], &[]);
        tokio::select! {
            _ = stop.requested() => {}
            () = idle => {}
        }
        Ok(ExitCode::SUCCESS)
    })
    .await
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
