//! What a turn and its driver say to each other: an [`Action`] comes out of the turn, and an [`Input`] goes in.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use ferrodex_wire::failure::Failure;
use ferrodex_wire::json::{Rope, Text};
use ferrodex_wire::protocols::responses;
use ferrodex_wire::reply::{ErrorResponse, ReplyFormat};
use http::HeaderMap;
use jiff::Timestamp;
use url::Url;

use super::{AdmittedRequest, RestoreRequest, SideTurn, Transcript};
use crate::access::LimitReached;
use crate::credential::Credential;
use crate::custody::ledger::{LedgerQuery, LedgerView, LedgerWrite};
use crate::health::{HealthKey, HealthUpdate};
use crate::issuer::Issuer;
use crate::log::record::{LogRecord, Transport};
use crate::routing::target::Target;
use crate::spend::{SpendQuery, Spent};

/// What the driver must do next. An action and an [`Input`] are moved for every event of a reply, so their large
/// variants are boxed.
pub enum Action {
    /// Ask the store, and answer with [`Input::LookupDone`].
    Lookup(Box<Lookup>),
    /// Pass in [`Input::Compute`]. That takes time in proportion to `bytes`, so a driver that serves other turns
    /// should do it on another thread if they are many.
    Compute { bytes: usize },
    /// Start this request. Its reply comes in as [`Input::Upstream`].
    Send(Box<UpstreamRequest>),
    /// Open a connection to this target, for the request that is about to follow. This is optional.
    Connect(Arc<Target>),
    /// Pass in the next upstream event if it has already arrived, or else [`Input::NothingBuffered`]. Do not wait.
    ReadBuffered,
    /// Wait for an upstream event or a message from the client. At `until`, pass in [`Input::Timeout`].
    Wait { until: Timestamp },
    /// The turn will do nothing but wait for a limit until this time. If ferrodex is stopped meanwhile, pass in
    /// [`Input::Abort`].
    WaitsForLimit { until: Timestamp },
    /// The upstream's reply is complete, so its connection can be used again.
    ReleaseUpstream,
    /// The rest of the upstream's reply is not wanted. Close its connection.
    DropUpstream,
    /// Compress this request body, and answer with [`Input::Compressed`]. This is optional. `zstd_body` is the body as
    /// the client sent it, if that was compressed already.
    Compress { body: Bytes, zstd_body: Option<Bytes> },
    /// Run one more turn in the background, with the same caller. Nobody reads its reply.
    Spawn(Box<AdmittedRequest>),
    /// Run one more turn with the same caller, and pass in its reply as [`Input::Answered`] with this `id`. While
    /// such turns run, a [`Self::Wait`] waits for them in place of the upstream.
    Ask { id: usize, turn: Box<SideTurn> },
    /// Write these entries to the ledger, and wait until they are durable.
    Store(LedgerWrite),
    /// Write these entries to the ledger together with the next rows of the log, and do not wait. They may be lost.
    StoreWithLog(LedgerWrite),
    /// Add this row to the request log.
    Log(Box<LogRecord>),
    /// Send this to the client. Polling again means that the client has taken it.
    Write(Box<Output>),
    /// The turn is over. The transcript is kept for a request that continues it.
    Done(Box<Transcript>),
}

/// What happened.
pub enum Input {
    LookupDone(Box<LookupResult>),
    /// Lets the turn prepare a send, or work out what follows a failed one.
    Compute(SocketStatus),
    Upstream(UpstreamEvent),
    NothingBuffered,
    /// The body of the reply to [`Action::Ask`], which may be an error.
    Answered {
        id: usize,
        body: Bytes,
    },
    /// The time that [`Action::Wait`] named has come. It does no harm to pass this in early.
    Timeout,
    /// The body has been compressed, so the turn can drop its history.
    Compressed(RestoreRequest),
    /// The client asked for the answer to stop, and there is no upstream WebSocket to pass that on to.
    Interrupt,
    /// The client has disconnected. Poll on until [`Action::Log`], so that the turn is logged.
    ClientGone,
    /// ferrodex itself has failed, so the turn must end with this error.
    Abort(Box<Failure>),
}

