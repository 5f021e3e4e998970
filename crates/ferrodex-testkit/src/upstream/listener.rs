//! The HTTP and WebSocket side of an upstream.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade};
use axum::extract::{FromRequestParts, Request, State};
use axum::http::{HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::Shared;
use crate::json::Fields;
use crate::{Answer, Frame, Purpose, Sent, TURN_STATE, Transport, Vendor, invalid};

const DRIP: Duration = Duration::from_millis(50);
const MODELS_ETAG: &str = "\"native-models\"";
const BACKEND_HEADERS: [(&str, &str); 6] = [
    ("x-codex-primary-used-percent", "12.5"),
    ("x-codex-primary-window-minutes", "300"),
    ("x-codex-primary-reset-at", "4102444800"),
    ("x-codex-turn-state", TURN_STATE),
    ("x-models-etag", MODELS_ETAG),
    ("x-request-id", "req-1"),
];

pub(crate) fn base_path(vendor: Vendor) -> &'static str {
    match vendor {
        // Not the real path: given that one, Codex swaps in the real host.
        Vendor::ChatGpt => "/codex",
        Vendor::Anthropic | Vendor::Gemini | Vendor::Bedrock => "",
        _ => "/v1",
    }
}

pub(crate) async fn serve(socket: TcpListener, shared: Arc<Shared>) {
    let socket = socket.tap_io(|stream| drop(stream.set_nodelay(true)));
    axum::serve(socket, axum::Router::new().fallback(route).with_state(shared)).await.unwrap();
}

fn purpose(vendor: Vendor, path: &str, upgrade: bool) -> Purpose {
    let route = path.strip_prefix(base_path(vendor)).unwrap_or_default();
    let is_turn = match vendor {
        Vendor::ChatGpt | Vendor::OpenAi | Vendor::Gateway => route == "/responses",
        Vendor::Chat(_) => route == "/chat/completions",
        Vendor::Anthropic => route == "/v1/messages",
        Vendor::Gemini => {
            let names_model = route.starts_with("/v1beta/models/") || route.contains("/publishers/google/models/");
            names_model && route.ends_with("enerateContent")
        }
        Vendor::Bedrock => route.ends_with("/converse-stream") || route.ends_with("/invoke-with-response-stream"),
    };
    match is_turn {
        true if upgrade => Purpose::Upgrade,
        true => Purpose::Turn,
        false if route == "/responses/compact" && matches!(vendor, Vendor::ChatGpt | Vendor::OpenAi) => {
            Purpose::Compact
        }
        false if route.ends_with("/models") => Purpose::Models,
        false => Purpose::Other,
    }
}

fn next_or_last(answers: &mut VecDeque<Answer>) -> Answer {
    if answers.len() > 1 { answers.pop_front().unwrap() } else { answers[0].clone() }
}

async fn route(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let upgrade = WebSocketUpgrade::from_request_parts(&mut head, &()).await.ok();
    let Ok(bytes) = to_bytes(body, usize::MAX).await else { return StatusCode::BAD_REQUEST.into_response() };
    let backend = shared.vendor == Vendor::ChatGpt;
    // Only the backend is known to take a compressed body; anyone else fails to parse it.
    let packed = backend && head.headers.get("content-encoding").is_some_and(|name| name == "zstd");
    let bytes = if packed { zstd::decode_all(&*bytes).unwrap_or_default() } else { bytes.into() };
    let sent = Sent {
        purpose: purpose(shared.vendor, head.uri.path(), upgrade.is_some()),
        transport: Transport::Sse,
        // A `CONNECT` request has no path.
        path: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
        headers: head.headers,
        body: serde_json::from_slice(&bytes).unwrap_or_default(),
        raw: String::from_utf8_lossy(&bytes).into(),
        refused: None,
    };
    if !matches!(sent.purpose, Purpose::Turn | Purpose::Compact) {
        shared.update(|state| state.seen.push(sent.clone()));
    }
    let mut extra: &[_] = &[];
    let answer = match (sent.purpose, upgrade) {
        (Purpose::Upgrade, Some(upgrade)) => match shared.update(|state| state.settings.refuse_sockets) {
            None if shared.vendor != Vendor::Gateway => {
                let upgrade = upgrade.max_message_size(usize::MAX).max_frame_size(usize::MAX);
                return upgrade.on_upgrade(move |socket| converse(socket, shared, sent));
            }
            status => Answer::error(status.unwrap_or(404), "No socket here."),
        },
        (Purpose::Turn | Purpose::Compact, _) => {
            extra = &BACKEND_HEADERS;
            shared.answer(sent)
        }
        (Purpose::Models, _) => {
            extra = &[("etag", MODELS_ETAG)];
            shared.update(|state| next_or_last(&mut state.settings.models))
        }
        _ if backend && head.uri.path().starts_with("/codex/") => Answer::status(200, json!({"output": "relayed"})),
        _ if backend && head.uri.path().ends_with("/accounts/check") => Answer::status(200, accounts()),
        _ if head.uri.path() == "/v1/messages/count_tokens" => Answer::status(200, json!({"input_tokens": 100})),
        _ if head.uri.path().ends_with(":countTokens") => Answer::status(200, json!({"totalTokens": 100})),
        _ => shared.update(|state| next_or_last(&mut state.settings.other_routes)),
    };
    let mut response = respond(shared, answer).await;
    for (name, value) in extra.iter().filter(|_| backend) {
        response.headers_mut().entry(*name).or_insert(value.parse().unwrap());
    }
    response
}

