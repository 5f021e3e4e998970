//! `/metrics`, in Prometheus's text format. Every figure counts from the start of this process.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::extract;
use axum::response::IntoResponse;
use ferrodex_core::log::record::{LogRecord, Outcome, SendReason};
use ferrodex_core::log::usage::Totals;
use ferrodex_store::StoreHealth;
use http::header::CONTENT_TYPE;

use crate::state::State;

/// Clients choose the model's name, so once there are this many, each further one counts as [`OTHER`].
const MAX_MODELS: usize = 100;
const OTHER: &str = "(other)";

const FIRST_OUTPUT_SECONDS: [f64; 10] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0];
const ADDED_SECONDS: [f64; 10] = [0.000_1, 0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.05, 0.25, 1.0];

#[derive(Default)]
pub(crate) struct Metrics(Mutex<Figures>);

#[derive(Default)]
struct Figures {
    in_flight: u64,
    added: Histogram,
    /// By name, which is one of the config's or a preset's, or empty for a request that was never sent.
    providers: BTreeMap<String, ProviderFigures>,
    model_count: usize,
}

#[derive(Default)]
struct ProviderFigures {
    sends: BTreeMap<(SendReason, Outcome), u64>,
    first_output: Histogram,
    models: BTreeMap<String, ModelFigures>,
}

#[derive(Default)]
struct ModelFigures {
    outcomes: BTreeMap<Outcome, u64>,
    totals: Totals,
}

#[derive(Default)]
struct Histogram {
    /// For each bound, the observations that were no larger.
    within: [u64; 10],
    count: u64,
    sum: f64,
}

impl Histogram {
    fn observe(&mut self, bounds: &[f64], seconds: f64) {
        self.within.iter_mut().zip(bounds).for_each(|(within, bound)| *within += u64::from(seconds <= *bound));
        self.count += 1;
        self.sum += seconds;
    }
}

impl Metrics {
    fn figures(&self) -> MutexGuard<'_, Figures> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Must be followed by one call of [`Self::turn_ended`].
    pub(crate) fn turn_began(&self) {
        self.figures().in_flight += 1;
    }

    pub(crate) fn turn_ended(&self) {
        self.figures().in_flight -= 1;
    }

    pub(crate) fn in_flight(&self) -> u64 {
        self.figures().in_flight
    }

    pub(crate) fn observe(&self, record: &LogRecord) {
        let Figures { added, providers, model_count, .. } = &mut *self.figures();
        for send in &record.sends {
            *providers
                .entry(send.provider.clone())
                .or_default()
                .sends
                .entry((send.reason, send.outcome))
                .or_default() += 1;
        }
        if !record.sends.is_empty() {
            added.observe(&ADDED_SECONDS, record.added_micros as f64 / 1e6);
        }
        let provider = providers.entry(record.provider.clone().unwrap_or_default()).or_default();
        if let Some(millis) = record.first_output_ms {
            provider.first_output.observe(&FIRST_OUTPUT_SECONDS, millis as f64 / 1e3);
        }
        let model = match record.model.as_deref().unwrap_or_default() {
            known if provider.models.contains_key(known) => known,
            new if *model_count < MAX_MODELS => {
                *model_count += 1;
                new
            }
            _ => OTHER,
        };
        let model = provider.models.entry(model.to_owned()).or_default();
        *model.outcomes.entry(record.outcome).or_default() += 1;
        model.totals += &Totals::of(record);
    }
}

pub(crate) async fn answer(extract::State(state): extract::State<Arc<State>>) -> impl IntoResponse {
    let mut page = Page::default();
    page.turns(&state.metrics.figures());
    page.store(&state.store.health());
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.text)
}

#[derive(Default)]
struct Page {
    text: String,
    /// The family that samples belong to.
    name: &'static str,
}