/// All that a turn needs from the store before its first send.
pub struct Lookup {
    pub ledger: LedgerQuery,
    /// The entries of the health table that decide where the turn goes, and that other replicas may have changed.
    pub health: Vec<HealthKey>,
    /// Whether the request counts toward the rate and budget of its client key.
    pub counts_toward_limits: bool,
    /// Set if the config has a spend cap.
    pub spend: Option<SpendQuery>,
}

#[derive(Default)]
pub struct LookupResult {
    pub ledger: LedgerView,
    pub health: Vec<HealthUpdate>,
    pub limit_reached: Option<LimitReached>,
    /// `None` if it was not asked for, or the store cannot say.
    pub spent: Option<Spent>,
}

/// What the driver knows of upstream WebSockets, from this turn and the earlier ones on the client's socket.
#[derive(Debug, Clone, Copy, Default)]
pub struct SocketStatus {
    /// The issuer to which a socket is open.
    pub open: Option<Issuer>,
    /// An issuer that has refused the upgrade.
    pub refused: Option<Issuer>,
}

/// One step of an upstream's reply. HTTP, SSE and WebSocket all produce these.
#[derive(Debug)]
pub enum UpstreamEvent {
    /// The connection has taken the whole request. This need not come before the reply, nor at all.
    RequestSent,
    /// The headers of the HTTP reply, whatever its status.
    Headers(HeaderMap),
    /// One SSE payload or WebSocket message, or the whole body of a reply that was not a stream.
    Payload(Bytes),
    /// Bytes arrived that complete no payload, such as a comment or a ping.
    Activity,
    /// The body ended cleanly. The answer may still be incomplete.
    Closed,
    /// The reply had an error status, or the connection failed.
    Failed(Box<Failure>),
    /// This machine lacks the memory or the file descriptors for the send. The text says which.
    LocalFault(String),
}

impl From<Failure> for UpstreamEvent {
    fn from(failure: Failure) -> Self {
        Self::Failed(Box::new(failure))
    }
}

/// A request for the driver to send upstream.
pub struct UpstreamRequest {
    pub target: Arc<Target>,
    pub credential: Credential,
    /// An open WebSocket can carry this request only if it leads to this issuer.
    pub issuer: Issuer,
    pub transport: Transport,
    pub url: Url,
    /// The protocol's own headers, for HTTP.
    pub protocol_headers: Vec<(&'static str, String)>,
    pub body: Rope,
    pub compression: BodyCompression,
    /// Set if the request came in over a WebSocket and goes out over HTTP. The caller's headers are then those of the
    /// upgrade, and this metadata from the request brings them up to date.
    pub(super) socket_metadata: Option<Vec<(Text, Text)>>,
}

/// How the driver is to compress a request body.
#[derive(Default)]
pub enum BodyCompression {
    #[default]
    None,
    Zstd,
    /// The body is unchanged, so these zstd bytes, which the client sent, can go as they are.
    ClientsZstd(Bytes),
}

impl UpstreamRequest {
    /// The headers that carry the credential, and the provider's extra ones. `caller` is the client's headers.
    pub fn authorized_headers(&self, caller: &HeaderMap) -> HeaderMap {
        let mut caller = Cow::Borrowed(caller);
        if let Some(metadata) = &self.socket_metadata {
            responses::headers::refresh(caller.to_mut(), metadata, &self.target.profile.model);
        }
        self.target.headers_for(&self.credential, &caller)
    }
}

/// The next part of the client's reply.
pub struct Output {
    pub format: ReplyFormat,
    /// Upstream headers to pass on in the HTTP reply. Only the first output has any.
    pub headers: HeaderMap,
    /// If set, this is the whole HTTP reply, and there are no `frames`.
    pub error: Option<ErrorResponse>,
    /// WebSocket messages, or one piece of an HTTP body.
    pub frames: Vec<Bytes>,
    /// Nothing follows it.
    pub is_last: bool,
}
