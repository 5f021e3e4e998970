//! The row that each request leaves in the log. It never contains conversation text or a secret.
//!
//! The serialised form is both a stored format and the output of `ferrodex logs --json`. Fields may be added, but
//! never renamed.

use ferrodex_wire::failure::FailureKind;
use ferrodex_wire::model::event::{StopReason, Usage};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::log::cache_miss::CacheMiss;
use crate::log::usage::{ChatGptPlan, Totals};
pub use crate::notes::losses::{Loss, Losses, REASONING_LEFT_OUT};

/// What happened to one request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogRecord {
    pub id: String,
    pub started_at: Timestamp,
    pub thread: String,
    pub parent_thread: Option<String>,
    /// Codex's name for the agent, such as `/root/worker`.
    pub agent: Option<String>,
    /// The name of the client key that the request used.
    pub client_key: Option<String>,
    /// The program that sent the request: `codex`, `claude-code` or `other`.
    #[serde(default)]
    pub client: Option<String>,
    /// The folder that the client works in, if it says.
    #[serde(default)]
    pub project: Option<String>,
    /// The request only asked for a thread's title. Codex gives such a request a thread id of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_title: bool,
    /// Set if ferrodex made the request for its own use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub side_call: Option<SideCall>,
    /// The name of the combo that the requested model stands for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub combo: Option<String>,
    /// The names of the routing rules that changed where it went.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    /// The name of the client's protocol. It is text, so that a row with a later version's protocol can be read.
    pub protocol: String,
    pub transport: Transport,
    /// The model id that the client asked for.
    pub requested_model: String,
    /// `provider` and `model` are the target of the last send. They are `None` if nothing was sent.
    pub provider: Option<String>,
    pub model: Option<String>,
    pub outcome: Outcome,
    /// The HTTP status that corresponds to the outcome, even if an error was delivered inside a stream with status
    /// 200. It is 499 if the client disconnected.
    pub status: u16,
    pub error: Option<LoggedError>,
    pub duration_ms: u64,
    pub first_output_ms: Option<u64>,
    /// The time that ferrodex took before the first send.
    pub added_micros: u64,
    pub usage: Option<Usage>,
    /// `usage` and `cost` include an estimate, because a reply ended before its provider had reported the totals.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub usage_estimated: bool,
    /// In US dollars, at the prices of the time; see [`crate::log::usage::cost`]. `None` means unknown, not free.
    pub cost: Option<f64>,
    /// The ChatGPT plan that paid, if the last send used a ChatGPT login.
    pub plan: Option<ChatGptPlan>,
    pub send_count: usize,
    /// The reason for each send after the first.
    pub recovery_kinds: Vec<SendReason>,
    pub sends: Vec<SendRecord>,
    /// Why the request was not sent again after a failure that would normally allow it.
    pub withheld: Option<NoRetryReason>,
    /// What the last send dropped or changed.
    pub losses: Vec<Loss>,
    /// The names of the fixes that were made to the last send's reply.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reply_fixes: Vec<String>,
    /// The targets before that of the first send, which were on cooldown or at a spend cap.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<SkippedTarget>,
    /// Why the outcome is `Incomplete`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incomplete_reason: Option<IncompleteReason>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_miss: Option<CacheMiss>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SkippedTarget {
    /// As `provider/model`.
    pub target: String,
    pub cause: LoggedError,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum IncompleteReason {
    OutputLimit,
    ContentFilter,
    Interrupted,
    /// Stands for a reason that a later version wrote.
    #[serde(other)]
    Unknown,
}

impl IncompleteReason {
    pub(crate) fn of(stop: StopReason) -> Option<Self> {
        match stop {
            StopReason::Done => None,
            StopReason::Length => Some(Self::OutputLimit),
            StopReason::Filtered => Some(Self::ContentFilter),
            StopReason::Interrupted => Some(Self::Interrupted),
        }
    }
}

impl LogRecord {
    /// The thread that the request counts for in reports. It is empty if there is none.
    pub fn reported_thread(&self) -> &str {
        if self.is_title { "" } else { &self.thread }
    }
}

/// Why ferrodex made a request of its own.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SideCall {
    /// `search`, `vision`, `safety-check` or `summary`.
    pub kind: String,
    /// The id of the client's request that it was made for, if that has a row.
    pub for_request: Option<String>,
}

/// How a request travelled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Transport {
    Http,
    Websocket,
}

/// How a request, or one send of it, ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Completed,
    /// The reply was ended early by the output limit, a content filter or an interrupt.
    Incomplete,
    Failed,
    /// The client disconnected.
    Cancelled,
}

impl Outcome {
    pub(crate) fn of(stop: StopReason) -> Self {
        if stop == StopReason::Done { Self::Completed } else { Self::Incomplete }
    }
}

