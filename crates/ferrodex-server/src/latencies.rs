//! Gives the strategy `fastest` what the log knows of each model, so that a restart does not make it measure again.

use std::sync::Arc;
use std::time::Duration;

use ferrodex_core::config::file::ComboStrategy;
use ferrodex_store::totals::{UsageDimension, UsageFilter};
use jiff::Timestamp;

use crate::state::State;

/// An older measurement says little of how fast a model is now.
const MAX_AGE: Duration = Duration::from_hours(24);

pub(crate) async fn load(state: Arc<State>) {
    if !state.config.load().settings.combos.values().any(|combo| combo.strategy == ComboStrategy::Fastest) {
        return;
    }
    let Ok(mut database) = state.store.database().await else { return };
    let recent = UsageFilter { since: Some(Timestamp::now() - MAX_AGE), ..UsageFilter::default() };
    for group in database.usage(&recent, &[UsageDimension::Model]).await.unwrap_or_default() {
        if let Some(((provider, model), millis)) =
            group.labels[0].split_once('/').zip(group.totals.mean_first_output_ms())
        {
            state.health.record_latency(provider, model, Duration::from_millis(millis));
        }
    }
}