impl Page {
    fn turns(&mut self, figures: &Figures) {
        let providers = || figures.providers.iter().map(|(name, figures)| (("provider", name.as_str()), figures));
        let models = || {
            providers().flat_map(|(provider, figures)| {
                figures.models.iter().map(move |(name, figures)| (provider, ("model", name.as_str()), figures))
            })
        };
        let sends = || providers().flat_map(|(provider, figures)| figures.sends.iter().map(move |it| (provider, it)));

        self.family("requests_total", "counter", "Requests that have ended, by the target of their last send.");
        for (provider, model, figures) in models() {
            for (outcome, count) in &figures.outcomes {
                self.sample("", &[provider, model, ("outcome", outcome.name())], count);
            }
        }
        self.family("sends_total", "counter", "Sends to an upstream, by why they were made.");
        for (provider, ((reason, outcome), count)) in sends() {
            self.sample("", &[provider, ("reason", &reason_name(*reason)), ("outcome", outcome.name())], count);
        }
        self.family("repairs_total", "counter", "Sends that went without something that the upstream had rejected.");
        for (provider, ((reason, outcome), count)) in sends().filter(|(_, ((reason, _), _))| reason.is_repair()) {
            self.sample("", &[provider, ("reason", &reason_name(*reason)), ("outcome", outcome.name())], count);
        }
        self.family(
            "tokens_total",
            "counter",
            "Tokens. Input includes both cache kinds, and output includes reasoning.",
        );
        for (provider, model, ModelFigures { totals, .. }) in models() {
            let Totals { input, cached, cache_write, output, reasoning, .. } = *totals;
            let kinds = ["input", "cached", "cache_write", "output", "reasoning"];
            for (kind, count) in kinds.into_iter().zip([input, cached, cache_write, output, reasoning]) {
                self.sample("", &[provider, model, ("kind", kind)], count);
            }
        }
        self.family("cost_dollars_total", "counter", "The cost of the requests that have a price.");
        for (provider, model, figures) in models().filter(|(.., figures)| figures.totals.priced > 0) {
            self.sample("", &[provider, model], figures.totals.dollars);
        }
        self.family("first_token_seconds", "histogram", "The time from a request's arrival to its first output.");
        for (provider, figures) in providers().filter(|(_, figures)| figures.first_output.count > 0) {
            self.histogram(&[provider], &FIRST_OUTPUT_SECONDS, &figures.first_output);
        }
        self.family("added_seconds", "histogram", "The time that ferrodex takes before a request's first send.");
        self.histogram(&[], &ADDED_SECONDS, &figures.added);
        self.family("streams_in_flight", "gauge", "Requests that have begun and not ended.");
        self.sample("", &[], figures.in_flight);
    }

    fn store(&mut self, health: &StoreHealth) {
        self.family("store_up", "gauge", "1 while the database works, and 0 while turns go on from memory.");
        self.sample("", &[], u8::from(health.ok));
        self.family("store_unsaved", "gauge", "Ledger entries and log rows that wait to be written.");
        self.sample("", &[("kind", "entry")], health.unsaved_entries);
        self.sample("", &[("kind", "request")], health.unsaved_requests);
        self.family("store_dropped_total", "counter", "Ledger entries and log rows that were never written.");
        self.sample("", &[("kind", "entry")], health.dropped_entries);
        self.sample("", &[("kind", "request")], health.dropped_requests);
    }

    fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.name = name;
        let _ = writeln!(self.text, "# HELP ferrodex_{name} {help}\n# TYPE ferrodex_{name} {kind}");
    }

    fn histogram(&mut self, labels: &[(&str, &str)], bounds: &[f64], histogram: &Histogram) {
        let buckets = bounds.iter().map(f64::to_string).zip(histogram.within);
        for (bound, count) in buckets.chain([("+Inf".to_owned(), histogram.count)]) {
            self.sample("_bucket", &[labels, &[("le", &bound)]].concat(), count);
        }
        self.sample("_sum", labels, histogram.sum);
        self.sample("_count", labels, histogram.count);
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let labels = fmt::from_fn(|f| {
            for (at, (name, value)) in labels.iter().enumerate() {
                let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
                write!(f, "{}{name}=\"{value}\"", if at == 0 { '{' } else { ',' })?;
            }
            f.write_str(if labels.is_empty() { "" } else { "}" })
        });
        let _ = writeln!(self.text, "ferrodex_{}{suffix}{labels} {value}", self.name);
    }
}

/// As the log has it.
fn reason_name(reason: SendReason) -> String {
    serde_json::json!(reason).as_str().unwrap_or_default().to_owned()
}
