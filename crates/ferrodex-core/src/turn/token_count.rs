//! Counts the tokens of a request in place of answering it. There is no failover, and nothing is logged.

use std::sync::Arc;

use ferrodex_wire::protocols::count;
use ferrodex_wire::reply::{ErrorResponse, Outbox, ReplyFormat};
use jiff::Timestamp;

use super::error::TurnError;
use super::peer::Peer;
use super::prepare::Preparer;
use super::request::TurnRequest;
use super::summary_pieces::SummaryProgress;
use super::target_state::Adjustments;
use super::{AdmittedRequest, Transcript, UpstreamRequest};
use crate::config::ResolvedConfig;
use crate::custody::ledger::{LedgerQuery, LedgerView};
use crate::estimate;
use crate::log::record::Transport;
use crate::rescue::Changes;

pub struct TokenCount {
    request: TurnRequest,
    /// The first credential of the first target, whatever its health.
    peer: Option<Peer>,
    config: Arc<ResolvedConfig>,
}

impl TokenCount {
    /// Fails with the error that a turn would get, if the request cannot be routed.
    pub fn new(admitted: AdmittedRequest, config: Arc<ResolvedConfig>) -> Result<Self, ErrorResponse> {
        let AdmittedRequest { request, client, route, arrived_at, .. } = admitted;
        if let Err(failure) = &route {
            let error = TurnError::permanent(failure.clone());
            let mut writer = request.protocol.reply_writer(&request, client.kind, arrived_at);
            if let Some(response) = writer.fail(&error.for_client, true, &mut Outbox::new(ReplyFormat::Json)) {
                return Err(response);
            }
        }
        let route = route.ok();
        let peer = route.as_ref().map(|route| Peer::new(&route.targets()[0], 0, &client));
        let request = TurnRequest::new(request, client, route.as_ref(), Transcript::default(), None);
        Ok(Self { request, peer, config })
    }

    /// The bytes of the request, which the cost of the methods below grows with.
    pub fn size(&self) -> usize {
        self.request.work_bytes()
    }

    /// What [`Self::upstream_request`] needs from the ledger.
    pub fn ledger_query(&self) -> &LedgerQuery {
        &self.request.ledger_keys.query
    }

    /// The request that asks the provider to count what a turn would send it. Returns `None` if it cannot count.
    pub fn upstream_request(&self, ledger: &LedgerView, now: Timestamp) -> Option<UpstreamRequest> {
        // A provider with a path of its own may keep its other routes anywhere.
        let peer = self.peer.as_ref().filter(|peer| peer.target.path.is_none())?;
        let adjustments = &Adjustments::default();
        let preparer = Preparer {
            request: &self.request,
            ledger,
            peer,
            adjustments,
            changes: Changes::NONE,
            shrink_count: 0,
            summary_progress: &SummaryProgress::default(),
            config: &self.config,
            now,
        };
        let encode_turn = || preparer.encode(&preparer.prepare());
        let encoded = count::request(peer.target.protocol, &peer.target.profile, encode_turn)?;
        Some(UpstreamRequest::new(peer, Transport::Http, encoded))
    }

    /// An estimate, for a provider that gives no count.
    pub fn estimate(&self) -> u64 {
        estimate::input_tokens(&self.request.parsed)
    }
}
