//! How many tokens the request of a turn has.

use ferrodex_wire::model::event::Usage;
use ferrodex_wire::protocols::count;
use jiff::Timestamp;

use super::{Peer, Turn, UpstreamRequest};
use crate::estimate;
use crate::log::record::Transport;

impl Turn {
    /// Asks the first target to count what it would be sent, custody applied. `None` if it cannot count.
    pub fn count_send(&self, now: Timestamp) -> Option<UpstreamRequest> {
        // A provider with a path of its own may keep its other routes anywhere.
        let to = self.course.first().filter(|to| to.target.path.is_none())?;
        let encoded = count::request(to.target.protocol, &to.target.profile, || self.encode(&self.fit(to, now), to))?;
        let Peer { target, key, issuer, .. } = to.clone();
        let url = format!("{}{}", target.base_url, encoded.path);
        let (headers, body) = (encoded.headers, encoded.body);
        Some(UpstreamRequest { target, key, issuer, transport: Transport::Http, url, headers, body })
    }

    pub fn estimate(&self) -> u64 {
        estimate::input_tokens(&self.request)
    }

    /// For a provider that gave no counts. Claude Code would never compact without them; the log shows none.
    pub(super) fn guessed_usage(&mut self) -> Option<Usage> {
        (self.request.protocol == ferrodex_wire::ClientProtocol::Anthropic).then(|| {
            self.unshelve();
            Usage { input: self.estimate(), ..Usage::default() }
        })
    }
}
