//! The calls that add, change and remove a combo.

use axum::Json;
use axum::extract::Path;
use ferrodex_core::config::edit::ComboChange;
use http::HeaderMap;

use super::{DashboardApiResult, JsonBody, check_version, refusal, save};
use crate::admin::dashboard::{StateExtractor, versions};

pub(in crate::admin::dashboard) async fn add_combo(
    state: StateExtractor,
    Path(id): Path<String>,
    body: JsonBody<ComboChange>,
) -> DashboardApiResult {
    let Json(change) = body?;
    save(&state, format!("Added combo/{id}."), move |draft| {
        if draft.get(&["combos", &id]).is_some() {
            return Err(refusal(&["combos", &id], &format!("combo/{id} exists; edit it, or choose another name")));
        }
        draft.set_combo(&id, &change)
    })
    .await
}

pub(in crate::admin::dashboard) async fn set_combo(
    state: StateExtractor,
    Path(id): Path<String>,
    headers: HeaderMap,
    body: JsonBody<ComboChange>,
) -> DashboardApiResult {
    let Json(change) = body?;
    save(&state, format!("Saved combo/{id}."), move |draft| {
        check_version(&headers, &versions::of(draft, &["combos", &id]))?;
        draft.set_combo(&id, &change)
    })
    .await
}

pub(in crate::admin::dashboard) async fn remove_combo(
    state: StateExtractor,
    Path(id): Path<String>,
) -> DashboardApiResult {
    save(&state, format!("Removed combo/{id}."), move |draft| draft.remove_combo(&id)).await
}
