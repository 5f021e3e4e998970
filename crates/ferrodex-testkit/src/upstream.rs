//! A stand-in provider: its script, and its record of what it was sent.

mod listener;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::http::HeaderMap;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;

use crate::items::{NATIVE, compaction, new_id};
use crate::json::{Fields, strings};
use crate::{Answer, Context, Envelope, Issued, Rejection, Transport, Vendor, within};

const LITE: &str = "x-openai-internal-codex-responses-lite";

/// Why a request came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A call of the model.
    Turn,
    /// A request to `/responses/compact`.
    Compact,
    /// A socket request with `generate: false`.
    WarmUp,
    /// An attempt to open a socket.
    Upgrade,
    /// A socket message that is no request, such as an interrupt.
    Control,
    Models,
    /// Any other route.
    Other,
}

/// One request as an upstream got it.
#[derive(Clone, Debug)]
pub struct Sent {
    pub purpose: Purpose,
    /// `Sse` stands for any HTTP request.
    pub transport: Transport,
    /// The path and query.
    pub path: String,
    /// On a socket, those of the upgrade.
    pub headers: HeaderMap,
    /// The body as it came, decompressed.
    pub raw: String,
    /// The body, with a socket continuation's `input` made whole.
    pub body: Value,
    /// The words with which the vendor's check refused it.
    pub refused: Option<String>,
}

impl Sent {
    /// A header's value; empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// Every `encrypted_content`, in order.
    pub fn blobs(&self) -> Vec<String> {
        let sealed = strings(&self.body).into_iter().filter(|(key, _)| *key == "encrypted_content");
        sealed.map(|(_, text)| text.into()).collect()
    }

    /// Every other string, one to a line.
    pub fn prose(&self) -> String {
        let open = strings(&self.body).into_iter().filter(|(key, _)| *key != "encrypted_content");
        open.map(|(_, text)| text).collect::<Vec<_>>().join("\n")
    }

    /// Whether any string of the body contains `text`.
    pub fn holds(&self, text: &str) -> bool {
        strings(&self.body).iter().any(|(_, value)| value.contains(text))
    }

    /// The Responses input items of this type.
    pub fn items(&self, kind: &str) -> Vec<&Value> {
        self.body.list("input").iter().filter(|item| item["type"] == kind).collect()
    }
}

/// How an upstream behaves besides its script.
#[derive(Debug)]
pub struct Settings {
    /// Whether the vendor's check runs.
    pub strict: bool,
    /// The form of rejections, in place of the vendor's usual one.
    pub envelope: Option<Envelope>,
    /// The status with which upgrades are refused.
    pub refuse_sockets: Option<u16>,
    /// A socket message of this many bytes closes the socket with 1009.
    pub socket_limit: usize,
    /// The replies of the model list; the last one repeats.
    pub models: VecDeque<Answer>,
    /// The same for the routes that the vendor lacks, so that it can stand in for a search API or a token service.
    pub other_routes: VecDeque<Answer>,
}

type Rule = Box<dyn FnMut(&Sent) -> Answer + Send>;

pub(crate) struct State {
    pub settings: Settings,
    pub seen: Vec<Sent>,
    pub hang_ups: usize,
    pub stalls: usize,
    script: VecDeque<Answer>,
    rule: Rule,
    issued: Issued,
}

