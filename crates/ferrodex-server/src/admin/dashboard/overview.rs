//! The first page: is it working, and what does it cost?

use std::fmt;
use std::sync::Arc;

use askama::Template;
use axum::extract::{self, Query};
use ferrodex_core::log::display;
use ferrodex_core::log::display::NONE;
use ferrodex_core::log::usage::{Plan, Totals};
use ferrodex_store::StoreHealth;
use ferrodex_store::latest::Seen;
use ferrodex_store::log::Filter;
use ferrodex_store::totals::{Dimension, Group, Selection};
use jiff::{Span, Timestamp, ZonedDateTime};
use serde::Deserialize;

use super::chart::{Chart, Measure, Period};
use super::standing::{self, ProviderStatus};
use super::{Page, Shared, Tone, show};

const MAX_MODELS: usize = 12;
/// On a team's gateway each person has one. Those that were used last are shown.
const MAX_PLANS: usize = 4;

/// Whether Codex's config sends it through a proxy of this home.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Wiring {
    Unwired,
    Wired,
    /// It names a proxy that has ended.
    Stale,
    /// It names a team's gateway instead.
    Connected,
}

/// Finds out the [`Wiring`], or `None` if it cannot. It may read files.
#[derive(Clone)]
pub struct WiringProbe(pub Arc<dyn Fn() -> Option<Wiring> + Send + Sync>);

impl fmt::Debug for WiringProbe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("WiringProbe")
    }
}

/// A span of time that ends now.
struct Range {
    id: &'static str,
    name: &'static str,
    period: Dimension,
    periods: i64,
}

const RANGES: [Range; 3] = [
    Range { id: "24h", name: "24 hours", period: Dimension::Hour, periods: 24 },
    Range { id: "7d", name: "7 days", period: Dimension::Day, periods: 7 },
    Range { id: "30d", name: "30 days", period: Dimension::Day, periods: 30 },
];

const MEASURES: [Measure; 4] = [
    Measure {
        title: "Turns",
        class: "turns",
        value: |totals| Some(totals.requests as f64),
        bad: |totals| totals.failed as f64,
        tick: |count| display::number(count as u64),
        headline: |totals| display::number(totals.requests),
        note: |totals| format!("{} failed", display::number(totals.failed)),
    },
    Measure {
        title: "Spend",
        class: "spend",
        value: Totals::cost,
        bad: |_| 0.0,
        tick: display::dollars,
        headline: |totals| if totals.priced > 0 { display::dollars(totals.dollars) } else { totals.cost_words() },
        note: |totals| match (totals.unpriced, totals.on_plan) {
            (0, 0) => format!("for {}", display::counted(totals.priced, "turn")),
            (0, on_plan) if totals.priced == 0 => format!("paid for {}", display::counted(on_plan, "turn")),
            (unpriced, _) if totals.priced == 0 => format!("no price for {}", display::counted(unpriced, "turn")),
            (0, on_plan) => format!("+ {} on your plan", display::counted(on_plan, "turn")),
            (unpriced, _) => format!("+ {} at an unknown price", display::counted(unpriced, "turn")),
        },
    },
    Measure {
        title: "Cache hits",
        class: "cache",
        value: Totals::cache_hit_rate,
        bad: |_| 0.0,
        tick: |share| display::percent(Some(share)),
        headline: |totals| display::percent(totals.cache_hit_rate()),
        note: |totals| format!("of {} input tokens", display::brief(totals.input)),
    },
    Measure {
        title: "Time to first token",
        class: "wait",
        value: |totals| totals.mean_first_output_ms().map(|millis| millis as f64),
        bad: |_| 0.0,
        tick: |millis| display::millis(millis as u64),
        headline: |totals| totals.mean_first_output_ms().map_or_else(|| NONE.to_owned(), display::millis),
        note: |_| "on average".to_owned(),
    },
];

#[derive(Deserialize)]
pub(super) struct Asked {
    range: Option<String>,
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    now: Timestamp,
    range: &'static Range,
    wiring: Option<Wiring>,
    /// It serves other machines, so this one's Codex is beside the point.
    is_gateway: bool,
    in_flight: u64,
    store: StoreHealth,
    has_traffic: bool,
    /// Whether there is a provider beside the native one.
    has_providers: bool,
    charts: Vec<Chart>,
    providers: Vec<ProviderStatus>,
    plans: Vec<Seen<Plan>>,
    /// The busiest first.
    models: Vec<Group>,
}

pub(super) async fn page(extract::State(state): Shared, Query(asked): Query<Asked>) -> Page {
    let (now, config) = (ZonedDateTime::now(), state.config.load_full());
    let range = RANGES.iter().find(|range| Some(range.id) == asked.range.as_deref()).unwrap_or(&RANGES[0]);
    let starts = range.starts(&now);
    let selection = Selection { since: starts.first().map(ZonedDateTime::timestamp), ..Selection::default() };

    let mut database = state.store.database().await?;
    let periods = range.periods(&starts, &database.usage(&selection, &[range.period]).await?);
    let mut models = database.usage(&selection, &[Dimension::Model]).await?;
    let has_traffic = !models.is_empty() || !database.requests(&Filter::default(), 1).await?.is_empty();
    models.retain(|group| group.totals.requests > 0 && !group.labels.concat().is_empty());
    models.sort_by_key(|group| std::cmp::Reverse(group.totals.requests));
    models.truncate(MAX_MODELS);
    let WiringProbe(probe) = state.options.wiring.clone();
    let overview = Overview {
        now: now.timestamp(),
        range,
        wiring: tokio::task::spawn_blocking(move || probe()).await.ok().flatten(),
        in_flight: state.metrics.in_flight(),
        store: state.store.health(),
        has_traffic,
        has_providers: config.providers.values().any(|provider| !provider.is_forward()),
        charts: MEASURES.iter().map(|measure| Chart::new(measure, &periods)).collect(),
        providers: standing::of_all(&state, &config, &mut database, now.timestamp()).await?,
        plans: database.plans().await?.into_iter().take(MAX_PLANS).collect(),
        is_gateway: state.needs_key(),
        models,
    };
    show(&overview)
}

impl Range {
    /// A moment in each period, oldest first. For a day it is the first.
    fn starts(&self, now: &ZonedDateTime) -> Vec<ZonedDateTime> {
        let start = |back: i64| match self.period {
            Dimension::Hour => now.checked_sub(Span::new().hours(back)),
            _ => now.checked_sub(Span::new().days(back))?.start_of_day(),
        };
        (0..self.periods).rev().filter_map(|back| start(back).ok()).collect()
    }

    fn periods(&self, starts: &[ZonedDateTime], groups: &[Group]) -> Vec<Period> {
        let shown = if self.period == Dimension::Hour { "%a %H:00" } else { "%b %-d" };
        let period = |start: &ZonedDateTime| {
            let label = start.strftime(self.period.time_format().unwrap_or_default()).to_string();
            let totals = groups.iter().find(|group| group.labels.contains(&label)).map(|group| group.totals);
            Period { label: start.strftime(shown).to_string(), totals: totals.unwrap_or_default() }
        };
        let mut periods: Vec<Period> = starts.iter().map(period).collect();
        // When the clocks go back, two hours have one label and one sum.
        periods.dedup_by(|later, earlier| later.label == earlier.label);
        periods
    }
}

fn fullness(used_percent: f64) -> Tone {
    match used_percent {
        95.0.. => Tone::Bad,
        75.0.. => Tone::Warn,
        _ => Tone::Good,
    }
}
