//! What Codex and the backend say in HTTP headers, and the forms that it takes on a WebSocket.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::json::{Text, Writer};
use crate::reply::Outbox;

const LITE: &str = "ws_request_header_";

/// Headers of a socket's upgrade that describe one turn, and are stale on any later one.
const PER_TURN: [&str; 4] =
    ["x-codex-turn-state", "x-codex-turn-metadata", "x-codex-routing-hint", "x-openai-internal-codex-responses-lite"];

/// Makes the headers of a socket's upgrade into those that the client would have sent with this request over HTTP.
pub fn refresh(headers: &mut HeaderMap, metadata: &[(Text, Text)], model: &str) {
    let hint = headers.get("x-codex-routing-hint").and_then(|hint| hint.to_str().ok()).map(|hint| {
        let others = hint.split(';').filter(|field| !field.starts_with("model="));
        others.fold(format!("model={model}"), |hint, field| format!("{hint};{field}"))
    });
    if headers.get("openai-beta").is_some_and(|beta| beta.as_bytes().starts_with(b"responses_websockets")) {
        headers.remove("openai-beta");
    }
    for name in PER_TURN {
        headers.remove(name);
    }
    let fresh = metadata.iter().filter_map(|(key, value)| {
        let name = match key.strip_prefix(LITE) {
            Some(name) => name.decode().replace('_', "-"),
            None => key.to_string(),
        };
        let is_header =
            (name.starts_with("x-codex-") || name.starts_with("x-openai-")) && !name.starts_with("x-codex-ws-");
        is_header.then(|| (name, value.to_string()))
    });
    for (name, value) in fresh.chain(hint.map(|hint| ("x-codex-routing-hint".to_owned(), hint))) {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            headers.insert(name, value);
        }
    }
}

/// Whether Codex may see this header of the backend's reply.
///
/// The backend's catalog is not the one that Codex has, so its tag would cause a fetch on every turn. And when the
/// model's name differs from the one asked for, Codex tells the user that their account was flagged.
pub fn is_shown(name: &str, is_renamed: bool) -> bool {
    let is = |other: &str| name.eq_ignore_ascii_case(other);
    !is("x-models-etag") && !(is_renamed && (is("openai-model") || is("x-openai-model")))
}

/// Writes the events that say what these headers of an HTTP reply say.
pub(super) fn write_events(headers: &HeaderMap, outbox: &mut Outbox) {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let window = |name: &str, writer: &mut Writer| {
        let field = |field: &str| text(&format!("x-codex-{name}-{field}"));
        let Some(used) = field("used-percent").and_then(|used| used.parse::<f64>().ok()) else { return };
        writer.key(name).object(|writer| {
            writer.field("used_percent", &used);
            writer.optional("window_minutes", &field("window-minutes").and_then(|it| it.parse::<i64>().ok()));
            writer.optional("reset_at", &field("reset-at").and_then(|it| it.parse::<i64>().ok()));
        });
    };
    let flag = |name: &str| text(name).map(|value| value.eq_ignore_ascii_case("true") || value == "1");
    let credits = flag("x-codex-credits-has-credits");
    if credits.is_some() || text("x-codex-primary-used-percent").or(text("x-codex-secondary-used-percent")).is_some() {
        outbox.event("codex.rate_limits", |writer| {
            writer.field("type", "codex.rate_limits");
            writer.optional("plan_type", &text("x-codex-plan-type"));
            writer
                .key("rate_limits")
                .object(|writer| ["primary", "secondary"].iter().for_each(|it| window(it, writer)));
            if let Some(has_credits) = credits {
                writer.key("credits").object(|writer| {
                    writer.field("has_credits", &has_credits);
                    writer.field("unlimited", &flag("x-codex-credits-unlimited").unwrap_or(false));
                    writer.optional("balance", &text("x-codex-credits-balance"));
                });
            }
        });
    }
    let stated = ["x-codex-turn-state", "openai-model", "x-reasoning-included"];
    if stated.iter().any(|name| text(name).is_some()) {
        outbox.event("response.metadata", |writer| {
            writer.field("type", "response.metadata");
            writer.key("headers").object(|writer| stated.iter().for_each(|name| writer.optional(name, &text(name))));
        });
    }
}
