//! One row of the request log. It has no conversation text and no secret.
//!
//! The serialised form is both a stored format and the output of `ferrodex logs --json`: add members, never rename.

use ferrodex_wire::failure::FailureKind;
use ferrodex_wire::model::event::Usage;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::log::usage::Plan;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogRecord {
    pub id: String,
    pub started_at: Timestamp,
    pub thread: String,
    pub parent_thread: Option<String>,
    /// Codex's name for the agent, such as `/root/worker`.
    pub agent: Option<String>,
    /// The name of the client key that it came with.
    pub client_key: Option<String>,
    /// The name of the client's protocol. It is text, so that a row with a later version's protocol can be read.
    pub protocol: String,
    pub transport: Transport,
    /// The id that the client asked for.
    pub requested_model: String,
    /// The target of the last send, if there was one.
    pub provider: Option<String>,
    pub model: Option<String>,
    pub outcome: Outcome,
    /// The HTTP status that the outcome amounts to, even if it travelled inside a stream. 499 if the client left.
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
    /// In US dollars, at the prices of the time; see [`crate::log::usage::cost`]. `None` is unknown, never free.
    pub cost: Option<f64>,
    /// Set if the last send went out under a ChatGPT login.
    pub plan: Option<Plan>,
    pub send_count: usize,
    /// The reason for each send after the first.
    pub recovery_kinds: Vec<SendReason>,
    pub sends: Vec<SendRecord>,
    /// Why a failure that could have led to another send did not.
    pub withheld: Option<NoRetryReason>,
    /// What the last send dropped or changed.
    pub losses: Vec<Loss>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Transport {
    Http,
    Websocket,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Completed,
    /// Ended by the output cap, a filter or an interrupt.
    Incomplete,
    Failed,
    /// The client hung up.
    Cancelled,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SendRecord {
    pub reason: SendReason,
    pub provider: String,
    pub model: String,
    /// The id of the pool key that was used, never the key.
    pub key: Option<String>,
    pub transport: Transport,
    /// Since the start of the request.
    pub at_ms: u64,
    pub outcome: Outcome,
    pub error: Option<LoggedError>,
    /// How many values or items its rejection marked as refused.
    pub marked: usize,
    /// What it learned of a ChatGPT plan, if another send followed. That of the last send is the record's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<Plan>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LoggedError {
    pub kind: FailureKind,
    pub status: Option<u16>,
    /// The upstream's words, shortened, without keys, ciphertext or anything quoted from the request.
    pub message: String,
}

/// Why a send was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SendReason {
    First,
    OpaqueBlobRejection,
    HistoryItemRejection,
    /// The WebSocket could not carry the request, so it went over HTTP.
    TransportFallback,
    /// The upstream had forgotten the response to continue, so the whole history went.
    ContinuationLost,
    /// A compaction did not fit the model, so less of it went.
    CompactionShrunk,
    /// The model cannot reason, so the request goes again with no effort.
    EffortRefused,
    /// The output limit was above the model's cap, so a lower one went.
    LimitLowered,
    NextKey,
    NextTarget,
    /// Every target was resting, and the request waited for one.
    CooldownOver,
    RateLimitRetry,
    TransientRetry,
    EmptyCompletion,
    /// Stands for a reason that a later version wrote.
    #[serde(other)]
    Unknown,
}

impl SendReason {
    /// Whether the send went without something that the upstream had rejected.
    pub fn is_repair(self) -> bool {
        matches!(self, Self::OpaqueBlobRejection | Self::HistoryItemRejection)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NoRetryReason {
    OutputSent,
    BudgetSpent,
    AlreadyRepaired,
    /// No suspect was found, so the body would have been the same.
    NothingToRepair,
    /// Stands for a reason that a later version wrote.
    #[serde(other)]
    Unknown,
}

/// Something of the request that did not reach the upstream as the client sent it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    /// A few fixed words, such as `message part sent as text`.
    pub what: String,
    pub count: usize,
}

/// Counts losses by their wording.
#[derive(Debug, Clone, Default)]
pub struct Losses(Vec<Loss>);

impl Losses {
    pub fn add(&mut self, what: &'static str) {
        match self.0.iter_mut().find(|loss| loss.what == what) {
            Some(loss) => loss.count += 1,
            None => self.0.push(Loss { what: what.to_owned(), count: 1 }),
        }
    }

    pub fn into_vec(self) -> Vec<Loss> {
        self.0
    }
}
