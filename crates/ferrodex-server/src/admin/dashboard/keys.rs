//! The page of client keys: what each may do, and what it has spent.

use askama::Template;
use axum::extract;
use ferrodex_core::access::{KeyPolicy, Spending};
use ferrodex_core::log::display;
use jiff::Timestamp;

use super::{Page, Shared, Tone, show};

const MAX_KEYS: u32 = 200;

struct Row {
    grant: KeyPolicy,
    spent: Spending,
    tone: Tone,
    label: &'static str,
}

#[derive(Template)]
#[template(path = "keys.html")]
struct Keys {
    rows: Vec<Row>,
    is_cut: bool,
    now: Timestamp,
}

pub(super) async fn page(extract::State(state): Shared) -> Page {
    let (config, now) = (state.config.load_full(), Timestamp::now());
    let mut database = state.store.database().await?;
    let mut keys = Vec::new();
    for written in config.client_keys.iter().filter(|key| !key.grant.name.is_empty()) {
        keys.push((KeyPolicy::clone(&written.grant), database.spending(&written.grant.name, now).await?));
    }
    let issued = database.keys(MAX_KEYS, now).await?;
    let is_cut = issued.len() == MAX_KEYS as usize;
    keys.extend(issued);
    show(&Keys { rows: keys.into_iter().map(|(grant, spent)| Row::of(grant, spent, now)).collect(), is_cut, now })
}

impl Row {
    fn of(grant: KeyPolicy, spent: Spending, now: Timestamp) -> Self {
        let (tone, label) = match (grant.lapse(now), grant.exhausted(&spent, now)) {
            (Some(_), _) => (Tone::Idle, grant.state(now)),
            (_, Some(_)) => (Tone::Bad, "budget spent"),
            _ => (Tone::Good, grant.state(now)),
        };
        Self { grant, spent, tone, label }
    }
}
