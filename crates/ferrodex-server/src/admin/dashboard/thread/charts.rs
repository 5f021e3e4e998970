//! The charts of a thread, with one bar for each turn.

use ferrodex_core::display;
use ferrodex_core::log::record::LogRecord;
use ferrodex_core::log::usage::Totals;
use ferrodex_core::model_list::shapes::NativeModels;
use ferrodex_store::log::LogRow;

use crate::admin::dashboard::chart::{Chart, ChartDefinition, ChartHeading, ChartPeriod, ChartPoint};
use crate::admin::dashboard::overview::{CACHE_HITS, SPEND};
use crate::admin::dashboard::page::local_time;
use crate::discovery::NATIVE_CACHE;
use crate::state::State;

/// Plots the context, the cost and the cache hits. `rows` has the latest first. There are no charts if none has usage.
pub(super) async fn of_turns(rows: &[LogRow], state: &State) -> Vec<Chart> {
    // A search or a description has a small context of its own.
    let is_turn = |record: &&LogRecord| record.side_call.is_none() && record.usage.is_some();
    let turns: Vec<&LogRecord> = rows.iter().rev().map(|row| &row.record).filter(is_turn).collect();
    let Some(latest) = turns.last() else { return Vec::new() };

    let (config, known) = (state.config.load_full(), state.discovery.known());
    // Only the ChatGPT backend's list, as Codex last asked for it, has the windows of Codex's own models.
    let native = state.discovery.cache(NATIVE_CACHE, "").read::<NativeModels>().await.map(|cached| cached.answer);
    let window = |turn: &LogRecord| {
        let (provider, model) = (config.provider(turn.provider.as_deref()?)?, turn.model.as_deref()?);
        let listed = native.as_ref().filter(|_| provider.uses_chatgpt_login());
        listed.and_then(|native| native.context_window(model)).or(known.facts(&config, provider, model).context_window)
    };
    let point = |turn: &&LogRecord| {
        let (input, window) = (Totals::of(turn).input, window(turn));
        ChartPoint {
            label: local_time(turn.started_at),
            value: input as f64,
            failed: 0.0,
            limit: window.unwrap_or_default() as f64,
            details: format!("{}\n{} {}", turn.target(), display::brief(input), share_of_window(input, window)),
        }
    };
    let input = Totals::of(latest).input;
    let heading = ChartHeading {
        title: "Context",
        class: "turns",
        headline: display::brief(input),
        note: share_of_window(input, window(latest)),
        axis_label: |tokens| display::brief(tokens as u64),
    };
    let period = |turn: &&LogRecord| ChartPeriod { label: local_time(turn.started_at), totals: Totals::of(turn) };
    let periods: Vec<ChartPeriod> = turns.iter().map(period).collect();
    vec![
        Chart::new(heading, &turns.iter().map(point).collect::<Vec<_>>()),
        Chart::of_periods(&ChartDefinition { title: "Cost by turn", ..SPEND }, &periods),
        Chart::of_periods(&ChartDefinition { title: "Cache hits by turn", ..CACHE_HITS }, &periods),
    ]
}

fn share_of_window(input: u64, window: Option<u64>) -> String {
    match window {
        Some(window) => {
            let share = display::percent(Some(input as f64 / window.max(1) as f64));
            format!("tokens, {share} of a window of {}", display::brief(window))
        }
        None => "tokens; the model's window is not known".to_owned(),
    }
}
