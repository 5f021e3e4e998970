//! Collects the capture of one turn while it runs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ferrodex_core::catalog::KnownModels;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::config::edit::Draft;
use ferrodex_core::log::record::LoggedError;
use ferrodex_core::turn::{Action, AdmittedRequest, UpstreamEvent, UpstreamRequest};
use ferrodex_wire::failure::redacted;
use http::HeaderMap;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::format::{Capture, CapturedReply, CapturedRequest, CapturedSend, body_value, public_headers};

const MAX_CAPTURE_BYTES: usize = 32 << 20;
/// The keys of a provider that hold a credential, or say where one is.
const PRIVATE_PROVIDER_KEYS: [&str; 7] =
    ["apiKey", "apiKeyPool", "apiKeyCommand", "headers", "proxy", "profile", "chatgptAccountId"];

pub(crate) struct Recorder {
    config: Arc<ResolvedConfig>,
    known: Arc<KnownModels>,
    recording: Mutex<Recording>,
}

#[derive(Default)]
struct Recording {
    capture: Capture,
    bytes: usize,
    /// Taken out of all text at the end.
    secrets: Vec<SecretString>,
}

impl Recording {
    fn has_room_for(&mut self, bytes: usize) -> bool {
        self.bytes = self.bytes.saturating_add(bytes);
        self.capture.is_truncated = self.bytes > MAX_CAPTURE_BYTES;
        !self.capture.is_truncated
    }

    /// The reply to the latest send, if this much more can be added to it.
    fn reply(&mut self, bytes: usize) -> Option<&mut CapturedReply> {
        if self.has_room_for(bytes) { self.capture.sends.last_mut().map(|send| &mut send.reply) } else { None }
    }
}

impl Recorder {
    pub(crate) fn new(
        admitted: &AdmittedRequest,
        headers: &HeaderMap,
        config: Arc<ResolvedConfig>,
        known: Arc<KnownModels>,
    ) -> Arc<Self> {
        let mut recording = Recording::default();
        env!("CARGO_PKG_VERSION").clone_into(&mut recording.capture.version);
        recording.secrets.extend(admitted.client.secret.clone());
        // A conversation may quote any of them, as when a tool has read the config.
        recording.secrets.extend(config.providers.values().flat_map(|provider| provider.fixed_keys()).cloned());
        let continued_bytes: usize = admitted.continued_items().map(|item| item.as_bytes().len()).sum();
        if recording.has_room_for(admitted.request.body.len() + continued_bytes) {
            recording.capture.request = CapturedRequest {
                protocol: admitted.request.protocol.name().to_owned(),
                model: admitted.request.model.clone(),
                is_streamed: admitted.request.stream,
                headers: public_headers(headers),
                body: body_value(&admitted.request.body),
                continued_items: admitted.continued_items().map(|item| body_value(item.as_bytes())).collect(),
                is_compact_route: admitted.request.compact_route,
            };
        }
        Arc::new(Self { config, known, recording: Mutex::new(recording) })
    }

    pub(crate) fn on_action(&self, action: &Action) {
        match action {
            Action::Send(request) => self.on_send(request),
            Action::Log(record) => self.lock().capture.log = Some((**record).clone()),
            Action::Write(output) => {
                let mut recording = self.lock();
                for piece in output.error.iter().map(|error| &error.body).chain(&output.frames) {
                    if recording.has_room_for(piece.len()) {
                        recording.capture.output.push(String::from_utf8_lossy(piece).into_owned());
                    }
                }
            }
            _ => {}
        }
    }

    fn on_send(&self, UpstreamRequest { target, credential, transport, url, body, .. }: &UpstreamRequest) {
        let mut recording = self.lock();
        recording.secrets.extend(target.secrets(credential).map(SecretString::from));
        if !recording.has_room_for(body.len()) {
            return;
        }
        let model = &target.profile.model;
        let facts = self.config.provider(&target.provider).map(|it| self.known.facts(&self.config, it, model));
        recording.capture.sends.push(CapturedSend {
            provider: target.provider.clone(),
            model: model.clone(),
            model_facts: facts.unwrap_or_default(),
            transport: *transport,
            url: format!("{}{}", url.origin().ascii_serialization(), url.path()),
            body: body_value(&body.clone().into_bytes()),
            reply: CapturedReply::default(),
        });
    }

    pub(crate) fn on_event(&self, event: &UpstreamEvent) {
        let bytes = if let UpstreamEvent::Payload(payload) = event { payload.len() } else { 0 };
        let mut recording = self.lock();
        let Some(reply) = recording.reply(bytes) else { return };
        match event {
            UpstreamEvent::Headers(headers) => reply.headers = public_headers(headers),
            UpstreamEvent::Payload(payload) => reply.events.push(body_value(payload)),
            UpstreamEvent::Failed(failure) if reply.error_status.is_none() => {
                let message = failure.message.clone();
                reply.failure = Some(LoggedError { kind: failure.kind, status: failure.status, message });
            }
            _ => {}
        }
    }

    /// `secrets` are those that were fetched for the send.
    pub(crate) fn on_error_status(&self, status: u16, body: &[u8], secrets: &[&str]) {
        let mut recording = self.lock();
        recording.secrets.extend(secrets.iter().copied().map(SecretString::from));
        if let Some(reply) = recording.reply(body.len()) {
            reply.error_status = Some(status);
            reply.events.push(body_value(body));
        }
    }

    /// The capture as JSON, with no secret. `config_file` is the contents of that file.
    pub(crate) fn finish(&self, config_file: &[u8]) -> Value {
        let Recording { mut capture, secrets, .. } = std::mem::take(&mut *self.lock());
        let draft = Draft::open(config_file).ok();
        for provider in capture.sends.iter().filter_map(|send| self.config.provider(&send.provider)) {
            let written = draft.as_ref().and_then(|draft| draft.get(&["providers", &provider.name])?.as_object());
            let mut settings = written.cloned().unwrap_or_default();
            settings.retain(|key, _| !PRIVATE_PROVIDER_KEYS.contains(&key.as_str()));
            if let Some(url) = settings.get_mut("baseUrl") {
                *url = provider.address.as_str().into();
            }
            capture.providers.insert(provider.name.clone(), settings.into());
        }
        let mut json = serde_json::to_value(capture).unwrap_or_default();
        let secrets: Vec<&str> = secrets.iter().map(ExposeSecret::expose_secret).filter(|it| !it.is_empty()).collect();
        redact(&mut json, &secrets);
        json
    }

    fn lock(&self) -> MutexGuard<'_, Recording> {
        self.recording.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn redact(value: &mut Value, secrets: &[&str]) {
    match value {
        Value::String(text) => {
            for secret in secrets {
                *text = redacted(text, secret);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| redact(item, secrets)),
        Value::Object(fields) => fields.values_mut().for_each(|field| redact(field, secrets)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