/// What happened to one send of a request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SendRecord {
    pub reason: SendReason,
    pub provider: String,
    pub model: String,
    /// The id of the API key that was used, if the provider has several. It is never the key itself.
    pub key: Option<String>,
    pub transport: Transport,
    /// When the send started, in milliseconds since the start of the request.
    pub at_ms: u64,
    /// `None` in a row of a version that did not measure it.
    #[serde(default)]
    pub duration_ms: Option<u64>,
    pub outcome: Outcome,
    pub error: Option<LoggedError>,
    /// How many values or items were marked as refused because this send was rejected.
    pub marked: usize,
    /// What this send reported about a ChatGPT plan. For the last send, that is in [`LogRecord::plan`] instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<ChatGptPlan>,
}

/// A failure, in the form that is safe to store.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LoggedError {
    pub kind: FailureKind,
    pub status: Option<u16>,
    /// The upstream's message, shortened, and without keys, ciphertext or anything quoted from the request.
    pub message: String,
}

/// Why a send was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SendReason {
    First,
    /// The upstream rejected an opaque value, so the suspects were left out.
    OpaqueBlobRejection,
    /// The upstream rejected an ordinary item or part, so it was replaced with a note.
    HistoryItemRejection,
    /// The upstream refused the request in no known wording, so a plainer form of it was sent.
    Rescue,
    /// The upstream refused what had been restored as a test, so that was left out again.
    RestoreRefused,
    /// The previous send showed what the upstream accepts, and this compaction goes on with more of the history.
    CompactionRestored,
    /// The WebSocket could not carry the request, so it went over HTTP.
    TransportFallback,
    /// The upstream had forgotten the response to continue, so the full history was sent.
    ContinuationLost,
    /// The history to compact did not fit the model's context window, so it was split into smaller pieces.
    CompactionShrunk,
    /// The previous send summarised one piece of a history, and this one has the next.
    CompactionPiece,
    /// The model called a tool in place of writing a summary, so it was asked again with no tools.
    CompactionWithoutTools,
    /// The model cannot reason, so the request was sent with no reasoning effort.
    EffortRefused,
    /// The error named a form of the messages or of the schemas that the provider needs, so that form was sent.
    FormRefused,
    /// The output limit was above the model's cap, or the room for it, so it was lowered.
    LimitLowered,
    /// The model searched in the previous send, and this one has the results.
    AfterSearch,
    /// The provider refused a secret that is fetched, so a new one was.
    CredentialRenewed,
    NextKey,
    NextTarget,
    /// Every target was on cooldown, and the request waited for one.
    CooldownOver,
    /// No peer was left, and the request waited under `waitForLimitMs`.
    LimitEnded,
    /// The request waited for a rate limit to end.
    RateLimitRetry,
    /// The previous send failed in a way that is likely to be temporary.
    TransientRetry,
    /// The previous reply had no output.
    EmptyCompletion,
    /// The model wrote a malformed call, or the server never began the request.
    OneOffRetry,
    /// Stands for a reason that a later version wrote.
    #[serde(other)]
    Unknown,
}

impl SendReason {
    /// Whether the send left out something that the upstream had rejected.
    pub fn is_repair(self) -> bool {
        matches!(self, Self::OpaqueBlobRejection | Self::HistoryItemRejection | Self::Rescue)
    }
}

/// Why a request was not sent again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NoRetryReason {
    /// The client had already received output, so the request was past its commit point.
    OutputSent,
    /// The request had made as many sends as `sendBudget` allows.
    BudgetSpent,
    /// The history was rejected again after the one repair that a request gets.
    AlreadyRepaired,
    /// No suspect was found, so the body would have been the same.
    NothingToRepair,
    /// Stands for a reason that a later version wrote.
    #[serde(other)]
    Unknown,
}

impl Totals {
    /// Returns the totals of one request. `sends` and `failed_sends` stay zero, because each send counts for its own
    /// target.
    pub fn of(record: &LogRecord) -> Self {
        let Usage { input, cached, cache_write, output, reasoning, .. } = record.usage.unwrap_or_default();
        let model_did_work =
            record.usage.is_some() || record.first_output_ms.is_some() || record.outcome == Outcome::Completed;
        let has_unknown_cost = model_did_work && record.cost.is_none();
        // An upstream may report any number, so each is capped to keep sums from overflowing.
        let capped = |tokens: u64| tokens.min(u32::MAX.into());
        Self {
            requests: 1,
            failed: (record.outcome == Outcome::Failed).into(),
            input: capped(input),
            cached: capped(cached.min(input)),
            cache_write: capped(cache_write),
            output: capped(output),
            reasoning: capped(reasoning),
            dollars: record.cost.unwrap_or_default(),
            priced: record.cost.is_some().into(),
            unpriced: (has_unknown_cost && record.plan.is_none()).into(),
            on_plan: (has_unknown_cost && record.plan.is_some()).into(),
            answered: record.first_output_ms.is_some().into(),
            first_output_ms: record.first_output_ms.unwrap_or_default(),
            ..Self::default()
        }
    }
}
