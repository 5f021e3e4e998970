//! The overview page, which shows whether the proxy and its providers work, and what they cost.

use askama::Template;
use axum::extract::{self, Query};
use ferrodex_core::display;
use ferrodex_core::display::NONE;
use ferrodex_core::log::usage::{ChatGptPlan, Totals};
use ferrodex_store::StoreHealth;
use ferrodex_store::log::LogFilter;
use ferrodex_store::totals::{UsageDimension, UsageFilter, UsageGroup};
use jiff::{Span, Timestamp, ZonedDateTime};
use serde::Deserialize;

use super::StateExtractor;
use super::chart::{Chart, ChartDefinition, ChartPeriod};
use super::page::{PageResult, Tone, render};
use super::provider_status::{self, ProviderStatus};

const MAX_MODELS: usize = 12;
/// On a team's gateway each person has a ChatGPT plan. Only the most recently used ones are shown.
const MAX_PLANS: usize = 4;
use crate::options::{Wiring, WiringProbe};

/// A span of time that ends now, which the user can pick for the charts.
struct ChartRange {
    /// The value of `range` in the query string.
    id: &'static str,
    name: &'static str,
    /// What one bar covers: an hour or a day.
    period: UsageDimension,
    period_count: i64,
}

const RANGES: [ChartRange; 3] = [
    ChartRange { id: "24h", name: "24 hours", period: UsageDimension::Hour, period_count: 24 },
    ChartRange { id: "7d", name: "7 days", period: UsageDimension::Day, period_count: 7 },
    ChartRange { id: "30d", name: "30 days", period: UsageDimension::Day, period_count: 30 },
];

const CHARTS: [ChartDefinition; 4] = [
    ChartDefinition {
        title: "Turns",
        class: "turns",
        value: |totals| Some(totals.requests as f64),
        failed: |totals| totals.failed as f64,
        axis_label: |count| display::number(count as u64),
        headline: |totals| display::number(totals.requests),
        note: |totals| format!("{} failed", display::number(totals.failed)),
    },
    ChartDefinition {
        title: "Spend",
        class: "spend",
        value: Totals::cost,
        failed: |_| 0.0,
        axis_label: display::dollars,
        headline: |totals| if totals.priced > 0 { display::dollars(totals.dollars) } else { totals.cost_text() },
        note: spend_note,
    },
    ChartDefinition {
        title: "Cache hits",
        class: "cache",
        value: Totals::cache_hit_rate,
        failed: |_| 0.0,
        axis_label: |share| display::percent(Some(share)),
        headline: |totals| display::percent(totals.cache_hit_rate()),
        note: |totals| format!("of {} input tokens", display::brief(totals.input)),
    },
    ChartDefinition {
        title: "Time to first token",
        class: "wait",
        value: |totals| totals.mean_first_output_ms().map(|millis| millis as f64),
        failed: |_| 0.0,
        axis_label: |millis| display::millis(millis as u64),
        headline: |totals| totals.mean_first_output_ms().map_or_else(|| NONE.to_owned(), display::millis),
        note: |_| "on average".to_owned(),
    },
];

/// Says which turns the spend covers, or which it leaves out.
fn spend_note(totals: &Totals) -> String {
    let turns = |count| display::counted(count, "turn");
    match (totals.unpriced, totals.on_plan) {
        (0, 0) => format!("for {}", turns(totals.priced)),
        (0, on_plan) if totals.priced == 0 => format!("paid for {}", turns(on_plan)),
        (unpriced, _) if totals.priced == 0 => format!("no price for {}", turns(unpriced)),
        (0, on_plan) => format!("+ {} on your plan", turns(on_plan)),
        (unpriced, _) => format!("+ {} at an unknown price", turns(unpriced)),
    }
}

/// The usage limits of one ChatGPT account, as ChatGPT last reported them.
struct PlanReport {
    plan: ChatGptPlan,
    reported_at: Timestamp,
}

/// The query string of the page.
#[derive(Deserialize)]
pub(super) struct OverviewQuery {
    range: Option<String>,
}

