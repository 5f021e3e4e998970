//! What one request has learned about one of its targets.
//!
//! The target's next key inherits this state, and no other target ever sees it.

use std::sync::Arc;

use super::Client;
use super::error::TurnError;
use super::peer::Peer;
use super::summary_pieces::SummaryProgress;
use crate::log::record::LoggedError;
use crate::rescue::Rescue;
use crate::routing::target::Target;

pub(super) struct TargetState {
    pub(super) target: Arc<Target>,
    /// One for each of the target's credentials, in their order.
    pub(super) peers: Vec<PeerState>,
    pub(super) adjustments: Adjustments,
    /// The changes that make the request plainer. They are loaded before the target's first send.
    pub(super) rescue: Option<Box<Rescue>>,
    /// The refusal that the rescue began with. The client gets it if nothing helps.
    pub(super) first_refusal: Option<Box<TurnError>>,
    /// The latest failure of a send to it.
    pub(super) last_error: Option<LoggedError>,
    /// The target cannot serve this request with any key, for example because the request is too large for it.
    pub(super) is_ruled_out: bool,
    /// The target cannot read the history's compaction, so it is used only when no target that can is available.
    pub(super) lacks_history: bool,
    /// The request is too large for the target, or needs a feature that it lacks. The same preference applies.
    pub(super) is_unfit: bool,
    /// In dollars, for the strategy `cheapest`.
    pub(super) expected_cost: f64,
    /// How much of a compaction's history this target has summarised so far.
    pub(super) summary: SummaryProgress,
}

pub(super) struct PeerState {
    pub(super) peer: Peer,
    /// It has failed during this request, so the selector picks it again only after a wait for its cooldown.
    pub(super) has_failed: bool,
    /// It has reached a spend cap, so it gets no send.
    pub(super) is_capped: bool,
}

impl TargetState {
    pub(super) fn new(target: Arc<Target>, client: &Client) -> Self {
        let peer = |index| PeerState { peer: Peer::new(&target, index, client), has_failed: false, is_capped: false };
        let peers = (0..target.credentials.len()).map(peer).collect();
        Self {
            target,
            peers,
            adjustments: Adjustments::default(),
            rescue: None,
            first_refusal: None,
            last_error: None,
            is_ruled_out: false,
            lacks_history: false,
            is_unfit: false,
            expected_cost: 0.0,
            summary: SummaryProgress::default(),
        }
    }
}

/// A way to send the request that a target's earlier error called for. It lasts only for this request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Adjustment {
    /// A compaction did not fit, so its history is summarised in pieces, which are one step smaller than before.
    ShrinkHistory,
    /// The model called a tool in place of writing a summary, so it gets the history as text, with no tools.
    OmitTools,
    /// The WebSocket failed, so HTTP is used.
    UseHttp,
    /// The balance or the context window has room for only this many tokens of output.
    LimitOutput(u64),
}

/// The adjustments for one target, in the order in which they were made.
#[derive(Debug, Clone, Default)]
pub(super) struct Adjustments(Vec<Adjustment>);

impl Adjustments {
    pub(super) fn push(&mut self, adjustment: Adjustment) {
        self.0.push(adjustment);
    }

    pub(super) fn contains(&self, adjustment: Adjustment) -> bool {
        self.0.contains(&adjustment)
    }

    pub(super) fn output_limits(&self) -> impl Iterator<Item = u64> {
        self.0.iter().filter_map(|adjustment| match adjustment {
            Adjustment::LimitOutput(limit) => Some(*limit),
            _ => None,
        })
    }

    pub(super) fn shrink_count(&self) -> usize {
        self.0.iter().filter(|adjustment| **adjustment == Adjustment::ShrinkHistory).count()
    }
}