/// What the interactive Codex must hear of its account before it shows a prompt.
fn accounts() -> Value {
    let id = crate::Rig::ACCOUNT;
    let account = json!({"id": id, "plan_type": "pro", "structure": "personal",
        "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"});
    json!({"accounts": [account], "account_ordering": [id], "default_account_id": id})
}

/// Never returns. The server drops it when the peer hangs up, which is then recorded.
async fn stall<T>(shared: &Shared) -> T {
    struct HangUp<'a>(&'a Shared);
    impl Drop for HangUp<'_> {
        fn drop(&mut self) {
            self.0.update(|state| state.hang_ups += 1);
        }
    }
    let _hang_up = HangUp(shared);
    shared.update(|state| state.stalls += 1);
    std::future::pending().await
}

async fn respond(shared: Arc<Shared>, answer: Answer) -> Response {
    let frames = match answer {
        Answer::Frames(frames) => frames,
        Answer::Parts(_) => panic!("only a call of the model can be answered with parts"),
        Answer::Silence => return stall(&shared).await,
        Answer::Status { code, body, headers } => {
            let kind = if body.starts_with(['{', '[']) { "application/json" } else { "text/plain" };
            let mut response = (StatusCode::from_u16(code).unwrap(), [("content-type", kind)], body).into_response();
            for (name, value) in headers {
                response.headers_mut().insert(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
            }
            return response;
        }
    };
    let chunks = futures_util::stream::unfold((frames.into_iter(), shared), async |(mut frames, shared)| {
        // Yielding makes the server flush, so each frame is a chunk of its own and none is lost to a cut.
        tokio::task::yield_now().await;
        let endless = frames.as_slice().first().filter(|it| matches!(it, Frame::Drip | Frame::Repeat(_))).cloned();
        let chunk = match endless.or_else(|| frames.next())? {
            Frame::Repeat(event) => {
                tokio::time::sleep(DRIP).await;
                Ok(Frame::sse(&event).into_bytes())
            }
            Frame::Drip => {
                tokio::time::sleep(DRIP).await;
                Ok(b": busy\n\n".into())
            }
            Frame::Json(event) => Ok(Frame::sse(&event).into_bytes()),
            Frame::Raw(bytes) => Ok(bytes),
            Frame::Close(..) | Frame::End => return None,
            Frame::Cut => Err(std::io::Error::other("scripted cut")),
            Frame::Stall => stall(&shared).await,
            Frame::Hold => {
                shared.releases.acquire().await.unwrap().forget();
                Ok(Vec::new())
            }
        };
        Some((chunk, (frames, shared)))
    });
    ([("content-type", "text/event-stream")], Body::from_stream(chunks)).into_response()
}

/// Serves one socket. Only its latest response can be continued, and a failure evicts that.
async fn converse(mut socket: WebSocket, shared: Arc<Shared>, upgrade: Sent) {
    let mut latest: Option<(Value, Vec<Value>)> = None;
    while let Some(mut sent) = receive(&mut socket, &shared, &upgrade).await {
        if sent.purpose == Purpose::Control {
            continue;
        }
        if sent.raw.len() >= shared.update(|state| state.settings.socket_limit) {
            play(&mut socket, &shared, &upgrade, vec![Frame::Close(1009, String::new())]).await;
            return;
        }
        let previous = &sent.body["previous_response_id"];
        let earlier = latest.take().filter(|(id, _)| id == previous).map(|(_, items)| items);
        let mut history = Vec::new();
        let answer = if earlier.is_none() && !previous.is_null() {
            let words = format!("Previous response with id '{}' not found.", previous.as_str().unwrap_or_default());
            Answer::status(400, invalid(&words, Some("previous_response_not_found")))
        } else {
            history = [&earlier.unwrap_or_default(), sent.body.list("input")].concat();
            sent.body["input"] = history.clone().into();
            shared.answer(sent)
        };
        let frames = socket_frames(answer, shared.vendor);
        for frame in &frames {
            let Frame::Json(event) = frame else { continue };
            match event.text("type") {
                "response.output_item.done" => history.push(event["item"].clone()),
                "response.completed" => latest = Some((event["response"]["id"].clone(), history.clone())),
                _ => {}
            }
        }
        if play(&mut socket, &shared, &upgrade, frames).await.is_none() {
            return;
        }
    }
}

fn socket_frames(answer: Answer, vendor: Vendor) -> Vec<Frame> {
    match answer {
        Answer::Frames(frames) if vendor == Vendor::ChatGpt => {
            let window = json!({"used_percent": 12.5, "window_minutes": 300, "reset_at": 4_102_444_800_u64});
            let limits = json!({"type": "codex.rate_limits", "rate_limits": {"primary": window}});
            let metadata = json!({"type": "response.metadata", "headers": {"x-codex-turn-state": TURN_STATE}});
            [vec![limits.into(), metadata.into()], frames].concat()
        }
        Answer::Frames(frames) => frames,
        Answer::Status { code, body, .. } => {
            let mut frame = serde_json::from_str(&body).unwrap_or_else(|_| json!({"error": {"message": body}}));
            (frame["type"], frame["status"]) = ("error".into(), code.into());
            vec![frame.into()]
        }
        Answer::Parts(_) | Answer::Silence => vec![Frame::Stall],
    }
}

/// The next text message; `None` once the peer is gone. Control messages are recorded here.
async fn receive(socket: &mut WebSocket, shared: &Shared, upgrade: &Sent) -> Option<Sent> {
    loop {
        let Message::Text(text) = socket.recv().await?.ok()? else { continue };
        let body: Value = serde_json::from_str(&text).unwrap_or_default();
        let purpose = match body.text("type") {
            "response.create" if body["generate"] == false => Purpose::WarmUp,
            "response.create" => Purpose::Turn,
            _ => Purpose::Control,
        };
        let sent = Sent { purpose, transport: Transport::Ws, raw: text.as_str().into(), body, ..upgrade.clone() };
        if purpose == Purpose::Control {
            shared.update(|state| state.seen.push(sent.clone()));
        }
        return Some(sent);
    }
}

/// Sends `frames`; `None` if the socket is finished.
async fn play(socket: &mut WebSocket, shared: &Shared, upgrade: &Sent, frames: Vec<Frame>) -> Option<()> {
    for frame in frames {
        let close = |code, reason: &str| Message::Close(Some(CloseFrame { code, reason: reason.into() }));
        let message = match frame {
            Frame::Json(event) => Message::text(event.to_string()),
            Frame::Raw(bytes) => Message::text(String::from_utf8(bytes).unwrap()),
            Frame::Close(code, reason) => close(code, &reason),
            Frame::End => close(1000, ""),
            Frame::Cut => return None,
            Frame::Repeat(event) => loop {
                tokio::time::sleep(DRIP).await;
                socket.send(Message::text(event.to_string())).await.ok()?;
            },
            Frame::Drip => loop {
                tokio::time::sleep(DRIP).await;
                socket.send(Message::Ping("".into())).await.ok()?;
            },
            Frame::Hold => {
                shared.releases.acquire().await.unwrap().forget();
                continue;
            }
            Frame::Stall => {
                shared.update(|state| state.stalls += 1);
                let Some(interrupt) = receive(socket, shared, upgrade).await else {
                    shared.update(|state| state.hang_ups += 1);
                    return None;
                };
                let ending = json!({"type": "response.incomplete", "response": {"id": interrupt.body["response_id"],
                    "status": "incomplete", "incomplete_details": {"reason": "interrupted"}}});
                return socket.send(Message::text(ending.to_string())).await.ok();
            }
        };
        let closing = matches!(message, Message::Close(_));
        socket.send(message).await.ok()?;
        if closing {
            // Reading on keeps a reset from overtaking the close frame.
            while let Some(Ok(_)) = socket.recv().await {}
            return None;
        }
    }
    Some(())
}
