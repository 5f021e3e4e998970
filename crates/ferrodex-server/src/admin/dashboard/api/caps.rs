//! The calls that set and remove a cap under `spend`.

use axum::Json;
use axum::extract::Path;
use ferrodex_core::config::ConfigError;
use ferrodex_core::config::file::Cap;

use super::{DashboardApiResult, JsonBody, refusal, save};
use crate::admin::dashboard::StateExtractor;

/// Sets the limits that the body has, and keeps the other.
pub(in crate::admin::dashboard) async fn set(
    state: StateExtractor,
    Path(scope): Path<String>,
    body: JsonBody<Cap>,
) -> DashboardApiResult {
    let Json(cap) = body?;
    save(&state, "Saved the cap.".to_owned(), move |draft| {
        let path = path_of(&scope)?;
        let field = |name| [&path[..], &[name]].concat();
        if cap == Cap::default() || cap.max_dollars.is_some_and(|dollars| dollars < 0.0) {
            return Err(refusal(&field("maxDollars"), "give a limit of 0 or more, in dollars or in tokens"));
        }
        if let Some(dollars) = cap.max_dollars {
            draft.set(&field("maxDollars"), dollars)?;
        }
        if let Some(tokens) = cap.max_tokens {
            draft.set(&field("maxTokens"), tokens)?;
        }
        Ok(())
    })
    .await
}

pub(in crate::admin::dashboard) async fn remove(
    state: StateExtractor,
    Path(scope): Path<String>,
) -> DashboardApiResult {
    save(&state, "Removed the cap.".to_owned(), move |draft| {
        draft.unset(&path_of(&scope)?).map(drop).ok_or_else(|| refusal(&[], "there is no such cap"))
    })
    .await
}

/// `scope` is the cap's dotted path under `spend`, such as `day` or `providers.deepseek`.
fn path_of(scope: &str) -> Result<Vec<&str>, ConfigError> {
    match (scope, scope.strip_prefix("providers.")) {
        (_, Some(provider)) => Ok(vec!["spend", "providers", provider]),
        ("day" | "pool" | "identity" | "task" | "root", _) => Ok(vec!["spend", scope]),
        _ => Err(refusal(&[], "there is no such cap")),
    }
}
