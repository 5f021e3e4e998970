//! The calls that edit the two ordered lists of the config: `routingRules` and `fences`.

use axum::Json;
use axum::extract::Path;
use ferrodex_core::config::ConfigError;
use ferrodex_core::config::edit::Draft;
use http::HeaderMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{DashboardApiResult, JsonBody, check_version, refusal, save};
use crate::admin::dashboard::{StateExtractor, versions};

/// A list, by its name in a route.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(in crate::admin::dashboard) enum List {
    Rules,
    Fences,
}

impl List {
    fn key(self) -> &'static str {
        match self {
            Self::Rules => "routingRules",
            Self::Fences => "fences",
        }
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Rules => "rule",
            Self::Fences => "fence",
        }
    }

    fn entries(self, draft: &Draft) -> Vec<Value> {
        draft.get(&[self.key()]).and_then(Value::as_array).cloned().unwrap_or_default()
    }

    /// The entries, if the list is as the page showed it and has one at `index`.
    fn entries_with(self, index: usize, draft: &Draft, headers: &HeaderMap) -> Result<Vec<Value>, ConfigError> {
        check_version(headers, &versions::of(draft, &[self.key()]))?;
        let entries = self.entries(draft);
        if index >= entries.len() {
            return Err(refusal(&[], &format!("there is no such {}", self.noun())));
        }
        Ok(entries)
    }
}

/// Adds an entry at the end. The config refuses one with a field that it does not know.
pub(in crate::admin::dashboard) async fn add(
    state: StateExtractor,
    Path(list): Path<List>,
    body: JsonBody<Map<String, Value>>,
) -> DashboardApiResult {
    let Json(entry) = body?;
    save(&state, format!("Added the {}.", list.noun()), move |draft| {
        draft.set(&[list.key()], [list.entries(draft), vec![entry.into()]].concat())
    })
    .await
}

pub(in crate::admin::dashboard) async fn remove(
    state: StateExtractor,
    Path((list, index)): Path<(List, usize)>,
    headers: HeaderMap,
) -> DashboardApiResult {
    save(&state, format!("Removed the {}.", list.noun()), move |draft| {
        let mut entries = list.entries_with(index, draft, &headers)?;
        entries.remove(index);
        draft.set(&[list.key()], entries)
    })
    .await
}

/// Swaps an entry with the one before it.
pub(in crate::admin::dashboard) async fn move_up(
    state: StateExtractor,
    Path((list, index)): Path<(List, usize)>,
    headers: HeaderMap,
) -> DashboardApiResult {
    save(&state, format!("Moved the {} up.", list.noun()), move |draft| {
        let mut entries = list.entries_with(index, draft, &headers)?;
        entries.swap(index, index.checked_sub(1).ok_or_else(|| refusal(&[], "this is the first already"))?);
        draft.set(&[list.key()], entries)
    })
    .await
}