pub(crate) struct Shared {
    pub vendor: Vendor,
    pub releases: Semaphore,
    state: Mutex<State>,
    changed: watch::Sender<()>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the state and wakes whoever waits on it.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.send_replace(());
        result
    }

    /// Checks and records a call of the model. The answer holds frames, never parts.
    pub(crate) fn answer(&self, mut sent: Sent) -> Answer {
        self.update(|state| {
            let answer = self.judge(state, &sent).unwrap_or_else(|rejection| {
                sent.refused = Some(rejection.message.clone());
                let envelope = state.settings.envelope;
                envelope.map_or_else(|| self.vendor.refusal(&rejection), |envelope| envelope.wrap(&rejection))
            });
            state.seen.push(sent);
            answer
        })
    }

    fn judge(&self, state: &mut State, sent: &Sent) -> Result<Answer, Rejection> {
        let (account, socket) = (sent.header("chatgpt-account-id"), sent.transport == Transport::Ws);
        if sent.purpose == Purpose::Compact {
            Vendor::check_compact(&sent.body, Context { issued: &state.issued, account, socket, lite: false })?;
            let kept = sent.body.list("input").iter().filter(|item| item["role"] == "user").cloned();
            let output: Vec<_> = kept.chain([compaction(&state.issued.mint(account))]).collect();
            let reply = json!({"id": new_id("resp"), "object": "response.compaction", "output": output});
            return Ok(Answer::status(200, reply));
        }
        if state.settings.strict {
            if self.vendor == Vendor::Anthropic && sent.header("anthropic-version").is_empty() {
                return Err(Rejection::new("anthropic-version: header is required"));
            }
            let moved = format!("ws_request_header_{}", LITE.replace('-', "_"));
            let lite = if socket { sent.body["client_metadata"][moved] == "true" } else { sent.header(LITE) == "true" };
            self.vendor.check_in(&sent.body, Context { issued: &state.issued, account, socket, lite })?;
        }
        let answer = match sent.purpose {
            Purpose::WarmUp => Answer::Parts(Vec::new()),
            _ => state.script.pop_front().unwrap_or_else(|| (state.rule)(sent)),
        };
        let Answer::Parts(parts) = answer else { return Ok(answer) };
        let frames = self.vendor.stream(&sent.body, &parts, account, &mut state.issued)?;
        let is_stream_path = sent.path.contains(":streamGenerateContent") || sent.path.ends_with("-stream");
        let streams = socket || sent.body["stream"] == true || is_stream_path;
        Ok(if streams { Answer::Frames(frames) } else { Answer::status(200, self.vendor.whole(&frames)) })
    }
}

/// A provider on a loopback port of its own. It checks each call as its vendor would, then answers from its
/// script, and after that by its rule, which at first says "ok".
pub struct Upstream {
    origin: String,
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

impl Upstream {
    pub async fn start(vendor: Vendor) -> Self {
        let models = [Answer::status(200, model_list(vendor))].into();
        let other_routes = [Answer::error(404, "No such route.")].into();
        let state = State {
            settings: Settings {
                strict: true,
                envelope: None,
                refuse_sockets: None,
                socket_limit: 16 << 20,
                models,
                other_routes,
            },
            seen: Vec::new(),
            hang_ups: 0,
            stalls: 0,
            script: VecDeque::new(),
            rule: Box::new(|_| Answer::text("ok")),
            issued: Issued::default(),
        };
        let (releases, changed) = (Semaphore::new(0), watch::Sender::new(()));
        let shared = Arc::new(Shared { vendor, releases, state: Mutex::new(state), changed });
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", socket.local_addr().unwrap());
        Self { origin, server: tokio::spawn(listener::serve(socket, shared.clone())), shared }
    }

    /// `http://127.0.0.1:PORT`.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The `baseUrl` of a provider that this upstream serves.
    pub fn base_url(&self) -> String {
        format!("{}{}", self.origin, listener::base_path(self.shared.vendor))
    }

    /// A provider entry for `config.json`, with one listed model.
    pub fn provider(&self, key: &str, model: &str) -> Value {
        let adapter = match self.shared.vendor {
            Vendor::ChatGpt | Vendor::OpenAi | Vendor::Gateway => "openai-responses",
            Vendor::Chat(_) => "openai-chat",
            Vendor::Anthropic => "anthropic",
            Vendor::Gemini => "google",
            Vendor::Bedrock => "bedrock",
        };
        json!({"adapter": adapter, "baseUrl": self.base_url(), "apiKey": key, "models": [model], "liveModels": false})
    }

    /// Queues the answer to the next call that passes the check.
    pub fn script(&self, answer: impl Into<Answer>) -> &Self {
        self.shared.lock().script.push_back(answer.into());
        self
    }

    /// Sets the rule that answers once the script is used up. It must not call back into this upstream.
    pub fn answer_with(&self, rule: impl FnMut(&Sent) -> Answer + Send + 'static) {
        self.shared.lock().rule = Box::new(rule);
    }

    /// Gives this answer whenever the script is used up.
    pub fn always(&self, answer: impl Into<Answer>) {
        let answer = answer.into();
        self.answer_with(move |_| answer.clone());
    }

