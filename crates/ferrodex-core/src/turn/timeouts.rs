//! How long an upstream may stay silent during one send.

use std::time::Duration;

use ferrodex_wire::failure::{Failure, FailureKind};
use jiff::Timestamp;

use crate::config::ResolvedConfig;

/// How long a complete answer waits for its usage or its end marker.
const TRAILER_TIMEOUT: Duration = Duration::from_secs(2);
/// Comments and pings show that an upstream is connected, but not that it is working. They keep a send alive for at
/// most this many stall timeouts.
const MAX_STALLS_WITH_PADDING: u32 = 4;

pub(super) struct UpstreamTimeouts {
    connect_timeout: Duration,
    stall_timeout: Duration,
    /// Anything at all has come from the upstream.
    is_connected: bool,
    last_activity_at: Timestamp,
    /// When the upstream last sent more than padding.
    last_progress_at: Timestamp,
}

/// A timeout, and the config key that the user can raise.
struct Timeout {
    length: Duration,
    config_key: &'static str,
}

impl UpstreamTimeouts {
    pub(super) fn new(config: &ResolvedConfig, sent_at: Timestamp) -> Self {
        Self {
            connect_timeout: config.connect_timeout,
            stall_timeout: config.stall_timeout,
            is_connected: false,
            last_activity_at: sent_at,
            last_progress_at: sent_at,
        }
    }

    /// Something came from the upstream, if only padding.
    pub(super) fn on_activity(&mut self, now: Timestamp) {
        self.is_connected = true;
        self.last_activity_at = now;
    }

    /// The reply has advanced.
    pub(super) fn on_progress(&mut self, now: Timestamp) {
        self.last_progress_at = now;
    }

    /// Leaves out time during which the upstream was not read, because a slow client was being written to.
    pub(super) fn extend(&mut self, unread_for: Duration) {
        self.last_activity_at += unread_for;
        self.last_progress_at += unread_for;
    }

    /// When the send fails if nothing more arrives. `is_answered` means that only trailers such as usage are missing.
    pub(super) fn deadline(&self, is_answered: bool) -> Timestamp {
        let length = self.current(is_answered).length;
        let after_silence = self.last_activity_at + length;
        let after_padding = self.last_progress_at + length * MAX_STALLS_WITH_PADDING;
        after_silence.min(after_padding)
    }

    /// The failure of a send that has reached its deadline.
    pub(super) fn failure(&self, is_answered: bool) -> Failure {
        let Timeout { length, config_key } = self.current(is_answered);
        let seconds = length.as_secs_f64();
        let message = format!("nothing came for {seconds} s; if the model needs longer, raise `{config_key}`");
        Failure::new(FailureKind::Stalled, message)
    }

    fn current(&self, is_answered: bool) -> Timeout {
        if !self.is_connected && self.connect_timeout < self.stall_timeout {
            return Timeout { length: self.connect_timeout, config_key: "connectTimeoutMs" };
        }
        let length = if is_answered { TRAILER_TIMEOUT.min(self.stall_timeout) } else { self.stall_timeout };
        Timeout { length, config_key: "stallTimeoutSec" }
    }
}
