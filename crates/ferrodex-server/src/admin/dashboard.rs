//! The dashboard: pages drawn on the server from the store's sums, and the few calls that change the config.
//!
//! The templates escape every value, and the pages run under a policy that allows nothing but this origin's own
//! script and style sheet. The script keeps a page live by fetching it again.

mod access;
mod api;
mod chart;
mod keys;
mod overview;
mod providers;
mod requests;
mod standing;
mod threads;

use std::fmt;
use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::extract::{self, Request};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post, put};
use http::{HeaderValue, Method, StatusCode, header};
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub use access::issue_ticket;
pub(crate) use access::token_warning;
pub use overview::{Wiring, WiringProbe};

use crate::error_response;
use crate::listener::guard;
use crate::state::State;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

type Shared = extract::State<Arc<State>>;
type Page = Result<Html<String>, Trouble>;

/// Whether `path` is the dashboard's, where the admin token takes the place of a client key.
pub(crate) fn has(path: &str) -> bool {
    matches!(path.split('/').nth(1), Some("" | "requests" | "threads" | "keys" | "providers" | "assets" | "api"))
}

pub(crate) fn router(state: &Arc<State>) -> Router<Arc<State>> {
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(overview::page))
        .route("/requests", get(requests::list))
        .route("/requests/{seq}", get(requests::one))
        .route("/threads", get(threads::list))
        .route("/threads/one", get(threads::one))
        .route("/keys", get(keys::page))
        .route("/providers", get(providers::page))
        .route("/api/providers/{name}", post(api::add_provider).patch(api::edit_provider).delete(api::remove_provider))
        .route("/api/providers/{name}/test", post(api::test_provider))
        .route("/api/combos/{id}", put(api::set_combo).delete(api::remove_combo))
        .route_layer(middleware::from_fn_with_state(Arc::clone(state), admit))
        .route("/api/session", post(api::sign_in))
        .route("/assets/app.css", asset("text/css; charset=utf-8", include_str!("../../assets/app.css")))
        .route("/assets/app.js", asset("text/javascript; charset=utf-8", include_str!("../../assets/app.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("../../assets/icon.svg")))
        .route_layer(middleware::from_fn(confine))
}

/// Not even an origin in `corsAllowOrigins` gets in: those are trusted to send turns, and no more.
async fn confine(request: Request, next: Next) -> Response {
    if guard::has_foreign_origin(request.headers()) {
        let message = "the dashboard answers only its own pages";
        return error_response::respond(error_response::new(StatusCode::FORBIDDEN, "origin_rejected", message));
    }
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn admit(extract::State(state): Shared, request: Request, next: Next) -> Response {
    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    if (is_read && !state.needs_key()) || access::is_admin(&state.options.data_dir, request.headers()).await {
        return next.run(request).await;
    }
    let message = "This needs the admin token. Run `ferrodex dashboard` to sign this browser in.";
    if is_read && !request.uri().path().starts_with("/api/") {
        return Trouble { status: StatusCode::UNAUTHORIZED, title: "Sign in", detail: message.to_owned() }
            .into_response();
    }
    error_response::respond(error_response::new(StatusCode::UNAUTHORIZED, "admin_token_required", message))
}

/// A page that stands in for the one that was asked for.
#[derive(Template)]
#[template(path = "trouble.html")]
struct Trouble {
    status: StatusCode,
    title: &'static str,
    detail: String,
}

impl Trouble {
    fn missing(what: &str) -> Self {
        let detail = format!("There is no such {what}. It may be older than the log.");
        Self { status: StatusCode::NOT_FOUND, title: "Not found", detail }
    }
}

impl From<ferrodex_store::Error> for Trouble {
    fn from(error: ferrodex_store::Error) -> Self {
        let detail = format!("{error}. Turns go on from memory, and are saved once it is usable.");
        Self { status: StatusCode::SERVICE_UNAVAILABLE, title: "The database cannot be read", detail }
    }
}

impl IntoResponse for Trouble {
    fn into_response(self) -> Response {
        (self.status, Html(self.to_string())).into_response()
    }
}

fn show(page: &impl fmt::Display) -> Page {
    Ok(Html(page.to_string()))
}

/// How something is coloured. Words always say it too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Tone {
    Good,
    Warn,
    Bad,
    Idle,
}

/// As a class of the style sheet.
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

/// In the proxy's time zone, with the day unless it is today.
fn clock(time: Timestamp) -> String {
    let zone = TimeZone::system();
    let (local, today) = (zone.to_datetime(time), zone.to_datetime(Timestamp::now()).date());
    local.strftime(if local.date() == today { "%T" } else { "%b %-d, %T" }).to_string()
}

/// The end of a thread's id. Codex's ids begin with the time, so their starts are all alike.
fn short(id: &str) -> &str {
    id.char_indices().nth_back(7).filter(|_| id.len() > 16).map_or(id, |(at, _)| &id[at..])
}
