//! `ferrodex health` and `ferrodex ready` are probes for scripts. Their JSON and exit codes match OpenCodex's.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::input::InstanceArgs;
use super::output::exit_code;
use crate::daemon::api::{self, HealthResponse, HealthRoute};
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

/// A proxy that has answered a probe.
struct Answer {
    status: String,
    pid: u32,
    address: SocketAddr,
}

pub(crate) async fn run_health(args: InstanceArgs, home: &Home) -> Result<ExitCode> {
    let answers = probe(home, args.port, HealthRoute::Healthz).await?;
    let healthy = answers.iter().find(|answer| answer.status == "ok");
    let message = match (healthy, answers.first(), Instance::on_port(home, args.port)?.first()) {
        (Some(answer), ..) => format!("ferrodex is healthy at http://{} (pid {}).", answer.address, answer.pid),
        (None, Some(answer), _) => format!("ferrodex is {}.", answer.status),
        (None, None, Some(silent)) => format!("ferrodex is not healthy: {}.", silent.describe_silence().await),
        (None, None, None) => args.not_running_message(),
    };
    let json = json!({
        "ok": healthy.is_some(),
        "pid": healthy.map(|answer| answer.pid),
        "port": healthy.map(|answer| answer.address.port()),
    });
    print_result(&args, &json, &message);
    Ok(exit_code(healthy.is_some()))
}

pub(crate) async fn run_ready(args: ReadyArgs, home: &Home) -> Result<ExitCode> {
    let deadline = Instant::now() + Duration::from_secs(if args.wait { args.timeout } else { 0 });
    let answer = loop {
        let answer = probe(home, args.instance.port, HealthRoute::Readyz).await?.into_iter().next();
        let is_final = answer.as_ref().is_some_and(|answer| matches!(answer.status.as_str(), "ready" | "failed"));
        if is_final || Instant::now() >= deadline {
            break answer;
        }
        sleep(WAIT_POLL_INTERVAL).await;
    };
    let status = answer.as_ref().map_or("unreachable", |answer| &answer.status);
    let is_ready = status == "ready";
    let message = if is_ready { "ferrodex is ready.".to_owned() } else { format!("ferrodex is not ready: {status}.") };
    let json = json!({
        "ready": is_ready,
        "status": status,
        "pid": answer.as_ref().map(|answer| answer.pid),
        "port": answer.as_ref().map(|answer| answer.address.port()),
    });
    print_result(&args.instance, &json, &message);
    Ok(exit_code(is_ready))
}

/// Asks this home's proxies. If a port is given and none of them has it, it asks whichever ferrodex listens there.
async fn probe(home: &Home, port: Option<u16>, route: HealthRoute) -> Result<Vec<Answer>> {
    let instances = Instance::on_port(home, port)?;
    let answer = |health: HealthResponse, address| Answer { status: health.status, pid: health.pid, address };
    let mut answers = Vec::new();
    for instance in &instances {
        answers.extend(instance.query(route, None).await.map(|health| answer(health, instance.address)));
    }
    if let Some(port) = port.filter(|_| instances.is_empty()) {
        let address = api::on_loopback(port);
        answers.extend(api::health(address, route, None).await.map(|health| answer(health, address)));
    }
    Ok(answers)
}

/// A failure to print is ignored, so that the exit code gives the result even if the output is closed.
fn print_result(args: &InstanceArgs, json: &Value, message: &str) {
    let _ = if args.json { terminal::print_json_line(json) } else { terminal::print(message) };
}
