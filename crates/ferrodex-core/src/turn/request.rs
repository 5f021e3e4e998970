//! The client's request as a turn holds it. Nothing that is done for one target changes it.

use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use ferrodex_wire::failure::Failure;
use ferrodex_wire::json::{Raw, Text};
use ferrodex_wire::model::request::{Item, ItemSource, Request, ToolChoice};
use ferrodex_wire::protocols::anthropic;
use ferrodex_wire::reply::ReplyFormat;
use ferrodex_wire::{ClientKind, ClientProtocol};
use jiff::Timestamp;
use secrecy::SecretString;

use super::TurnEnvironment;
use super::cache_use::last_prompt_key;
use super::transcript::{Transcript, UpstreamHistory};
use crate::config::file::Trigger;
use crate::custody::LedgerKeys;
use crate::digest::Digest;
use crate::estimate;
use crate::history::images::is_image;
use crate::rescue::{Checkpoint, ContentIds, History, RescueKeys};
use crate::routing::target::Target;
use crate::routing::{ContentSummary, Route, RoutingMemory};
use crate::sidecar::vision::Descriptions;
use crate::thread::ThreadId;
use crate::tools::SearchOffer;

/// Even a small image can take as long to scale as this many bytes of text take to translate.
const IMAGE_WORK_BYTES: usize = 64 << 20;

/// Who is asking.
#[derive(Debug, Clone, Default)]
pub struct Client {
    pub kind: ClientKind,
    /// `None` if the request names no thread.
    pub thread: Option<ThreadId>,
    /// For a sub-agent, the thread that started it.
    pub parent_thread: Option<ThreadId>,
    /// The client's name for the agent, such as `/root/worker`.
    pub agent: Option<String>,
    /// The name of its client key.
    pub key_name: Option<String>,
    /// Identifies one installation of Codex.
    pub installation: Option<String>,
    /// What Codex says started the thread, such as `user` or `thread_title`.
    pub thread_source: Option<String>,
    /// The root of the Git repository that Codex works in, or the folder that a launcher started an agent in.
    pub workspace: Option<String>,
    /// Its thread's project and login, which the turn's side calls share.
    pub routing: RoutingMemory,
    /// What made it ask for a compaction, if it says.
    pub compaction_trigger: Option<Trigger>,
    /// The account that it is logged in to, if that outlasts its token.
    pub account: Option<String>,
    /// Its own login token or API key.
    pub secret: Option<SecretString>,
}

impl Client {
    pub fn asks_for_title(&self) -> bool {
        self.thread_source.as_deref() == Some("thread_title")
    }

    /// Only Codex may use the user's ChatGPT plan.
    pub fn has_chatgpt_login(&self) -> bool {
        self.kind == ClientKind::Codex && self.account.is_some()
    }
}

/// A request that the server has read and routed.
pub struct AdmittedRequest {
    pub request: Request,
    pub client: Client,
    /// If routing failed, that failure becomes the reply.
    pub route: Result<Route, Failure>,
    pub format: ReplyFormat,
    /// What is remembered of the response that the request may continue.
    pub transcript: Transcript,
    pub arrived_at: Timestamp,
    /// The body as the client sent it, if it was compressed with zstd.
    pub zstd_body: Option<Bytes>,
    pub(super) purpose: Purpose,
    /// The id in the log of the request that this one is made for.
    pub(super) for_request: Option<String>,
}

impl AdmittedRequest {
    /// A client's request that continues nothing, and came uncompressed.
    pub fn new(
        request: Request,
        client: Client,
        route: Result<Route, Failure>,
        format: ReplyFormat,
        arrived_at: Timestamp,
    ) -> Self {
        Self {
            request,
            client,
            route,
            format,
            transcript: Transcript::default(),
            arrived_at,
            zstd_body: None,
            purpose: Purpose::Client,
            for_request: None,
        }
    }

    pub fn is_side_call(&self) -> bool {
        self.purpose.name().is_some()
    }

    /// The items that a request on a WebSocket leaves out, because its transcript has them.
    pub fn continued_items(&self) -> impl Iterator<Item = &Raw> {
        self.transcript.continued_by(&self.request).iter().filter_map(|item| match &item.source {
            ItemSource::Intact(raw) | ItemSource::Edited(raw) => Some(raw),
            ItemSource::Made => None,
        })
    }

    /// Set `transcript` first. This takes time in proportion to the number of items.
    pub fn content(&self) -> ContentSummary {
        ContentSummary::of(&self.request, self.transcript.continued_by(&self.request))
    }
}

