//! Generates sample traffic: thirty days of threads with sub-agents, on five models, with a few failures and repairs.

use std::path::Path;

use fastrand::Rng;
use ferrodex_core::log::record::{
    LogRecord, LoggedError, Loss, NoRetryReason, Outcome, SendReason, SendRecord, Transport,
};
use ferrodex_core::log::usage::{ChatGptPlan, PlanWindow};
use ferrodex_store::{Database, DatabaseLocation};
use ferrodex_wire::failure::FailureKind;
use ferrodex_wire::model::event::Usage;
use jiff::{SignedDuration, Timestamp};

const DAYS: f64 = 30.0;
/// A parent and its sub-agents take this many turns together.
const FAMILY_TURNS: u64 = 60;
const AGENTS: [&str; 3] = ["/root", "/root/explorer", "/root/reviewer"];
pub(crate) const KEYS: [&str; 4] = ["laptop", "desktop", "ci", "nightly-review"];

/// Each provider and model, with its price in dollars for a million input tokens.
pub(crate) const MODELS: [(&str, &str, Option<f64>); 5] = [
    ("openai", "gpt-5.6-sol", None),
    ("anthropic", "claude-sonnet-4-5", Some(3.0)),
    ("deepseek", "deepseek-chat", Some(0.3)),
    ("google", "gemini-3-pro", Some(2.0)),
    ("ollama", "qwen3-coder", Some(0.0)),
];

/// Logs `rows` requests in the database at `file`, the last of them just now.
pub(crate) async fn fill(file: &Path, rows: u64) {
    let mut database = Database::open(&DatabaseLocation::File(file.to_owned())).await.unwrap();
    let mut rng = Rng::with_seed(8);
    let now = Timestamp::now();
    let mut batch = Vec::new();
    for row in 0..rows {
        let days = DAYS * (1.0 - (row + 1) as f64 / rows as f64);
        // Some hours and days are busier than others.
        let wave = |per_day: f64, depth: f64| depth * (days * per_day * std::f64::consts::TAU).sin() / (per_day * 6.3);
        let age =
            SignedDuration::from_secs_f64((days + wave(1.0, -0.5) + wave(4.3, 0.22) + wave(0.14, 0.25)) * 86_400.0);
        batch.push(request(row, now - age - SignedDuration::from_secs(20), &mut rng));
        if batch.len() == 5000 || row + 1 == rows {
            database.append(&std::mem::take(&mut batch), rows).await.unwrap();
        }
    }
    database.close().await;
}

/// Returns a thread id in the family that made request number `row`. Agent 0 is the parent, and the rest are
/// sub-agents.
pub(crate) fn thread(row: u64, agent: usize) -> String {
    let family = row / FAMILY_TURNS;
    format!(
        "0199a{:03x}-52c1-7e40-9d1b-{:012x}",
        family % 4096,
        Rng::with_seed(family * 4 + agent as u64).u64(..1 << 48)
    )
}

