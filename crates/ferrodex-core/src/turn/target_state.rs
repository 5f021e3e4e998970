//! What one request has learned about one of its targets.
//!
//! The target's next key inherits this state, and no other target ever sees it.

use std::sync::Arc;

use ferrodex_wire::failure::LimitFix;

use super::Client;
use super::peer::Peer;
use super::summary_pieces::SummaryProgress;
use crate::routing::target::Target;

pub(super) struct TargetState {
    pub(super) target: Arc<Target>,
    /// One for each of the target's credentials, in their order.
    pub(super) peers: Vec<PeerState>,
    pub(super) adjustments: Adjustments,
    /// The target cannot serve this request with any key, for example because the request is too large for it.
    pub(super) is_ruled_out: bool,
    /// The target cannot read the history's compaction, so it is used only when no target that can is available.
    pub(super) lacks_history: bool,
    /// How much of a compaction's history this target has summarised so far.
    pub(super) summary: SummaryProgress,
}

pub(super) struct PeerState {
    pub(super) peer: Peer,
    /// It has failed during this request, so the selector picks it again only after a wait for its cooldown.
    pub(super) has_failed: bool,
}

impl TargetState {
    pub(super) fn new(target: Arc<Target>, client: &Client) -> Self {
        let peer = |index| PeerState { peer: Peer::new(&target, index, client), has_failed: false };
        let peers = (0..target.credentials.len()).map(peer).collect();
        Self {
            target,
            peers,
            adjustments: Adjustments::default(),
            is_ruled_out: false,
            lacks_history: false,
            summary: SummaryProgress::default(),
        }
    }
}

/// A change to the request that a target's earlier error called for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Adjustment {
    /// A compaction did not fit, so its history is summarised in pieces, which are one step smaller than before.
    ShrinkHistory,
    /// The model called a tool in place of writing a summary, so it gets the history as text, with no tools.
    OmitTools,
    /// The model cannot reason, so it is not asked for a reasoning effort.
    OmitEffort,
    /// The output limit was above the model's cap.
    FixOutputLimit(LimitFix),
    /// The WebSocket failed, so HTTP is used.
    UseHttp,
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

    pub(super) fn shrink_count(&self) -> usize {
        self.0.iter().filter(|adjustment| **adjustment == Adjustment::ShrinkHistory).count()
    }

    /// The output limit to send, given the one that the client `asked` for.
    pub(super) fn output_limit(&self, asked: Option<u64>) -> Option<u64> {
        for adjustment in self.0.iter().rev() {
            match adjustment {
                Adjustment::FixOutputLimit(LimitFix::LowerTo(limit)) => return Some(*limit),
                Adjustment::FixOutputLimit(LimitFix::Omit) => return None,
                Adjustment::ShrinkHistory | Adjustment::OmitTools | Adjustment::OmitEffort | Adjustment::UseHttp => {}
            }
        }
        asked
    }
}
