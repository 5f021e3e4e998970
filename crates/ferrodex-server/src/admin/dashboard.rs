//! The dashboard: its routes, and who may use them.
//!
//! Pages are rendered on the server from what the store has summed up, and a few API calls change the config. Templates
//! escape every value, and the content security policy allows only this origin's own script and style sheet. The script
//! keeps a page up to date by fetching it again.

mod access;
mod api;
mod banners;
mod caps;
mod chart;
mod keys;
mod learned;
mod overview;
mod page;
mod provider_status;
mod providers;
mod ranges;
mod request;
mod requests;
mod routing;
mod thread;
mod thread_table;
mod threads;
mod versions;
mod waiting;
mod wiring;

use std::sync::Arc;

use axum::Router;
use axum::extract::{self, Request};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, patch, post, put};
use http::{HeaderValue, Method, StatusCode, header};

pub(crate) use access::token_warning;
pub use access::{admin_token, issue_ticket};
use api::{combos, lists, logins, sidecars, undo};
use page::ErrorPage;

use crate::admin::{status, steering};
use crate::error_response;
use crate::listener::auth::CallerIdentity;
use crate::listener::guard;
use crate::state::State;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// The argument through which a handler gets the server's state.
type StateExtractor = extract::State<Arc<State>>;

pub(crate) fn router(state: &Arc<State>) -> Router<Arc<State>> {
    let asset = |content_type: &'static str, text: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, content_type)], text))
    };
    let script = |text| asset("text/javascript; charset=utf-8", text);
    Router::new()
        .route("/", get(overview::page))
        .route("/requests", get(requests::list))
        .route("/requests/{id}", get(request::page))
        .route("/threads", get(threads::list))
        .route("/threads/one", get(thread::page))
        .route("/keys", get(keys::page))
        .route("/providers", get(providers::page))
        .route("/routing", get(routing::page))
        .route("/learned", get(learned::page))
        .route("/api/status", get(status::report))
        .route("/api/cooldowns", delete(steering::end_cooldowns))
        .route("/api/cooldowns/{provider}", delete(steering::end_cooldowns))
        .route("/api/threads/{id}/affinity", delete(steering::end_affinity))
        .route("/api/threads/{id}/affinity/{key}", delete(steering::end_affinity))
        .route(
            "/api/providers/{name}",
            post(api::providers::add_provider)
                .patch(api::providers::edit_provider)
                .delete(api::providers::remove_provider),
        )
        .route(
            "/api/providers/{name}/keys/{index}",
            put(api::providers::replace_key).delete(api::providers::remove_key),
        )
        .route("/api/providers/{name}/test", post(api::providers::test_provider))
        .route("/api/providers/{name}/balance", post(api::providers::provider_balance))
        .route("/api/logins/{name}/use", post(logins::choose))
        .route("/api/logins/{name}/limits", post(logins::limits))
        .route("/api/combos/{id}", post(combos::add_combo).put(combos::set_combo).delete(combos::remove_combo))
        .route("/api/routing/{list}", post(lists::add))
        .route("/api/routing/{list}/{index}", delete(lists::remove))
        .route("/api/routing/{list}/{index}/up", post(lists::move_up))
        .route("/api/spend/{scope}", patch(api::caps::set).delete(api::caps::remove))
        .route("/api/sidecars/test", post(sidecars::test))
        .route("/api/sidecars/{sidecar}", patch(sidecars::set))
        .route("/api/custody/forget", post(undo::forget_refusals))
        .route("/api/quirks/forget", post(undo::forget_quirks))
        .route("/api/turns/{number}", delete(undo::stop_waiting_turn))
        .route_layer(middleware::from_fn_with_state(Arc::clone(state), require_admin))
        // The layer above covers only the routes before it, so a browser can sign in and load assets without a token.
        .route("/api/session", post(api::sign_in))
        .route("/assets/app.css", asset("text/css; charset=utf-8", include_str!("../../assets/app.css")))
        .route("/assets/app.js", script(include_str!("../../assets/app.js")))
        .route("/assets/forms.js", script(include_str!("../../assets/forms.js")))
        .route("/assets/live.js", script(include_str!("../../assets/live.js")))
        .route("/assets/morph.js", script(include_str!("../../assets/morph.js")))
        .route("/assets/notice.js", script(include_str!("../../assets/notice.js")))
        .route("/assets/session.js", script(include_str!("../../assets/session.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("../../assets/icon.svg")))
        .route_layer(middleware::from_fn(enforce_same_origin))
}

/// Rejects requests from the pages of other origins, and adds the security headers to every other response.
///
/// Origins in `corsAllowOrigins` are rejected too, because they are trusted only to send turns.
async fn enforce_same_origin(request: Request, next: Next) -> Response {
    if guard::has_foreign_origin(request.headers()) {
        let message = "the dashboard answers only its own pages";
        return error_response::respond(error_response::new(StatusCode::FORBIDDEN, "origin_rejected", message));
    }
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Requires the admin token for every change, and also for reading unless the caller is the proxy's own user.
async fn require_admin(extract::State(state): StateExtractor, request: Request, next: Next) -> Response {
    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    if (is_read && CallerIdentity::of(request.extensions()).is_owner)
        || access::is_admin(&state.options.data_dir, request.headers()).await
    {
        return next.run(request).await;
    }
    let message = "This needs the admin token. Run `ferrodex dashboard` to sign this browser in.";
    if is_read && !request.uri().path().starts_with("/api/") {
        return ErrorPage { status: StatusCode::UNAUTHORIZED, title: "Sign in", detail: message.to_owned() }
            .into_response();
    }
    error_response::respond(error_response::new(StatusCode::UNAUTHORIZED, "admin_token_required", message))
}
