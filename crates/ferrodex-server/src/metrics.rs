//! The Prometheus metrics. Every counter starts from zero with the process.

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, PoisonError};

use ferrodex_core::log::record::LogRecord;
use ferrodex_core::log::usage::Totals;
use ferrodex_store::StoreHealth;
use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::traces::serialised_name;

const PREFIX: &str = "ferrodex";

/// Clients choose the model's name, so only this many get a label of their own. Later ones count as [`OTHER_MODEL`].
const MAX_MODELS: usize = 100;
const OTHER_MODEL: &str = "(other)";

const FIRST_OUTPUT_SECONDS: [f64; 10] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0];
const ADDED_SECONDS: [f64; 10] = [0.000_1, 0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.05, 0.25, 1.0];

/// The provider is one of the config's or a preset's, or is empty for a request that was never sent.
#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ModelLabels {
    provider: String,
    model: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct SendLabels {
    provider: String,
    reason: String,
    outcome: &'static str,
}

/// One label, as its name and its value.
type Label<Value = &'static str> = [(&'static str, Value); 1];

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<(ModelLabels, Label), Counter>,
    sends: Family<SendLabels, Counter>,
    repairs: Family<SendLabels, Counter>,
    tokens: Family<(ModelLabels, Label), Counter>,
    cost: Family<ModelLabels, Counter<f64, AtomicU64>>,
    cache_miss_tokens: Family<Label, Counter>,
    first_output: Family<Label<String>, Histogram>,
    added: Histogram,
    in_flight: Gauge<u64, AtomicU64>,
    /// The models that have a label of their own.
    labelled_models: Mutex<HashSet<ModelLabels>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix(PREFIX),
            requests: Family::default(),
            sends: Family::default(),
            repairs: Family::default(),
            tokens: Family::default(),
            cost: Family::default(),
            cache_miss_tokens: Family::default(),
            first_output: Family::new_with_constructor(|| Histogram::new(FIRST_OUTPUT_SECONDS)),
            added: Histogram::new(ADDED_SECONDS),
            in_flight: Gauge::default(),
            labelled_models: Mutex::default(),
        };
        let Self {
            registry,
            requests,
            sends,
            repairs,
            tokens,
            cost,
            cache_miss_tokens,
            first_output,
            added,
            in_flight,
            ..
        } = &mut metrics;
        registry.register("requests", "Requests that have ended, by the target of their last send", requests.clone());
        registry.register("sends", "Sends to an upstream, by why they were made", sends.clone());
        registry.register("repairs", "Sends that left out something that the upstream had rejected", repairs.clone());
        registry.register(
            "tokens",
            "Tokens. Input includes both cache kinds, and output includes reasoning",
            tokens.clone(),
        );
        registry.register("cost_dollars", "The cost of the requests that have a price", cost.clone());
        registry.register(
            "first_token_seconds",
            "The time from a request's arrival to its first output",
            first_output.clone(),
        );
        registry.register(
            "cache_miss_tokens",
            "Input that a thread had sent before, and that missed the cache",
            cache_miss_tokens.clone(),
        );
        registry.register("added_seconds", "The time that ferrodex takes before a request's first send", added.clone());
        registry.register("streams_in_flight", "Requests that have begun and not ended", in_flight.clone());
        metrics
    }
}

impl Metrics {
    /// Must be followed by one call of [`Self::turn_ended`].
    pub(crate) fn turn_began(&self) {
        self.in_flight.inc();
    }

    pub(crate) fn turn_ended(&self) {
        self.in_flight.dec();
    }

    pub(crate) fn in_flight(&self) -> u64 {
        self.in_flight.get()
    }

    /// Counts a request that has ended.
    pub(crate) fn observe(&self, record: &LogRecord) {
        for send in &record.sends {
            let labels = SendLabels {
                provider: send.provider.clone(),
                reason: serialised_name(send.reason),
                outcome: send.outcome.name(),
            };
            self.sends.get_or_create(&labels).inc();
            if send.reason.is_repair() {
                self.repairs.get_or_create(&labels).inc();
            }
        }
        if !record.sends.is_empty() {
            self.added.observe(record.added_micros as f64 / 1e6);
        }

        if let Some(miss) = &record.cache_miss {
            self.cache_miss_tokens.get_or_create(&[("cause", miss.cause.name())]).inc_by(miss.tokens);
        }

        let model = self.model_labels(record);
        if let Some(millis) = record.first_output_ms {
            self.first_output.get_or_create(&[("provider", model.provider.clone())]).observe(millis as f64 / 1e3);
        }
        let totals = Totals::of(record);
        if totals.priced > 0 {
            self.cost.get_or_create(&model).inc_by(totals.dollars);
        }

        let mut labels = (model, [("outcome", record.outcome.name())]);
        self.requests.get_or_create(&labels).inc();
        for (kind, count) in [
            ("input", totals.input),
            ("cached", totals.cached),
            ("cache_write", totals.cache_write),
            ("output", totals.output),
            ("reasoning", totals.reasoning),
        ] {
            labels.1 = [("kind", kind)];
            self.tokens.get_or_create(&labels).inc_by(count);
        }
    }

    fn model_labels(&self, record: &LogRecord) -> ModelLabels {
        let mut labels = ModelLabels {
            provider: record.provider.clone().unwrap_or_default(),
            model: record.model.clone().unwrap_or_default(),
        };
        let mut labelled = self.labelled_models.lock().unwrap_or_else(PoisonError::into_inner);
        if labelled.contains(&labels) {
            return labels;
        }
        if labelled.len() < MAX_MODELS {
            labelled.insert(labels.clone());
        } else {
            OTHER_MODEL.clone_into(&mut labels.model);
        }
        labels
    }

    /// All metrics in the OpenMetrics text format.
    pub(crate) fn encode(&self, store: &StoreHealth) -> String {
        let mut page = String::new();
        // Writing to a string cannot fail.
        let _ = text::encode_registry(&mut page, &self.registry);
        let _ = text::encode(&mut page, &store_registry(store));
        page
    }
}

/// The store does its own counting, so its metrics are built for each scrape.
fn store_registry(health: &StoreHealth) -> Registry {
    let up = Gauge::<i64>::default();
    up.set(health.ok.into());
    let unsaved = Family::<Label, Gauge<u64, AtomicU64>>::default();
    unsaved.get_or_create(&[("kind", "entry")]).set(health.unsaved_entries as u64);
    unsaved.get_or_create(&[("kind", "request")]).set(health.unsaved_requests as u64);
    let dropped = Family::<Label, Counter>::default();
    dropped.get_or_create(&[("kind", "entry")]).inc_by(health.dropped_entries);
    dropped.get_or_create(&[("kind", "request")]).inc_by(health.dropped_requests);

    let mut registry = Registry::with_prefix(PREFIX);
    registry.register("store_up", "1 while the database works, and 0 while turns go on from memory", up);
    registry.register("store_unsaved", "Ledger entries and log rows that wait to be written", unsaved);
    registry.register("store_dropped", "Ledger entries and log rows that were never written", dropped);
    registry
}
