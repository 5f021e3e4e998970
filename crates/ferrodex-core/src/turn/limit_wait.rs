//! Waits for the end of a rate limit or a plan's limit, when a turn has nowhere else to go.

use std::time::Duration;

use ferrodex_wire::reply::ReplyFormat;
use jiff::Timestamp;

use super::error::LONGEST_CLIENT_WAIT;
use super::notice::Notice;
use super::request::Purpose;
use super::retry::RetryState;
use super::send::DueSend;
use super::{Action, Phase, Turn};
use crate::display;
use crate::log::record::SendReason;
use crate::memory::Permit;
use crate::time::until;

/// Providers round the time that they state.
const MARGIN: Duration = Duration::from_millis(500);
/// A provider that goes on naming short delays is not asked for ever.
const MAX_WAITS: usize = 20;

#[derive(Default)]
pub(super) struct LimitWaits {
    count: usize,
    total: Duration,
    /// The waiting turn's share of the memory. See [`Turn::waiting_permit`].
    permit: Option<Permit>,
    /// What the user is told if the wait lasts until the first keep-alive.
    announcement: Option<String>,
    /// The client has been given a message that no upstream wrote.
    pub(super) was_announced: bool,
}

impl LimitWaits {
    pub(super) fn on_send(&mut self) {
        self.permit = None;
        self.announcement = None;
    }
}

impl Turn {
    /// Makes the next send due when the first limit ends, if `waitForLimitMs` allows that. Returns whether it did.
    pub(super) fn wait_out_limit(&mut self, now: Timestamp) -> bool {
        let mut allowed = self.environment.config.wait_for_limit;
        if self.downstream.format() == ReplyFormat::Json {
            // Such a reply has no keep-alives.
            allowed = allowed.min(LONGEST_CLIENT_WAIT);
        }
        let is_awaited = matches!(self.request.purpose, Purpose::Client)
            && !self.request.parsed.warm_up
            && !self.request.client.asks_for_title();
        if allowed.is_zero() || !is_awaited || self.downstream.is_committed() || self.limit_waits.count == MAX_WAITS {
            return false;
        }
        let Some((peer, ends_at)) = self.selector.first_end_of_limit(now) else { return false };
        let total = self.limit_waits.total + until(ends_at, now);
        let Some(permit) = (total <= allowed).then(|| self.waiting_permit()).flatten() else { return false };

        let announcement = self.takes_notices().then(|| {
            let (target, time) = (self.selector.peer(peer).target.label(), display::local_time(ends_at, now));
            format!("`{target}` has reached a limit. This turn waits until {time}, and then goes on.")
        });
        let LimitWaits { count, was_announced, .. } = self.limit_waits;
        self.limit_waits = LimitWaits { count: count + 1, total, permit: Some(permit), announcement, was_announced };
        self.retries = RetryState::for_new_round(self.record.send_count());
        self.selector.forget_failures();
        self.queued.push_back(Action::WaitsForLimit { until: ends_at + MARGIN });
        self.phase = Phase::Due(DueSend::to_peer(peer, SendReason::LimitEnded, ends_at + MARGIN));
        true
    }

    /// Counts one connection's share of the memory under half of the limit. So waiting turns can take at most half of
    /// the memory and half of the connections.
    fn waiting_permit(&self) -> Option<Permit> {
        let config = &self.environment.config;
        let mut permit = self.environment.memory.permit(config.max_in_flight_bytes / 2);
        permit.grow_to(config.max_in_flight_bytes / config.max_connections).ok()?;
        Some(permit)
    }

    pub(super) fn announce_limit_wait(&mut self) {
        if let Some(sentence) = self.limit_waits.announcement.take() {
            self.downstream.notice = Some(Notice { sentences: vec![sentence], entries: Vec::new() });
            self.limit_waits.was_announced |= self.downstream.write_notice();
        }
    }
}