fn request(row: u64, started_at: Timestamp, rng: &mut Rng) -> LogRecord {
    let family = (row / FAMILY_TURNS) as usize;
    let turn = row % FAMILY_TURNS;
    let agent = if turn < 5 || rng.bool() { 0 } else { rng.usize(..=family % 3) };
    let (provider, model, price) = MODELS[match agent {
        0 if turn < 35 || family.is_multiple_of(4) => 0,
        0 => 1,
        agent => 1 + (family + agent) % 4,
    }];
    let input = 12_000 + turn * 1500 + rng.u64(..4000);
    let cached = if rng.u8(..8) == 0 { 0 } else { input * rng.u64(80..99) / 100 };
    let output = rng.u64(60..1800);
    let first_output_ms = rng.u64(350..900) + if cached == 0 { rng.u64(..4000) } else { 0 };
    let window = |minutes, used_percent, left| PlanWindow {
        minutes,
        used_percent,
        resets_at: Some(started_at + SignedDuration::from_mins(left)),
    };
    let transport = if provider == "openai" { Transport::Websocket } else { Transport::Http };
    let outcome = Outcome::Completed;
    let send = SendRecord {
        duration_ms: None,
        reason: SendReason::First,
        provider: provider.to_owned(),
        model: model.to_owned(),
        key: None,
        transport,
        at_ms: 0,
        outcome,
        error: None,
        marked: 0,
        plan: None,
    };
    let mut record = LogRecord {
        client: Some("codex".to_owned()),
        project: Some("/src/shop".to_owned()),
        is_title: false,
        side_call: None,
        rules: Vec::new(),
        combo: None,
        id: format!("req_fdx{:028x}", rng.u128(..1 << 112)),
        started_at,
        thread: thread(row, agent),
        parent_thread: (agent > 0).then(|| thread(row, 0)),
        agent: Some(AGENTS[agent].to_owned()),
        client_key: Some(KEYS[family % KEYS.len()].to_owned()),
        usage_estimated: false,
        protocol: "responses".to_owned(),
        transport: Transport::Websocket,
        requested_model: format!("{}/{}", send.provider, send.model).replace("openai/", ""),
        provider: Some(send.provider.clone()),
        model: Some(send.model.clone()),
        outcome,
        status: 200,
        error: None,
        duration_ms: first_output_ms + output * 9,
        first_output_ms: Some(first_output_ms),
        added_micros: rng.u64(200..900),
        usage: Some(Usage { input, cached, cache_write: 0, output, reasoning: output / 3, ..Usage::default() }),
        cost: price.map(|price| price * (input - cached * 9 / 10 + output * 5) as f64 / 1e6),
        plan: price.is_none().then(|| ChatGptPlan {
            account: "5c01ab".to_owned(),
            windows: vec![window(300, 38.0, 134), window(10_080, 81.0, 3400)],
        }),
        send_count: 1,
        recovery_kinds: Vec::new(),
        sends: vec![send],
        withheld: None,
        losses: Vec::new(),
        skipped: Vec::new(),
        incomplete_reason: None,
        cache_miss: None,
        reply_fixes: Vec::new(),
    };
    match (record.sends[0].provider.as_str(), rng.u8(..100)) {
        ("openai", ..2) => repair(&mut record),
        ("google", ..20) => {
            fail(&mut record, FailureKind::Server, 503, "The model is overloaded. Please try again later.")
        }
        ("anthropic", ..3) => {
            fail(&mut record, FailureKind::RateLimited, 429, "This request would exceed your rate limit.")
        }
        _ => {}
    }
    record
}

/// Changes `record` into a request whose first send was rejected and whose second succeeded.
fn repair(record: &mut LogRecord) {
    let message = "Encrypted function output content could not be decrypted or decoded.".to_owned();
    let again = SendRecord { reason: SendReason::OpaqueBlobRejection, at_ms: 310, ..record.sends[0].clone() };
    let first = &mut record.sends[0];
    first.outcome = Outcome::Failed;
    first.marked = 1;
    first.error = Some(LoggedError { kind: FailureKind::Rejected, status: Some(400), message });
    record.send_count = 2;
    record.recovery_kinds = vec![again.reason];
    record.sends.push(again);
    record.losses.push(Loss { what: "message part withheld".to_owned(), count: 1 });
}

/// Changes `record` into a request whose only send failed.
fn fail(record: &mut LogRecord, kind: FailureKind, status: u16, message: &str) {
    let error = Some(LoggedError { kind, status: Some(status), message: message.to_owned() });
    record.sends[0].outcome = Outcome::Failed;
    record.sends[0].error = error.clone();
    record.outcome = Outcome::Failed;
    record.status = status;
    record.error = error;
    record.duration_ms = 420;
    record.usage = None;
    record.cost = None;
    record.first_output_ms = None;
    record.withheld = Some(NoRetryReason::BudgetSpent);
}
