//! The overview page, which shows whether the proxy and its providers work, and what they cost.

use askama::Template;
use axum::extract::{self, Query};
use ferrodex_core::display;
use ferrodex_core::display::NONE;
use ferrodex_core::log::cache_miss::CacheMissTotals;
use ferrodex_core::log::usage::{ChatGptPlan, Totals};
use ferrodex_store::log::LogFilter;
use ferrodex_store::totals::{UsageDimension, UsageGroup};
use jiff::{Timestamp, ZonedDateTime};
use serde::Deserialize;

use super::StateExtractor;
use super::banners::Banners;
use super::chart::{Chart, ChartDefinition};
use super::page::{PageQuery, PageResult, Tone, link, render};
use super::provider_status::{self, ProviderStatus};
use super::ranges::{RANGES, TimeRange};
use super::waiting::WaitingTurns;
use super::wiring::{self, ClientWiring, HOW_TO_WIRE};
use crate::options::Wiring;

const MAX_MODELS: usize = 12;
/// On a team's gateway each person has a ChatGPT plan. Only the most recently used ones are shown.
const MAX_PLANS: usize = 4;

const TURNS: ChartDefinition = ChartDefinition {
    title: "Turns",
    class: "turns",
    value: |totals| Some(totals.requests as f64),
    failed: |totals| totals.failed as f64,
    axis_label: |count| display::number(count as u64),
    headline: |totals| display::number(totals.requests),
    note: |totals| format!("{} failed", display::number(totals.failed)),
};

pub(super) const SPEND: ChartDefinition = ChartDefinition {
    title: "Spend",
    class: "spend",
    value: Totals::cost,
    failed: |_| 0.0,
    axis_label: display::dollars,
    headline: |totals| if totals.priced > 0 { display::dollars(totals.dollars) } else { totals.cost_text() },
    note: spend_note,
};

pub(super) const CACHE_HITS: ChartDefinition = ChartDefinition {
    title: "Cache hits",
    class: "cache",
    value: Totals::cache_hit_rate,
    failed: |_| 0.0,
    axis_label: |share| display::percent(Some(share)),
    headline: |totals| display::percent(totals.cache_hit_rate()),
    note: |totals| format!("of {} input tokens", display::brief(totals.input)),
};

const FIRST_TOKEN: ChartDefinition = ChartDefinition {
    title: "Time to first token",
    class: "wait",
    value: |totals| totals.mean_first_output_ms().map(|millis| millis as f64),
    failed: |_| 0.0,
    axis_label: |millis| display::millis(millis as u64),
    headline: |totals| totals.mean_first_output_ms().map_or_else(|| NONE.to_owned(), display::millis),
    note: |_| "on average".to_owned(),
};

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

/// One line of the table of models.
struct ModelRow {
    name: String,
    /// The list of its requests, if the line is one model's.
    link: Option<String>,
    totals: Totals,
}

/// The query string of the page.
#[derive(Deserialize)]
pub(super) struct OverviewQuery {
    #[serde(default)]
    range: String,
}

#[derive(Template)]
#[template(path = "overview.html")]
struct OverviewPage {
    banners: Banners,
    waiting: WaitingTurns,
    now: Timestamp,
    range: &'static TimeRange,
    clients: [ClientWiring; 2],
    /// Whether the proxy serves other machines. The wiring of this machine's clients is then not shown.
    is_gateway: bool,
    in_flight: u64,
    has_traffic: bool,
    /// Whether there is a provider other than the native one.
    has_providers: bool,
    charts: [Chart; 4],
    providers: Vec<ProviderStatus>,
    plans: Vec<PlanReport>,
    models: Vec<ModelRow>,
    cache_misses: Vec<CacheMissTotals>,
}

pub(super) async fn page(extract::State(state): StateExtractor, query: PageQuery<OverviewQuery>) -> PageResult {
    let Query(query) = query?;
    let now = ZonedDateTime::now();
    let config = state.config.load_full();
    let range = TimeRange::named(&query.range);
    let selection = range.selection(&now);

    let mut database = state.store.database().await?;
    let periods = range.periods(&now, &database.usage(&selection, &[range.period()]).await?);
    let models = database.usage(&selection, &[UsageDimension::Model]).await?;
    let has_traffic = !models.is_empty() || !database.requests(&LogFilter::default(), 1).await?.is_empty();
    let plans = database.plans().await?.into_iter().take(MAX_PLANS);
    let overview = OverviewPage {
        banners: Banners::of(&state),
        waiting: WaitingTurns::of(&state),
        now: now.timestamp(),
        range,
        clients: wiring::of_clients(state.options.wiring.clone()).await,
        in_flight: state.metrics.in_flight(),
        has_traffic,
        has_providers: config.providers.values().any(|provider| !provider.is_forward()),
        charts: [TURNS, SPEND, CACHE_HITS, FIRST_TOKEN].map(|definition| Chart::of_periods(&definition, &periods)),
        providers: provider_status::load_all(&state, &config, &mut database, now.timestamp()).await?,
        plans: plans.map(|seen| PlanReport { plan: seen.value, reported_at: seen.seen_at }).collect(),
        is_gateway: state.is_exposed(&config) || (state.store.location().is_shared() && state.needs_key(&config)),
        models: model_rows(models),
        cache_misses: database.cache_misses(&selection).await?,
    };
    render(&overview)
}

impl OverviewPage {
    fn has_client_that_is(&self, wiring: Wiring) -> bool {
        self.clients.iter().any(|client| client.state == Some(wiring))
    }
}

/// The costliest models first. Further lines hold the rest, so that the table adds up to the charts.
fn model_rows(mut groups: Vec<UsageGroup>) -> Vec<ModelRow> {
    groups.retain(|group| group.totals.requests > 0);
    groups
        .sort_by(|a, b| b.totals.dollars.total_cmp(&a.totals.dollars).then(b.totals.requests.cmp(&a.totals.requests)));
    let (unsent, mut models): (Vec<_>, Vec<_>) = groups.into_iter().partition(|group| group.labels.concat().is_empty());
    let others = models.split_off(models.len().min(MAX_MODELS));
    let mut rows = Vec::new();
    for group in models {
        let name = group.labels.concat();
        rows.push(ModelRow { link: Some(link("/requests", &[("target", &name)])), name, totals: group.totals });
    }
    for (name, rest) in
        [(display::counted(others.len() as u64, "other model"), others), ("Never sent".to_owned(), unsent)]
    {
        if !rest.is_empty() {
            rows.push(ModelRow { name, link: None, totals: rest.iter().map(|group| &group.totals).sum() });
        }
    }
    rows
}