/// Who reads a turn's answer. All but a client's turn are *side calls*, which ferrodex makes for its own use.
#[derive(Debug, Clone)]
pub(super) enum Purpose {
    Client,
    /// It asks for the plain summary of this compaction.
    PlainSummary(Text),
    SafetyCheck,
    Search {
        timeout: Duration,
        cost: Option<f64>,
    },
    Vision {
        timeout: Duration,
    },
}

impl Purpose {
    /// The kind of side call, as the log has it.
    pub(super) fn name(&self) -> Option<&'static str> {
        match self {
            Self::Client => None,
            Self::PlainSummary(_) => Some("summary"),
            Self::SafetyCheck => Some("safety-check"),
            Self::Search { .. } => Some("search"),
            Self::Vision { .. } => Some("vision"),
        }
    }

    /// For a call of a sidecar, how long it may take in all, and the config key that sets that.
    pub(super) fn timeout(&self) -> Option<(Duration, &'static str)> {
        match self {
            Self::Search { timeout, .. } => Some((*timeout, "webSearchSidecar.timeoutMs")),
            Self::Vision { timeout } => Some((*timeout, "visionSidecar.timeoutMs")),
            Self::Client | Self::PlainSummary(_) | Self::SafetyCheck => None,
        }
    }

    pub(super) fn is_sidecar(&self) -> bool {
        matches!(self, Self::Search { .. } | Self::Vision { .. })
    }
}

/// Decompresses and parses a request again. It must return the request as it was admitted.
pub type RestoreRequest = Box<dyn FnOnce() -> Request + Send>;

pub(super) struct TurnRequest {
    /// While the request is compressed, this has only its model and tool names. Call [`Self::restore_history`] first
    /// to read the history.
    pub(super) parsed: Request,
    pub(super) client: Client,
    /// The thread that custody marks are made for. A request with no thread gets one of its own, so that no other
    /// conversation shares its marks.
    pub(super) custody_thread: ThreadId,
    /// The hashes under which the ledger knows the history's opaque values. They are dropped with the history. Only
    /// the keys of its items are restored, since the others are for the turn's first lookup.
    pub(super) ledger_keys: LedgerKeys,
    /// `None` if the request names no thread.
    pub(super) checkpoint: Option<Checkpoint>,
    content_ids: OnceLock<ContentIds>,
    pub(super) has_images: bool,
    /// A compaction must come back as a plain summary, even from a target that could encrypt it.
    pub(super) wants_summary: bool,
    /// Claude Code is in auto mode, and expects a verdict on each call.
    pub(super) wants_safety_check: bool,
    pub(super) zstd_body: Option<Bytes>,
    pub(super) purpose: Purpose,
    pub(super) search_offer: SearchOffer,
    /// `None` until a target needs them.
    pub(super) descriptions: Option<Descriptions>,
    /// How many items at the end of `parsed` the model has added in this turn, before its searches.
    added_item_count: usize,
    /// `parsed` has been changed since it was read from its body.
    pub(super) is_edited: bool,
    compressed: Option<CompressedHistory>,
    /// The transcript that this request continues. Its items have moved into `parsed`.
    continued: Transcript,
    size: usize,
}

struct CompressedHistory {
    restore: RestoreRequest,
    /// Kept so that a cancelled turn can be charged without decompressing it.
    rough_tokens: u64,
}

impl TurnRequest {
    /// `route` is `None` if routing failed.
    pub(super) fn new(
        parsed: Request,
        client: Client,
        route: Option<&Route>,
        continued: Transcript,
        zstd_body: Option<Bytes>,
    ) -> Self {
        let custody_thread = client.thread.clone().unwrap_or_else(ThreadId::for_one_request);
        let targets = route.map(Route::targets).unwrap_or_default();
        let models = targets.iter().map(|target| target.profile.model.as_str());
        let mut ledger_keys = LedgerKeys::of(&parsed, custody_thread.id(), models);
        for target in targets {
            let RescueKeys { thread, endpoint } = rescue_keys(&custody_thread, target);
            ledger_keys.query.marks.extend([thread, endpoint]);
        }
        ledger_keys.query.marks.extend(last_prompt_key(&client));
        if targets.len() > 1 {
            ledger_keys.query.marks.extend([moves_key(custody_thread.id(), &parsed.model)]);
        }
        Self {
            wants_safety_check: anthropic::safeguards::is_requested(&parsed),
            ledger_keys,
            checkpoint: client.thread.as_ref().map(|_| Checkpoint::of(&parsed)),
            content_ids: OnceLock::new(),
            has_images: parsed.items.iter().flat_map(|item| item.kind.parts()).any(is_image),
            size: continued.size() + parsed.body.len(),
            wants_summary: route.is_some_and(|route| route.wants_summary),
            purpose: Purpose::Client,
            search_offer: SearchOffer::None,
            descriptions: None,
            added_item_count: 0,
            is_edited: false,
            compressed: None,
            parsed,
            client,
            custody_thread,
            zstd_body,
            continued,
        }
    }

