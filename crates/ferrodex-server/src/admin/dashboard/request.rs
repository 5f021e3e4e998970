//! The page of one request, which explains it as `ferrodex why` does, and shows a timeline of its sends.

use askama::Template;
use axum::extract::rejection::PathRejection;
use axum::extract::{self, Path, Query};
use axum::response::{IntoResponse, Redirect, Response};
use ferrodex_core::display;
use ferrodex_core::log::explain::{Explanation, explain};
use ferrodex_core::log::record::{LogRecord, LoggedError, SendReason, SendRecord};
use ferrodex_core::log::usage::Totals;
use ferrodex_store::log::{LogFilter, LogRow};

use super::StateExtractor;
use super::banners::Banners;
use super::page::{ErrorPage, PageQuery, Tone, error_text, local_time, render};
use super::requests::RequestListQuery;

#[derive(Template)]
#[template(path = "request.html")]
struct RequestPage {
    banners: Banners,
    explanation: Explanation,
    record: LogRecord,
    totals: Totals,
    /// The list that the user came from, with its filters.
    list_url: String,
}

/// The path has the number of a log row, or the start of a request's id. The query string is that of the list.
pub(super) async fn page(
    extract::State(state): StateExtractor,
    path: Result<Path<String>, PathRejection>,
    query: PageQuery<RequestListQuery>,
) -> Result<Response, ErrorPage> {
    let Query(query) = query?;
    let not_found = || ErrorPage::not_found("request");
    let Path(wanted) = path.map_err(|_| not_found())?;
    let filter = match wanted.parse::<i64>() {
        Ok(seq) => LogFilter {
            after: Some(seq.saturating_sub(1)),
            before: Some(seq.saturating_add(1)),
            ..LogFilter::default()
        },
        Err(_) if wanted.starts_with("req_") && !wanted.contains('\0') => {
            LogFilter { id: Some(wanted), ..LogFilter::default() }
        }
        Err(_) => return Err(not_found()),
    };
    let found = state.store.database().await?.requests(&filter, 1).await?.pop();
    let LogRow { seq, record } = found.ok_or_else(not_found)?;
    if filter.id.is_some() {
        // Ids have no index, and the page fetches itself again and again.
        return Ok(Redirect::to(&format!("/requests/{seq}")).into_response());
    }
    let list_url = query.link("/requests", query.before);
    let page = RequestPage {
        banners: Banners::of(&state),
        explanation: explain(&record),
        totals: Totals::of(&record),
        record,
        list_url,
    };
    Ok(render(&page)?.into_response())
}

/// Where a send lies on the timeline of its request.
struct TimelineSpan {
    start_percent: f64,
    width_percent: f64,
    duration_ms: u64,
}

impl RequestPage {
    /// Explains where the request's cost comes from, or why it has none.
    fn cost_source(&self) -> &'static str {
        match (self.record.cost, self.record.usage.and_then(|usage| usage.cost)) {
            (Some(cost), stated) if Some(cost) == stated => "as the provider stated",
            (Some(_), _) => "at the model's price",
            _ if self.totals.on_plan > 0 => "part of your ChatGPT plan",
            _ if self.record.usage.is_some() => "set a price in modelCosts",
            _ => "no tokens to price",
        }
    }

    /// Whether the error that the client received differs from the last send's, and so must be quoted too.
    fn differs_from_last_send(&self, client_error: &LoggedError) -> bool {
        let last_error = self.record.sends.last().and_then(|send| send.error.as_ref());
        last_error.is_none_or(|error| error.message != client_error.message)
    }

    /// A send whose duration was not logged lasts until the next one begins or the request ends. Even the shortest is drawn wide enough to see.
    fn span_of_send(&self, index: usize) -> TimelineSpan {
        let start_of = |index: usize| self.record.sends.get(index).map_or(self.record.duration_ms, |send| send.at_ms);
        let percent = |millis: u64| millis as f64 * 100.0 / self.record.duration_ms.max(1) as f64;
        let logged_duration = self.record.sends.get(index).and_then(|send| send.duration_ms);
        let duration_ms = logged_duration.unwrap_or(start_of(index + 1).saturating_sub(start_of(index)));
        TimelineSpan {
            start_percent: percent(start_of(index)).min(99.0),
            width_percent: percent(duration_ms).max(1.0),
            duration_ms,
        }
    }
}

/// A rule or a cooldown may have sent the first one elsewhere than was asked, so it is only called the first.
fn reason_text(send: &SendRecord) -> &'static str {
    if send.reason == SendReason::First { "First send" } else { send.reason.description() }
}

/// [`display::counted`] for a `usize`, which a template cannot convert.
fn counted(count: usize, noun: &str) -> String {
    display::counted(count as u64, noun)
}
