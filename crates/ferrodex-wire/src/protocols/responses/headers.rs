//! Converts between the HTTP headers of Codex and its backend, and the forms that they take on a WebSocket.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::json::{Text, Writer};
use crate::reply::Outbox;

/// A key of `client_metadata` with this prefix stands for a request header.
const METADATA_HEADER_PREFIX: &str = "ws_request_header_";

/// The headers of a WebSocket upgrade request that describe its first turn, and are out of date for any later one.
const PER_TURN: [&str; 4] =
    ["x-codex-turn-state", "x-codex-turn-metadata", "x-codex-routing-hint", "x-openai-internal-codex-responses-lite"];

/// Updates the headers of a WebSocket upgrade request to those that the client would have sent with this turn over
/// HTTP. `metadata` is the turn's `client_metadata`.
pub fn refresh(headers: &mut HeaderMap, metadata: &[(Text, Text)], model: &str) {
    // The routing hint keeps its other fields, but names this turn's model.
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
    for (key, value) in metadata {
        let name = match key.strip_prefix(METADATA_HEADER_PREFIX) {
            Some(name) => name.decode().replace('_', "-"),
            None => key.to_string(),
        };
        let is_header =
            (name.starts_with("x-codex-") || name.starts_with("x-openai-")) && !name.starts_with("x-codex-ws-");
        if is_header {
            insert_if_valid(headers, name, value.to_string());
        }
    }
    if let Some(hint) = hint {
        insert_if_valid(headers, "x-codex-routing-hint".to_owned(), hint);
    }
}

fn insert_if_valid(headers: &mut HeaderMap, name: String, value: String) {
    if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
        headers.insert(name, value);
    }
}

/// Whether Codex may see this header of the backend's reply. `is_renamed` says that the backend knows the model by
/// another name than the client does.
///
/// The tag of the model list is hidden, because Codex has ferrodex's list and would fetch it again on every turn. The
/// model's name is hidden if it differs, because Codex would then tell the user that their account was flagged.
pub fn is_shown(name: &str, is_renamed: bool) -> bool {
    let is = |other: &str| name.eq_ignore_ascii_case(other);
    !is("x-models-etag") && !(is_renamed && (is("openai-model") || is("x-openai-model")))
}

/// Writes the events that carry the same information as these headers of an HTTP reply.
pub(super) fn write_events(headers: &HeaderMap, outbox: &mut Outbox) {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let window = |name: &str, writer: &mut Writer| {
        let field = |field: &str| text(&format!("x-codex-{name}-{field}"));
        let Some(used) = field("used-percent").and_then(|used| used.parse::<f64>().ok()) else { return };
        writer.key(name).object(|writer| {
            writer.field("used_percent", &used);
            writer.optional("window_minutes", &field("window-minutes").and_then(|minutes| minutes.parse::<i64>().ok()));
            writer.optional("reset_at", &field("reset-at").and_then(|time| time.parse::<i64>().ok()));
        });
    };
    let flag = |name: &str| text(name).map(|value| value.eq_ignore_ascii_case("true") || value == "1");
    let credits = flag("x-codex-credits-has-credits");
    if credits.is_some() || text("x-codex-primary-used-percent").or(text("x-codex-secondary-used-percent")).is_some() {
        outbox.event("codex.rate_limits", |writer| {
            writer.field("type", "codex.rate_limits");
            writer.optional("plan_type", &text("x-codex-plan-type"));
            writer.key("rate_limits").object(|writer| {
                window("primary", writer);
                window("secondary", writer);
            });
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
            writer.key("headers").object(|writer| {
                for name in stated {
                    writer.optional(name, &text(name));
                }
            });
        });
    }
}