#[derive(Template)]
#[template(path = "overview.html")]
struct OverviewPage {
    now: Timestamp,
    range: &'static ChartRange,
    config_error: Option<String>,
    wiring: Option<Wiring>,
    /// Whether the proxy serves other machines. The wiring of this machine's Codex is then not shown.
    is_gateway: bool,
    in_flight: u64,
    store: StoreHealth,
    has_traffic: bool,
    /// Whether there is a provider other than the native one.
    has_providers: bool,
    charts: Vec<Chart>,
    providers: Vec<ProviderStatus>,
    plans: Vec<PlanReport>,
    /// The usage of each model, the busiest first.
    models: Vec<UsageGroup>,
}

pub(super) async fn page(extract::State(state): StateExtractor, Query(query): Query<OverviewQuery>) -> PageResult {
    let now = ZonedDateTime::now();
    let config = state.config.load_full();
    let range = RANGES.iter().find(|range| Some(range.id) == query.range.as_deref()).unwrap_or(&RANGES[0]);
    let starts = range.starts(&now);
    let selection = UsageFilter { since: starts.first().map(ZonedDateTime::timestamp), ..UsageFilter::default() };

    let mut database = state.store.database().await?;
    let periods = range.periods(&starts, &database.usage(&selection, &[range.period]).await?);
    let mut models = database.usage(&selection, &[UsageDimension::Model]).await?;
    let has_traffic = !models.is_empty() || !database.requests(&LogFilter::default(), 1).await?.is_empty();
    models.retain(|group| group.totals.requests > 0 && !group.labels.concat().is_empty());
    models.sort_by_key(|group| std::cmp::Reverse(group.totals.requests));
    models.truncate(MAX_MODELS);
    let plans = database.plans().await?.into_iter().take(MAX_PLANS);
    let WiringProbe(probe) = state.options.wiring.clone();
    let overview = OverviewPage {
        now: now.timestamp(),
        config_error: state.config_error.load().as_deref().cloned(),
        range,
        wiring: tokio::task::spawn_blocking(move || probe()).await.ok().flatten(),
        in_flight: state.metrics.in_flight(),
        store: state.store.health(),
        has_traffic,
        has_providers: config.providers.values().any(|provider| !provider.is_forward()),
        charts: CHARTS.iter().map(|definition| Chart::new(definition, &periods)).collect(),
        providers: provider_status::load_all(&state, &config, &mut database, now.timestamp()).await?,
        plans: plans.map(|seen| PlanReport { plan: seen.value, reported_at: seen.seen_at }).collect(),
        is_gateway: state.is_exposed(&config) || (state.store.location().is_shared() && state.needs_key(&config)),
        models,
    };
    render(&overview)
}

impl ChartRange {
    /// Returns one moment in each period, oldest first. For a day, it is the start of the day.
    fn starts(&self, now: &ZonedDateTime) -> Vec<ZonedDateTime> {
        let start = |back: i64| {
            if self.period == UsageDimension::Hour {
                now.checked_sub(Span::new().hours(back))
            } else {
                now.checked_sub(Span::new().days(back))?.start_of_day()
            }
        };
        (0..self.period_count).rev().filter_map(|back| start(back).ok()).collect()
    }

    /// Returns each period with its usage, which is zero if `groups` has none for it.
    fn periods(&self, starts: &[ZonedDateTime], groups: &[UsageGroup]) -> Vec<ChartPeriod> {
        let label_format = if self.period == UsageDimension::Hour { "%a %H:00" } else { "%b %-d" };
        let period = |start: &ZonedDateTime| {
            let label = start.strftime(self.period.time_format().unwrap_or_default()).to_string();
            let totals = groups.iter().find(|group| group.labels.contains(&label)).map(|group| group.totals);
            ChartPeriod { label: start.strftime(label_format).to_string(), totals: totals.unwrap_or_default() }
        };
        let mut periods: Vec<ChartPeriod> = starts.iter().map(period).collect();
        // When the clocks go back, two hours have the same label and share one sum.
        periods.dedup_by(|later, earlier| later.label == earlier.label);
        periods
    }
}

/// Returns the colour of a usage limit that is this full.
fn limit_tone(used_percent: f64) -> Tone {
    match used_percent {
        95.0.. => Tone::Bad,
        75.0.. => Tone::Warn,
        _ => Tone::Good,
    }
}