    /// Whether a Responses client expects to be able to continue the response over HTTP. Codex never does that.
    pub(super) fn asks_to_be_stored(&self) -> bool {
        self.parsed.protocol == ClientProtocol::Responses
            && self.client.kind != ClientKind::Codex
            && matches!(self.purpose, Purpose::Client)
            && !self.parsed.asks_for_compaction()
            && self.parsed.field("store").is_none_or(|store| store.as_bytes() != "false")
    }

    /// The bytes of the whole history.
    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// How much work it is to prepare a send, in bytes of text.
    pub(super) fn work_bytes(&self) -> usize {
        self.size + if self.has_images { IMAGE_WORK_BYTES } else { 0 }
    }

    pub(super) fn history(&self) -> History<'_> {
        History { request: &self.parsed, content_ids: &self.content_ids }
    }

    /// A quick estimate of the input, for a send whose provider has not reported one.
    pub(super) fn rough_tokens(&self) -> u64 {
        match &self.compressed {
            Some(compressed) => compressed.rough_tokens,
            None => estimate::rough_input_tokens(&self.parsed),
        }
    }

    /// Whether the history is in memory, could be read again from the client's body, and is needed only after a failure.
    /// A side call's request is not the client's, a continuation's body has only a part of it, and a compaction's answer
    /// is built from it.
    pub(super) fn can_drop_history(&self) -> bool {
        let is_clients_body = matches!(self.purpose, Purpose::Client) && !self.is_edited && self.parsed.continued == 0;
        self.compressed.is_none() && is_clients_body && !self.parsed.asks_for_compaction()
    }

    /// Drops every reference into the request's body, so that its memory is freed.
    pub(super) fn drop_history(&mut self, restore: RestoreRequest) {
        self.compressed = Some(CompressedHistory { restore, rough_tokens: self.rough_tokens() });
        self.parsed = self.parsed.outline();
        self.ledger_keys = LedgerKeys::default();
    }

    /// Undoes [`Self::drop_history`], if that was called.
    pub(super) fn restore_history(&mut self) {
        if let Some(compressed) = self.compressed.take() {
            self.parsed = (compressed.restore)();
            self.ledger_keys.add_new_items(&self.parsed);
        }
    }

    /// Adds a response of the model that ended in searches, as the client will replay it in its next request.
    pub(super) fn append_response(&mut self, items: Vec<Item>) {
        self.restore_history();
        self.is_edited = true;
        self.added_item_count += items.len();
        self.parsed.append_response(items);
        self.ledger_keys.add_new_items(&self.parsed);
        self.content_ids = OnceLock::new();
        if self.checkpoint.is_some() {
            self.checkpoint = Some(Checkpoint::of(&self.parsed));
        }
        // A choice that forced the first search would force every later one.
        if self.parsed.options.tool_choice != ToolChoice::None {
            self.parsed.options.tool_choice = ToolChoice::Auto;
        }
    }

    pub(super) fn has_searched(&self) -> bool {
        self.added_item_count > 0
    }

    /// Moves the history, followed by the `output` of the response, into a transcript for the next request.
    pub(super) fn take_transcript(
        &mut self,
        response_id: String,
        output: Vec<Item>,
        upstream_history: Option<UpstreamHistory>,
        environment: &TurnEnvironment,
    ) -> Transcript {
        // `output` has the added items too.
        self.parsed.items.truncate(self.parsed.items.len().saturating_sub(self.added_item_count));
        let continued = std::mem::take(&mut self.continued);
        continued.extend(&mut self.parsed, response_id, output, upstream_history, environment)
    }
}

pub(super) fn rescue_keys(thread: &ThreadId, target: &Target) -> RescueKeys {
    RescueKeys::new(thread.id(), target.base_url.as_str(), &target.profile.model)
}

/// The ledger key of the target that last answered the thread's requests for `model`.
pub(super) fn moves_key(thread: &str, model: &str) -> Digest {
    Digest::derive("moves", [thread.as_bytes(), model.as_bytes()])
}
