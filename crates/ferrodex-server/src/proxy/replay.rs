//! Runs a captured request through the send loop again, with the captured replies in place of the network.
//!
//! It has a store and a config of its own, so it reads and changes nothing of the user's.

use std::num::NonZeroUsize;
use std::sync::Arc;

use ferrodex_core::catalog::KnownModels;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::log::record::Transport;
use ferrodex_core::model_id::{CLAUDE_LOGIN, NATIVE};
use ferrodex_core::routing::{self, Caller};
use ferrodex_store::Store;
use ferrodex_wire::ClientProtocol;
use ferrodex_wire::reply::ReplyFormat;
use serde_json::{Value, json};

use super::admit;
use super::context::{ApiRoute, GeminiReply, PathModel, RequestContext};
use super::driver::TurnDriver;
use crate::capture::{Capture, CapturedReplies, CapturedRequest, CapturedSend, Recorder, body_bytes, header_map};
use crate::options::{Options, WiringProbe};
use crate::socket_owner::OwnerLookup;
use crate::state::State;

type ReplayError = Box<dyn std::error::Error + Send + Sync>;

/// Returns the capture of the new run.
pub async fn replay(capture: &Capture) -> Result<Capture, ReplayError> {
    if capture.is_truncated {
        return Err("it was too large to be captured whole".into());
    }
    let sends = sends_over_http(capture);
    let first = sends.first().ok_or("nothing was sent for it; `ferrodex why` says why")?;
    let config_file = config_for(capture).to_string();
    let config = ResolvedConfig::parse(config_file.as_bytes(), &|_| None)?;
    let home = tempfile::tempdir()?;
    let options = Options {
        config_file: home.path().join("config.json"),
        data_dir: home.path().into(),
        port: None,
        wiring: WiringProbe(Arc::new(|_| None)),
        dropped_log_lines: || 0,
        release_memory: || {},
    };
    let store = Store::open(options.store_settings(&config)).await?;
    let mut state =
        State::new(config, store, options, ([127, 0, 0, 1], 0).into(), OwnerLookup::Unavailable, NonZeroUsize::MIN);
    state.captured_replies = Some(CapturedReplies::new(sends.iter().map(|send| send.reply.clone()).collect()));

    let (mut head, ()) = http::Request::new(()).into_parts();
    head.headers = header_map(&capture.request.headers);
    head.extensions.insert(PathModel(capture.request.model.clone()));
    let context = RequestContext::new(Arc::new(state), api_route(&capture.request)?, head);
    let environment = context.state.turn_environment(context.state.config.load_full());
    let admitted = admit::admit_http(&context, &environment.config, body_bytes(&whole_body(&capture.request)));
    let mut admitted = admitted.map_err(|error| String::from_utf8_lossy(&error.body).into_owned())?;
    if capture.log.as_ref().is_some_and(|log| log.transport == Transport::Websocket) {
        admitted.format = ReplyFormat::Sse;
    }
    let caller = Caller {
        speaks_messages: admitted.request.protocol == ClientProtocol::Anthropic,
        has_anthropic_credential: first.provider == CLAUDE_LOGIN,
        is_compaction: admitted.request.asks_for_compaction(),
        client: Some(admitted.client.kind),
        ..Caller::of(&context.headers)
    };
    let known = Arc::new(known_models(capture));
    let model = if first.provider == CLAUDE_LOGIN { &first.model } else { "combo/replay" };
    admitted.route = routing::route(&environment.config, &known, model, &caller);

    let recorder = Recorder::new(&admitted, &context.headers, Arc::clone(&environment.config), known);
    let mut driver =
        TurnDriver::with_recorder(admitted, Arc::clone(&context), environment, Some(Arc::clone(&recorder)), None);
    while driver.next_output().await.is_some() {}
    context.store.close().await;
    Ok(serde_json::from_value(recorder.finish(config_file.as_bytes()))?)
}

/// A replay uses no WebSocket, so it lacks the sends for which one failed.
fn sends_over_http(capture: &Capture) -> Vec<&CapturedSend> {
    let fell_back = |index: usize| {
        let next = capture.sends.get(index + 1);
        capture.sends[index].transport == Transport::Websocket
            && next
                .is_some_and(|next| next.transport == Transport::Http && next.provider == capture.sends[index].provider)
    };
    capture.sends.iter().enumerate().filter(|(index, _)| !fell_back(*index)).map(|(_, send)| send).collect()
}

/// The captured providers with dummy keys, and a combo of the targets in the order in which they were tried.
fn config_for(capture: &Capture) -> Value {
    let mut providers = capture.providers.clone();
    for (name, settings) in &mut providers {
        let Some(settings) = settings.as_object_mut() else { continue };
        match settings.get("authMode").and_then(Value::as_str) {
            Some("chatgpt") => settings.insert("chatgptAccountId".to_owned(), "replay".into()),
            Some("forward") => None,
            None if name == NATIVE && !settings.contains_key("baseUrl") => None,
            _ => settings.insert("apiKey".to_owned(), "key-for-a-replay".into()),
        };
    }
    let mut targets = Vec::new();
    for send in capture.sends.iter().filter(|send| send.provider != CLAUDE_LOGIN) {
        let target = json!({"provider": send.provider, "model": send.model});
        if !targets.contains(&target) {
            targets.push(target);
        }
    }
    let combos = if targets.is_empty() { json!({}) } else { json!({"replay": {"targets": targets}}) };
    json!({"providers": providers, "combos": combos, "modelFacts": false, "keepPlainSummaries": false})
}

fn known_models(capture: &Capture) -> KnownModels {
    let mut known = KnownModels::default();
    for send in &capture.sends {
        let models = Arc::make_mut(known.listed.entry(send.provider.clone()).or_default());
        models.insert(send.model.clone(), send.model_facts.clone());
    }
    known
}

fn api_route(request: &CapturedRequest) -> Result<ApiRoute, String> {
    if request.is_compact_route {
        return Ok(ApiRoute::ResponsesCompact);
    }
    let gemini = ApiRoute::Gemini(if request.is_streamed { GeminiReply::Events } else { GeminiReply::Whole });
    let routes = [ApiRoute::Responses, ApiRoute::Messages, ApiRoute::ChatCompletions, gemini];
    let route = routes.into_iter().find(|route| route.protocol().name() == request.protocol);
    route.ok_or_else(|| format!("a request in the protocol `{}` cannot be replayed", request.protocol))
}

/// The body as the client would have sent it over HTTP.
fn whole_body(request: &CapturedRequest) -> Value {
    let mut body = request.body.clone();
    if let Some(fields) = body.as_object_mut() {
        fields.shift_remove("type");
        if let Some(Value::Array(input)) = fields.get_mut("input")
            && !request.continued_items.is_empty()
        {
            input.splice(0..0, request.continued_items.iter().cloned());
            fields.shift_remove("previous_response_id");
        }
    }
    body
}
