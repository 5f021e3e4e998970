//! What all pages share: their result type, the error page, and helpers for the templates.

use std::fmt;

use askama::Template;
use axum::response::{Html, IntoResponse, Response};
use http::StatusCode;
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub(super) type PageResult = Result<Html<String>, ErrorPage>;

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