    pub fn set(&self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.shared.lock().settings);
    }

    /// A token that this upstream takes from `account`, and that the proxy has never seen.
    pub fn mint(&self, account: &str) -> String {
        self.shared.lock().issued.mint(account)
    }

    /// Every blob and signature handed out, in no order.
    pub fn issued(&self) -> Vec<String> {
        self.shared.lock().issued.0.keys().cloned().collect()
    }

    /// Swaps the record of what was issued. After swapping in an empty one, all of it is refused.
    pub fn swap_issued(&self, issued: Issued) -> Issued {
        std::mem::replace(&mut self.shared.lock().issued, issued)
    }

    pub fn requests(&self, purpose: Purpose) -> Vec<Sent> {
        self.shared.lock().seen.iter().filter(|sent| sent.purpose == purpose).cloned().collect()
    }

    /// The calls of the model, refused ones included.
    pub fn sends(&self) -> Vec<Sent> {
        self.requests(Purpose::Turn)
    }

    /// The same, and forgets every request so far, so that the next row of a table starts afresh.
    pub fn take_sends(&self) -> Vec<Sent> {
        let seen = std::mem::take(&mut self.shared.lock().seen);
        seen.into_iter().filter(|sent| sent.purpose == Purpose::Turn).collect()
    }

    #[track_caller]
    pub fn last(&self) -> Sent {
        let last = self.shared.lock().seen.iter().rfind(|sent| sent.purpose == Purpose::Turn).cloned();
        last.expect("the upstream got no call")
    }

    /// The words of every rejection so far.
    pub fn refusals(&self) -> Vec<String> {
        self.shared.lock().seen.iter().filter_map(|sent| sent.refused.clone()).collect()
    }

    #[track_caller]
    pub fn assert_refused_nothing(&self) {
        assert_eq!(self.refusals(), [""; 0], "{:?} refused requests", self.shared.vendor);
    }

    /// Lets one [`crate::Frame::Hold`] go on.
    pub fn release(&self) {
        self.shared.releases.add_permits(1);
    }

    /// Waits until `count` requests with this purpose have come.
    pub async fn received(&self, purpose: Purpose, count: usize) {
        self.until("a request", |state| state.seen.iter().filter(|sent| sent.purpose == purpose).count() >= count)
            .await;
    }

    /// Waits until an answer has reached its stall; an earlier hang-up is not counted. Each stall satisfies one wait.
    pub async fn stalled(&self) {
        self.until("an answer to stall", |state| state.stalls > 0).await;
        self.shared.lock().stalls -= 1;
    }

    /// Waits until a peer has hung up on a stalled answer. Each hang-up satisfies one wait.
    pub async fn hung_up(&self) {
        self.until("the proxy to hang up", |state| state.hang_ups > 0).await;
        self.shared.lock().hang_ups -= 1;
    }

    async fn until(&self, what: &str, reached: impl Fn(&State) -> bool) {
        let mut changes = self.shared.changed.subscribe();
        while !reached(&self.shared.lock()) {
            within(what, changes.changed()).await.unwrap();
        }
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.server.abort();
    }
}

fn model_list(vendor: Vendor) -> Value {
    match vendor {
        Vendor::ChatGpt => json!({"models": [{
            "slug": NATIVE, "display_name": "Native", "supported_reasoning_levels": [], "shell_type": "unified_exec",
            "visibility": "list", "supported_in_api": true, "priority": 1, "support_verbosity": false,
            "truncation_policy": {"mode": "tokens", "limit": 10000}, "experimental_supported_tools": [],
            "base_instructions": "Native instructions.", "context_window": 272_000, "multi_agent_version": "v2",
            "field_from_the_future": {"kept": true}}]}),
        Vendor::Gemini => json!({"models": [{"name": "models/gemini-3-pro", "inputTokenLimit": 1_048_576,
            "outputTokenLimit": 65_536, "supportedGenerationMethods": ["generateContent"], "thinking": true}]}),
        Vendor::Anthropic => json!({"has_more": false,
            "data": [{"id": "claude-sonnet-4-5", "max_input_tokens": 200_000, "max_tokens": 64_000}]}),
        _ => json!({"data": [{"id": "m"}]}),
    }
}
