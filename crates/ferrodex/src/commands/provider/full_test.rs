//! `ferrodex provider test NAME --full` runs a short thread through a proxy of its own, and reports what worked.
//!
//! A step can pass only because the proxy repaired its request, so each verdict is also checked against the log.

mod steps;

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use ferrodex_core::catalog::ModelFacts;
use ferrodex_core::config::Provider;
use ferrodex_core::display::{dollars, number};
use ferrodex_core::log::record::LogRecord;
use ferrodex_core::log::record::REASONING_LEFT_OUT;
use ferrodex_server::{BasePath, Discovery};
use ferrodex_store::log::LogFilter;
use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::failure::FailureKind;

use self::steps::{MAX_INPUT_TOKENS, MAX_OUTPUT_TOKENS, MAX_REQUESTS, STREAM_STEP, Step, TestThread, Verdict};
use crate::clients::launcher;
use crate::commands::findings::{self, Finding, Severity};
use crate::commands::output::OutputFormat;
use crate::home::Home;
use crate::terminal::{self, Activity};

/// A request is billed a second time if its first reply is empty or malformed.
const MAX_BILLED_SENDS: u64 = 2 * MAX_REQUESTS;
const REPORT_IT: &str = "report it with the output of this command under --json";

pub(super) async fn run(format: OutputFormat, home: &Home, name: &str, model: Option<String>) -> Result<ExitCode> {
    let config = home.read_config()?;
    let provider = super::find(&config, name)?;
    ensure!(!provider.uses_chatgpt_login(), "only Codex has the login for `{name}`; test it with `ferrodex codex`");
    if let Err(problem) = &provider.access {
        bail!("{problem}");
    }
    let known = Discovery::standalone(config.clone(), home.data_dir()).current().await;
    let first_model = || config.offered_ids(provider).chain(known.ids(provider)).next().map(str::to_owned);
    let model =
        model.or_else(first_model).with_context(|| format!("`{name}` lists no model; name one with --model"))?;
    let model = model.strip_prefix(&format!("{name}/")).unwrap_or(&model);
    let facts = known.facts(&config, provider, model);
    let id = format!("{}/{model}", provider.name);
    terminal::eprint(cost_notice(&id, provider, &facts));

    let thread_id = format!("provider-test-{}", jiff::Timestamp::now().as_microsecond());
    let base_path = BasePath { secret: Some(home.owner_token()?), ..BasePath::default() };
    let steps = launcher::with_private_proxy(home, async |proxy| {
        let _activity = Activity::show("Running the test");
        Ok(TestThread::new(base_path.url(&proxy.url()), &id, &thread_id, &facts)?.run().await)
    });
    let steps = steps.await?;
    let filter = LogFilter { thread: Some(thread_id), ..LogFilter::default() };
    let rows = home.with_database(async |database| database.requests(&filter, u32::MAX).await).await?;
    let records: Vec<LogRecord> = rows.into_iter().rev().map(|row| row.record).collect();

    let mut findings = vec![Finding::ok("model", format!("{id}, with ferrodex {}", env!("CARGO_PKG_VERSION")))];
    findings.extend(steps.into_iter().map(|step| {
        let records = records.get(step.requests.clone()).unwrap_or_default();
        finding(step, records, provider)
    }));
    findings::report(&findings, format)
}

fn cost_notice(id: &str, provider: &Provider, facts: &ModelFacts) -> String {
    let input = MAX_BILLED_SENDS * MAX_INPUT_TOKENS;
    let output = MAX_BILLED_SENDS * MAX_OUTPUT_TOKENS;
    let cost = match &facts.price {
        Some(price) => {
            let input_price = price.cache_write.unwrap_or(price.input).max(price.input);
            format!(
                "That costs at most {}.",
                dollars((input as f64 * input_price + output as f64 * price.output) / 1e6)
            )
        }
        None if provider.address.is_local() => "A local server costs nothing.".to_owned(),
        None => "Its price is not known.".to_owned(),
    };
    format!(
        "Sending up to {MAX_REQUESTS} requests to {id}: at most {} tokens in and {} out. {cost}",
        number(input),
        number(output)
    )
}

fn finding(step: Step, records: &[LogRecord], provider: &Provider) -> Finding {
    let name = step.name;
    match step.verdict {
        Verdict::Refused(words) => {
            let kind = records.last().and_then(|record| record.error.as_ref()).map(|error| error.kind);
            Finding::fail(name, words, fix_for(kind, provider))
        }
        Verdict::NotTested(why) => {
            Finding::warn(name, format!("not tested, since {why}"), "nothing, unless you need it")
        }
        Verdict::Flawed(severity, problem) => {
            let problem = caveat(records, provider)
                .map_or(problem.clone(), |caveat| problem.replacen("; ", &format!(" ({caveat}); "), 1));
            Finding::from_error(severity, name, &problem, REPORT_IT)
        }
        // The proxy estimates missing counts for its client, so only the log shows that they were missing.
        Verdict::Works(_) if name == STREAM_STEP && records.iter().any(|record| record.usage_estimated) => {
            Finding::warn(name, "it reports no token counts, so costs are estimates", "turn on usage at the server")
        }
        Verdict::Works(message) => match caveat(records, provider) {
            Some(caveat) => Finding::warn(
                name,
                format!("{message}, but {caveat}"),
                format!("see `ferrodex quirks list`, or {REPORT_IT}"),
            ),
            None => Finding::ok(name, message),
        },
    }
}

/// What the proxy had to do for the step's requests to pass.
fn caveat(records: &[LogRecord], provider: &Provider) -> Option<String> {
    let mut errors = records.iter().flat_map(|record| &record.sends).filter_map(|send| send.error.as_ref());
    let refusal = errors.next().map(|error| format!("the provider first said: {}", error.message));
    let mut losses: Vec<String> = records.iter().flat_map(LogRecord::loss_descriptions).collect();
    if provider.protocol == UpstreamProtocol::Gemini {
        // Gemini shows only summaries of its reasoning, and needs back only its signatures.
        losses.retain(|loss| !loss.starts_with(REASONING_LEFT_OUT));
    }
    let losses = (!losses.is_empty()).then(|| format!("the log notes: {}", losses.join(", ")));
    [refusal, losses].into_iter().flatten().reduce(|refusal, losses| format!("{refusal}, and {losses}"))
}

fn fix_for(kind: Option<FailureKind>, provider: &Provider) -> String {
    match kind {
        Some(FailureKind::Auth) => provider.how_to_replace_key(None),
        Some(FailureKind::Quota) => "add credit at the provider".to_owned(),
        Some(FailureKind::UnknownModel) => {
            format!("choose a model of `ferrodex models list --provider {}`", provider.name)
        }
        Some(FailureKind::Overflow) => "give the model a larger context window".to_owned(),
        Some(FailureKind::Unreachable) => "check your network, and the provider's `baseUrl`".to_owned(),
        Some(kind) if kind.is_transient() => format!("try again later. If it stays, {REPORT_IT}"),
        _ => format!("add a quirk for what the provider names (see docs/providers.md), or {REPORT_IT}"),
    }
}

impl Verdict {
    fn failure(problem: &str) -> Self {
        Self::Flawed(Severity::Fail, problem.to_owned())
    }

    fn warning(problem: &str) -> Self {
        Self::Flawed(Severity::Warn, problem.to_owned())
    }
}
