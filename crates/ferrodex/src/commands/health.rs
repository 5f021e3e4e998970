//! `ferrodex health` and `ferrodex ready` are probes for scripts. Their JSON and exit codes match OpenCodex's.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::input::InstanceArgs;
use super::output::exit_code;
use crate::daemon::instance::{Instance, WAIT_POLL_INTERVAL};
use crate::home::Home;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct ReadyArgs {
    #[command(flatten)]
    instance: InstanceArgs,

    /// Wait until it is ready
    #[arg(long)]
    wait: bool,

    /// How long to wait, from 1 to 300
    #[arg(long, value_name = "SECONDS", requires = "wait", default_value_t = 45)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=300))]
    timeout: u64,
}

/// The result of one query of `/readyz`.
struct Readiness {
    /// The status that the proxy returned, or `unreachable`.
    status: String,
    /// The proxy that answered.
    instance: Option<Instance>,
}

pub(crate) async fn run_health(args: InstanceArgs, home: &Home) -> Result<ExitCode> {
    let healthy = Instance::first_healthy(home, args.port).await?;
    let message = match &healthy {
        Some(instance) => format!("ferrodex is healthy at {} (pid {}).", instance.url(), instance.pid),
        None => args.not_running_message(),
    };
    let json = json!({
        "ok": healthy.is_some(),
        "pid": healthy.as_ref().map(|instance| instance.pid),
        "port": healthy.as_ref().map(|instance| instance.address.port()),
    });
    print_result(&args, &json, &message);
    Ok(exit_code(healthy.is_some()))
}

pub(crate) async fn run_ready(args: ReadyArgs, home: &Home) -> Result<ExitCode> {
    let deadline = Instant::now() + Duration::from_secs(if args.wait { args.timeout } else { 0 });
    let Readiness { status, instance } = loop {
        let readiness = query_readiness(home, args.instance.port).await?;
        let is_final = matches!(readiness.status.as_str(), "ready" | "failed");
        if is_final || Instant::now() >= deadline {
            break readiness;
        }
        sleep(WAIT_POLL_INTERVAL).await;
    };
    let is_ready = status == "ready";
    let message = if is_ready { "ferrodex is ready.".to_owned() } else { format!("ferrodex is not ready: {status}.") };
    let json = json!({
        "ready": is_ready,
        "status": status,
        "pid": instance.as_ref().map(|instance| instance.pid),
        "port": instance.as_ref().map(|instance| instance.address.port()),
    });
    print_result(&args.instance, &json, &message);
    Ok(exit_code(is_ready))
}

async fn query_readiness(home: &Home, port: Option<u16>) -> Result<Readiness> {
    if let Some(instance) = Instance::on_port(home, port)?.into_iter().next()
        && let Some(response) = instance.readiness().await
    {
        return Ok(Readiness { status: response.status, instance: Some(instance) });
    }
    Ok(Readiness { status: "unreachable".to_owned(), instance: None })
}

/// A failure to print is ignored, so that the exit code gives the result even if the output is closed.
fn print_result(args: &InstanceArgs, json: &Value, message: &str) {
    let _ = if args.json { terminal::print_json_line(json) } else { terminal::print(message) };
}
