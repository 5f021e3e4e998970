//! The page of client keys: what each may do, and what it has spent.

use std::collections::HashSet;

use askama::Template;
use axum::extract;
use ferrodex_core::access::{KeyPolicy, Spending};
use ferrodex_core::display;
use jiff::Timestamp;

use super::StateExtractor;
use super::banners::Banners;
use super::page::{PageResult, Tone, render};

/// The page shows at most this many issued keys, in addition to the keys in the config.
const MAX_KEYS: u32 = 200;

/// One line of the table of keys.
struct KeyRow {
    policy: KeyPolicy,
    /// When the key expires, if it is still active and has an expiry.
    upcoming_expiry: Option<Timestamp>,
    /// Spend belongs to a name. It is `None` if an earlier line has the same name, and so shows it.
    spent: Option<Spending>,
    tone: Tone,
    label: &'static str,
}

#[derive(Template)]
#[template(path = "keys.html")]
struct KeysPage {
    banners: Banners,
    rows: Vec<KeyRow>,
    /// Whether there may be more keys than the page shows.
    is_truncated: bool,
    now: Timestamp,
}

pub(super) async fn page(extract::State(state): StateExtractor) -> PageResult {
    let config = state.config.load_full();
    let now = Timestamp::now();
    let mut database = state.store.database().await?;
    let mut rows = Vec::new();
    for configured in config.client_keys.iter().filter(|key| !key.policy.name.is_empty()) {
        let spent = database.spending(&configured.policy.name, now).await?;
        rows.push(KeyRow::new(KeyPolicy::clone(&configured.policy), spent, now));
    }
    let issued = database.keys(MAX_KEYS, now).await?;
    let is_truncated = issued.len() == MAX_KEYS as usize;
    rows.extend(issued.into_iter().map(|(policy, spent)| KeyRow::new(policy, spent, now)));
    // A key that is in use comes before the revoked ones of its name.
    let mut names = HashSet::new();
    for row in &mut rows {
        if !names.insert(row.policy.name.clone()) {
            row.spent = None;
        }
    }
    render(&KeysPage { banners: Banners::of(&state), rows, is_truncated, now })
}

impl KeyRow {
    fn new(policy: KeyPolicy, spent: Spending, now: Timestamp) -> Self {
        let is_active = policy.why_inactive(now).is_none();
        let (tone, label) = if !is_active {
            (Tone::Idle, policy.state(now))
        } else if policy.spent_budget(&spent, now).is_some() {
            (Tone::Bad, "budget spent")
        } else {
            (Tone::Good, policy.state(now))
        };
        let upcoming_expiry = if is_active { policy.expires_at } else { None };
        Self { policy, upcoming_expiry, spent: Some(spent), tone, label }
    }
}
