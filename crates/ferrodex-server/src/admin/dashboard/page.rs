//! What all pages share: their result type, the error page, and helpers for the templates.

use std::fmt;

use askama::Template;
use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::response::{Html, IntoResponse, Response};
use ferrodex_core::log::record::{LoggedError, Outcome};
use http::StatusCode;
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub(super) type PageResult = Result<Html<String>, ErrorPage>;

/// The query string of a page, which a user may have typed.
pub(super) type PageQuery<T> = Result<Query<T>, QueryRejection>;

/// Older versions cut an error's message to this length, and did not mark the cut.
const OLD_MESSAGE_CHARS: usize = 300;

pub(super) fn render(page: &impl fmt::Display) -> PageResult {
    Ok(Html(page.to_string()))
}

/// The page that is shown when the requested one cannot be.
#[derive(Template)]
#[template(path = "error.html")]
pub(super) struct ErrorPage {
    pub(super) status: StatusCode,
    pub(super) title: &'static str,
    pub(super) detail: String,
}

impl ErrorPage {
    /// `noun` names what was not found, such as `request`.
    pub(super) fn not_found(noun: &str) -> Self {
        let detail = format!("There is no such {noun}. It may have been removed from the log because of its age.");
        Self { status: StatusCode::NOT_FOUND, title: "Not found", detail }
    }
}

impl From<QueryRejection> for ErrorPage {
    fn from(_: QueryRejection) -> Self {
        let detail = "A part of this address is missing or mistyped. Choose a page above.".to_owned();
        Self { status: StatusCode::BAD_REQUEST, title: "This address leads nowhere", detail }
    }
}

impl From<ferrodex_store::Error> for ErrorPage {
    fn from(error: ferrodex_store::Error) -> Self {
        let detail = format!("{error}. Turns continue from memory, and are saved once the database is usable.");
        Self { status: StatusCode::SERVICE_UNAVAILABLE, title: "The database cannot be read", detail }
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        (self.status, Html(self.to_string())).into_response()
    }
}

/// The colour of a status. The status is always given as text too, so nothing depends on seeing colour.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Tone {
    Good,
    Warn,
    Bad,
    Idle,
}

impl Tone {
    pub(super) fn of_outcome(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Completed => Self::Good,
            Outcome::Incomplete => Self::Warn,
            Outcome::Failed => Self::Bad,
            Outcome::Cancelled => Self::Idle,
        }
    }

    /// The colour of a limit that is this full.
    pub(super) fn of_limit(used_percent: f64) -> Self {
        match used_percent {
            95.0.. => Self::Bad,
            75.0.. => Self::Warn,
            _ => Self::Good,
        }
    }
}

/// Writes the name of the tone's CSS class.
impl fmt::Display for Tone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Good => "good",
            Self::Warn => "warn",
            Self::Bad => "bad",
            Self::Idle => "idle",
        })
    }
}

/// Formats a time in the proxy's time zone. The date is left out if it is today.
pub(super) fn local_time(time: Timestamp) -> String {
    let zone = TimeZone::system();
    let local = zone.to_datetime(time);
    let today = zone.to_datetime(Timestamp::now()).date();
    local.strftime(if local.date() == today { "%T" } else { "%b %-d, %T" }).to_string()
}

/// An error's message, with a mark if an older version may have cut it.
pub(super) fn error_text(error: &LoggedError) -> String {
    let is_cut = error.message.chars().count() == OLD_MESSAGE_CHARS;
    format!("{}{}", error.message, if is_cut { "… (may be cut)" } else { "" })
}

/// Builds a link from a path and the parameters that are not empty.
pub(super) fn link(path: &str, parameters: &[(&str, &str)]) -> String {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    let query = query.extend_pairs(parameters.iter().filter(|(_, value)| !value.is_empty())).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}
